"""What is remembered of each evaluation: its result, its line in the history, and the best so far."""

import math
from collections.abc import Mapping
from typing import Any

from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._run_folder.best import Monitor
from torch_confmat._trainers.shared import logged_values
from torch_confmat._trainers.shared.origin import Place


class Logbook:
    def __init__(self, best: Monitor | None) -> None:
        self.best = self.monitor = best  # as the user named it, and as it is in use
        self.history: list[dict[str, Any]] = []
        self.results: dict[str, ConfusionMatrix] = {}
        self._resumed = False
        # By loader, at the best epoch: its score, the value that decided, the result as text, whether it is a fit's.
        self._bests: dict[str, dict[str, Any]] = {}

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
        """Keeps each loader's result at the best epoch. A separate `validate` does not displace the best of a fit."""
        if self.monitor is None or not scores:
            return
        deciding = self.monitor.deciding(scores)
        of_class = logged_values.deciding_score(self.results[deciding], self.monitor)
        value = {**scores[deciding], **of_class}[self.monitor.column]
        known = self._bests.get(deciding.removeprefix("val"))
        if known and known["fit"] and not fitting:
            return
        to_beat = known.get("judged", known["value"]) if known and known["fit"] == fitting else None
        if not self.monitor.improves(value, to_beat):
            return
        for series, own in scores.items():
            suffix = series.removeprefix("val")
            result = self.results[f"val_best{suffix}"] = self.results[series]
            # It goes into every checkpoint, so its samples and curves go only if the user asked for a best.
            text = logged_values.to_text(result, whole=self.best is not None)
            score = own.get(self.monitor.key, math.nan)
            self._bests[suffix] = {"value": score, "judged": value, "result": text, "fit": fitting}

    def best_score(self, series: str) -> dict[str, float]:
        """A loader's score at the best epoch, if the user asked for one."""
        known = self._bests.get(series.removeprefix("val"), {})
        return {} if self.best is None else {f"{self.best.key}_best": known.get("value", math.nan)}

    def forget_results(self, stage: str) -> None:
        for key in [key for key in self.results if key.partition("/")[0] == stage]:
            del self.results[key]

    def state(self) -> dict[str, Any]:
        monitor = self.monitor
        best = {"by": monitor.key, "class": monitor.class_name, "loaders": dict(self._bests)} if monitor else None
        return {"history": [dict(row) for row in self.history], "best": best}

    def restore(self, state: Mapping[str, Any], fitting: bool) -> None:
        """Loads the history and the best from a checkpoint. An empty state starts afresh.

        A fit that goes by another score or class has no best yet. An evaluation takes the checkpoint's class.
        """
        best, self._resumed = state.get("best"), bool(state)
        if best and self.monitor and not fitting and best["by"] == self.monitor.key:
            self.monitor = self.monitor._replace(class_name=best.get("class"))
        monitor = self.monitor
        goes_on = best and monitor and (best["by"], best.get("class")) == (monitor.key, monitor.class_name)
        self.history[:] = state.get("history", [])
        self._bests = dict(state["best"]["loaders"]) if goes_on else {}
        self.forget_results("val_best")
        self.results |= {
            f"val_best{suffix}": logged_values.from_text(each["result"]) for suffix, each in self._bests.items()
        }
