"""Compiled loops for the tallies whose benchmarks demand one. Each has a plain-torch twin, which defines it."""

from typing import Any

import numpy as np
from numpy import ndarray

from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._count.numba_loops import compiled, prefetch
from torch_confmat._inputs.tags import CLOSES, CONTINUES, STARTS

BUCKET_BLOCK = 128


@compiled
def count_rivals(scores: ndarray, actual: ndarray, most: int) -> ndarray:
    rivals = np.empty(len(actual), np.int32)
    for i in range(len(actual) - 1, -1, -1):  # the counting has just left the last rows in the cache
        own, earlier, later = scores[i, actual[i]], scores[i, : actual[i]], scores[i, actual[i] :]
        ahead = np.int32(0)
        for c in range(len(earlier)):
            ahead = np.int32(ahead + np.int32(earlier[c] >= own))
        for c in range(len(later) if ahead < most else 0):
            ahead = np.int32(ahead + np.int32(later[c] > own))
        rivals[i] = ahead if ahead < most else most
    return rivals


@compiled
def _bucket(score: Any, logits: bool, bits: int, grain: int, cap: int, edges: bool, middle: int) -> Any:
    """`Grid.buckets` for one float32. To vectorise, the size is a float64, whose leading bits are the bucket."""
    if logits:
        scaled = np.float64(abs(score)) * 2.0**31
        scaled = scaled if scaled < cap else np.float64(cap)  # NaN too
        size, negative = np.floor(scaled) + np.ceil(scaled), score < 0
    else:
        near = np.float32(min(score, np.float32(1) - score))
        distance = np.int32(0x3F00_0000 - max(np.float32(near).view(np.int32), np.int32(0)))
        size, negative = 512.0 * np.float64(distance) + (1.0 if near < 0 else 0.0), score < np.float32(0.5)
    size = size if size <= cap else cap * (1 + 2.0**-30)  # a float64 may not hold cap + 1
    size = size if size > 0 else 0.0
    even = np.float64(1 << grain + bits)  # below this the buckets are evenly spaced
    place = np.float64(size + (size if size > even else even)).view(np.int64) - np.float64(even).view(np.int64)
    code = np.int32(2 * (np.uint64(place) >> np.uint64(52 - bits))) + np.int32(place << 12 + bits != 0)
    code = -code if negative else code
    return middle + (code if edges else (code + 1) >> 1)


@compiled
def count_buckets(
    scores: ndarray,
    target: ndarray,
    mask: ndarray | None,
    columns: int,
    multiclass: bool,
    logits: bool,
    bits: int,
    grain: int,
    cap: int,
    edges: bool,
    middle: int,
    buckets: int,
    table: ndarray,
) -> None:
    """Finds a block's slots in loops that vectorise, and adds them one block later.

    The table is too large for the cache, so a block's slots are fetched while the next block's are found.
    """
    rows = max(1, BUCKET_BLOCK // columns)
    slots = np.empty(rows * columns, np.uint32)
    waiting = np.zeros(rows * columns, np.uint32)  # slot 0 takes what is left out
    offsets = (1 + np.arange(rows * columns) % columns * 2 * buckets).astype(np.uint32)
    for first in range(0, len(scores) // columns, rows):
        x = scores[first * columns : (first + rows) * columns]
        for i in range(len(x)):
            slots[i] = offsets[i] + _bucket(x[i], logits, bits, grain, cap, edges, middle)
        if multiclass:
            for row in range(len(x) // columns):
                slots[row * columns + target[first + row]] += buckets
                if mask is not None and not mask[first + row]:
                    slots[row * columns : (row + 1) * columns] = 0
        else:
            y = target[first * columns :]
            for i in range(len(x)):
                slots[i] += buckets * y[i]
                if mask is not None:
                    slots[i] *= mask[np.uint64(first * columns + i)]
        for i in range(len(x)):
            table[waiting[i]] += 1
            waiting[i] = slots[i]
            prefetch(table, np.int64(slots[i]))
    for slot in waiting:
        table[slot] += 1


@compiled
def _find_entities(tags: ndarray, transitions: ndarray, restarts: bool, firsts: ndarray, covered: ndarray) -> None:
    """Where an entity ends, `firsts` gets its start, and elsewhere -1. `tags` end in an O."""
    first, before = -1, STARTS
    for i in range(len(tags)):
        move = transitions[tags[i - 1], tags[i]]
        restarted = restarts and move & STARTS and not before & (STARTS | CONTINUES)
        firsts[i], covered[i], before = -1, False, move
        if restarted or not move & CONTINUES:
            if first >= 0 and move & CLOSES:
                firsts[i - 1] = first
                covered[first:i] = True
            first = i if move & STARTS else -1


@compiled
def read_entities(
    tokens: ndarray, transitions: ndarray, types: ndarray, restarts: bool, slots: ndarray, errors: ndarray
) -> None:
    """Does what `tags.read` does, into arrays of zeros."""
    count, none, room = len(types) - 1, types[-1], (2, tokens.shape[1] + 1)
    tags, firsts, covered = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.bool_)
    for row in range(len(tokens)):
        length, faults = 0, 0
        for token in tokens[row]:
            if token >= FIRST_CELL:
                tags[0, length], tags[1, length] = divmod(np.uint32(token - FIRST_CELL), np.uint32(count))
                length += 1
            else:
                faults += 1
                slots[row, -faults, 0] = token
        tags[:, length] = count
        for side in range(2):
            _find_entities(tags[side, : length + 1], transitions, restarts, firsts[side], covered[side])
        for i in range(length):
            actual, predicted, matched = types[tags[0, i]], types[tags[1, i]], firsts[0, i] == firsts[1, i]
            if firsts[0, i] >= 0:
                slots[row, i, 0] = FIRST_CELL + actual * (none + 1) + (predicted if matched else none)
                if not matched:
                    errors[row, actual, 0 if covered[1, firsts[0, i] : i + 1].any() else 1] += 1
            if firsts[1, i] >= 0 and not matched:
                slots[row, i, 1] = FIRST_CELL + none * (none + 1) + predicted
                errors[row, predicted, 2] += not covered[0, firsts[1, i] : i + 1].any()
