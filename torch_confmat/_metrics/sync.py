"""Adds up the states of all ranks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors

from torch_confmat._counting.batch import Rules
from torch_confmat._counting.layout import SKIPPED
from torch_confmat._counting.stores import DenseStore, occupied
from torch_confmat._metrics import portable
from torch_confmat._metrics.state import Snapshot, State, combine


class UnpickledGroup:
    """Stands in for a process group, which no pickle can hold. Falling back to all ranks would change the answer."""


class Ranks:
    def __init__(
        self, group: Any, gather: Callable[..., list[Tensor]] | None, rules: Rules, settings: dict[str, Any]
    ) -> None:
        if isinstance(group, UnpickledGroup):
            raise RuntimeError("This metric's process_group could not be pickled. Set metric.process_group again.")
        self._group, self._gather, self._rules, self._settings = group, gather, rules, settings

    def total(self, state: State) -> Snapshot:
        """One all-reduce for a dense state. What has no fixed size, sparse cells and kept mistakes, is gathered."""
        if self._gather is not None or not isinstance(state.store, DenseStore):
            return self.gather(state.snapshot(), state.device, state.keeper.k)
        table = state.store.table.to(self._wire(state.device), copy=True)
        table[SKIPPED] = int(state.grouped)  # a free slot carries the flag
        dist.all_reduce(table, group=self._group)
        summed = table.cpu().numpy()
        grouped, summed[SKIPPED] = bool(summed[SKIPPED]), 0
        total = Snapshot(*occupied(summed), grouped)
        if not state.keeper.k:
            return total
        mistakes = Snapshot(np.empty(0, np.int64), np.empty(0, summed.dtype), mistakes=state.keeper.read())
        return total._replace(mistakes=self.gather(mistakes, state.device, state.keeper.k).mistakes)

    def gather(self, snapshot: Snapshot, device: torch.device, keep_mistakes: int) -> Snapshot:
        gather = self._gather or gather_all_tensors
        ours = portable.pack(snapshot, self._settings, portable.Share())
        gathered = [gather(tensor.to(self._wire(device)), group=self._group) for tensor in ours.values()]
        parts = [
            portable.unpack(dict(zip(ours, theirs, strict=True)), self._settings, self._rules)[0]
            for theirs in zip(*gathered, strict=True)
        ]
        return combine(parts, keep_mistakes)

    def _wire(self, device: torch.device) -> torch.device:
        """NCCL carries only CUDA tensors, even for a metric that counts on the CPU."""
        if device.type == "cpu" and dist.is_initialized() and dist.get_backend(self._group) == "nccl":
            return torch.device("cuda", torch.cuda.current_device())
        return device


def own_share(group: Any) -> portable.Share:
    if dist.is_available() and dist.is_initialized() and not isinstance(group, UnpickledGroup):
        return portable.Share(dist.get_rank(group), dist.get_world_size(group))
    return portable.Share()
