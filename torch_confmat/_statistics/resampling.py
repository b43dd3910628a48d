"""Resamples whole rows or whole groups."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist

import numpy as np
import torch

from torch_confmat._statistics.counts import Counts, Resampled
from torch_confmat._statistics.grouped import Grouped
from torch_confmat._statistics.names import Name
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.replay import Replay
from torch_confmat._statistics.scorer import Score, Scorer, divide

MAX_ENTRIES = 20_000_000
_CHUNK = 1 << 20
_MANY = 2000
# The quantiles of how often one unit of many is drawn.
_AT_MOST = np.cumsum([1 / math.e / math.factorial(times) for times in range(12)])
_POISSON = _AT_MOST.searchsorted((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)

Bounds = tuple[np.ndarray, np.ndarray]
# From how often each unit is taken, (units, resamples), to a score for each resample.
Statistic = Callable[[np.ndarray], np.ndarray]


def units(record: Record, cluster: str | None) -> int:
    count = len(record.scorer.part("samples")) if cluster is None else len(Grouped(record, cluster).keys)
    if count < 2:
        raise ValueError(
            f"Resampling needs at least two {'rows' if cluster is None else 'groups'}, but there is {count}."
        )
    return count


def statistic(records: Sequence[Record], name: Name, cluster: str | None, ignore_empty: bool = False) -> Statistic:
    """Over the units of all these records, one record after another. A score that reads a part takes only one."""
    record = records[0]
    if name.across == "worst":
        raise ValueError(
            "The worst group is picked by its own luck, so resampling says little about it. Use the mean over groups, "
            "or one group's own interval: result.by(grouping)[key].interval(...)."
        )
    if name.grouping is not None:
        values = np.concatenate([Grouped(each, name.grouping).scores(name, ignore_empty) for each in records])
        known, defined = np.nan_to_num(values), (~np.isnan(values)).astype(np.float64)
        return lambda times: divide(times.T @ known, times.T @ defined)
    if name.row.needs:
        return _replayed(record, name, cluster)
    entries = [_entries(each, cluster) for each in records]
    owner = np.concatenate([rows + index * units(record, cluster) for index, (rows, *_) in enumerate(entries)])
    if len(owner) > MAX_ENTRIES * len(records):
        raise ValueError(
            f"This would resample {len(owner) // len(records):,} cells, past the limit of {MAX_ENTRIES:,}. Use coarser "
            "groups with cluster=, or fewer samples."
        )
    cells, values = (np.concatenate([each[at] for each in entries]) for at in (1, 2))
    counts = Resampled(record.layout, cells, values, owner, np.empty(0))
    return lambda times: name.row.value(Scorer(counts.taken(times), record.policy), name.average)


def _entries(record: Record, cluster: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if cluster is None:
        return record.scorer.part("samples").entries()
    grouped = Grouped(record, cluster)
    return grouped.owner, grouped.cells, grouped.grouping.values


def _replayed(record: Record, name: Name, cluster: str | None) -> Statistic:
    needs, purpose = name.row.needs or "", f"Resampling {name.base}"
    grouped = None if cluster is None else Grouped(record, cluster)
    replay = Replay(record.scorer.part("samples") if grouped is None else grouped.samples(name, purpose), record.layout)
    replay.check(needs, purpose)
    rows, cells, weights = record.scorer.part("samples").entries()

    def once(times: np.ndarray) -> np.ndarray:
        times = times if grouped is None else times[grouped.group_of_row]
        counts = Counts(record.layout, cells, weights * times[rows])
        return name.row.value(Scorer(counts, record.policy, {needs: replay.part(needs, times)}), name.average)

    return lambda times: np.array([once(column) for column in times.T])


def _chunks(count: int, width: int, resamples: int) -> Iterator[int]:
    step = max(16, _CHUNK // max(count, width) // 16 * 16)
    return (min(step, resamples - start) for start in range(0, resamples, step))


def bootstrap(count: int, width: int, resamples: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Chunks of resamples, each of `count` units drawn with replacement. `width` is the number of classes."""
    for size in _chunks(count, width, resamples):
        if count >= _MANY:  # the number drawn may as well vary too, which is several times quicker
            draws = random.bit_generator.random_raw(count * size // 4 + 1).view(np.uint16)[: count * size]
            yield (
                torch.from_numpy(_POISSON)
                .index_select(0, torch.from_numpy(draws.astype(np.int32)))
                .view(count, size)
                .numpy()
            )
            continue
        draws = random.integers(count, size=(size, count), dtype=np.uint32)
        yield np.stack([np.bincount(row, minlength=count) for row in draws]).T.astype(np.float64, order="C")


def coin_flips(count: int, width: int, resamples: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    for size in _chunks(count, width, resamples):
        yield random.integers(2, size=(count, size), dtype=bool)


def stretch(count: int, level: float) -> float:
    """By how much the spread of `count` resampled units falls short: Student's t, by Fisher's series, against z."""
    z, df = NormalDist().inv_cdf((1 + level) / 2), count - 1
    terms = (z**2 + 1) / 4, (5 * z**4 + 16 * z**2 + 3) / 96, (3 * z**6 + 19 * z**4 + 17 * z**2 - 15) / 384
    return (1 + sum(term / df ** (power + 1) for power, term in enumerate(terms))) * math.sqrt(count / df)


def percentiles(point: np.ndarray, samples: np.ndarray, level: float, row: Score, wider: float = 1.0) -> Bounds:
    # A resample in which the score does not exist says nothing about it.
    np.copyto(samples, point, where=np.isnan(samples))
    # An average over many small classes is biased by more than it varies, and resampling adds that bias once more.
    # Taking it off twice undoes both.
    centre = samples.mean(0)
    ends = np.quantile(samples, [(1 - level) / 2, (1 + level) / 2], axis=0, overwrite_input=True)
    low, high = 2 * point - centre + wider * (ends - centre)
    return np.minimum(low, point).clip(row.low, row.high), np.maximum(high, point).clip(row.low, row.high)


def interval(
    record: Record, name: Name, cluster: str | None, level: float, seed: int, ignore_empty: bool = False
) -> Bounds:
    count, score, row = units(record, cluster), statistic([record], name, cluster, ignore_empty), name.row
    resamples = bootstrap(count, record.layout.size, 1000 if row.needs else 2000, np.random.default_rng(seed))
    samples, point = np.concatenate([score(times) for times in resamples]), score(np.ones((count, 1)))[0]
    low, high = percentiles(point, samples, level, row, stretch(count, level))
    # Where all units agree there is no spread to resample. As in Wilson's interval, allow for z^2 that would not.
    extra = NormalDist().inv_cdf((1 + level) / 2) ** 2
    reach = (high - low < 1e-12) * extra / (count + extra)
    return low - reach * (low - row.low), high + reach * np.nan_to_num(row.high - high, posinf=0)
