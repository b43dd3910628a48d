"""Holds the rows that a metric's tallies have yet to read, and the tallies' tables.

A batch adds to the fixed tables at once, and the facts that the other tallies read are logged, still on the device.
When the log is full or is read, it is folded into parts on the host. Only folding waits for the device.
"""

import math
from functools import reduce
from typing import Any

import torch

from torch_confmat._common import devices
from torch_confmat._count import score_facts
from torch_confmat._count.plain_torch import Backend
from torch_confmat._tallies.base import Additive, Kind, OfOneFact, Parts, Tabled
from torch_confmat._tallies.row_facts import Columns, Fact, Request, Rows, as_array, joined
from torch_confmat._tallies.snapshot import merge_parts, with_scores_once

_MOST_POSITIONS = 1 << 22  # that are worked on at once where no score is read, which bounds the scratch memory
_MOST_LOGGED = 1 << 23  # values
_MOST_BATCHES = 4096  # each holds a few small allocations

Folded = list[tuple[float, Parts]]  # with how many rows each holds


class RowBuffer:
    def __init__(self, request: Request, device: torch.device, backend: Backend) -> None:
        self.request, self._device, self.backend = request, device, backend
        # Tables are only ever written in place, so a captured CUDA graph stays valid across `clear`.
        self._additive = [kind for kind in request.kinds if issubclass(kind, Additive)]
        self._tables: dict[Any, torch.Tensor] = {kind: kind.new_table(request, device) for kind in self._additive}
        self.growing = [kind for kind in request.kinds if kind not in self._additive]
        self.clear()

    def clear(self) -> None:
        self._tables = {kind: self._tables[kind].zero_() for kind in self._additive}
        self._logged: list[Columns] = []
        self._folded: Folded = []
        self._logged_values = self.waiting_rows = self.waiting_positions = 0

    def facts_of_scores(self) -> frozenset[str]:
        """Names the columns that the tallies read and the counting pass can give."""
        names = {each.__name__ for kind in self.request.kinds for each in kind.facts(self.request)}
        return frozenset(names.intersection(score_facts.NAMES))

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
        """Never refuses. Facts that the counting gave are used whole, and the rest are worked out piece by piece."""
        if not self.growing and self.backend.on_host and rows.are_at_most(self.backend.at_once):  # most small batches
            for kind, table in self._tables.items():
                kind.add_rows(table, rows)
            return
        logged = self._logged_kinds()
        for kind in logged:
            if issubclass(kind, Tabled) and kind.needs_table(rows, self):
                self._start_table(kind)
                logged = self._logged_kinds()
        given, tables = rows.columns.keys() & score_facts.NAMES, dict(self._tables)
        for kind in self._additive if given else ():
            if issubclass(kind, OfOneFact) and kind.of_what.__name__ in given:
                table = tables.pop(kind)
                for piece in rows.pieces(_MOST_POSITIONS * rows.rules.scores_a_position):
                    kind.add_rows(table, piece)

        facts: list[Fact] = [each for kind in logged for each in kind.facts(self.request, self.held(kind))]
        missing, pieces = [each for each in facts if each.__name__ not in given], []
        for piece in rows.pieces(self.backend.at_once) if tables or missing else ():
            for kind, table in tables.items():
                kind.add_rows(table, piece)
            if missing:
                pieces.append(piece.take(missing))
        if logged:
            columns = rows.take(each for each in facts if each.__name__ in given)
            self._append(rows, columns | (joined(pieces) if missing else {}))

    def _append(self, rows: Rows, facts: Columns) -> None:
        rows.columns |= facts
        columns = rows.keys() | facts
        for kind in self._logged_kinds():
            columns |= kind.summary(rows)
        if self._logged and columns.keys() != self._logged[0].keys():
            self.fold()
        self._logged.append(columns)
        self._logged_values += sum(math.prod(column.shape) for column in columns.values())
        self.waiting_rows += rows.count
        self.waiting_positions += rows.positions
        if self._logged_values > _MOST_LOGGED or len(self._logged) >= _MOST_BATCHES:
            self.fold()

    def _logged_kinds(self) -> list[Any]:
        return [kind for kind in self.growing if kind not in self._tables]

    def fold(self) -> None:
        logged, count, folded = self._logged, self.waiting_rows, self._folded  # at once: a signal handler may fold too
        if not logged:
            return
        on_host = {name: each.cpu() if torch.is_tensor(each) else each for name, each in joined(logged).items()}
        rows = Rows(self.request, count, on_host)
        folded = _with_more(folded, count, {kind: kind.of(rows) for kind in self._logged_kinds()})
        self._folded, self._logged, self._logged_values, self.waiting_rows, self.waiting_positions = folded, [], 0, 0, 0

    def still_on_device(self, kind: Kind) -> Rows | None:
        """All the rows that a tally reads, if none of them has been folded."""
        if self._folded or not self._logged or kind not in self._logged_kinds():
            return None
        names = [each.__name__ for each in kind.facts(self.request) if each.__name__ in self._logged[0]]
        return Rows(self.request, self.waiting_rows, joined([{n: each[n] for n in names} for each in self._logged]))

    def _start_table(self, kind: type[Tabled]) -> None:
        self.fold()
        table = self._tables[kind] = kind.new_table(self.request, self._device)
        for part in self.held(kind):
            part.add_to(table, self.request, self.backend)
        self._folded = [(size, {k: v for k, v in parts.items() if k is not kind}) for size, parts in self._folded]

    # To and from the host

    def absorb(self, parts: Parts) -> None:
        self.fold()
        theirs = {kind: parts[kind] for kind in self._logged_kinds() if kind in parts}
        self._folded = _with_more(self._folded, torch.inf, theirs)
        for kind, table in self._tables.items():
            parts[kind].narrowed(self.request).add_to(table, self.request, self.backend)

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


def _with_more(folded: Folded, size: float, parts: Parts) -> Folded:
    """Appends folded tallies. Only those of a like size are merged, so that each row is merged few times."""
    kept, parts = list(folded), with_scores_once(parts)
    while kept and kept[-1][0] <= 2 * size:
        earlier_size, earlier = kept.pop()
        size, parts = size + earlier_size, merge_parts(earlier, parts)
    return [*kept, (size, parts)]
