"""A score over several runs of a model, and its difference from another model's. Described in docs/runs.md."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._scores.group_scores import ByGroup, value_of
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._uncertainty import bootstrap, choose_method, paired_tests, student
from torch_confmat._uncertainty.intervals import intervals

_RESAMPLES, _RESAMPLES_OF_RANKING = 400, 200
_LEAST_SPREAD = 0.1  # a few seeds can agree by luck, but hardly to this share of what their single rows differ by
UNPAIRED = "seeds and test set, unpaired"
SEEDS_ONLY = "seeds only"


class Summary(NamedTuple):
    """`std` is over the `n` runs, and `low` and `high` bound their `mean`."""

    mean: float
    std: float
    n: int
    low: float
    high: float


class Difference(NamedTuple):
    """The model's mean less the baseline's. The p-value is two-sided, and of this one comparison."""

    difference: float
    low: float
    high: float
    p_value: float
    method: str


class Variance(NamedTuple):
    size: float
    df: float = math.inf


def _total(parts: Sequence[Variance]) -> Variance:
    """Adds variances, with Satterthwaite's degrees of freedom."""
    size, doubt = sum(part.size for part in parts), sum(part.size**2 / part.df for part in parts)
    return Variance(size, size**2 / doubt if doubt else math.inf)


def _bounds(point: float, variance: Variance, level: float, within: tuple[float, float]) -> tuple[float, float]:
    if not variance.size > 0:  # nothing varied, which is no proof that nothing can
        return math.nan, math.nan
    half = student.critical(level, variance.df) * math.sqrt(variance.size)
    return max(within[0], point - half), min(within[1], point + half)


def _summary(values: np.ndarray, variance: Variance, name: Name, level: float) -> Summary:
    mean, std = float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else math.nan
    return Summary(mean, std, len(values), *_bounds(mean, variance, level, name.range))


def _difference(point: float, variance: Variance, name: Name, level: float, method: str, evidence: float) -> Difference:
    """Makes the test's result. With n of `evidence` (rows, groups or folds), the p-value is never below 2^(1-n)."""
    span = name.range[1] - name.range[0]
    low, high = _bounds(point, variance, level, (-span, span))
    if math.isnan(low):
        return Difference(point, low, high, 1.0 if point == 0 else math.nan, method)
    p_value = max(student.p_value(point / math.sqrt(variance.size), variance.df), min(1.0, 2.0 ** (1 - evidence)))
    return Difference(point, *paired_tests.agreeing(point, low, high, p_value, level), p_value, method)


class Folds:
    """One score of one model, on each fold of a cross-validation that splits the data `splits` ways."""

    def __init__(self, records: Sequence[Record], name: Name, splits: float) -> None:
        self.name, self.splits = name, splits
        self.values = np.array([value_of(record, name) for record in records])

    def _variance(self, values: np.ndarray) -> Variance:
        spread = float(values.var(ddof=1)) if np.ptp(values) > 1e-12 else 0.0
        return Variance(spread * corrected_share(len(values), self.splits), len(values) - 1)

    def summary(self, level: float) -> Summary:
        return _summary(self.values, self._variance(self.values), self.name, level)

    def less(self, baseline: "Folds", level: float) -> Difference:
        gains = self.values - baseline.values
        return _difference(float(gains.mean()), self._variance(gains), self.name, level, "corrected t-test", math.inf)


def corrected_share(folds: Any, splits: float) -> Any:
    """Nadeau and Bengio's factor from the folds' variance to that of their mean. Folds share training data."""
    return 1 / folds + 1 / (splits - 1)  # Nadeau and Bengio 2003


class Redrawn(NamedTuple):
    """How one model's scores move when the test set is drawn again."""

    means: np.ndarray  # over the runs, for each draw
    apart: float  # the variance between runs that comes from their erring on different rows
    units: int
    by: str


