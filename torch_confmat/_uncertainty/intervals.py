"""Confidence intervals for scores."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_confmat._scores import ranking
from torch_confmat._scores.averaging import Ratio, Scorer, divide
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.custom import OwnRow
from torch_confmat._scores.group_scores import value
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._scores.reweighting import Units
from torch_confmat._scores.score_rows import ClassRatio, Proportion, Ranking, class_levels, pooled_levels
from torch_confmat._scores.score_table import LikelihoodRatio, ratio, score
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._uncertainty import bootstrap, choose_method, student
from torch_confmat._uncertainty.bootstrap import Bounds

RESAMPLES = 2000
_TRIALS_A_SAMPLE = 2.0  # a sample's rank is worth at most about this many yes-or-no trials
_FEW = 50  # positives or negatives, below which a ranking score is far from normal


def intervals(
    record: Record, names: Sequence[Name], level: float, seed: int, cluster: str | None = None, most: float = math.inf
) -> list[Bounds | None]:
    """Scores of the same units share their resamples. One that would resample more than `most` cells gets None."""
    choose_method.check_level(level)
    if record.total == 0:
        return [(value(record, name),) * 2 for name in names]
    found: dict[Name, Bounds | None] = {}
    waiting: dict[tuple[str, str | None], list[Name]] = {}
    for name in names:
        grouping = choose_method.cluster_for(record, name, cluster)
        method = choose_method.for_interval(record, name, grouping)
        if method in _CLOSED_FORMS:
            found[name] = _CLOSED_FORMS[method](record, name, student.critical(level))
        elif name.grouping or max(len(record.counts.index), record.layout.size) <= most:
            waiting.setdefault((method, grouping), []).append(name)
    for (method, grouping), own in waiting.items():  # type: ignore[assignment]
        units = Units.cells(record) if method == "cells" else choose_method.units_of(record, grouping)
        if own := [name for name in own if _work(units, name) <= most]:
            found |= zip(own, _resampled(units, own, level, seed), strict=True)
    return [found.get(name) for name in names]


def _work(units: Units, name: Name) -> int:
    """About how many cells cost as much to resample."""
    if isinstance(name.row, OwnRow) and not name.grouping:
        return max(units.count, units.record.layout.cells // 10)
    if units.copies is not None or name.grouping:
        return units.count
    return units.count * (25 if name.row.needs is Curves else max(1, units.record.layout.matrices // 10))


def _resampled(units: Units, names: list[Name], level: float, seed: int) -> list[Bounds]:
    record, scorings, found = units.record, [bootstrap.scoring(name, units) for name in names], []
    count = RESAMPLES // 2 if any(name.row.needs for name in names) else RESAMPLES
    draws = bootstrap.draws(units, count, np.random.default_rng(seed))
    for name, samples in zip(names, bootstrap.resampled(scorings, draws), strict=True):
        bounds = bootstrap.percentiles(value(record, name), samples, level, name.range, bootstrap.stretch(units, level))
        if name.base == "ece":  # it is biased upwards only near 0, so the correction must not lower the upper end
            bounds = bounds[0], np.fmax(bounds[1], np.quantile(samples, (1 + level) / 2, axis=0))
        found.append(
            _allow_for_unseen(record, name, student.critical(level), bounds, units.copies is None and units.count)
        )
    return found


def _wilson(proportion: Ratio, z: float) -> Bounds:
    hits, trials = proportion
    centre, half = hits + z * z / 2, z * np.sqrt(divide(hits * (trials - hits), trials) + z * z / 4)
    return ((centre - half) / (trials + z * z)).clip(0, 1), np.where(
        (hits == trials) & (trials > 0), 1.0, (centre + half) / (trials + z * z)
    )


def _by_wilson(record: Record, name: Name, z: float) -> Bounds:
    scorer, row = record.scorer, name.row
    if isinstance(row, Proportion):
        return _wilson(row.ratio(scorer), z)
    assert isinstance(row, ClassRatio)
    sums = scorer.classes if name.average is None else scorer.classes.pooled(scorer.averaged)
    if row.interval == "wilson":
        low, high = _wilson(row.ratio(sums, record.policy.beta), z)
    else:  # F1 is a rising function of IoU, which is a proportion
        low, high = (2 * end / (1 + end) for end in _wilson((sums.tp, sums.support + sums.fp), z))
    return (low, high) if name.average else (scorer.average(low, None), scorer.average(high, None))


def _by_logarithm(record: Record, name: Name, z: float) -> Bounds:
    """Simel et al. 1991. Where an answer was never given, each cell gets half a sample more."""
    scorer, row = record.scorer, name.row
    assert isinstance(row, LikelihoodRatio)
    sums = scorer.classes if name.average is None else scorer.classes.pooled(scorer.averaged)
    given, sizes = np.array(row.answers(sums)), np.array([sums.support, sums.fp + sums.tn])
    half, defined = 0.5 * (given * (sizes - given) == 0).any(0), (sizes > 0).all(0)
    rates = (given + half) / (sizes + 2 * half)
    ratio, spread = rates[0] / rates[1], np.exp(z * np.sqrt((1 / (given + half) - 1 / (sizes + 2 * half)).sum(0)))
    point = value(record, name)
    low, high = np.fmin(ratio / spread, point), np.where(given[1] == 0, np.inf, np.fmax(ratio * spread, point))
    return np.where(defined, low, np.nan), np.where(defined, high, np.nan)


def _by_influence(record: Record, name: Name, z: float) -> Bounds:
    """The score, give or take z standard errors and its error bound. For AUROC this is DeLong's interval."""
    scorer, row, average = record.scorer, name.row, name.average
    assert isinstance(row, Ranking) and row.influence is not None
    curves, (point, bound) = scorer.part(Curves), row.value_and_bound(scorer, average)
    pooled = average == "micro" and scorer.kind != "binary"
    defined = np.array([not np.isnan(point)]) if pooled else ~np.isnan(row.value(scorer, None))
    weights = defined if pooled or average is None else scorer.weights(average, defined)
    shares, several = divide(weights, weights.sum(), 0), average is not None and np.count_nonzero(weights) > 1
    variances, fewest, by_row = np.zeros((len(weights), 2)), np.zeros(len(weights)), np.zeros(1)
    for index in np.flatnonzero(weights).tolist():
        levels = pooled_levels(scorer) if pooled else class_levels(scorer, index)
        influence = row.influence(levels)
        variances[index] = (np.stack([levels.negatives, levels.positives]) * influence**2).sum(1)
        fewest[index] = min(filter(None, (levels.positives.sum(), levels.negatives.sum())))
        if curves.exact and several:
            by_row = by_row + shares[index] * ranking.by_position(curves, index, levels, influence)
        elif curves.exact and pooled and scorer.policy.ignored is None and not scorer.policy.excluded:
            by_row = ranking.by_position(curves, None, levels, influence)
    error: np.ndarray = np.sqrt(variances.sum(1))
    if len(by_row) > 1:
        error = np.linalg.norm(by_row)  # type: ignore[assignment]
    elif several and scorer.kind == "multiclass":
        # Buckets do not say how classes go together. A sample is positive for one only; for the rest assume the worst.
        error = np.sqrt(shares**2 @ variances[:, 1]) + shares @ np.sqrt(variances[:, 0])
    elif average is not None:
        error = shares @ error
    fewest = fewest if average is None else _effective_size(shares, fewest)
    low, high = _allow_for_unseen(record, name, z, _around_a_share(point, error, z, fewest), fewest)
    return np.clip(low - bound, row.low, row.high), np.clip(high + bound, row.low, row.high)


