"""The one log of rows, behind all the tallies of a metric.

A batch adds to the fixed tables at once, and the facts that the other tallies read are logged, still on the device.
When the log is full or is read, it is folded into parts on the host. Only folding waits for the device.
"""

import math
from functools import reduce
from typing import Any

import torch

from torch_confmat._counting import devices
from torch_confmat._counting.backends import Backend
from torch_confmat._counting.interrupts import Uninterrupted
from torch_confmat._tallies.part import Additive, Kind, Parts, Tabled
from torch_confmat._tallies.rows import Columns, Request, Rows, as_array, joined, slots, weights
from torch_confmat._tallies.snapshot import merge_parts, with_scores_once

# Scores that are worked on at once. This bounds the scratch memory, and on the CPU they stay in the cache.
_AT_ONCE_ON_HOST, _AT_ONCE_ON_DEVICE = 1 << 18, 1 << 20
_FEW_POSITIONS = 1 << 11
_MOST_LOGGED = 1 << 23  # values
_MOST_BATCHES = 4096  # each holds a few small allocations


class Log:
    def __init__(self, request: Request, device: torch.device) -> None:
        self.request, self._device, self._backend = request, device, Backend()
        # Tables are only ever written in place, so a captured CUDA graph stays valid across `clear`.
        self._additive = [kind for kind in request.kinds if issubclass(kind, Additive)]
        self._tables: dict[Any, torch.Tensor] = {kind: kind.new_table(request, device) for kind in self._additive}
        self.growing = [kind for kind in request.kinds if kind not in self._additive]
        shortcuts = [kind for kind in self._additive if kind.takes_plain_rows(request)]
        self.takes_plain_rows = len(shortcuts) == len(request.kinds) and request.rules.ignore_index is None
        self.at_once = _AT_ONCE_ON_HOST if devices.is_host(device) else _AT_ONCE_ON_DEVICE
        self.clear()

    def clear(self) -> None:
        self._tables = {kind: self._tables[kind].zero_() for kind in self._additive}
        self._logged: list[Columns] = []
        self._late: list[Any] = []  # the additive kinds that the logged rows have yet to be added to
        self._folded: list[tuple[float, Parts]] = []  # with how many rows each holds
        self._logged_values = self.waiting_rows = self.waiting_positions = 0

    # What a tally may ask before a batch is added

    def held(self, kind: Kind) -> list[Any]:
        return [parts[kind] for _, parts in self._folded if kind in parts]

    def waiting_with(self, column: str) -> set[bool]:
        """Whether the rows that are not yet folded have this column. Empty if there are none."""
        return {column in columns for columns in self._logged[:1]}

    def room(self) -> int:
        """How many more rows are sure to pass every limit."""
        return min(kind.room(self) for kind in self.request.kinds)

    # From a batch

    def check(self, rows: Rows) -> None:
        """May refuse the batch. Changes nothing that `read` would show."""
        self.refuse_graph_capture()
        for kind in self.request.kinds:
            kind.check(rows, self)

    def refuse_graph_capture(self) -> None:
        if self.growing:
            devices.refuse_graph_capture(self._device, self.growing[0].setting)

    def add(self, rows: Rows) -> None:
        """Never refuses."""
        self._backend = rows.backend
        for kind in self._logged_kinds():
            if issubclass(kind, Tabled) and kind.needs_table(rows, self):
                self._start_table(kind)
        # On the CPU, the sums of a few positions cost less when many batches are folded than in a table each time.
        few = rows.backend.shortcut is not None and rows.batch is not None and rows.positions <= _FEW_POSITIONS
        late = self._additive if few else []
        tables = {kind: table for kind, table in self._tables.items() if kind not in late}
        facts = [each for kind in self._logged_kinds() + late for each in kind.facts(self.request, self.held(kind))]
        facts += [slots, weights] if late else []
        pieces = []
        for piece in rows.pieces(self.at_once) if tables or facts else ():
            for kind, table in tables.items():
                kind.add_rows(table, piece)
            pieces.append(piece.take(facts))
        if late or self._logged_kinds():
            self._append(rows, joined(pieces) if facts else {}, late)

    def add_plain_rows(self, scores: torch.Tensor, target: torch.Tensor, backend: Backend) -> None:
        scores = scores.detach() if scores.requires_grad else scores
        for kind, table in self._tables.items():
            kind.add_plain_rows(table.numpy(), scores, target, self.request, backend)

    def _append(self, rows: Rows, facts: Columns, late: list[Any]) -> None:
        rows.columns |= facts
        columns = rows.keys() | facts
        for kind in self._logged_kinds():
            columns |= kind.summary(rows)
        if self._logged and (late, columns.keys()) != (self._late, self._logged[0].keys()):
            self.fold()
        self._late = late
        self._logged.append(columns)
        self._logged_values += sum(math.prod(column.shape) for column in columns.values())
        self.waiting_rows += rows.count
        self.waiting_positions += rows.positions
        if self._logged_values > _MOST_LOGGED or len(self._logged) >= _MOST_BATCHES:
            self.fold()

    def _logged_kinds(self) -> list[Any]:
        return [kind for kind in self.growing if kind not in self._tables]

    def fold(self) -> None:
        if not self._logged:
            return
        columns = joined(self._logged)
        on_host = {name: each.cpu() if torch.is_tensor(each) else each for name, each in columns.items()}
        rows = Rows(self.request, self.waiting_rows, on_host)
        parts = {kind: kind.of(rows) for kind in self._logged_kinds()}
        with Uninterrupted():
            self._keep(self.waiting_rows, parts)
            for kind in self._late:
                kind.add_rows(self._tables[kind], rows)
            self._logged, self._logged_values, self.waiting_rows, self.waiting_positions = [], 0, 0, 0

    def _keep(self, size: float, parts: Parts) -> None:
        """Only sums of a like size are merged, so that a row takes part in few merges and a small fold stays cheap."""
        kept, parts = list(self._folded), with_scores_once(parts)
        while kept and kept[-1][0] <= 2 * size:
            earlier_size, earlier = kept.pop()
            size, parts = size + earlier_size, merge_parts(earlier, parts)
        self._folded = [*kept, (size, parts)]

    def _start_table(self, kind: type[Tabled]) -> None:
        self.fold()
        table = self._tables[kind] = kind.new_table(self.request, self._device)
        for part in self.held(kind):
            part.add_to(table, self.request, self._backend)
        self._folded = [(size, {k: v for k, v in parts.items() if k is not kind}) for size, parts in self._folded]

    # To and from the host

    def absorb(self, parts: Parts) -> None:
        self.fold()
        self._keep(torch.inf, {kind: parts[kind] for kind in self._logged_kinds() if kind in parts})
        for kind, table in self._tables.items():
            parts[kind].add_to(table, self.request, self._backend)

    def read(self) -> Parts:
        self.fold()
        if self._folded:
            parts = reduce(lambda later, earlier: merge_parts(earlier, later), [each for _, each in self._folded][::-1])
            self._folded = [(sum(size for size, _ in self._folded), parts)]
        else:
            parts = with_scores_once({kind: kind.of(Rows.none(self.request)) for kind in self._logged_kinds()})
        return {
            **parts,
            **{kind: kind.from_table(as_array(table), self.request) for kind, table in self._tables.items()},
        }
