"""The figure and the run's report for Hugging Face's `Trainer`."""

import math
import os
from typing import Any

from transformers import TrainerCallback

from torch_confmat._adapters.logbook import Judge, asked_scores, judge_by
from torch_confmat._adapters.reporting import Reporter, Show
from torch_confmat._adapters.resuming import Origin
from torch_confmat._metrics.base import BaseConfusionMetrics
from torch_confmat._result import for_trainers
from torch_confmat._result.evaluations import Evaluation
from torch_confmat._result.matrix import ConfusionMatrix

_STATE_KEY = "torch_confmat"


class Reporting(TrainerCallback):
    def __init__(
        self,
        trainer: Any,
        metric: BaseConfusionMetrics,
        results: list[ConfusionMatrix],
        figures: bool,
        report_dir: str | os.PathLike[str] | None,
        show: Show | None,
    ) -> None:
        self._loggers, self._metric, self._results = trainer.callback_handler.callbacks, metric, results
        self._reported, self._training, self._origin = len(results), False, Origin()
        self._reporter = Reporter(figures, report_dir, "", show)
        self._reporter.prepare(self._loggers)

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
        best = getattr(state, "best_global_step", None)
        if args.load_best_model_at_end and best:
            self._origin.move_to(math.ceil(state.epoch * best / state.global_step - 1e-9), best)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if len(self._results) == self._reported or not state.is_world_process_zero:
            return
        result, self._reported, origin = self._results[-1], len(self._results), self._origin
        # The Trainer names the data set only in its keys, such as "eval_news_runtime".
        series = next((key.removesuffix("_runtime") for key in kwargs["metrics"] if key.endswith("_runtime")), "eval")
        self._reporter.draw(result, self._loggers, f"{series}_confusion_matrix".replace("_", "/", 1), state.global_step)
        place = origin.epoch, origin.step, origin.stretch, self._training
        self._reporter.add(
            Evaluation(series, *place, dict(for_trainers.overall_scores(result)), self._judge(args)), result
        )

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self.on_evaluate(args, state, control, metrics=metrics)

    def _judge(self, args: Any) -> Judge:
        watched = f"_{args.metric_for_best_model}"
        keys = sorted((key for key in asked_scores(self._metric) if watched.endswith(f"_{key}")), key=len)
        return judge_by(self._metric, keys[-1] if keys else None)
