"""What is remembered of each evaluation: its result, its line in the history, and the best so far."""

import math
from collections.abc import Mapping
from typing import Any

from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._trainers.shared import logged_values
from torch_confmat._trainers.shared.monitors import Monitor
from torch_confmat._trainers.shared.origin import Place


class Logbook:
    def __init__(self, best: Monitor | None) -> None:
        self.best = self.monitor = best  # as the user named it, and as it is in use
        self.history: list[dict[str, Any]] = []
        self.results: dict[str, ConfusionMatrix] = {}
        self._resumed = False
        self._bests: dict[str, dict[str, Any]] = {}  # by loader: the value, the result as text, whether it is a fit's

    def enter(
        self, series: str, place: Place, fitting: bool, result: ConfusionMatrix, own: Mapping[str, float] | None
    ) -> dict[str, float]:
        """Gives the overall scores, with a subclass's `own`. The result is kept even if one of them raises."""
        self.results[series] = result
        scores = logged_values.overall_scores(result) | dict(own or {})
        row = {"stage": series, "epoch": place.epoch, "step": place.step}
        if fitting and self._resumed:  # such a run can end the same epoch twice
            self.history[:] = [old for old in self.history if not row.items() <= old.items()]
        self.history.append(row | scores | row)
        return scores

    def update_best(self, scores: Mapping[str, Mapping[str, float]], fitting: bool) -> None:
        """Keeps each loader's best result. A separate `validate` does not displace the best of a fit."""
        if self.monitor is None:
            return
        key, higher, deciding = self.monitor
        sign = 1 if higher else -1
        for series in scores:
            suffix, value = series.removeprefix("val"), scores.get(deciding or series, scores[series])[key]
            known = self._bests.get(suffix)
            if math.isnan(value) or (known and (fitting, sign * value) <= (known["fit"], sign * known["value"])):
                continue
            result = self.results[f"val_best{suffix}"] = self.results[series]
            # It goes into every checkpoint, so its samples and curves go only if the user asked for a best.
            text = logged_values.to_text(result, whole=self.best is not None)
            self._bests[suffix] = {"value": value, "result": text, "fit": fitting}

    def best_score(self, series: str) -> dict[str, float]:
        """Under its key, if the user asked for one."""
        known = self._bests.get(series.removeprefix("val"), {})
        return {} if self.best is None else {f"{self.best.key}_best": known.get("value", math.nan)}

    def forget_results(self, stage: str) -> None:
        for key in [key for key in self.results if key.partition("/")[0] == stage]:
            del self.results[key]

    def state(self) -> dict[str, Any]:
        best = {"by": self.monitor.key, "loaders": dict(self._bests)} if self.monitor else None
        return {"history": [dict(row) for row in self.history], "best": best}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Loads the history and the best from a checkpoint. An empty state starts afresh."""
        best, self._resumed = state.get("best"), bool(state)
        self.history[:] = state.get("history", [])
        self._bests = dict(best["loaders"]) if best and self.monitor and best["by"] == self.monitor.key else {}
        self.forget_results("val_best")
        self.results |= {
            f"val_best{suffix}": logged_values.from_text(each["result"]) for suffix, each in self._bests.items()
        }
