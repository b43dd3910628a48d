"""The input rules. Only arguments, dtypes and shapes are read here, never values."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.batch import Batch, Rules

_FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
_NATIVE = _FLOATS | {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_UNSIGNED = frozenset({torch.uint16, torch.uint32, torch.uint64})
_USE_BINARY = "For one score per sample, use BinaryConfusionMetrics(from_logits=...)."


def check(rules: Rules, device: torch.device, preds: Any, target: Any, mask: Any, weight: Any) -> Batch:
    if mask is None and weight is None and _plain_rows(rules, device, preds, target):
        return Batch(preds, target, None, None)
    preds, target = _on_device("preds", preds, device), _on_device("target", target, device)
    if (weight is not None) != rules.weighted:
        raise ValueError(
            "This metric has weighted=True, so every batch needs `weight`. Pass ones for an unweighted batch."
            if rules.weighted
            else "`weight` was given to a metric that counts whole samples. Construct it with weighted=True."
        )
    if target.numel() == 0 and preds.numel() == 0:
        return Batch(preds, target, None, None)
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


def _plain_rows(rules: Rules, device: torch.device, preds: Any, target: Any) -> bool:
    """The commonest batch, which needs no conversion. It is also the smallest, so the full checks would show."""
    return (
        type(preds) is type(target) is Tensor
        and rules.takes_plain_rows
        and target.dtype is torch.int64
        and preds.dtype in _FLOATS
        and preds.layout is target.layout is torch.strided
        and not (preds.requires_grad or preds.is_nested)
        and target.ndim == 1
        and preds.shape == (target.numel(), rules.layout.size)
        and preds.device == target.device == device
    )


def to_tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        try:
            # Through NumPy, so that Python floats keep their precision and reversed or read-only arrays are accepted.
            array = np.asarray(value)
            value = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(
                f"{name} must be a tensor, or an array or rectangular list of numbers, but is a "
                f"{type(value).__name__} that is none of these. Take the tensor out of a model's output, stack a list "
                "of tensors, and give classes by index, not by name."
            ) from error
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError(f"{name} is a sparse or nested tensor. Pass a dense one, padded and masked if need be.")
    if value.dtype not in _NATIVE:
        if value.dtype not in _UNSIGNED:
            raise TypeError(f"{name} has dtype {value.dtype}. Convert it to a bool, integer or 16- to 64-bit float.")
        # Torch has few operations on these. A uint64 past 2^63 must stay out of range, not wrap to `ignore_index`.
        value = value.long()
        value = value.masked_fill(value < 0, torch.iinfo(torch.int64).max)
    return value.detach() if value.requires_grad else value


def send(value: Tensor, device: torch.device) -> Tensor:
    """Copies to an accelerator without waiting. A copy to the CPU must wait, or it would be read unfinished."""
    return value.to(device, non_blocking=device.type != "cpu")


def _on_device(name: str, value: Any, device: torch.device) -> Tensor:
    tensor = to_tensor(name, value)
    if tensor.device == device:
        return tensor
    if isinstance(value, Tensor):
        raise ValueError(
            f"{name} is on {tensor.device}, but the metric is on {device}. Move the metric with "
            f"metric.to('{tensor.device}'), or the batch with {name}.to('{device}')."
        )
    if tensor.dtype == torch.float64 and device.type == "mps":
        tensor = tensor.float()
    return send(tensor, device)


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
    """`wide` without a class axis of size 1, if that gives it `shape`."""
    if wide.ndim == len(shape) + 1:
        axis = _axis(rules, wide.ndim)
        if wide.shape[axis] == 1 and _without(wide.shape, axis) == shape:
            return wide.squeeze(axis)
    return wide


def _multiclass(preds: Tensor, target: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    if preds.dtype not in _FLOATS:
        if preds.shape != target.shape:
            target = _drop_unit_axis(target, preds.shape, rules)
            if preds.shape != target.shape:
                raise ValueError(
                    f"{_shapes(preds, target)}. Integer preds are labels and need the target's shape; nothing is "
                    "broadcast. Squeeze a spare axis, turn one-hot rows into labels with .argmax(1), or pass scores "
                    "as floats."
                )
        return preds, target

    classes, shape = rules.layout.size, tuple(preds.shape)

    def fits(axis: int) -> bool:
        wanted = (_without(shape, axis), (*shape[:axis], 1, *shape[axis + 1 :]))
        return axis >= 0 and shape[axis] == classes and tuple(target.shape) in wanted

    axis = _axis(rules, len(shape))
    if rules.class_dim is None and len(shape) > 2 and fits(len(shape) - 1):
        where = "could be on axis 1 or on the last axis" if fits(1) else "are on the last axis, not axis 1"
        raise ValueError(
            f"{_shapes(preds, target)}, so the {classes} classes {where}. Construct the metric with class_dim=-1 for "
            "(batch, ..., classes), or class_dim=1 for (batch, classes, ...)."
        )
    if not fits(axis):
        raise ValueError(f"{_shapes(preds, target)}. {_explain_scores(shape, tuple(target.shape), axis, classes)}")
    if target.ndim == len(shape):
        target = target.squeeze(axis)
    return (preds if axis == 1 or len(shape) == 1 else preds.movedim(axis, 1)), target


def _explain_scores(preds: tuple[int, ...], target: tuple[int, ...], axis: int, classes: int) -> str:
    if len(preds) > 1 and preds[axis] == 1:
        return f"That is one score per position, and {classes} classes need {classes}. {_USE_BINARY}"
    if preds == target and len(preds) > 1 and classes in (preds[axis], preds[-1]):
        return (
            "That looks like a one-hot or soft target. Pass class indices, such as "
            f"target.argmax({axis if preds[axis] == classes else -1}); for several true labels per sample, use "
            "MultilabelConfusionMetrics."
        )
    if preds == target:
        return f"Float preds are scores and need a class axis. If they are labels, pass preds.long(). {_USE_BINARY}"
    if preds and len(preds) == len(target) + 1 and _without(preds, axis) == target:
        return f"Axis {axis} holds {preds[axis]} scores, but the metric has {classes} classes. Check num_classes."
    return f"Scores need the target's shape plus an axis of size {classes} at class_dim; nothing is broadcast."


def _decisions(preds: Tensor, target: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    if preds.dtype in _FLOATS and rules.from_logits is None:
        raise ValueError(
            "Float preds could be logits or probabilities, and their values cannot tell which. Construct the metric "
            "with from_logits=True or from_logits=False."
        )
    if rules.layout.kind == "binary":
        preds = _drop_unit_axis(preds, target.shape, rules)
        target = _drop_unit_axis(target, preds.shape, rules)
    if preds.shape != target.shape:
        raise ValueError(
            f"{_shapes(preds, target)}. They need the same shape, with a 0 or 1 in target for each score; nothing is "
            "broadcast. For a score per class and a class index as target, use ConfusionMetrics."
        )
    if rules.layout.kind == "binary":
        return preds, target

    labels = rules.layout.size
    if rules.class_dim is None and preds.ndim > 2 and preds.shape[-1] == labels != 1:
        raise ValueError(
            f"{_shapes(preds, target)}, so the {labels} labels may be on the last axis. Construct the metric with "
            "class_dim=-1 for (batch, ..., labels), or class_dim=1 for (batch, labels, ...)."
        )
    axis = _axis(rules, preds.ndim)
    if preds.ndim < 2 or preds.shape[axis] != labels:
        raise ValueError(
            f"{_shapes(preds, target)}, but the metric needs (batch, {labels}, ...). Check num_labels and class_dim."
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
