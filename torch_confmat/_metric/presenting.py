"""Scores in the form that `compute` returns: tensors on the metric's device, under their full keys."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.devices import send, widest_float
from torch_confmat._metric.settings import Settings


def presented(values: dict[str, Any], settings: Settings, device: torch.device, classwise: bool) -> Any:
    """With `classwise`, it is for torchmetrics' `ClasswiseWrapper`, which takes one tensor."""
    if classwise and (len(values) > 1 or not settings.per_class_keys):
        raise ValueError("ClasswiseWrapper needs one score for each class, as in scores='f1_per_class'.")
    if settings.one_tensor or classwise:
        return on_device(next(iter(values.values())), device)
    scores = values
    if settings.per_class_keys:
        scores = {}
        for key, found in values.items():
            scores |= settings.empty.keyed_by_class(key, found) if key in settings.per_class_keys else {key: found}
    if settings.prefix or settings.postfix:
        scores = {settings.full_key(key): found for key, found in scores.items()}
    return as_tensors(scores, device)


def on_device(values: Any, device: torch.device) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float64))
    return tensor if tensor.device == device else send(tensor.to(widest_float(device)), device)


def as_tensors(scores: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    """Puts scores on the metric's device, where loggers reduce them."""
    if isinstance(next(iter(scores.values()), None), Tensor):
        return scores
    if device.type == "cpu":
        return {key: torch.from_numpy(np.array(value, np.float64)) for key, value in scores.items()}
    return dict(zip(scores, on_device(list(scores.values()), device).unbind(), strict=True))
