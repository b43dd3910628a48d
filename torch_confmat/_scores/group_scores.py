"""Scores of each group, and the value of any score name."""

import math
import warnings
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from torch_confmat._inputs.ids import column_of, factorize
from torch_confmat._scores.averaging import divide
from torch_confmat._scores.cells import Counts, UnitCounts, UnitSums
from torch_confmat._scores.custom import OwnRow, ScoreFailed
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._scores.reweighting import Units
from torch_confmat._scores.score_rows import Ranking
from torch_confmat._tallies.base import Additive
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._tallies.samples import Samples


class ByGroup(Units):
    called = "groups"

    def __init__(self, record: Record, name: str) -> None:
        self.name, self.grouping = name, record.part(Groupings).by_name[name]
        self.keys, (owner, cells, values) = self.grouping.keys, self.grouping.counts.entries()
        super().__init__(record, UnitCounts(Counts(record.layout, cells, values), owner, len(self.keys)))

    @staticmethod
    def of(record: Record, name: str) -> "ByGroup":
        """The same one each time, so that its scores are worked out once."""
        if name not in (known := record.part(Groupings).by_name):
            raise NotKept(f"There is no grouping {name!r}. This result has: {', '.join(map(repr, known))}.")
        if (ByGroup, name) not in record.memo:
            record.memo[ByGroup, name] = found = ByGroup(replace(record), name)
            found.record.memo[ByGroup, name] = weakref.proxy(found)  # or only the garbage collector would free them
        return record.memo[ByGroup, name]

    @cached_property
    def sizes(self) -> np.ndarray:
        """Samples, pixels or decisions; for entities, the actual ones."""
        cells, policy = self.counts.cells, self.record.policy
        values = cells.values * (cells.actual != policy.ignored) if policy.entities else cells.values
        return np.bincount(self.counts.owner, values, self.count).astype(values.dtype)

    @cached_property
    def unit_of_row(self) -> np.ndarray:
        """-1 if all of the row's group weighs nothing."""
        distinct, places = factorize(
            np.concatenate([self.keys, self.record.part(Samples).columns[column_of(self.name)]])
        )
        ours = np.full(len(distinct), -1)
        ours[places[: self.count]] = np.arange(self.count)
        return ours[places[self.count :]]

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.unit_of_row, kind="stable")
        return order, self.unit_of_row[order].searchsorted(np.arange(self.count + 1))

    def member(self, place: int, name: Name | None = None) -> Record:
        record, cells, parts = self.record, self.counts.cells, {}
        for kind in record.parts:
            if issubclass(kind, Additive) and kind.name in self.grouping.sums:
                sums = self._tally(kind).under(slice(place, place + 1))[0]
                parts[kind] = kind(sums.astype(cells.values.dtype))
        if record.samples is not None:
            order, starts = self._rows
            parts[Samples] = record.samples.take(order[starts[place] : starts[place + 1]])  # type: ignore[assignment, index]
        span = slice(*self.counts.owner.searchsorted([place, place + 1]))
        counts = Counts(record.layout, cells.index[span], cells.values[span])
        return replace(record, counts=counts, policy=self.own_policy(name), invalid={}, parts=parts)  # type: ignore[arg-type]

    def of_some(self, name: Name, places: np.ndarray) -> np.ndarray:
        """The scores of these groups. Where each has to be scored apart, the others are spared."""
        if name.row.needs is None or issubclass(name.row.needs, Additive):
            return self.each(name)[places]
        self.recounted(name.row.needs)
        return np.array([name.row.value(self.member(place, name).scorer, name.average) for place in places.tolist()])

    def _each(self, name: Name) -> Iterator[np.ndarray]:
        if self.grouping.repeats:
            raise NotKept(
                f"With group_by='sample' each row needs an id of its own, but {self.grouping.repeats:,} repeat one. "
                "Use each sample's index in the whole data set, on every rank, and mask padding with real_rows. To "
                "pool the rows of one id, give the ids as `groups`, under another name in group_by."
            )
        if name.row.needs is None or issubclass(name.row.needs, Additive):
            return super()._each(name)
        self.recounted(name.row.needs)
        return (name.row.value(self.member(place, name).scorer, name.average)[None] for place in range(self.count))

    def _sums_of(self, kind: Any) -> UnitSums:
        if (sums := self.grouping.sums.get(kind.name)) is None:
            return super()._sums_of(kind)
        return UnitSums(*sums.entries(), self.count, sums.size)

    def worst_first(self, name: Name) -> np.ndarray:
        """Among equals the larger group comes first. Those with no score come last."""
        values = self.each(name)
        return np.lexsort((-self.sizes, values if name.row.higher_is_better else -values))


