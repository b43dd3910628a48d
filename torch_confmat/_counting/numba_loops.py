"""The compiled loops of the `numba` back end, written so that LLVM vectorises them.

They are serial and release the GIL. Numba's own thread pool is never started: it would ignore torch's thread limit,
and its OpenMP layer aborts forked DataLoader workers.

Inner loops run from 0 over slices, because an index that might be negative stops vectorisation. Results are cast back
to the narrow type, because Numba widens all integer arithmetic to 64 bits.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload
from numpy import ndarray

from torch_confmat._counting.layout import FIRST_CELL

PLANE_BLOCK = 2048
SLOT_BLOCK = 512
NARROW_ROW = 32
_NOT_WHOLE = np.iinfo(np.int64).min


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return numba.njit(nogil=True)(function)


def _whole(value: Any) -> Any:
    """In compiled code: a label as int64, or `_NOT_WHOLE` for a float that is no integer."""
    raise NotImplementedError


@overload(_whole)
def _whole_by_type(value):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (must match the lambdas')
    if isinstance(value, numba.types.Float):
        return lambda value: np.int64(value) if abs(value) < 2.0**62 and value == np.floor(value) else _NOT_WHOLE
    return lambda value: np.int64(value)


@_compiled
def _key(bits: Any, infinity: Any, cast: Any) -> Any:
    """An integer that sorts as the float with these bits does. Both zeros give 0, and any NaN beats infinity."""
    magnitude = cast(bits & np.iinfo(cast).max)
    return cast(-magnitude) if (bits < 0) & (magnitude <= infinity) else magnitude


@_compiled
def _label(top: Any, index: Any, infinity: Any) -> Any:
    return np.int32(index) if (top > -infinity) & (top <= infinity) else np.int32(-1)


@_compiled
def argmax_rows(
    bits: ndarray, infinity: int, classes: int, outer: int, outer_step: int, inner_step: int, labels: ndarray
) -> None:
    """Argmax where a position's scores are adjacent. The label is -1 with a NaN, or if all scores are -inf."""
    cast = bits.dtype.type
    limit, inner = cast(infinity), len(labels) // outer
    for a in range(outer):
        for b in range(inner):
            start = a * outer_step + b * inner_step
            row = bits[start : start + classes]
            top = cast(-limit)
            if classes < NARROW_ROW and bits.itemsize < 8:
                # Too short for vectors. Key and index share one word, so there is no branch to mispredict.
                best = np.int64(top) << 8
                for c in range(classes):
                    best = max(best, (np.int64(_key(row[c], limit, cast)) << 8) | (255 - c))
                labels[a * inner + b] = _label(best >> 8, 255 - (best & 255), limit)
                continue
            for c in range(classes):
                top = max(top, _key(row[c], limit, cast))
            # The row is in the L1 cache now. A zero maximum matches either sign; any other has one bit pattern.
            care = cast(np.iinfo(cast).max) if top == 0 else cast(-1)
            wanted = top if top >= 0 else cast(-top | np.iinfo(cast).min)
            first = np.int32(classes)
            for c in range(classes):
                first = min(first, np.int32(c) if cast(row[c] & care) == wanted else np.int32(classes))
            labels[a * inner + b] = _label(top, first, limit)


@_compiled
def argmax_planes(
    bits: ndarray, infinity: int, classes: int, outer: int, outer_step: int, class_step: int, labels: ndarray
) -> None:
    """As `argmax_rows`, where each class is a plane of adjacent positions."""
    cast = bits.dtype.type
    limit, inner = cast(infinity), len(labels) // outer
    tops = np.empty(PLANE_BLOCK, bits.dtype)
    for a in range(outer):
        for b in range(0, inner, PLANE_BLOCK):
            n = min(PLANE_BLOCK, inner - b)
            best = labels[a * inner + b : a * inner + b + n]
            tops[:] = -limit
            best[:] = 0
            start = a * outer_step + b
            # Four planes at a time keep four streams of memory in flight. The last plane repeats to fill the four.
            for c in range(0, classes, 4):
                p0 = bits[start + c * class_step :]
                p1 = bits[start + min(c + 1, classes - 1) * class_step :]
                p2 = bits[start + min(c + 2, classes - 1) * class_step :]
                p3 = bits[start + min(c + 3, classes - 1) * class_step :]
                for i in range(n):
                    k0, k1 = _key(p0[i], limit, cast), _key(p1[i], limit, cast)
                    k2, k3 = _key(p2[i], limit, cast), _key(p3[i], limit, cast)
                    left, right = max(k0, k1), max(k2, k3)
                    step = cast(2 + (k3 > k2)) if right > left else cast(k1 > k0)
                    top, before, index = max(left, right), tops[i], best[i]
                    best[i] = max(index, np.int32(c + step) if top > before else np.int32(0))
                    tops[i] = max(top, before)
            for i in range(n):
                best[i] = _label(tops[i], best[i], limit)


