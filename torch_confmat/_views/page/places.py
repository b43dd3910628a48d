"""Which classes and groups a page holds. Cells and mistakes refer to them by their place on the page."""

from typing import Any

import numpy as np

from torch_confmat._statistics.by_group import ByGroup, telling_score
from torch_confmat._statistics.ordering import most_confused
from torch_confmat._statistics.record import Record
from torch_confmat._views.page.numbers import amounts

MAX_CLASSES = 10_000
MAX_GROUPS, _GROUPS_IN_A_HURRY = 200, 50


class Places:
    def __init__(self, record: Record, hurry: bool) -> None:
        self.record, self.classes = record, most_confused(record, MAX_CLASSES, worst=MAX_CLASSES // 2)
        self.of_class = _inverse(self.classes, record.layout.size)
        self.groups: dict[str, np.ndarray] = {}
        for name in record.scored_groupings:
            order = ByGroup.of(record, name).worst_first(telling_score(record, name))
            self.groups[name] = order[: _GROUPS_IN_A_HURRY if hurry else MAX_GROUPS]

    @property
    def all_classes(self) -> bool:
        return len(self.classes) == self.record.layout.size

    def of_cells(self, cells: np.ndarray) -> np.ndarray:
        """Each as row * width + column, or -1. A multilabel row is a label's TN, FP, FN and TP."""
        multilabel = self.record.multilabel
        rows, columns = np.divmod(cells, 4 if multilabel else self.record.layout.size)
        rows, columns = self.of_class[rows], columns if multilabel else self.of_class[columns]
        return np.where((rows >= 0) & (columns >= 0), rows * (4 if multilabel else len(self.classes)) + columns, -1)

    def cells(self, index: np.ndarray, values: np.ndarray) -> dict[str, Any]:
        """Gaps are shorter than the indices themselves."""
        return {"gaps": np.diff(self.of_cells(index), prepend=0).tolist(), "values": amounts(values)}

    def groups_of(self, rows: np.ndarray) -> list[list[int]]:
        """For each grouping, the place of each of these kept samples' group, or -1."""
        found = []
        for name, held in self.groups.items():
            by_group = ByGroup.of(self.record, name)
            found.append(np.append(_inverse(held, by_group.count), -1)[by_group.unit_of_row[rows]].tolist())
        return found


def _inverse(held: np.ndarray, size: int) -> np.ndarray:
    places = np.full(size, -1)
    places[held] = np.arange(len(held))
    return places
