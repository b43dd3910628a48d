"""`ConfusionMatrix`: the one object that answers every question about an epoch."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.files import write_atomically
from torch_confmat._display import summary, text, to_pandas
from torch_confmat._display.table_formats import as_markdown, as_text
from torch_confmat._inputs import dataframes
from torch_confmat._inputs.class_names import Classes, ClassNames, ClassRef
from torch_confmat._report import page
from torch_confmat._result import combine, compare, json_format, outside_counts
from torch_confmat._result.groups import Groups
from torch_confmat._scores import arguments, curve_points, thresholds
from torch_confmat._scores.arguments import Average, OneNumber, ScoreRef, public
from torch_confmat._scores.averaging import Policy
from torch_confmat._scores.changes import Changes, PairedTest
from torch_confmat._scores.group_scores import ByGroup, value
from torch_confmat._scores.notes import notes_on, warn_if_approximate
from torch_confmat._scores.record import Confusion, Record
from torch_confmat._scores.score_rows import Ranking
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._uncertainty import paired_tests
from torch_confmat._uncertainty.intervals import intervals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Mistake(NamedTuple):
    """A row that the model got wrong.

    Attributes:
        id: The row's id.
        actual: The name of its class.
        predicted: The name of the class that it was taken for.
        margin: How far the wrong answer won, in the units of `preds`. It is NaN for a hard label.
    """

    id: int | str
    actual: str
    predicted: str
    margin: float


class Comparison(Changes):
    """What `ConfusionMatrix.compare` returns. It prints as a set of tables.

    Attributes:
        scores: Each score's `before`, `after` and `change`, by name.
        gained: The classes whose F1 rose most, each with its `name`, `before`, `after` and `change`.
        lost: Those whose F1 fell most.
        grew: The confusions that grew most, each with `actual`, `predicted`, `before`, `scaled`, `after` and `change`.
            `scaled` is the earlier count at the later size of its class.
        shrank: Those that shrank most.
        only_before: The classes that the later result lacks.
        only_after: The classes that the earlier result lacks.
        notes: What hinders the comparison.
        test: A `PairedTest`, if both results kept their samples or share a grouping.
        tested: The name of that test's score.
    """

    def __repr__(self) -> str:
        return text.render_changes(self)


class ConfusionMatrix:
    """Counts with actual classes on the rows and predicted classes on the columns. Immutable, and on the CPU.

    A metric's `result()` gives one. It can also be built from any square matrix, dense or sparse, or from multilabel
    counts of shape (labels, 2, 2).

    Printing it shows the matrix and a table of the classes, or above 20 classes the worst classes and top confusions.
    Results with the same classes and settings can be added, as in `a + b` and `sum(results)`. The sum has curves or
    samples only if both do. `a == b` ignores which scores were asked for.

    >>> result = ConfusionMatrix([[6, 2, 0], [1, 6, 0], [1, 1, 8]], ["dog", "cat", "snake"])
    >>> result.score("accuracy")
    0.8

    Args:
        counts: The counts. A crosstab is matched by its labels, and loses its totals. Whole floats become integers.
        class_names: Distinct names in class order, or a mapping between names and indices.
        zero_division: The score of a class that was seen but whose ratio is 0/0. NaN leaves it out of the averages.
        exclude_from_average: Classes that are scored but not averaged.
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
        names_given = class_names is not None
        if (table := dataframes.columns_of(counts)) is not None:
            counts, class_names = outside_counts.read_table(table, dataframes.index_of(counts), class_names)
        cells = outside_counts.read_counts(counts, names_given)
        classes = Classes.given(cells.layout.size, class_names, "the number of classes in counts")
        self._record = Record(
            cells, classes.names, Policy(zero_division, excluded=classes.excluded(exclude_from_average))
        )

    @classmethod
    def _of(cls, record: Record) -> "ConfusionMatrix":
        result = cls.__new__(cls)
        result._record = record
        return result

    def __reduce__(self) -> tuple[object, ...]:
        # The versioned form, so that a pickle does not depend on the private classes of one release.
        return type(self)._from_json, (json_format.dumps(self._record),)

    @classmethod
    def _from_json(cls, document: str) -> "ConfusionMatrix":
        return cls._of(json_format.loads(document, "The pickled result"))

    @property
    def counts(self) -> Tensor:
        """A copy of the counts, as int64, or float64 with weights. Sparse above 4,096 classes."""
        return self._record.counts.tensor(self._record.counts.values)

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
        return notes_on(self._record)

    @property
    def threshold(self) -> float | tuple[float, ...] | None:
        """The threshold that was counted at, or one for each label. None if there was none, or several."""
        return arguments.one_or_each(self._record.threshold)

    @overload
    def score(self, name: ScoreRef, average: Literal["none"] | None, *, beta: float | None = None) -> Tensor: ...
    @overload
    def score(
        self, name: ScoreRef, average: OneNumber = "auto", *, beta: float | None = None, of: ClassRef | None = None
    ) -> float: ...
    def score(
        self, name: ScoreRef, average: Average | None = "auto", *, beta: float | None = None, of: ClassRef | None = None
    ) -> Any:
        """A float, or with `average=None` a tensor in class order. "auto" is macro, or for entities micro.

        >>> result = ConfusionMatrix([[3, 1], [0, 4]], ["dog", "cat"])
        >>> result.score("recall", average=None), result.score("recall", of="dog")
        (tensor([0.7500, 1.0000], dtype=torch.float64), 0.75)

        Args:
            name: A score's name, or a `Score`.
            average: "macro", "micro" or "weighted", or None for a tensor in class order. "auto" is macro, or for
                entities micro.
            beta: For "fbeta". By default it is the metric's.
            of: One class, by name or index, in place of an average.
        """
        record, parsed, place = arguments.about(self._record, name, average, beta, of)
        found = value(record, parsed)[place]
        warn_if_approximate(record, parsed)
        return public(found)

    @overload
    def interval(
        self, name: ScoreRef, average: Literal["none"] | None, level: float = ..., *, beta: float | None = ...,
        seed: int = ..., cluster: str | None = ...,
    ) -> tuple[Tensor, Tensor]: ...  # fmt: skip
    @overload
    def interval(
        self, name: ScoreRef, average: OneNumber = ..., level: float = ..., *, beta: float | None = ...,
        seed: int = ..., of: ClassRef | None = ..., cluster: str | None = ...,
    ) -> tuple[float, float]: ...  # fmt: skip
    def interval(
        self,
        name: ScoreRef,
        average: Average | None = "auto",
        level: float = 0.95,
        *,
        beta: float | None = None,
        seed: int = 0,
        of: ClassRef | None = None,
        cluster: str | None = None,
    ) -> tuple[Any, Any]:
        """The ends of a confidence interval, each in the form that `score` gives. `cluster` resamples whole groups.

        Pixels, tokens and entities always go by groups, so they need a metric with `group_by`.

        >>> low, high = ConfusionMatrix([[45, 5], [5, 45]]).interval("accuracy")
        >>> round(low, 3), round(high, 3)
        (0.826, 0.945)

        Args:
            name: A score's name, or a `Score`.
            average: "macro", "micro" or "weighted", or None for a tensor in class order. "auto" is macro, or for
                entities micro.
            level: The confidence level, from 0.5 to 0.999.
            beta: For "fbeta". By default it is the metric's.
            seed: Fixes the resampling.
            of: One class, by name or index, in place of an average.
            cluster: A grouping whose rows depend on each other, such as "patient".
        """

        record, parsed, place = arguments.about(self._record, name, average, beta, of)
        [bounds] = intervals(record, [parsed], level, seed, cluster)
        assert bounds is not None
        return public(bounds[0][place]), public(bounds[1][place])

    def error_bound(self, name: ScoreRef, average: Average | None = "auto") -> Any:
        """How far a ranking score can be from the exact one, in the form that `score` gives. 0.0 when it is exact.

        Args:
            name: A score's name, or a `Score`.
            average: "macro", "micro" or "weighted", or None for a tensor in class order. "auto" is macro, or for
                entities micro.
        """
        record, parsed, _ = arguments.about(self._record, name, average)
        if isinstance(parsed.row, Ranking) and not parsed.grouping:
            return public(parsed.row.value_and_bound(record.scorer, parsed.average)[1])
        return public(np.zeros_like(value(record, parsed)))

    def curve(self, kind: Literal["roc", "pr", "calibration"], of: ClassRef | None = None) -> curve_points.Curve:
        """A named tuple of tensors. Without `of`, all classes or labels are pooled.

        Its thresholds are probabilities, or with `raw_scores` in the scores' own units.

        >>> from torch_confmat import evaluate
        >>> result = evaluate(preds=[0.2, 0.4, 0.9], target=[0, 1, 1], task="binary", from_logits=False, curves=True)
        >>> result.curve("roc").tpr.tolist()
        [0.0, 0.5, 1.0, 1.0]

        Args:
            kind: "roc" gives `fpr`, `tpr` and `thresholds`. "pr" gives `precision`, `recall` and `thresholds`.
                "calibration" gives the `confidence`, `frequency` and `count` of each occupied bin.
            of: One class or label, by name or index.
        """
        return curve_points.curve(self._record.scorer, kind, arguments.which(self._record, of), torch.from_numpy)

    def best_threshold(self, score: ScoreRef = "f1", *, at_least: Mapping[Any, float] | None = None) -> Any:
        """The threshold at which `score` is best while each score in `at_least` reaches its floor.

        It lies between two scores that were seen. For multilabel it is a tensor with one for each label.

        >>> from torch_confmat import evaluate
        >>> result = evaluate(preds=[0.1, 0.3, 0.9], target=[0, 1, 1], task="binary", from_logits=False, curves=True)
        >>> result.best_threshold(), result.at_threshold(0.2).score("f1")
        (0.2, 1.0)

        Args:
            score: Any score of the counts.
            at_least: Maps other scores to their floors, as in `{"recall": 0.9}`.
        """
        record = self._record
        found = thresholds.best(record, record.parse(score), arguments.floors(record, at_least))
        return public(found if record.multilabel else found[0])

    def at_threshold(self, threshold: Any) -> "ConfusionMatrix":
        """The result that a metric with this threshold, or one for each label, would have given.

        Args:
            threshold: A probability, or with `raw_scores` any finite number.
        """
        record = self._record
        wanted = arguments.thresholds(threshold, record.layout.matrices, record.asked.raw_scores)
        return self._of(thresholds.moved(record, wanted))

    def by(self, grouping: str) -> Groups:
        """A result for each group, from a metric with `group_by`.

        >>> from torch_confmat import evaluate
        >>> result = evaluate(preds=[0, 1, 1, 1], target=[0, 1, 0, 1], groups={"site": ["a", "a", "b", "b"]})
        >>> result.by("site").worst(1, "accuracy")
        [GroupScore(key='b', value=0.5, size=2)]

        Args:
            grouping: One of the names in `group_by`.
        """
        return Groups(ByGroup.of(self._record, grouping), self._of)

    def paired_test(
        self,
        before: "ConfusionMatrix",
        score: ScoreRef = "accuracy",
        average: Average = "auto",
        *,
        of: ClassRef | None = None,
        cluster: str | None = None,
        level: float = 0.95,
        seed: int = 0,
    ) -> PairedTest:
        """Whether this result really differs from `before`, on the same samples or with `cluster` the same groups.

        >>> from torch_confmat import evaluate
        >>> old, new = (evaluate(preds=[p] * 6 + [0], target=[1] * 6 + [0], ids=range(7)) for p in (0, 1))
        >>> round(new.paired_test(old).p_value, 5)
        0.03125

        Args:
            before: The other result.
            score: A score's name, or a `Score`.
            average: "macro", "micro" or "weighted". "auto" is macro, or for entities micro.
            of: One class, by name or index, in place of an average.
            cluster: A grouping to pair by, in place of the ids.
            level: The confidence level, from 0.5 to 0.999.
            seed: Fixes the resampling.
        """

        new, old = combine.aligned(self._record, record_of(before, "paired_test"))
        of = None if of is None else self._record.name(self._record.classes.find(of))  # aligning can move an index
        return paired_tests.paired_test(new, old, arguments.one_number(new, score, average, of), cluster, level, seed)

    def normalized(self, over: Literal["true", "pred", "all", "actual", "predicted"] = "true") -> Tensor:
        """The counts as shares of their row ("true"), their column ("pred") or the matrix ("all"). Empty ones stay 0.

        >>> ConfusionMatrix([[3, 1], [0, 0]]).normalized("true").tolist()
        [[0.75, 0.25], [0.0, 0.0]]

        Args:
            over: "true" or "actual" for rows, "pred" or "predicted" for columns, or "all".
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
        return counts.tensor(counts.values / totals)

    def top_confusions(self, k: int = 10) -> list[Confusion]:
        """The largest cells off the diagonal, with the share of the actual class that each one takes.

        >>> ConfusionMatrix([[6, 2], [1, 9]], ["dog", "cat"]).top_confusions(1)
        [Confusion(actual='dog', predicted='cat', count=2, rate=0.25)]

        Args:
            k: How many to give.
        """
        return self._record.confusions(arguments.how_many(k))

    def mistakes(self, actual: ClassRef | None = None, predicted: ClassRef | None = None) -> list[Mistake]:
        """The kept mistakes, most confident first. Give a class's name or index to see one row, column or cell.

        >>> from torch_confmat import ConfusionMetrics
        >>> metric = ConfusionMetrics(class_names=["dog", "cat"], keep_mistakes=5)
        >>> metric.update([[0.0, 3.0], [2.0, 0.0]], [0, 0], ids=["a.png", "b.png"])
        >>> metric.result().mistakes(actual="dog")
        [Mistake(id='a.png', actual='dog', predicted='cat', margin=3.0)]

        Args:
            actual: Only the rows of this class.
            predicted: Only the rows that were taken for this class.
        """
        record, side = self._record, self._record.layout.side
        row, column = arguments.which(record, actual), arguments.which(record, predicted)

        def wanted(cell: int) -> bool:
            if record.multilabel:  # a label is actual in its false negatives, and predicted in its false positives
                return row in (None, cell // 4 if cell & 2 else -1) and column in (None, cell // 4 if cell & 1 else -1)
            return row in (None, cell // side) and column in (None, cell % side)

        kept = record.mistakes() or record.part(Mistakes)
        return [Mistake(key, *record.cell_names(cell), margin) for key, cell, margin in kept.entries if wanted(cell)]

    def compare(self, other: "ConfusionMatrix", k: int = 5, average: Average = "auto") -> Comparison:
        """What changed since `other`: the scores, and the `k` classes and confusions that moved most each way.

        `scores` lists those that were asked for. Any other score of the counts can be looked up in it by name.

        >>> before, after = ConfusionMatrix([[2, 2], [0, 4]]), ConfusionMatrix([[4, 0], [0, 4]])
        >>> after.compare(before).scores["accuracy"]
        ScoreChange(before=0.75, after=1.0, change=0.25)

        Args:
            other: The earlier result. Classes are matched by name.
            k: How many classes and confusions to list each way.
            average: "macro", "micro" or "weighted". "auto" is macro, or for entities micro.
        """
        return Comparison(**vars(compare.compare(self._record, record_of(other, "compare"), k, average)))

    def merge_classes(self, mapping: Mapping[Any, Any]) -> "ConfusionMatrix":
        """Rolls classes up, from `{fine: coarse}` or `{coarse: [fine, ...]}`. Classes not named stay as they are.

        >>> result = ConfusionMatrix([[6, 2, 0], [1, 6, 0], [1, 1, 8]], ["dog", "cat", "snake"])
        >>> result.merge_classes({"mammal": ["dog", "cat"]}).counts.tolist()
        [[15, 0], [2, 8]]

        Args:
            mapping: From each fine class to its coarse name, or from each coarse name to its fine classes.
        """
        return self._of(combine.merge_classes(self._record, mapping))

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        kind: Literal["matrix", "roc", "pr", "calibration"] = "matrix",
        of: ClassRef | None = None,
        title: str | None = None,
        label: str | None = None,
    ) -> "tuple[Figure, Axes]":
        """A heat map or a curve. `label` names a curve among others on one `ax`. Needs the `plot` extra.

        Args:
            ax: The matplotlib axes to draw on. By default it makes a figure.
            kind: "matrix", "roc", "pr" or "calibration".
            of: One class or label, for a curve.
            title: In place of the default title.
            label: The curve's name in the legend.
        """
        arguments.check_axes(ax)
        from torch_confmat._display import plot_curves, plot_matrix

        if kind != "matrix":
            return plot_curves.draw(self._record, kind, arguments.which(self._record, of), ax, title, label)
        if label is not None:
            raise ValueError("label names a curve, as with kind='roc'. For the matrix, pass title.")
        return plot_matrix.draw(self._record, ax, title)

    def to_pandas(self, table: to_pandas.Table = "matrix", *, escape_formulas: bool = False) -> "DataFrame":
        """The matrix, the per-class scores, every confusion, or the kept rows. Needs the `pandas` extra.

        Args:
            table: "matrix", "classes", "confusions", "mistakes" or "samples".
            escape_formulas: Puts an apostrophe before a name or an id that a spreadsheet would run as a formula, such
                as `=1+1`.
        """
        return to_pandas.build(self._record, table, escape_formulas)

    def to_markdown(self) -> str:
        """The printed table."""
        return as_markdown(text.blocks(self._record))

    def to_dict(self) -> dict[str, Any]:
        """The table's figures as plain JSON values, with None for NaN.

        >>> ConfusionMatrix([[3, 1], [0, 4]], ["dog", "cat"]).to_dict()["classes"]["dog"]["recall"]
        0.75
        """
        return summary.figures(self._record)

    def to_html(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Confusion matrix",
        show: Callable[[Any], Any] | None = None,
        before: "ConfusionMatrix | None" = None,
    ) -> Path:
        """Writes one self-contained page, and returns its path. Pictures need the `report` extra.

        Args:
            path: The file to write.
            title: The page's heading.
            show: Gives a picture (PIL, array or tensor) or a text for an id. It is called for the kept mistakes, and
                for the worst images or sentences.
            before: An earlier result. The page then shows what changed.
        """

        earlier = None if before is None else page.Earlier(*compare.earlier(self._record, record_of(before, "before")))
        return write_atomically(path, page.single(self._record, title, show, earlier))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the whole result as JSON, atomically, and returns its path.

        Args:
            path: The file to write.
        """
        return json_format.save(self._record, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "ConfusionMatrix":
        """Reads what `save` wrote, in this release or an earlier one.

        Args:
            path: The file to read.
        """
        return cls._of(json_format.load(path))

    def __add__(self, other: "ConfusionMatrix") -> "ConfusionMatrix":
        if not isinstance(other, ConfusionMatrix):
            return NotImplemented
        return self._of(combine.add(self._record, other._record))

    def __radd__(self, other: int) -> "ConfusionMatrix":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConfusionMatrix):
            return NotImplemented
        return compare.same(self._record, other._record)

    def __str__(self) -> str:
        return as_text(text.blocks(self._record))

    def __repr__(self) -> str:
        layout = self._record.layout
        return f"ConfusionMatrix({layout.kind}, shape={layout.shape}, total={text.amount(self.total)})"

    def _repr_html_(self) -> str:
        return page.embed(self._record)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self) if printer.indentation else str(self))


def record_of(result: Any, method: str = "This") -> Record:
    if not isinstance(result, ConfusionMatrix):
        raise TypeError(f"{method} takes a ConfusionMatrix, such as metric.result(), not a {type(result).__name__}.")
    return result._record
