"""Scores cells, rows or groups (the units) under any weights. Resampling and scores by group both use this.

The identity gives each unit's own score, random draws give an interval, and swaps between two results a paired test.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from torch_confmat._inputs.ids import factorize
from torch_confmat._scores.averaging import Policy, Scorer
from torch_confmat._scores.cells import Counts, UnitCounts, UnitSums, Weighted, Weights
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._tallies.base import Additive, Kind
from torch_confmat._tallies.roc_scores import MAX_EXACT
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._tallies.samples import Samples

_CHUNK = 1 << 16  # units times classes that are scored at once


class Units:
    called = "rows"
    copies: np.ndarray | None = None  # how many equal rows each unit stands for, if it is not one

    def __init__(self, record: Record, counts: UnitCounts) -> None:
        self.record, self.counts, self.count = record, counts, counts.units
        self._known: dict[Any, Any] = {}

    @staticmethod
    def cells(record: Record) -> "Units":
        units = Units(record, UnitCounts.of_cells(record.layout, record.counts.index))
        units.called, units.copies = "cells", record.counts.values
        return units

    @staticmethod
    def rows(record: Record) -> "Units":
        """Rows that share an id, as in a sum of results on one test set, are one unit."""
        owner, cells, values = (samples := record.part(Samples)).entries()
        if not len(samples.repeated):
            return Units(record, UnitCounts(Counts(record.layout, cells, values), owner, len(samples)))
        ids, places = factorize(samples.ids)
        units = Units(record, UnitCounts(Counts(record.layout, cells, values), places[owner], len(ids)))
        units.unit_of_row = places
        return units

    def followed_by(self, other: "Units") -> "Units":
        """Appends another record's units. The result serves only scores of the counts."""
        ours, theirs = self.counts, other.counts
        index, values = (
            np.append(ours.cells.index, theirs.cells.index),
            np.append(ours.cells.values, theirs.cells.values),
        )
        owner = np.append(ours.owner, theirs.owner + self.count)
        return Units(
            self.record, UnitCounts(Counts(self.record.layout, index, values), owner, self.count + other.count)
        )

    @cached_property
    def unit_of_row(self) -> np.ndarray:
        """For each kept sample."""
        return np.arange(self.count)

    def scores(self, name: Name, weights: np.ndarray) -> np.ndarray:
        """One for each column of `weights`, which says how often each unit is taken."""
        kind = name.row.needs
        if kind is None or issubclass(kind, Additive):
            return name.row.value(self._scorer(weights, self.record.policy), name.average)
        whole, cells, found = self.recounted(kind), self.counts.cells, []
        for times in weights.T:
            counts = Counts(cells.layout, cells.index, cells.values * times[self.counts.owner])
            parts = {kind: whole.reweighted(times[self.unit_of_row])}
            found.append(name.row.value(Scorer(counts, self.record.policy, parts.__getitem__), name.average))
        return np.array(found)

    def each(self, name: Name) -> np.ndarray:
        """Each unit's own score, or with no average a row of them."""
        key = name.row, name.average, name.ignore_empty
        if key not in self._known:
            layout = self.record.layout
            nothing = np.empty((0, layout.size) if name.per_class(layout.kind) else 0)
            self._known[key] = np.concatenate([nothing, *self._each(name)])
        return self._known[key]

    def _each(self, name: Name) -> Iterator[np.ndarray]:
        step = max(1, _CHUNK // self.record.layout.size)
        for first in range(0, self.count, step):
            yield name.row.value(self._scorer(slice(first, first + step), self.own_policy(name)), name.average)

    def own_policy(self, name: Name | None = None) -> Policy:
        return self.record.policy_in_groups(name.ignore_empty if name else self.record.asked.ignore_empty)

    def _scorer(self, weights: Weights, policy: Policy) -> Scorer:
        return Scorer(Weighted(self.counts, weights), policy, lambda kind: kind(self._tally(kind).under(weights)))

    def _tally(self, kind: type[Additive]) -> UnitSums:
        if kind not in self._known:
            self._known[kind] = self._sums_of(kind)
        return self._known[kind]

    def _sums_of(self, kind: type[Additive]) -> UnitSums:
        length, rows = len(self.recounted(kind).sums), self.record.part(Samples).rows()
        entries = []
        for places, amounts in kind.entries(rows):
            flat = places.numpy().ravel()
            values = np.ones(len(flat), np.int64) if amounts is None else amounts.numpy().ravel()
            kept = (flat > 0) & (values != 0)
            entries.append((self.unit_of_row.repeat(len(flat) // rows.count)[kept], flat[kept] - 1, values[kept]))
        owner, where, added = map(np.concatenate, zip(*entries, strict=True))
        return UnitSums(owner, where, added, self.count, length)

    def recounted(self, kind: Kind) -> Any:
        """The part as the kept samples give it, in their order."""
        if (Samples, kind) not in self._known:
            try:
                self._known[Samples, kind] = kind.of(self.record.part(Samples).rows())
            except NotKept:
                how = self.record.asked.how_to_keep(f"keep_samples=True and {kind.asked_by}", with_ids=True)
                raise NotKept(
                    f"This needs the {kind.called} of each row, which the result lacks. {how} With several classes or "
                    f"labels, samples keep up to {MAX_EXACT:,} scores."
                ) from None
        return self._known[Samples, kind]
