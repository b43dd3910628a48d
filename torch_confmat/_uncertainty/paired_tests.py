"""Whether one model is really better than another on the same samples."""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from torch_confmat._common.layout import coalesce
from torch_confmat._scores import ranking
from torch_confmat._scores.averaging import Scorer
from torch_confmat._scores.changes import PairedTest
from torch_confmat._scores.group_scores import ByGroup, value
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._scores.reweighting import Units
from torch_confmat._scores.score_rows import OneClass, Proportion, Ranking, class_levels
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._tallies.samples import Samples
from torch_confmat._uncertainty import bootstrap, choose_method, student

RESAMPLES = 1000
_FEW = 50  # positives or negatives, below which DeLong's statistic goes by Student's t


def paired_test(after: Record, before: Record, name: Name, cluster: str | None, level: float, seed: int) -> PairedTest:
    """The two records have the same classes."""
    choose_method.check_level(level)
    before = replace(before, policy=after.policy)  # so that a changed setting does not pass for a changed model
    cluster = choose_method.grouping_of(name, cluster)
    keys = shared_keys(after, before, cluster)
    new, old = choose_method.units_of(after, cluster), choose_method.units_of(before, cluster)
    gain = _merit(new, name) - _merit(old, name)
    difference, z = float(value(after, name) - value(before, name)), student.critical(level)
    if not math.isfinite(difference):
        raise ValueError(f"{name.text} has no finite value on these samples, so there is nothing to test.")
    method, evidence = choose_method.for_test(after, before, name, cluster), evidence_of(new, name)
    if method == "mcnemar":
        low, high, p_value = _mcnemar(int((gain > 0).sum()), int((gain < 0).sum()), len(keys), z)
    elif method == "delong":
        low, high, p_value = _delong(new, old, difference, level, evidence)
    else:
        low, high, p_value = _resampled(new, old, name, method, difference, level, np.random.default_rng(seed))
    # Even if every unit favours one model, so many tosses of a coin would do that this often.
    p_value = min(1.0, max(p_value, 2.0 ** (1 - evidence), student.SMALLEST_P))
    span = name.range[1] - name.range[0]
    if high - low < 1e-12:  # nothing varied, which says little if there are few units
        reach = min(span, 1) * z * z / (evidence + z * z)
        low, high = low - reach, high + reach
    low, high = np.clip(agreeing(difference, low, high, p_value, level), -span, span).tolist()
    return PairedTest(difference, low, high, p_value, method, keys[gain > 0].tolist(), keys[gain < 0].tolist())


def agreeing(difference: float, low: float, high: float, p_value: float, level: float) -> tuple[float, float]:
    """An interval that holds 0 exactly if the test does not reject. If need be, its near end is set by the p-value."""
    rejects = p_value <= round(1 - level, 12)
    if rejects != (low <= 0 <= high):
        return low, high
    z_seen = -NormalDist().inv_cdf(p_value / 2)
    share = 1 - student.critical(level) / z_seen if z_seen > 0 else -math.inf
    end = difference * (max(share, 1e-9) if rejects else min(share, 0.0)) if difference else 0.0
    return (end, max(high, end)) if difference > 0 or low > 0 else (min(low, end), end)


def evidence_of(units: Units, name: Name) -> int:
    """How many units can tell two models apart. For a ranking, each class has only its scarcer side."""
    row, only = (name.row.row, [name.row.index]) if isinstance(name.row, OneClass) else (name.row, [])
    if not isinstance(row, Ranking) or isinstance(units, ByGroup):
        return units.count
    record = units.record
    curves = replace(units.recounted(Curves), weights=None)
    scorer = Scorer(record.counts, record.policy, {Curves: curves}.__getitem__)
    classes = [1] if record.layout.kind == "binary" else only or range(record.layout.size)
    levels = (class_levels(scorer, index) for index in classes)
    return min(units.count, int(sum(min(each.positives.sum(), each.negatives.sum()) for each in levels)))


def _merit(units: Units, name: Name) -> np.ndarray:
    """How good each group's score is, or whether each row is right."""
    if isinstance(units, ByGroup) or (isinstance(name.row, Proportion) and name.row.needs):
        return units.each(name) if name.row.higher_is_better else -units.each(name)
    samples = units.record.part(Samples)
    if not isinstance(name.row, OneClass):
        return 1 - samples.wrong()
    if samples.multilabel:
        return 1 - np.isin(samples.cells[:, name.row.index], (1, 2))
    actual, predicted = np.divmod(samples.cells, samples.layout.side)
    return 1 * ((actual == name.row.index) == (predicted == name.row.index))


def shared_keys(after: Record, before: Record, cluster: str | None) -> np.ndarray:
    """The ids, or the groups. Refuses two records that differ in those, or in their targets."""
    return _same_samples(after, before) if cluster is None else _same_groups(after, before, cluster)


