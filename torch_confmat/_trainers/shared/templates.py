"""The metric that a trainer's adapter is given. It may be a subclass, with an `update` and a `compute` of its own."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from torch_confmat._inputs.labels import listed
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._metric.settings import check_class_keys
from torch_confmat._result.matrix import record_of
from torch_confmat._scores.record import Record
from torch_confmat._scores.thresholds import standing_somewhere

_OUR_ARGUMENTS = ("mask", "weight", "ids", "groups")


def check_metric(metric: object) -> None:
    if not isinstance(metric, BaseConfusionMetrics):
        raise TypeError(f"metric must be a torch_confmat metric, such as ConfusionMetrics(3), not {metric!r}.")


def keys_by_class(metric: BaseConfusionMetrics[Any], per_class: Any) -> list[str]:
    """Which scores to log for each class too: all, none, or those named."""
    able = metric._settings.able_by_class
    keys = able * bool(per_class) if isinstance(per_class, int | None) else listed(per_class, "per_class")
    if not set(keys) <= set(able):
        raise ValueError(f"per_class must be True, or some of these scores: {', '.join(able)}. It is {per_class!r}.")
    if keys:
        check_class_keys(metric._settings.num_classes)
    return keys


def update_with_given(metric: BaseConfusionMetrics[Any], preds: Any, target: Any, **more: Any) -> None:
    """Passes on only the arguments that are given, since a subclass's `update` may take fewer."""
    if metric.device.type == "cpu":
        preds, target = (each.cpu() if isinstance(each, torch.Tensor) else each for each in (preds, target))
    metric.update(preds, target, **{name: value for name, value in more.items() if value is not None})


def own_arguments(metric: BaseConfusionMetrics[Any]) -> list[str]:
    """The names of what a subclass's `update` takes after `preds` and `target`, beyond what ours does."""
    named = [each for each in inspect.signature(metric.update).parameters.values() if "VAR_" not in each.kind.name]
    return [each.name for each in named[2:] if each.name not in _OUR_ARGUMENTS]


def read_loader(metric: BaseConfusionMetrics[Any], loader: int | None) -> tuple[Record, dict[str, float]]:
    """One loader's rows of all ranks, and what a subclass's own `compute` makes of them."""
    counter = metric._counter
    step = counter.link.step_of_reading()
    if metric._subclass is None or not metric._subclass.own_compute:
        record = counter.read(metric, step, loader, whole=True)[1].record
        assert record is not None
        return standing_somewhere(record), {}
    with metric._frozen(*counter.read_own_part(metric, step, loader)):
        return record_of(metric.result()), own_scores(metric)


def own_scores(metric: BaseConfusionMetrics[Any]) -> dict[str, float]:
    """What a subclass's own `compute` gives, by key and without the prefix. This syncs, if there is one."""
    if metric._subclass is None or not metric._subclass.own_compute:
        return {}
    scores: Mapping[str, Any] = metric._by_key(metric.compute())
    numbers = {key: float(value) for key, value in scores.items() if torch.as_tensor(value).numel() == 1}
    return {metric._settings.bare_key(key): each for key, each in numbers.items()}
