"""Thresholds that were tuned on validation. Each belongs to the weights that it was tuned for."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._scores.thresholds import check_tunable
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._trainers.shared.fingerprint import Fingerprints

NOT_TUNED = (
    "No threshold has been tuned for these weights. Run validate first, or pass a ckpt_path that was saved after a "
    "validation. To test at the metric's own threshold, leave tune_threshold out."
)


def keep_curves(metric: BaseConfusionMetrics[Any], score: Any) -> None:
    """Makes an empty metric's results able to answer `best_threshold(score)`."""
    if not metric._settings.has_threshold:
        raise ValueError("tune_threshold needs a metric with a threshold, such as BinaryConfusionMetrics.")
    if Curves not in metric._settings.needs:
        metric.curves = True
    check_tunable(metric._settings.empty.parse(score))


class Tuner:
    _latest: tuple[str | None, int] | None = None  # the hash of the parameters that it last tuned for, and their step

    def __init__(self, score: Any) -> None:
        self.score = score
        self.by_weights: dict[str | None, Any] = {}  # by fingerprint
        self._last: dict[str, Any] = {}
        self._of_checkpoint: Any = None

    def tune(self, result: ConfusionMatrix, hashes: Fingerprints, step: int) -> Any:
        """A label with only positives, or only negatives, says nothing of its threshold, and keeps the one it had."""
        telling = (result.counts.sum(-1) > 0).all(-1).numpy()
        before = self.by_weights.get(hashes.whole, result.threshold)
        if not telling.any():
            return before
        try:
            found = np.where(telling, result.best_threshold(self.score), np.array(before)).tolist()
        except ValueError as error:
            warnings.warn(f"Could not tune the threshold: {error} The run goes on.", stacklevel=2)
            return before
        self._last, self._latest = {"threshold": found, "tuned_for": None}, (hashes.of_parameters, step)
        self.extend_to(hashes, step)
        return found

    def extend_to(self, hashes: Fingerprints, step: int) -> None:
        """A hook may write a buffer after validation. While no parameter has changed, the threshold still holds."""
        if hashes.whole is not None and self._latest == (hashes.of_parameters, step):
            self.by_weights[hashes.whole], self._last["tuned_for"] = self._last["threshold"], hashes.whole

    def threshold_for(self, weights: str | None, former: str | None, from_checkpoint: bool) -> Any:
        """Looks up these weights' threshold. `former` is the fingerprint that an earlier release gave them."""
        if not (from_checkpoint and self._of_checkpoint is not None):
            return self.by_weights.get(weights, self.by_weights.get(former))
        if weights is not None:
            self.by_weights[weights] = self._of_checkpoint
        return self._of_checkpoint

    def state(self) -> dict[str, Any]:
        return {"threshold": None} | self._last

    def restore(self, state: Mapping[str, Any], step: int) -> None:
        """Loads a checkpoint's threshold.

        One tuned at its own step holds even if the weights are cast or sharded anew.
        """
        threshold, rows = state.get("threshold"), [row for row in state.get("history", ()) if "threshold" in row]
        last = rows[-1] if rows else {}
        self._of_checkpoint = threshold if (last.get("step"), last.get("threshold")) == (step, threshold) else None
        self._latest = None
        self._last = {key: state[key] for key in ("threshold", "tuned_for") if key in state}
        if state.get("tuned_for"):
            self.by_weights.setdefault(state["tuned_for"], threshold)
