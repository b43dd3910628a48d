"""Decides what picks a run's best epoch, from `best=` and from what the trainer's checkpoints go by."""

import re
import string
from collections.abc import Sequence
from typing import Any

from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._run_folder.best import Monitor
from torch_confmat._steps.log_keys import class_keys

_LOADER = "/dataloader_idx_"


def asked_scores(metric: BaseConfusionMetrics[Any]) -> dict[Any, Any]:
    scores = metric.scores
    return scores if isinstance(scores, dict) else dict.fromkeys(metric._settings.directions(per_class=True), scores)


def monitor_of(metric: BaseConfusionMetrics[Any], score: Any) -> Monitor:
    """Makes a monitor of one of the metric's scores, given by its key or as it was asked for."""
    asked, known = asked_scores(metric), metric._settings.directions()
    fitting = [key for key in known if key == score] or [key for key in known if asked[key] == score]
    if not fitting:
        raise ValueError(
            f"best={score!r} is not among the metric's scores that are one number: {', '.join(known)}. Add it to "
            "scores=."
        )
    return Monitor(fitting[0], known[fitting[0]])


def default_monitor(metric: BaseConfusionMetrics[Any]) -> Monitor | None:
    """F1, or else the first score."""
    known = metric._settings.directions()
    return monitor_of(metric, "f1" if "f1" in known else next(iter(known))) if known else None


def _logged_as(metric: BaseConfusionMetrics[Any], score: str, loggers: Sequence[Any]) -> Monitor | None:
    """Finds what is logged as `f1` or `f1/dog`, once the stage and the loader are taken off."""
    if score in (overall := metric._settings.directions()):
        return Monitor(score, overall[score])
    folder, _, label = score.rpartition("/")
    by_class = metric._settings.able_by_class
    key = folder if folder in by_class else folder.removesuffix("_per_class")  # as with MLflow's file store
    if key not in by_class:
        return None
    names = metric._settings.empty.all_names()
    name = dict(zip(class_keys(names, loggers), names, strict=True)).get(label)
    return None if name is None else Monitor(key, metric._settings.directions(per_class=True)[key], None, name)


def monitor_of_hugging_face(metric: BaseConfusionMetrics[Any], args: Any, loggers: Sequence[Any]) -> Monitor | None:
    """Reads `metric_for_best_model`, which may name a data set, as `eval_news_f1` does. Else it is the default."""
    watched = f"eval_{str(args.metric_for_best_model).removeprefix('eval_')}"
    for separator in re.finditer("_", watched):
        series, rest = watched[: separator.start()], watched[separator.end() :]
        score = _between(rest, metric.prefix, metric.postfix)
        if score is None or (found := _logged_as(metric, score, loggers)) is None:
            continue
        if found.higher_is_better != args.greater_is_better:
            raise ValueError(
                f"{'Higher' if found.higher_is_better else 'Lower'} is better for {found.key}, so the Trainer would "
                f"keep the worst checkpoint. Pass greater_is_better={found.higher_is_better} to TrainingArguments."
            )
        return found._replace(series=series)
    default = default_monitor(metric)
    return default and default._replace(series=watched.removesuffix("_loss"))


def _between(text: str, start: str, end: str) -> str | None:
    fits = text.startswith(start) and text.endswith(end)
    return text[len(start) : len(text) - len(end)] if fits else None


class Keys:
    """The keys that the Lightning callback logs under."""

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

    def score_in(self, key: str) -> str | None:
        """The score's part of a validation key that has no loader's suffix."""
        start, _, end = self("val", "\0").partition("\0")
        return _between(key, start, end)


def deciding_checkpoint(trainer: Any) -> Any:
    """The first checkpoint callback that keeps a best. One that goes by the step or the epoch keeps the latest."""
    monitoring = (each for each in trainer.checkpoint_callbacks if getattr(each, "monitor", None))
    return next((each for each in monitoring if each.save_top_k != 0 and each.monitor not in ("step", "epoch")), None)


def monitor_of_lightning(
    metric: BaseConfusionMetrics[Any], keys: Keys, trainer: Any, best: Monitor | None, default: Monitor | None
) -> Monitor | None:
    """The score is `best`'s, or else the checkpoint's, or else `default`'s. The loader and class are a checkpoint's."""
    checkpoints = [each for each in trainer.checkpoint_callbacks if getattr(each, "monitor", None)]
    ours = [found for each in checkpoints if (found := _monitored_by(each, metric, keys, trainer.loggers))]
    if best is not None and ours:
        watched = next((each for each in ours if each.key == best.key), ours[0])
        class_name = watched.class_name if best.key in metric._settings.able_by_class else None
        return best._replace(series=watched.series, class_name=class_name)
    if (deciding := deciding_checkpoint(trainer)) is None:
        return best or default
    series = _series_of(deciding.monitor)
    if best is not None:
        return best._replace(series=series)
    of_other_key = Monitor(deciding.monitor.partition(_LOADER)[0], deciding.mode == "max", series)
    return _monitored_by(deciding, metric, keys, trainer.loggers) or of_other_key


def _series_of(monitor: str) -> str | None:
    _, marker, index = monitor.partition(_LOADER)
    return f"val{marker}{index}" if marker else None


def _monitored_by(
    checkpoint: Any, metric: BaseConfusionMetrics[Any], keys: Keys, loggers: Sequence[Any]
) -> Monitor | None:
    """Which of the metric's validation scores a checkpoint callback goes by, if any."""
    key = checkpoint.monitor.partition(_LOADER)[0]
    score = keys.score_in(key)
    if score is None or (found := _logged_as(metric, score, loggers)) is None:
        return None
    if found.higher_is_better != (checkpoint.mode == "max"):
        raise ValueError(
            f"The checkpoint has mode={checkpoint.mode!r}, so it would keep the epoch with the worst {key}. Pass "
            f"mode={'max' if found.higher_is_better else 'min'!r}."
        )
    return found._replace(series=_series_of(checkpoint.monitor))
