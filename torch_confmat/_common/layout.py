"""The shape of the counts, and the flat table of slots that every back end writes to.

Each position of a batch lands in exactly one slot: `SKIPPED`, one of the faults, or `FIRST_CELL` plus the flat index
of its cell. Shapes therefore never depend on values, and one all-reduce carries the counts and the faults together.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

Kind = Literal["multiclass", "binary", "multilabel"]

SKIPPED = 0
BAD_TARGET, FRACTIONAL_TARGET, BAD_LABEL, NAN_SCORE, NO_SCORE, BAD_PROBABILITY, BAD_WEIGHT = range(1, 8)
FIRST_CELL = 8  # part of the state_dict format

NO_CLASS = -(2**61)  # the label of a soft target that has no largest class

# In slot order. These names are part of the saved format.
FAULT_NAMES = (
    "target out of range",
    "fractional target",
    "predicted label out of range",
    "NaN score",
    "all scores -inf",
    "probability outside [0, 1]",
    "negative or non-finite weight",
)

# The tables of the tallies that a back end can add to. Place 0 of each takes what is left out.
DIGIT_BITS = 24  # a loss is summed as whole digits of this many bits, of which digit 2 counts ones
FINITE, INFINITE, FIRST_DIGIT = range(3)
CONFIDENCE_BINS = 15
CONFIDENCE_BASE = 1 << 20  # a confidence is summed as two whole digits of this base
CONFIDENCE_EDGES = np.arange(1, CONFIDENCE_BINS) / CONFIDENCE_BINS

MAX_DENSE_CLASSES = 4096
MAX_CLASSES = 10_000_000


def dense_size(classes: int) -> str:
    return f"{classes * classes * 8 / 1e9:,.1f} GB"


@dataclass(frozen=True)
class Layout:
    """One `size` x `size` matrix, or for multilabel `size` matrices of 2 x 2."""

    kind: Kind
    size: int

    def __post_init__(self) -> None:
        if self.size > MAX_CLASSES:
            raise ValueError(
                f"{self.size:,} classes is past the limit of {MAX_CLASSES:,}: scoring them would take about "
                f"{self.size * 80 / 1e9:,.1f} GB. Renumber the classes in use from 0, or group them."
            )

    @cached_property
    def side(self) -> int:
        return 2 if self.kind == "multilabel" else self.size

    @cached_property
    def matrices(self) -> int:
        return self.size if self.kind == "multilabel" else 1

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.size, 2, 2) if self.kind == "multilabel" else (self.size, self.size)

    @cached_property
    def cells(self) -> int:
        return self.matrices * self.side * self.side

    @cached_property
    def sparse(self) -> bool:
        return self.side > MAX_DENSE_CLASSES


def occupied(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slots = (table != 0).nonzero()[0]
    return slots, table[slots]


def coalesce(index: np.ndarray, values: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Sorted distinct indices and the non-zero sum of each one's values. Without values, each entry counts one."""
    if values is None:
        return np.unique(index, return_counts=True)
    if len(index) == 0:
        return index, values
    if (span := index.max() + 1) <= 4 * len(index):
        np.add.at(table := np.zeros(span, values.dtype), index, values)
        places, sums = occupied(table)
        return places.astype(index.dtype, copy=False), sums
    # A stable sort merges runs that are already sorted in linear time, and most callers join sorted runs.
    order = np.argsort(index, kind="stable")
    index = index[order]
    starts = np.flatnonzero(np.concatenate([[True], index[1:] != index[:-1]]))
    sums = np.add.reduceat(values[order], starts)
    return (index[starts], sums) if sums.all() else (index[starts[sums != 0]], sums[sums != 0])


def faults_by_name(faults: Iterable[float]) -> dict[str, int]:
    return {name: int(count) for name, count in zip(FAULT_NAMES, faults, strict=True) if count}
