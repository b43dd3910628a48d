"""A metric's scores, where they need only the class sums."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torch_confmat._common.devices import widest_float
from torch_confmat._inputs.batch import Rules
from torch_confmat._scores.averaging import OnlySums, Policy, Scorer
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.score_rows import ClassRatio
from torch_confmat._scores.score_table import SCORES
from torch_confmat._scores.shares import Share, Shares


class ScoresOfSums:
    def __init__(self, names: Mapping[str, Name], rules: Rules, policy: Policy) -> None:
        self._names, self._rules, self._policy = names, rules, policy
        accuracies = [key for key, name in names.items() if name.row is SCORES["accuracy"]]
        shares = {
            key: Share(name.row.ratio, name.average, policy)
            for key, name in names.items()
            if isinstance(name.row, ClassRatio) and name.row.is_share
        }
        self._shares = Shares(shares, accuracies, rules)
        self._others = {key: name for key, name in names.items() if key not in shares and key not in accuracies}
        self.take_tables = self._shares.take_tables and not self._others

    def of_sums(self, sums: Any, memo: Mapping[Any, Any] | None = None) -> dict[str, Any]:
        """`sums` are an array, or a tensor that stays on its device. `memo` holds the areas, if any are known."""
        found = self._shares.of_sums(sums) if len(self._others) < len(self._names) else {}
        if self._others:
            floats = sums.to(widest_float(sums.device)) if isinstance(sums, Tensor) else sums
            scorer = Scorer(OnlySums(self._rules.layout, floats), self._policy, rules=self._rules)
            scorer.memo.update(memo or {})
            found |= {key: name.row.value(scorer, name.average) for key, name in self._others.items()}
        return {key: found[key] for key in self._names}

    def of_table(self, table: Any) -> dict[str, Any]:
        """The same from one batch's own table, if `take_tables`."""
        found = self._shares.of_table(table)
        return {key: found[key] for key in self._names}