class Seeds:
    """One score of one model, for runs on one test set.

    The mean varies with the seeds and with the test set. Resampling both, as Sellam et al. (2022) do, counts twice that
    runs err on different rows. So the test set is resampled, the seeds go by Student's t, and that share is taken off.
    """

    def __init__(self, records: Sequence[Record], name: Name, cluster: str | None, seed: int) -> None:
        self.records, self.name, self.cluster, self.seed = records, name, name.grouping or cluster, seed
        self.values = np.array([value_of(record, name) for record in records])
        self.count, self.redrawn = len(records), None
        with contextlib.suppress(NotKept, bootstrap.CannotResample):
            self.redrawn = self._redraw()

    def _redraw(self) -> Redrawn:
        each = [choose_method.units_of(record, self.cluster) for record in self.records]
        scorings = [bootstrap.scoring(one.record.own_version(self.name), one) for one in each]
        count = _RESAMPLES_OF_RANKING if self.name.row.needs is Curves else _RESAMPLES
        draws = bootstrap.draws(each[0], count, np.random.default_rng(self.seed))
        moves = np.array(bootstrap.resampled(scorings, draws)) - self.values[:, None]
        moves[~np.isfinite(moves)] = 0
        moves -= moves.mean(1, keepdims=True)
        apart = float(moves.var(0, ddof=1).mean()) if self.count > 1 else 0.0
        by = self.cluster if isinstance(each[0], ByGroup) else "id"
        return Redrawn(moves.mean(0), apart, paired_tests.evidence_of(each[0], self.name), by or "")

    def _of_seeds(self, runs: int) -> list[Variance]:
        """What the seeds add to a mean over `runs` runs that vary as these do."""
        if self.count < 2:
            return []
        least = _LEAST_SPREAD * self.redrawn.apart if self.redrawn else 0.0
        return [Variance(max(least, float(self.values.var(ddof=1))) / runs, self.count - 1)]

    def _of_own_counts(self, level: float) -> list[Variance]:
        """What the test set adds, by the interval of the middle run."""
        record = self.records[int(np.argsort(self.values)[self.count // 2])]
        with contextlib.suppress(NotKept, bootstrap.CannotResample):
            if bounds := intervals(record, [record.own_version(self.name)], level, self.seed)[0]:
                size = (float(bounds[1] - bounds[0]) / 2 / student.critical(level)) ** 2
                return [Variance(size)] if math.isfinite(size) else []
        return []

    def summary(self, level: float) -> Summary:
        if self.redrawn is None or not self.redrawn.means.any():
            of_test_set = self._of_own_counts(level)
        else:
            of_test_set = [_of_draws(self.redrawn.means, self.redrawn.apart / self.count, self.redrawn.units)]
        return _summary(self.values, _total(self._of_seeds(self.count) + of_test_set), self.name, level)

    def less(self, baseline: "Seeds", level: float) -> Difference:
        point, sides = float(self.values.mean() - baseline.values.mean()), (self, baseline)
        if self.count == baseline.count == 1 and self.redrawn and baseline.redrawn:
            [after], [before] = self.records, baseline.records
            return Difference(*paired_tests.paired_test(after, before, self.name, self.cluster, level, self.seed)[:5])
        # A lone run is taken to vary as the other side's runs do.
        lender = max(sides, key=lambda side: side.count) if min(self.count, baseline.count) == 1 else None
        if lender is None:
            of_seeds = self._of_seeds(self.count) + baseline._of_seeds(baseline.count)
        else:
            of_seeds = [part._replace(size=part.size * (1 + 1 / lender.count)) for part in lender._of_seeds(1)]
        if self.redrawn is None or baseline.redrawn is None:
            of_test_set = self._of_own_counts(level) + baseline._of_own_counts(level)
            method = UNPAIRED if of_test_set else SEEDS_ONLY
            return _difference(point, _total(of_seeds + of_test_set), self.name, level, method, math.inf)
        counted = sum(redrawn.apart / side.count for side in sides if (redrawn := (lender or side).redrawn))
        units = self.redrawn.units
        variance = _total([*of_seeds, _of_draws(self.redrawn.means - baseline.redrawn.means, counted, units)])
        return _difference(point, variance, self.name, level, f"seeds and test set, paired by {self.redrawn.by}", units)


def _of_draws(draws: np.ndarray, counted: float, units: int) -> Variance:
    """Beyond what the spread of the seeds has `counted` already."""
    df = max(1, units - 1)
    return Variance(max(0.0, float(draws.var(ddof=1)) - counted) * units / df, df)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction. A NaN stays one, and counts as a test."""
    given = np.array(p_values, float)
    order, corrected = np.argsort(given), np.empty(len(given))
    corrected[order] = np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1))
    return np.minimum(corrected, 1).tolist()
