"""`ConfusionMatrix`: the one object that answers every question about an epoch."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from torch_confmat._result import algebra, saved
from torch_confmat._result.classes import ClassNames, ClassRef, check_names, find, find_excluded, integer
from torch_confmat._statistics.changes import Changes, changes
from torch_confmat._statistics.intervals import intervals
from torch_confmat._statistics.record import GROUPED_NOTE, Confusion, Record
from torch_confmat._statistics.scores import Policy, check_choice
from torch_confmat._views import frames, page, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

NO_DATA = "Nothing has been counted, so every score is NaN. Call update first, and check mask and ignore_index."
Average = Literal["macro", "micro", "weighted"]


class Mistake(NamedTuple):
    id: int | str
    actual: str
    predicted: str
    margin: float


class Comparison(Changes):
    """What `ConfusionMatrix.compare` returns. It prints as a set of tables."""

    def __repr__(self) -> str:
        return text.render_changes(self)


class ConfusionMatrix:
    """Counts with actual classes on the rows and predicted classes on the columns. Immutable, and on the CPU.

    A metric's `result()` gives one. It can also be built from any square matrix, dense or sparse, or from multilabel
    counts of shape (labels, 2, 2).

    >>> result = ConfusionMatrix([[6, 2, 0], [1, 6, 0], [1, 1, 8]], ["dog", "cat", "snake"])
    >>> result.score("accuracy")
    0.8
    """

    __slots__ = ("_record",)
    _record: Record

    def __init__(
        self,
        counts: Any,
        class_names: ClassNames | None = None,
        *,
        zero_division: float = 0.0,
        exclude_from_average: ClassRef | Iterable[ClassRef] = (),
    ) -> None:
        if hasattr(counts, "columns"):
            class_names = _labels_of(counts, class_names)
        cells = algebra.read_counts(counts)
        names = check_names(class_names, cells.layout.size, "the number of classes in counts")
        policy = Policy(zero_division, excluded=find_excluded(exclude_from_average, names, cells.layout))
        self._record = Record(cells, names, policy)

    @classmethod
    def _of(cls, record: Record) -> "ConfusionMatrix":
        result = cls.__new__(cls)
        result._record = record
        return result

    def __reduce__(self) -> tuple[object, ...]:
        # The versioned form, so that a pickle does not depend on the private classes of one release.
        return type(self)._from_json, (saved.dumps(self._record),)

    @classmethod
    def _from_json(cls, document: str) -> "ConfusionMatrix":
        return cls._of(saved.loads(document, "The pickled result"))

    @property
    def counts(self) -> Tensor:
        """A copy of the counts: int64, or float64 with weights. Sparse above 4,096 classes."""
        return self._tensor(self._record.counts.values)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._record.all_names()

    @property
    def total(self) -> int | float:
        """The sum of the counts."""
        return self._record.total

    @property
    def invalid(self) -> dict[str, int]:
        """How many positions `on_invalid="warn"` left out, by kind."""
        return dict(self._record.invalid)

    @property
    def notes(self) -> list[str]:
        """What to bear in mind when reading the scores. The table and the report show these too."""
        return self._record.notes()

    @overload
    def score(self, name: str, average: Average = "macro", *, beta: float | None = None) -> float: ...
    @overload
    def score(self, name: str, average: None, *, beta: float | None = None) -> Any: ...
    def score(self, name: str, average: Average | None = "macro", *, beta: float | None = None) -> float | Tensor:
        """A float, or with `average=None` a tensor in class order. Scores of the whole matrix are always floats.

        >>> ConfusionMatrix([[3, 1], [0, 4]]).score("recall", average=None)
        tensor([0.7500, 1.0000], dtype=torch.float64)
        """
        return _public(self._ready(name, average, beta).scorer.score(name, average))

    def interval(
        self,
        name: str,
        average: Average | None = "macro",
        level: float = 0.95,
        *,
        beta: float | None = None,
        seed: int = 0,
    ) -> tuple[Any, Any]:
        """The low and high end of a confidence interval, each in the form that `score` gives.

        >>> low, high = ConfusionMatrix([[45, 5], [5, 45]]).interval("accuracy")
        >>> round(low, 3), round(high, 3)
        (0.826, 0.945)
        """
        [(low, high)] = intervals(self._ready(name, average, beta), [name], average, level, seed)
        if self._record.grouped:
            warnings.warn(GROUPED_NOTE, stacklevel=2)
        return _public(low), _public(high)

    def normalized(self, over: Literal["true", "pred", "all", "actual", "predicted"] = "true") -> Tensor:
        """The counts as shares of their row ("true"), their column ("pred") or the matrix ("all"). Empty ones stay 0.

        >>> ConfusionMatrix([[3, 1], [0, 0]]).normalized("true").tolist()
        [[0.75, 0.25], [0.0, 0.0]]
        """
        counts = self._record.counts
        sums, side = counts.sums, counts.layout.side
        if over in ("true", "actual"):
            totals = self._record.row_totals()
        elif over in ("pred", "predicted"):
            totals = sums.predicted.reshape(-1, side)[counts.label, counts.predicted]
        elif over == "all":
            totals = sums.support.reshape(-1, side).sum(1)[counts.label]
        else:
            raise ValueError(f"Unknown over={over!r}. Choose from: 'true' (rows), 'pred' (columns), 'all'.")
        return self._tensor(counts.values / totals)

    def top_confusions(self, k: int = 10) -> list[Confusion]:
        """The largest cells off the diagonal, with the share of the actual class that each one takes.

        >>> ConfusionMatrix([[6, 2], [1, 9]], ["dog", "cat"]).top_confusions(1)
        [Confusion(actual='dog', predicted='cat', count=2, rate=0.25)]
        """
        return self._record.confusions(_how_many(k))

    def mistakes(self, actual: ClassRef | None = None, predicted: ClassRef | None = None) -> list[Mistake]:
        """The kept mistakes, most confident first. Give a class's name or index to see one row, column or cell.

        >>> from torch_confmat import ConfusionMetrics
        >>> metric = ConfusionMetrics(class_names=["dog", "cat"], keep_mistakes=5)
        >>> metric.update([[0.0, 3.0], [2.0, 0.0]], [0, 0], ids=["a.png", "b.png"])
        >>> metric.result().mistakes(actual="dog")
        [Mistake(id='a.png', actual='dog', predicted='cat', margin=3.0)]
        """
        record = self._record
        if not record.keep_mistakes:
            raise ValueError("No mistakes were kept. Construct the metric with keep_mistakes=k, and give update `ids`.")
        row, column = (None if c is None else find([c], record.names, record.layout)[0] for c in (actual, predicted))
        return [
            Mistake(kept.id, *record.cell_names(kept.cell), kept.margin)
            for kept in record.mistakes
            if row in (None, kept.cell // record.layout.side) and column in (None, kept.cell % record.layout.side)
        ]

    def compare(self, other: "ConfusionMatrix", k: int = 5, average: Average = "macro") -> Comparison:
        """What changed since `other`: every score, and the `k` classes and confusions that moved most each way.

        >>> before, after = ConfusionMatrix([[2, 2], [0, 4]]), ConfusionMatrix([[4, 0], [0, 4]])
        >>> after.compare(before).scores["accuracy"]
        ScoreChange(before=0.75, after=1.0, change=0.25)
        """
        if not isinstance(other, ConfusionMatrix):
            raise TypeError(f"compare takes a ConfusionMatrix, such as metric.result(), not a {type(other).__name__}.")
        if average not in ("macro", "micro", "weighted"):
            raise ValueError(f"Unknown average {average!r}. Choose from: 'macro', 'micro', 'weighted'.")
        return Comparison(**vars(changes(other._record, self._record, _how_many(k), average)))

    def merge_classes(self, mapping: Mapping[Any, Any]) -> "ConfusionMatrix":
        """Rolls classes up, from `{fine: coarse}` or `{coarse: [fine, ...]}`. Classes not named stay as they are.

        >>> result = ConfusionMatrix([[6, 2, 0], [1, 6, 0], [1, 1, 8]], ["dog", "cat", "snake"])
        >>> result.merge_classes({"mammal": ["dog", "cat"]}).counts.tolist()
        [[15, 0], [2, 8]]
        """
        return self._of(algebra.merge_classes(self._record, mapping))

    def plot(self, ax: "Axes | None" = None) -> "tuple[Figure, Axes]":
        """A heat map; with many classes, the most confused ones beside the top confusions. Needs the `plot` extra."""
        from torch_confmat._views import figure

        return figure.draw(self._record, ax)

    def to_pandas(
        self, table: Literal["matrix", "classes", "confusions"] = "matrix", *, escape_formulas: bool = False
    ) -> "DataFrame":
        """The matrix, the per-class scores, or every confusion. Needs the `pandas` extra.

        With `escape_formulas`, a name that a spreadsheet would run as a formula gets a leading apostrophe.
        """
        return frames.build(self._record, table, escape_formulas)

    def to_html(self, path: str | os.PathLike[str], *, title: str = "Confusion matrix") -> Path:
        """Writes one self-contained page, and returns its path. Needs the `report` extra."""
        return saved.write_atomically(path, page.render([page.frame(self._record)], title))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the whole result as JSON, atomically, and returns its path."""
        return saved.save(self._record, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "ConfusionMatrix":
        """Reads what `save` wrote, in this release or an earlier one."""
        return cls._of(saved.load(path))

    def __add__(self, other: "ConfusionMatrix") -> "ConfusionMatrix":
        if not isinstance(other, ConfusionMatrix):
            return NotImplemented
        return self._of(algebra.add(self._record, other._record))

    def __radd__(self, other: int) -> "ConfusionMatrix":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConfusionMatrix):
            return NotImplemented
        a, b = self._record, other._record
        return (
            (a.layout, a.policy, a.invalid, a.grouped, a.mistakes)
            == (b.layout, b.policy, b.invalid, b.grouped, b.mistakes)
            and (a.names == b.names or a.all_names() == b.all_names())
            and np.array_equal(a.counts.index, b.counts.index)
            and np.array_equal(a.counts.values, b.counts.values)
        )

    def __str__(self) -> str:
        return text.render(self._record)

    def __repr__(self) -> str:
        layout = self._record.layout
        return f"ConfusionMatrix({layout.kind}, shape={layout.shape}, total={text.amount(self.total)})"

    def _repr_html_(self) -> str:
        return page.embed(self._record)

    def _ready(self, name: str, average: str | None, beta: float | None) -> Record:
        check_choice(name, average)
        record = self._record
        if record.total == 0:
            warnings.warn(NO_DATA, stacklevel=3)
        return record if beta is None else replace(record, policy=replace(record.policy, beta=beta))

    def _tensor(self, values: np.ndarray) -> Tensor:
        counts = self._record.counts
        shape = counts.layout.shape
        if counts.layout.sparse:
            indices = torch.from_numpy(np.stack([counts.actual, counts.predicted]))
            return torch.sparse_coo_tensor(
                indices, torch.from_numpy(values.copy()), shape, device="cpu", is_coalesced=True, check_invariants=False
            )
        dense = np.zeros(counts.layout.cells, values.dtype)
        dense[counts.index] = values
        return torch.from_numpy(dense.reshape(shape))


def _labels_of(table: "DataFrame", class_names: ClassNames | None) -> ClassNames:
    """A crosstab lacks the classes that never came up, and can be square with its rows and columns out of step."""
    rows = list(map(str, table.index))
    if rows != list(map(str, table.columns)):
        raise ValueError(
            "The rows and columns of counts name different classes. Give both the same ones with "
            "counts.reindex(index=classes, columns=classes, fill_value=0)."
        )
    return rows if class_names is None else class_names


def _public(values: np.ndarray) -> Any:
    return torch.from_numpy(values) if values.ndim else float(values)


def _how_many(k: int) -> int:
    if integer("k", k) < 0:
        raise ValueError(f"k must not be negative, but is {k}.")
    return int(k)
