"""Adds up the states of all ranks in a group."""

import contextlib
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors

from torch_confmat._common.layout import SKIPPED
from torch_confmat._count.stores import occupied_in
from torch_confmat._metric import state_format
from torch_confmat._metric.book import Claim
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State, Totals
from torch_confmat._tallies import TALLIES, snapshot
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.snapshot import Share, Snapshot

_NONE = -1  # in a message between ranks
_CALLED = {"kind": "the kind of metric", "classes": "num_classes"} | {kind.name: kind.setting for kind in TALLIES}


class UnpickledGroup:
    """Stands in for a process group, which no pickle can hold. Falling back to all ranks would change the answer."""


class Offer(NamedTuple):
    """What a rank says before anything is added, and then what the ranks have agreed on."""

    claim: Claim = Claim(0, 0, 0, 0, 0)
    needs_cells: bool = True
    misreading: int | None = None  # see `first_batches`
    doubt: int = 0  # how many rows may be counted twice
    fingerprint: int | None = None  # see `copies`


class Ranks:
    """One sync: first `agree`, and then one of the totals."""

    def __init__(
        self, group: Any, gather: Callable[..., list[Tensor]] | None, settings: Settings, device: torch.device
    ) -> None:
        if isinstance(group, UnpickledGroup):
            raise RuntimeError("This metric's process_group could not be pickled. Set metric.process_group again.")
        self.group, self.gather, self._settings = group, gather, settings
        self._send_from = sending_device(group, device)
        self._is_copy = False  # whether an earlier rank has counted the very same rows
        self._needs_cells = True

    def agree(self, ours: Offer) -> Offer:
        """Compares the settings, in a message of one size. With unlike ones, what follows would abort or hang."""
        settings = self._settings
        identity = settings.identity | {Mistakes.name: settings.keep_mistakes}
        hashes = [zlib.crc32(json.dumps(value).encode()) for value in identity.values()]
        if settings.class_names is None:
            hashes[list(identity).index("class_names")] = _NONE
        own_id = dist.get_rank() if dist.is_available() and dist.is_initialized() else None
        facts = [_NONE if each is None else int(each) for each in (own_id, *ours[1:], *ours.claim)]
        rows = self._from_every_rank(torch.tensor([*facts, *hashes], device="cpu"))

        _refuse_unlike(list(identity), rows[:, len(facts) :])
        ids, need_cells, misreadings, doubts, fingerprints, *claim_columns = rows[:, : len(facts)].T.tolist()
        claims = [Claim(*each) for each in zip(*claim_columns, strict=True)]
        claim = max(claims)
        # As after `gather_for_metrics`, or under tensor parallelism: every rank has a twin.
        if _NONE not in (*ids, *fingerprints) and min(claims) == claim and min(Counter(fingerprints).values()) > 1:
            self._is_copy = ids[fingerprints.index(ours.fingerprint)] != own_id
        self._needs_cells = any(need_cells)
        doubt = max(each for each, theirs in zip(doubts, claims, strict=True) if theirs == claim)
        return Offer(claim, self._needs_cells, None if max(misreadings) == _NONE else max(misreadings), doubt)

    def _from_every_rank(self, ours: Tensor) -> Tensor:
        ours = ours.to(self._send_from)
        with _naming_the_cause():
            if self.gather is not None:
                return torch.stack(self.gather(ours, group=self.group)).cpu()
            rows = [torch.empty_like(ours) for _ in range(dist.get_world_size(self.group))]
            dist.all_gather(rows, ours, self.group)
            return torch.stack(rows).cpu()

    def total_sums(self, state: State, ours: Totals) -> Totals:
        """Reduces only the class sums, unless another rank has asked for the cells."""
        if self._needs_cells:
            return Totals.of_cells(*self.total(state)[:2], self._settings.layout)
        flat = torch.from_numpy(np.append(*ours) * (not self._is_copy)).to(self._send_from)
        if self.gather is None:
            dist.all_reduce(flat, group=self.group)
        else:
            flat = torch.stack(self.gather(flat, group=self.group)).sum(0)
        faults, sums = np.split(flat.cpu().numpy(), [len(ours.faults)])
        return Totals(faults, sums.reshape(ours.sums.shape))

    def total(self, state: State) -> Snapshot:
        """An all-reduce for a dense state. What has no fixed size, sparse cells and parts, is gathered."""
        if self.gather is not None or state.tallies or state.store.table is None:
            return self.total_of(State(state.settings, state.device).snapshot() if self._is_copy else state.snapshot())
        table = state.store.table.to(self._send_from, copy=True)
        if self._is_copy:
            table.zero_()
        table[SKIPPED] = int(state.wide_rows)  # a free slot carries the flag
        dist.all_reduce(table, group=self.group)
        slots, sums = occupied_in(table)
        return Snapshot(slots[slots != SKIPPED], sums[slots != SKIPPED], SKIPPED in slots[:1], {})

    def total_of(self, ours: Snapshot) -> Snapshot:
        gather, settings = self.gather or gather_all_tensors, self._settings
        tensors = state_format.pack(ours, settings, Share())
        # A spare byte, since some back ends cannot send nothing.
        tensors["arrays"] = torch.nn.functional.pad(tensors.get("arrays", tensors["header"][:0]), (0, 1))
        gathered = [gather(tensor.to(self._send_from), group=self.group) for tensor in tensors.values()]
        each = [dict(zip(tensors, theirs, strict=True)) for theirs in zip(*gathered, strict=True)]
        return snapshot.total([state_format.unpack(one | {"arrays": one["arrays"][:-1]}, settings)[0] for one in each])


@contextlib.contextmanager
def _naming_the_cause() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(
            f"The metric could not sync with the other ranks ({error}). Every rank must call compute and result. To "
            "read it on one rank alone, construct it with sync_on_compute=False."
        ) from error


def _refuse_unlike(names: list[str], hashes: Tensor) -> None:
    """`hashes` has a row for each rank, and a column for each setting."""
    for name, column in zip(names, hashes.T.tolist(), strict=True):
        known = {value: rank for rank, value in reversed(list(enumerate(column))) if value != _NONE}
        if len(known) > 1:
            first, second, *_ = sorted(known.values())
            raise ValueError(
                f"Ranks {first} and {second} differ in {_CALLED.get(name, name)}, so their counts cannot be added. "
                "Construct the metric alike on every rank; names taken from a set or a folder need sorting."
            )


def sending_device(group: Any, device: torch.device) -> torch.device:
    """Picks a device that the group can send from: NCCL carries only CUDA tensors, and nothing carries those of MPS."""
    if not (dist.is_available() and dist.is_initialized()):
        return device
    served = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    if device.type in served:
        return device
    if "cpu" in served:
        return torch.device("cpu")
    bound = getattr(group or dist.group.WORLD, "bound_device_id", None)
    return bound or torch.device(served[0])  # with no index, that is the current one


def own_share(group: Any) -> Share:
    if dist.is_available() and dist.is_initialized() and not isinstance(group, UnpickledGroup):
        return Share(dist.get_rank(group), dist.get_world_size(group))
    return Share()
