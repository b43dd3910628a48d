"""Triton kernels that add a fact of each position to its tally's table. Each tally's `entries` defines the answer."""

import triton
import triton.language as tl

from torch_confmat._common import layout

BLOCK = tl.constexpr(1024)  # so that a block's sum of 20-bit digits fits in an int32
FIRST_CELL = tl.constexpr(layout.FIRST_CELL)
DIGIT_BITS = tl.constexpr(layout.DIGIT_BITS)
DIGIT_BASE = tl.constexpr(2.0**layout.DIGIT_BITS)
FINITE = tl.constexpr(layout.FINITE)
INFINITE = tl.constexpr(layout.INFINITE)
FIRST_DIGIT = tl.constexpr(layout.FIRST_DIGIT)
CONFIDENCE_BINS = tl.constexpr(layout.CONFIDENCE_BINS)
CONFIDENCE_BASE = tl.constexpr(float(layout.CONFIDENCE_BASE))


@triton.jit
def _add(place, amount):
    tl.atomic_add(place, amount.to(tl.int64), amount != 0, sem="relaxed")


@triton.jit
def _add_ranks(table, rivals, counted, BINS: tl.constexpr):
    histogram = tl.histogram(tl.where(counted, rivals + 1, 0), BINS)
    bins = tl.arange(0, BINS)
    _add(table + bins, tl.where(bins > 0, histogram, 0))


@triton.jit
def _add_digits(table, values, counted):
    infinite = counted & (values == float("inf"))
    finite = counted & ~infinite
    _add(table + 1 + FINITE, tl.sum(finite.to(tl.int32)))
    _add(table + 1 + INFINITE, tl.sum(infinite.to(tl.int32)))
    values = tl.where(finite & (values > 0), values, 0.0)
    # How many digits a value has beyond the ones, by its exponent. Scaling by a power of two rounds nothing.
    beyond = tl.maximum((values.to(tl.int32, bitcast=True) >> 23) - 127, 0) // DIGIT_BITS
    rest = values * ((127 - beyond * DIGIT_BITS) << 23).to(tl.float32, bitcast=True)
    for step in tl.static_range(3):
        whole, place = tl.floor(rest), table + 1 + FIRST_DIGIT + 2 - step
        _add(place, tl.sum(tl.where(beyond == 0, whole, 0.0).to(tl.int64)))
        _add(place + beyond, tl.where(beyond == 0, 0.0, whole))
        rest = (rest - whole) * DIGIT_BASE


@triton.jit
def _add_confidences(table, values, counted, hit, edges):
    values = tl.minimum(tl.maximum(tl.where(counted, values, 0.0), 0.0), 1.0)
    scaled = values * CONFIDENCE_BASE
    high = tl.floor(scaled)
    low = ((scaled - high) * CONFIDENCE_BASE).to(tl.int32)
    outcomes = tl.where(hit, 1 << 16, 1)  # one sum counts the hits and the misses
    bins = tl.where(counted, 0, -CONFIDENCE_BINS)
    for edge in range(CONFIDENCE_BINS - 1):
        bins += (values > tl.load(edges + edge)).to(tl.int32)
    for index in range(CONFIDENCE_BINS):
        inside, place = bins == index, table + 1 + 4 * index
        both = tl.sum(tl.where(inside, outcomes, 0))
        _add(place, both & 0xFFFF)
        _add(place + 1, both >> 16)
        _add(place + 2, tl.sum(tl.where(inside, high.to(tl.int32), 0)))
        _add(place + 3, tl.sum(tl.where(inside, low, 0)))


@triton.jit(do_not_specialize=["values", "slots", "length"])
def add_values(
    table, values, slots, edges, length: tl.int64, HOW: tl.constexpr, CLASSES: tl.constexpr, BINS: tl.constexpr
):
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    cells = tl.load(slots + places, places < length, 0) - FIRST_CELL
    given, counted = tl.load(values + places, places < length, 0), cells >= 0
    if HOW == "ranks":
        _add_ranks(table, given, counted, BINS)
    elif HOW == "digits":
        _add_digits(table, given, counted)
    else:
        _add_confidences(table, given, counted, cells % (CLASSES + 1) == 0, edges)
