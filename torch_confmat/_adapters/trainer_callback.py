"""The figure and the run's report for Hugging Face's `Trainer`."""

import math
import os
import warnings
from typing import Any

from transformers import TrainerCallback

from torch_confmat._adapters.fingerprint import fingerprint
from torch_confmat._adapters.keys import Judge, default_judge
from torch_confmat._adapters.origin import Origin
from torch_confmat._adapters.reporting import Reporter, Show
from torch_confmat._metrics.base import BaseConfusionMetrics
from torch_confmat._metrics.for_trainers import directions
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
        self._loggers, self._results = trainer.callback_handler.callbacks, results
        self._reported, self._training, self._origin = len(results), False, Origin()
        self._reporter = Reporter(figures, report_dir, "", show)
        self._reporter.prepare(self._loggers)
        self._judge = _monitored(metric, trainer.args) or default_judge(metric)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # This entry of the Trainer's state goes into each checkpoint, and comes back on resuming.
        if state.global_step:
            self._origin.restore(state.stateful_callbacks.get(_STATE_KEY, {}), None, state.global_step)
        lineage, self._training = self._origin.start_training(state.global_step), True
        state.stateful_callbacks[_STATE_KEY] = self._origin.state()
        if state.is_world_process_zero:
            self._reporter.start(lineage, args.save_total_limit or math.inf)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._origin.move_to(math.ceil(state.epoch - 1e-9), state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training = False
        if not args.load_best_model_at_end:  # or else the best weights are back already
            self._origin.note(fingerprint(kwargs["model"]))
        elif best := getattr(state, "best_global_step", None):
            self._origin.move_to(math.ceil(state.epoch * best / state.global_step - 1e-9), best)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if len(self._results) == self._reported or not state.is_world_process_zero:
            return
        result, self._reported, origin = self._results[-1], len(self._results), self._origin
        # The Trainer names the data set only in its keys, such as "eval_news_runtime".
        series = next((key.removesuffix("_runtime") for key in kwargs["metrics"] if key.endswith("_runtime")), "eval")
        weights, scores = fingerprint(kwargs["model"]), dict(for_trainers.overall_scores(result))
        place = origin.place if self._training else origin.locate(weights, self._reporter.saved(), False)
        if place == origin.place:
            origin.note(weights)
        lineage = dict(origin.lineage) if self._training else None
        evaluation = Evaluation(series, *place, self._training, scores, self._judge, True, weights, lineage)
        key = f"{series}_confusion_matrix".replace("_", "/", 1)
        self._reporter.draw(result, evaluation, self._loggers, key, state.global_step)
        self._reporter.add(evaluation, result)

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self.on_evaluate(args, state, control, metrics=metrics, **kwargs)


def _monitored(metric: BaseConfusionMetrics, args: Any) -> Judge | None:
    """By `metric_for_best_model`, if it is one of the metric's scores. It may name a data set: "eval_news_f1"."""
    watched, known = f"eval_{str(args.metric_for_best_model).removeprefix('eval_')}", directions(metric)
    key = max((key for key in known if watched.endswith(f"_{key}")), key=len, default=None)
    if key is None:
        return None
    if known[key] != args.greater_is_better:
        warnings.warn(
            f"{'Higher' if known[key] else 'Lower'} is better for {key}, so the Trainer would keep the worst "
            f"checkpoint. Pass greater_is_better={known[key]} to TrainingArguments.",
            stacklevel=4,
        )
    series = watched.removesuffix(f"_{key}")
    return Judge(key, bool(args.greater_is_better), None if series == "eval" else series)
