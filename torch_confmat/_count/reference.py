"""The reference back end: plain torch, on any device. It defines what is invalid.

No shape here depends on a value, so nothing waits for the device. That rules out `torch.bincount` and boolean indexing,
which both read back from CUDA. Each operation is a launch, so one `bucketize` stands for all the tests of a tensor: it
says which zone a value is in, and puts NaN past the last edge. A table then gives the verdict on each pair of zones.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common import devices, layout
from torch_confmat._common.layout import FIRST_CELL, SKIPPED
from torch_confmat._count import scatter
from torch_confmat._inputs.batch import HIGHEST_PROBABILITY, LOWEST_PROBABILITY, Batch, Rules, at_least_float32

_VALID = np.iinfo(np.int64).max


class Zones(NamedTuple):
    """Zone i holds the values above edge i - 1, up to and including edge i."""

    edges: tuple[float, ...]
    verdicts: tuple[int, ...]

    def of(self, values: Tensor, rules: Rules, narrow: bool = False) -> Tensor:
        if values.dtype == torch.bfloat16 and values.device.type not in ("cpu", "cuda"):  # MPS cannot search these
            values = values.float()
        edges = rules.constant(self.edges, values.device, lambda: self.edges, values.dtype)
        return torch.bucketize(values.contiguous(), edges, out_int32=narrow)


_TOP_SCORE = Zones((-math.inf, math.inf), (layout.NO_SCORE, _VALID, layout.NAN_SCORE))
_LOGIT = Zones((math.inf,), (_VALID, layout.NAN_SCORE))


def _probability(dtype: torch.dtype) -> Zones:
    kind = np.float64 if dtype == torch.float64 else np.float32
    edges = float(np.nextafter(kind(LOWEST_PROBABILITY), kind(-1))), HIGHEST_PROBABILITY, math.inf
    return Zones(edges, (layout.BAD_PROBABILITY, _VALID, layout.BAD_PROBABILITY, layout.NAN_SCORE))


def _target(rules: Rules, zone_per_class: bool = False) -> Zones:
    side, ignore = rules.layout.side, rules.ignore_index
    edges = {*range(-1, side)} if zone_per_class else {-1, side - 1}
    ordered = sorted(edges if ignore is None else edges | {ignore - 1, ignore})
    verdicts = (SKIPPED if edge == ignore else _VALID if 0 <= edge < side else layout.BAD_TARGET for edge in ordered)
    return Zones(tuple(ordered), (*verdicts, layout.BAD_TARGET))


def locate(batch: Batch, rules: Rules) -> Tensor:
    """The slot of every position, flat. Of several faults at one position, the one with the lowest slot is tallied."""
    target, whole, device = batch.target, None, batch.target.device
    if target.is_floating_point():
        target = at_least_float32(target)
        whole = target == target.floor()
        target = target.clamp(-(2.0**62), 2.0**62)
    target = target.long()
    predicted, checked, zones = _predict(batch.preds, rules)
    rows = _target(rules)
    verdicts = rules.constant((rows, zones), device, lambda: np.minimum.outer(rows.verdicts, zones.verdicts))

    slots = torch.add(predicted, target, alpha=rules.layout.side).contiguous()
    if rules.layout.matrices == 1:
        slots += FIRST_CELL
    else:
        slots += along_labels(rules.constant("labels", device, lambda: range(FIRST_CELL, rules.slots, 4)), slots)
    # `clamp` returns `max` when `min > max`, so an invalid position gets its fault's slot.
    first = rules.constant("first", device, lambda: FIRST_CELL)
    slots = torch.clamp(slots, first, verdicts[rows.of(target, rules), zones.of(checked, rules)])
    if whole is not None:
        slots.masked_fill_(~whole, layout.FRACTIONAL_TARGET)
    if batch.weight is not None:
        refuse_bad_weights(slots, batch.weight)
    if batch.mask is not None:
        slots *= batch.mask  # SKIPPED is 0
    return slots.reshape(-1)


def accumulate(batch: Batch, rules: Rules, table: Tensor) -> None:
    classes = rules.layout.size
    unusual = batch.target.is_floating_point() or rules.weighted or rules.multiclass_probabilities
    plain = batch.has_class_axis and table.ndim == 1 and not unusual and not devices.is_mps(table.device)
    if plain and scatter.fits_lanes(3 * (classes + 4) * classes, batch.target.numel()):
        _accumulate_pixels(batch, rules, table)
    else:
        add_slots(table, locate(batch, rules), batch.weight, rules)


def _accumulate_pixels(batch: Batch, rules: Rules, table: Tensor) -> None:
    """Counts each (zone of the top score, zone of the target, argmax), and only then looks up their slots.

    A large batch is limited by the bytes that it moves, and this moves about three quarters of those of `locate`.
    """
    classes, rows = rules.layout.size, _target(rules, zone_per_class=True)

    def slots() -> np.ndarray:
        verdicts = np.minimum.outer(_TOP_SCORE.verdicts, rows.verdicts)[..., None]
        cells = FIRST_CELL + np.clip([*rows.edges, 0], 0, classes)[:, None] * classes + np.arange(classes)
        return np.minimum(verdicts, cells).ravel()

    top, predicted = batch.preds.max(1)
    zones = torch.empty_like(top, dtype=torch.uint8 if 3 * len(rows.verdicts) < 256 else torch.int16)
    of_target, of_top = rows.of(batch.target.long(), rules, True), _TOP_SCORE.of(top, rules, True)
    torch.add(of_target, of_top, alpha=len(rows.verdicts), out=zones)
    if batch.mask is not None:
        zones.masked_fill_(~batch.mask, 3 * len(rows.verdicts))
    lookup = rules.constant("pixels", table.device, lambda: np.append(slots(), [SKIPPED] * classes))
    sums = scatter.sum_in_lanes(len(lookup), predicted.add_(zones, alpha=classes).reshape(-1), None)
    table.scatter_add_(0, lookup, sums.long())


def add_slots(table: Tensor, slots: Tensor, weight: Tensor | None, rules: Rules) -> None:
    """Adds each position to its slot: in one table, or in a table for each row of the batch."""
    each = rules.one(table.device) if weight is None else amounts(slots, weight)
    if table.ndim == 2:
        starts = torch.arange(0, table.numel(), rules.slots, device=table.device)
        table, slots = table.view(-1), slots.view(len(table), -1) + starts[:, None]
    scatter.add(table, slots, each)


def amounts(slots: Tensor, weight: Tensor) -> Tensor:
    """What each position adds to its slot: its weight to a cell, but one to a fault's tally."""
    return weight.reshape(-1).double().masked_fill(slots < FIRST_CELL, 1.0)


