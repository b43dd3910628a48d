"""A batch as torchmetrics reads it, in the form that a count takes."""

from typing import Any

import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL, NAN_SCORE, NO_CLASS, NO_SCORE, SKIPPED, Layout
from torch_confmat._count import fault_messages, reference
from torch_confmat._fuse.translation import Counting
from torch_confmat._inputs import check
from torch_confmat._inputs.batch import Rules
from torch_confmat._inputs.tensors import FLOATS, to_tensor
from torch_confmat._metric.state import State

_ASK = (
    "Float preds could be logits or probabilities, and their values cannot tell which. Pass "
    "fuse(..., from_logits=True) or fuse(..., from_logits=False)."
)


def as_counted(counting: Counting, state: State, preds: Any, target: Any) -> tuple[Tensor, Tensor]:
    """`state` is the one that is to take the batch."""
    if type(preds) is not Tensor or type(target) is not Tensor:
        preds, target = to_tensor("preds", preds), to_tensor("target", target)
    if preds.dtype in FLOATS:
        if counting.task == "multiclass" and preds.shape == target.shape:  # labels, though they are floats
            _refuse_scores_beside_one_hot(counting, preds)
            preds = whole_floats_as_labels(preds)
        elif counting.from_logits is None and preds.numel() and _must_know_scores(counting, state):
            raise ValueError(_ASK)
    return preds, target


def whole_floats_as_labels(preds: Tensor) -> Tensor:
    return preds.long().where(preds == preds.floor(), NO_CLASS) if preds.is_floating_point() else preds


def _refuse_scores_beside_one_hot(counting: Counting, preds: Tensor) -> None:
    has_class_axis = preds.ndim > 1 and preds.shape[1] == counting.size
    if has_class_axis and preds.is_cpu and not torch.equal(preds.nan_to_num(), preds.nan_to_num().floor()):
        raise ValueError(
            f"preds holds scores, and target has their shape, {tuple(preds.shape)}, so it looks one-hot. A multiclass "
            "metric takes class indices. Pass target.argmax(1)."
        )


def _must_know_scores(counting: Counting, state: State) -> bool:
    return counting.task != "multiclass" or (not counting.by_whole_rows and state.rules.from_logits is not None)


def rules_of_positions(counting: Counting) -> Rules:
    """For the batches of an exact match, before they become whole rows."""
    layout = Layout(counting.task, counting.size)
    if counting.task == "multiclass":
        return Rules(layout, counting.ignore_index, 1)
    return Rules(layout, counting.ignore_index, 1, False, counting.from_logits, (counting.threshold or 0.0,))


def whole_rows(rules: Rules, state: State, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """For an exact match: whether each row is right at all its positions, or for all its labels, against a 1."""
    if state.on_host:
        preds, target = preds.cpu(), target.cpu()
    batch = check.check(rules, state.device, preds, target, None, None)
    if not batch.target.numel():
        return batch.target.long().flatten(), batch.target.long().flatten()
    slots = reference.locate(batch, rules).view(batch.target.shape)
    overflowed = (slots == NAN_SCORE) | (slots == NO_SCORE)
    invalid = (slots > SKIPPED) & (slots < FIRST_CELL) & ~overflowed
    if slots.is_cpu and state.settings.on_invalid == "raise" and invalid.any():
        raise ValueError(fault_messages.explain(batch, rules, reference.faults_among(slots)))
    cells, side = slots - FIRST_CELL, rules.layout.side
    wrong = (cells >= 0) & (cells // side % side != cells % side)

    def in_row(flags: Tensor) -> Tensor:
        return (flags.reshape(len(flags), -1) if rules.multiclass else flags).any(1)

    # A row with a fault gets a score or a target that the count takes for invalid too.
    return (~in_row(wrong)).float().masked_fill(in_row(overflowed), torch.nan), 1 + in_row(invalid).long()
