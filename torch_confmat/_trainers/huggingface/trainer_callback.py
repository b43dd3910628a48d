"""The figure and the run's report for Hugging Face's `Trainer`."""

import math
import os
from typing import Any

from transformers import TrainerCallback

from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._run_folder.evaluations import Evaluation
from torch_confmat._trainers.shared import logged_values
from torch_confmat._trainers.shared.fingerprint import fingerprint
from torch_confmat._trainers.shared.monitors import monitor_of_hugging_face
from torch_confmat._trainers.shared.origin import Origin
from torch_confmat._trainers.shared.reporting import Reporter, Show

_STATE_KEY = "torch_confmat"


class Reporting(TrainerCallback):
    def __init__(
        self,
        trainer: Any,
        metric: BaseConfusionMetrics[Any],
        results: list[ConfusionMatrix],
        figures: bool,
        report_dir: str | os.PathLike[str] | None,
        show: Show | None,
    ) -> None:
        self._loggers, self._results = trainer.callback_handler.callbacks, results
        self._reported, self._training, self._origin = len(results), False, Origin()
        self._reporter = Reporter(metric, figures, report_dir, "", show)
        self._reporter.prepare(self._loggers)
        self._monitor = monitor_of_hugging_face(metric, trainer.args, self._loggers)

    def _fingerprint(self, model: Any) -> str | None:
        return fingerprint(model) if self._reporter.folder else None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # This entry of the Trainer's state goes into each checkpoint, and comes back on resuming.
        if state.global_step:
            self._origin.restore(state.stateful_callbacks.get(_STATE_KEY, {}), None, state.global_step)
        lineage, self._training = self._origin.start_training(state.global_step), True
        state.stateful_callbacks[_STATE_KEY] = self._origin.state()
        if state.is_world_process_zero:
            self._reporter.start(lineage)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._origin.move_to(math.ceil(state.epoch - 1e-9), state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training = False
        if not args.load_best_model_at_end:  # or else the best weights are back already
            self._origin.note(self._fingerprint(kwargs["model"]))
        elif best := getattr(state, "best_global_step", None):
            self._origin.move_to(math.ceil(state.epoch * best / state.global_step - 1e-9), best)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if len(self._results) == self._reported:
            return
        result, self._reported, origin = self._results[-1], len(self._results), self._origin
        weights = self._fingerprint(model := kwargs["model"])  # on every rank, which a sharded model needs
        if not state.is_world_process_zero:
            return
        # The Trainer names the data set only in its keys, such as "eval_news_runtime".
        series = next((key.removesuffix("_runtime") for key in kwargs["metrics"] if key.endswith("_runtime")), "eval")
        scores = logged_values.overall_scores(result) | logged_values.deciding_score(result, self._monitor)
        place = origin.place if self._training else origin.locate(model, weights, self._reporter.saved(), False)
        if place == origin.place:
            origin.note(weights)
        lineage = dict(origin.lineage) if self._training else None
        evaluation = Evaluation(series, *place, self._training, scores, self._monitor, True, weights, lineage)
        key = f"{series}_confusion_matrix".replace("_", "/", 1)
        self._reporter.draw(result, evaluation, self._loggers, key, state.global_step)
        self._reporter.add(evaluation, result)

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self.on_evaluate(args, state, control, metrics=metrics, **kwargs)
