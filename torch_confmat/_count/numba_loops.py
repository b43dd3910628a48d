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
from llvmlite import ir
from numba.extending import intrinsic, overload
from numpy import ndarray

from torch_confmat._common.layout import FIRST_CELL

PLANE_BLOCK = 2048
ROW_BLOCK = 64
CELL_BLOCK = 128
NARROW_ROW = 32
FIELD_MAX = 0x7FF0  # what a 16-bit field can count before it must be emptied
_NOT_WHOLE = np.iinfo(np.int64).min


def compiled(function: Callable[..., Any]) -> Any:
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


def _bit(value: Any) -> Any:
    """In compiled code: a 0 or 1 as int64, and any other value as some other integer."""
    raise NotImplementedError


@overload(_bit)
def _bit_by_type(value):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if isinstance(value, numba.types.Float):
        return lambda value: np.int64(value == 1) | np.int64((value != 0) & (value != 1)) << 1
    return lambda value: np.int64(value)


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(numba.types.intp), emit


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Asks for `array[index]` to be cached. It is only a hint, so an index past the end does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        byte_pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte_pointer, int32, int32, int32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], kind)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), byte_pointer)
        builder.call(prefetch, [address, int32(0), int32(3), int32(1)])  # to read, in every cache level, as data
        return context.get_dummy_value()

    return numba.types.void(array, numba.types.intp), emit


@compiled
def _key(bits: Any, infinity: Any, cast: Any) -> Any:
    """An integer that sorts as the float with these bits does. Both zeros give 0, and any NaN beats infinity."""
    magnitude = cast(bits & np.iinfo(cast).max)
    return cast(-magnitude) if (bits < 0) & (magnitude <= infinity) else magnitude


@compiled
def _label(top: Any, index: Any, infinity: Any) -> Any:
    return np.int32(index) if (top > -infinity) & (top <= infinity) else np.int32(-1)


@compiled
def argmax_rows(
    bits: ndarray, infinity: int, classes: int, outer: int, outer_step: int, inner_step: int, labels: ndarray
) -> None:
    """Argmax where a position's scores are adjacent. The label is -1 with a NaN, or if all scores are -inf."""
    cast = bits.dtype.type
    limit, sign, inner = cast(infinity), cast(np.iinfo(cast).min), len(labels) // outer
    for a in range(outer):
        for b in range(inner):
            start = a * outer_step + b * inner_step
            row = bits[start : start + classes]
            if classes < NARROW_ROW and bits.itemsize < 8:
                # Too short for vectors. Key and index share one word, so there is no branch to mispredict.
                best = np.int64(-limit) << 8
                for c in range(classes):
                    best = max(best, (np.int64(_key(row[c], limit, cast)) << 8) | (255 - c))
                labels[a * inner + b] = _label(best >> 8, 255 - (best & 255), limit)
                continue
            # Three extremes of the raw bits cost less than a key for each score. They are the largest positive score,
            # the negative one nearest zero, and the one farthest from it, which could be a NaN.
            highest, lowest, flipped = row[0], row[0], sign
            for c in range(classes):
                highest, lowest, flipped = max(highest, row[c]), min(lowest, row[c]), max(flipped, cast(row[c] ^ sign))
            top = max(_key(highest, limit, cast), _key(lowest, limit, cast), _key(cast(flipped ^ sign), limit, cast))
            # The row is in the L1 cache now. A zero maximum matches either sign; any other has one bit pattern.
            care = cast(~sign) if top == 0 else cast(-1)
            wanted = top if top >= 0 else cast(-top | sign)
            passed = 0
            while passed + ROW_BLOCK < classes:
                block, found = row[passed:], False
                for c in range(ROW_BLOCK):
                    found |= cast(block[c] & care) == wanted
                for c in range(0, ROW_BLOCK, 16):
                    prefetch(bits, start + classes + passed + c)
                if found:
                    break
                passed += ROW_BLOCK
            passed = max(0, min(passed, classes - ROW_BLOCK))
            block, first = row[passed:], np.int32(classes)
            for c in range(min(ROW_BLOCK, classes)):
                first = min(first, np.int32(c) if cast(block[c] & care) == wanted else np.int32(classes))
            labels[a * inner + b] = _label(top, passed + first, limit)


@compiled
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


@compiled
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


