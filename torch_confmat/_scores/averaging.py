"""How per-class values are divided and averaged: for `compute`, `forward`, results and `fuse` alike."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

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

    `conventions` are for `fuse`. In torchmetrics a class that was not seen has a value, every label is averaged, a
    micro average pools all classes, and an average of nothing is 0. Its Jaccard index differs in the last two.
    """

    zero_division: float = 0.0
    beta: float = 1.0
    ignored: int | None = None
    excluded: tuple[int, ...] = ()
    empty: str = "keep"
    entities: bool = False
    conventions: Literal["ours", "torchmetrics", "its Jaccard index"] = field(default="ours", repr=False)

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


def mean(values: np.ndarray, weights: np.ndarray, otherwise: float = math.nan) -> np.ndarray:
    if type(values) is Tensor:
        return divide((values * weights).sum(-1), weights.sum(-1), otherwise)
    if weights.ndim == 1 and weights.dtype.kind == "b" and (count := np.count_nonzero(weights)):
        return np.add.reduce(values * weights, -1) / count  # the usual case, whose cost `forward` would notice
    return divide(np.add.reduce(values * weights, -1), np.add.reduce(weights, -1, np.float64), otherwise)


def without(flags: Any, classes: tuple[int, ...], rules: Rules | None) -> Any:
    """A flag for each class, with those of these classes False. For a tensor, `rules` keeps the mask on its device."""
    if not classes:
        return flags

    def others() -> np.ndarray:
        kept = np.ones(flags.shape[-1], bool)
        kept[list(classes)] = False
        return kept

    if type(flags) is Tensor and rules is not None:
        return flags & rules.constant(classes, flags.device, others, torch.bool)
    return flags & others()


class Averager:
    """Divides the classes' ratios and averages their values, by a policy. The classes are on the last axis.

    It serves arrays, and tensors that stay on their device.
    """

    def __init__(self, policy: Policy, seen: Any, support: Any, rules: Rules | None) -> None:
        """`seen` comes from `seen_classes`. `rules` keep constants on a device."""
        self.policy, self.seen, self.support = policy, seen, support
        self.averaged = without(seen, policy.excluded, rules)

    def pool(self, amounts: Any) -> Any:
        """Adds up the classes of a micro average."""
        return (amounts if self.policy.conventions == "torchmetrics" else amounts * self.averaged).sum(-1)

    def of_ratios(self, top: Any, bottom: Any, average: str | None) -> Any:
        """The scores that are shares. For a micro average, `top` and `bottom` are pooled already."""
        zero_division = self.policy.zero_division
        if type(top) is Tensor and average == "macro" and zero_division == 0 and self.policy.conventions == "ours":
            return (top / bottom * self.averaged).nansum(-1) / self.averaged.sum(-1)  # in the fewest launches
        return self.average(divide(top, bottom, zero_division), average, pooled=True)

    def average(self, values: Any, average: str | None, defined: bool = True, pooled: bool = False) -> Any:
        """Unless they are all `defined`, NaNs are left out. With `pooled`, the values of a micro average are final."""
        library, conventions = library_of(values), self.policy.conventions
        if average is None:
            return library.where(self.seen, values, math.nan) if conventions == "ours" else values
        if average == "micro" and pooled:
            return library.where(self.averaged.any(-1), values, math.nan) if conventions == "ours" else values
        of_nothing = 0.0 if conventions == "torchmetrics" else math.nan
        if not defined or math.isnan(self.policy.zero_division):
            weights = self.weights(average, ~library.isnan(values))
            return mean(library.where(weights > 0, values, 0), weights, of_nothing)
        return mean(values, self.weights(average), of_nothing)

    def weights(self, average: str, defined: np.ndarray | None = None) -> np.ndarray:
        weights = self.averaged if defined is None else self.averaged & defined
        if average != "weighted":
            return weights
        support = self.support * weights
        if self.policy.conventions != "ours":
            return support
        return library_of(support).where(support.any(-1, keepdims=True), support, weights)


def seen_classes(presence: Any, kind: str, policy: Policy, rules: Rules | None) -> Any:
    """Flags the classes that have a score. `presence` comes from `presence_of`."""
    seen = presence > 0 if kind == "multiclass" or policy.conventions == "ours" else presence >= 0
    return seen if policy.ignored is None else without(seen, (policy.ignored,), rules)


def presence_of(classes: Sums, kind: str, policy: Policy) -> Any:
    """What is positive for each class that counts as seen."""
    if policy.empty == "no target":
        return classes.support
    if kind == "multiclass":
        return classes.either
    # A yes-or-no question is seen once it has been asked, even if every answer was no.
    return classes.support + classes.fp + classes.tn


class OnlySums(Matrices):
    """One matrix of which only the class sums are known. They are arrays, or tensors that stay on their device."""

    def __init__(self, layout: Layout, sums: Any) -> None:
        self.layout, self.__dict__["sums"] = layout, Sums(sums[0], sums[1], sums[2])


class Scorer(Averager):
    """Scores one matrix or a batch, sharing the sums among all the scores that are asked for."""

    def __init__(
        self,
        counts: Matrices,
        policy: Policy,
        part: Callable[[Any], Any] = {}.__getitem__,
        rules: Rules | None = None,
    ) -> None:
        """`part` gives the part of a kind, for these counts. `rules` are needed for sums on a device."""
        self.counts, self.policy, self.kind, self.part, self.rules = counts, policy, counts.layout.kind, part, rules
        self.memo: dict[Any, Any] = {}

    @cached_property
    def classes(self) -> Sums:
        return self.counts.sums.positives() if self.kind == "multilabel" else self.counts.sums

    @cached_property
    def seen(self) -> Any:
        return seen_classes(presence_of(self.classes, self.kind, self.policy), self.kind, self.policy, self.rules)

    @cached_property
    def averaged(self) -> Any:
        return without(self.seen, self.policy.excluded, self.rules)

    @cached_property
    def support(self) -> Any:
        return self.classes.support

    @property
    def leaves_out_empty(self) -> bool:
        return self.policy.empty == "absent" and self.kind != "multiclass"

    def accuracy(self) -> Ratio:
        sums = self.counts.sums
        axes = (-2, -1) if self.kind == "multilabel" else -1
        return sums.tp.sum(axes), sums.support.sum(axes)


def decisions(cells: np.ndarray, policy: Policy) -> Scorer:
    """Scores binary matrices, given as lines of TN, FP, FN and TP."""
    return Scorer(Weighted(_DECISIONS, cells.T.astype(np.float64, order="C")), policy)
