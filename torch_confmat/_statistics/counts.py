"""The plain data that scores and views are computed from: occupied cells, and their sums by class."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from torch_confmat._counting.layout import Layout, coalesce


@dataclass(frozen=True, eq=False)
class Counts:
    """The occupied cells by flat index, so no size of matrix is ever built whole.

    `values` may have leading axes, which score as a batch of matrices. Sums by class have those axes and then the
    class axis; multilabel counts have a label axis between the two.
    """

    layout: Layout
    index: np.ndarray
    values: np.ndarray
    places: np.ndarray | None = field(default=None, kw_only=True)  # the classes' own indices, if some were left out

    def __post_init__(self) -> None:
        side = self.layout.side
        rows, predicted = np.divmod(self.index, side)
        actual = rows % side if self.layout.matrices > 1 else rows
        # Every use needs these, and `forward` would notice the cost of making them lazy.
        self.__dict__.update(_rows=rows, actual=actual, predicted=predicted, right=actual == predicted)

    # For each occupied cell.
    _rows = actual = predicted = right = np.empty(0, np.int64)

    @cached_property
    def label(self) -> np.ndarray:
        return self._rows // self.layout.side

    @cached_property
    def sums(self) -> "Sums":
        columns = self.predicted if self.layout.matrices == 1 else self._rows - self.actual + self.predicted
        hits = self.values * self.right
        misses, by_class = self.values - hits, self._by_class
        return Sums(
            by_class(self._rows, hits, "tp"), by_class(columns, misses, "fp"), by_class(self._rows, misses, "fn")
        )

    def total_of(self, per_cell: np.ndarray) -> np.ndarray:
        """For each matrix, the sum of its counts, each multiplied by its cell's entry in `per_cell`."""
        return self._by_class(self._rows, self.values * per_cell, per_cell.tobytes()).sum(-1)

    def _by_class(self, classes: np.ndarray, values: np.ndarray, what: Hashable) -> np.ndarray:
        layout = self.layout
        sums = self._add_up(classes, values, layout.matrices * layout.side, what)
        return sums.reshape(*sums.shape[:-1], layout.size, 2) if layout.kind == "multilabel" else sums

    def _add_up(self, classes: np.ndarray, values: np.ndarray, length: int, what: Hashable) -> np.ndarray:
        if values.ndim == 1:
            return np.bincount(classes, values, length).astype(np.float64, copy=False)
        if len(classes) * length <= 4096:
            return values @ (classes[:, None] == np.arange(length)).astype(np.float64)
        return np.stack([np.bincount(classes, row, length) for row in values])


@dataclass(frozen=True, eq=False)
class Stacked(Counts):
    """A batch of `height` matrices, each with cells of its own: `owner` says whose a cell is."""

    owner: np.ndarray
    height: int

    def _add_up(self, classes: np.ndarray, values: np.ndarray, length: int, what: Hashable) -> np.ndarray:
        return super()._add_up(self.owner * length + classes, values, self.height * length, what).reshape(-1, length)


@dataclass(frozen=True, eq=False)
class Resampled(Counts):
    """A batch of matrices, each the sum of the same units, taken as often as a column of `times` says."""

    owner: np.ndarray
    times: np.ndarray  # (units, matrices)
    _shares: dict[Any, Any] = field(default_factory=dict)  # what each unit adds to each sum; worked out once

    def taken(self, times: np.ndarray) -> "Resampled":
        """Shares what is known of the cells, so call it only on counts that have not been scored."""
        twin = copy.copy(self)
        twin.__dict__["times"] = times
        return twin

    def _add_up(self, classes: np.ndarray, values: np.ndarray, length: int, what: Hashable) -> np.ndarray:
        units = len(self.times)
        if what not in self._shares:
            index, amounts = coalesce(classes * units + self.owner, values.astype(np.float64))
            # Float32 is several times quicker, and exact for whole numbers whose sums stay far below 2^24.
            amounts = amounts.astype(np.float32 if values.dtype.kind == "i" and amounts.sum() < 2**21 else np.float64)
            starts = index.searchsorted(np.arange(length) * units)
            self._shares[what] = [*map(torch.from_numpy, (index % units, starts, amounts))]
        owners, starts, amounts = self._shares[what]
        # A sparse matrix times a dense one.
        times = torch.from_numpy(self.times).to(amounts.dtype)
        sums = embedding_bag(owners, times, starts, mode="sum", per_sample_weights=amounts)
        return sums.numpy().T.astype(np.float64, order="C")


class Sums:
    """Each class against the rest, in float64."""

    def __init__(self, tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, tn: np.ndarray | None = None) -> None:
        self.tp, self.fp, self.fn, self._tn = tp, fp, fn, tn
        self.support, self.predicted = tp + fn, tp + fp

    @property
    def tn(self) -> np.ndarray:
        if self._tn is None:
            # The two are equal, but under weights only one of them is exactly 0 when the true value is.
            by_rows = self.support.sum(-1, keepdims=True) - self.support - self.fp
            by_columns = self.predicted.sum(-1, keepdims=True) - self.predicted - self.fn
            self._tn = np.minimum(by_rows, by_columns).clip(min=0)
        return self._tn

    def positives(self) -> "Sums":
        """Of 2 x 2 matrices, class 1 alone."""
        return Sums(self.tp[..., 1], self.fp[..., 1], self.fn[..., 1], self.tp[..., 0])

    def pooled(self, included: np.ndarray) -> "Sums":
        return Sums(*((part * included).sum(-1) for part in (self.tp, self.fp, self.fn, self.tn)))
