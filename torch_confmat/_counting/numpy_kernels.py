"""The `bincount` back end's shortcut for valid batches on the CPU, where NumPy's loops are far quicker than torch's."""

import numpy as np
from torch import Tensor

from torch_confmat._counting.batch import Batch, Rules, at_least_float32
from torch_confmat._counting.layout import FIRST_CELL

# A part is read several times, so it has to stay in the cache.
PART_POSITIONS = 1 << 15
PART_SCORES = 1 << 19


def locate(batch: Batch, rules: Rules) -> np.ndarray | None:
    """The slot of every position, or None if a counted one is invalid."""
    side = rules.layout.side
    predicted, valid = _predict(batch, rules)
    given = at_least_float32(batch.target).numpy()
    if given.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            target = given.astype(np.int64)
        whole = target == given
        valid &= whole
    else:
        target, whole = given.astype(np.int64, copy=False), None
    valid &= target.view(np.uint64) < side

    counted = None if batch.mask is None else batch.mask.numpy()
    if rules.ignore_index is not None:
        wanted = target != rules.ignore_index
        if whole is not None:
            wanted |= ~whole
        counted = wanted if counted is None else counted & wanted
    if counted is not None:
        valid |= ~counted
    if np.count_nonzero(valid) < valid.size:
        return None

    slots = target * side
    slots += predicted
    if rules.layout.matrices > 1:
        slots += _along_labels(np.arange(FIRST_CELL, rules.slots, 4), slots)
    else:
        slots += FIRST_CELL
    if counted is not None:
        slots *= counted  # SKIPPED is 0
    return slots.reshape(-1)


def accumulate(batch: Batch, rules: Rules, table: np.ndarray) -> bool:
    slots = locate(batch, rules)
    if slots is not None:
        np.add.at(table, slots, 1)
    return slots is not None


def _predict(batch: Batch, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Each position's predicted class, and whether that prediction is valid."""
    if batch.has_class_axis:
        return _argmax(batch.preds)
    preds = at_least_float32(batch.preds).numpy()
    if preds.dtype.kind != "f":
        labels = preds.astype(np.int64, copy=False)
        return labels, labels.view(np.uint64) < rules.layout.side
    cuts = _along_labels(rules.cuts64 if preds.dtype == np.float64 else rules.cuts32, preds)
    return preds > cuts, (preds == preds if rules.from_logits else (preds >= 0) & (preds <= 1))


def _argmax(tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    scores = at_least_float32(tensor).numpy()
    classes = scores.shape[1]
    if scores.ndim == 2 or scores.strides[1] == scores.itemsize:
        rows = scores if scores.ndim == 2 else np.moveaxis(scores, 1, -1).reshape(-1, classes)
        labels = rows.argmax(1)  # finds NaN first
        shape = scores.shape[:1] + scores.shape[2:]
        return labels.reshape(shape), (rows[np.arange(len(rows)), labels] > -np.inf).reshape(shape)
    # Across planes argmax does not vectorise, but max does. The highest rank among the maxima is the first of them.
    top = scores.max(1, keepdims=True)
    ranks = _along_labels(np.arange(classes, 0, -1, dtype=np.min_scalar_type(classes)), scores)
    return classes - ((scores == top).view(np.uint8) * ranks).max(1), top[:, 0] > -np.inf


def _along_labels(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *[1] * (like.ndim - 2))
