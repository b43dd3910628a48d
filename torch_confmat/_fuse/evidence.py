"""What the members' values are worked out from: one batch, which stays on its device, or all that was counted."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common import devices
from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._count import reference
from torch_confmat._metric import scoring
from torch_confmat._metric.state import State, Totals
from torch_confmat._scores.record import Record
from torch_confmat._tallies.base import Additive
from torch_confmat._tallies.row_facts import Rows, slots


class Evidence(Protocol):
    @property
    def record(self) -> Record: ...

    def class_sums(self) -> Any:
        """Each class's hits, false alarms and misses."""

    def tally(self, kind: type[Additive]) -> Any: ...

    def matrix(self) -> Tensor: ...


class OfBatch:
    """Only `record` waits for the device."""

    def __init__(self, state: State, rows: Rows) -> None:
        self._state, self._rows = state, rows

    @cached_property
    def record(self) -> Record:
        return scoring.record_of_batch(self._state, self._rows, None)

    def class_sums(self) -> Any:
        return self._state.sums_of(self._rows)

    def tally(self, kind: type[Additive]) -> Any:
        state = self._state
        table = kind.new_table(self._rows.request, state.device)
        for piece in self._rows.pieces(state.backend.at_once):
            kind.add_rows(table, piece)
        return table[1:].numpy() * 1.0 if state.on_host else table[1:].to(devices.widest_float(state.device))

    def matrix(self) -> Tensor:
        state, rows = self._state, self._rows
        table = rows.columns.get("table")
        if state.on_host:  # where NumPy's zeros take no time until they are touched
            counts = np.zeros(state.rules.slots, np.int64) if table is None else table.numpy()
            if table is None:
                np.add.at(counts, slots(rows).numpy(), 1)
            return torch.from_numpy(counts[FIRST_CELL:].reshape(state.rules.layout.shape))
        if table is None:
            table = torch.zeros(state.rules.slots, dtype=torch.int64, device=state.device)
            reference.add_slots(table, slots(rows), None, state.rules)
        return table[FIRST_CELL:].view(state.rules.layout.shape)


class OfRecord:
    def __init__(self, record: Record) -> None:
        self.record = record

    def class_sums(self) -> np.ndarray:
        return Totals.of_cells(*self.record.snapshot()[:2], self.record.layout).sums

    def tally(self, kind: type[Additive]) -> np.ndarray:
        return 1.0 * self.record.part(kind).sums

    def matrix(self) -> Tensor:
        return self.record.counts.tensor(self.record.counts.values)
