"""`Groups`: a result for each patient, image, site or fold."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torch_confmat._result import questions
from torch_confmat._result.questions import Default, public
from torch_confmat._statistics import resampling
from torch_confmat._statistics.grouped import Grouped, telling_score
from torch_confmat._statistics.intervals import check_level
from torch_confmat._statistics.names import Name
from torch_confmat._statistics.record import Record
from torch_confmat._tallies.keys import Key
from torch_confmat._views import groups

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
    is absent from the target but predicted scores 0; `ignore_empty=True` leaves that out too.

    >>> from torch_confmat import evaluate
    >>> sites = evaluate(preds=[0, 1, 1, 1], target=[0, 1, 0, 1], groups={"site": ["a", "a", "b", "b"]}).by("site")
    >>> sites.score("accuracy"), sites["b"].counts.tolist()
    (0.75, [[0, 1], [0, 1]])
    """

    def __init__(self, grouped: Grouped, as_result: Callable[[Record], Any]) -> None:
        self._grouped, self._as_result = grouped, as_result

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self)}

    def __getitem__(self, key: Any) -> Any:
        return self._as_result(self._grouped.member(self._places[key.item() if hasattr(key, "item") else key]))

    def __iter__(self) -> Iterator[Key]:
        return iter(self._grouped.keys.tolist())

    def __len__(self) -> int:
        return len(self._grouped.keys)

    def _name(self, name: str | None, average: str | None, one_number: bool = False) -> Name:
        record = self._grouped.record
        if name is None:
            return telling_score(record, self._grouped.name)
        parsed = questions.one_number(record, name, average) if one_number else record.parse(name, average)
        if parsed.grouping not in (None, self._grouped.name) or parsed.across == "worst":
            raise ValueError(f"Give the score of one group, such as {parsed.base!r}, not {name!r}.")
        return parsed.pooled()

    def score(self, name: str, average: Default | None = "auto", *, ignore_empty: bool = False) -> Any:
        """The mean over the groups of each one's score."""
        return public(self._grouped.mean(self._name(name, average), ignore_empty))

    def interval(
        self,
        name: str,
        average: Default | None = "auto",
        level: float = 0.95,
        *,
        ignore_empty: bool = False,
        seed: int = 0,
    ) -> tuple[Any, Any]:
        """Of that mean, by resampling the groups."""
        check_level(level)
        grouping = self._grouped.name
        mean = self._name(name, average)._replace(across="mean", grouping=grouping)
        low, high = resampling.interval(self._grouped.record, mean, grouping, level, seed, ignore_empty)
        return public(low), public(high)

    def worst(
        self, k: int = 5, score: str | None = None, average: Default = "auto", *, ignore_empty: bool = False
    ) -> list[GroupScore]:
        """The `k` worst groups, worst first. The default score is the one that the groups print."""
        grouped, name = self._grouped, self._name(score, average, one_number=True)
        values, order = grouped.scores(name, ignore_empty), grouped.worst_first(name, ignore_empty)
        order = order[~np.isnan(values[order])][: questions.how_many(k)]
        return [*map(GroupScore, *(each[order].tolist() for each in (grouped.keys, values, grouped.sizes)))]

    def to_pandas(self, *, ignore_empty: bool = False, escape_formulas: bool = False) -> "DataFrame":
        """A line for each group, worst first, with its size and scores. Needs the `pandas` extra."""
        return groups.frame(self._grouped, ignore_empty, escape_formulas)

    def plot(self, ax: "Axes | None" = None, *, score: str | None = None) -> "tuple[Figure, Axes]":
        """The spread of the groups' scores. Needs the `plot` extra."""
        from torch_confmat._views import group_figure

        return group_figure.draw(self._grouped, self._name(score, "auto", one_number=True), ax)

    def __repr__(self) -> str:
        return groups.render(self._grouped)
