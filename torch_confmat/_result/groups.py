"""`Groups`: a result for each patient, image, site or fold."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from torch import Tensor

from torch_confmat._display import group_table
from torch_confmat._inputs.ids import Key
from torch_confmat._inputs.labels import plain
from torch_confmat._migrations import pickles
from torch_confmat._scores import arguments
from torch_confmat._scores.arguments import Average, OneNumber, ScoreRef, public
from torch_confmat._scores.group_scores import ByGroup, telling_score, value
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._uncertainty.intervals import intervals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


class GroupScore(NamedTuple):
    key: Key
    value: float
    size: int | float


class Groups(Mapping[Key, Any]):
    """A mapping from each group's key to its `ConfusionMatrix`. It prints worst first.

    In a group, a class that is absent from both target and prediction scores NaN and is left out of the means. One that
    is absent from the target but predicted scores 0; `ignore_empty=True` leaves that out too. Its default is the
    metric's own.

    >>> from torch_confmat import evaluate
    >>> sites = evaluate(preds=[0, 1, 1, 1], target=[0, 1, 0, 1], groups={"site": ["a", "a", "b", "b"]}).by("site")
    >>> sites.score("accuracy"), sites["b"].counts.tolist()
    (0.75, [[0, 1], [0, 1]])
    """

    def __init__(self, by_group: ByGroup, as_result: Callable[[Record], Any]) -> None:
        self._by_group, self._as_result = by_group, as_result

    def __getstate__(self) -> dict[str, Any]:
        return {"result": self._as_result(self._by_group.record), "grouping": self._by_group.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "result" not in state:
            old = state["_grouped"]
            state = {"result": state["_as_result"](pickles.upgraded_record(old.record)), "grouping": old.name}
        vars(self).update(vars(state["result"].by(state["grouping"])))

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self)}

    def __getitem__(self, key: Any) -> Any:
        return self._as_result(self._by_group.member(self._places[plain(key)]))

    def __iter__(self) -> Iterator[Key]:
        return iter(self._by_group.keys.tolist())

    def __len__(self) -> int:
        return len(self._by_group.keys)

    def _name(
        self, text: ScoreRef | None, average: str | None, one_number: bool = False, ignore_empty: bool | None = None
    ) -> Name:
        """Parses a score as one over these groups: their mean, unless its name says otherwise."""
        record, grouping = self._by_group.record, self._by_group.name
        if text is None:
            name = telling_score(record, grouping)
        else:
            name = arguments.one_number(record, text, average) if one_number else record.parse(text, average)
        if text is not None and average is not None:
            arguments.refuse_unclear_average(record, [name], average)
        if name.grouping not in (None, grouping) or (one_number and name.across not in (None, "mean")):
            raise ValueError(f"Give the score of one group, such as {name.base!r}, not {text!r}.")
        ignore_empty = name.ignore_empty if ignore_empty is None else ignore_empty
        return name._replace(across=name.across or "mean", grouping=grouping, ignore_empty=ignore_empty)

    @overload
    def score(self, name: ScoreRef, average: Literal["none"] | None, *, ignore_empty: bool | None = ...) -> Tensor: ...
    @overload
    def score(self, name: ScoreRef, average: OneNumber = ..., *, ignore_empty: bool | None = ...) -> float: ...
    def score(self, name: ScoreRef, average: Average | None = "auto", *, ignore_empty: bool | None = None) -> Any:
        """The mean over the groups of each one's score, or what a name such as "dice_median_site" asks for.

        Args:
            name: A score's name, or a `Score`.
            average: "macro", "micro" or "weighted", or None for a tensor in class order. "auto" is macro, or for
                entities micro.
            ignore_empty: Leaves out a class that a group's target lacks. By default it is as the metric was made.
        """
        return public(value(self._by_group.record, self._name(name, average, False, ignore_empty)))

    @overload
    def interval(
        self, name: ScoreRef, average: Literal["none"] | None, level: float = ..., *, ignore_empty: bool | None = ...,
        seed: int = ...,
    ) -> tuple[Tensor, Tensor]: ...  # fmt: skip
    @overload
    def interval(
        self, name: ScoreRef, average: OneNumber = ..., level: float = ..., *, ignore_empty: bool | None = ...,
        seed: int = ...,
    ) -> tuple[float, float]: ...  # fmt: skip
    def interval(
        self,
        name: ScoreRef,
        average: Average | None = "auto",
        level: float = 0.95,
        *,
        ignore_empty: bool | None = None,
        seed: int = 0,
    ) -> tuple[Any, Any]:
        """The confidence interval of the mean over the groups, by resampling them.

        Args:
            name: A score's name, or a `Score`.
            average: "macro", "micro" or "weighted", or None for a tensor in class order. "auto" is macro, or for
                entities micro.
            level: The confidence level, from 0.5 to 0.999.
            ignore_empty: Leaves out a class that a group's target lacks. By default it is as the metric was made.
            seed: Fixes the resampling.
        """

        [bounds] = intervals(self._by_group.record, [self._name(name, average, False, ignore_empty)], level, seed)
        assert bounds is not None
        return public(bounds[0]), public(bounds[1])

    def worst(
        self, k: int = 5, score: ScoreRef | None = None, average: Average = "auto", *, ignore_empty: bool | None = None
    ) -> list[GroupScore]:
        """The `k` worst groups, worst first. The default score is the one that the groups print.

        Args:
            k: How many to give, each as a named tuple of `key`, `value` and `size`.
            score: A score's name, or a `Score`.
            average: "macro", "micro" or "weighted". "auto" is macro, or for entities micro.
            ignore_empty: Leaves out a class that a group's target lacks. By default it is as the metric was made.
        """
        by_group, name = self._by_group, self._name(score, average, True, ignore_empty)
        values, order = by_group.each(name), by_group.worst_first(name)
        order = order[~np.isnan(values[order])][: arguments.how_many(k)]
        return [*map(GroupScore, *(each[order].tolist() for each in (by_group.keys, values, by_group.sizes)))]

    def to_pandas(self, *, ignore_empty: bool | None = None, escape_formulas: bool = False) -> "DataFrame":
        """A line for each group, worst first, with its size and scores. Needs the `pandas` extra.

        Args:
            ignore_empty: Leaves out a class that a group's target lacks. By default it is as the metric was made.
            escape_formulas: Puts an apostrophe before a name or an id that a spreadsheet would run as a formula, such
                as `=1+1`.
        """

        return group_table.frame(
            self._by_group, self._name(None, None, False, ignore_empty).ignore_empty, escape_formulas
        )

    def plot(self, ax: "Axes | None" = None, *, score: ScoreRef | None = None) -> "tuple[Figure, Axes]":
        """The spread of the groups' scores. Needs the `plot` extra.

        Args:
            ax: The matplotlib axes to draw on. By default it makes a figure.
            score: The score to draw: as a line for each of up to 40 groups, or else as a histogram.
        """
        from torch_confmat._display import plot_groups

        return plot_groups.draw(self._by_group, self._name(score, "auto", one_number=True).pooled(), ax)

    def __repr__(self) -> str:
        return group_table.render(self._by_group)
