"""The keywords and attributes of a metric, beside those that torchmetrics has."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypedDict

from torch_confmat._metric.settings import Settings
from torch_confmat._scores.arguments import one_or_each

_NOT_ARGUMENTS = ("task", "names_were_mapped", "from_user")
# The field of `Settings` behind each attribute.
FIELDS = {field.name: field.name for field in fields(Settings) if field.name not in _NOT_ARGUMENTS}
FIELDS["num_labels"] = "num_classes"

# Arguments of torchmetrics' classification metrics, and what stands for them here.
_CALLED_OTHERWISE = {
    "task": "use ConfusionMetrics, BinaryConfusionMetrics or MultilabelConfusionMetrics",
    "top_k": "ask for a score such as scores='top5_accuracy', or 'top5_recall' for the mean over the classes",
    "validate_args": "leave it out, since the checks are always on",
    "multidim_average": "pass group_by='sample', and ask for a score such as 'f1_mean_sample'",
    "normalize": "call result().normalized()",
    "thresholds": "leave it out, since curves choose their own buckets",
    "num_labels": "use MultilabelConfusionMetrics",
    "threshold": "use BinaryConfusionMetrics or MultilabelConfusionMetrics",
    "include_background": "pass exclude_from_average=0 to leave the background out",
    "per_class": "pass average=None",
}

_OF_TORCHMETRICS = {"sync_on_compute": True, "dist_sync_on_step": False, "process_group": None, "dist_sync_fn": None}
_SHORT = reprlib.Repr()
_SHORT.maxtuple = _SHORT.maxdict = 12
_SHORT.maxstring = _SHORT.maxother = 60


class MetricOptions(TypedDict, total=False):
    """The keywords of `torchmetrics.Metric`."""

    process_group: Any
    sync_on_compute: bool
    dist_sync_on_step: bool
    dist_sync_fn: Callable[..., Any] | None
    distributed_available_fn: Callable[[], bool] | None
    compute_with_cache: bool
    compute_on_cpu: bool


def split(task: str, arguments: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """A constructor's arguments as our settings, and as keywords for `torchmetrics.Metric`."""
    kwargs = dict(arguments["kwargs"])
    for name in kwargs.keys() & _CALLED_OTHERWISE.keys():
        raise ValueError(f"{name}= is an argument of torchmetrics. Here, {_CALLED_OTHERWISE[name]}.")
    if "raw_scores" in kwargs:
        raise ValueError(
            "raw_scores is for scores that a threshold decides. Use BinaryConfusionMetrics or "
            "MultilabelConfusionMetrics, or pass evaluate task='binary'. The largest of several scores needs no word."
        )
    return Settings.of_constructor(task, {"keep_mistakes": kwargs.pop("keep_mistakes", 0), **arguments}), kwargs


def attribute(settings: Settings, name: str) -> Any:
    value = getattr(settings, FIELDS[name])
    return one_or_each(value) if name == "threshold" else dict(value) if isinstance(value, dict) else value


def public_class(metric: object) -> type:
    """The one of the four metrics that this is, or derives from."""
    return next(kind for kind in type(metric).__mro__ if kind.__module__.startswith("torch_confmat."))


def described(metric: Any, task: str) -> str:
    """The arguments that differ from their defaults."""
    parameters = inspect.signature(public_class(metric)).parameters
    given = {name: getattr(metric, name) for name in (*parameters, *_OF_TORCHMETRICS) if name != "kwargs"}
    if isinstance(scores := given["scores"], dict) and list(scores) == list(scores.values()):
        given["scores"] = tuple(scores)
    defaults = {name: each.default for name, each in parameters.items()} | _OF_TORCHMETRICS
    defaults["average"] = "micro" if task == "entities" else "macro"
    defaults["threshold"] = None if given.get("raw_scores") else 0.5
    return ", ".join(f"{name}={_SHORT.repr(value)}" for name, value in given.items() if value != defaults[name])
