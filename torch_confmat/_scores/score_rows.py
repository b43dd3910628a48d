"""The kinds of row in the table of scores. Each kind knows how its value is worked out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from torch_confmat._scores import ranking
from torch_confmat._scores.averaging import Policy, Ratio, Scorer, decisions, divide
from torch_confmat._scores.cells import Matrices
from torch_confmat._scores.sums import Sums, library_of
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

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        if average == "micro":
            pooled = self._of(scorer.classes.pooled(scorer.averaged), scorer)
            return library_of(pooled).where(scorer.averaged.any(-1), pooled, math.nan)
        values = self._of(scorer.classes, scorer)
        if average is None and scorer.policy.empty == "absent":  # a group that lacks a class still has its specificity
            defined = self.ratio(scorer.classes, scorer.policy.beta)[1] > 0
            return np.where(
                scorer.seen | defined & (np.arange(values.shape[-1]) != scorer.policy.ignored), values, math.nan
            )
        return scorer.average(values, average, defined=self.high == 1 and not scorer.leaves_out_empty)

    def _of(self, sums: Sums, scorer: Scorer) -> np.ndarray:
        top, bottom = self.ratio(sums, scorer.policy.beta)
        values = divide(top, bottom, scorer.policy.zero_division if self.high == 1 else math.nan)  # that is for shares
        if not scorer.leaves_out_empty:
            return values
        return np.where((bottom == 0) & ((sums.support == 0) | (sums.tn + sums.fp == 0)), math.nan, values)


def stacked(rows: Sequence[ClassRatio]) -> ClassRatio:
    """Several ratios as one, whose value has a line for each. They are then divided and averaged in one go."""

    def ratio(sums: Sums, beta: float) -> Any:
        both: Any
        pairs: list[Any] = [row.ratio(sums, beta) for row in rows]
        if library_of(sums.tp) is np:
            both = np.array(pairs)
        else:
            both = torch.stack([part for pair in pairs for part in pair]).unflatten(0, (-1, 2))
        return both[:, 0], both[:, 1]

    return ClassRatio(ratio)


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
