"""The one bootstrap, and the swaps of a permutation test."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from torch_confmat._scores.group_scores import across
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.reweighting import Units
from torch_confmat._uncertainty import student

MAX_ENTRIES = 20_000_000
MAX_CELLS = 250_000  # occupied cells, or classes, where cells are resampled
MAX_CLASSES = 10_000  # with average=None, where every resample of every class is held
_CHUNK = 1 << 20
_MANY = 2000
# The quantiles of how often one unit of many is drawn.
_AT_MOST = np.cumsum([1 / math.e / math.factorial(times) for times in range(12)])
_POISSON = torch.from_numpy(_AT_MOST.searchsorted((np.arange(2**16) + 0.5) / 2**16).astype(np.float32))

Bounds = tuple[np.ndarray, np.ndarray]
# From how often each unit is taken, (units, resamples), to a score for each resample.
Scoring = Callable[[np.ndarray], np.ndarray]


class CannotResample(ValueError):
    pass


def scoring(name: Name, *units: Units) -> Scoring:
    """Over the units of one result, or those of two, one after the other."""
    _refuse_what_cannot_be_resampled(name, units[0])
    if name.grouping is not None:
        values = np.concatenate([each.each(name) for each in units])
        return lambda times: across(name, values, times)
    together = units[0] if len(units) == 1 else units[0].followed_by(units[1])
    return lambda times: together.scores(name, times)


def _refuse_what_cannot_be_resampled(name: Name, units: Units) -> None:
    layout, entries = units.record.layout, len(units.counts.owner)
    if name.across in ("worst", "gap"):
        raise CannotResample(
            "The worst group is picked by its own luck, so resampling says little about it or its gap to the best. Use "
            "the mean or the std over groups, or one group's own interval: result.by(grouping)[key].interval(...)."
        )
    if units.copies is None and units.count < 2:
        raise CannotResample(f"Resampling needs at least two {units.called}, but there is {units.count}.")
    if entries > MAX_ENTRIES and name.grouping is None:
        raise CannotResample(
            f"This would resample {entries:,} cells, past the limit of {MAX_ENTRIES:,}. Use coarser groups with "
            "cluster=, or fewer samples."
        )
    most_classes = MAX_CLASSES if name.per_class(layout.kind) else MAX_CELLS
    if units.copies is not None and (entries > MAX_CELLS or layout.size > most_classes):
        raise CannotResample(
            f"This interval would resample {entries:,} cells of {layout.size:,} classes. The limit is {MAX_CELLS:,} "
            f"cells or classes, and {MAX_CLASSES:,} classes with average=None. Accuracy, macro F1 and per-class "
            "proportions have intervals at any size; or use merge_classes."
        )


def _chunks(units: Units, resamples: int) -> Iterator[int]:
    step = max(16, _CHUNK // max(units.count, units.record.layout.size) // 16 * 16)
    return (min(step, resamples - start) for start in range(0, resamples, step))


def draws(units: Units, resamples: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Chunks of resamples. Of many rows, the number drawn may as well vary too, which is several times quicker."""
    count = units.count
    for size in _chunks(units, resamples):
        if units.copies is not None:
            yield random.poisson(units.copies, (size, count)).T.astype(np.float64, order="C")
        elif count >= _MANY:
            quantiles = random.bit_generator.random_raw(count * size // 4 + 1).view(np.uint16)[: count * size]
            yield _POISSON.index_select(0, torch.from_numpy(quantiles.astype(np.int32))).view(count, size).numpy()
        else:
            drawn = random.integers(count, size=(size, count), dtype=np.uint32)
            yield np.stack([np.bincount(row, minlength=count) for row in drawn]).T.astype(np.float32, order="C")


def swaps(units: Units, resamples: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Chunks of weights for two results' units: each takes every unit from one of the two, by the toss of a coin."""
    for size in _chunks(units, resamples):
        heads = random.integers(2, size=(units.count, size), dtype=bool)
        yield np.concatenate([heads, ~heads], dtype=np.float32)


def resampled(scorings: Sequence[Scoring], chunks: Iterator[np.ndarray]) -> list[np.ndarray]:
    """Works out each score under the same resampling weights."""
    values = [[score(times) for score in scorings] for times in chunks]
    return [np.concatenate(each) for each in zip(*values, strict=True)]


def stretch(units: Units, level: float) -> float:
    """Gives the factor that widens an interval over few units: Student's t over z."""
    if units.copies is not None:
        return 1.0
    df = units.count - 1
    return student.critical(level, df) / student.critical(level) * math.sqrt(units.count / df)


def percentiles(
    point: np.ndarray, samples: np.ndarray, level: float, within: tuple[float, float], wider: float
) -> Bounds:
    if (infinite := np.isinf(point)).any():  # an infinite loss has no spread
        low, high = percentiles(np.where(infinite, 0.0, point), np.where(infinite, 0.0, samples), level, within, wider)
        return np.where(infinite, np.nan, low), np.where(infinite, np.nan, high)
    # A resample in which the score does not exist says nothing about it.
    np.copyto(samples, point, where=~np.isfinite(samples))
    # An average over many small classes is biased by more than it varies, and resampling adds that bias once more.
    # Taking it off twice undoes both.
    centre = samples.mean(0)
    ends = np.quantile(samples, [(1 - level) / 2, (1 + level) / 2], axis=0, overwrite_input=True)
    low, high = 2 * point - centre + wider * (ends - centre)
    return np.minimum(low, point).clip(*within), np.maximum(high, point).clip(*within)
