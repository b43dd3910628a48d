"""The input rules. Only arguments, dtypes and shapes decide what a batch means, never values."""

from typing import Any

import torch
from torch import Tensor

from torch_confmat._common import devices
from torch_confmat._common.devices import send
from torch_confmat._common.layout import NO_CLASS
from torch_confmat._inputs.batch import Batch, Rules, at_least_float32
from torch_confmat._inputs.names_to_indices import as_numbers
from torch_confmat._inputs.tensors import FLOATS, on_device, to_tensor

SWAPPED = "Predictions come first, as in update(preds, target). Check that the two are not swapped."
_USE_BINARY = "For one score per sample, use BinaryConfusionMetrics(from_logits=...)."


def check(rules: Rules, device: torch.device, preds: Any, target: Any, mask: Any, weight: Any) -> Batch:
    if type(preds) is not Tensor or type(target) is not Tensor:
        preds, target = as_numbers(preds, target, rules)
    metric_may_move = not isinstance(preds, Tensor)  # preds that are a tensor are where the metric should be
    preds, target = on_device("preds", preds, device), on_device("target", target, device, metric_may_move)
    if (weight is not None) != rules.weighted:
        raise ValueError(
            "This metric has weighted=True, so every batch needs `weight`. Pass ones for an unweighted batch."
            if rules.weighted
            else "`weight` was given to a metric that counts whole samples. Construct it with weighted=True."
        )
    if target.numel() == 0 and preds.numel() == 0:
        return Batch(preds, target, None, None)
    _refuse_scores_as_target(preds, target, rules)
    if rules.soft_targets:
        preds, target = _hardened(preds, target, rules)
    given = target.shape
    if rules.multiclass:
        preds, target = _multiclass(preds, target, rules)
    else:
        preds, target = _decisions(preds, target, rules)
    if target.ndim == 0:
        preds, target = preds[None], target[None]
    if mask is not None:
        mask = to_tensor("mask", mask)
        if mask.dtype != torch.bool:
            raise TypeError(f"mask must be bool, True where a sample counts, but is {mask.dtype}. Pass mask.bool().")
        # `real_rows` gives a lone True where it cannot know the length of the batch.
        mask = _spread("mask", send(mask if mask.ndim else mask.expand(len(target)), device), target, given, rules)
    if weight is not None:
        weight = _spread("weight", send(to_tensor("weight", weight), device), target, given, rules)
    return Batch(preds, target, mask, weight)


def _refuse_scores_as_target(preds: Tensor, target: Tensor, rules: Rules) -> None:
    """Raises if the target has a float for each class, and preds has no class axis."""
    if target.dtype not in FLOATS or target.ndim < 2 or rules.layout.kind == "multilabel":
        return
    if rules.soft_targets and rules.multiclass and preds.dtype not in FLOATS:  # labels against soft targets
        return
    if any(_fits(target, preds, axis, rules.layout.side) for axis in range(1, target.ndim)):
        soft = " If the target is one-hot or soft, pass its argmax." * (preds.dtype not in FLOATS)
        raise ValueError(f"{SWAPPED} Here {_shapes(preds, target)}, which has a float for each class.{soft}")


def _swapped(answers: Tensor) -> Tensor:
    """Swaps the labels 0 and 1. Other values stay, to be ignored or refused."""
    if answers.dtype == torch.bool:
        return ~answers
    return torch.where((answers == 0) | (answers == 1), 1 - answers, answers)


def _shapes(preds: Tensor, target: Tensor) -> str:
    return f"preds has shape {tuple(preds.shape)} and target {tuple(target.shape)}"


def _axis(rules: Rules, ndim: int) -> int:
    if rules.class_dim is None:
        return min(1, ndim - 1)
    if not -ndim <= rules.class_dim < ndim:
        raise ValueError(f"class_dim={rules.class_dim}, but the batch has only {ndim} axes. Set it to the class axis.")
    return rules.class_dim % ndim


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def _drop_unit_axis(wide: Tensor, shape: tuple[int, ...], rules: Rules) -> Tensor:
    """Drops a class axis of size 1 from `wide`, if that gives it `shape`."""
    if wide.ndim == len(shape) + 1:
        axis = _axis(rules, wide.ndim)
        if wide.shape[axis] == 1 and _without(wide.shape, axis) == shape:
            return wide.squeeze(axis)
    return wide


