"""Signs in an epoch's first batch that its arguments say the wrong thing. They warn, and never change the counts."""

import torch
from torch import Tensor

from torch_confmat._counting.arrays import FLOATS
from torch_confmat._counting.batch import HIGHEST_PROBABILITY, LOWEST_PROBABILITY, Batch, Rules

ONE_HOT = (
    "preds and target both look like one-hot rows, but integers are labels, so each 0 and 1 is counted as a sample of "
    "class 0 or 1. Pass preds.argmax(1) and target.argmax(1); for several true labels per sample, use "
    "MultilabelConfusionMetrics."
)
PROBABILITIES = (
    "preds look like probabilities, but from_logits=True, so they are counted as logits. If they have been through a "
    "sigmoid or a softmax, pass from_logits=False."
)
INDICES_OR_NAMES = (
    "Integer labels are taken as indices into class_names, but those names are the same integers in another order. If "
    "the labels are names, pass them as strings. If they are indices, give class_names as a mapping, such as "
    "class_to_idx or dict(enumerate(names))."
)


def about(batch: Batch, rules: Rules) -> dict[str, Tensor]:
    """For each warning that the batch's form allows, whether it is due. That stays on the device until it is read."""
    if batch.preds.dtype in FLOATS:
        return {PROBABILITIES: _look_like_probabilities(batch.preds, rules)} if rules.from_logits else {}
    shape, side = batch.target.shape, rules.layout.side
    axes = [axis for axis in (1, -1) if len(shape) > 1 and shape[axis] == side]
    if rules.layout.kind == "multilabel" or not axes or shape.numel() < 2 * side + 4:
        return {}
    each = [_look_one_hot(batch.preds, axis) & _look_one_hot(batch.target, axis) for axis in axes]
    return {ONE_HOT: torch.stack(each).any()}


def _look_one_hot(labels: Tensor, axis: int) -> Tensor:
    corner = labels.movedim(axis, -1)[(slice(64), *[slice(8)] * (labels.ndim - 2))]
    return ((corner == 1).sum(-1) == 1).all() & ((corner == 0) | (corner == 1)).all()


def _look_like_probabilities(scores: Tensor, rules: Rules) -> Tensor:
    """An untrained network's logits may lie within [0, 1] too, but they neither sum to 1 nor pile up at its ends."""
    spread = [slice(None, None, max(1, length // (1024 if scores.ndim < 3 else 16))) for length in scores.shape]
    if rules.multiclass:
        spread[:2] = slice(16), slice(None)
    sample = scores[tuple(spread)].float()
    low, high = sample.aminmax()
    within = (low >= LOWEST_PROBABILITY) & (high <= HIGHEST_PROBABILITY)
    if rules.multiclass:
        enough = sample.numel() >= 4 * rules.layout.size
        return within & ((sample.sum(1) - 1).abs() < 0.02).all() & ((sample > 0) & (sample < 1)).any() & enough
    piled = ((sample - 0.5).abs() > 0.45).sum() >= max(6, sample.numel() // 4)
    spanning = (low < 0.1) & (high > 0.9) & (sample.numel() >= 64)
    return within & (high > 0.5) & (piled | spanning)
