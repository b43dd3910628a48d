"""Adds up the states of all ranks."""

import json
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors

from torch_confmat._counting.layout import SKIPPED, occupied
from torch_confmat._counting.stores import DenseStore
from torch_confmat._metrics import packing
from torch_confmat._metrics.state import State
from torch_confmat._tallies import TALLIES, snapshot
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.snapshot import Snapshot

_ANY = -1
_CALLED = {"kind": "the kind of metric", "classes": "num_classes"} | {kind.name: kind.setting for kind in TALLIES}


class UnpickledGroup:
    """Stands in for a process group, which no pickle can hold. Falling back to all ranks would change the answer."""


class Ranks:
    def __init__(self, group: Any, gather: Callable[..., list[Tensor]] | None, state: State) -> None:
        if isinstance(group, UnpickledGroup):
            raise RuntimeError("This metric's process_group could not be pickled. Set metric.process_group again.")
        self._group, self._gather, self._state, self._wire = group, gather, state, wire(group, state.device)

    def total(self) -> Snapshot:
        """An all-reduce for a dense state. What has no fixed size, sparse cells and parts, is gathered."""
        state, ours = self._state, self._state.snapshot()
        self._agree(_fingerprint(ours, state.opening))
        if self._gather is not None or state.log or not isinstance(state.store, DenseStore):
            return self._gathered(ours)
        table = state.store.table.to(self._wire, copy=True)
        table[SKIPPED] = int(state.wide_rows)  # a free slot carries the flag
        dist.all_reduce(table, group=self._group)
        summed = table.cpu().numpy()
        wide_rows, summed[SKIPPED] = bool(summed[SKIPPED]), 0
        return Snapshot(*occupied(summed), wide_rows, {})

    def total_of(self, ours: Snapshot) -> Snapshot:
        self._agree(_ANY)
        return self._gathered(ours)

    def _agree(self, fingerprint: int) -> None:
        """Compares the settings, in a message of one size. With unlike ones, what follows would abort or hang."""
        settings = self._state.settings
        identity = settings.identity | {Mistakes.name: settings.keep_mistakes}
        hashes = [zlib.crc32(json.dumps(value).encode()) for value in identity.values()]
        if settings.class_names is None:
            hashes[list(identity).index("class_names")] = _ANY
        ours = torch.tensor([fingerprint, *hashes], device="cpu").to(self._wire)
        if self._gather is None:
            dist.all_gather(
                rows := [torch.empty_like(ours) for _ in range(dist.get_world_size(self._group))], ours, self._group
            )
        else:
            rows = self._gather(ours, group=self._group)
        fingerprints, *columns = torch.stack(rows).T.tolist()
        for name, column in zip(identity, columns, strict=True):
            known = {value: rank for rank, value in reversed(list(enumerate(column))) if value != _ANY}
            if len(known) > 1:
                first, second, *_ = sorted(known.values())
                raise ValueError(
                    f"Ranks {first} and {second} differ in {_CALLED.get(name, name)}, so their counts cannot be added. "
                    "Construct the metric alike on every rank; names taken from a set or a folder need sorting."
                )
        copies = min(Counter(fingerprints).values())
        if copies > 1 and _ANY not in fingerprints:
            warnings.warn(
                f"Every {copies} ranks have counted the same samples, so their sum counts each {copies} times. If the "
                "batches are gathered before update, construct the metric with sync_on_compute=False. Under tensor "
                "parallelism, pass the data-parallel group as process_group.",
                stacklevel=2,
            )

    def _gathered(self, ours: Snapshot) -> Snapshot:
        gather, settings = self._gather or gather_all_tensors, self._state.settings
        tensors = packing.pack(ours, settings, packing.Share())
        # A spare byte, since some back ends cannot send nothing.
        tensors["arrays"] = torch.nn.functional.pad(tensors.get("arrays", tensors["header"][:0]), (0, 1))
        gathered = [gather(tensor.to(self._wire), group=self._group) for tensor in tensors.values()]
        each = [dict(zip(tensors, theirs, strict=True)) for theirs in zip(*gathered, strict=True)]
        return snapshot.total([packing.unpack(one | {"arrays": one["arrays"][:-1]}, settings)[0] for one in each])


def _fingerprint(counted: Snapshot, opening: list[Tensor]) -> int:
    """Equal on two ranks that began with the same values and ended with the same counts, as few samples may."""
    if not opening or (counted.sums.dtype == np.int64 and counted.sums.sum() < 4):
        return _ANY
    arrays = [counted.slots, counted.sums.astype(np.float32), *(corner.cpu().double().numpy() for corner in opening)]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))


def wire(group: Any, device: torch.device) -> torch.device:
    """A device that the group has a back end for: NCCL carries only CUDA tensors, and nothing carries those of MPS."""
    if not (dist.is_available() and dist.is_initialized()):
        return device
    served = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    if device.type in served:
        return device
    if "cpu" in served:
        return torch.device("cpu")
    bound = getattr(group or dist.group.WORLD, "bound_device_id", None)
    return bound or torch.device(served[0])  # with no index, that is the current one


def own_share(group: Any) -> packing.Share:
    if dist.is_available() and dist.is_initialized() and not isinstance(group, UnpickledGroup):
        return packing.Share(dist.get_rank(group), dist.get_world_size(group))
    return packing.Share()
