"""Where counts accumulate: a table with a slot for every cell, or only the cells that have been seen."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting import bincount
from torch_confmat._counting.backends import Backend, Counted, is_one_part
from torch_confmat._counting.batch import Batch, Rules
from torch_confmat._counting.inputs import send
from torch_confmat._counting.layout import coalesce

_MIN_PENDING = 1 << 16


def zeros(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor that can be written later, even if it is made under `inference_mode`."""
    with torch.inference_mode(False):
        return torch.zeros(size, dtype=dtype, device=device)


def occupied(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slots = (table != 0).nonzero()[0]
    return slots, table[slots]


def refuse_graph_capture(device: torch.device, what: str) -> None:
    if device.type == "cuda" and torch.cuda.is_available() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(f"A CUDA graph cannot replay {what}. Call update outside the captured region.")


class DenseStore:
    """The table is only ever written in place, so a captured CUDA graph stays valid across `clear`."""

    def __init__(self, rules: Rules, device: torch.device) -> None:
        self.table = zeros(rules.slots, torch.float64 if rules.weighted else torch.int64, device)

    @cached_property
    def _array(self) -> np.ndarray:
        return self.table.numpy()

    def clear(self) -> None:
        self.table.zero_()

    def add_if_simple(self, backend: Backend, batch: Batch, rules: Rules) -> bool:
        """Counts a small, valid batch on the CPU straight into the table. For any other it does nothing."""
        kernels = backend.shortcut
        if kernels is None or rules.weighted or not is_one_part(kernels, batch):
            return False
        return kernels.accumulate(batch, rules, self._array)

    def add(self, counted: Counted) -> None:
        slots, values, _ = counted
        if self.table.is_cpu:
            if slots is None:
                self._array[:] += values
            else:
                np.add.at(self._array, slots, 1 if values is None else values)
            return
        device = self.table.device
        amounts = self.table.new_ones(()) if values is None else send(torch.tensor(values, device="cpu"), device)
        if slots is None:
            self.table += amounts
        else:
            self.table.scatter_add_(0, send(torch.tensor(slots, device="cpu"), device), amounts.expand(len(slots)))

    def enqueue(self, backend: Backend, batch: Batch, rules: Rules, slots: Tensor | None) -> None:
        if slots is None:
            backend.exact.accumulate(batch, rules, self.table)
        else:
            bincount.scatter(self.table, slots, batch.weight)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        return occupied(self.table.cpu().numpy())


class SparseStore:
    """Sorted slots and their sums on the host, and a buffer of slots not yet merged on the metric's device.

    The buffer is as long as the list of sums. Merging costs the two lengths together, so the cost per sample stays
    level and memory follows the number of distinct cells. Merging is the only step that waits for the device.
    """

    def __init__(self, rules: Rules, device: torch.device) -> None:
        self._rules, self._device = rules, device
        self.clear()

    def clear(self) -> None:
        self._slots, self._sums = np.empty(0, np.int64), np.empty(0, self._rules.dtype)
        self._allocate(_MIN_PENDING)

    def _allocate(self, size: int) -> None:
        self._used = 0
        self._pending = zeros(size, torch.int64, self._device)
        self._amounts = zeros(size, torch.float64, self._device) if self._rules.weighted else None

    def add_if_simple(self, backend: Backend, batch: Batch, rules: Rules) -> bool:
        return False

    def add(self, counted: Counted) -> None:
        slots, values, _ = counted
        assert slots is not None
        if values is not None and not self._rules.weighted:  # sums from another store
            self._merge(slots, values)
        else:
            self._append(torch.from_numpy(slots), None if values is None else torch.tensor(values, device="cpu"))

    def enqueue(self, backend: Backend, batch: Batch, rules: Rules, slots: Tensor | None) -> None:
        refuse_graph_capture(self._device, "the sparse store")
        found = backend.exact.locate(batch, rules) if slots is None else slots
        self._append(found, None if batch.weight is None else bincount.amounts(found, batch.weight))

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        self._compact()
        return self._slots, self._sums

    def _append(self, slots: Tensor, amounts: Tensor | None) -> None:
        while True:
            taken = min(len(slots), len(self._pending) - self._used)
            room = slice(self._used, self._used + taken)
            self._pending[room] = slots[:taken]
            if self._amounts is not None and amounts is not None:
                self._amounts[room], amounts = amounts[:taken], amounts[taken:]
            self._used += taken
            if taken == len(slots):
                return
            slots = slots[taken:]
            self._compact()

    def _compact(self) -> None:
        if self._used == 0:
            return
        amounts = None if self._amounts is None else self._amounts[: self._used].cpu().numpy()
        self._merge(*coalesce(self._pending[: self._used].cpu().numpy(), amounts))
        self._used = 0
        if len(self._slots) > len(self._pending):
            self._allocate(len(self._slots))

    def _merge(self, slots: np.ndarray, sums: np.ndarray) -> None:
        self._slots, self._sums = coalesce(np.concatenate([self._slots, slots]), np.concatenate([self._sums, sums]))
