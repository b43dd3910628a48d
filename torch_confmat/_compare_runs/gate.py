"""What got worse beyond noise: overall, in a class, or in a group. Described in docs/runs.md.

Every check is of a share. Shares are compared on Anscombe's scale, where the noise of counting has a variance of 1
whatever the share and its size. So a family of checks can pool what few seeds tell of each.

The noise is measured on the baseline alone. A new run can therefore never hide its fall in a spread of its own making.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torch_confmat._compare_runs.run_statistics import corrected_share
from torch_confmat._inputs.ids import Key
from torch_confmat._scores.averaging import divide
from torch_confmat._scores.group_scores import ByGroup
from torch_confmat._scores.record import Record
from torch_confmat._uncertainty import bootstrap, student

ALWAYS_LISTED = 0.05  # an overall fall of this much beyond the tolerance, however noisy the baseline is
_OVERALL_SHARE = 0.2  # of the false alarms that are allowed; the other families share the rest equally
_LEAST_VARIANCE = 0.2  # seeds that happen to agree exactly still leave room for a row or two
_USUAL_VARIANCE = 0.5  # between seeds
_MOST_LENT_DF = 10  # real runs have outliers, for which Student's t must keep its heavy tails


class Regression(NamedTuple):
    """`before` and `after` are means over the runs. The p-value is one-sided, and allows for all the checks."""

    where: str
    key: Key | None
    score: str
    before: float
    after: float
    p_value: float


class Family(NamedTuple):
    """Checks of one kind. `shares` and `sizes` are runs by checks, with the baseline's runs first.

    A share is NaN where its run has nothing to count, as a fold may lack a class.
    """

    where: str
    score: str
    keys: list[Key | None]
    shares: np.ndarray
    sizes: np.ndarray


class Verdict(NamedTuple):
    found: list[Regression]
    checks: int
    score: str
    smallest_drop: float  # overall, that would have been found


def check(
    baseline: Sequence[Record],
    model: Sequence[Record],
    tolerance: float,
    level: float,
    splits: float | None,
    cluster: str | None,
) -> Verdict:
    """Finds what fell from the baseline's runs to the model's.

    `splits` is for folds, and `cluster` for the groups within which rows depend on each other.
    """
    runs, first = len(baseline), baseline[0]
    families = [family for family in _families(baseline, model) if family.keys]
    if first.weighted and any(record.samples is None for record in baseline):
        units, supports = _weight_of_a_row(baseline, families[1]), families[1].sizes[:runs].sum(0)
        of_all = units @ supports / supports.sum()  # as in Kish's effective sample size
        families = [each._replace(sizes=each.sizes / (units if each is families[1] else of_all)) for each in families]
    if runs == 1 and first.wide_rows:
        families = [_as_if_independent(family, first, cluster) for family in families if family.where in _POOLED]
    found, smallest = [], math.nan
    for family in families:
        overall, rest = family is families[0], (1 - _OVERALL_SHARE) / max(1, len(families) - 1)
        share = (_OVERALL_SHARE if overall else rest) / len(family.keys)
        before, after, sizes = family.shares[:runs], family.shares[runs:], np.maximum(family.sizes[:runs], 1)
        new_sizes = sizes if splits else sizes[:1]  # the baseline's, since the test sets are the same
        allowance = tolerance + 0.5 / new_sizes  # half a row, since counts move in whole ones
        old, new = np.nanmean(_scaled(before, sizes), 0), np.nanmean(_scaled(after + allowance, new_sizes), 0)
        error, df = _noise(before, sizes, len(model), splits)
        one_sided = student.p_value((old - new) / error, df) / 2
        p_values = np.minimum(1, np.where(old > new, one_sided, 1 - one_sided) / share)
        means = np.nanmean(before, 0), np.nanmean(after, 0)
        fall = means[0] - means[1] - tolerance
        for at in np.flatnonzero((fall > 0) & (p_values < 1 - level) | overall & (fall > ALWAYS_LISTED)).tolist():
            figures = (float(each[at]) for each in (*means, p_values))
            found.append(Regression(family.where, family.keys[at], family.score, *figures))
        if overall:
            reach = student.critical(1 - 2 * (1 - level) * share, float(df[0])) * error[0]
            lowest = _unscaled(old[0] - reach, new_sizes.mean()) - allowance.mean()
            smallest = min(float(means[0][0] - lowest), tolerance + ALWAYS_LISTED)
    found.sort(key=lambda each: (each.where != "overall", each.p_value))
    return Verdict(found, sum(len(family.keys) for family in families), families[0].score, smallest)


def _scaled(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return 2 * np.sqrt(sizes + 0.5) * np.arcsin(np.sqrt((shares.clip(0, 1) * sizes + 3 / 8) / (sizes + 3 / 4)))


def _unscaled(scaled: float, size: float) -> float:
    return (math.sin(max(0, scaled) / 2 / math.sqrt(size + 0.5)) ** 2 * (size + 3 / 4) - 3 / 8) / size


def _noise(shares: np.ndarray, sizes: np.ndarray, new_runs: int, splits: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Estimates each check's standard error and degrees of freedom from the baseline's runs."""
    runs = np.count_nonzero(~np.isnan(shares), 0)
    apart = _scaled(shares, sizes) - _scaled(np.nanmean(shares, 0), sizes)  # folds differ in size
    variances, df = _moderated(divide(runs * np.nanvar(apart, 0), runs - 1.0, 0), runs - 1)
    return np.sqrt(variances * (corrected_share(runs, splits) if splits else 1 / runs + 1 / new_runs)), df


