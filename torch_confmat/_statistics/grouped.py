"""Scores of each group, and the value of any score name."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from torch_confmat._statistics.counts import Counts, Stacked
from torch_confmat._statistics.names import Name
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.replay import NotKept, Replay
from torch_confmat._statistics.scorer import Scorer, mean
from torch_confmat._tallies.groups import SAMPLE, Grouping
from torch_confmat._tallies.keys import factorize
from torch_confmat._tallies.samples import Samples

_CHUNK = 1 << 16  # groups times classes that are scored at once


class Grouped:
    def __init__(self, record: Record, name: str) -> None:
        groupings = record.scorer.part("groups").by_name
        if name not in groupings:
            raise NotKept(f"There is no grouping {name!r}. This result has: {', '.join(map(repr, groupings))}.")
        self.record, self.name = record, name
        self.grouping: Grouping = groupings[name]
        self.keys = self.grouping.keys
        self.owner, self.cells = np.divmod(self.grouping.index, self.grouping.cells)
        self._starts = self.owner.searchsorted(np.arange(len(self.keys) + 1))

    @cached_property
    def sizes(self) -> np.ndarray:
        """Samples, pixels or decisions; for entities, the actual ones."""
        values, policy = self.grouping.values, self.record.policy
        if policy.entities:
            values = values * (self.cells // self.record.layout.side != policy.ignored)
        return np.bincount(self.owner, values, len(self.keys)).astype(values.dtype)

    def samples(self, name: Name, purpose: str) -> Samples:
        if self.record.samples is None or not (self.name == SAMPLE or f"by {self.name}" in self.record.samples.columns):
            raise NotKept(
                f"{purpose} comes from kept samples. Construct the metric with keep_samples=True, and give `ids`."
            )
        Replay(self.record.samples, self.record.layout).check(name.row.needs or "", purpose)
        return self.record.samples

    @cached_property
    def group_of_row(self) -> np.ndarray:
        """For each kept sample; -1 if all of its group weighs nothing."""
        assert self.record.samples is not None
        keys = self.record.samples.columns["ids" if self.name == SAMPLE else f"by {self.name}"]
        distinct, places = factorize(np.concatenate([self.keys, keys]))
        ours = np.full(len(distinct), -1)
        ours[places[: len(self.keys)]] = np.arange(len(self.keys))
        return ours[places[len(self.keys) :]]

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.group_of_row, kind="stable")
        return order, self.group_of_row[order].searchsorted(np.arange(len(self.keys) + 1))

    def member(self, place: int, ignore_empty: bool = False) -> Record:
        record, span = self.record, slice(*self._starts[place : place + 2])
        parts = {}
        if record.samples is not None and (self.name == SAMPLE or f"by {self.name}" in record.samples.columns):
            order, starts = self._rows
            parts["samples"] = record.samples.take(order[starts[place] : starts[place + 1]])
        counts = Counts(record.layout, self.cells[span], self.grouping.values[span])
        policy = replace(record.policy, empty="no target" if ignore_empty else "absent")
        return replace(record, counts=counts, policy=policy, invalid={}, parts=parts)

    def scores(self, name: Name, ignore_empty: bool = False) -> np.ndarray:
        """One for each group, or with no average a row of them."""
        key = ("groups", self.name, name.row, name.average, ignore_empty)
        if key not in self.record.scorer.memo:
            self.record.scorer.memo[key] = self._scores(name, ignore_empty)
        return self.record.scorer.memo[key]

    def _scores(self, name: Name, ignore_empty: bool) -> np.ndarray:
        layout, count = self.record.layout, len(self.keys)
        if count == 0:
            return np.empty((0, layout.size) if name.per_class(layout.kind) else 0)
        if name.row.needs:
            self.samples(name, f"{name.base} by group")
            return np.array([name.row.value(self.member(g, ignore_empty).scorer, name.average) for g in range(count)])
        policy = replace(self.record.policy, empty="no target" if ignore_empty else "absent")
        found, step = [], max(1, _CHUNK // layout.size)
        for first in range(0, count, step):
            height = min(step, count - first)
            span = slice(self._starts[first], self._starts[first + height])
            counts = Stacked(layout, self.cells[span], self.grouping.values[span], self.owner[span] - first, height)
            found.append(name.row.value(Scorer(counts, policy), name.average))
        return np.concatenate(found)

    def mean(self, name: Name, ignore_empty: bool = False) -> np.ndarray:
        values = self.scores(name, ignore_empty).T
        return mean(np.nan_to_num(values), ~np.isnan(values))

    def worst_first(self, name: Name, ignore_empty: bool = False) -> np.ndarray:
        """Among equals the larger group comes first. Those with no score come last."""
        values = self.scores(name, ignore_empty)
        return np.lexsort((-self.sizes, values if name.row.higher_is_better else -values))


def value(record: Record, name: Name) -> np.ndarray:
    if name.grouping is None:
        return name.row.value(record.scorer, name.average)
    grouped = Grouped(record, name.grouping)
    if name.across == "mean":
        return grouped.mean(name)
    return (np.fmin if name.row.higher_is_better else np.fmax).reduce(grouped.scores(name), 0, initial=math.nan)


def asked_values(record: Record) -> dict[str, tuple[Name, float]]:
    """Each score that was asked for and can be had, as one number."""
    found = {}
    for key, name in record.asked_names().items():
        try:
            found[key] = name, float(value(record, name))
        except NotKept:
            continue
    return found


def telling_score(record: Record, grouping: str) -> Name:
    """What to show for each group: the score that was asked of this grouping, or else the first of those asked."""
    asked = list(record.asked_names().values())
    fitting = [name for name in asked if name.grouping == grouping] or [name for name in asked if not name.row.needs]
    if (
        not fitting
        or (fitting[0].text == "accuracy" and record.grouped)
        or (record.policy.entities and not fitting[0].grouping)
    ):
        return record.parse("f1")
    return fitting[0].pooled()._replace(text=fitting[0].text.partition(f"_{fitting[0].across}_")[0])
