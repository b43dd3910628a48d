"""What is remembered of each evaluation: its result, its line in the history, and the best so far."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._run_folder.best import Moment, Monitor
from torch_confmat._trainers.shared import logged_values
from torch_confmat._trainers.shared.origin import Place

ScoresByLoader = Mapping[str, Mapping[str, float]]  # under each loader's suffix
_NO_SCORES = ("stage", "epoch", "step", "threshold")  # of a line in the history


class Logbook:
    follows_checkpoint = False  # whether a checkpoint callback picks the best epoch of this fit
    saved_at: Moment | None = None  # that callback's best
    _latest: tuple[ScoresByLoader, Place] | None = None  # validation of this fit

    def __init__(self, best: Monitor | None) -> None:
        self.best = self.monitor = best  # as the user named it, and as it is in use
        self.history: list[dict[str, Any]] = []
        self.results: dict[str, ConfusionMatrix] = {}
        self._resumed = False
        # By loader, at the best epoch: its score, the value that decided, the result as text, whether it is a fit's,
        # and its epoch and step.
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

    def forget_results(self, stage: str) -> None:
        for key in [key for key in self.results if key.partition("/")[0] == stage]:
            del self.results[key]

    # The best epoch

    def update_best(self, scores: ScoresByLoader, place: Place, fitting: bool) -> None:
        """For a validation that has just been entered."""
        if fitting:
            self._latest = scores, place
        if self.monitor is None or not scores or (fitting and self.follows_checkpoint):
            return
        deciding = self._deciding(scores)
        of_class = logged_values.deciding_score(self.results[f"val{deciding}"], self.monitor)
        self._consider({**scores[deciding], **of_class}.get(self.monitor.column, math.nan), scores, place, fitting)

    def note_saved(self, value: float) -> None:
        """The checkpoint callback has a new best, with this value. It goes by the latest validation."""
        if self._latest is not None and self._latest[0]:
            scores, place = self._latest
            self.saved_at = place.epoch, place.step
            if self.follows_checkpoint:
                self._consider(value, scores, place, fitting=True)

    def _deciding(self, scores: ScoresByLoader) -> str:
        assert self.monitor is not None
        return self.monitor.deciding([f"val{suffix}" for suffix in scores]).removeprefix("val")

    def _consider(self, value: float, scores: ScoresByLoader, place: Place, fitting: bool) -> None:
        """Keeps each loader's result if this epoch is the best. A separate `validate` does not displace a fit's."""
        assert self.monitor is not None
        if not fitting and any(each["fit"] for each in self._bests.values()):
            return
        known = self._bests.get(self._deciding(scores))
        to_beat = known.get("judged", known["value"]) if known and known["fit"] == fitting else None
        if not self.monitor.improves(value, to_beat):
            return
        self.forget_results("val_best")
        self._bests = {}
        for suffix, own in scores.items():
            result = self.results[f"val_best{suffix}"] = self.results[f"val{suffix}"]
            # It goes into every checkpoint, so its samples and curves go only if the user asked for a best.
            text = logged_values.to_text(result, whole=self.best is not None)
            score, at = own.get(self.monitor.key, math.nan), [place.epoch, place.step]
            self._bests[suffix] = {"value": score, "judged": value, "result": text, "fit": fitting, "at": at}

    def best_score(self, suffix: str) -> dict[str, float]:
        """A loader's score at the best epoch, if the user asked for one."""
        known = self._bests.get(suffix, {})
        return {} if self.best is None else {f"{self.best.key}_best": known.get("value", math.nan)}

    @property
    def best_at(self) -> Moment | None:
        """Of the fit. Where an entry does not say, the history does."""
        for suffix, known in self._bests.items():
            if known["fit"] and "at" in known:
                return known["at"][0], known["at"][1]
            for row in self.history if known["fit"] and self.monitor else ():
                if row["stage"] == f"val{suffix}" and row.get(self.monitor.key) == known["value"]:  # type: ignore[union-attr]
                    return row["epoch"], row["step"]
        return None

    def evaluations_at_best(self) -> Iterator[tuple[str, dict[str, float], ConfusionMatrix]]:
        """Each loader's series, scores and result."""
        rows = {row["stage"]: row for row in self.history if (row["epoch"], row["step"]) == self.best_at}
        for suffix in self._bests:
            if (row := rows.get(f"val{suffix}")) is not None:
                scores = {key: value for key, value in row.items() if key not in _NO_SCORES}
                yield row["stage"], scores, self.results[f"val_best{suffix}"]

    # Checkpoints

    def state(self) -> dict[str, Any]:
        monitor = self.monitor
        best = {"by": monitor.key, "class": monitor.class_name, "loaders": dict(self._bests)} if monitor else None
        saved_at = None if self.saved_at is None else list(self.saved_at)
        return {"history": [dict(row) for row in self.history], "best": best, "saved_at": saved_at}

    def restore(self, state: Mapping[str, Any], fitting: bool) -> None:
        """Loads the history and the best from a checkpoint. An empty state starts afresh.

        A fit that goes by another score or class has no best yet. An evaluation takes the checkpoint's class.
        """
        best, self._resumed, self._latest = state.get("best"), bool(state), None
        if best and self.monitor and not fitting and best["by"] == self.monitor.key:
            self.monitor = self.monitor._replace(class_name=best.get("class"))
        monitor = self.monitor
        goes_on = best and monitor and (best["by"], best.get("class")) == (monitor.key, monitor.class_name)
        self.history[:] = state.get("history", [])
        self.saved_at = tuple(state["saved_at"]) if state.get("saved_at") else None
        self._bests = dict(state["best"]["loaders"]) if goes_on else {}
        self.forget_results("val_best")
        self.results |= {
            f"val_best{suffix}": logged_values.from_text(each["result"]) for suffix, each in self._bests.items()
        }
