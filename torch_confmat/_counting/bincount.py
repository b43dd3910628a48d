"""The reference back end: plain torch, on any device.

No shape here depends on a value, so nothing waits for the device. That rules out `torch.bincount` itself and boolean
indexing, which both read back from CUDA.
"""

import torch
from torch import Tensor

from torch_confmat._counting import layout
from torch_confmat._counting.batch import Batch, Rules, at_least_float32
from torch_confmat._counting.layout import FIRST_CELL, SKIPPED

Faults = list[tuple[Tensor, int]]


def locate(batch: Batch, rules: Rules) -> Tensor:
    """The slot of every position, flat. Of several faults at one position, the last one listed is tallied."""
    side = rules.layout.side
    predicted, faults = _predict(batch, rules)
    target, whole = batch.target, None
    if target.is_floating_point():
        target = at_least_float32(target)
        whole = target == target.floor()
        target = target.clamp(-(2.0**62), 2.0**62)
    target = target.long()
    faults.append(((target < 0) | (target >= side), layout.BAD_TARGET))
    if rules.ignore_index is not None:
        faults.append((target == rules.ignore_index, SKIPPED))
    if whole is not None:
        faults.append((~whole, layout.FRACTIONAL_TARGET))
    if batch.mask is not None:
        faults.append((~batch.mask, SKIPPED))
    if batch.weight is not None:
        faults.insert(0, (bad_weights(batch.weight), layout.BAD_WEIGHT))

    slots = torch.add(predicted, target, alpha=side).add_(FIRST_CELL)
    if rules.layout.matrices > 1:
        slots += _along_labels(torch.arange(0, rules.layout.cells, 4, device=slots.device), slots)
    for found, slot in faults:
        slots.masked_fill_(found, slot)
    return slots.reshape(-1)


def accumulate(batch: Batch, rules: Rules, table: Tensor) -> None:
    scatter(table, locate(batch, rules), batch.weight)


def scatter(table: Tensor, slots: Tensor, weight: Tensor | None) -> None:
    table.scatter_add_(0, slots, table.new_ones(()).expand(slots.shape) if weight is None else amounts(slots, weight))


def amounts(slots: Tensor, weight: Tensor) -> Tensor:
    """What each position adds to its slot: its weight to a cell, but one to a fault's tally."""
    return weight.reshape(-1).double().masked_fill(slots < FIRST_CELL, 1.0)


def bad_weights(weight: Tensor) -> Tensor:
    return ~((weight >= 0) & weight.isfinite())


def _predict(batch: Batch, rules: Rules) -> tuple[Tensor, Faults]:
    preds = batch.preds
    if not preds.is_floating_point():
        labels = preds.long()
        return labels, [((labels < 0) | (labels >= rules.layout.side), layout.BAD_LABEL)]
    if rules.multiclass:
        top, labels = preds.max(1)  # NaN wins, and so does the first of equal maxima
        return labels, [(top.isneginf(), layout.NO_SCORE), (top.isnan(), layout.NAN_SCORE)]
    preds = at_least_float32(preds)
    faults = [(preds.isnan(), layout.NAN_SCORE)]
    if not rules.from_logits:
        faults.append(((preds < 0) | (preds > 1), layout.BAD_PROBABILITY))
    return (preds > _along_labels(rules.cuts_for(preds), preds)).long(), faults


def _along_labels(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 2))