def _hardened(preds: Tensor, target: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """One-hot and soft targets as labels, and integer preds of their shape too. Labels stay as they are."""
    head = rules.layout.kind == "binary" and target.ndim > 1 and target.shape[_axis(rules, target.ndim)] == 2
    if head and rules.class_dim is None and target.shape == preds.shape:
        raise ValueError(
            f"{_shapes(preds, target)}, which could be two positions or a head of two classes. For a head, construct "
            "the metric with class_dim=1; for positions, flatten both."
        )
    if not (rules.multiclass or (head and target.shape == preds.shape)):
        # Each value is a yes or no of its own. What is no share stays, to be ignored or refused.
        if target.dtype not in FLOATS:
            return preds, target
        return preds, torch.where((target >= 0) & (target <= 1), (target > 0.5).to(target.dtype), target)
    one_hot_preds = preds.dtype not in FLOATS and preds.shape == target.shape
    if target.ndim < 2 or target.ndim != preds.ndim + (preds.dtype not in FLOATS and not one_hot_preds):
        return preds, target
    axis = _axis(rules, target.ndim)
    if rules.class_dim is None and target.shape[axis] != rules.layout.side:
        axis = -1  # so that the check of the scores asks for class_dim
    if target.shape[axis] != rules.layout.side:
        return preds, target
    return _largest(preds, axis, None) if one_hot_preds else preds, _largest(target, axis, rules.ignore_index)


def _largest(rows: Tensor, axis: int, ignore: int | None) -> Tensor:
    """NO_CLASS where there is none, and where integers are not one-hot."""
    top, hard = (rows.byte() if rows.dtype == torch.bool else rows).max(axis)
    hard = hard.masked_fill(~(top > 0) if rows.dtype in FLOATS else (top != 1) | (rows.sum(axis) != 1), NO_CLASS)
    if ignore is None or 0 <= ignore <= 1:
        return hard
    return hard.masked_fill((at_least_float32(top) if top.dtype in FLOATS else top.long()) == ignore, ignore)


def _multiclass(preds: Tensor, target: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    if preds.dtype in FLOATS and preds.ndim > 3 and preds.shape[1] == 1 and rules.class_dim in (None, 1):
        # Images of one channel cannot be scores. MONAI holds its labels so.
        preds = at_least_float32(preds)
        preds = torch.where(preds == preds.floor(), preds.clamp(-(2.0**60), 2.0**60), NO_CLASS).long()
    if preds.dtype not in FLOATS:
        if preds.shape != target.shape:
            target = _drop_unit_axis(target, preds.shape, rules)
            preds = _drop_unit_axis(preds, target.shape, rules)
            if preds.shape != target.shape:
                raise ValueError(
                    f"{_shapes(preds, target)}. {_colours(target)}Integer preds are labels and need the target's "
                    "shape; nothing is broadcast. Squeeze a spare axis, turn one-hot rows into labels with .argmax(1), "
                    "or pass scores "
                    "as floats."
                )
        return preds, target

    shape, axis = tuple(preds.shape), _class_axis(preds, target, rules)
    if axis is None:
        cause = _explain_scores(shape, tuple(target.shape), _axis(rules, len(shape)), rules.layout.size)
        raise ValueError(f"{_shapes(preds, target)}. {_colours(target) or cause}".strip())
    if target.ndim == len(shape):
        target = target.squeeze(axis)
    return (preds if axis == 1 or len(shape) == 1 else preds.movedim(axis, 1)), target


def _colours(target: Tensor) -> str:
    """Gives advice for an error if the target looks like an RGB mask. This may wait for the device."""
    channels = target.ndim == 4 and not {3, 4}.isdisjoint((target.shape[1], target.shape[-1]))
    if channels and not target.is_meta and target.max() > 1:
        return "target looks like an RGB mask. Map each colour to its class's index, in a mask of one channel. "
    return ""


def _explain_scores(preds: tuple[int, ...], target: tuple[int, ...], axis: int, classes: int) -> str:
    if len(preds) > 1 and preds[axis] == 1:
        found = f"That is one score per position, and {classes} classes need {classes}."
        return f"{found} If they are labels, pass preds.long(). {_USE_BINARY if classes == 2 else ''}".strip()
    if preds == target and len(preds) > 1 and classes in (preds[axis], preds[-1]):
        return (
            "That looks like a one-hot or soft target. Construct the metric with soft_targets='argmax', or pass "
            f"target.argmax({axis if preds[axis] == classes else -1}); for several true labels per sample, use "
            "MultilabelConfusionMetrics."
        )
    if preds == target:
        found = "Float preds are scores and need a class axis. If they are labels, pass preds.long()."
        return f"{found} {_USE_BINARY}" if classes == 2 else found
    if preds and len(preds) == len(target) + 1 and _without(preds, axis) == target:
        return f"Axis {axis} holds {preds[axis]} scores, but the metric has {classes} classes. Check num_classes."
    return f"Scores need the target's shape plus an axis of size {classes} at class_dim; nothing is broadcast."


def _fits(preds: Tensor, target: Tensor, axis: int, classes: int) -> bool:
    """Whether `preds` is the target's shape with the classes at `axis`, where the target may keep an axis of 1."""
    shape = tuple(preds.shape)
    wanted = (_without(shape, axis), (*shape[:axis], 1, *shape[axis + 1 :]))
    return axis >= 0 and shape[axis] == classes and tuple(target.shape) in wanted


def _class_axis(preds: Tensor, target: Tensor, rules: Rules) -> int | None:
    classes = rules.layout.side
    if rules.class_dim is None and preds.ndim > 2 and _fits(preds, target, preds.ndim - 1, classes):
        both = _fits(preds, target, 1, classes)
        where = "could be on axis 1 or on the last axis" if both else "are on the last axis, not axis 1"
        raise ValueError(
            f"{_shapes(preds, target)}, so the {classes} classes {where}. Construct the metric with class_dim=-1 for "
            "(batch, ..., classes), or class_dim=1 for (batch, classes, ...)."
        )
    axis = _axis(rules, preds.ndim)
    return axis if _fits(preds, target, axis, classes) else None


def _one_score(preds: Tensor, target: Tensor, rules: Rules) -> Tensor:
    """The positive class's logit or probability, from a head of two classes. Other scores stay as they are."""
    if preds.dtype not in FLOATS or preds.shape == target.shape or preds.ndim < 2:
        return preds
    axis = _class_axis(preds, target, rules)
    if axis is None:
        return preds
    if rules.raw_scores:
        raise ValueError(
            f"{_shapes(preds, target)}, which is a head of two. With raw_scores=True, pass the one score that the "
            "threshold is for, such as the positive class's or the difference of the two."
        )
    columns = at_least_float32(preds).unbind(axis)
    negative, positive = columns[::-1] if rules.zero_is_positive else columns
    # Times zero, so that a NaN in either column is seen.
    return positive - negative if rules.from_logits else positive + 0 * negative


def _decisions(preds: Tensor, target: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    if preds.dtype in FLOATS and rules.from_logits is None:
        raise ValueError(
            "Float preds could be logits or probabilities, and their values cannot tell which. Construct the metric "
            "with from_logits=True or from_logits=False. For distances, margins and the like, pass raw_scores=True."
        )
    if rules.raw_scores and preds.dtype not in FLOATS and preds.dtype is not torch.bool:  # such as a count of bits
        preds = preds.float() if devices.is_mps(preds.device) else preds.double()
    if rules.layout.kind == "binary":
        preds = _drop_unit_axis(_one_score(preds, target, rules), target.shape, rules)
        target = _drop_unit_axis(target, preds.shape, rules)
    if preds.shape != target.shape:
        raise ValueError(
            f"{_shapes(preds, target)}. They need the same shape, with a 0 or 1 in target for each score; nothing is "
            "broadcast. For a score per class and a class index as target, use ConfusionMetrics."
        )
    if rules.zero_is_positive:
        return preds if preds.dtype in FLOATS else _swapped(preds), _swapped(target)
    if rules.layout.kind == "binary":
        return preds, target

    size = rules.layout.size
    if rules.class_dim is None and preds.ndim > 2 and preds.shape[-1] == size != 1:
        raise ValueError(
            f"{_shapes(preds, target)}, so the {size} labels may be on the last axis. Construct the metric with "
            "class_dim=-1 for (batch, ..., labels), or class_dim=1 for (batch, labels, ...)."
        )
    axis = _axis(rules, preds.ndim)
    if preds.ndim < 2 or preds.shape[axis] != size:
        raise ValueError(
            f"{_shapes(preds, target)}, but the metric needs (batch, {size}, ...). Check num_labels and class_dim."
        )
    return (preds, target) if axis == 1 else (preds.movedim(axis, 1), target.movedim(axis, 1))


def _spread(name: str, values: Tensor, target: Tensor, given: tuple[int, ...], rules: Rules) -> Tensor:
    """A view with the checked target's shape, from one value per row or per position."""
    shape, rows = tuple(values.shape), len(target)
    if shape in ((rows,), (rows, 1)):
        return values.reshape(rows, *[1] * (target.ndim - 1)).expand(target.shape)
    if rules.layout.kind == "multilabel":
        axis = _axis(rules, target.ndim)
        if shape in (given, (*given[:axis], 1, *given[axis + 1 :])):
            return values.movedim(axis, 1).expand(target.shape)
        if shape == _without(given, axis):
            return values.unsqueeze(1).expand(target.shape)
    elif shape in (given, target.shape) or (target.ndim > 1 and shape == _without(given, 1) and given[1] == 1):
        return values.reshape(target.shape)
    raise ValueError(
        f"{name} has shape {shape}, but needs one value per row, ({rows},), or per position, {tuple(given)}. If the "
        "batch was flattened or filtered, pass it unflattened and let mask or ignore_index do the filtering."
    )
