"""The one log of rows, behind all the tallies of a metric.

Rows pass through it in three stages. Small batches are *gathered*, so that their facts are worked out many at a time.
Then the tables are added to, and the facts that the other tallies read are *logged*, still on the device. When the log
is full or is read, it is *folded* into parts on the host. Only folding waits for the device.
"""

from functools import reduce
from typing import Any

import torch

from torch_confmat._counting import devices
from torch_confmat._counting.backends import Backend
from torch_confmat._counting.interrupts import Uninterrupted
from torch_confmat._tallies.part import Additive, Kind, Parts, Tabled
from torch_confmat._tallies.rows import Columns, Request, Rows, as_array, joined, scores, slots, weights
from torch_confmat._tallies.snapshot import merge_parts, with_scores_once

# Scores that are worked on at once. This bounds the scratch memory, and on the CPU they stay in the cache.
_AT_ONCE_ON_HOST, _AT_ONCE_ON_DEVICE = 1 << 18, 1 << 20
_MOST_LOGGED = 1 << 23  # values
_MOST_BATCHES = 4096  # each holds a few small allocations


class Log:
    def __init__(self, request: Request, device: torch.device) -> None:
        self.request, self._device, self._backend = request, device, Backend()
        on_host = devices.is_host(device)
        # Tables are only ever written in place, so a captured CUDA graph stays valid across `clear`.
        self._tables: dict[Any, torch.Tensor] = {
            kind: kind.new_table(request, device) for kind in request.kinds if issubclass(kind, Additive)
        }
        self._growing = [kind for kind in request.kinds if kind not in self._tables]
        self._at_once = _AT_ONCE_ON_HOST if on_host else _AT_ONCE_ON_DEVICE
        # Copying a wide batch costs the CPU more than it saves. A graph replays no Python, so it can gather nothing.
        self._small = self._at_once // 8 if on_host else self._at_once // 2 if self._growing else 0
        facts = {each for kind in request.kinds for each in kind.facts(request)}
        self._reads_scores = bool(facts - {slots, weights})
        self._width = request.rules.scores_a_position if self._reads_scores else request.rules.layout.matrices
        self.clear()

    def clear(self) -> None:
        self._tables = {kind: table.zero_() for kind, table in self._tables.items() if kind not in self._growing}
        self._gathered: list[Rows] = []
        self._logged: list[Rows] = []
        self._folded: list[tuple[float, Parts]] = []  # with how many folds each is the sum of
        self._form: Any = None  # of the gathered batches
        self._gathered_scores = self._logged_values = self.waiting_rows = self.waiting_positions = 0

    # What a tally may ask before a batch is added

    def held(self, kind: Kind) -> list[Any]:
        return [parts[kind] for _, parts in self._folded if kind in parts]

    def waiting_with(self, column: str) -> set[bool]:
        """Whether the rows that are not yet folded have this column. Empty if there are none."""
        return {column in stage[0].columns for stage in (self._gathered, self._logged) if stage}

    def check(self, rows: Rows) -> None:
        """May refuse the batch. Changes nothing that `read` would show."""
        if self._growing and rows.backend.shortcut is None:
            devices.refuse_graph_capture(self._device, self._growing[0].setting)
        for kind in self.request.kinds:
            kind.check(rows, self)

    # The three stages

    def add(self, rows: Rows) -> None:
        """Never refuses."""
        self._backend = rows.backend
        for kind in self._growing:
            if issubclass(kind, Tabled) and kind not in self._tables and kind.needs_table(rows, self):
                self._start_table(kind)
        positions = rows.positions
        self.waiting_rows, self.waiting_positions = self.waiting_rows + rows.count, self.waiting_positions + positions
        size = positions * self._width
        if size <= self._small:
            self._gather(rows, size)
        else:
            self._empty_gathered()
            self._tally(rows)
        if self._logged_values > _MOST_LOGGED or len(self._logged) >= _MOST_BATCHES:
            self.fold()

    def _gather(self, rows: Rows, size: int) -> None:
        columns = rows.keys() if rows.batch else {name: each for name, each in rows.columns.items() if each is not None}
        columns |= rows.take([slots, weights])
        if self._reads_scores and rows.has_scores:
            columns["scores"] = scores(rows).clone()
        form = size // rows.count, "scores" in columns and columns["scores"].dtype
        if form != self._form or self._gathered_scores + size > self._at_once or len(self._gathered) >= _MOST_BATCHES:
            self._empty_gathered()
        self._gathered.append(Rows(self.request, rows.count, columns))
        self._form, self._gathered_scores = form, self._gathered_scores + size

    def _empty_gathered(self) -> None:
        if self._gathered:
            self._tally(self._join(self._gathered))
            self._gathered, self._gathered_scores = [], 0

    def _join(self, stage: list[Rows]) -> Rows:
        columns = joined([each.columns for each in stage])
        return Rows(self.request, sum(each.count for each in stage), columns, None, self._backend)

    def _tally(self, rows: Rows) -> None:
        kinds, pieces = self._logged_kinds(), []
        facts = dict.fromkeys(each for kind in kinds for each in kind.facts(self.request, self.held(kind)))
        for piece in rows.pieces(self._at_once) if self._tables or facts else ():
            for kind, table in self._tables.items():
                kind.add_rows(table, piece)
            pieces.append(piece.take(facts))
        if kinds:
            columns: Columns = joined(pieces) if facts else {}
            rows.columns |= columns
            columns |= rows.keys()
            for kind in kinds:
                columns |= kind.summary(rows)
            self._logged.append(Rows(self.request, rows.count, columns))
            self._logged_values += sum(
                each.numel() if torch.is_tensor(each) else each.size for each in columns.values()
            )

    def _logged_kinds(self) -> list[Any]:
        return [kind for kind in self._growing if kind not in self._tables]

    def fold(self) -> None:
        with Uninterrupted():
            self._empty_gathered()
            if self._logged:
                rows = self._join(self._logged)
                rows.columns = {
                    name: each.cpu() if torch.is_tensor(each) else each for name, each in rows.columns.items()
                }
                self._keep(1, {kind: kind.of(rows) for kind in self._logged_kinds()})
            self._logged, self._logged_values, self.waiting_rows, self.waiting_positions = [], 0, 0, 0

    def _keep(self, folds: float, parts: Parts) -> None:
        """Sums of equally many folds are merged, so that a row takes part in few merges."""
        kept, parts = list(self._folded), with_scores_once(parts)
        while kept and kept[-1][0] <= folds:
            earlier_folds, earlier = kept.pop()
            folds, parts = folds + earlier_folds, merge_parts(earlier, parts)
        self._folded = [*kept, (folds, parts)]

    def _start_table(self, kind: type[Tabled]) -> None:
        self.fold()
        table = self._tables[kind] = kind.new_table(self.request, self._device)
        for part in self.held(kind):
            part.add_to(table, self.request, self._backend)
        self._folded = [(folds, {k: v for k, v in parts.items() if k is not kind}) for folds, parts in self._folded]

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
            self._folded = [(sum(folds for folds, _ in self._folded), parts)]
        else:
            parts = with_scores_once({kind: kind.of(Rows.none(self.request)) for kind in self._logged_kinds()})
        return {
            **parts,
            **{kind: kind.from_table(as_array(table), self.request) for kind, table in self._tables.items()},
        }
