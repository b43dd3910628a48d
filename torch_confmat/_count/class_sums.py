"""Each class's hits, false alarms and misses, worked out where the counts are. Most scores need nothing more."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.devices import widest_float
from torch_confmat._common.layout import FIRST_CELL, Layout
from torch_confmat._count import scatter


def library_of(values: Any) -> Any:
    """NumPy or torch. The formulas of the class sums use only what both spell alike."""
    return torch if type(values) is torch.Tensor else np


class Sums:
    """Each class's true and false positives and negatives, against the rest."""

    def __init__(self, tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, tn: np.ndarray | None = None) -> None:
        self.tp, self.fp, self.fn, self._tn = tp, fp, fn, tn
        self.support, self.predicted = tp + fn, tp + fp

    @cached_property
    def either(self) -> np.ndarray:
        return self.support + self.predicted

    @property
    def tn(self) -> np.ndarray:
        if self._tn is None:
            # The two are equal, but under weights only one of them is exactly 0 when the true value is.
            by_rows = self.support.sum(-1, keepdims=True) - self.support - self.fp
            by_columns = self.predicted.sum(-1, keepdims=True) - self.predicted - self.fn
            self._tn = library_of(by_rows).minimum(by_rows, by_columns).clip(min=0)
        return self._tn

    def positives(self) -> "Sums":
        """Takes the positive class's sums from those of 2 x 2 matrices."""
        return Sums(self.tp[..., 1], self.fp[..., 1], self.fn[..., 1], self.tp[..., 0])

    def pooled(self, included: np.ndarray) -> "Sums":
        return Sums(*((part * included).sum(-1) for part in (self.tp, self.fp, self.fn, self.tn)))


def of_table(table: Tensor, layout: Layout) -> Tensor:
    """Shape (3, classes), or for multilabel (3, labels, 2)."""
    cells = table[FIRST_CELL:].view(layout.shape)
    hits = cells.diagonal(dim1=-2, dim2=-1)
    if not table.is_floating_point():
        return torch.stack([hits, cells.sum(-2) - hits, cells.sum(-1) - hits])
    errors = cells.clone()  # subtracting a large weight would lose the small ones
    errors.diagonal(dim1=-2, dim2=-1).zero_()
    return torch.stack([hits, errors.sum(-2), errors.sum(-1)])


def of_cells(slots: np.ndarray, amounts: np.ndarray, layout: Layout) -> np.ndarray:
    """The same on the host, in float64, from occupied slots in order."""
    first = slots.searchsorted(FIRST_CELL)
    (row, predicted), amounts = np.divmod(slots[first:] - FIRST_CELL, layout.side), amounts[first:]
    column = predicted if layout.matrices == 1 else row - row % layout.side + predicted
    errors, size = amounts * (row != column), layout.matrices * layout.side
    sums = [np.bincount(*each, size) for each in ((row, amounts - errors), (column, errors), (row, errors))]
    return np.array(sums, np.float64).reshape(3, *layout.shape[:-1])


def of_slots(slots: Tensor, weights: Tensor | None, layout: Layout) -> Tensor:
    """The same for multiclass positions, without making their matrix. `weights` are 0 where nothing was counted."""
    cells = (slots - FIRST_CELL).clamp_(min=0)  # what was left out adds nothing to cell 0
    actual, predicted = cells // layout.side, cells % layout.side
    if weights is None:
        weights = torch.ge(slots, FIRST_CELL, out=torch.empty_like(slots, dtype=widest_float(slots.device)))
        wrong = torch.ne(actual, predicted, out=torch.empty_like(weights))
    else:
        wrong = weights * (actual != predicted)
    sums = weights.new_zeros(3, layout.side)
    for line, classes, amounts in zip(sums, (actual, predicted, actual), (weights - wrong, wrong, wrong), strict=True):
        scatter.add(line, classes, amounts)
    return sums