def across(name: Name, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Over the groups' `values`, each taken as often as a column of `times` says. Groups with no score are left out."""
    if values.ndim > 1:
        return np.stack([across(name, column, times) for column in values.T], -1)
    if name.across == "mean" and not np.isinf(values).any():  # the usual case, which needs no order
        return divide(np.nan_to_num(values) @ times, (~np.isnan(values)).astype(np.float64) @ times)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, times = values[order], times[order].astype(np.float64)
    count = times.sum(0)
    if not len(values):
        return np.full(len(count), math.nan)

    def at_place(place: np.ndarray) -> np.ndarray:
        return np.where(count > 0, values[(times.cumsum(0) > place).argmax(0)], math.nan)

    with np.errstate(invalid="ignore"):  # an infinite loss has no spread
        if name.across == "median":
            return (at_place((count - 1) // 2) + at_place(count // 2)) / 2
        if name.across in ("worst", "gap"):
            lowest, highest = at_place(0 * count), at_place(count - 1)
            return highest - lowest if name.across == "gap" else lowest if name.row.higher_is_better else highest
        mean = divide(np.where(times > 0, times * values[:, None], 0).sum(0), count)
        if name.across == "std":
            return np.sqrt(divide((times * (values[:, None] - mean) ** 2).sum(0), count - 1))
        return mean


def value(record: Record, name: Name) -> np.ndarray:
    if name.grouping is None:
        return name.row.value(record.scorer, name.average)
    values = ByGroup.of(record, name.grouping).each(name)
    return across(name, values, np.ones((len(values), 1)))[0]


def value_of(record: Record, name: Name) -> float:
    return float(value(record, record.own_version(name)))


def value_or_nan(record: Record, name: Name) -> np.ndarray:
    """Works out a score, with NaN and a warning if a user's function fails. That must not end a run."""
    try:
        return value(record, name)
    except ScoreFailed as error:
        warnings.warn(f"{error}. It is NaN here, and the run goes on.", stacklevel=3)
        return np.array(math.nan)


def over_folds(record: Record, name: Name) -> Name | None:
    """The mean over folds of a ranking score. Each fold has its own model, so pooling their scores is another thing."""
    folds = [grouping for grouping in record.groupings if "fold" in grouping.lower()]
    if not folds or name.grouping or not isinstance(name.row, Ranking):
        return None
    return name._replace(text=f"{name.text}_mean_{folds[0]}", across="mean", grouping=folds[0])


def clustering(records: Sequence[Record], most: float = math.inf) -> str | None:
    """The groups to resample where rows will not do: the coarsest grouping that all have, if it has ten or more."""
    first = records[0]
    if not (first.dependent or any(each.samples is None for each in records)):
        return None
    shared = [name for name in first.groupings if all(name in each.groupings for each in records)]
    sizes = {name: len(ByGroup.of(first, name).keys) for name in shared}
    return min((name for name, size in sizes.items() if 10 <= size <= most), key=sizes.__getitem__, default=None)


def asked_values(record: Record) -> dict[str, tuple[Name, float]]:
    """Each score that was asked for and can be had, as one number."""
    found = {}
    for key, name in record.asked_names().items():
        try:
            found[key] = name, float(value_or_nan(record, name))
        except NotKept:
            continue
    return found


def telling_score(record: Record, grouping: str) -> Name:
    """What to show for each group: the score that was asked of this grouping, or else the first of those asked."""
    asked = [name for name in record.asked_names().values() if not isinstance(name.row, OwnRow) or name.row.function]
    fitting = [name for name in asked if name.grouping == grouping] or [name for name in asked if not name.row.needs]
    if (
        not fitting
        or (fitting[0].text == "accuracy" and record.wide_rows)
        or (record.policy.entities and not fitting[0].grouping)
    ):
        return record.parse("f1")
    return fitting[0].pooled()._replace(text=fitting[0].text.partition(f"_{fitting[0].across}_")[0])
