"""How many multilabel rows have every label right."""

from dataclasses import dataclass

import numpy as np

from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._tallies.protocol import Part, Request, TableTally
from torch_confmat._tallies.step import Step


@dataclass(frozen=True, eq=False)
class ExactMatch(Part):
    counts: np.ndarray  # rows with a wrong label, then rows with none

    def merge(self, other: "ExactMatch") -> "ExactMatch":
        return ExactMatch(self.counts + other.counts)


class ExactMatchTally(TableTally):
    part = ExactMatch
    asked_by = "'exact_match' among its scores, or keep_samples=True"

    @staticmethod
    def size(request: Request) -> int:
        return 2

    def add(self, step: Step) -> None:
        """A row is judged on the labels that were counted, and weighs the mean of their weights."""
        counted, weight = step.slots >= FIRST_CELL, step.valid.weight
        wrong = counted & (step.slots % 4 % 3 != 0)  # FIRST_CELL is a multiple of 4
        labels = counted.sum(1)
        step.add_to(self.table, 2 - wrong.any(1).long(), labels > 0, None if weight is None else weight.sum(1) / labels)

    def read(self) -> ExactMatch:
        return ExactMatch(self.sums())
