"""The table from a torchmetrics class and its arguments to one of our scores, and to the count that it needs."""

import math
import numbers
from typing import Any, Literal, NamedTuple

import numpy as np
from torchmetrics import Metric, classification

from torch_confmat._common.layout import MAX_DENSE_CLASSES
from torch_confmat._metric.settings import Settings
from torch_confmat._tallies.buckets import MAX_COLUMNS

Task = Literal["binary", "multiclass", "multilabel"]

# By the class's name without its task.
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
TASKS: tuple[Task, ...] = ("binary", "multiclass", "multilabel")
# Only these exact classes are fused.
CLASSES: dict[type[Metric], tuple[Task, str]] = {
    getattr(classification, task.capitalize() + name): (task, score)
    for task in TASKS
    for name, score in _SCORES.items()
    if hasattr(classification, task.capitalize() + name)
}
# Arguments that are served only at these values.
_ONLY = {"multidim_average": "global", "max_fpr": None, "n_bins": 15, "norm": "l1"}
_SERVED = ("num_classes", "num_labels", "ignore_index", "threshold", "average", "top_k", "beta", "zero_division")
ARGUMENTS = (*_ONLY, *_SERVED, "normalize", "weights")
_TAKE_ZERO_DIVISION = ("precision", "recall", "fbeta", "iou")  # the others accept it, and give 0 all the same
SHARES = ("accuracy", "hamming", "precision", "recall", "fbeta", "specificity", "npv", "iou")
AREAS = ("auroc", "average_precision")
OF_SCORES = (*AREAS, "ece")  # these have no threshold, and must know what the scores are


class CannotFuse(Exception):
    """Its text is the reason, to follow the metric's name."""


class MemberScore(NamedTuple):
    """What one member gives."""

    name: str
    average: str | None = None  # for a binary task, always "micro"
    zero_division: float = 0.0
    beta: float = 1.0
    top_k: int = 1
    normalize: str | None = None

    @property
    def needs_only_sums(self) -> bool:
        return self.name in SHARES and self.top_k == 1

    @property
    def tally(self) -> str | None:
        """The name of a score of ours that makes a count keep what this one needs beside the matrix."""
        if self.top_k > 1:
            return f"top{self.top_k}_recall"
        return self.name if self.name in (*OF_SCORES, "exact_match") else None


class Counting(NamedTuple):
    """How a member counts. Members that count alike can share their rows."""

    task: Task
    size: int  # of the classes or labels
    ignore_index: int | None
    threshold: float | None  # None if any will do
    by_whole_rows: bool = False  # for an exact match that the usual count cannot give
    from_logits: bool | None = None
    class_names: tuple[str, ...] | None = None
    on_invalid: str = "raise"

    def settings(self, tallies: tuple[str, ...]) -> Settings:
        """For a count that keeps these tallies: see `MemberScore.tally`."""
        if self.by_whole_rows:  # each row is one decision: see `batches.py`
            return Settings(task="binary", num_classes=2, threshold=0.5, from_logits=False, on_invalid=self.on_invalid)
        from_logits = self.from_logits
        if set(tallies).intersection(OF_SCORES):
            from_logits = from_logits is not False  # without the user's word, `batches.py` lets no score through
        elif self.task == "multiclass":
            from_logits = None  # an argmax is the same for both
        return Settings(
            task=self.task,
            num_classes=self.size,
            class_names=self.class_names,
            names_were_mapped=True,  # labels are always indices in torchmetrics
            scores=("accuracy", *tallies),
            ignore_index=self.ignore_index,
            class_dim=None if self.task == "binary" else 1,
            on_invalid=self.on_invalid,
            from_logits=from_logits,
            threshold=self.threshold,
        )


def translated(metric: Metric, kind: type[Metric]) -> tuple[Counting, MemberScore]:
    """`kind` is the metric's class in torchmetrics. Raises `CannotFuse` for arguments that are not served."""
    task, score = CLASSES[kind]
    for name, only in _ONLY.items():
        if getattr(metric, name, only) != only:
            raise CannotFuse(f"has {name}={getattr(metric, name)!r}")
    size = 2 if task == "binary" else getattr(metric, "num_classes" if task == "multiclass" else "num_labels")
    top_k = getattr(metric, "top_k", 1) or 1
    zero_division = getattr(metric, "zero_division", 0) if score in _TAKE_ZERO_DIVISION else 0
    if size is None:
        raise CannotFuse("has no num_classes")
    if top_k > 1 and score != "accuracy":
        raise CannotFuse("has top_k, which is served only for accuracy")
    if not _is_share(zero_division):
        raise CannotFuse(f"has zero_division={zero_division!r}")
    is_dense = task != "multiclass" or size <= MAX_DENSE_CLASSES
    if (score in AREAS and size > MAX_COLUMNS) or (score == "matrix" and not is_dense):
        raise CannotFuse(f"has more than {MAX_DENSE_CLASSES:,} classes")

    if score == "kappa" and metric.weights in ("linear", "quadratic"):
        score = f"kappa_{metric.weights}"
    average = "micro" if task == "binary" else _none_as_none(getattr(metric, "average", None))
    beta, normalize = float(getattr(metric, "beta", 1)), _none_as_none(getattr(metric, "normalize", None))

    threshold = None if task == "multiclass" or score in OF_SCORES else as_compared(metric.threshold)
    ignore_index: Any = metric.ignore_index
    by_whole_rows = score == "exact_match" and (task == "multiclass" or ignore_index is not None)
    counting = Counting(task, size, ignore_index, threshold, by_whole_rows)
    return counting, MemberScore(score, average, float(zero_division), beta, top_k, normalize)


def _is_share(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not math.isnan(value) and 0 <= float(value) <= 1


def _none_as_none(value: Any) -> str | None:
    return None if value == "none" else value


def as_compared(threshold: Any) -> float:
    """In torchmetrics a score of 0.3 does not exceed a threshold of 0.3, whether it is a float32 or a float64."""
    return max(float(threshold), float(np.float32(threshold)))
