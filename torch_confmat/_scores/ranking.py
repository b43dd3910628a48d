"""AUROC and average precision of one class against the rest, from how many of each stand at each level of score."""

import math
from typing import NamedTuple

import numpy as np

from torch_confmat._tallies.roc_scores import Curves

LOOSE_BOUND = 0.001


class Levels(NamedTuple):
    """From the lowest score up. A level is one score, or one bucket; within an `open` one the order is not known."""

    keys: np.ndarray  # the score, or the bucket
    positives: np.ndarray
    negatives: np.ndarray
    open: np.ndarray

    def mirrored(self) -> "Levels":
        """Gives the same levels with the negative class as the positive one."""
        return Levels(self.keys[::-1], self.negatives[::-1], self.positives[::-1], self.open[::-1])

    def at_or_above(self) -> tuple[np.ndarray, np.ndarray]:
        return self.positives[::-1].cumsum()[::-1], self.negatives[::-1].cumsum()[::-1]

    def cells(self) -> np.ndarray:
        """TN, FP, FN and TP at each split. Split n leaves the n lowest levels negative."""
        hits, alarms = (np.append(each, 0) for each in self.at_or_above())
        return np.stack([np.append(0, self.negatives.cumsum()), alarms, np.append(0, self.positives.cumsum()), hits], 1)


class Ranked(NamedTuple):
    """The kept scores of one column, or of all: the distinct ones, and for each position its place and its truth."""

    distinct: np.ndarray
    place: np.ndarray
    truth: np.ndarray  # 0, 1, or 2 if it was not counted


def ranked(curves: Curves, column: int | None) -> Ranked:
    assert curves.scores is not None and curves.actual is not None
    if column not in curves.cache:
        scores, which = _ranking_scores(curves), slice(None) if column is None else slice(column, column + 1)
        distinct, place = np.unique(scores[:, which].ravel(), return_inverse=True)
        classes = np.arange(curves.columns)[which]
        truth = curves.actual[:, None] == classes if curves.multiclass else curves.actual[:, which] % 3
        curves.cache[column] = Ranked(distinct, place.astype(np.int32), truth.astype(np.int8).ravel())
    return curves.cache[column]


def _ranking_scores(curves: Curves) -> np.ndarray:
    assert curves.scores is not None
    if not (curves.multiclass and curves.from_logits):
        return curves.scores
    if "softmax" not in curves.cache:  # in float64, where confident rows do not all round to 1
        shares = curves.scores.astype(np.float64).clip(-1e300, 1e300)
        shares = np.exp(shares - shares.max(1, keepdims=True))
        curves.cache["softmax"] = shares / shares.sum(1, keepdims=True)
    return curves.cache["softmax"]


def levels(curves: Curves, column: int | None) -> Levels:
    """Counts the positives and negatives at each score: of one column, or with None of all pooled."""
    if curves.slots is None or curves.sums is None:
        keys, place, truth = ranked(curves, column)
        weights = curves.weights
        if weights is not None:
            weights = np.broadcast_to(
                weights.reshape(len(weights), 1) if curves.multiclass else weights, (len(weights), curves.columns)
            )
            weights = weights.ravel() if column is None else weights[:, column]
        sums = np.bincount(3 * place + truth, weights, 3 * len(keys)).reshape(-1, 3).T
        held = np.flatnonzero(sums[0] + sums[1])
        return Levels(keys[held], 1.0 * sums[1, held], 1.0 * sums[0, held], np.zeros(len(held), bool))
    grid = curves.grid
    first, last = (0, curves.columns) if column is None else (column, column + 1)
    ends = curves.slots.searchsorted(np.array([first, last], np.int32) * 2 * grid.count_)
    span = slice(ends[0], ends[1])
    sums = np.bincount(curves.slots[span] % (2 * grid.count_), curves.sums[span], 2 * grid.count_).reshape(2, -1)
    held = np.flatnonzero(sums[0] + sums[1] > 0)
    # A softmax was rounded to float32 first, so its ties may not be true ones.
    known = grid.edges and not (curves.multiclass and curves.from_logits)
    return Levels(held, sums[1, held], sums[0, held], ((held - grid.middle) & 1).astype(bool) | (not known))


def auroc(levels: Levels) -> tuple[float, float]:
    """The score, and how far the exact one can be from it: half the share of pairs whose order is not known."""
    if not (levels.positives.any() and levels.negatives.any()):
        return math.nan, 0.0
    positives, negatives = levels.positives / levels.positives.sum(), levels.negatives / levels.negatives.sum()
    ties = positives * negatives / 2
    return min(1.0, positives @ negatives.cumsum() - ties.sum()), ties[levels.open].sum()


def average_precision(levels: Levels) -> tuple[float, float]:
    """The score, and how far it would move if the positives of each open level all came first, or all last."""
    if not levels.positives.any():
        return math.nan, 0.0
    held = levels.positives > 0
    total = levels.positives.sum()
    hits, alarms = (each[held] / total for each in levels.at_or_above())
    own, others, unknown = levels.positives[held] / total, levels.negatives[held] / total, levels.open[held]
    gain = own * hits / (hits + alarms)
    best = own * hits / (hits + np.maximum(alarms - others, 0))
    worst = own - alarms * np.log1p(own / np.maximum(hits - own + alarms, 1e-300))  # one by one, after all the others
    return min(1.0, gain.sum()), max((best - gain)[unknown].sum(), (gain - worst)[unknown].sum())


def auroc_influence(levels: Levels) -> np.ndarray:
    """How a negative and a positive at each level move the score. The sum of their squares is DeLong's variance."""
    (area, _), m, n = auroc(levels), levels.positives.sum(), levels.negatives.sum()
    beaten = (levels.negatives.cumsum() - levels.negatives / 2) / n
    beating = (levels.at_or_above()[0] - levels.positives / 2) / m
    return np.stack([(beating - area) / math.sqrt(n * max(n - 1, 1)), (beaten - area) / math.sqrt(m * max(m - 1, 1))])


def average_precision_influence(levels: Levels) -> np.ndarray:
    (area, _), (hits, alarms) = average_precision(levels), levels.at_or_above()
    pull = levels.positives / (hits + alarms) ** 2
    return np.stack([-(pull * hits).cumsum(), hits / (hits + alarms) + (pull * alarms).cumsum() - area]) / hits[0]


def by_position(curves: Curves, column: int | None, held: Levels, influence: np.ndarray) -> np.ndarray:
    """Spreads each level's influence to its positions. Only for exact curves."""
    distinct, place, truth = ranked(curves, column)
    table = np.zeros((3, len(distinct)))
    table[:2, distinct.searchsorted(held.keys)] = influence
    return table[truth, place].reshape(-1, curves.columns if column is None else 1).sum(1)


def ends(curves: Curves, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest score of each level."""
    return (keys.astype(np.float64),) * 2 if curves.exact else curves.grid.ends(keys)


def as_threshold(curves: Curves, scores: np.ndarray) -> np.ndarray:
    """In the units that thresholds are given in: probabilities, or those of raw scores."""
    if curves.raw_scores or not curves.grid.logits:
        return scores
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-scores))
