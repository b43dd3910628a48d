"""`compare_runs`: several seeds or folds of several models, as a table and as a gate."""

import math
import numbers
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from torch_confmat._compare_runs import gate, load_runs, runs_table
from torch_confmat._compare_runs.gate import Regression, Verdict
from torch_confmat._compare_runs.load_runs import Run, blamed_on
from torch_confmat._compare_runs.run_statistics import Difference, Folds, Seeds, Summary
from torch_confmat._display import table_formats
from torch_confmat._inputs.class_names import ClassRef, listing
from torch_confmat._inputs.labels import listed
from torch_confmat._scores import arguments, parse_name
from torch_confmat._scores.arguments import ScoreRef, Scores
from torch_confmat._scores.group_scores import clustering, over_folds, value_of
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._uncertainty import choose_method

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


def compare_runs(
    models: Mapping[Any, Any],
    scores: Scores | None = None,
    *,
    over: Literal["seeds", "folds"] = "seeds",
    baseline: Any = None,
    level: float = 0.95,
    seed: int = 0,
) -> "Runs":
    """Compares models by the mean of their runs.

    >>> from torch_confmat import ConfusionMatrix
    >>> def seeds(*hits):
    ...     return [ConfusionMatrix([[each, 1000 - each], [0, 1000]]) for each in hits]
    >>> runs = compare_runs({"old": seeds(900, 910, 920), "new": seeds(960, 970, 980)}, "accuracy")
    >>> round(runs.difference("new", "accuracy").difference, 3), len(runs.worse("new"))
    (0.03, 0)

    Args:
        models: For each name: a result, the path of a saved one, a list of those, or `Groups`.
        scores: The table's columns. By default, those that the baseline's metric was made with.
        over: "seeds" for runs on one test set, or "folds" for a cross-validation.
        baseline: The name of the model that the others are held against. By default, the first.
        level: Of the intervals. `worse` raises a false alarm at most 1 - `level` of the time.
        seed: Fixes the resampling.
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("compare_runs takes a mapping from each model's name to its runs, such as {'old': [...]}.")
    if over not in ("seeds", "folds"):
        raise ValueError(f"Unknown over={over!r}. Choose from: 'seeds' (one test set), 'folds'.")
    choose_method.check_level(level)
    runs = {
        str(name): load_runs.read(str(name), each, "fold" if over == "folds" else "run")
        for name, each in models.items()
    }
    if len(runs) < len(models):
        raise ValueError(f"Two models have the same name as text, among {listing(list(models))}. Rename one.")
    baseline = next(iter(runs)) if baseline is None else _known(runs, baseline)
    load_runs.refuse_repeats(run for each in runs.values() for run in each)
    runs = {name: [load_runs.like(runs[baseline][0], run) for run in each] for name, each in runs.items()}
    if over == "folds":
        runs = {name: load_runs.paired_by_fold(runs[baseline], each) for name, each in runs.items()}
        return Runs(runs, baseline, scores, load_runs.splits_of(runs[baseline]), level, seed)
    others = [run for name, each in runs.items() if name != baseline for run in each]
    load_runs.refuse_other_test_sets(runs[baseline] + others, "For a cross-validation, pass over='folds'.")
    return Runs(runs, baseline, scores, None, level, seed)


def _known(runs: Mapping[str, Any], model: Any) -> str:
    if str(model) not in runs:
        raise ValueError(f"There is no model {model!r}. Choose from: {listing(list(runs))}.")
    return str(model)


class Regressions(list[Regression]):
    """What `Runs.worse` found. It prints with the smallest overall drop that it could have seen."""

    def __init__(self, verdict: Verdict, text: str) -> None:
        super().__init__(verdict.found)
        self._text = text

    def __repr__(self) -> str:
        return self._text


class Runs:
    """What `compare_runs` gives. It prints as a table with a row for each model."""

    def __init__(
        self,
        runs: dict[str, list[Run]],
        baseline: str,
        scores: Scores | None,
        splits: float | None,
        level: float,
        seed: int,
    ) -> None:
        self._runs, self._baseline, self._splits, self._level, self._seed = runs, baseline, splits, level, seed
        self._first = runs[baseline][0].record
        self._cluster = clustering([run.record for each in runs.values() for run in each])
        self._scored: dict[tuple[str, Name], Any] = {}
        self._names: dict[str, Name] = {}
        for key, name in self._wanted(scores).items():
            self._names[key] = self._checked(name)
            if (mean := over_folds(self._first, name)) and self._all_have(mean):
                self._names.setdefault(mean.text, mean)
        if not self._names:
            raise ValueError("scores is empty. Name at least one, such as 'accuracy'.")

    def _wanted(self, scores: Scores | None) -> dict[str, Name]:
        if scores is None:
            return self._first.asked_names()
        by_key = scores if isinstance(scores, Mapping) else parse_name.by_key(listed(scores, "scores"))
        return {str(key): self._parse(score) for key, score in by_key.items()}

    def _parse(self, score: ScoreRef) -> Name:
        """A key of the table, a key of the baseline's metric, or any score."""
        known = self._first.asked_names() | self._names
        return known.get(score) or arguments.one_number(self._first, score, "auto")  # type: ignore[arg-type]

    def _checked(self, name: Name) -> Name:
        for run in (run for each in self._runs.values() for run in each):
            with blamed_on(f"{run} has no {name.text}"):
                if not math.isfinite(found := value_of(run.record, name)):
                    raise ValueError(f"it is {found} there. Leave that score out, or check the run's data.")
        return name

    def _all_have(self, name: Name) -> bool:
        try:
            return bool(self._checked(name))
        except ValueError:
            return False

    def _records(self, model: Any) -> list[Record]:
        return [run.record for run in self._runs[_known(self._runs, model)]]

    def _of(self, model: Any, score: ScoreRef) -> Any:
        key = _known(self._runs, model), self._parse(score)
        if key not in self._scored:
            records, name = self._records(model), self._checked(key[1])
            if self._splits is None:
                self._scored[key] = Seeds(records, name, self._cluster, self._seed)
            else:
                self._scored[key] = Folds(records, name, self._splits)
        return self._scored[key]

    def _challenger(self, model: Any) -> str:
        if _known(self._runs, model) == self._baseline:
            raise ValueError(f"{model!r} is the baseline. Name another model, or pass another baseline=.")
        return str(model)

    def summary(self, model: Any, score: ScoreRef) -> Summary:
        """A named tuple of `mean`, `std`, `n`, and the interval of the mean from `low` to `high`.

        Args:
            model: A name that was given to `compare_runs`.
            score: One of the table's scores.
        """
        return self._of(model, score).summary(self._level)

    def difference(self, model: Any, score: ScoreRef) -> Difference:
        """Tests a model against the baseline. The p-value is not corrected for other comparisons.

        Args:
            model: A name that was given to `compare_runs`. The answer has `difference`, `low`, `high`, `p_value` and
                `method`.
            score: One of the table's scores.
        """
        return self._of(self._challenger(model), score).less(self._of(self._baseline, score), self._level)

    def worse(self, model: Any, *, tolerance: float = 0.0) -> Regressions:
        """What fell by more than `tolerance` beyond noise: accuracy overall or in a group, or a class's recall.

        An overall fall of more than `tolerance` + 0.05 is always listed.

        Args:
            model: A name that was given to `compare_runs`.
            tolerance: How far a score may fall without being listed.
        """
        if not isinstance(tolerance, numbers.Real) or not 0 <= tolerance < 1:
            raise ValueError(f"tolerance is in the score's own units, such as 0.01 for a point, but is {tolerance!r}.")
        old, new = self._records(self._baseline), self._records(self._challenger(model))
        verdict = gate.check(old, new, tolerance, self._level, self._splits, self._cluster)
        return Regressions(verdict, runs_table.verdict(verdict, str(model), self._baseline, len(old) == 1))

    @cached_property
    def _sheet(self) -> runs_table.Sheet:
        others = [model for model in self._runs if model != self._baseline]
        return runs_table.Sheet(
            {key: {model: self.summary(model, key) for model in self._runs} for key in self._names},
            {key: {model: self.difference(model, key) for model in others} for key in self._names},
            self._baseline,
            self._splits,
            runs_table.doubts({model: self._records(model) for model in self._runs}, self._names),
        )

    def to_pandas(self, *, escape_formulas: bool = False) -> "DataFrame":
        """A line for each model, with the figures of `summary` and `difference` under each score.

        Args:
            escape_formulas: Puts an apostrophe before a name or an id that a spreadsheet would run as a formula, such
                as `=1+1`.
        """
        return self._sheet.frame(escape_formulas)

    def to_markdown(self) -> str:
        """The printed table."""
        return table_formats.as_markdown(self._sheet.blocks())

    def to_latex(self) -> str:
        """A `tabular` for the booktabs package. The notes stand before it as comments, for your caption."""
        return table_formats.as_latex(self._sheet.blocks())

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        kind: Literal["spread", "roc", "pr"] = "spread",
        score: ScoreRef | None = None,
        of: ClassRef | None = None,
        title: str | None = None,
    ) -> "tuple[Figure, Axes]":
        """Every run as a dot, for `score` or the table's first; or every run's curve. Needs the `plot` extra.

        Args:
            ax: The matplotlib axes to draw on. By default it makes a figure.
            kind: "spread", "roc" or "pr".
            score: The score of the dots.
            of: One class or label, for the curves.
            title: In place of the default title.
        """
        arguments.check_axes(ax)
        from torch_confmat._compare_runs import plot_runs

        if kind == "spread":
            score = next(iter(self._names)) if score is None else score
            spreads = {model: (self._of(model, score).values, self.summary(model, score)) for model in self._runs}
            return plot_runs.spread(spreads, str(score), self._level, ax, title)
        if kind not in ("roc", "pr"):
            raise ValueError(f"Unknown kind {kind!r}. Choose from: 'spread', 'roc', 'pr'.")
        index, area = arguments.which(self._first, of), self._first.parse(plot_runs.AREAS[kind], "micro")
        area = self._checked(area if index is None else area.of_class(index))
        records = {model: self._records(model) for model in self._runs}
        areas = {model: np.array([value_of(record, area) for record in each]) for model, each in records.items()}
        return plot_runs.curves(records, areas, kind, index, ax, title)

    def __repr__(self) -> str:
        return table_formats.as_text(self._sheet.blocks())

    def _repr_html_(self) -> str:
        return table_formats.as_html(self._sheet.blocks())
