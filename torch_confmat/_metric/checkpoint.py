"""A metric's counts in a `state_dict`, a pickle and a copy. docs/saving.md describes the formats."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from torch_confmat._common.interrupts import PartlyCounted
from torch_confmat._metric import state_format
from torch_confmat._metric.book import Book, StageCount
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State
from torch_confmat._steps.step import Pass, TrainerRun
from torch_confmat._tallies.snapshot import MixedShares, Share, Snapshot

_SAVE_THE_TOTAL = "To save the total, call state_dict inside `with metric.sync_context():` on every rank."


def packed(state: Callable[[], State], settings: Settings, share: Share) -> dict[str, Tensor]:
    """Packs the counts of a state, or none if an update was interrupted: the checkpoint matters more."""
    try:
        return state_format.pack(state().snapshot(), settings, share)
    except PartlyCounted:
        warnings.warn("An update was interrupted, so the metric is saved without its counts.", stacklevel=3)
        return state_format.pack(State(settings, torch.device("cpu")).snapshot(), settings, share)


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


def pickled_rows(loader: LoaderCount, settings: Settings, share: Share) -> dict[str, Any]:
    """The tables go as arrays: a tensor that spawned processes are handed is shared."""
    tensors = packed(loader.settled, settings, share) if loader.may_hold_rows else {}
    arrays = {key: tensor.numpy() for key, tensor in tensors.items()}
    return {"state": arrays, "updates": loader.updates, "own_states": loader.own_states}


def unpickled_rows(data: Mapping[str, Any], settings: Settings) -> Snapshot | None:
    tensors = {key: torch.from_numpy(array) for key, array in data["state"].items()}
    return state_format.unpack(tensors, settings)[0] if tensors else None


def pickled(book: Book, of_loader: Callable[[Any], Any]) -> list[dict[str, Any]]:
    """Every count as plain data. `of_loader` gives that of one loader's rows."""

    def plain(pass_: Pass) -> SharedByCopies:
        return SharedByCopies(pass_, (dict, ({"stage": pass_.stage},)))

    counts = []
    for count in book:
        loaders = {} if count.reset_during else count.loaders
        counts.append({
            "pass": count.pass_ and plain(count.pass_),
            "loaders": {index: of_loader(each) for index, each in loaders.items()},
            "was_read": count.was_read,
            "run_has_finished": count.run_has_finished,
        })  # fmt: skip
    return counts


def unpickled(counts: list[dict[str, Any]], to_loader: Callable[[Any], LoaderCount]) -> list[StageCount]:
    def stage(data: Mapping[str, Any]) -> StageCount:
        pass_ = unshared(data["pass"])
        if isinstance(pass_, dict):
            pass_ = Pass(pass_["stage"], TrainerRun())
        loaders = {index: to_loader(each) for index, each in data["loaders"].items()}
        return StageCount(pass_, loaders, was_read=data["was_read"], run_has_finished=data["run_has_finished"])

    return [stage(each) for each in counts]