def _effective_size(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Gives the effective sample size of a weighted mean over classes."""
    return divide(np.array(1.0), divide(shares**2, sizes, 0).sum(), 0)


def _around_a_share(point: np.ndarray, error: np.ndarray, z: float, size: np.ndarray) -> Bounds:
    """Widens an interval of few samples to Wilson's, since their error looks least when the score is too high."""
    low, high = point - z * error, point + z * error
    spread = point * (1 - point)
    trials = np.minimum(divide(np.asarray(spread), np.asarray(error**2), np.inf), _TRIALS_A_SAMPLE * size)
    wider = _wilson((point * trials, trials), z)
    return np.where(size < _FEW, np.fmin(low, wider[0]), low), np.where(size < _FEW, np.fmax(high, wider[1]), high)


def _delta_macro_f1(record: Record, name: Name, z: float) -> Bounds:
    """Takahashi et al. 2022. F1 ignores the scale of the counts, so its variance is the sum of n * gradient^2."""
    scorer, counts = record.scorer, record.counts
    top, bottom = ratio(scorer, "f1")
    slope = divide(scorer.averaged / max(np.count_nonzero(scorer.averaged), 1), bottom, 0)
    pull = divide(top, bottom, 0) * slope
    gradient = 2 * counts.right * slope[counts.actual] - pull[counts.actual] - pull[counts.predicted]
    error = math.sqrt(counts.values @ gradient**2)
    # The second-order term: each class's F1 runs low by about 1 / its size, which more classes do not average away.
    # Up to a quarter of the standard error costs under a point of coverage, and is left as the paper leaves it.
    shortfall = (divide(top * (bottom - top), bottom**2, 0) * slope).sum()
    point = score(scorer, "f1", "macro")
    centre = point + max(0, shortfall - error / 4)
    bounds = np.clip(centre - z * error, 0, point), np.clip(centre + z * error, point, 1)
    return _allow_for_unseen(record, name, z, bounds, False)


def _allow_for_unseen(record: Record, name: Name, z: float, bounds: Bounds, units: Any) -> Bounds:
    """Widens an interval that has hardly any errors or hits. A perfect result would otherwise get no width.

    Wilson's interval allows for z^2 more of what was hardly seen, so reach at least as far as that moves the score.
    `units` is how many rows or groups there are, or False if the counts themselves are of independent rows.
    """
    if units is not False:
        low, high = bounds
        reach = (high - low < 1e-12) * z * z / (units + z * z)
        below, above = (np.nan_to_num(room, posinf=0) for room in (low - name.range[0], name.range[1] - high))
        return low - reach * below, high + reach * above
    counts, side = record.counts, record.layout.side
    sums, extra = counts.sums, z * z
    present = (sums.support > 0).reshape(-1, side)
    matrix, actual = np.nonzero(present)
    share = extra / present.sum(-1)[matrix]
    low, high = bounds
    # Each class loses its share to the next class that is present, or else to its neighbour.
    other = np.roll(actual, -1) if side > 2 and len(actual) > 1 else (actual + 1) % side
    for seen, predicted in ((sums.fn, other), (sums.tp, actual)):
        seen = seen.reshape(-1, side)
        scarce = (seen.sum(-1) < extra)[matrix]
        # In an average, a small class weighs as much as any other, and may well show no error at all.
        smallest = np.arange(len(actual)) == sums.support.reshape(-1, side)[matrix, actual].argmin()
        alone = smallest & (seen[matrix, actual] < extra) & (name.average is not None)
        for added in (share * scarce, extra * alone):
            if added.any():
                index = np.concatenate([counts.index, (matrix * side + actual) * side + predicted])
                moved = Counts(record.layout, index, np.concatenate([counts.values, added]))
                far = name.row.value(Scorer(moved, record.policy), name.average)
                low, high = np.where(far < low, far, low), np.where(far > high, far, high)
    return low, high


_CLOSED_FORMS = {
    "wilson": _by_wilson,
    "wilson of accuracy": lambda record, name, z: _wilson(record.scorer.accuracy(), z),
    "log": _by_logarithm,
    "influence": _by_influence,
    "delta": _delta_macro_f1,
}
