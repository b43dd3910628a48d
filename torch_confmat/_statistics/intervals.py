"""Confidence intervals for scores. Those that resample whole rows or groups are in `resampling`."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from torch_confmat._statistics import ranking, resampling
from torch_confmat._statistics.counts import Counts
from torch_confmat._statistics.grouped import value
from torch_confmat._statistics.names import Name
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.resampling import Bounds
from torch_confmat._statistics.scorer import (
    ClassRatio,
    Ranking,
    Ratio,
    Scorer,
    Share,
    class_levels,
    divide,
    pooled_levels,
)
from torch_confmat._statistics.scores import ratio, score

RESAMPLES = 2000
MAX_RESAMPLED = 250_000  # occupied cells, or classes
MAX_RESAMPLED_CLASSES = 10_000  # with average=None, where every resample of every class is held
_CHUNK = 1 << 20


def check_level(level: float) -> None:
    if not 0.5 <= level <= 0.999:
        raise ValueError(f"level must be from 0.5 to 0.999, such as 0.95, but is {level!r}.")


def needs_rows(record: Record, name: Name) -> str | None:
    """Why the counts alone cannot support an interval, if they cannot."""
    if record.weighted:
        return "Weighted counts cannot support an interval: they no longer say how many samples there were."
    if name.row.needs and name.row.interval == "resampled":
        return f"An interval of {name.base} resamples the rows, which the counts do not hold."
    if record.layout.matrices > 1 and not name.row.needs and not name.per_class("multilabel"):
        return "An interval across labels depends on how they go together in a sample, which the counts do not hold."
    return None


def intervals(
    record: Record, names: Sequence[Name], level: float, seed: int, cluster: str | None = None, quick: bool = False
) -> list[Bounds | None]:
    """Scores that need their cells resampled share the same resamples. With `quick`, none is resampled: it is None."""
    check_level(level)
    z = NormalDist().inv_cdf((1 + level) / 2)
    found: dict[Name, Bounds | None] = {}
    for name in names:
        reason = needs_rows(record, name)
        if name.grouping and cluster not in (None, name.grouping):
            raise ValueError(f"{name.text} resamples the groups of {name.grouping!r}. Leave cluster out.")
        if record.total == 0:
            found[name] = (value(record, name),) * 2
        elif name.grouping or cluster or (reason and record.samples is not None):
            found[name] = None if quick else resampling.interval(record, name, name.grouping or cluster, level, seed)
        elif reason:
            each = "" if record.weighted or name.row.needs else " Each label's own interval needs only average=None."
            raise ValueError(f"{reason} Count with keep_samples=True, or with group_by and pass cluster=.{each}")
        elif bounds := _closed_form(record, name, z):
            found[name] = bounds
    if (rest := [name for name in names if name not in found]) and not quick:
        for name, samples in zip(rest, _resample(record, rest, seed), strict=True):
            found[name] = _widen(record, name, z, resampling.percentiles(value(record, name), samples, level, name.row))
    return [found.get(name) for name in names]


def _wilson(proportion: Ratio, z: float) -> Bounds:
    hits, trials = proportion
    centre, half = hits + z * z / 2, z * np.sqrt(divide(hits * (trials - hits), trials) + z * z / 4)
    return ((centre - half) / (trials + z * z)).clip(0, 1), np.where(
        (hits == trials) & (trials > 0), 1.0, (centre + half) / (trials + z * z)
    )


def _closed_form(record: Record, name: Name, z: float) -> Bounds | None:
    scorer, row, average = record.scorer, name.row, name.average
    if isinstance(row, Ranking) and row.interval == "influence":
        return _by_influence(scorer, row, average, z)
    if isinstance(row, Share) and row.interval == "wilson":
        return _wilson(row.ratio(scorer), z)
    if (
        average in row.accuracy_when
        and not (record.policy.excluded or record.multilabel)
        and record.policy.ignored is None
    ):
        return _wilson(scorer.accuracy(), z)
    if not isinstance(row, ClassRatio) or row.interval == "resampled":
        return None
    if not (average is None or np.count_nonzero(scorer.averaged) == 1 or (average == "micro" and row.pooled_trials)):
        return (
            _widen(record, name, z, _delta_macro_f1(scorer, z)) if (row.interval, average) == ("f1", "macro") else None
        )
    sums = scorer.classes if average is None else scorer.classes.pooled(scorer.averaged)
    if row.interval == "wilson":
        low, high = _wilson(row.ratio(sums, record.policy.beta), z)
    else:  # F1 is a rising function of IoU, which is a proportion
        low, high = (2 * end / (1 + end) for end in _wilson((sums.tp, sums.support + sums.fp), z))
    return (low, high) if average else (np.where(scorer.seen, low, math.nan), np.where(scorer.seen, high, math.nan))


def _by_influence(scorer: Scorer, row: Ranking, average: str | None, z: float) -> Bounds:
    """The score, give or take z standard errors and its error bound. For AUROC this is DeLong's interval."""
    curves, (point, bound) = scorer.part("curves"), row.value_and_bound(scorer, average)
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
    # A perfect ranking has no spread. As in Wilson's interval, allow for z^2 samples that would spoil it.
    reach = (error < 1e-12) * z * z / ((fewest if average is None else fewest.sum()) + z * z)
    low, high = point - z * error - bound - reach * point, point + z * error + bound + reach * (1 - point)
    return np.clip(low, row.low, row.high), np.clip(high, row.low, row.high)


