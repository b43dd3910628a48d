"""The Triton kernel: argmax, checks, mask and counting in one pass over the batch.

Sizes and strides are 64-bit and unspecialised, so a new batch or sequence length reuses the compiled kernel. Under
`triton.jit` an annotation is an instruction to the compiler, so pointers and blocks have none.
"""

import triton
import triton.language as tl

from torch_confmat._counting import layout

FIRST_CELL = tl.constexpr(layout.FIRST_CELL)
SKIPPED = tl.constexpr(layout.SKIPPED)
BAD_TARGET = tl.constexpr(layout.BAD_TARGET)
FRACTIONAL_TARGET = tl.constexpr(layout.FRACTIONAL_TARGET)
BAD_LABEL = tl.constexpr(layout.BAD_LABEL)
NAN_SCORE = tl.constexpr(layout.NAN_SCORE)
NO_SCORE = tl.constexpr(layout.NO_SCORE)
BAD_PROBABILITY = tl.constexpr(layout.BAD_PROBABILITY)


@triton.jit
def _widened(values):
    if values.dtype == tl.bfloat16:  # by its bits, because the interpreter's conversion loses subnormals
        values = (values.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values


@triton.jit
def _argmax_rows(start, live, CLASSES: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr):
    """Where a position's scores are adjacent: tiles of WIDTH classes."""
    top = tl.full([BLOCK], float("-inf"), tl.float64 if start.dtype.element_ty == tl.float64 else tl.float32)
    best = tl.zeros([BLOCK], tl.int32)
    nan = tl.zeros([BLOCK], tl.int32)
    for first in range(0, CLASSES, WIDTH):
        classes = first + tl.arange(0, WIDTH)[None, :]
        inside = live[:, None] & (classes < CLASSES)
        scores = tl.where(inside, _widened(tl.load(start[:, None] + classes, inside)), float("-inf"))
        nan |= tl.max((scores != scores).to(tl.int32), 1)
        scores = tl.where(scores == scores, scores, float("-inf"))
        highest = tl.max(scores, 1)
        index = tl.min(tl.where(scores == highest[:, None], classes, CLASSES), 1)
        best = tl.where(highest > top, index, best)
        top = tl.maximum(top, highest)
    return best, tl.where(nan != 0, NAN_SCORE, tl.where(top == float("-inf"), NO_SCORE, 0))


@triton.jit
def _argmax_planes(start, live, class_step, CLASSES: tl.constexpr, BLOCK: tl.constexpr):
    """Where each class is a plane: every lane walks down its own position."""
    top = _widened(tl.load(start, live))
    best = tl.zeros([BLOCK], tl.int32)
    nan = top != top
    for index in tl.range(1, CLASSES, loop_unroll_factor=4):
        start += class_step
        scores = _widened(tl.load(start, live))
        nan |= scores != scores
        best = tl.where(scores > top, index, best)
        top = tl.where(scores > top, scores, top)
    return best, tl.where(nan, NAN_SCORE, tl.where(top == float("-inf"), NO_SCORE, 0))


@triton.jit
def _add_common_first(table, slots, pending, BLOCK: tl.constexpr, ROUNDS: tl.constexpr):
    """For a table too large for a histogram. Neighbours share few cells, so a round adds one cell's lanes at once."""
    lanes = tl.arange(0, BLOCK)
    for _ in tl.static_range(ROUNDS):
        leader = tl.min(tl.where(pending, lanes, BLOCK))
        slot = tl.sum(tl.where(lanes == leader, slots, 0))
        same = pending & (slots == slot)
        tl.atomic_add(table + slot, tl.sum(same.to(tl.int64)), leader < BLOCK, sem="relaxed")
        pending &= ~same
    tl.atomic_add(table + slots, tl.full([BLOCK], 1, tl.int64), pending, sem="relaxed")


@triton.jit(
    do_not_specialize=[
        *("preds", "target", "mask", "cuts", "out", "positions", "inner", "per_program", "ignore"),
        *("preds_row", "preds_class", "preds_inner", "target_row", "target_class", "target_inner"),
        *("mask_row", "mask_class", "mask_inner"),
    ]
)
def count(
    preds,
    target,
    mask,
    cuts,
    out,
    positions: tl.int64,
    inner: tl.int64,
    per_program: tl.int64,
    ignore: tl.int64,
    preds_row: tl.int64,
    preds_class: tl.int64,
    preds_inner: tl.int64,
    target_row: tl.int64,
    target_class: tl.int64,
    target_inner: tl.int64,
    mask_row: tl.int64,
    mask_class: tl.int64,
    mask_inner: tl.int64,
    SOURCE: tl.constexpr,
    CLASSES: tl.constexpr,
    LABELS: tl.constexpr,
    IGNORING: tl.constexpr,
    LISTED: tl.constexpr,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Inputs are strided (rows, classes or labels, inner). `out` is the table, or with LISTED a slot per position."""
    if BINS:
        histogram = tl.zeros([BINS], tl.int32)
    first = tl.program_id(0).to(tl.int64) * per_program
    end = tl.minimum(first + per_program, positions)
    while first < end:
        position = first + tl.arange(0, BLOCK)
        live = position < end
        column = position % inner
        label = position // inner % LABELS
        row = position // inner // LABELS

        start = preds + row * preds_row + label * preds_class + column * preds_inner
        if SOURCE == "rows":
            predicted, fault = _argmax_rows(start, live, CLASSES, BLOCK, WIDTH)
        elif SOURCE == "planes":
            predicted, fault = _argmax_planes(start, live, preds_class, CLASSES, BLOCK)
        elif SOURCE == "labels":
            predicted = tl.load(start, live).to(tl.int64)
            fault = tl.where((predicted < 0) | (predicted >= CLASSES), BAD_LABEL, 0)
        else:
            scores = _widened(tl.load(start, live))
            predicted = scores > tl.load(cuts + label)
            fault = tl.where(scores != scores, NAN_SCORE, 0)
            if SOURCE == "probabilities":
                fault = tl.where((scores < 0) | (scores > 1), BAD_PROBABILITY, fault)

        given = tl.load(target + row * target_row + label * target_class + column * target_inner, live)
        if given.dtype.is_floating():
            given = _widened(given)
            whole = given == tl.floor(given)
            actual = tl.where(tl.abs(given) < 2.0**62, given, 2.0**62).to(tl.int64)
        else:
            actual = given.to(tl.int64)
        slots = tl.where(fault != 0, fault, FIRST_CELL + (label * CLASSES + actual) * CLASSES + predicted.to(tl.int64))
        slots = tl.where((actual < 0) | (actual >= CLASSES), BAD_TARGET, slots)
        if IGNORING:
            slots = tl.where(actual == ignore, SKIPPED, slots)
        if given.dtype.is_floating():
            slots = tl.where(whole, slots, FRACTIONAL_TARGET)
        if mask is not None:
            keep = tl.load(mask + row * mask_row + label * mask_class + column * mask_inner, live, 0)
            slots = tl.where(keep != 0, slots, SKIPPED)
        slots = tl.where(live, slots, SKIPPED)

        if LISTED:
            tl.store(out + position, slots, live)
        elif BINS:
            histogram += tl.histogram(slots.to(tl.int32), BINS)
        else:
            _add_common_first(out, slots, slots != SKIPPED, BLOCK, 4 if BLOCK >= 32 else 0)
        first += BLOCK
    if BINS:
        bins = tl.arange(0, BINS)
        tl.atomic_add(out + bins, histogram.to(tl.int64), (histogram > 0) & (bins != SKIPPED), sem="relaxed")
