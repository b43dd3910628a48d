"""Every score, as a function of the counts. To add one, write the function and give it a row in a table."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from torch_confmat._counting.layout import Layout
from torch_confmat._statistics.counts import Counts, Sums

AVERAGES = ("macro", "micro", "weighted", None)


@dataclass(frozen=True)
class Policy:
    """How counts become scores. `ignored` is no class at all; `excluded` ones are scored but not averaged."""

    zero_division: float = 0.0
    beta: float = 1.0
    ignored: int | None = None
    excluded: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.zero_division, numbers.Real) or self.zero_division < 0 or self.zero_division > 1:
            raise ValueError(f"zero_division must be from 0 to 1, or float('nan'), but is {self.zero_division!r}.")
        if not isinstance(self.beta, numbers.Real) or not 0 < self.beta < math.inf:
            raise ValueError(f"beta must be a positive number, but is {self.beta!r}.")
        # One NaN object, so that equal policies compare equal; and plain floats, so that they save as JSON.
        self.__dict__["zero_division"] = math.nan if math.isnan(self.zero_division) else float(self.zero_division)
        self.__dict__["beta"] = float(self.beta)

    def __reduce__(self) -> tuple[object, ...]:
        return Policy, (self.zero_division, self.beta, self.ignored, self.excluded)


def divide(top: np.ndarray, bottom: np.ndarray, otherwise: float = math.nan) -> np.ndarray:
    if bottom.ndim == 0:
        return top / bottom if bottom else np.full_like(top, otherwise, np.float64)
    out = np.empty(top.shape)
    out.fill(otherwise)
    return np.divide(top, bottom, out=out, where=bottom != 0)


Ratio = tuple[np.ndarray, np.ndarray]


def _fbeta(s: Sums, beta: float) -> Ratio:
    return (1 + beta**2) * s.tp, beta**2 * s.support + s.predicted


# Scores of one class against the rest, as numerator and denominator.
CLASS_SCORES: dict[str, Callable[[Sums, float], Ratio]] = {
    "precision": lambda s, beta: (s.tp, s.predicted),
    "recall": lambda s, beta: (s.tp, s.support),
    "f1": lambda s, beta: (s.tp + s.tp, s.support + s.predicted),
    "fbeta": _fbeta,
    "specificity": lambda s, beta: (s.tn, s.tn + s.fp),
    "npv": lambda s, beta: (s.tn, s.tn + s.fn),
    "fpr": lambda s, beta: (s.fp, s.tn + s.fp),
    "fnr": lambda s, beta: (s.fn, s.support),
    "iou": lambda s, beta: (s.tp, s.support + s.fp),
}


def _balanced_accuracy(counts: Counts, policy: Policy) -> np.ndarray:
    s = counts.sums
    present = s.support > 0
    if counts.layout.kind == "multiclass":
        present[..., policy.excluded] = False
    return _mean(divide(s.tp, s.support, 0), present)


def _mcc(counts: Counts, policy: Policy) -> np.ndarray:
    s = counts.sums

    def spread(sums: np.ndarray) -> np.ndarray:
        return (sums * (sums.sum(-1, keepdims=True) - sums)).sum(-1)

    return divide((s.tp * s.tn - s.fp * s.fn).sum(-1), np.sqrt(spread(s.support) * spread(s.predicted)), 0)


def _kappa(power: int) -> Callable[[Counts, Policy], np.ndarray]:
    """Cohen's kappa with a disagreement of |actual - predicted| ** power. Chance disagreement takes O(C)."""

    def kappa(counts: Counts, policy: Policy) -> np.ndarray:
        total = counts.sums.support.sum(-1, keepdims=True)
        a = divide(counts.sums.support, total, 0)
        p = divide(counts.sums.predicted, counts.sums.predicted.sum(-1, keepdims=True), 0)
        if power == 0:
            chance = (a * (1 - p)).sum(-1)
        elif power == 1:  # each gap between neighbours counts for the pairs that lie on both sides of it
            a, p = a.cumsum(-1), p.cumsum(-1)
            chance = (a * (p[..., -1:] - p) + p * (a[..., -1:] - a)).sum(-1)
        else:
            place = np.arange(a.shape[-1]) - (a @ np.arange(a.shape[-1]))[..., None]
            chance = ((a + p) * place**2).sum(-1)
        distance = np.abs(counts.actual - counts.predicted).astype(np.float64) ** power * ~counts.right
        return 1 - divide(counts.total_of(distance), chance * total[..., 0])

    return kappa


