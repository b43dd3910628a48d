"""Each class's hits, false alarms and misses, worked out where the counts are. Most scores need nothing more."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL, Layout
from torch_confmat._count import scatter


def of_table(table: Any, layout: Layout) -> Any:
    """Shape (3, classes), or for multilabel (3, labels, 2). The table is a tensor, or an array of whole counts."""
    cells = table[FIRST_CELL:].reshape(layout.shape)
    hits = cells.diagonal(0, -2, -1)
    if type(table) is np.ndarray:
        return np.array([hits, np.add.reduce(cells, -2) - hits, np.add.reduce(cells, -1) - hits], np.float64)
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
    if weights is None:  # as integers, since deterministic mode refuses to scatter floats on MPS
        weights = torch.ge(slots, FIRST_CELL, out=torch.empty_like(slots, dtype=torch.int32))
        wrong = torch.ne(actual, predicted, out=torch.empty_like(weights))
    else:
        wrong = weights * (actual != predicted)
    sums = weights.new_zeros(3, layout.side)
    for line, classes, amounts in zip(sums, (actual, predicted, actual), (weights - wrong, wrong, wrong), strict=True):
        scatter.add(line, classes, amounts)
    return sums
