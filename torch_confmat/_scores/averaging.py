"""The kinds of score, and how per-class values are averaged."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import Layout
from torch_confmat._count.class_sums import Sums, library_of
from torch_confmat._inputs.batch import Rules
from torch_confmat._scores import ranking
from torch_confmat._scores.cells import Matrices, UnitCounts, Weighted
from torch_confmat._tallies.base import Kind
from torch_confmat._tallies.roc_scores import Curves

Ratio = tuple[np.ndarray, np.ndarray]
_DECISIONS = UnitCounts.of_cells(Layout("binary", 2), np.arange(4))
EMPTY_RULES = ("keep", "absent", "no target")


@dataclass(frozen=True)
class Policy:
    """`ignored` is no class at all; `excluded` ones are scored but not averaged.

    `empty` is for groups. With "absent", a yes-or-no ratio that is 0/0 for want of positives or negatives is left
    out. With "no target", so is every score of a class that has none. With `entities`, the ignored class is "(none)".
    """

    zero_division: float = 0.0
    beta: float = 1.0
    ignored: int | None = None
    excluded: tuple[int, ...] = ()
    empty: str = "keep"
    entities: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.zero_division, numbers.Real) or self.zero_division < 0 or self.zero_division > 1:
            raise ValueError(f"zero_division must be from 0 to 1, or float('nan'), but is {self.zero_division!r}.")
        if not isinstance(self.beta, numbers.Real) or not 0 < self.beta < math.inf:
            raise ValueError(f"beta must be a positive number, but is {self.beta!r}.")
        # One NaN object, so that equal policies compare equal; and plain floats, so that they save as JSON.
        self.__dict__["zero_division"] = math.nan if math.isnan(self.zero_division) else float(self.zero_division)
        self.__dict__["beta"] = float(self.beta)


def divide(top: np.ndarray, bottom: np.ndarray, otherwise: float = math.nan) -> np.ndarray:
    if type(bottom) is Tensor:  # nothing may depend on a value
        return (top / bottom).nan_to_num_(otherwise, otherwise, otherwise)
    if bottom.ndim == 0:
        return top / bottom if bottom else np.full_like(top, otherwise, np.float64)
    if bottom.size <= 100 and np.count_nonzero(bottom) == bottom.size:
        return top / bottom
    empty = bottom == 0
    if otherwise == 0:  # a masked division is several times slower
        return top / np.where(empty, math.inf, bottom)
    return np.divide(top, bottom, out=np.full(top.shape, float(otherwise)), where=~empty)


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if type(values) is Tensor:
        return (values * weights).sum(-1) / weights.sum(-1)
    if weights.ndim == 1 == values.ndim and weights.dtype.kind == "b" and (count := np.count_nonzero(weights)):
        return np.add.reduce(values * weights) / count  # the usual case, whose cost `forward` would notice
    return divide(np.add.reduce(values * weights, -1), np.add.reduce(weights, -1, np.float64))


class OnlySums(Matrices):
    """One matrix of which only the class sums are known. They are arrays, or tensors that stay on their device."""

    def __init__(self, rules: Rules, sums: Any) -> None:
        self.layout, self._rules, self.__dict__["sums"] = rules.layout, rules, Sums(sums[0], sums[1], sums[2])

    def without(self, flags: Any, classes: Sequence[int]) -> Any:
        if not classes:
            return flags
        if isinstance(flags, np.ndarray):
            return super().without(flags, classes)
        size = self.layout.size
        return flags & self._rules.constant(classes, flags.device, lambda: ~np.isin(range(size), classes), torch.bool)


class Scorer:
    """Scores one matrix or a batch, sharing the sums among all the scores that are asked for."""

    def __init__(self, counts: Matrices, policy: Policy, part: Callable[[Any], Any] = {}.__getitem__) -> None:
        """`part` gives the part of a kind, for these counts."""
        self.counts, self.policy, self.kind, self.part = counts, policy, counts.layout.kind, part
        self.memo: dict[Any, Any] = {}

    @cached_property
    def classes(self) -> Sums:
        return self.counts.sums.positives() if self.kind == "multilabel" else self.counts.sums

    @cached_property
    def seen(self) -> np.ndarray:
        classes, policy = self.classes, self.policy
        if policy.empty == "no target":
            seen = classes.support > 0
        elif self.kind == "multiclass":
            seen = classes.either > 0
        else:  # a yes-or-no question is seen once it has been asked, even if every answer was no
            seen = classes.support + classes.fp + classes.tn > 0
        return self.counts.without(seen, () if policy.ignored is None else (policy.ignored,))

    @cached_property
    def averaged(self) -> np.ndarray:
        return self.counts.without(self.seen, self.policy.excluded)

    @property
    def leaves_out_empty(self) -> bool:
        return self.policy.empty == "absent" and self.kind != "multiclass"

    def accuracy(self) -> Ratio:
        sums = self.counts.sums
        axes = (-2, -1) if self.kind == "multilabel" else -1
        return sums.tp.sum(axes), sums.support.sum(axes)

    def average(self, values: np.ndarray, average: str | None, defined: bool = True) -> np.ndarray:
        library = library_of(values)
        if average is None:
            return library.where(self.seen, values, math.nan)
        if not defined or math.isnan(self.policy.zero_division):
            weights = self.weights(average, ~library.isnan(values))
            return mean(library.where(weights > 0, values, 0), weights)
        if average == "macro" and library is not np:  # each operation is a launch, so the scores share the count
            return (values * self.averaged).sum(-1) / self._classes_averaged
        return mean(values, self.weights(average))

    @cached_property
    def _classes_averaged(self) -> np.ndarray:
        return self.averaged.sum(-1)

    def weights(self, average: str, defined: np.ndarray | None = None) -> np.ndarray:
        weights = self.averaged if defined is None else self.averaged & defined
        if average != "weighted":
            return weights
        support = self.classes.support * weights
        return library_of(support).where(support.any(-1, keepdims=True), support, weights)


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


@dataclass(frozen=True)
class Share(ScoreRow):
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


def decisions(cells: np.ndarray, policy: Policy) -> Scorer:
    """Scores binary matrices, given as lines of TN, FP, FN and TP."""
    return Scorer(Weighted(_DECISIONS, cells.T.astype(np.float64, order="C")), policy)
