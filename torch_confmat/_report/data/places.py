"""Which classes and groups a page holds. Cells and mistakes refer to them by their place on the page."""

from functools import cached_property
from typing import Any

import numpy as np

from torch_confmat._display.class_order import most_confused
from torch_confmat._inputs.ids import SAMPLE
from torch_confmat._report.data.formulas import has_formula
from torch_confmat._report.data.json_numbers import amounts
from torch_confmat._scores.group_scores import ByGroup, telling_score
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record, largest

MAX_CLASSES = 10_000
MAX_GROUPS, _GROUPS_IN_A_HURRY = 200, 50
GROUPS_OF_A_CLASS = 6  # and of a cell
_CLASSES_WITH_GROUPS = _CELLS_WITH_GROUPS = 30
_MOST_CLASS_SCORES = 5_000_000


class Places:
    def __init__(self, record: Record, hurry: bool) -> None:
        self.record, self.worst_classes_held = record, MAX_CLASSES // 2
        self.classes = most_confused(record, MAX_CLASSES, self.worst_classes_held)
        self.of_class = _inverse(self.classes, record.layout.size)
        self.groups: dict[str, np.ndarray] = {}  # worst first
        # For each view that a grouping's groups were chosen for, how many of its worst are held.
        self.chosen_for: dict[str, dict[str, Any]] = {}
        self.ids_of_worst_rows: list[Any] = []  # in the order in which they should get a picture
        for name in record.scored_groupings:
            self._choose_groups(ByGroup.of(record, name), _GROUPS_IN_A_HURRY if hurry else MAX_GROUPS)

    def _choose_groups(self, groups: ByGroup, most: int) -> None:
        """The worst overall, the worst for each of the worst classes, and the rows that have the commonest errors."""
        score = telling_score(self.record, groups.name)
        order, of_class = groups.worst_first(score), _worst_by_class(groups, score)
        of_cell = _most_by_cell(groups) if groups.name == SAMPLE else {}
        chosen = [*dict.fromkeys(in_turns(order[:most].tolist(), *of_class.values(), *of_cell.values()))]
        self.groups[groups.name] = order[np.isin(order, chosen)]
        self.chosen_for[groups.name] = {
            "overall": most,
            "byClass": {int(self.of_class[index]): len(each) for index, each in of_class.items()},
            "byCell": {int(self.of_cells(np.array(cell))): len(each) for cell, each in of_cell.items()},
        }
        if self.record.groups_are_ids(groups.name):
            self.ids_of_worst_rows = groups.keys[chosen].tolist()

    @property
    def all_classes(self) -> bool:
        return len(self.classes) == self.record.layout.size

    def of_cells(self, cells: np.ndarray) -> np.ndarray:
        """Converts cells to the page's row * width + column, or -1. A multilabel row is a label's TN, FP, FN and TP."""
        multilabel = self.record.multilabel
        rows, columns = np.divmod(cells, 4 if multilabel else self.record.layout.size)
        rows, columns = self.of_class[rows], columns if multilabel else self.of_class[columns]
        return np.where((rows >= 0) & (columns >= 0), rows * (4 if multilabel else len(self.classes)) + columns, -1)

    @cached_property
    def of_name(self) -> dict[str, int]:
        return {self.record.name(index): place for place, index in enumerate(self.classes.tolist())}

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


def _worst_by_class(groups: ByGroup, score: Name) -> dict[int, list[int]]:
    """Finds the groups in which each of the worst classes does worst. Among equals, most errors come first."""
    record = groups.record
    if groups.count * record.layout.size > _MOST_CLASS_SCORES:
        return {}
    if not (has_formula(score) and score.row.by_class(record.layout.kind)):
        score = record.parse("recall")
    values = groups.each(score._replace(average=None)) * (1 if score.row.higher_is_better else -1)
    cells, found = groups.counts.cells, {}
    for index in record.worst_classes(_CLASSES_WITH_GROUPS).tolist():
        own = cells.label == index if record.multilabel else (cells.actual == index) | (cells.predicted == index)
        errors = np.bincount(groups.counts.owner, cells.errors * own, groups.count)
        found[index] = np.lexsort((-errors, values[:, index]))[:GROUPS_OF_A_CLASS].tolist()
    return found


def _most_by_cell(groups: ByGroup) -> dict[int, list[int]]:
    """Finds the groups that have the most of each of the commonest errors."""
    record, cells, found = groups.record, groups.counts.cells, {}
    for cell in record.counts.index[record.largest_errors(_CELLS_WITH_GROUPS)].tolist():
        entries = np.flatnonzero(cells.index == cell)
        found[cell] = groups.counts.owner[entries[largest(cells.values[entries], GROUPS_OF_A_CLASS)]].tolist()
    return found


def in_turns(*lists: list[Any]) -> list[Any]:
    return [each[at] for at in range(max(map(len, lists))) for each in lists if at < len(each)]


def _inverse(held: np.ndarray, size: int) -> np.ndarray:
    places = np.full(size, -1)
    places[held] = np.arange(len(held))
    return places
