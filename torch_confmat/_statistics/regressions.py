"""What got worse beyond noise: overall, in a class, or in a group. Described in docs/runs.md.

Every check is of a share. Shares are compared on Anscombe's scale, where the noise of counting has a variance of 1
whatever the share and its size. So a family of checks can pool what few seeds tell of each.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torch_confmat._statistics import resampling, student
from torch_confmat._statistics.by_group import ByGroup
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.runs import corrected_share
from torch_confmat._statistics.scorer import divide
from torch_confmat._tallies.keys import Key

_OVERALL_SHARE = 0.2  # of the false alarms that are allowed; the other families share the rest equally
_LEAST_VARIANCE = 0.2  # seeds that happen to agree exactly still leave room for a row or two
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
    """Checks of one kind. `shares` and `sizes` are runs by checks, with the baseline's runs first."""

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
    """`splits` is for folds, and `cluster` for the groups within which rows depend on each other."""
    records, runs = [*baseline, *model], len(baseline)
    families = [family for family in _families(records) if family.keys]
    if len(records) == 2 and records[0].wide_rows and not records[0].policy.entities:
        families = [_as_if_independent(family, records, cluster) for family in families if family.where in _POOLED]
    found, smallest = [], math.nan
    for family in families:
        rest = (1 - _OVERALL_SHARE) / max(1, len(families) - 1)
        share = (_OVERALL_SHARE if family.where == "overall" else rest) / len(family.keys)
        before, after = family.shares[:runs], family.shares[runs:]
        old_sizes, new_sizes = family.sizes[:runs], family.sizes[runs:]
        allowance = tolerance + 0.5 / new_sizes  # half a row, since counts move in whole ones
        old, new = _scaled(before, old_sizes), _scaled(after + allowance, new_sizes)
        error, df = _noise(old, _scaled(after, new_sizes), splits)
        t, critical = (old.mean(0) - new.mean(0)) / error, student.critical(1 - 2 * (1 - level) * share, df)
        for at in np.flatnonzero(t > critical).tolist():
            means = float(before[:, at].mean()), float(after[:, at].mean())
            if means[0] - means[1] > tolerance:
                p_value = student.p_value(float(t[at]), df) / 2 / share
                found.append(Regression(family.where, family.keys[at], family.score, *means, p_value))
        if family.where == "overall":
            lowest = float((_unscaled(old.mean() - critical * error[0], new_sizes.mean()) - allowance).mean())
            smallest = float(before.mean()) - lowest if lowest >= 0 else math.inf
    found.sort(key=lambda each: (each.where != "overall", each.p_value))
    return Verdict(found, sum(len(family.keys) for family in families), families[0].score, smallest)


def _scaled(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return 2 * np.sqrt(sizes + 0.5) * np.arcsin(np.sqrt((shares.clip(0, 1) * sizes + 3 / 8) / (sizes + 3 / 4)))


def _unscaled(scaled: float, size: float) -> float:
    return (math.sin(max(0, scaled) / 2 / math.sqrt(size + 0.5)) ** 2 * (size + 3 / 4) - 3 / 8) / size


def _noise(old: np.ndarray, new: np.ndarray, splits: float | None) -> tuple[np.ndarray, float]:
    """The standard error of each check's difference, and its degrees of freedom."""
    if splits is not None:
        variances, df = _moderated((old - new).var(0, ddof=1), len(old) - 1)
        return np.sqrt(variances * corrected_share(len(old), splits)), df
    if (own_df := len(old) + len(new) - 2) == 0:  # nothing tells of the seeds: allow as much as a new test set brings
        return np.full(old.shape[1], math.sqrt(2)), math.inf
    variances, df = _moderated((len(old) * old.var(0) + len(new) * new.var(0)) / own_df, own_df)
    return np.sqrt(variances * (1 / len(old) + 1 / len(new))), df


def _moderated(variances: np.ndarray, df: int) -> tuple[np.ndarray, float]:
    """Each check borrows from the family's mean, the more the less their variances differ (Smyth 2004)."""
    variances = np.maximum(variances, _LEAST_VARIANCE)
    if len(variances) < 2:
        return variances, df
    choices = np.arange(1, min(_MOST_LENT_DF, df * (len(variances) - 1) // 2 + 1) + 1)
    # The variance of the logarithm of a chi-square is the trigamma function of half its degrees of freedom.
    by_chance, *by_choice = torch.special.polygamma(1, torch.from_numpy(np.append(df, choices) / 2)).tolist()
    beyond_chance = np.log(variances).var(ddof=1) - by_chance
    lent_df = max(1, int((np.array(by_choice) >= beyond_chance).sum()))
    return (df * variances + lent_df * variances.mean()) / (df + lent_df), df + lent_df


_POOLED = ("overall", "class")


def _families(records: Sequence[Record]) -> Iterator[Family]:
    first = records[0]
    name = first.parse("f1" if first.policy.entities else "accuracy")
    real = np.arange(first.layout.size) != first.policy.ignored
    supports = np.array([record.scorer.classes.support * real for record in records])
    totals = supports.sum(1) if first.policy.entities else np.array([record.total for record in records])
    overall = np.array([name.row.value(record.scorer, name.average) for record in records])
    yield _family(records, "overall", name.text, [None], overall[:, None], totals[:, None])
    recalls = np.array([record.score("recall", None) for record in records])
    yield _family(records, "class", "recall", list(first.all_names()), recalls, supports)
    for grouping in (each for each in first.groupings if all(each in record.groupings for record in records)):
        groups = [ByGroup.of(record, grouping) for record in records]
        places = [{key: place for place, key in enumerate(each.keys.tolist())} for each in groups]
        keys = [key for key in places[0] if all(key in each for each in places)]
        taken = [(each, [own[key] for key in keys]) for each, own in zip(groups, places, strict=True)]
        shares, sizes = [each.each(name)[at] for each, at in taken], [each.sizes[at] for each, at in taken]
        yield _family(records, grouping, name.text, keys, np.array(shares), np.array(sizes))


def _family(
    records: Sequence[Record], where: str, score: str, keys: list[Key | None], shares: np.ndarray, sizes: np.ndarray
) -> Family:
    """Of those checks that every run has data for. Weights are turned back into about as many rows."""
    held = (sizes > 0).all(0) & ~np.isnan(shares).any(0)
    rows = sizes[:, held] / np.array([record.weight_of_a_row for record in records])[:, None]
    return Family(where, score, [keys[at] for at in np.flatnonzero(held)], shares[:, held], np.maximum(rows, 1))


def _as_if_independent(family: Family, records: Sequence[Record], cluster: str | None) -> Family:
    """For one run a side: as many independent rows as would vary as much as the groups of pixels or tokens do."""
    if cluster is None:
        raise ValueError(
            "With one run a side, nothing tells how much pixels or tokens vary by chance. Give the baseline several "
            "seeds, or count with group_by='sample'."
        )
    first, groups = records[0], [ByGroup.of(record, cluster) for record in records]
    scorings = [resampling.scoring(first.parse(family.score, None), each) for each in groups]
    moves = np.subtract(*resampling.resampled(scorings, resampling.draws(groups[0], 400, np.random.default_rng(0))))
    moves = moves[:, None] if family.where == "overall" else moves[:, [*map(first.classes.place, family.keys)]]
    share, wider = family.shares.mean(0), resampling.stretch(groups[0], 0.999)
    sizes = divide(2 * share * (1 - share), np.nanvar(moves, 0) * wider**2, math.inf)
    return family._replace(sizes=np.minimum(family.sizes, np.maximum(sizes, 1)))