def _moderated(variances: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shrinks each check's variance towards the family's mean, more so if they are alike (Smyth 2004).

    Where a single run tells nothing of the noise, it allows as much as a new test set brings.
    """
    variances, measured = np.maximum(variances, _LEAST_VARIANCE), df > 0
    known, lent_df, mean = variances[measured], 0, 0.0
    if len(known) > 1:
        usual_df = int(np.median(df[measured]))
        choices = np.arange(1, min(_MOST_LENT_DF, usual_df * (len(known) - 1) // 2 + 1) + 1)
        # The variance of the logarithm of a chi-square is the trigamma function of half its degrees of freedom.
        by_chance, *by_choice = torch.special.polygamma(1, torch.from_numpy(np.append(usual_df, choices) / 2)).tolist()
        beyond_chance = np.log(known).var(ddof=1) - by_chance
        lent_df, mean = max(1, int((np.array(by_choice) >= beyond_chance).sum())), known.mean()
    pooled = divide(df * variances + lent_df * mean, df + 1.0 * lent_df)
    return np.where(measured, pooled, 1.0), np.where(measured, df + lent_df, math.inf)


_POOLED = ("overall", "class")


def _families(baseline: Sequence[Record], model: Sequence[Record]) -> Iterator[Family]:
    records, first = [*baseline, *model], baseline[0]
    name = first.parse("f1" if first.policy.entities else "accuracy")
    real = np.arange(first.layout.size) != first.policy.ignored
    supports = np.array([record.scorer.classes.support * real for record in records])
    totals = supports.sum(1) if first.policy.entities else np.array([record.total for record in records])
    by_kish = first.weighted and all(record.samples is not None for record in baseline)
    if by_kish:
        totals[: len(baseline)] = [record.total / record.weight_of_a_row for record in baseline]
        supports[: len(baseline)] = [_rows_of_each_class(record) * real for record in baseline]
    overall = np.array([name.row.value(record.scorer, name.average) for record in records])
    yield _family("overall", name.text, [None], overall[:, None], totals[:, None])
    recalls = np.array([record.score("recall", None) for record in records])
    yield _family("class", "recall", list(first.all_names()), recalls, supports)

    for grouping in (each for each in first.groupings if all(each in record.groupings for record in baseline)):
        if not all(grouping in record.groupings for record in model):
            raise ValueError(
                f"The baseline has the grouping {grouping!r}, but a new run lacks it, so its groups cannot be checked. "
                f"Count the new runs with group_by={grouping!r} too."
            )
        groups = [ByGroup.of(record, grouping) for record in records]
        places = {key: at for at, key in enumerate(dict.fromkeys(k for each in groups for k in each.keys.tolist()))}
        shares, sizes = np.full((len(records), len(places)), math.nan), np.zeros((len(records), len(places)))
        for run, (record, each) in enumerate(zip(records, groups, strict=True)):
            own = [places[key] for key in each.keys.tolist()]
            shares[run, own], sizes[run, own] = each.each(name), each.sizes / (record.weight_of_a_row if by_kish else 1)
        yield _family(grouping, name.text, list(places), shares, sizes)


def _family(where: str, score: str, keys: list[Key | None], shares: np.ndarray, sizes: np.ndarray) -> Family:
    shares = np.where(sizes > 0, shares, math.nan)
    held = ~np.isnan(shares).all(0)
    return Family(where, score, [keys[at] for at in np.flatnonzero(held)], shares[:, held], sizes[:, held])


def _rows_of_each_class(record: Record) -> np.ndarray:
    """Kish's effective sample size: as many rows of equal weight would be as noisy."""
    assert record.samples is not None
    (_, cells, weights), size = record.samples.entries(), record.layout.size
    weights = weights / weights.max()
    classes, weights = (cells // 4, weights * (cells % 4 > 1)) if record.multilabel else (cells // size, weights)
    return divide(np.bincount(classes, weights, size) ** 2, np.bincount(classes, weights**2, size), 0)


def _weight_of_a_row(baseline: Sequence[Record], classes: Family) -> np.ndarray:
    """Estimates a row's weight in each class from weighted counts. The runs' spread corrects a rough estimate.

    It is one weight for all, or each class's smallest cell, whichever makes the classes' variances more alike.
    """
    first, runs = baseline[0], len(baseline)
    values = np.concatenate([record.counts.values for record in baseline])
    owners = np.concatenate([each.counts.label if each.multilabel else each.counts.actual for each in baseline])
    places = np.array([first.classes.place(key) for key in classes.keys])
    if (values == np.floor(values)).all() and values.max() < 2**53:
        divisors = np.zeros(first.layout.size, np.int64)
        np.gcd.at(divisors, owners, values.astype(np.int64))
        return divisors[places].clip(min=1).astype(np.float64)
    if runs == 1:
        raise ValueError(
            "With one baseline run, weighted counts do not tell how much they vary by chance. Give the baseline "
            "several seeds, or count with keep_samples=True."
        )
    smallest = np.full(first.layout.size, values.max())
    np.minimum.at(smallest, owners, values)
    shares, sizes = classes.shares[:runs], np.nanmean(classes.sizes[:runs], 0)
    mean, held = np.nanmean(shares, 0), np.count_nonzero(~np.isnan(shares), 0)
    seen, of_one_row = held * np.nanvar(shares, 0) * sizes, (held - 1) * mean * (1 - mean)
    varying, units = np.nanvar(shares, 0) > 1e-20, np.full(len(places), values.min())
    if not varying.any():
        return smallest[places]
    units = min(units, smallest[places], key=lambda each: np.log(divide(seen, of_one_row * each)[varying]).var())
    return units * min(1, (seen / units).sum() / of_one_row.sum() / _USUAL_VARIANCE)


def _as_if_independent(family: Family, baseline: Record, cluster: str | None) -> Family:
    """Replaces the sizes by effective sample sizes, for one baseline run of pixels or tokens."""
    if cluster is None:
        raise ValueError(
            "With one baseline run, nothing tells how much pixels or tokens vary by chance. Give the baseline several "
            "seeds, or count with group_by='sample'."
        )
    groups = ByGroup.of(baseline, cluster)
    scoring = bootstrap.scoring(baseline.parse(family.score, None), groups)
    [moves] = bootstrap.resampled([scoring], bootstrap.draws(groups, 400, np.random.default_rng(0)))
    if family.where == "overall":
        moves = moves[:, None]
    else:
        moves = moves[:, np.array([baseline.classes.place(key) for key in family.keys])]
    share, wider = family.shares[0], bootstrap.stretch(groups, 0.999)
    sizes = divide(share * (1 - share), np.nanvar(moves, 0) * wider**2, math.inf)
    return family._replace(sizes=np.minimum(family.sizes, np.maximum(sizes, 1)))
