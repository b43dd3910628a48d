"""Where counts accumulate: a table with a slot for every cell, or only the cells that have been seen.

Each batch enters a store in one step, so an interrupt finds all of it there or none.
"""

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.backends import reference
from torch_confmat._counting.backends.host import Increment
from torch_confmat._counting.batch import Rules
from torch_confmat._counting.devices import refuse_graph_capture, send, zeros
from torch_confmat._counting.layout import coalesce, occupied

_MIN_PENDING = 1 << 16


class DenseStore:
    """The table is only ever written in place, so a captured CUDA graph stays valid across `clear`."""

    def __init__(self, rules: Rules, device: torch.device) -> None:
        self._rules, self.table = rules, zeros(rules.slots, rules.weighted, device)
        self.array = self.table.numpy() if self.table.is_cpu else None  # the same memory

    def clear(self) -> None:
        self.table.zero_()

    def add(self, increment: Increment) -> None:
        slots, values, _ = increment
        device = self.table.device
        if self.array is not None and slots is None:
            self.array += values
        elif self.array is not None:
            np.add.at(self.array, slots, 1 if values is None else values)  # type: ignore[arg-type]
        elif slots is not None and device.type != "mps":
            amounts = self._rules.one(device) if values is None else send(torch.tensor(values, device="cpu"), device)
            self.table.scatter_add_(0, send(torch.tensor(slots, device="cpu"), device), amounts.expand(len(slots)))
        else:
            whole = DenseStore(self._rules, torch.device("cpu"))
            whole.add(increment)
            self.table += send(whole.table, device)

    def enqueue(self, slots: Tensor, weight: Tensor | None) -> None:
        reference.add_slots(self.table, slots, weight, self._rules)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        return occupied(self.table.cpu().numpy())


class SparseStore:
    """Sorted slots and their sums on the host, and a buffer of slots not yet merged on the metric's device.

    The buffer is as long as the list of sums. Merging costs the two lengths together, so the cost per sample stays
    level and memory follows the number of distinct cells. Merging is the only step that waits for the device.
    """

    array = None

    def __init__(self, rules: Rules, device: torch.device) -> None:
        self._rules, self._device = rules, device
        self.clear()

    def clear(self) -> None:
        self._slots, self._sums, self._used = np.empty(0, np.int64), np.empty(0, self._rules.dtype), 0
        self._allocate(_MIN_PENDING)

    def _allocate(self, size: int) -> None:
        amounts = zeros(size, True, self._device) if self._rules.weighted else None
        self._pending, self._amounts = zeros(size, False, self._device), amounts

    def add(self, increment: Increment) -> None:
        slots, values, _ = increment
        assert slots is not None
        if values is not None and not self._rules.weighted:  # sums from another store
            self._slots, self._sums = self._merged(slots, values)
        else:
            self._append(torch.from_numpy(slots), None if values is None else torch.tensor(values, device="cpu"))

    def enqueue(self, slots: Tensor, weight: Tensor | None) -> None:
        refuse_graph_capture(self._device, "the sparse store")
        self._append(slots, None if weight is None else reference.amounts(slots, weight))

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        self._compact()
        return self._slots, self._sums

    def _append(self, slots: Tensor, amounts: Tensor | None) -> None:
        if self._used + len(slots) > len(self._pending):
            self._compact()
            if (size := max(len(self._slots), len(slots))) > len(self._pending):
                self._allocate(size)
        room = slice(self._used, self._used + len(slots))
        self._pending[room] = slots
        if self._amounts is not None and amounts is not None:
            self._amounts[room] = amounts
        self._used = room.stop

    def _compact(self) -> None:
        if self._used:
            amounts = None if self._amounts is None else self._amounts[: self._used].cpu().numpy()
            slots, sums = self._merged(*coalesce(self._pending[: self._used].cpu().numpy(), amounts))
            self._slots, self._sums, self._used = slots, sums, 0

    def _merged(self, slots: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return coalesce(np.concatenate([self._slots, slots]), np.concatenate([self._sums, sums]))