def _same_keys(after: np.ndarray, before: np.ndarray, what: str) -> None:
    if np.array_equal(after, before):
        return
    new, old = set(after.tolist()), set(before.tolist())
    only = {
        "this result": [k for k in after.tolist() if k not in old],
        "the other": [k for k in before.tolist() if k not in new],
    }
    found = [f"{len(keys):,} only in {side}, such as {keys[0]!r}" for side, keys in only.items() if keys]
    raise ValueError(f"The two results hold different {what}: {'; '.join(found)}. Evaluate both on the same samples.")


def _refuse_targets(keys: np.ndarray, what: str, differing: str = "targets") -> None:
    if len(keys):
        raise ValueError(
            f"The two results have different {differing} for {len(keys):,} {what}, such as {keys[:1].tolist()[0]!r}. "
            "Evaluate both on the same labels and weights, and check that each id stays with its sample."
        )


def _same_samples(after: Record, before: Record) -> np.ndarray:
    new, old = after.samples, before.samples
    if new is None or old is None:
        lacking = after if new is None else before
        how = lacking.why_left_out(Samples) or lacking.asked.how_to_keep("keep_samples=True", with_ids=True)
        raise NotKept(
            f"A paired test needs each sample of both results. {how} For pixels and tokens, use group_by and pass "
            "cluster=."
        )
    for samples in (new, old):
        if len(samples.repeated):
            raise ValueError(
                f"Samples are paired by id, but {len(samples.repeated):,} repeat one, such as "
                f"{samples.repeated[:1].tolist()[0]!r}. Give each its own, and mask a sampler's padding with real_rows."
            )
    _same_keys(new.ids, old.ids, "ids")
    differs = new.cells // after.layout.side != old.cells // after.layout.side
    _refuse_targets(new.ids[differs.any(1) if new.multilabel else differs], "ids")
    if after.weighted or before.weighted:
        differs = ~np.isclose(new.weights, old.weights, rtol=1e-6, atol=0)
        _refuse_targets(new.ids[differs.any(1) if new.multilabel else differs], "ids", "weights")
    return new.ids


def _same_groups(after: Record, before: Record, cluster: str) -> np.ndarray:
    both, side = (ByGroup.of(after, cluster), ByGroup.of(before, cluster)), after.layout.side
    _same_keys(both[0].keys, both[1].keys, f"groups of {cluster!r}")
    rows = np.concatenate([each.grouping.counts.index_ // side for each in both])
    values = np.concatenate([both[0].grouping.counts.values, -both[1].grouping.counts.values])
    rows, gaps = coalesce(rows, values)
    owner, actual = np.divmod(rows, after.layout.cells // side)
    weighted = after.weighted or before.weighted
    # How many entities were spurious is the model's doing, and weighted sums differ in their last digits.
    differs = (np.abs(gaps) > 1e-9 * both[0].sizes[owner] * weighted) & (actual != after.policy.ignored)
    _refuse_targets(both[0].keys[np.unique(owner[differs])], "groups", "targets or weights" if weighted else "targets")
    return both[0].keys


def _mcnemar(fixed: int, broken: int, total: int, z: float) -> tuple[float, float, float]:
    """The exact test, and Wald's interval with one more sample changed each way."""
    changed, fewer = fixed + broken, np.arange(1, min(fixed, broken) + 1)
    logs = np.append(0, np.log((changed - fewer + 1) / fewer).cumsum()) - changed * math.log(2)
    up, down = (fixed + 1) / (total + 2), (broken + 1) / (total + 2)
    half = z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half), min(1.0, 2 * float(np.exp(logs).sum()))


def _delong(new: Units, old: Units, difference: float, level: float, fewest: int) -> tuple[float, float, float]:
    influences = []
    for units in (new, old):
        levels = ranking.levels(curves := units.recounted(Curves), 0)
        influences.append(ranking.by_position(curves, 0, levels, ranking.auroc_influence(levels)))
    error = float(np.linalg.norm(influences[0] - influences[1]))
    df = math.inf if fewest >= _FEW else max(1, fewest - 1)
    p_value = student.p_value(difference / error, df) if error else float(difference == 0)
    half = student.critical(level, df) * error
    return difference - half, difference + half, p_value


def _resampled(
    new: Units, old: Units, name: Name, method: str, point: float, level: float, random: np.random.Generator
) -> tuple[float, float, float]:
    """The interval is the bootstrap's. A permutation test's p-value swaps the two models' answers."""
    scorings, span = [bootstrap.scoring(name, each) for each in (new, old)], name.row.high - name.row.low
    samples = np.subtract(*bootstrap.resampled(scorings, bootstrap.draws(new, RESAMPLES, random)))
    wider = bootstrap.stretch(new, level)
    low, high = bootstrap.percentiles(np.array(point), samples, level, (-span, span), wider)
    if method == "bootstrap":
        by_chance = (samples - samples.mean()) * wider
    else:
        both = bootstrap.scoring(name, new, old)
        scorings = [both, lambda taken: both(1 - taken)]
        by_chance = np.subtract(*bootstrap.resampled(scorings, bootstrap.swaps(new, RESAMPLES, random)))
    p_value = (1 + np.count_nonzero(~(np.abs(by_chance) < abs(point) - 1e-12))) / (1 + RESAMPLES)
    return float(low), float(high), float(p_value)
