"""The table from a torchmetrics class and its arguments to one of our scores, and to the count that it needs."""

import math
import numbers
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor
from torchmetrics import Metric, classification

from torch_confmat._common.layout import MAX_DENSE_CLASSES
from torch_confmat._tallies.buckets import MAX_COLUMNS

Task = Literal["binary", "multiclass", "multilabel"]

# By the class's name without its task. Only these exact classes are fused.
_SCORES = {
    "Accuracy": "accuracy",
    "Precision": "precision",
    "Recall": "recall",
    "F1Score": "fbeta",
    "FBetaScore": "fbeta",
    "Specificity": "specificity",
    "NegativePredictiveValue": "npv",
    "JaccardIndex": "iou",
    "HammingDistance": "hamming",
    "MatthewsCorrCoef": "mcc",
    "CohenKappa": "kappa",
    "AUROC": "auroc",
    "AveragePrecision": "average_precision",
    "CalibrationError": "ece",
    "ExactMatch": "exact_match",
    "ConfusionMatrix": "matrix",
}
_TASKS: tuple[Task, ...] = ("binary", "multiclass", "multilabel")
_CLASSES: dict[type, tuple[Task, str]] = {
    getattr(classification, task.capitalize() + name): (task, score)
    for task in _TASKS
    for name, score in _SCORES.items()
    if hasattr(classification, task.capitalize() + name)
}
# Arguments that are served only at these values.
_ONLY = {"multidim_average": "global", "max_fpr": None, "n_bins": 15, "norm": "l1"}
_TAKE_ZERO_DIVISION = ("precision", "recall", "fbeta", "iou")  # the others accept it, and give 0 all the same
_SYNC_OPTIONS = ("process_group", "dist_sync_fn", "distributed_available_fn", "sync_on_compute", "dist_sync_on_step")
OF_SCORES = ("auroc", "average_precision", "ece")  # these have no threshold, and must know what the scores are


class Wanted(NamedTuple):
    """What one member gives."""

    score: str
    average: str | None = None  # for a binary task, always "micro"
    zero_division: float = 0.0
    beta: float = 1.0
    top_k: int = 1
    normalize: str | None = None


class Counting(NamedTuple):
    """How a member counts. Members that count alike share one count."""

    task: Task
    size: int  # of the classes or labels
    ignore_index: int | None
    threshold: float | None  # None if any will do
    sync: tuple[tuple[str, Any], ...]
    by_whole_rows: bool = False  # for an exact match that the usual count cannot give


def translated(metric: Metric) -> tuple[Counting, Wanted] | None:
    """None for a metric that stays as it is."""
    if type(metric) not in _CLASSES or holds_rows(metric.metric_state.values()):
        return None
    task, score = _CLASSES[type(metric)]
    if any(getattr(metric, name, only) != only for name, only in _ONLY.items()):
        return None
    size = 2 if task == "binary" else getattr(metric, "num_classes" if task == "multiclass" else "num_labels")
    top_k = getattr(metric, "top_k", 1) or 1
    zero_division = getattr(metric, "zero_division", 0) if score in _TAKE_ZERO_DIVISION else 0
    if size is None or (top_k > 1 and score != "accuracy") or not _is_share(zero_division):
        return None
    needs_curves, is_dense = score in ("auroc", "average_precision"), task != "multiclass" or size <= MAX_DENSE_CLASSES
    if (needs_curves and size > MAX_COLUMNS) or (score == "matrix" and not is_dense):
        return None

    if score == "kappa" and metric.weights in ("linear", "quadratic"):
        score = f"kappa_{metric.weights}"
    average = "micro" if task == "binary" else _none_as_none(getattr(metric, "average", None))
    beta, normalize = float(getattr(metric, "beta", 1)), _none_as_none(getattr(metric, "normalize", None))
    wanted = Wanted(score, average, float(zero_division), beta, top_k, normalize)

    threshold = None if task == "multiclass" or score in OF_SCORES else _as_compared(metric.threshold)
    ignore_index: Any = metric.ignore_index
    by_whole_rows = score == "exact_match" and (task == "multiclass" or ignore_index is not None)
    sync = tuple((name, getattr(metric, name)) for name in _SYNC_OPTIONS)
    return Counting(task, size, ignore_index, threshold, sync, by_whole_rows), wanted


def holds_rows(states: Iterable[Any]) -> bool:
    """Whether a torchmetrics metric with these states has counted anything."""
    tensors_and_lists = (each for each in states if not getattr(each, "is_meta", False))
    return any(bool(each.any() if isinstance(each, Tensor) else each) for each in tensors_and_lists)


def _is_share(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not math.isnan(value) and 0 <= float(value) <= 1


def _none_as_none(value: Any) -> str | None:
    return None if value == "none" else value


def _as_compared(threshold: Any) -> float:
    """In torchmetrics a score of 0.3 does not exceed a threshold of 0.3, whether it is a float32 or a float64."""
    return max(float(threshold), float(np.float32(threshold)))
