"""Scores that need only the class sums. `forward` works them out at every step, so each operation counts."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_confmat._inputs.batch import Rules
from torch_confmat._scores.averaging import OnlySums, Policy, Scorer, divide
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.score_rows import ClassRatio, stacked
from torch_confmat._scores.score_table import SCORES
from torch_confmat._scores.sums import Sums


class ScoresOfSums:
    """A metric's scores, as a function of its class sums. Ratios that take the same average are worked out as one."""

    def __init__(self, names: Mapping[str, Name], rules: Rules, policy: Policy) -> None:
        self._names, self._rules, self._policy = names, rules, policy
        by_average: dict[str | None, dict[str, ClassRatio]] = {}
        for key, name in names.items():
            if type(name.row) is ClassRatio:
                by_average.setdefault(name.average, {})[key] = name.row
        self._stacks = [
            (list(rows), stacked(list(rows.values())), average) for average, rows in by_average.items() if len(rows) > 1
        ]
        self._shortcut = _MacroRatios(names, policy) if _MacroRatios.serves(names, rules, policy) else None

    def of_batch(self, sums: Any) -> dict[str, Any]:
        """The same scores for one batch, by the quickest way."""
        if self._shortcut is not None and type(sums) is np.ndarray:
            return self._shortcut(sums)
        return self(sums)

    def __call__(self, sums: Any, memo: Mapping[Any, Any] | None = None) -> dict[str, Any]:
        """`sums` are an array, or a tensor that stays on its device. `memo` holds the areas, if any are known."""
        scorer = Scorer(OnlySums(self._rules, sums), self._policy)
        scorer.memo.update(memo or {})
        found: dict[str, Any] = {}
        for keys, row, average in self._stacks:
            found.update(zip(keys, row.value(scorer, average), strict=True))
        return {
            key: found[key] if key in found else name.row.value(scorer, name.average)
            for key, name in self._names.items()
        }


class _MacroRatios:
    """The usual scores of a multiclass batch on the host: accuracy, and macro averages of ratios.

    The top and the bottom of such a ratio are linear in a class's hits, false alarms and misses. So one matrix product
    gives them all, in a third of the time that the formulas take one by one.
    """

    @staticmethod
    def serves(names: Mapping[str, Name], rules: Rules, policy: Policy) -> bool:
        ratios = [name for name in names.values() if name.row is not SCORES["accuracy"]]
        linear = all(type(name.row) is ClassRatio and not name.row.true_negatives for name in ratios)
        macro = all(name.average == "macro" for name in ratios)
        return bool(ratios) and linear and macro and rules.multiclass and not math.isnan(policy.zero_division)

    def __init__(self, names: Mapping[str, Name], policy: Policy) -> None:
        self._keys, self._zero_division = list(names), policy.zero_division
        ratios = {key: name.row for key, name in names.items() if isinstance(name.row, ClassRatio)}
        self._ratio_keys = list(ratios)
        one_of_each = Sums(*np.eye(3))
        tops, bottoms = stacked(list(ratios.values())).ratio(one_of_each, policy.beta)
        self._coefficients = np.vstack([tops, bottoms, one_of_each.either])
        self._left_out = [*policy.excluded, *([] if policy.ignored is None else [policy.ignored])]

    def __call__(self, sums: np.ndarray) -> dict[str, Any]:
        lines, count = self._coefficients @ sums, len(self._ratio_keys)
        averaged = lines[-1] > 0
        if self._left_out:
            averaged[self._left_out] = False
        totals = divide(lines[:count], lines[count:-1], self._zero_division) @ averaged
        classes = np.count_nonzero(averaged) or math.nan
        hits, _, misses = np.add.reduce(sums, 1).tolist()
        scores = dict.fromkeys(self._keys, hits / (hits + misses or math.nan))
        scores.update(zip(self._ratio_keys, (totals / classes).tolist(), strict=True))
        return scores
