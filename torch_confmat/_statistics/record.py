"""Everything that a result knows, as plain data, and the rankings that several views share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torch_confmat._counting.faults import summarize
from torch_confmat._counting.layout import Layout
from torch_confmat._counting.mistakes import Kept
from torch_confmat._statistics.counts import Counts
from torch_confmat._statistics.scores import Policy, Scorer, divide

GROUPED_NOTE = (
    "Rows held many positions, such as pixels or tokens. Intervals assume independent samples, so here they are "
    "likely too narrow."
)


class Confusion(NamedTuple):
    actual: str
    predicted: str
    count: int | float  # type: ignore[assignment]
    rate: float  # share of the actual class


@dataclass(frozen=True, eq=False)
class Record:
    """`counts` has sorted, distinct, non-zero cells. Without `names`, a class goes by its index."""

    counts: Counts
    names: tuple[str, ...] | None = None
    policy: Policy = field(default_factory=Policy)
    invalid: dict[str, int] = field(default_factory=dict)
    grouped: bool = False
    keep_mistakes: int = 0
    mistakes: tuple[Kept, ...] = ()

    @property
    def layout(self) -> Layout:
        return self.counts.layout

    @property
    def multilabel(self) -> bool:
        return self.layout.kind == "multilabel"

    @property
    def weighted(self) -> bool:
        return self.counts.values.dtype.kind == "f"

    @cached_property
    def total(self) -> int | float:
        return self.counts.values.sum().item()

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.counts, self.policy)

    def name(self, index: int) -> str:
        return str(index) if self.names is None else self.names[index]

    def all_names(self) -> tuple[str, ...]:
        return self.names or tuple(map(str, range(self.layout.size)))

    def cell_names(self, cell: int) -> tuple[str, str]:
        """The actual and the predicted name of a flat index."""
        if not self.multilabel:
            return self.name(cell // self.layout.size), self.name(cell % self.layout.size)
        answers = (f"not {self.name(cell // 4)}", self.name(cell // 4))
        return answers[cell // 2 % 2], answers[cell % 2]

    def row_totals(self) -> np.ndarray:
        """For each occupied cell, the total of its row."""
        return self.counts.sums.support.ravel()[self.counts.index // self.layout.side]

    def largest_errors(self, k: int) -> np.ndarray:
        """Where the k largest confusions are among the occupied cells."""
        return largest(self.counts.values * ~self.counts.right, k)

    def confusions(self, k: int) -> list[Confusion]:
        counts, top = self.counts, self.largest_errors(k)
        return [
            Confusion(*self.cell_names(cell), value, value / row)
            for cell, value, row in zip(
                counts.index[top].tolist(), counts.values[top].tolist(), self.row_totals()[top].tolist(), strict=True
            )
        ]

    def worst_classes(self, k: int) -> np.ndarray:
        """Seen classes from the lowest F1 up; among equals, those with more errors first."""
        seen = np.flatnonzero(self.scorer.seen)
        classes = self.scorer.classes
        f1 = divide(*self.scorer.ratio("f1"), 2)[seen]  # a label that never came up has nothing to fix
        return seen[np.lexsort((-(classes.fp + classes.fn)[seen], f1))[:k]]

    def block(self, classes: np.ndarray) -> np.ndarray:
        """The dense counts among some classes, in the order given. For multilabel, a row of TN, FP, FN, TP each."""
        counts = self.counts
        place = np.full(self.layout.size, -1)
        place[classes] = np.arange(len(classes))
        if self.multilabel:
            rows, columns = place[counts.label], counts.index % 4
        else:
            rows, columns = place[counts.actual], place[counts.predicted]
        inside = (rows >= 0) & (columns >= 0)
        block = np.zeros((len(classes), 4 if self.multilabel else len(classes)), counts.values.dtype)
        block[rows[inside], columns[inside]] = counts.values[inside]
        return block

    def notes(self) -> list[str]:
        notes = []
        if self.invalid:
            notes.append(f"Left out as invalid: {summarize(self.invalid)}.")
        if self.policy.ignored is not None:
            notes.append(f"Ignored as a target: {self.name(self.policy.ignored)}.")
        if self.layout.kind == "binary":
            notes.append(f"Precision, recall and F1 are those of the positive class, {self.name(1)}.")
        elif self.policy.excluded:
            notes.append(f"Counted, but left out of the averages: {', '.join(map(self.name, self.policy.excluded))}.")
        if self.multilabel:
            notes.append("Accuracy is the share of right decisions, over all labels.")
        if self.grouped:
            notes.append(GROUPED_NOTE)
        return notes


def largest(values: np.ndarray, k: int) -> np.ndarray:
    """Where the k largest positive values are, from the largest down. Of equals the earlier comes first."""
    where = np.flatnonzero(values > 0)
    if 0 < k < len(where):
        cut = np.sort(values[where])[-k]
        where = np.concatenate([np.flatnonzero(values > cut), np.flatnonzero(values == cut)[:k]])
    return where[np.argsort(-values[where], kind="stable")[:k]]
