"""The kinds of entity error that the matrix cannot tell apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL, Layout
from torch_confmat._tallies.base import Additive, Entries, Regrouping
from torch_confmat._tallies.row_facts import Request, Rows, fact, slots, weights


@fact
def span_errors(rows: Rows) -> Tensor:
    """Each row's kinds of entity error, from `tags.read`. Rows of entities come with this column."""
    return slots(rows).new_zeros(rows.count, SpanErrors.size(rows.request))


@dataclass(frozen=True, eq=False)
class SpanErrors(Additive):
    """For each class: wrong boundary, missed, spurious. Those of "(none)" are of types that were not recorded."""

    name = "span_errors"
    called = "kinds of entity error"
    asked_by = "EntityConfusionMetrics"

    @classmethod
    def size(cls, request: Request) -> int:
        return 3 * request.rules.layout.size

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        errors, weight = span_errors(rows), weights(rows)
        if weight is not None:  # one for each row; a bad one's row has no entities
            errors = errors * weight.where(slots(rows) >= FIRST_CELL, 0).view(rows.count, -1).amax(1, keepdim=True)
        return [(torch.arange(1, 1 + errors.shape[1], device=errors.device).expand(errors.shape), errors)]

    @property
    def by_class(self) -> np.ndarray:
        return self.sums.reshape(-1, 3)

    @classmethod
    def load(cls, data: Mapping[str, Any], layout: Layout) -> "SpanErrors":
        """Version 2 has only the three totals."""
        return cls(np.pad(data["sums"], (3 * layout.size - len(data["sums"]), 0)))

    def regrouped(self, regrouping: Regrouping) -> "SpanErrors":
        size, sums = len(self.by_class), np.zeros((regrouping.layout.size, 3), self.sums.dtype)
        np.add.at(sums, regrouping.move(np.arange(size) * size) // regrouping.layout.size, self.by_class)
        return SpanErrors(sums.ravel())
