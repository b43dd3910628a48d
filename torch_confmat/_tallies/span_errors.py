"""The kinds of entity error that the matrix cannot tell apart."""

from dataclasses import dataclass

import numpy as np

from torch_confmat._tallies.protocol import Part, Regrouping, Request, TableTally
from torch_confmat._tallies.step import Step


@dataclass(frozen=True, eq=False)
class SpanErrors(Part):
    counts: np.ndarray  # wrong boundary, missed, spurious

    def merge(self, other: "SpanErrors") -> "SpanErrors":
        return SpanErrors(self.counts + other.counts)

    def regrouped(self, regrouping: Regrouping) -> "SpanErrors":
        return self


class SpanErrorsTally(TableTally):
    part = SpanErrors
    asked_by = "EntityConfusionMetrics"

    @staticmethod
    def size(request: Request) -> int:
        return 3

    def add(self, step: Step) -> None:
        assert step.span_errors is not None
        weight = step.batch.weight  # one for each row; a bad one's row has no entities
        amounts = step.span_errors if weight is None else step.span_errors * weight[:, 0].double().nan_to_num()
        self.table[1:] += amounts.sum(1)

    def read(self) -> SpanErrors:
        return SpanErrors(self.sums())
