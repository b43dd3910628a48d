"""Confidence intervals for scores, assuming that samples are independent."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from torch_confmat._statistics.counts import Counts
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.scores import CLASS_SCORES, Ratio, Scorer, divide

RESAMPLES = 2000
MAX_RESAMPLED = 250_000  # occupied cells, or classes
MAX_RESAMPLED_CLASSES = 10_000  # with average=None, where every resample of every class is held
_CHUNK = 1 << 20
_PROPORTIONS = ("precision", "recall", "specificity", "npv", "fpr", "fnr", "iou")

Bounds = tuple[np.ndarray, np.ndarray]


def refusal(record: Record, name: str, average: str | None) -> str | None:
    """Why these counts cannot support an interval, if they cannot."""
    if record.weighted:
        return (
            "Weighted counts cannot support an interval: they no longer say how many samples there were. Count "
            "without weights too, and take the interval from that."
        )
    if record.layout.matrices > 1 and (average is not None or name == "accuracy"):
        return (
            "An interval across multilabel labels depends on how the labels go together within a sample, which the "
            "counts do not hold. Ask for each label's interval of a per-label score, with average=None."
        )
    return None


def intervals(record: Record, names: Sequence[str], average: str | None, level: float, seed: int) -> list[Bounds]:
    """Scores that need resampling share the same resamples."""
    if not 0.5 <= level <= 0.999:
        raise ValueError(f"level must be from 0.5 to 0.999, such as 0.95, but is {level!r}.")
    for name in names:
        if reason := refusal(record, name, average):
            raise ValueError(reason)
    z = NormalDist().inv_cdf((1 + level) / 2)
    found = {}
    for name in names:
        if record.total == 0:
            found[name] = (record.scorer.score(name, average),) * 2
        elif bounds := _exact(record, name, average, z):
            found[name] = bounds
    rest = [name for name in names if name not in found]
    if "f1" in rest and average == "macro":
        rest.remove("f1")
        found["f1"] = _widen(record, "f1", average, z, _delta_macro_f1(record.scorer, z))
    if rest:
        for name, samples in zip(rest, _resample(record, rest, average, seed), strict=True):
            found[name] = _widen(record, name, average, z, _percentiles(record, name, average, samples, level))
    return [found[name] for name in names]


def _wilson(ratio: Ratio, z: float) -> Bounds:
    hits, trials = ratio
    centre, half = hits + z * z / 2, z * np.sqrt(divide(hits * (trials - hits), trials) + z * z / 4)
    return ((centre - half) / (trials + z * z)).clip(0, 1), np.where(
        (hits == trials) & (trials > 0), 1.0, (centre + half) / (trials + z * z)
    )


def _exact(record: Record, name: str, average: str | None, z: float) -> Bounds | None:
    """Wilson's interval, where the score is a proportion of independent trials or a rising function of one."""
    scorer = record.scorer
    whole = not record.policy.excluded and record.policy.ignored is None and not record.multilabel
    pooled_accuracy = average == "micro" and name in ("precision", "recall", "f1", "fbeta")
    if name == "accuracy" or (whole and (pooled_accuracy or (name, average) == ("recall", "weighted"))):
        return _wilson(scorer.accuracy(), z)
    if name not in (*_PROPORTIONS, "f1"):
        return None
    single = np.count_nonzero(scorer.averaged) == 1
    if not (average is None or single or (average == "micro" and name in ("precision", "recall", "fnr"))):
        return None
    sums = scorer.classes if average is None else scorer.classes.pooled(scorer.averaged)
    low, high = _wilson(CLASS_SCORES["iou" if name == "f1" else name](sums, 1.0), z)
    if name == "f1":
        low, high = 2 * low / (1 + low), 2 * high / (1 + high)
    return (
        (np.where(scorer.seen, low, math.nan), np.where(scorer.seen, high, math.nan))
        if average is None
        else (low, high)
    )


def _delta_macro_f1(scorer: Scorer, z: float) -> Bounds:
    """Takahashi et al. 2022. F1 ignores the scale of the counts, so its variance is the sum of n * gradient^2."""
    counts = scorer.counts
    top, bottom = scorer.ratio("f1")
    slope = divide(scorer.averaged / max(np.count_nonzero(scorer.averaged), 1), bottom, 0)
    pull = divide(top, bottom, 0) * slope
    gradient = 2 * counts.right * slope[counts.actual] - pull[counts.actual] - pull[counts.predicted]
    error = math.sqrt(counts.values @ gradient**2)
    # The second-order term: each class's F1 runs low by about 1 / its size, which more classes do not average away.
    # Up to a quarter of the standard error costs under a point of coverage, and is left as the paper leaves it.
    shortfall = (divide(top * (bottom - top), bottom**2, 0) * slope).sum()
    point = scorer.score("f1", "macro")
    centre = point + max(0, shortfall - error / 4)
    return np.clip(centre - z * error, 0, point), np.clip(centre + z * error, point, 1)


def _resample(record: Record, names: list[str], average: str | None, seed: int) -> list[np.ndarray]:
    counts, layout = record.counts, record.layout
    width = max(len(counts.index), layout.size)
    per_class = any(record.scorer.score(name, average).ndim for name in names)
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
            chunk.append(scorer.score(name, average))
    return [np.concatenate(chunk) for chunk in chunks]


def _percentiles(record: Record, name: str, average: str | None, samples: np.ndarray, level: float) -> Bounds:
    point = record.scorer.score(name, average)
    # A resample in which the score does not exist says nothing about it.
    np.copyto(samples, point, where=np.isnan(samples))
    # An average over many small classes is biased by more than it varies, and resampling adds that bias once more.
    # Taking it off twice undoes both.
    bias = samples.mean(0) - point
    low, high = np.quantile(samples, [(1 - level) / 2, (1 + level) / 2], axis=0, overwrite_input=True) - 2 * bias
    floor = 0 if name in (*CLASS_SCORES, "balanced_accuracy") else -1
    return np.minimum(low, point).clip(floor, 1), np.maximum(high, point).clip(floor, 1)


def _widen(record: Record, name: str, average: str | None, z: float, bounds: Bounds) -> Bounds:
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
            score = Scorer(moved, record.policy).score(name, average)
            low, high = np.where(score < low, score, low), np.where(score > high, score, high)
    return low, high
