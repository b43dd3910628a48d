"""Whether one model is really better than another on the same samples."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from torch_confmat._counting.layout import coalesce
from torch_confmat._statistics import ranking, resampling
from torch_confmat._statistics.grouped import Grouped, value
from torch_confmat._statistics.names import Name
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.replay import NotKept, Replay
from torch_confmat._statistics.scorer import Score, Share
from torch_confmat._tallies.keys import Key
from torch_confmat._tallies.samples import Samples

RESAMPLES = 1000


class PairedTest(NamedTuple):
    """`difference` is after less before, from `low` to `high`. The p-value is two-sided.

    `fixed` and `broken` are the ids that became right and wrong; with `cluster`, the groups that got better and worse.
    """

    difference: float
    low: float
    high: float
    p_value: float
    method: str
    fixed: list[Key]
    broken: list[Key]

    def __repr__(self) -> str:
        return (
            f"PairedTest(difference={self.difference:+.4f}, low={self.low:+.4f}, high={self.high:+.4f}, p_value="
            f"{self.p_value:.2g}, method={self.method!r}, fixed=[{len(self.fixed):,}], broken=[{len(self.broken):,}])"
        )


def paired_test(after: Record, before: Record, name: Name, cluster: str | None, level: float, seed: int) -> PairedTest:
    """The two records have the same classes."""
    before = replace(before, policy=after.policy)  # so that a changed setting does not pass for a changed model
    if cluster is None:
        new, old = _same_samples(after, before)
        keys, gain = new.ids, _wrong(old, before, name).astype(int) - _wrong(new, after, name)
    else:
        groups = _same_groups(after, before, cluster)
        keys, gain = groups[0].keys, groups[0].scores(name) - groups[1].scores(name)
        gain = gain if name.row.higher_is_better else -gain
    difference, z = float(value(after, name) - value(before, name)), NormalDist().inv_cdf((1 + level) / 2)
    if math.isnan(difference):
        raise ValueError(f"{name.text} has no value on these samples, so there is nothing to test.")
    plain = cluster is None and not (after.weighted or before.weighted)
    if plain and isinstance(name.row, Share) and not (after.multilabel and name.base == "accuracy"):
        found = _mcnemar(int((gain > 0).sum()), int((gain < 0).sum()), len(keys), z)
    elif plain and name.base == "auroc" and after.layout.kind == "binary":
        found = _delong(after, before, difference, z)
    else:
        found = _resampled(after, before, name, cluster, difference, level, np.random.default_rng(seed))
    return PairedTest(difference, *found, keys[gain > 0].tolist(), keys[gain < 0].tolist())


def _wrong(samples: Samples, record: Record, name: Name) -> np.ndarray:
    if not name.k:
        return samples.wrong(record.layout.side)
    Replay(samples, record.layout).check("ranks", f"A paired test of {name.text}")
    return samples.columns["ranks"] >= name.k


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


def _refuse_targets(keys: np.ndarray, what: str) -> None:
    if len(keys):
        raise ValueError(
            f"The two results have different targets for {len(keys):,} {what}, such as {keys[:1].tolist()[0]!r}. "
            "Evaluate both on the same labels, and check that each id stays with its sample."
        )


def _same_samples(after: Record, before: Record) -> tuple[Samples, Samples]:
    new, old = after.samples, before.samples
    if new is None or old is None:
        raise NotKept(
            "A paired test needs each sample of both results. Construct the metrics with keep_samples=True and give "
            "update `ids`; or, for pixels and tokens, use group_by and pass cluster=."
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
    return new, old


def _same_groups(after: Record, before: Record, cluster: str) -> tuple[Grouped, Grouped]:
    both, side = (Grouped(after, cluster), Grouped(before, cluster)), after.layout.side
    _same_keys(both[0].keys, both[1].keys, f"groups of {cluster!r}")
    rows = np.concatenate([grouped.grouping.index // side for grouped in both])
    values = np.concatenate([both[0].grouping.values, -both[1].grouping.values])
    rows, gaps = coalesce(rows, values)
    owner, actual = np.divmod(rows, after.layout.cells // side)
    # How many entities were spurious is the model's doing, and weighted sums differ in their last digits.
    differs = (np.abs(gaps) > 1e-9 * both[0].sizes[owner] * after.weighted) & (actual != after.policy.ignored)
    _refuse_targets(both[0].keys[np.unique(owner[differs])], "groups")
    return both


def _mcnemar(fixed: int, broken: int, total: int, z: float) -> tuple[float, float, float, str]:
    """The exact test, and Wald's interval with one more sample changed each way."""
    changed, fewer = fixed + broken, np.arange(1, min(fixed, broken) + 1)
    logs = np.append(0, np.log((changed - fewer + 1) / fewer).cumsum()) - changed * math.log(2)
    up, down = (fixed + 1) / (total + 2), (broken + 1) / (total + 2)
    half = z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half), min(1.0, 2 * float(np.exp(logs).sum())), "mcnemar"


def _delong(after: Record, before: Record, difference: float, z: float) -> tuple[float, float, float, str]:
    influences = []
    for record in (after, before):
        replay = Replay(record.scorer.part("samples"), record.layout)
        replay.check("curves", "A paired test of auroc")
        levels = ranking.levels(curves := replay.part("curves"), 0)
        influences.append(ranking.by_position(curves, 0, levels, ranking.auroc_influence(levels)))
    error = float(np.linalg.norm(influences[0] - influences[1]))
    p_value = math.erfc(abs(difference) / error / math.sqrt(2)) if error else float(difference == 0)
    return max(-1.0, difference - z * error), min(1.0, difference + z * error), p_value, "delong"


def _resampled(
    after: Record,
    before: Record,
    name: Name,
    cluster: str | None,
    point: float,
    level: float,
    random: np.random.Generator,
) -> tuple[float, float, float, str]:
    """The interval is the bootstrap's. The p-value swaps the two models' answers, where those can be swapped."""
    count, width, span = resampling.units(after, cluster), after.layout.size, name.row.high - name.row.low
    new, old = (resampling.statistic([record], name, cluster) for record in (after, before))
    samples = np.concatenate([new(t) - old(t) for t in resampling.bootstrap(count, width, RESAMPLES, random)])
    wider = resampling.stretch(count, level)
    low, high = resampling.percentiles(np.array(point), samples, level, Score(low=-span, high=span), wider)
    if name.row.needs and name.grouping is None:  # two models' scores are on scales of their own
        extreme, method = np.abs(samples - samples.mean()) * wider, "bootstrap"
    else:
        both, method = resampling.statistic([after, before], name, cluster), "permutation"
        extreme = np.concatenate(
            [
                np.abs(
                    both(np.concatenate([swap, ~swap], dtype=np.float32))
                    - both(np.concatenate([~swap, swap], dtype=np.float32))
                )
                for swap in resampling.coin_flips(count, width, RESAMPLES, random)
            ]
        )
    p_value = (1 + np.count_nonzero(~(extreme < abs(point) - 1e-12))) / (1 + RESAMPLES)
    return float(low), float(high), float(p_value), method
