"""The `numba` back end: lays a part of a batch out as flat arrays for the compiled loops."""

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting import numba_loops, numpy_kernels
from torch_confmat._counting.batch import Batch, Rules, at_least_float32

# The loops block for the cache themselves. Parts only bound the scratch memory and share the work among threads.
PART_POSITIONS = 1 << 18
PART_SCORES = 1 << 23

# Scores are read as integers, so one loop serves every float dtype: the view, and the bits of infinity.
_BITS: dict[torch.dtype, tuple[torch.dtype, int]] = {
    torch.float16: (torch.int16, 0x7C00),
    torch.bfloat16: (torch.int16, 0x7F80),
    torch.float32: (torch.int32, 0x7F80_0000),
    torch.float64: (torch.int64, 0x7FF0_0000_0000_0000),
}


def locate(batch: Batch, rules: Rules) -> np.ndarray | None:
    """The slot of every position, or None if a counted one is invalid."""
    if not rules.multiclass:
        return numpy_kernels.locate(batch, rules)
    slots = np.empty(batch.target.numel(), np.int64)
    return slots if numba_loops.locate_labels(*_label_arguments(batch, rules), slots) else None


def accumulate(batch: Batch, rules: Rules, table: np.ndarray) -> bool:
    if rules.multiclass:
        return numba_loops.count_labels(*_label_arguments(batch, rules), table)
    scores, target = _flat(batch.preds), _flat(batch.target)
    if scores.dtype.kind == "f":
        cuts = rules.cuts64 if scores.dtype == np.float64 else rules.cuts32
        bounds = np.array((-np.inf, np.inf) if rules.from_logits else (0, 1), scores.dtype)
    else:
        cuts, bounds = np.zeros(rules.layout.matrices, scores.dtype), np.array((0, 1), scores.dtype)
    inner = len(target) if len(cuts) == 1 else len(target) // (len(cuts) * len(batch.target))
    mask = None if batch.mask is None else _flat(batch.mask)
    ignore = rules.ignore_index
    return numba_loops.count_decisions(
        scores, target, mask, cuts, bounds, inner, ignore is not None, ignore or 0, table
    )


def _flat(tensor: Tensor) -> np.ndarray:
    array = at_least_float32(tensor).numpy().ravel()
    return array.view(np.uint8) if array.dtype.kind == "b" else array


def _label_arguments(batch: Batch, rules: Rules) -> tuple[object, ...]:
    target = _flat(batch.target)
    labels = _argmax(batch.preds, len(target)) if batch.has_class_axis else _flat(batch.preds)
    mask = None if batch.mask is None else _flat(batch.mask)
    return labels, target, mask, rules.layout.size, rules.ignore_index is not None, rules.ignore_index or 0


def _argmax(scores: Tensor, positions: int) -> np.ndarray:
    view, infinity = _BITS[scores.dtype]
    labels = np.empty(positions, np.int32)
    bits = scores.view(view)
    rows, classes = scores.shape[0], scores.shape[1]
    if rows == positions and scores.is_contiguous():
        numba_loops.argmax_rows(bits.numpy().ravel(), infinity, classes, 1, 0, classes, labels)
        return labels
    bits = bits.reshape(rows, classes, -1)
    if bits.stride(1) != 1 and (bits.stride(2) != 1 or rows == positions):
        bits = bits.contiguous()
    row_step, class_step, inner_step = bits.stride()
    span = 1 + sum((size - 1) * step for size, step in zip(bits.shape, bits.stride(), strict=True))
    flat = bits.as_strided((span,), (1,)).numpy()
    if class_step == 1:
        numba_loops.argmax_rows(flat, infinity, classes, rows, row_step, inner_step, labels)
    else:
        numba_loops.argmax_planes(flat, infinity, classes, rows, row_step, class_step, labels)
    return labels