# Scores of a whole matrix. A multilabel result has a matrix for each label.
MATRIX_SCORES: dict[str, Callable[[Counts, Policy], np.ndarray]] = {
    "balanced_accuracy": _balanced_accuracy,
    "mcc": _mcc,
    "kappa": _kappa(0),
    "kappa_linear": _kappa(1),
    "kappa_quadratic": _kappa(2),
}

SCORES = ("accuracy", *CLASS_SCORES, *MATRIX_SCORES)
HEADLINE = ("accuracy", "precision", "recall", "f1")


def check_choice(name: str, average: str | None) -> None:
    if name not in SCORES:
        raise ValueError(f"Unknown score {name!r}. Choose from: {', '.join(SCORES)}. Dice is f1, and Jaccard is iou.")
    if average not in AVERAGES:
        raise ValueError(f"Unknown average {average!r}. Choose from: 'macro', 'micro', 'weighted', None.")


class Scorer:
    """Scores one set of counts, sharing the sums among all the scores that are asked for."""

    def __init__(self, counts: Counts, policy: Policy) -> None:
        self.counts, self.policy = counts, policy
        kind, sums = counts.layout.kind, counts.sums
        self.classes = sums.positives() if kind == "multilabel" else sums
        if kind == "multiclass":
            self.seen = sums.support + sums.predicted > 0
            if policy.ignored is not None:
                self.seen[..., policy.ignored] = False
        else:  # a yes-or-no question is seen once it has been asked, even if every answer was no
            self.seen = self.classes.support + self.classes.fp + self.classes.tn > 0
        self.averaged = self.seen
        if policy.excluded:
            self.averaged = self.seen.copy()
            self.averaged[..., policy.excluded] = False

    def accuracy(self) -> Ratio:
        sums = self.counts.sums
        axes = (-2, -1) if self.counts.layout.kind == "multilabel" else -1
        return sums.tp.sum(axes), sums.support.sum(axes)

    def ratio(self, name: str) -> Ratio:
        return CLASS_SCORES[name](self.classes, self.policy.beta)

    def score(self, name: str, average: str | None) -> np.ndarray:
        if name == "accuracy":
            return divide(*self.accuracy())
        if name in CLASS_SCORES:
            if average == "micro":
                ratio = CLASS_SCORES[name](self.classes.pooled(self.averaged), self.policy.beta)
                return np.where(self.averaged.any(-1), divide(*ratio, self.policy.zero_division), math.nan)
            return self._average(divide(*self.ratio(name), self.policy.zero_division), average)
        if self.counts.layout.kind != "multilabel":
            return np.where(self.accuracy()[1] > 0, MATRIX_SCORES[name](self.counts, self.policy), math.nan)
        if average == "micro":
            pooled = self.classes.pooled(self.averaged)
            values = np.stack([pooled.tn, pooled.fp, pooled.fn, pooled.tp], -1)
            return Scorer(Counts(Layout("binary", 2), np.arange(4), values), Policy()).score(name, None)
        return self._average(MATRIX_SCORES[name](self.counts, self.policy), average, defined=False)

    def _average(self, values: np.ndarray, average: str | None, defined: bool = True) -> np.ndarray:
        if average is None:
            return np.where(self.seen, values, math.nan)
        weights = self.averaged
        if not defined or math.isnan(self.policy.zero_division):
            weights, values = weights & ~np.isnan(values), np.nan_to_num(values)
        if average == "weighted":
            support = self.classes.support * weights
            weights = np.where(support.any(-1, keepdims=True), support, weights)
        return _mean(values, weights)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return divide(np.add.reduce(values * weights, -1), np.add.reduce(weights, -1, np.float64))
