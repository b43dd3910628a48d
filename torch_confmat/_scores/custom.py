"""A user's own score: a function of the counts."""

import math
import numbers
import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from torch_confmat._scores.averaging import Scorer
from torch_confmat._scores.cells import Counts, Matrices
from torch_confmat._scores.score_rows import ScoreRow
from torch_confmat._tallies.row_facts import NotKept


class ScoreFailed(ValueError):
    """A user's function raised, or gave no number."""


class Score:
    """A score of your own. It goes wherever a score's name goes.

    >>> from torch_confmat import ConfusionMatrix
    >>> cost = Score(lambda counts: (counts[0, 1] + 8 * counts[1, 0]) / counts.sum(), higher_is_better=False)
    >>> ConfusionMatrix([[6, 2], [1, 1]]).score(cost)
    1.0

    Args:
        function: Gets a float64 tensor, laid out as `result.counts`, and returns a number.
        higher_is_better: Which way is better, for thresholds, the best epoch and the worst group.
    """

    def __init__(self, function: Callable[[Tensor], Any], *, higher_is_better: bool = True) -> None:
        if not callable(function):
            raise TypeError(f"Score takes a function of the counts, but got {function!r}.")
        self.function: Callable[[Tensor], Any] | None = function
        self.higher_is_better = bool(higher_is_better)
        name = getattr(function, "__name__", "")
        self._key = name if name.isidentifier() else "score"

    def __str__(self) -> str:
        """Gives the score's default key."""
        return self._key

    def __repr__(self) -> str:
        return f"Score({self._key}, higher_is_better={self.higher_is_better})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Score":
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out a function that cannot be pickled, such as a lambda, so that it never stops a checkpoint."""
        try:
            pickle.dumps(self.function)
        except (pickle.PicklingError, AttributeError, TypeError):
            return vars(self) | {"function": None}
        return vars(self)


def row_of(score: Score, key: str) -> "OwnRow":
    return OwnRow(key, score.function, higher_is_better=score.higher_is_better)


@dataclass(frozen=True)
class OwnRow(ScoreRow):
    """One that was loaded has no `function`, but has the `stored` value of the `counts` that it was loaded with."""

    key: str
    function: Callable[[Tensor], Any] | None
    stored: float | None = None
    counts: Counts | None = None
    low: float = field(default=-math.inf, kw_only=True)
    high: float = field(default=math.inf, kw_only=True)

    def by_class(self, kind: str) -> bool:
        return False

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        if self.stored is not None:
            if scorer.counts is not self.counts:
                raise NotKept(
                    f"A saved result keeps the value of {self.key!r}, but not its code. Pass the Score itself."
                )
            return np.array(self.stored)
        each, shape = _each_matrix(scorer.counts)
        return np.array([self._of(counts) for counts in each]).reshape(shape)

    def _of(self, counts: Counts) -> float:
        if self.function is None:
            warnings.warn(
                f"The function of {self.key!r} could not be pickled, so its score is NaN. Define it with def at the "
                "top of a module, or assign the metric's scores again.",
                stacklevel=2,
            )
        if self.function is None or not counts.values.any():
            return math.nan
        try:
            found = self.function(counts.tensor(counts.values.astype(np.float64)))
        except Exception as error:
            raise ScoreFailed(f"The score {self.key!r} raised {type(error).__name__}: {error}") from error
        if isinstance(found, Tensor | np.ndarray) and math.prod(found.shape) == 1:
            found = found.item()
        if not isinstance(found, numbers.Real):
            raise ScoreFailed(f"The score {self.key!r} must return one number, but returned {found!r}")
        return float(found)


def _place_among_cells(cells: Counts) -> tuple[np.ndarray, np.ndarray]:
    return cells.distinct.searchsorted(cells.index), cells.values


def _each_matrix(matrices: Matrices) -> tuple[Any, tuple[int, ...]]:
    """One at a time, and the shape of their batch."""
    index = matrices.cells.distinct
    sums = matrices.add_up(_place_among_cells, max(1, len(index)))
    lines = sums.reshape(-1, sums.shape[-1])[:, : len(index)]
    return (Counts(matrices.layout, index, line) for line in lines), sums.shape[:-1]