def _delta_macro_f1(scorer: Scorer, z: float) -> Bounds:
    """Takahashi et al. 2022. F1 ignores the scale of the counts, so its variance is the sum of n * gradient^2."""
    counts = scorer.counts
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
    return np.clip(centre - z * error, 0, point), np.clip(centre + z * error, point, 1)


def _resample(record: Record, names: list[Name], seed: int) -> list[np.ndarray]:
    counts, layout = record.counts, record.layout
    width = max(len(counts.index), layout.size)
    per_class = any(name.per_class(layout.kind) for name in names)
    if width > MAX_RESAMPLED or (per_class and layout.size > MAX_RESAMPLED_CLASSES):
        raise ValueError(
            f"This interval would resample {len(counts.index):,} cells of {layout.size:,} classes {RESAMPLES:,} times, "
            f"{width * RESAMPLES:,} draws. The limit is {MAX_RESAMPLED:,} cells or classes, and "
            f"{MAX_RESAMPLED_CLASSES:,} classes with average=None. Accuracy, macro F1 and per-class proportions have "
            "intervals at any size; or use merge_classes."
        )
    random = np.random.default_rng(seed)
    step = max(1, _CHUNK // width)
    chunks: list[list[np.ndarray]] = [[] for _ in names]
    for start in range(0, RESAMPLES, step):
        # A Poisson draw for each cell is the multinomial bootstrap with a random total, which no score depends on.
        values = random.poisson(counts.values, (min(step, RESAMPLES - start), len(counts.index))).astype(np.float64)
        scorer = Scorer(Counts(layout, counts.index, values), record.policy)
        for name, chunk in zip(names, chunks, strict=True):
            chunk.append(name.row.value(scorer, name.average))
    return [np.concatenate(chunk) for chunk in chunks]


def _widen(record: Record, name: Name, z: float, bounds: Bounds) -> Bounds:
    """With hardly any errors (or hits) the spread of the counts says too little: a perfect matrix would get no width.

    Wilson's interval allows for z^2 more of what was hardly seen, so reach at least as far as that moves the score.
    """
    counts, side = record.counts, record.layout.side
    sums, extra = counts.sums, z * z
    present = (sums.support > 0).reshape(-1, side)
    matrix, actual = np.nonzero(present)
    share = extra / present.sum(-1)[matrix]
    low, high = bounds
    # Each class loses its share to the next class that is present, or else to its neighbour.
    other = np.roll(actual, -1) if side > 2 and len(actual) > 1 else (actual + 1) % side
    for seen, predicted in ((sums.fn, other), (sums.tp, actual)):
        scarce = (seen.reshape(-1, side).sum(-1) < extra)[matrix]
        if scarce.any():
            index = np.concatenate([counts.index, (matrix * side + actual) * side + predicted])
            moved = Counts(record.layout, index, np.concatenate([counts.values, share * scarce]))
            far = name.row.value(Scorer(moved, record.policy), name.average)
            low, high = np.where(far < low, far, low), np.where(far > high, far, high)
    return low, high
