"""The kinds of entity error that the matrix cannot tell apart."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._tallies.part import Additive, Entries, Regrouping
from torch_confmat._tallies.rows import Request, Rows, fact, slots, weights


@fact
def span_errors(rows: Rows) -> Tensor:
    """For each row, as `spans.read` gives them. Rows of entities come with this column."""
    return slots(rows).new_zeros(rows.count, 3)


@dataclass(frozen=True, eq=False)
class SpanErrors(Additive):
    """Wrong boundary, missed, spurious."""

    name = "span_errors"
    called = "kinds of entity error"
    asked_by = "EntityConfusionMetrics"

    @classmethod
    def size(cls, request: Request) -> int:
        return 3

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        errors, weight = span_errors(rows), weights(rows)
        if weight is not None:  # one for each row; a bad one's row has no entities
            errors = errors * weight.where(slots(rows) >= FIRST_CELL, 0).view(rows.count, -1).amax(1, keepdim=True)
        return [(torch.arange(1, 4, device=errors.device).expand(errors.shape), errors)]

    def regrouped(self, regrouping: Regrouping) -> "SpanErrors":
        return self
