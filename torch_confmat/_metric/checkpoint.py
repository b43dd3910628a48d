"""A metric's counts in a `state_dict`, a pickle and a copy. docs/saving.md describes the formats."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_confmat._common.interrupts import PartlyCounted
from torch_confmat._metric import state_format
from torch_confmat._metric.book import Book, StageCount
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State
from torch_confmat._steps.step import Pass, Run, Step
from torch_confmat._tallies.snapshot import MixedShares, Share, Snapshot

_SAVE_THE_TOTAL = "To save the total, call state_dict inside `with metric.sync_context():` on every rank."


def count_to_save(book: Book, step: Step) -> StageCount:
    """A `state_dict` holds one count. Of a metric that serves several stages, a resumed fit needs the training's."""
    training = (each for each in book if each.stage == "train" and each.pass_ and each.pass_.run is step.run)
    count = next((each for each in training if each.updates), book.own_choice(step))
    return count if count.reset_during is None else StageCount(None, {})


def packed(count: StageCount | State, book: Book, share: Share) -> dict[str, Tensor]:
    """Packs some counts, or none if an update was interrupted: the checkpoint matters more."""
    try:
        state = count if isinstance(count, State) else Reading.of(count, None, book.settings, book.device).state
        return state_format.pack(state.snapshot(), book.settings, share)
    except PartlyCounted:
        warnings.warn("An update was interrupted, so the metric is saved without its counts.", stacklevel=3)
        return state_format.pack(State(book.settings, torch.device("cpu")).snapshot(), book.settings, share)


def restored(tensors: Mapping[str, Any], settings: Settings, ours: Share) -> Snapshot | None:
    """Saved counts, for one rank only, since the next sync would otherwise multiply them."""
    try:
        snapshot, theirs = state_format.unpack(tensors, settings)
    except MixedShares as error:
        warnings.warn(f"{error} {_SAVE_THE_TOTAL}", stacklevel=2)
        return None
    if theirs.world > 1 and theirs != ours and len(snapshot.slots):
        warnings.warn(
            f"The loaded counts are only the share of rank {theirs.rank} of {theirs.world}; the other shares are "
            f"lost. {_SAVE_THE_TOTAL}",
            stacklevel=2,
        )
    return snapshot if theirs.rank % ours.world == ours.rank and len(snapshot.slots) else None


class SharedByCopies:
    """A value that a deep copy shares, and that a pickle holds in another form.

    The metric itself has no `__deepcopy__`, since a wrapper that forwards attributes would take it for its own.
    """

    def __init__(self, value: Any, pickled: tuple[Any, ...]) -> None:
        self.value, self._pickled = value, pickled

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled


def unshared(value: Any) -> Any:
    return value.value if isinstance(value, SharedByCopies) else value


def pickled(book: Book, share: Share) -> list[dict[str, Any]]:
    """Every count as plain data. The tables go as arrays: a tensor that spawned processes are handed is shared."""

    def loader(each: LoaderCount, fed: bool) -> dict[str, Any]:
        tensors = packed(StageCount(None, {None: each}), book, share) if each.has_data(fed) else {}
        return {"state": {key: tensor.numpy() for key, tensor in tensors.items()}, "own_states": each.own_states}

    def plain(pass_: Pass) -> SharedByCopies:
        return SharedByCopies(pass_, (dict, ({"stage": pass_.stage, "finished": pass_.run.finished},)))

    counts = []
    for count in book:
        loaders = {} if count.reset_during else count.loaders
        counts.append({
            "pass": count.pass_ and plain(count.pass_),
            "loaders": {index: loader(each, count.updates > 0) for index, each in loaders.items()},
            "updates": count.updates if loaders else 0,
            "was_read": count.was_read,
            "missed": dict(count.missed),
            "reset_by": set(count.reset_by),
        })  # fmt: skip
    return counts


def unpickled(counts: list[dict[str, Any]], settings: Settings, device: torch.device) -> Book:
    def loader(data: Mapping[str, Any]) -> LoaderCount:
        tensors = {key: torch.from_numpy(array) for key, array in data["state"].items()}
        snapshot = state_format.unpack(tensors, settings)[0] if tensors else None
        return LoaderCount(State(settings, device, snapshot), data["own_states"])

    def stage(data: Mapping[str, Any]) -> StageCount:
        pass_ = unshared(data["pass"])
        if isinstance(pass_, dict):
            pass_ = Pass(pass_["stage"], Run(finished=pass_["finished"]))
        loaders = {index: loader(each) for index, each in data["loaders"].items()}
        of_members = {"missed": data.get("missed", {}), "reset_by": data.get("reset_by", set())}
        return StageCount(pass_, loaders, data["updates"], data["was_read"], **of_members)

    return Book(settings, device, [stage(each) for each in counts])
