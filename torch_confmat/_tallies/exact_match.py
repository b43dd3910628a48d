"""How many multilabel rows have every label right."""

from dataclasses import dataclass

from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._tallies.base import Additive, Entries
from torch_confmat._tallies.row_facts import Request, Rows, slots, weights


@dataclass(frozen=True, eq=False)
class ExactMatch(Additive):
    """Rows with a wrong label, then rows with none."""

    name = "exact_match"
    called = "exact match"
    asked_by = "'exact_match' among its scores, or keep_samples=True"

    @classmethod
    def size(cls, request: Request) -> int:
        return 2

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        """Judges each row on its counted labels. It weighs the mean of their weights."""
        cells, weight = slots(rows), weights(rows)
        counted = cells >= FIRST_CELL if weight is None else weight > 0
        wrong = counted & ((cells ^ cells >> 1) & 1).bool()  # the last two bits are the target and the prediction
        places = (2 - wrong.any(1).long()) * counted.any(1)
        return [(places, None if weight is None else weight.sum(1) / counted.sum(1).clamp_(min=1))]