def refuse_bad_weights(slots: Tensor, weight: Tensor) -> None:
    slots.masked_fill_((slots >= FIRST_CELL) & ~((weight >= 0) & weight.isfinite()), layout.BAD_WEIGHT)


def _predict(preds: Tensor, rules: Rules) -> tuple[Tensor, Tensor, Zones]:
    """The predicted classes, then the values that say whether they are valid, and those values' zones."""
    if not preds.is_floating_point():
        labels = preds.long()
        return labels, labels, Zones((-1, rules.layout.side - 1), (layout.BAD_LABEL, _VALID, layout.BAD_LABEL))
    if rules.multiclass:
        top, labels = preds.max(1)  # NaN wins, and so does the first of equal maxima
        if not rules.multiclass_probabilities:
            return labels, top, _TOP_SCORE
        return labels, (extreme := farthest_from_half(preds)), _probability(extreme.dtype)
    preds = at_least_float32(preds)
    positive = preds > along_labels(rules.cuts_for(preds), preds)
    return positive, preds, _LOGIT if rules.from_logits else _probability(preds.dtype)


def farthest_from_half(scores: Tensor) -> Tensor:
    """Picks each position's score that is least like a probability."""
    lowest, highest = (at_least_float32(end) for end in scores.aminmax(dim=1))
    return torch.where(lowest + highest < 1, lowest, highest)


def along_labels(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 2))


def faults_among(slots: Tensor) -> list[int]:
    """How many positions have each kind of fault. On a device this waits."""
    return slots[slots < FIRST_CELL].bincount(minlength=FIRST_CELL)[1:].tolist()
