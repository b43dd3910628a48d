"""Where counts accumulate: a table with a slot for every cell, or only the cells that have been seen.

Each batch enters a store in one step, so an interrupt finds all of it there or none.
"""

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.devices import is_host, refuse_graph_capture, zeros
from torch_confmat._common.layout import FIRST_CELL, coalesce, occupied
from torch_confmat._count import reference, scatter
from torch_confmat._inputs.batch import Rules

_MIN_PENDING = 1 << 16


def occupied_in(table: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The slots that hold anything, and their sums. Only those are copied from a device."""
    if is_host(table.device):
        return occupied(table.numpy())
    slots = table.nonzero()[:, 0]
    return slots.cpu().numpy(), table[slots].cpu().numpy()


class DenseStore:
    """The table is only ever written in place, so a captured CUDA graph stays valid across `clear`."""

    def __init__(self, rules: Rules, device: torch.device) -> None:
        self._rules, self.table = rules, zeros(rules.slots, rules.weighted, device)

    def clear(self) -> None:
        self.table.zero_()

    def add_slots(self, slots: Tensor, weight: Tensor | None) -> None:
        reference.add_slots(self.table, slots, weight, self._rules)

    def add_sums(self, slots: np.ndarray, sums: np.ndarray) -> None:
        """Adds the counts of another store."""
        scatter.add_from_host(self.table, slots, sums)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        return occupied_in(self.table)

    def faults(self) -> np.ndarray:
        return self.table[1:FIRST_CELL].cpu().numpy()


class SparseStore:
    """Sorted slots and their sums on the host, and a buffer of slots not yet merged on the metric's device.

    The buffer is as long as the list of sums. Merging costs the two lengths together, so the cost per sample stays
    level and memory follows the number of distinct cells. Merging is the only step that waits for the device.
    """

    table = None

    def __init__(self, rules: Rules, device: torch.device) -> None:
        self._rules, self._device = rules, device
        self.clear()

    def clear(self) -> None:
        self._slots, self._sums, self._used = np.empty(0, np.int64), np.empty(0, self._rules.dtype), 0
        self._allocate(_MIN_PENDING)

    def _allocate(self, size: int) -> None:
        amounts = zeros(size, True, self._device) if self._rules.weighted else None
        self._pending, self._amounts = zeros(size, False, self._device), amounts

    def add_slots(self, slots: Tensor, weight: Tensor | None) -> None:
        refuse_graph_capture(self._device, "the sparse store")
        self._append(slots, None if weight is None else reference.amounts(slots, weight))

    def add_sums(self, slots: np.ndarray, sums: np.ndarray) -> None:
        """Adds the counts of another store."""
        self._slots, self._sums = coalesce(np.append(self._slots, slots), np.append(self._sums, sums))

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        self._compact()
        return self._slots, self._sums

    def faults(self) -> np.ndarray:
        slots, sums = self.read()
        return np.bincount(slots[slots < FIRST_CELL], sums[slots < FIRST_CELL], FIRST_CELL)[1:]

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
        old_slots, old_sums, used = self._slots, self._sums, self._used  # at once: a signal handler may compact too
        if used:
            amounts = None if self._amounts is None else self._amounts[:used].cpu().numpy()
            slots, sums = coalesce(self._pending[:used].cpu().numpy(), amounts)
            slots, sums = coalesce(np.concatenate([old_slots, slots]), np.concatenate([old_sums, sums]))
            self._slots, self._sums, self._used = slots, sums, 0