@compiled
def count_labels(
    labels: ndarray, target: ndarray, mask: ndarray | None, classes: int, ignoring: bool, ignore: int, table: ndarray
) -> bool:
    """Adds to `table` and says True, or leaves it alone if a counted position is invalid."""
    shift = 1
    while 1 << shift < classes:
        shift += 1
    if len(target) < 16 << 2 * shift:
        slots = np.empty(len(target), np.uint32)
        if not locate_labels(labels, target, mask, classes, ignoring, ignore, slots):
            return False
        for slot in slots:
            table[slot] += 1
        return True

    # With the matrix padded to a power of two, one OR checks the range; a label in the padding is found at the end.
    # Neighbouring pixels share a cell, and each increment would wait for the last, so four counters take turns.
    counters = np.zeros((1 + (1 << 2 * shift), 4), np.uint32)
    block = np.empty(CELL_BLOCK, np.uint32)
    for start in range(0, len(target), CELL_BLOCK):
        x, y = labels[start:], target[start:]
        length, bits = min(CELL_BLOCK, len(y)), 0
        for i in range(length):
            actual, predicted = _whole(y[i]), np.int64(x[i])
            counted = (actual != ignore) | (not ignoring)
            if mask is not None:
                counted &= mask[np.uint64(start + i)] != 0
            keep = -np.int64(counted)
            bits |= (actual | predicted) & keep
            block[i] = (1 + (actual << shift | predicted)) & keep
        if bits >> shift:
            return False
        for i in range(length, CELL_BLOCK):
            block[i] = 0
        for i in range(CELL_BLOCK // 8):
            # Counting reads no input, so it is the time to fetch what comes next.
            prefetch(labels, start + 3 * CELL_BLOCK + 8 * i)
            prefetch(target, start + 3 * CELL_BLOCK + 8 * i)
            for lane in range(8):
                counters[block[np.uint64(8 * i + lane)], lane % 4] += 1

    for cell in range(1 << 2 * shift):
        row, column = cell >> shift, cell & ((1 << shift) - 1)
        for lane in range(1, 4):
            counters[1 + cell, 0] += counters[1 + cell, lane]
        if counters[1 + cell, 0] and max(row, column) >= classes:
            return False
    for row in range(classes):
        for column in range(classes):
            table[FIRST_CELL + row * classes + column] += counters[1 + (row << shift | column), 0]
    return True


@compiled
def count_rows(
    scores: int, target: int, table: int, infinity: ndarray, rows: int, classes: int, ignoring: bool, ignore: int
) -> bool:
    """`argmax_rows` and `count_labels` in one call, given the addresses of (rows, classes) scores, labels and table."""
    labels, one = np.empty(rows, np.int32), np.int64(1)
    bits = numba.carray(_pointer(scores), rows * classes, infinity.dtype)
    argmax_rows(bits, np.int64(infinity[0]), classes, one, one, classes, labels)
    slots = numba.carray(_pointer(table), FIRST_CELL + classes * classes, np.int64)
    return count_labels(labels, numba.carray(_pointer(target), rows, np.int64), None, classes, ignoring, ignore, slots)


@compiled
def _decide(score: Any, actual: Any, cut: Any, low: Any, high: Any, counted: bool) -> tuple[Any, Any]:
    """A one in the 16-bit field of this position's cell, and a word that is not zero if the position is invalid."""
    keep, bit = -np.int64(counted), _bit(actual)
    # Both tests of the score go into one narrow word, so that only one has to be widened.
    tests = np.int64(np.int32((16 if score > cut else 0) | (0 if (score >= low) & (score <= high) else 64)))
    return (1 & keep) << ((tests | bit << 5) & 63), (bit >> 1 | tests & 64) & keep


@compiled
def _unpack(fields: Any, label: int, cells: ndarray) -> None:
    for cell in range(4):
        cells[4 * label + cell] += (fields >> (16 * cell)) & 0xFFFF


@compiled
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
    """As `count_labels`, for flat (rows, labels, inner) scores and targets. A label's four cells share one word."""
    labels, low, high = len(cuts), bounds[0], bounds[1]
    cells = np.zeros(4 * labels, np.int64)
    bad = 0
    if inner == 1:  # vectors run across the labels
        for first in range(0, len(target), FIELD_MAX * labels):
            words = np.zeros(labels, np.int64)
            for start in range(first, min(first + FIELD_MAX * labels, len(target)), labels):
                x, y = scores[start:], target[start:]
                for i in range(labels):
                    counted = (y[i] != ignore) | (not ignoring)
                    if mask is not None:
                        counted &= mask[np.uint64(start + i)] != 0
                    one, fault = _decide(x[i], y[i], cuts[i], low, high, counted)
                    words[i] += one
                    bad |= fault
            for label in range(labels):
                _unpack(words[label], label, cells)
    else:  # vectors run along one label's positions
        for run in range(len(target) // inner):
            cut = cuts[run % labels]
            for start in range(run * inner, (run + 1) * inner, FIELD_MAX):
                x, y = scores[start:], target[start:]
                word = 0
                for i in range(min(FIELD_MAX, (run + 1) * inner - start)):
                    counted = (y[i] != ignore) | (not ignoring)
                    if mask is not None:
                        counted &= mask[np.uint64(start + i)] != 0
                    one, fault = _decide(x[i], y[i], cut, low, high, counted)
                    word += one
                    bad |= fault
                _unpack(word, run % labels, cells)
    if bad:
        return False
    for cell in range(len(cells)):
        table[FIRST_CELL + cell] += cells[cell]
    return True
