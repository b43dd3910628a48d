"""What the members' values are worked out from: one batch, which stays on its device, or all that was counted."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from torch_confmat._common import devices
from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._count import reference
from torch_confmat._metric.scoring import Total, of_one_batch
from torch_confmat._metric.state import ClassSums, State
from torch_confmat._scores.record import Record
from torch_confmat._scores.shares import Shares
from torch_confmat._tallies.base import Additive
from torch_confmat._tallies.row_facts import Rows, slots


class Counted(Protocol):
    @property
    def record(self) -> Record: ...

    def shares(self, shares: Shares) -> dict[str, Any]:
        """Their values for these rows."""

    def tally(self, kind: type[Additive]) -> Any: ...

    def matrix(self) -> Tensor: ...


class OneBatch:
    """Only `record` waits for the device."""

    def __init__(self, state: State, rows: Rows) -> None:
        self._state, self._rows = state, rows

    @cached_property
    def record(self) -> Record:
        return self._state.settings.empty.holding(self._state.snapshot_of(self._rows))

    def shares(self, shares: Shares) -> dict[str, Any]:
        return of_one_batch(shares, self._state, self._rows)

    def tally(self, kind: type[Additive]) -> Any:
        state = self._state
        table = kind.new_table(self._rows.request, state.device)
        for piece in self._rows.pieces(state.backend.at_once):
            kind.add_rows(table, piece)
        return table[1:].numpy() * 1.0 if state.on_host else table[1:].to(devices.widest_float(state.device))

    def matrix(self) -> Tensor:
        """A copy, which the caller may change."""
        state, rows = self._state, self._rows
        table = rows.columns.get("table")
        if table is not None:
            return table[FIRST_CELL:].view(state.rules.layout.shape).clone()
        table = devices.zeros(state.rules.slots, False, state.device)
        if state.on_host:
            np.add.at(table.numpy(), slots(rows).numpy(), 1)
        else:
            reference.add_slots(table, slots(rows), None, state.rules)
        return table[FIRST_CELL:].view(state.rules.layout.shape)


class AllBatches:
    def __init__(self, total: Total) -> None:
        self._total = total

    @property
    def record(self) -> Record:
        assert self._total.record is not None
        return self._total.record

    @property
    def class_sums(self) -> np.ndarray:
        if self._total.sums is not None:
            return self._total.sums
        return ClassSums.of_cells(*self.record.snapshot()[:2], self.record.layout).sums

    def shares(self, shares: Shares) -> dict[str, Any]:
        return shares.of_sums(self.class_sums)

    def tally(self, kind: type[Additive]) -> np.ndarray:
        return 1.0 * self.record.part(kind).sums

    def matrix(self) -> Tensor:
        return self.record.counts.tensor(self.record.counts.values)
