"""The table of scores. To add one, write its function and give it a row."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_confmat._scores import ranking
from torch_confmat._scores.averaging import Policy, Ratio, Scorer, divide, mean
from torch_confmat._scores.cells import Counts, Matrices
from torch_confmat._scores.operating_points import equal_error_rate
from torch_confmat._scores.score_rows import ClassRatio, OfMatrix, Proportion, Ranking, ScoreRow
from torch_confmat._scores.sums import Sums
from torch_confmat._tallies.calibration import Calibration
from torch_confmat._tallies.exact_match import ExactMatch
from torch_confmat._tallies.losses import Brier, LogLoss
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._tallies.top_k import TopK, TopKByClass

HEADLINE = ("accuracy", "precision", "recall", "f1")


def _fbeta(s: Sums, beta: float) -> Ratio:
    of_recall, of_precision = (1.0, beta**-2) if beta > 1 else (beta**2, 1.0)  # so that neither overflows
    return (of_recall + of_precision) * s.tp, of_recall * s.support + of_precision * s.predicted


def _balanced_accuracy(counts: Matrices, policy: Policy) -> np.ndarray:
    s = counts.sums
    present = s.support > 0
    if counts.layout.kind == "multiclass":
        present[..., policy.excluded] = False
    return mean(divide(s.tp, s.support, 0), present)


def _mcc(counts: Matrices, policy: Policy) -> np.ndarray:
    s = counts.sums
    # Products of weighted counts can overflow or vanish. A power of two scales them without rounding.
    power = -np.frexp(s.support.sum(-1, keepdims=True))[1]
    tp, fp, fn, tn = (np.ldexp(each, power) for each in (s.tp, s.fp, s.fn, s.tn))
    spreads = np.sqrt(((tp + fn) * (tn + fp)).sum(-1) * ((tp + fp) * (tn + fn)).sum(-1))
    return divide((tp * tn - fp * fn).sum(-1), spreads, 0)


def _kappa(power: int) -> Callable[[Matrices, Policy], np.ndarray]:
    """Cohen's kappa with a disagreement of |actual - predicted| ** power. Chance disagreement takes O(C)."""

    def disagreement(cells: Counts) -> tuple[np.ndarray, np.ndarray]:
        places = np.arange(cells.layout.side) if cells.places is None else cells.places
        return cells.row, cells.errors * np.abs(places[cells.actual] - places[cells.predicted]) ** float(power)

    def kappa(counts: Matrices, policy: Policy) -> np.ndarray:
        total = counts.sums.support.sum(-1, keepdims=True)
        a = divide(counts.sums.support, total, 0)
        p = divide(counts.sums.predicted, counts.sums.predicted.sum(-1, keepdims=True), 0)
        places = np.arange(a.shape[-1]) if counts.places is None else counts.places
        if power == 0:
            chance = (a * (1 - p)).sum(-1)
        elif power == 1:  # each gap between neighbours counts for the pairs that lie on both sides of it
            a, p = a.cumsum(-1), p.cumsum(-1)
            chance = (a * (p[..., -1:] - p) + p * (a[..., -1:] - a))[..., :-1] @ np.diff(places)
        else:
            chance = ((a + p) * (places - (a @ places)[..., None]) ** 2).sum(-1)
        return 1 - divide(counts.by_class(disagreement).sum(-1), chance * total[..., 0])

    return kappa


def _exact_match(scorer: Scorer) -> Ratio:
    sums = 1.0 * scorer.part(ExactMatch).sums
    return sums[..., 1], sums.sum(-1)


@dataclass(frozen=True)
class _CalibrationError(ScoreRow):
    def by_class(self, kind: str) -> bool:
        return kind == "multilabel"

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        count, hits, confidence = scorer.part(Calibration).totals()
        if scorer.kind == "multilabel" and average != "micro":
            return scorer.average(divide(np.abs(hits - confidence).sum(-1), count.sum(-1)), average, defined=False)
        pooled = scorer.averaged[..., None] if scorer.kind == "multilabel" else 1
        return divide(np.abs(((hits - confidence) * pooled).sum(-2)).sum(-1), (count * pooled).sum((-2, -1)))


@dataclass(frozen=True)
class _MeanOfRows(ScoreRow):
    def by_class(self, kind: str) -> bool:
        return kind == "multilabel"

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        part = scorer.part(self.needs)
        if scorer.kind != "multilabel":
            return part.means()[..., 0]
        return part.means(scorer.averaged) if average == "micro" else scorer.average(part.means(), average, False)


@dataclass(frozen=True, kw_only=True)
class LikelihoodRatio(ClassRatio):
    """How much likelier an answer is for a positive than for a negative. `answers` gives how often each got it."""

    answers: Callable[[Sums], Ratio]

    @classmethod
    def of(cls, answers: Callable[[Sums], Ratio], higher_is_better: bool) -> "LikelihoodRatio":
        def rates(s: Sums, beta: float) -> Ratio:
            of_positives, of_negatives = answers(s)
            return divide(of_positives, s.support), divide(of_negatives, s.fp + s.tn, 0)

        usual: dict[str, Any] = {"high": math.inf, "interval": "log", "true_negatives": True, "listed": False}
        return cls(rates, answers=answers, higher_is_better=higher_is_better, **usual)


