"""Adds up the states of all ranks in a group."""

import contextlib
import hashlib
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

from torch_confmat._common import devices
from torch_confmat._common.layout import SKIPPED
from torch_confmat._count.stores import occupied_in
from torch_confmat._metric import state_format
from torch_confmat._metric.book import Recency
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import ClassSums, State
from torch_confmat._tallies import TALLIES, snapshot
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.snapshot import Share, Snapshot

_NONE = -1  # in a message between ranks
_CALLED = {"kind": "the kind of metric", "classes": "num_classes"} | {kind.name: kind.setting for kind in TALLIES}


class UnpickledGroup:
    """Stands in for a process group, which no pickle can hold. Falling back to all ranks would change the answer."""


class RankStatus(NamedTuple):
    """What a rank says before anything is added, and then what the ranks have agreed on."""

    recency: Recency = Recency()
    needs_cells: bool = True
    misreading: int | None = None  # see `misreadings`
    doubt: int = 0  # how many rows may be counted twice
    several_stages: bool = False  # whether it holds rows of more than one
    stamp: int | None = None  # which names its rows, for a metric that remembers their total
    known_total: int | None = None  # the `total_id` of the total that it remembers


class Ranks:
    """One sync: first `agree`, and then add up either the class sums or the snapshots."""

    def __init__(
        self, group: Any, gather: Callable[..., list[Tensor]] | None, settings: Settings, device: torch.device
    ) -> None:
        if isinstance(group, UnpickledGroup):
            raise RuntimeError("This metric's process_group could not be pickled. Set metric.process_group again.")
        self.group, self.gather, self._settings = group, gather, settings
        # What `agree` finds out:
        self.need_cells = self.are_of_one_stage = True
        self.total_id: int | None = None  # the same for the same rows of the same ranks. None if that cannot be told
        self.all_know_total = False
        self._send_from = sending_device(group, devices.counting_device(device, settings.weighted))
        self._is_copy = False  # whether an earlier rank has counted the very same rows
        self._known_sums: tuple[State, ClassSums] | None = None

    def agree(self, ours: RankStatus, reading: Reading | None) -> RankStatus:
        """Compares the settings, in a message of one size. With unlike ones, what follows would abort or hang."""
        settings = self._settings
        identity = settings.identity | {Mistakes.name: settings.keep_mistakes}
        hashes = [zlib.crc32(json.dumps(value).encode()) for value in identity.values()]
        if settings.class_names is None:
            hashes[list(identity).index("class_names")] = _NONE
        own_id = dist.get_rank() if dist.is_available() and dist.is_initialized() else None
        fingerprint = None if reading is None else self._fingerprint(reading.state)
        facts = [_NONE if each is None else int(each) for each in (own_id, fingerprint, *ours[1:], *ours.recency)]
        rows = self._from_every_rank(torch.tensor([*facts, *hashes], device="cpu"))

        _refuse_unlike(list(identity), rows[:, len(facts) :])
        ids, fingerprints, *columns = rows[:, : len(facts)].T.tolist()
        need_cells, misreadings, doubts, several_stages, stamps, known_totals, *columns = columns
        recencies = [Recency(*each) for each in zip(*columns, strict=True)]
        latest = max(recencies)
        # As after `gather_for_metrics`, or under tensor parallelism: every rank has a twin.
        if _NONE not in (*ids, *fingerprints) and min(recencies) == latest and min(Counter(fingerprints).values()) > 1:
            self._is_copy = ids[fingerprints.index(fingerprint)] != own_id
        self.need_cells = any(need_cells)
        self.are_of_one_stage = not any(several_stages) and len({each.stage for each in recencies} - {0}) <= 1
        if _NONE not in stamps and min(recencies) == latest and len(set(need_cells)) == 1:
            self.total_id = int.from_bytes(hashlib.blake2b(repr((ids, stamps)).encode(), digest_size=7).digest(), "big")
            self.all_know_total = set(known_totals) == {self.total_id}
        doubt = max(each for each, theirs in zip(doubts, recencies, strict=True) if theirs == latest)
        return RankStatus(latest, self.need_cells, None if max(misreadings) == _NONE else max(misreadings), doubt)

    def _fingerprint(self, state: State) -> int | None:
        return state.first_rows.fingerprint(self._class_sums(state).sums, self._settings.weighted)

    def _class_sums(self, state: State) -> ClassSums:
        if self._known_sums is None or self._known_sums[0] is not state:
            self._known_sums = state, state.class_sums()
        return self._known_sums[1]

    def _from_every_rank(self, ours: Tensor) -> Tensor:
        ours = ours.to(self._send_from)
        with _naming_the_cause():
            if self.gather is not None:
                return torch.stack(self.gather(ours, group=self.group)).cpu()
            rows = [torch.empty_like(ours) for _ in range(dist.get_world_size(self.group))]
            dist.all_gather(rows, ours, self.group)
            return torch.stack(rows).cpu()

    def add_class_sums(self, state: State) -> ClassSums:
        ours = self._class_sums(state)
        flat = torch.from_numpy(np.append(*ours) * (not self._is_copy)).to(self._send_from)
        if self.gather is None:
            dist.all_reduce(flat, group=self.group)
        else:
            flat = torch.stack(self.gather(flat, group=self.group)).sum(0)
        faults, sums = np.split(flat.cpu().numpy(), [len(ours.faults)])
        return ClassSums(faults, sums.reshape(ours.sums.shape))

    def add_snapshots(self, state: State) -> Snapshot:
        """An all-reduce for a dense state. What has no fixed size, sparse cells and parts, is gathered."""
        if self.gather is not None or self._settings.needs or state.store.table is None:
            return self.add(State(state.settings, state.device).snapshot() if self._is_copy else state.snapshot())
        table = state.store.table.to(self._send_from, copy=True)
        if self._is_copy:
            table.zero_()
        table[SKIPPED] = int(state.wide_rows)  # a free slot carries the flag
        dist.all_reduce(table, group=self.group)
        slots, sums = occupied_in(table)
        return Snapshot(slots[slots != SKIPPED], sums[slots != SKIPPED], SKIPPED in slots[:1], {})

    def add(self, ours: Snapshot) -> Snapshot:
        """Gathers one from each rank, and adds them."""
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
