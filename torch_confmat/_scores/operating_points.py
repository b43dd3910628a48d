"""Scores of the best threshold: one score at a floor of another, and the equal error rate."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from torch_confmat._scores.averaging import Policy, Scorer, decisions
from torch_confmat._scores.ranking import Levels
from torch_confmat._scores.score_rows import Ranking, ScoreRow, class_levels, pooled_levels
from torch_confmat._tallies.roc_scores import Curves

_CHUNK = 1 << 15
_ROUNDING = 1e-12


def at_each_split(rows: list[ScoreRow], cells: np.ndarray, beta: float) -> np.ndarray:
    """Works out each score at each threshold, from lines of TN, FP, FN and TP. A ratio of 0/0 is NaN."""
    policy = Policy(math.nan, beta, excluded=(0,))
    scorers = (decisions(cells[start : start + _CHUNK], policy) for start in range(0, len(cells), _CHUNK))
    return np.concatenate([np.empty((len(rows), 0)), *([row.value(s, "macro") for row in rows] for s in scorers)], 1)


def _merit(row: ScoreRow, values: np.ndarray) -> np.ndarray:
    return values if row.higher_is_better else -values


@dataclass(frozen=True)
class Floor:
    """The best of `score` among the thresholds where `limited` reaches `floor`."""

    score: ScoreRow
    limited: ScoreRow
    floor: float

    @property
    def worst(self) -> float:
        return self.score.low if self.score.higher_is_better else self.score.high

    def __call__(self, levels: Levels, policy: Policy) -> tuple[float, float]:
        cells = levels.cells()
        values, reached = at_each_split([self.score, self.limited], cells, policy.beta)
        if np.isnan(values).all() or np.isnan(reached).all():
            return math.nan, 0.0
        found = self._best(values, self._meets(reached))
        # Within a bucket, the true curve lies in the rectangle between the two splits around it.
        mixed = np.flatnonzero(levels.open)
        below, above = cells[mixed], cells[mixed + 1]
        corners = [np.hstack([above[:, :2], below[:, 2:]]), np.hstack([below[:, :2], above[:, 2:]])]
        scored = [at_each_split([self.score, self.limited], each, policy.beta) for each in corners]
        scored += [np.stack([values[at], reached[at]]) for at in (mixed, mixed + 1)]
        may_meet = np.any([self._meets(each[1]) for each in scored], 0)
        best_case = self._best(np.concatenate([each[0] for each in scored]), np.tile(may_meet, 4))
        gain = _merit(self.score, np.array(best_case - found)) if best_case != found else 0
        return found, max(0.0, float(gain))

    def is_unmet(self, levels: Levels, policy: Policy) -> bool:
        [reached] = at_each_split([self.limited], levels.cells(), policy.beta)
        return not (np.isnan(reached).all() or self._meets(reached).any())

    def _meets(self, reached: np.ndarray) -> np.ndarray:
        return _merit(self.limited, reached - self.floor) >= -_ROUNDING

    def _best(self, values: np.ndarray, allowed: np.ndarray) -> float:
        pick = np.fmax if self.score.higher_is_better else np.fmin
        return float(pick.reduce(values[allowed], initial=self.worst))


@functools.lru_cache(maxsize=256)
def at_floor(score: ScoreRow, limited: ScoreRow, floor: float) -> Ranking:
    like = {"low": score.low, "high": score.high, "higher_is_better": score.higher_is_better}
    return Ranking(Floor(score, limited, floor), needs=Curves, **like)  # type: ignore[arg-type]


def unmet(row: ScoreRow, scorer: Scorer, average: str | None) -> list[int | None]:
    """The classes for which no threshold meets the floor. None stands for all of them pooled."""
    if not (isinstance(row, Ranking) and isinstance(floor := row.function, Floor)):
        return []
    if average == "micro" or (scorer.kind == "binary" and average):
        suspect = row.value(scorer, average) == floor.worst
        return [None] if suspect and floor.is_unmet(pooled_levels(scorer), scorer.policy) else []
    suspects = np.flatnonzero(row.value(scorer, None) == floor.worst).tolist()
    return [index for index in suspects if floor.is_unmet(class_levels(scorer, index), scorer.policy)]


def equal_error_rate(levels: Levels, policy: Policy) -> tuple[float, float]:
    """Where the ROC curve, drawn with straight lines, has as many false alarms as misses."""
    if not (levels.positives.any() and levels.negatives.any()):
        return math.nan, 0.0
    _, alarms, misses, _ = levels.cells().T
    fpr, fnr = alarms / alarms[0], misses / misses[-1]
    last = int((fnr - fpr).searchsorted(0)) - 1  # the level in which they cross
    rate = float(np.interp(0, (fnr - fpr)[last : last + 2], fnr[last : last + 2]))
    least, most = max(fnr[last], fpr[last + 1]), min(fnr[last + 1], fpr[last])
    return rate, max(0.0, rate - least, most - rate) if levels.open[last] else 0.0
