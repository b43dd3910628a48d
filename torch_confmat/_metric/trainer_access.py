"""What the trainers' adapters need of a metric, beyond what is public."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_confmat._common.layout import faults_by_name
from torch_confmat._inputs.first_batches import MISREADINGS
from torch_confmat._inputs.labels import listed
from torch_confmat._metric.binary_and_multilabel import BinaryConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._metric.settings import check_class_keys
from torch_confmat._scores.thresholds import check_tunable
from torch_confmat._tallies.roc_scores import Curves


def check_metric(metric: object) -> None:
    if not isinstance(metric, BaseConfusionMetrics):
        raise TypeError(f"metric must be a torch_confmat metric, such as ConfusionMetrics(3), not {metric!r}.")


def directions(metric: BaseConfusionMetrics[Any], per_class: bool = False) -> dict[str, bool]:
    """Whether higher is better, by key. Without `per_class`, only for the scores that are logged as one number."""
    names = metric._settings.names
    return {key: name.higher_is_better for key, name in names.items() if per_class or not name.only_per_class}


def able_by_class(metric: BaseConfusionMetrics[Any]) -> list[str]:
    """The keys of the scores that can be given for each class."""
    settings = metric._settings
    return [key for key, name in settings.names.items() if name.row.by_class(settings.layout.kind)]


def class_names(metric: BaseConfusionMetrics[Any]) -> Sequence[str]:
    return metric._settings.empty.all_names()


def keys_by_class(metric: BaseConfusionMetrics[Any], per_class: Any) -> list[str]:
    """Which scores to log for each class too: all, none, or those named."""
    able = able_by_class(metric)
    keys = able * bool(per_class) if isinstance(per_class, int | None) else listed(per_class, "per_class")
    if not set(keys) <= set(able):
        raise ValueError(f"per_class must be True, or some of these scores: {', '.join(able)}. It is {per_class!r}.")
    if keys:
        check_class_keys(metric._settings.num_classes)
    return keys


def empty_copy(metric: BaseConfusionMetrics[Any]) -> BaseConfusionMetrics[Any]:
    twin = metric.clone()
    forget_all(twin)
    return twin


def forget_all(metric: BaseConfusionMetrics[Any]) -> None:
    metric._forget_all()


def able_to_tune(metric: BaseConfusionMetrics[Any], score: Any) -> BaseConfusionMetrics[Any]:
    """An empty copy whose results can answer `best_threshold(score)`."""
    if not isinstance(metric, BinaryConfusionMetrics | MultilabelConfusionMetrics):
        raise ValueError("tune_threshold needs a metric with a threshold, such as BinaryConfusionMetrics.")
    twin = empty_copy(metric)
    if Curves not in twin._settings.needs:
        twin.curves = True
    check_tunable(twin._settings.empty.parse(score))
    return twin


def raise_waiting_faults(metric: BaseConfusionMetrics[Any]) -> None:
    """Raises if this rank's device has seen invalid values. This waits for the device, but not for other ranks."""
    if (misreading := metric._first_batches.misreading()) is not None:
        raise ValueError(MISREADINGS[misreading])
    count = metric._book.latest
    for state in (each.state for each in count.loaders.values() if not each.state.on_host):
        metric._object_to_tallied(count, faults_by_name(state.faults()))


def follow(metric: BaseConfusionMetrics[Any], device: torch.device) -> None:
    """Moves a metric to the device. One that cannot count there, as a weighted one on MPS, stays where it is."""
    with contextlib.suppress(ValueError):
        metric.to(device)


def update_from_anywhere(metric: BaseConfusionMetrics[Any], preds: Any, target: Any, **more: Any) -> None:
    """Passes on only the arguments that are given, since a subclass's `update` may take fewer."""
    if metric.device.type == "cpu":
        preds, target = (each.cpu() if isinstance(each, torch.Tensor) else each for each in (preds, target))
    metric.update(preds, target, **{name: value for name, value in more.items() if value is not None})


def own_arguments(metric: BaseConfusionMetrics[Any]) -> list[str]:
    """The names of what a subclass's `update` takes after `preds` and `target`, beyond what ours does."""
    if not metric._overrides("update"):
        return []
    named = [each for each in inspect.signature(metric.update).parameters.values() if "VAR_" not in each.kind.name]
    return [each.name for each in named[2:] if each.name not in ("mask", "weight", "ids", "groups")]


def takes_mask(metric: BaseConfusionMetrics[Any]) -> bool:
    return bool(metric._filter_kwargs(mask=None))


def own_scores(metric: BaseConfusionMetrics[Any]) -> dict[str, float] | None:
    """What a subclass's own `compute` gives, by key and without the prefix. None if it has none. This syncs."""
    if not metric._overrides("compute"):
        return None
    scores, settings = metric.compute(), metric._settings
    if not isinstance(scores, Mapping):
        scores = {next(iter(settings.names)): scores}
    numbers = {key: float(value) for key, value in scores.items() if torch.as_tensor(value).numel() == 1}
    return {settings.bare_key(key): each for key, each in numbers.items()}
