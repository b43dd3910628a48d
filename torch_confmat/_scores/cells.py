"""The plain data that scores and views are computed from: occupied cells, and their sums by class."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from torch_confmat._common.layout import Layout, coalesce
from torch_confmat._scores.sums import Sums

# For each occupied cell: the class that it adds to, counted through all the matrices of a layout, and how much.
Statistic = Callable[["Counts"], tuple[np.ndarray, np.ndarray]]
# Which sums of units to make: each unit of a slice by itself, or all, as often as each column of an array says.
Weights = slice | np.ndarray


class Matrices:
    """One matrix or a batch of them, as a score reads it.

    Sums by class have the batch's axis, if there is one, and then the class axis. Multilabel counts have a label axis
    between the two.
    """

    layout: Layout
    places: np.ndarray | None = None  # the classes' own indices, if some were left out

    @property
    def cells(self) -> "Counts":
        """Those that the matrices are sums of."""
        raise NotImplementedError

    def add_up(self, statistic: Statistic, length: int) -> np.ndarray:
        raise NotImplementedError

    def by_class(self, statistic: Statistic) -> np.ndarray:
        layout = self.layout
        sums = self.add_up(statistic, layout.matrices * layout.side)
        return sums.reshape(*sums.shape[:-1], layout.size, 2) if layout.kind == "multilabel" else sums

    @cached_property
    def sums(self) -> Sums:
        return Sums(self.by_class(_hits), self.by_class(_alarms), self.by_class(_misses))


def _hits(counts: "Counts") -> tuple[np.ndarray, np.ndarray]:
    return counts.row, counts.values * counts.right


def _misses(counts: "Counts") -> tuple[np.ndarray, np.ndarray]:
    return counts.row, counts.errors


def _alarms(counts: "Counts") -> tuple[np.ndarray, np.ndarray]:
    several = counts.layout.matrices > 1
    return counts.row - counts.actual + counts.predicted if several else counts.predicted, counts.errors


@dataclass(frozen=True, eq=False)
class Counts(Matrices):
    """The occupied cells by flat index, so no size of matrix is ever built whole."""

    layout: Layout
    index: np.ndarray
    values: np.ndarray
    places: np.ndarray | None = field(default=None, kw_only=True)

    # For each occupied cell. Every use needs these, and `forward` would notice the cost of making them lazy.
    row = actual = predicted = right = errors = np.empty(0, np.int64)

    def __post_init__(self) -> None:
        row, predicted = np.divmod(self.index, self.layout.side)
        actual = row % self.layout.side if self.layout.matrices > 1 else row
        right = actual == predicted
        self.__dict__.update(row=row, actual=actual, predicted=predicted, right=right, errors=self.values * ~right)

    @property
    def cells(self) -> "Counts":
        return self

    @cached_property
    def distinct(self) -> np.ndarray:
        """Units may share a cell, and then it stands in `index` once for each."""
        return np.unique(self.index)

    def same_as(self, other: "Counts") -> bool:
        return np.array_equal(self.index, other.index) and np.array_equal(self.values, other.values)

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        """A new matrix with these values in the occupied cells. It is sparse if the layout is."""
        shape = self.layout.shape
        if self.layout.sparse:
            indices, copy = torch.from_numpy(np.stack([self.actual, self.predicted])), torch.from_numpy(values.copy())
            return torch.sparse_coo_tensor(
                indices, copy, shape, device="cpu", is_coalesced=True, check_invariants=False
            )
        dense = np.zeros(self.layout.cells, values.dtype)
        dense[self.index] = values
        return torch.from_numpy(dense.reshape(shape))

    @cached_property
    def label(self) -> np.ndarray:
        return self.row // self.layout.side

    def add_up(self, statistic: Statistic, length: int) -> np.ndarray:
        return np.bincount(*statistic(self), length).astype(np.float64, copy=False)


@dataclass(frozen=True, eq=False)
class UnitSums:
    """What each of `units` adds to each of `length` sums: a sparse matrix."""

    owner: np.ndarray
    places: np.ndarray
    amounts: np.ndarray
    units: int
    length: int

    def under(self, weights: Weights) -> np.ndarray:
        """A line of sums for each unit of a slice, or for each column of an array."""
        if isinstance(weights, slice):
            index, amounts = self._by_unit
            first, last, _ = (end * self.length for end in weights.indices(self.units))
            span = slice(*index.searchsorted([first, last]))
            return np.bincount(index[span] - first, amounts[span], last - first).reshape(-1, self.length) * 1.0
        owners, starts, each = self._by_place
        times = torch.from_numpy(weights)
        dtype = torch.promote_types(times.dtype, each.dtype)
        sums = embedding_bag(owners, times.to(dtype), starts, mode="sum", per_sample_weights=each.to(dtype))
        return sums.numpy().T.astype(np.float64, order="C")

    @cached_property
    def _by_unit(self) -> tuple[np.ndarray, np.ndarray]:
        return coalesce(self.owner * self.length + self.places, self.amounts)

    @cached_property
    def _by_place(self) -> list[torch.Tensor]:
        index, amounts = coalesce(self.places * self.units + self.owner, self.amounts)
        # Float32 is several times quicker, and exact for whole numbers whose sums stay far below 2^24.
        amounts = amounts.astype(np.float32 if amounts.dtype.kind == "i" and amounts.sum() < 2**21 else np.float64)
        starts = index.searchsorted(np.arange(self.length) * self.units)
        return [torch.from_numpy(each) for each in (index % self.units, starts, amounts)]


@dataclass(frozen=True, eq=False)
class UnitCounts:
    """Cells that belong to `units` rows or groups. `owner` says whose each is."""

    cells: Counts
    owner: np.ndarray
    units: int
    _known: dict[Statistic, UnitSums] = field(default_factory=dict)

    def sums_of(self, statistic: Statistic, length: int) -> UnitSums:
        if statistic not in self._known:
            self._known[statistic] = UnitSums(self.owner, *statistic(self.cells), self.units, length)
        return self._known[statistic]

    @classmethod
    def of_cells(cls, layout: Layout, index: np.ndarray) -> "UnitCounts":
        """Makes each cell a unit, so that resampling weights are counts."""
        return cls(Counts(layout, index, np.ones(len(index))), np.arange(len(index)), len(index))


class Weighted(Matrices):
    """A batch of matrices, each a sum of the same units."""

    def __init__(self, units: UnitCounts, weights: Weights) -> None:
        self.layout, self._units, self._weights = units.cells.layout, units, weights

    @property
    def cells(self) -> Counts:
        return self._units.cells

    def add_up(self, statistic: Statistic, length: int) -> np.ndarray:
        return self._units.sums_of(statistic, length).under(self._weights)
