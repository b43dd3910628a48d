"""The keys that the Lightning callback logs under, and which score a key or a checkpoint's monitor stands for."""

import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._metric.trainer_access import directions


class Monitor(NamedTuple):
    """What picks the best epoch."""

    key: str
    higher_is_better: bool
    series: str | None = None  # that which decides for all; with None, each has its own best


def asked_scores(metric: BaseConfusionMetrics[Any]) -> dict[Any, Any]:
    scores = metric.scores
    return scores if isinstance(scores, dict) else dict.fromkeys(directions(metric, per_class=True), scores)


def monitor_of(metric: BaseConfusionMetrics[Any], score: Any) -> Monitor:
    """Makes a monitor of one of the metric's scores, given by its key or as it was asked for."""
    asked, known = asked_scores(metric), directions(metric)
    fitting = [key for key in known if key == score] or [key for key in known if asked[key] == score]
    if not fitting:
        raise ValueError(
            f"best={score!r} is not among the metric's scores that are one number: {', '.join(known)}. Add it to "
            "scores=."
        )
    return Monitor(fitting[0], known[fitting[0]])


def default_monitor(metric: BaseConfusionMetrics[Any]) -> Monitor | None:
    """F1, or else the first score."""
    known = directions(metric)
    return monitor_of(metric, "f1" if "f1" in known else next(iter(known))) if known else None


def monitored_by_trainer(metric: BaseConfusionMetrics[Any], args: Any) -> Monitor | None:
    """Reads `metric_for_best_model`, if it is one of the metric's scores. It may name a data set."""
    watched = f"eval_{str(args.metric_for_best_model).removeprefix('eval_')}"
    known = {f"_{metric.prefix}{key}{metric.postfix}": (key, higher) for key, higher in directions(metric).items()}
    ending = max(filter(watched.endswith, known), key=len, default=None)
    if ending is None:
        return None
    (key, higher), series = known[ending], watched.removesuffix(ending)
    if higher != args.greater_is_better:
        raise ValueError(
            f"{'Higher' if higher else 'Lower'} is better for {key}, so the Trainer would keep the worst checkpoint. "
            f"Pass greater_is_better={higher} to TrainingArguments."
        )
    return Monitor(key, higher, None if series == "eval" else series)


class Keys:
    def __init__(self, pattern: str, name: str, stages: Sequence[str]) -> None:
        if not re.fullmatch(r"[\w-]*", name, re.ASCII):
            raise ValueError(f"name goes into log keys, so it may hold only letters, digits, _ and -, but is {name!r}.")
        fields = {field for _, field, *_ in string.Formatter().parse(pattern) if field is not None}
        if fields != {"stage", "score"} and not (fields == {"score"} and len(stages) == 1):
            raise ValueError(
                f"key must hold {{stage}} and {{score}}, as '{{stage}}/{{score}}' does, but is {pattern!r}."
            )
        self._pattern, self.prefix = pattern, f"{name}_" if name else ""

    def __call__(self, stage: str, score: str, suffix: str = "") -> str:
        return self._pattern.format(stage=stage, score=self.prefix + score) + suffix

    def monitored(self, metric: BaseConfusionMetrics[Any], checkpoints: Sequence[Any]) -> Monitor | None:
        """Finds the first checkpoint callback that monitors one of the metric's validation scores."""
        known = {self("val", key): (key, higher) for key, higher in directions(metric).items()}
        for checkpoint in checkpoints:
            monitor, marker, index = (getattr(checkpoint, "monitor", None) or "").partition("/dataloader_idx_")
            if monitor in known:
                (key, higher), keeps_highest = known[monitor], checkpoint.mode == "max"
                if higher != keeps_highest:
                    raise ValueError(
                        f"The checkpoint has mode={checkpoint.mode!r}, so it would keep the epoch with the worst "
                        f"{monitor}. Pass mode={'max' if higher else 'min'!r}."
                    )
                return Monitor(key, keeps_highest, f"val{marker}{index}" if marker else None)
        return None
