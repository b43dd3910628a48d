"""Exact AUROC and average precision, sorted and summed on the device that holds the scores.

`ranking.py` defines both. These are the same areas, written so that no shape depends on a value.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_confmat._common.devices import send
from torch_confmat._scores.averaging import Policy
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.score_table import AREAS
from torch_confmat._tallies.row_facts import Rows, actual, counted, scores, weights


def memo(rows: Rows | None, names: Iterable[Name], kind: str, policy: Policy) -> dict[Any, np.ndarray]:
    """The areas that these names need, as `Ranking` remembers them. Empty where the host has to work them out."""
    # Deterministic mode may refuse a running sum of floats.
    if rows is None or not rows.count or (rows.rules.weighted and torch.are_deterministic_algorithms_enabled()):
        return {}
    ways = {name.average == "micro" and kind != "binary" for name in names if name.row in AREAS and not name.grouping}
    try:
        columns, found = _columns(rows), {}
        for pooled in ways:
            ranked, positives, negatives = _pooled(*columns, policy) if pooled else columns
            found[pooled] = _areas(ranked, positives, negatives, kind == "binary")
    except torch.cuda.OutOfMemoryError:
        return {}
    exact = {pooled: zip(AREAS, values.cpu().numpy(), strict=True) for pooled, values in found.items()}
    return {(row, pooled): np.stack([each, np.zeros_like(each)]) for pooled in ways for row, each in exact[pooled]}


def _columns(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """A line for each class: its scores, and how much each position counts as a positive and as a negative."""
    mask, weight, truth = counted(rows), weights(rows), actual(rows)
    ranked = scores(rows).T.contiguous()
    if rows.rules.multiclass:
        positive = truth == torch.arange(len(ranked), device=ranked.device)[:, None]
        if rows.rules.from_logits:  # in float64, where confident rows do not all round to 1
            ranked = ranked.double().clamp(-1e300, 1e300)
            ranked = ranked.sub_(ranked.amax(0)).exp_()
            ranked /= ranked.sum(0)
    else:
        positive, mask, weight = truth.T == 1, mask.T, None if weight is None else weight.T
    amount = mask if weight is None else weight * mask
    return ranked.where(mask, 0), positive * amount, ~positive * amount


def _pooled(ranked: Tensor, positives: Tensor, negatives: Tensor, policy: Policy) -> tuple[Tensor, Tensor, Tensor]:
    """Joins all classes into one line of scores, leaving out those that no average holds."""
    flags = [index != policy.ignored and index not in policy.excluded for index in range(len(ranked))]
    kept = send(torch.tensor(flags, device="cpu"), ranked.device)[:, None]
    return ranked.reshape(1, -1), (positives * kept).reshape(1, -1), (negatives * kept).reshape(1, -1)


def _areas(ranked: Tensor, positives: Tensor, negatives: Tensor, binary: bool) -> Tensor:
    """AUROC and average precision of each line. A binary result also has those of its negative class, first."""
    ordered, order = (-ranked).contiguous().sort()
    above, through = (torch.searchsorted(ordered, ordered, right=right) for right in (False, True))  # each one's ties
    positives, negatives = positives.gather(1, order), negatives.gather(1, order)
    hits, alarms = (pad(each.cumsum(1), (1, 0)).double() for each in (positives, negatives))
    all_hits, all_alarms = hits[:, -1:], alarms[:, -1:]

    beaten = 1 - (alarms.gather(1, above) + alarms.gather(1, through)) / (2 * all_alarms)
    auroc = _mean(beaten, positives, all_hits)
    precision = _mean(_share(hits.gather(1, through), alarms.gather(1, through)), positives, all_hits)
    if not binary:
        return torch.stack([auroc, precision])
    from_below = _share(all_alarms - alarms.gather(1, above), all_hits - hits.gather(1, above))
    return torch.stack([auroc.expand(2), torch.cat([_mean(from_below, negatives, all_alarms), precision])])


def _share(part: Tensor, rest: Tensor) -> Tensor:
    return (part / (part + rest)).nan_to_num_(0)


def _mean(values: Tensor, amounts: Tensor, total: Tensor) -> Tensor:
    return ((values * amounts).sum(1) / total[:, 0]).clamp_(0, 1)
