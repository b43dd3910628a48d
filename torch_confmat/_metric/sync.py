"""Adds up the states of all ranks."""

import json
import math
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors

from torch_confmat._common.layout import SKIPPED
from torch_confmat._count.stores import occupied_in
from torch_confmat._inputs.first_batches import MISREADINGS
from torch_confmat._metric import state_format
from torch_confmat._metric.state import State, Totals
from torch_confmat._tallies import TALLIES, snapshot
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.snapshot import Snapshot

_ANY = -1
_MANY_SCORES, _LOG_ODDS = 12, 12
_CALLED = {"kind": "the kind of metric", "classes": "num_classes"} | {kind.name: kind.setting for kind in TALLIES}


class UnpickledGroup:
    """Stands in for a process group, which no pickle can hold. Falling back to all ranks would change the answer."""


class Ranks:
    def __init__(self, group: Any, gather: Callable[..., list[Tensor]] | None, state: State) -> None:
        if isinstance(group, UnpickledGroup):
            raise RuntimeError("This metric's process_group could not be pickled. Set metric.process_group again.")
        self._group, self._gather, self._state, self._send_from = (
            group,
            gather,
            state,
            sending_device(group, state.device),
        )
        self._is_copy = False  # whether an earlier rank has counted the very same rows

    def total(self) -> Snapshot:
        self._agree(self._state.totals(), cells=True)
        return self._all_cells()

    def total_sums(self) -> Totals:
        """Reduces only the class sums, unless another rank has asked for the cells."""
        ours = self._state.totals()
        if self._agree(ours, cells=False):
            return Totals.of_cells(*self._all_cells()[:2], self._state.settings.layout)
        flat = torch.from_numpy(np.append(*ours) * (not self._is_copy)).to(self._send_from)
        if self._gather is None:
            dist.all_reduce(flat, group=self._group)
        else:
            flat = torch.stack(self._gather(flat, group=self._group)).sum(0)
        faults, sums = np.split(flat.cpu().numpy(), [len(ours.faults)])
        return Totals(faults, sums.reshape(ours.sums.shape))

    def _all_cells(self) -> Snapshot:
        """An all-reduce for a dense state. What has no fixed size, sparse cells and parts, is gathered."""
        state = self._state
        if self._gather is not None or state.tallies or state.store.table is None:
            return self._gathered(State(state.settings, state.device).snapshot() if self._is_copy else state.snapshot())
        table = state.store.table.to(self._send_from, copy=True)
        if self._is_copy:
            table.zero_()
        table[SKIPPED] = int(state.wide_rows)  # a free slot carries the flag
        dist.all_reduce(table, group=self._group)
        slots, sums = occupied_in(table)
        return Snapshot(slots[slots != SKIPPED], sums[slots != SKIPPED], SKIPPED in slots[:1], {})

    def total_of(self, ours: Snapshot) -> Snapshot:
        self._agree(None, cells=True)
        return self._gathered(ours)

    def _agree(self, counted: Totals | None, cells: bool) -> bool:
        """Compares the settings, in a message of one size. With unlike ones, what follows would abort or hang.

        Says whether any rank needs the `cells`.
        """
        settings = self._state.settings
        identity = settings.identity | {Mistakes.name: settings.keep_mistakes}
        hashes = [zlib.crc32(json.dumps(value).encode()) for value in identity.values()]
        if settings.class_names is None:
            hashes[list(identity).index("class_names")] = _ANY
        misreading = None if counted is None else self._state.opening.misreading()
        own_id = dist.get_rank() if dist.is_available() and dist.is_initialized() else _ANY
        fingerprint = _ANY if counted is None or own_id == _ANY else _fingerprint(counted, self._state)
        facts = [cells, _ANY if misreading is None else misreading, own_id, fingerprint]
        ours = torch.tensor([*facts, *hashes], device="cpu").to(self._send_from)
        if self._gather is None:
            dist.all_gather(
                rows := [torch.empty_like(ours) for _ in range(dist.get_world_size(self._group))], ours, self._group
            )
        else:
            rows = self._gather(ours, group=self._group)
        need_cells, misreadings, ids, fingerprints, *columns = torch.stack(rows).T.tolist()
        for name, column in zip(identity, columns, strict=True):
            known = {value: rank for rank, value in reversed(list(enumerate(column))) if value != _ANY}
            if len(known) > 1:
                first, second, *_ = sorted(known.values())
                raise ValueError(
                    f"Ranks {first} and {second} differ in {_CALLED.get(name, name)}, so their counts cannot be added. "
                    "Construct the metric alike on every rank; names taken from a set or a folder need sorting."
                )
        if max(misreadings) != _ANY:
            raise ValueError(MISREADINGS[max(misreadings)])
        # As after `gather_for_metrics`, or under tensor parallelism: every rank has a twin.
        if _ANY not in fingerprints and min(Counter(fingerprints).values()) > 1:
            self._is_copy = ids[fingerprints.index(fingerprint)] != own_id
        return any(need_cells)

    def _gathered(self, ours: Snapshot) -> Snapshot:
        gather, settings = self._gather or gather_all_tensors, self._state.settings
        tensors = state_format.pack(ours, settings, state_format.Share())
        # A spare byte, since some back ends cannot send nothing.
        tensors["arrays"] = torch.nn.functional.pad(tensors.get("arrays", tensors["header"][:0]), (0, 1))
        gathered = [gather(tensor.to(self._send_from), group=self._group) for tensor in tensors.values()]
        each = [dict(zip(tensors, theirs, strict=True)) for theirs in zip(*gathered, strict=True)]
        return snapshot.total([state_format.unpack(one | {"arrays": one["arrays"][:-1]}, settings)[0] for one in each])


def _fingerprint(counted: Totals, state: State) -> int:
    """Hashes the first values and the final counts. Gives `_ANY` if another rank could match by chance."""
    if not (state.opening.corners and _is_unrepeatable(counted, state)):
        return _ANY
    corners = (tensor.cpu().double().numpy() for pair in state.opening.corners for tensor in pair)
    return zlib.crc32(b"".join(array.tobytes() for array in (counted.sums.astype(np.float32), *corners)))


def _is_unrepeatable(counted: Totals, state: State) -> bool:
    """Sorted labels and a perfect or a constant model give every rank the same, though their samples differ."""
    scores, changes = state.opening.variety()
    hits, _, misses = counted.sums
    spread = np.zeros(1) if state.rules.weighted else hits * misses / np.maximum(hits + misses, 1)
    # The logarithm of the odds against: of equal labels at the start, and of equal hits in each class at the end.
    odds = changes / 2 + np.log1p(4 * math.pi * spread).sum() / 2
    return scores >= _MANY_SCORES or (odds >= _LOG_ODDS and bool((hits * misses).any()))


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


def own_share(group: Any) -> state_format.Share:
    if dist.is_available() and dist.is_initialized() and not isinstance(group, UnpickledGroup):
        return state_format.Share(dist.get_rank(group), dist.get_world_size(group))
    return state_format.Share()
