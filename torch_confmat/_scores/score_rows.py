"""The kinds of row in the table of scores. Each kind knows how its value is worked out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from torch_confmat._scores import ranking
from torch_confmat._scores.averaging import Policy, Ratio, Scorer, decisions, divide
from torch_confmat._scores.cells import Matrices
from torch_confmat._scores.sums import Sums
from torch_confmat._tallies.base import Kind
from torch_confmat._tallies.roc_scores import Curves


@dataclass(frozen=True, kw_only=True)
class ScoreRow:
    """A row of the table of scores."""

    needs: Kind | None = None  # the tally that it reads, beside the counts
    reads: Literal["class sums", "class sums on any device", "more"] = "more"
    true_negatives: bool = False  # whether it needs those, which entities lack
    kinds: tuple[str, ...] = ("multiclass", "binary", "multilabel")
    low: float = 0.0
    high: float = 1.0
    higher_is_better: bool = True
    listed: bool = True  # whether tables of all scores show it unasked
    # "wilson" is for a proportion of independent trials, "log" for a ratio of two, and "influence" for a `Ranking`.
    interval: Literal["wilson", "f1", "log", "influence", "resampled"] = "resampled"
    # The averages under which, over all the classes of a multiclass matrix, it is the accuracy.
    accuracy_when: tuple[str, ...] = ()

    def by_class(self, kind: str) -> bool:
        """Whether each class has a value, and so whether an average means anything."""
        return True

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class ClassRatio(ScoreRow):
    """Of one class against the rest, as numerator and denominator, given its sums and beta."""

    ratio: Callable[[Sums, float], Ratio]
    pooled_trials: bool = False  # whether each sample is in one class's denominator, so that micro is a proportion too
    reads: Any = field(default="class sums on any device", kw_only=True)

    @property
    def is_share(self) -> bool:
        """Whether its top is a part of its bottom. Both are then linear in the counts."""
        return self.high == 1

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        if self.is_share and scorer.policy.empty != "absent":
            top, bottom = self.ratio(scorer.classes, scorer.policy.beta)
            if average == "micro":
                top, bottom = scorer.pool(top), scorer.pool(bottom)
            return scorer.of_ratios(top, bottom, average)
        sums = scorer.classes.pooled(scorer.averaged) if average == "micro" else scorer.classes
        top, bottom = self.ratio(sums, scorer.policy.beta)
        values = divide(top, bottom, scorer.policy.zero_division if self.is_share else math.nan)
        if scorer.leaves_out_empty:
            values = np.where((bottom == 0) & ((sums.support == 0) | (sums.tn + sums.fp == 0)), math.nan, values)
        if average is None and scorer.policy.empty == "absent":  # a group that lacks a class still has its specificity
            defined = (bottom > 0) & (np.arange(values.shape[-1]) != scorer.policy.ignored)
            return np.where(scorer.seen | defined, values, math.nan)
        return scorer.average(values, average, defined=self.is_share and not scorer.leaves_out_empty, pooled=True)


@dataclass(frozen=True)
class Proportion(ScoreRow):
    """The share of all samples that are right in some sense."""

    ratio: Callable[[Scorer], Ratio]

    def by_class(self, kind: str) -> bool:
        return False

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        return divide(*self.ratio(scorer))


@dataclass(frozen=True)
class OfMatrix(ScoreRow):
    """Of a whole matrix. A multilabel result has one for each label."""

    function: Callable[[Matrices, Policy], np.ndarray]

    def by_class(self, kind: str) -> bool:
        return kind == "multilabel"

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        if scorer.kind != "multilabel":
            return np.where(scorer.accuracy()[1] > 0, self.function(scorer.counts, scorer.policy), math.nan)
        if average != "micro":
            values, classes = self.function(scorer.counts, scorer.policy), scorer.classes
            if scorer.leaves_out_empty:
                values = np.where(classes.support + classes.predicted > 0, values, math.nan)
            return scorer.average(values, average, defined=False)
        pooled = scorer.classes.pooled(scorer.averaged)
        cells = np.stack([pooled.tn, pooled.fp, pooled.fn, pooled.tp], -1)
        return self.value(decisions(cells.reshape(-1, 4), Policy()), None).reshape(cells.shape[:-1])


@dataclass(frozen=True)
class Ranking(ScoreRow):
    """Of how one class's scores rank. `function` gives the value and its error bound."""

    function: Callable[[ranking.Levels, Policy], tuple[float, float]]
    influence: Callable[[ranking.Levels], np.ndarray] | None = None

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        return self.value_and_bound(scorer, average)[0]

    def value_and_bound(self, scorer: Scorer, average: str | None) -> Ratio:
        pooled = average == "micro" and scorer.kind != "binary"
        if (self, pooled) not in scorer.memo:
            each = [pooled_levels(scorer)] if pooled else (class_levels(scorer, c) for c in range(len(scorer.seen)))
            scorer.memo[self, pooled] = np.array([self.function(levels, scorer.policy) for levels in each]).T
        values, bounds = scorer.memo[self, pooled]
        if pooled:
            return values[0], bounds[0]
        bounds = np.where(np.isnan(values), math.nan, bounds)
        return scorer.average(values, average, False), np.nan_to_num(scorer.average(bounds, average, False))


@dataclass(frozen=True)
class OneClass(ScoreRow):
    """Another row's value for one class."""

    row: ScoreRow
    index: int

    @classmethod
    def of(cls, row: ScoreRow, index: int) -> "OneClass":
        return cls(row, index, needs=row.needs, low=row.low, high=row.high, higher_is_better=row.higher_is_better)

    def by_class(self, kind: str) -> bool:
        return False

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        return self.row.value(scorer, None)[..., self.index]


def class_levels(scorer: Scorer, index: int) -> ranking.Levels:
    curves = scorer.part(Curves)
    if scorer.kind != "binary":
        return ranking.levels(curves, index)
    if "levels" not in scorer.memo:
        scorer.memo["levels"] = ranking.levels(curves, 0)
    return scorer.memo["levels"] if index else scorer.memo["levels"].mirrored()


def pooled_levels(scorer: Scorer) -> ranking.Levels:
    """Pools the scores of all classes that are not ignored or excluded, for a micro average."""
    curves, policy = scorer.part(Curves), scorer.policy
    if scorer.kind == "binary":
        return class_levels(scorer, 1)
    if policy.ignored is None and not policy.excluded:
        return ranking.levels(curves, None)
    each = [
        ranking.levels(curves, c) for c in range(curves.columns) if c != policy.ignored and c not in policy.excluded
    ]
    keys, positives, negatives, unknown = map(np.concatenate, zip(*each, strict=True))
    keys, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return ranking.Levels(keys, np.bincount(place, positives), np.bincount(place, negatives), unknown[first])
