"""Thresholds that were tuned on validation. Each belongs to the weights that it was tuned for."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_confmat._result.matrix import ConfusionMatrix

NOT_TUNED = (
    "No threshold has been tuned for these weights, so the test is at the metric's own. Run validate first, or pass a "
    "ckpt_path that was saved after a validation."
)
UNREADABLE = (
    "The model's weights cannot be read on this rank, so the test takes them for those of the last validation, and "
    "uses its threshold. To be sure of that, pass ckpt_path."
)


class Tuner:
    def __init__(self, score: Any) -> None:
        self.score = score
        self._by_weights: dict[str, Any] = {}
        self._last: dict[str, Any] = {}
        self._of_checkpoint: Any = None

    def tune(self, result: ConfusionMatrix, weights: str) -> Any:
        """A label with only positives, or only negatives, says nothing of its threshold, and keeps the one it had."""
        telling = (result.counts.sum(-1) > 0).all(-1).numpy()
        before = self._by_weights.get(weights, result.threshold)
        if not telling.any():
            return before
        try:
            found = np.where(telling, result.best_threshold(self.score), np.array(before)).tolist()
        except ValueError as error:
            warnings.warn(f"Could not tune the threshold: {error} The run goes on.", stacklevel=2)
            return before
        self._by_weights[weights], self._last = found, {"threshold": found, "tuned_for": weights}
        return found

    def threshold_for(self, weights: str, from_checkpoint: bool) -> Any:
        if from_checkpoint and self._of_checkpoint is not None:
            self._by_weights[weights] = self._of_checkpoint
        return self._by_weights.get(weights)

    def state(self) -> dict[str, Any]:
        return {"threshold": None} | self._last

    def restore(self, state: Mapping[str, Any], step: int) -> None:
        """One that was tuned at the checkpoint's own step holds even where its weights are cast or sharded anew."""
        threshold, rows = state.get("threshold"), [row for row in state.get("history", ()) if "threshold" in row]
        last = rows[-1] if rows else {}
        self._of_checkpoint = threshold if (last.get("step"), last.get("threshold")) == (step, threshold) else None
        self._last = {key: state[key] for key in ("threshold", "tuned_for") if key in state}
        if "tuned_for" in state:
            self._by_weights.setdefault(state["tuned_for"], threshold)
