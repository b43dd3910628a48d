"""The Triton kernel: argmax, checks, mask and counting in one pass over the batch.

A program takes a chunk of one row, so it finds its place without dividing. Its pointers are 64-bit scalars, and the
offsets from them int32. Lengths come in units of 16 where they all allow it, which lets the compiler load 128 bits at a
time; beyond that they are unspecialised, so a new batch or sequence length reuses a compiled kernel. Under `triton.jit`
an annotation is an instruction to the compiler, so pointers and blocks have none.
"""

import triton
import triton.language as tl

from torch_confmat._counting import batch, layout

FIRST_CELL = tl.constexpr(layout.FIRST_CELL)
SKIPPED = tl.constexpr(layout.SKIPPED)
BAD_TARGET = tl.constexpr(layout.BAD_TARGET)
FRACTIONAL_TARGET = tl.constexpr(layout.FRACTIONAL_TARGET)
BAD_LABEL = tl.constexpr(layout.BAD_LABEL)
NAN_SCORE = tl.constexpr(layout.NAN_SCORE)
NO_SCORE = tl.constexpr(layout.NO_SCORE)
BAD_PROBABILITY = tl.constexpr(layout.BAD_PROBABILITY)
LOWEST_PROBABILITY = tl.constexpr(batch.LOWEST_PROBABILITY)
HIGHEST_PROBABILITY = tl.constexpr(batch.HIGHEST_PROBABILITY)
SLOTS_OF_A_LABEL = layout.FIRST_CELL + 4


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
def _argmax_planes(base, offsets, live, class_step, CLASSES: tl.constexpr, BLOCK: tl.constexpr):
    """Every lane walks through the classes of its own positions."""
    top = _widened(tl.load(base + offsets, live))
    best = tl.zeros([BLOCK], tl.int32)
    nan = top != top
    for index in tl.range(1, CLASSES, loop_unroll_factor=4):
        base += class_step
        scores = _widened(tl.load(base + offsets, live))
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


@triton.jit
def _actual(given, CLASSES: tl.constexpr, ignore, IGNORING: tl.constexpr, BOOL: tl.constexpr):
    """The actual class as int32, and the slot that overrules it, which is FIRST_CELL if there is none."""
    if given.dtype.is_floating():
        given = _widened(given)
        actual = tl.where(tl.abs(given) < 2.0**62, given, 2.0**62).to(tl.int64)
    elif BOOL:
        actual = (given != 0).to(tl.int64)
    else:
        actual = given.to(tl.int64)
    verdict = tl.where((actual < 0) | (actual >= CLASSES), BAD_TARGET, FIRST_CELL)
    if IGNORING:
        verdict = tl.where(actual == ignore, SKIPPED, verdict)
    if given.dtype.is_floating():
        verdict = tl.where(given == tl.floor(given), verdict, FRACTIONAL_TARGET)
    return actual.to(tl.int32), verdict


@triton.jit(do_not_specialize=["inner", "blocks", "ignore", "preds_row", "preds_class", "target_row", "mask_row"])
def count(
    preds,
    target,
    mask,
    cuts,
    out,
    inner: tl.int64,
    blocks: tl.int32,
    ignore: tl.int64,
    preds_row: tl.int64,
    preds_class: tl.int64,
    target_row: tl.int64,
    mask_row: tl.int64,
    UNIT: tl.constexpr,
    PREDS_STEP: tl.constexpr,
    TARGET_STEP: tl.constexpr,
    MASK_STEP: tl.constexpr,
    ADJACENT: tl.constexpr,
    SOURCE: tl.constexpr,
    BOOL_PREDS: tl.constexpr,
    BOOL_TARGET: tl.constexpr,
    CLASSES: tl.constexpr,
    LABELS: tl.constexpr,
    ACROSS_LABELS: tl.constexpr,
    IGNORING: tl.constexpr,
    LISTED: tl.constexpr,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Counts `blocks` blocks of one row. `out` is the table, or with LISTED a slot for each position.

    For multilabel, each row is one label's positions, or with ACROSS_LABELS the labels repeat along the only row.
    """
    row, length = tl.program_id(0).to(tl.int64), inner * UNIT
    first = tl.program_id(1).to(tl.int64) * blocks * BLOCK
    end = tl.minimum(first + blocks.to(tl.int64) * BLOCK, length)
    lanes, own_label = tl.arange(0, BLOCK), 0 if ACROSS_LABELS else tl.program_id(0) % LABELS
    if BINS:
        histogram = tl.zeros([BINS], tl.int32)
    while first < end:
        start = tl.multiple_of(first, BLOCK)
        live = lanes < tl.minimum(length - start, BLOCK).to(tl.int32)
        label = ((start % LABELS).to(tl.int32) + lanes) % LABELS if ACROSS_LABELS else own_label

        base, offsets = preds + row * preds_row * UNIT + start * PREDS_STEP, lanes * PREDS_STEP
        if SOURCE == "wide rows":
            predicted, fault = _argmax_rows(base + offsets, live, CLASSES, BLOCK, WIDTH)
        elif SOURCE == "planes":
            class_step = 1 if ADJACENT else preds_class * UNIT
            predicted, fault = _argmax_planes(base, offsets, live, class_step, CLASSES, BLOCK)
        elif SOURCE == "labels":
            predicted = tl.load(base + offsets, live)
            predicted = (predicted != 0 if BOOL_PREDS else predicted).to(tl.int64)
            fault = tl.where((predicted < 0) | (predicted >= CLASSES), BAD_LABEL, 0)
        else:
            scores = _widened(tl.load(base + offsets, live))
            predicted = scores > tl.load(cuts + label)
            fault = tl.where(scores != scores, NAN_SCORE, 0)
            if SOURCE == "probabilities":
                low, high = (
                    tl.full([], LOWEST_PROBABILITY, scores.dtype),
                    tl.full([], HIGHEST_PROBABILITY, scores.dtype),
                )
                fault = tl.where((scores < low) | (scores > high), BAD_PROBABILITY, fault)

        given = tl.load(target + row * target_row * UNIT + start * TARGET_STEP + lanes * TARGET_STEP, live)
        actual, verdict = _actual(given, CLASSES, ignore, IGNORING, BOOL_TARGET)
        if CLASSES > 4096:
            actual = actual.to(tl.int64)
        slots = FIRST_CELL + actual * CLASSES + predicted.to(tl.int32)
        if ACROSS_LABELS or not BINS:  # else the histogram holds the program's own label alone
            slots += 4 * label
        slots = tl.where(verdict < FIRST_CELL, verdict, tl.where(fault != 0, fault, slots))
        if mask is not None:
            keep = tl.load(mask + row * mask_row * UNIT + start * MASK_STEP + lanes * MASK_STEP, live, 0)
            slots = tl.where(keep != 0, slots, SKIPPED)
        slots = tl.where(live, slots, SKIPPED)

        if LISTED:
            tl.store(out + row * length + start + lanes, slots.to(tl.int64), live)
        elif BINS:
            histogram += tl.histogram(slots, BINS)
        else:
            _add_common_first(out, slots, slots != SKIPPED, BLOCK, 4 if BLOCK >= 32 else 0)
        first += BLOCK
    if BINS:
        bins = tl.arange(0, BINS)
        places = tl.where(bins < FIRST_CELL, bins, bins + 4 * own_label)
        tl.atomic_add(out + places, histogram.to(tl.int64), (histogram > 0) & (bins != SKIPPED), sem="relaxed")
