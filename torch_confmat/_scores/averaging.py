"""How per-class values are divided and averaged."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import Layout
from torch_confmat._inputs.batch import Rules
from torch_confmat._scores.cells import Matrices, UnitCounts, Weighted
from torch_confmat._scores.sums import Sums, library_of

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


def decisions(cells: np.ndarray, policy: Policy) -> Scorer:
    """Scores binary matrices, given as lines of TN, FP, FN and TP."""
    return Scorer(Weighted(_DECISIONS, cells.T.astype(np.float64, order="C")), policy)
