"""The `numba` back end: lays a part of a batch out as flat arrays for the compiled loops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._count import numba_loops, numba_tallies, numpy_loops
from torch_confmat._inputs.batch import HIGHEST_PROBABILITY, LOWEST_PROBABILITY, Batch, Rules
from torch_confmat._inputs.tags import Tagging

# The loops block for the cache themselves. Parts only bound the scratch memory and share the work among threads.
PART_POSITIONS = 1 << 18
PART_SCORES = 1 << 23

# Scores are read as integers, so one loop serves every float dtype: the view, and the bits of infinity.
_BITS: dict[torch.dtype, tuple[np.dtype, int]] = {
    torch.float16: (np.dtype(np.int16), 0x7C00),
    torch.bfloat16: (np.dtype(np.int16), 0x7F80),
    torch.float32: (np.dtype(np.int32), 0x7F80_0000),
    torch.float64: (np.dtype(np.int64), 0x7FF0_0000_0000_0000),
}
_INFINITIES = {dtype: np.array([infinity], view) for dtype, (view, infinity) in _BITS.items()}
_RETYPED = frozenset({torch.bool, torch.float16, torch.bfloat16})


def locate(batch: Batch, rules: Rules) -> np.ndarray | None:
    """The slot of every position, or None if a counted one is invalid."""
    if not rules.multiclass:
        return numpy_loops.locate(batch, rules)
    slots = np.empty(batch.target.numel(), np.int64)
    return slots if numba_loops.locate_labels(*_label_arguments(batch, rules), slots) else None


def accumulate(batch: Batch, rules: Rules, table: np.ndarray) -> bool:
    """Adds the batch to `table` and says True, or leaves it alone if a counted position is invalid."""
    ignore = rules.ignore_index
    if rules.multiclass:
        return numba_loops.count_labels(*_label_arguments(batch, rules), table)
    scores, target = _flat(batch.preds), _flat(batch.target)
    if scores.dtype.kind == "f":
        cuts = rules.cuts64 if scores.dtype == np.float64 else rules.cuts32
        bounds = _bounds(bool(rules.from_logits), scores.dtype)
    else:
        cuts, bounds = np.zeros(rules.layout.matrices, scores.dtype), np.array((0, 1), scores.dtype)
    inner = len(target) if len(cuts) == 1 else len(target) // (len(cuts) * batch.target.shape[0])
    mask = None if batch.mask is None else _flat(batch.mask)
    return numba_loops.count_decisions(
        scores, target, mask, cuts, bounds, inner, ignore is not None, ignore or 0, table
    )


def adder(batch: Batch, rules: Rules) -> Callable[[Batch, Tensor], bool]:
    """Prepares `accumulate` for this form of batch.

    Plain rows go by address: making arrays costs more than counting.
    """
    preds, target, mask, _ = batch
    plain = preds.ndim == 2 and target.dtype == torch.int64 and preds.is_contiguous() and target.is_contiguous()
    if not (plain and batch.has_class_axis and mask is None):
        return lambda batch, table: accumulate(batch, rules, table.numpy())
    ignore, count_rows = rules.ignore_index, numba_loops.count_rows
    fixed = _INFINITIES[preds.dtype], len(target), rules.layout.size, ignore is not None, ignore or 0

    def add(batch: Batch, table: Tensor) -> bool:
        scores, labels = batch[0].data_ptr(), batch[1].data_ptr()  # 0 for a tensor without storage
        return scores and labels and count_rows(scores, labels, table.data_ptr(), *fixed)  # type: ignore[return-value]

    return add


def rivals(scores: Tensor, actual: Tensor, most: int) -> np.ndarray:
    """Counts the classes that score above the actual one, up to `most`, for (positions, classes) scores."""
    return numba_tallies.count_rivals(np.ascontiguousarray(scores.numpy()), actual.numpy().ravel(), most)


def entities(tokens: Tensor, tagging: Tagging, rules: Rules) -> tuple[Tensor, Tensor]:
    """What `tags.read` does in plain torch."""
    slots, errors = np.zeros((*tokens.shape, 2), np.int64), np.zeros((len(tokens), len(tagging.types) + 1, 3), np.int64)
    scheme = tagging.transitions, tagging.type_of_each_tag, tagging.restarts
    numba_tallies.read_entities(np.ascontiguousarray(tokens.numpy()), *scheme, slots, errors)
    return torch.from_numpy(slots.reshape(len(slots), -1)), torch.from_numpy(errors).flatten(1)


def add_to_buckets(
    scores: Tensor, actual: Tensor, counted: Tensor | None, grid: tuple[Any, ...], table: Tensor
) -> bool:
    """What `Curves.entries` does in plain torch, for unweighted float32 scores."""
    arrays = _flat(scores), _flat(actual), None if counted is None else _flat(counted)
    numba_tallies.count_buckets(*arrays, scores.shape[1], actual.ndim == 1, *grid, table.numpy())
    return True


@functools.cache
def _bounds(from_logits: bool, dtype: np.dtype) -> np.ndarray:
    return np.array((-np.inf, np.inf) if from_logits else (LOWEST_PROBABILITY, HIGHEST_PROBABILITY), dtype)


def _flat(tensor: Tensor) -> np.ndarray:
    if tensor.dtype in _RETYPED:
        tensor = tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor.float()
    return tensor.numpy().ravel()


def _label_arguments(batch: Batch, rules: Rules) -> tuple[object, ...]:
    preds, target, mask = batch.preds, _flat(batch.target), batch.mask
    classes, ignore = rules.layout.size, rules.ignore_index
    labels = _argmax(preds, classes, len(target)) if preds.dtype in _BITS else _flat(preds)
    return labels, target, None if mask is None else _flat(mask), classes, ignore is not None, ignore or 0


def _bits(scores: Tensor) -> tuple[np.ndarray, int]:
    view, infinity = _BITS[dtype := scores.dtype]
    return (scores.view(torch.int16) if dtype is torch.bfloat16 else scores).numpy().view(view), infinity


def _argmax(scores: Tensor, classes: int, positions: int) -> np.ndarray:
    bits, infinity = _bits(scores)
    labels, rows = np.empty(positions, np.int32), len(bits)
    if rows == positions and bits.flags.c_contiguous:
        numba_loops.argmax_rows(bits.ravel(), infinity, classes, 1, 0, classes, labels)
        return labels
    bits = bits.reshape(rows, classes, -1)
    if bits.itemsize not in bits.strides[1 : 2 if rows == positions else 3]:
        bits = np.ascontiguousarray(bits)
    row_step, class_step, inner_step = steps = [stride // bits.itemsize for stride in bits.strides]
    span = 1 + sum((size - 1) * step for size, step in zip(bits.shape, steps, strict=True))
    flat = np.lib.stride_tricks.as_strided(bits, (span,), (bits.itemsize,))
    if class_step == 1:
        numba_loops.argmax_rows(flat, infinity, classes, rows, row_step, inner_step, labels)
    else:
        numba_loops.argmax_planes(flat, infinity, classes, rows, row_step, class_step, labels)
    return labels