SCORES: dict[str, ScoreRow] = {
    "accuracy": Proportion(Scorer.accuracy, reads="class sums on any device", interval="wilson", true_negatives=True),
    "precision": ClassRatio(lambda s, beta: (s.tp, s.predicted), True, interval="wilson", accuracy_when=("micro",)),
    "recall": ClassRatio(
        lambda s, beta: (s.tp, s.support), True, interval="wilson", accuracy_when=("micro", "weighted")
    ),
    "f1": ClassRatio(lambda s, beta: (s.tp + s.tp, s.either), interval="f1", accuracy_when=("micro",)),
    "fbeta": ClassRatio(_fbeta, accuracy_when=("micro",)),
    "specificity": ClassRatio(lambda s, beta: (s.tn, s.tn + s.fp), interval="wilson", true_negatives=True),
    "npv": ClassRatio(lambda s, beta: (s.tn, s.tn + s.fn), interval="wilson", true_negatives=True),
    "fpr": ClassRatio(
        lambda s, beta: (s.fp, s.tn + s.fp), interval="wilson", true_negatives=True, higher_is_better=False
    ),
    "fnr": ClassRatio(lambda s, beta: (s.fn, s.support), True, interval="wilson", higher_is_better=False),
    "iou": ClassRatio(lambda s, beta: (s.tp, s.support + s.fp), interval="wilson"),
    "balanced_accuracy": OfMatrix(_balanced_accuracy, reads="class sums", true_negatives=True),
    "mcc": OfMatrix(_mcc, reads="class sums", low=-1, true_negatives=True),
    "kappa": OfMatrix(_kappa(0), low=-1, true_negatives=True),
    "kappa_linear": OfMatrix(_kappa(1), low=-1, true_negatives=True),
    "kappa_quadratic": OfMatrix(_kappa(2), low=-1, true_negatives=True),
    "exact_match": Proportion(_exact_match, needs=ExactMatch, interval="wilson", kinds=("multilabel",)),
    "auroc": Ranking(
        lambda levels, _: ranking.auroc(levels), ranking.auroc_influence, needs=Curves, interval="influence"
    ),
    "average_precision": Ranking(
        lambda levels, _: ranking.average_precision(levels),
        ranking.average_precision_influence,
        needs=Curves,
        interval="influence",
    ),
    "ece": _CalibrationError(needs=Calibration, higher_is_better=False),
    "eer": Ranking(equal_error_rate, needs=Curves, higher_is_better=False),
    "log_loss": _MeanOfRows(needs=LogLoss, high=math.inf, higher_is_better=False),
    "brier": _MeanOfRows(needs=Brier, high=2, higher_is_better=False),
    "selection_rate": ClassRatio(
        lambda s, beta: (s.predicted, s.predicted + s.fn + s.tn), interval="wilson", true_negatives=True, listed=False
    ),
    "positive_likelihood_ratio": LikelihoodRatio.of(lambda s: (s.tp, s.fp), higher_is_better=True),
    "negative_likelihood_ratio": LikelihoodRatio.of(lambda s: (s.fn, s.tn), higher_is_better=False),
}
ALIASES = {"ppv": "precision", "dice": "f1", "sensitivity": "recall", "top1_accuracy": "accuracy"}


@functools.cache
def top_k(k: int) -> ScoreRow:
    def ratio(scorer: Scorer) -> Ratio:
        kept = scorer.part(TopK)
        if k > kept.k:
            raise NotKept(f"This result knows top-k up to k={kept.k}. Put 'top{k}_accuracy' among the metric's scores.")
        return 1.0 * kept.sums[..., :k].sum(-1), 1.0 * kept.sums.sum(-1)

    return Proportion(ratio, needs=TopK, interval="wilson", kinds=("multiclass",))


@dataclass(frozen=True)
class TopKRecall(ScoreRow):
    """For each class, the share of its rows that have it among the k highest scores. A class with no rows has none."""

    k: int

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        by_rank = scorer.part(TopKByClass).by_rank(scorer.counts.layout.size)
        if self.k > (kept := by_rank.shape[-2] - 1):
            raise NotKept(
                f"This result knows top-k up to k={kept}. Put 'top{self.k}_recall' among the metric's scores."
            )
        hits, rows = 1.0 * by_rank[..., : self.k, :].sum(-2), 1.0 * by_rank.sum(-2)
        if average == "micro":
            return divide((hits * scorer.averaged).sum(-1), (rows * scorer.averaged).sum(-1))
        return scorer.average(divide(hits, rows), average, defined=False)


@functools.cache
def top_k_recall(k: int) -> ScoreRow:
    return TopKRecall(k, needs=TopKByClass, kinds=("multiclass",))


def score(scorer: Scorer, name: str, average: str | None) -> np.ndarray:
    """Works out the score that the table has under this name."""
    return SCORES[name].value(scorer, average)


def ratio(scorer: Scorer, name: str) -> Ratio:
    row = SCORES.get(name)
    return row.ratio(scorer.classes, scorer.policy.beta) if isinstance(row, ClassRatio) else (np.array(math.nan),) * 2


def of_counts(policy: Policy) -> list[str]:
    """The scores that any result under this policy lists."""
    fitting = {name: row for name, row in SCORES.items() if not (policy.entities and row.true_negatives)}
    return [name for name, row in fitting.items() if row.needs is None and row.listed]


AREAS = (SCORES["auroc"], SCORES["average_precision"])  # which a device can work out by itself