@_compiled
def locate_labels(
    labels: ndarray, target: ndarray, mask: ndarray | None, classes: int, ignoring: bool, ignore: int, slots: ndarray
) -> bool:
    """Fills `slots`, and says whether every counted position was valid."""
    bad = 0
    for i in range(len(slots)):
        actual, predicted = _whole(target[i]), np.int64(labels[i])
        counted = (actual != ignore) | (not ignoring)
        if mask is not None:
            counted &= mask[i] != 0
        keep = -np.int64(counted)
        # Negative unless both lie in [0, classes).
        bad |= (actual | predicted | (classes - 1 - actual) | (classes - 1 - predicted)) & keep
        slots[i] = (FIRST_CELL + np.int64(np.uint32(actual)) * np.int64(np.uint32(classes)) + predicted) & keep
    return bad >= 0


@_compiled
def count_labels(
    labels: ndarray, target: ndarray, mask: ndarray | None, classes: int, ignoring: bool, ignore: int, table: ndarray
) -> bool:
    """Adds to `table`, which is of no use if the answer is False."""
    size = len(table)
    block = np.empty(SLOT_BLOCK, np.uint32)
    # Neighbouring pixels share a cell, and each increment would wait for the last. Four tables take turns.
    spread = 16 * size <= len(target)
    tables = np.zeros(4 * size, np.int64) if spread else table
    stride = np.uint64(size if spread else 0)
    for start in range(0, len(target), SLOT_BLOCK):
        slots = block[: min(SLOT_BLOCK, len(target) - start)]
        if mask is None:
            valid = locate_labels(labels[start:], target[start:], None, classes, ignoring, ignore, slots)
        else:
            valid = locate_labels(labels[start:], target[start:], mask[start:], classes, ignoring, ignore, slots)
        if not valid:
            return False
        for i in range(len(slots) // 4):
            for lane in range(4):
                tables[np.uint64(lane) * stride + slots[4 * i + lane]] += 1
        for slot in slots[len(slots) // 4 * 4 :]:
            tables[slot] += 1
    if spread:
        for i in range(size):
            table[i] += tables[i] + tables[size + i] + tables[2 * size + i] + tables[3 * size + i]
    return True


@_compiled
def _decide(score: Any, actual: Any, cut: Any, low: Any, high: Any, counted: bool) -> tuple[Any, Any, Any, Any]:
    """Whether a position is counted, actually positive, predicted positive, and invalid."""
    positive = actual == 1
    valid = (score >= low) & (score <= high) & (positive | (actual == 0))
    return counted, counted & positive, counted & (score > cut), counted & (not valid)


@_compiled
def count_decisions(
    scores: ndarray,
    target: ndarray,
    mask: ndarray | None,
    cuts: ndarray,
    bounds: ndarray,
    inner: int,
    ignoring: bool,
    ignore: int,
    table: ndarray,
) -> bool:
    """Binary and multilabel counts of flat (rows, labels, inner) arrays. Four sums give each label's four cells."""
    labels, low, high = len(cuts), bounds[0], bounds[1]
    totals, actuals = np.zeros(labels, np.int32), np.zeros(labels, np.int32)
    guesses, hits = np.zeros(labels, np.int32), np.zeros(labels, np.int32)
    bad = False
    run = labels if inner == 1 else inner
    for start in range(0, len(target), run):
        x, y = scores[start:], target[start:]
        if mask is not None:
            keep = mask[start:]
        if inner == 1:  # vectors run across the labels
            for i in range(labels):
                counted = (y[i] != ignore) | (not ignoring)
                if mask is not None:
                    counted &= keep[i] != 0
                n, t, p, fault = _decide(x[i], y[i], cuts[i], low, high, counted)
                totals[i] += n
                actuals[i] += t
                guesses[i] += p
                hits[i] += t & p
                bad |= fault
        else:  # vectors run along one label's positions
            label = start // inner % labels
            cut = cuts[label]
            total = actual = guess = hit = np.int32(0)
            for i in range(inner):
                counted = (y[i] != ignore) | (not ignoring)
                if mask is not None:
                    counted &= keep[i] != 0
                n, t, p, fault = _decide(x[i], y[i], cut, low, high, counted)
                total, actual = np.int32(total + n), np.int32(actual + t)
                guess, hit = np.int32(guess + p), np.int32(hit + (t & p))
                bad |= fault
            totals[label] += total
            actuals[label] += actual
            guesses[label] += guess
            hits[label] += hit
    for label in range(labels):
        cell = FIRST_CELL + 4 * label
        table[cell] += totals[label] - actuals[label] - guesses[label] + hits[label]
        table[cell + 1] += guesses[label] - hits[label]
        table[cell + 2] += actuals[label] - hits[label]
        table[cell + 3] += hits[label]
    return not bad
