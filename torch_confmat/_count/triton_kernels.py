"""The Triton kernel: argmax, checks, mask, counting and each position's facts, in one pass over the batch.

A program takes a chunk of one row, so it finds its place without dividing. No length, stride or address is compiled
in, so a new batch or sequence length reuses the compiled kernel. That holds the loop twice: for packed batches, whose
alignment lets it load 128 bits at a time, and for any strides. Under `triton.jit` an annotation is an instruction to
the compiler, so pointers and blocks have none.
"""

import triton
import triton.language as tl

from torch_confmat._common import layout
from torch_confmat._inputs import batch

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
ALIGNMENT = tl.constexpr(16)


@triton.jit
def _widened(values):
    if values.dtype == tl.bfloat16:  # by its bits, because the interpreter's conversion loses subnormals
        values = (values.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values


@triton.jit
def _ratio(first, second):
    """The exponential of the lower logit over that of the higher. Two infinite ones tie."""
    return tl.exp(tl.where(first == second, 0.0, -tl.abs(first - second)))


@triton.jit
def _is_no_probability(lowest, highest):
    low, high = tl.full([], LOWEST_PROBABILITY, lowest.dtype), tl.full([], HIGHEST_PROBABILITY, lowest.dtype)
    return (lowest < low) | (highest > high)


@triton.jit
def _read_scores(
    base,
    offsets,
    class_step,
    live,
    actual,
    own,
    CLASSES: tl.constexpr,
    PROBABILITIES: tl.constexpr,
    RIVALS: tl.constexpr,
    SPREAD: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
    UNROLL: tl.constexpr,
):
    """Each position's argmax, fault, top score, classes ahead of the actual one, and sum of exp(score - top).

    WIDTH lanes share a position, and each keeps running values of its own classes. They meet only at the end.
    """
    columns = tl.arange(0, WIDTH)[None, :]
    offsets = offsets[:, None] + columns * class_step
    top = tl.full([BLOCK, WIDTH], float("-inf"), own.dtype)
    lowest, spread = tl.zeros([BLOCK, WIDTH], own.dtype), tl.zeros([BLOCK, WIDTH], own.dtype)
    best, ahead = tl.zeros([BLOCK, WIDTH], tl.int32), tl.zeros([BLOCK, WIDTH], tl.int32)
    for first in tl.range(0, CLASSES, WIDTH, loop_unroll_factor=UNROLL):
        inside = live[:, None]
        if CLASSES % WIDTH:
            inside &= first + columns < CLASSES
        scores = _widened(tl.load(base + offsets, inside))
        base += WIDTH * class_step
        if PROBABILITIES:
            lowest = tl.where(inside & (scores < lowest), scores, lowest)
        if CLASSES % WIDTH:
            scores = tl.where(inside, scores, float("-inf"))
        wins = (scores > top) | (scores != scores)  # nothing displaces a NaN
        if RIVALS:
            earlier = first + columns < actual[:, None]
            ahead += tl.where(earlier, scores >= own[:, None], scores > own[:, None]).to(tl.int32)
        if SPREAD:
            ratio = _ratio(scores, top)
            spread = tl.where(wins, spread * ratio + 1, spread + ratio)
        best, top = tl.where(wins, first, best), tl.where(wins, scores, top)

    nan = tl.max((top != top).to(tl.int32), 1) != 0
    top = tl.where(top == top, top, float("-inf"))
    highest = tl.max(top, 1)
    predicted = tl.min(tl.where(top == highest[:, None], best + columns, CLASSES), 1)
    if PROBABILITIES:
        fault = tl.where(_is_no_probability(tl.min(lowest, 1), highest), BAD_PROBABILITY, 0)
    else:
        fault = tl.where(highest == float("-inf"), NO_SCORE, 0)
    whole_spread = highest
    if SPREAD:
        whole_spread = tl.sum(spread * _ratio(top, highest[:, None]), 1)
    return predicted, tl.where(nan, NAN_SCORE, fault), highest, tl.sum(ahead, 1), whole_spread


@triton.jit
def _add_common_first(table, slots, pending, BLOCK: tl.constexpr, ROUNDS: tl.constexpr):
    """Adds to a large table. Neighbours share few cells, so each round adds all of one cell's lanes."""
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


@triton.jit
def _store_facts(
    rivals_out,
    loss_out,
    confidence_out,
    margins_out,
    places,
    live,
    rivals,
    own,
    top,
    spread,
    PROBABILITIES: tl.constexpr,
    LEAST_PROBABILITY: tl.constexpr,
):
    """Writes what `score_facts.of` would give."""
    if rivals_out is not None:
        tl.store(rivals_out + places, rivals, live)
    if loss_out is not None:
        if PROBABILITIES:
            least = tl.full([], LEAST_PROBABILITY, own.dtype)
            loss = -tl.log(tl.minimum(tl.maximum(own, least), 1 - least))
        else:
            loss = tl.where(top == own, 0.0, top - own) + tl.log(spread)
        tl.store(loss_out + places, loss, live)
    if confidence_out is not None:
        tl.store(confidence_out + places, top if PROBABILITIES else 1 / spread, live)
    if margins_out is not None:
        tl.store(margins_out + places, tl.where(top == own, 0.0, top - own), live)


_VARYING = ["preds", "target", "mask", "packed", "inner", "blocks", "ignore", "top_k", "table_row", "preds_class"]
_VARYING += [f"{name}_{stride}" for name in ("preds", "target", "mask") for stride in ("row", "step")]


@triton.jit(do_not_specialize=_VARYING)
def count(
    preds,
    target,
    mask,
    table,
    slots_out,
    rivals_out,
    loss_out,
    confidence_out,
    margins_out,
    packed: tl.int32,
    cuts,
    inner: tl.int64,
    blocks: tl.int32,
    ignore: tl.int64,
    top_k: tl.int32,
    table_row: tl.int64,
    preds_class: tl.int64,
    preds_row: tl.int64,
    preds_step: tl.int64,
    target_row: tl.int64,
    target_step: tl.int64,
    mask_row: tl.int64,
    mask_step: tl.int64,
    SOURCE: tl.constexpr,
    PROBABILITIES: tl.constexpr,
    LEAST_PROBABILITY: tl.constexpr,
    ADJACENT: tl.constexpr,
    BOOL_PREDS: tl.constexpr,
    BOOL_TARGET: tl.constexpr,
    CLASSES: tl.constexpr,
    LABELS: tl.constexpr,
    ACROSS_LABELS: tl.constexpr,
    IGNORING: tl.constexpr,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """Counts `blocks` blocks of one row into `table`, and writes a value for each position to every other output.

    Any output may be None. For multilabel, each row is one label's positions, or with ACROSS_LABELS the labels repeat
    along the only row. With ADJACENT, the scores of a packed position lie side by side.
    """
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    own_label = 0 if ACROSS_LABELS else tl.program_id(0) % LABELS
    FACTS: tl.constexpr = (rivals_out is not None) or (loss_out is not None) or (margins_out is not None)
    SPREAD: tl.constexpr = (not PROBABILITIES) and ((loss_out is not None) or (confidence_out is not None))
    if table is not None:
        table += (tl.program_id(0) // LABELS).to(tl.int64) * table_row
    if BINS:
        histogram = tl.zeros([BINS], tl.int32)

    for PACKED in tl.static_range(2):
        if packed == PACKED:
            length = inner // ALIGNMENT * ALIGNMENT if PACKED and not ADJACENT else inner
            class_step = (1 if ADJACENT else preds_class // ALIGNMENT * ALIGNMENT) if PACKED else preds_class
            step = (CLASSES if ADJACENT else 1) if PACKED else preds_step
            step_of_target = 1 if PACKED else target_step
            first = tl.program_id(1).to(tl.int64) * blocks * BLOCK
            end = tl.minimum(first + blocks.to(tl.int64) * BLOCK, length)
            while first < end:
                start = first // BLOCK * BLOCK  # which tells the compiler that it is a multiple
                live = lanes < tl.minimum(length - start, BLOCK).to(tl.int32)
                label = ((start % LABELS).to(tl.int32) + lanes) % LABELS if ACROSS_LABELS else own_label
                base, offsets = preds + (row * preds_row + start * step), lanes * step
                targets = target + (row * target_row + start * step_of_target)
                if PACKED and (not ADJACENT or BLOCK * CLASSES % ALIGNMENT.value == 0):
                    base = tl.multiple_of(base, ALIGNMENT)
                if PACKED and not ADJACENT:
                    targets = tl.multiple_of(targets, ALIGNMENT)

                given = tl.load(targets + lanes * step_of_target, live)
                actual, verdict = _actual(given, CLASSES, ignore, IGNORING, BOOL_TARGET)
                places = row * length + start + lanes
                if SOURCE == "scores":
                    own = tl.zeros([BLOCK], tl.float64 if preds.dtype.element_ty == tl.float64 else tl.float32)
                    if FACTS:
                        valid = live & (verdict == FIRST_CELL)
                        own = _widened(tl.load(base + offsets + actual.to(tl.int64) * class_step, valid))
                    predicted, fault, top, ahead, spread = _read_scores(
                        base, offsets, class_step, live, actual, own,
                        CLASSES, PROBABILITIES, rivals_out is not None, SPREAD, BLOCK, WIDTH,
                        4 if WIDTH == 1 and (PACKED or ADJACENT) else 1,
                    )  # fmt: skip
                    _store_facts(
                        rivals_out, loss_out, confidence_out, margins_out, places, live,
                        tl.minimum(ahead, top_k), own, top, spread, PROBABILITIES, LEAST_PROBABILITY,
                    )  # fmt: skip
                elif SOURCE == "labels":
                    predicted = tl.load(base + offsets, live)
                    predicted = (predicted != 0 if BOOL_PREDS else predicted).to(tl.int64)
                    fault = tl.where((predicted < 0) | (predicted >= CLASSES), BAD_LABEL, 0)
                else:
                    scores = _widened(tl.load(base + offsets, live))
                    predicted = scores > tl.load(cuts + label)
                    fault = tl.where(scores != scores, NAN_SCORE, 0)
                    if PROBABILITIES:
                        fault = tl.where(_is_no_probability(scores, scores), BAD_PROBABILITY, fault)

                if CLASSES > 4096:
                    actual = actual.to(tl.int64)
                cells = FIRST_CELL + actual * CLASSES + predicted.to(tl.int32)
                slots = tl.where(verdict < FIRST_CELL, verdict, tl.where(fault != 0, fault, cells))
                if mask is not None:
                    keep = tl.load(mask + row * mask_row + (start + lanes) * mask_step, live, 0)
                    slots = tl.where(keep != 0, slots, SKIPPED)
                slots = tl.where(live, slots, SKIPPED)
                labelled = tl.where(slots < FIRST_CELL, slots, slots + 4 * label) if LABELS > 1 else slots

                if slots_out is not None:
                    tl.store(slots_out + places, labelled, live)
                if BINS:  # along one label's positions, the histogram holds that label alone
                    histogram += tl.histogram(labelled if ACROSS_LABELS else slots, BINS)
                elif table is not None:
                    _add_common_first(table, labelled, slots != SKIPPED, BLOCK, 4 if BLOCK >= 32 else 0)
                first += BLOCK
    if BINS:
        bins = tl.arange(0, BINS)
        bins_at = table + tl.where(bins < FIRST_CELL, bins, bins + 4 * own_label)
        tl.atomic_add(bins_at, histogram.to(tl.int64), (histogram > 0) & (bins != SKIPPED), sem="relaxed")
