"""Checks the arguments that name a score, a class or a threshold."""

import numbers
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from torch_confmat._inputs.class_names import ClassRef
from torch_confmat._inputs.labels import integer
from torch_confmat._inputs.tensors import to_tensor
from torch_confmat._scores.custom import Score
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record

NO_DATA = (
    "Nothing has been counted, so every score is NaN. Read the metric after update and before reset, and check mask "
    "and ignore_index."
)
_CLINICAL = ("sensitivity", "specificity", "ppv", "npv", "fpr", "fnr", "positive_likelihood", "negative_likelihood")
OneNumber = Literal["auto", "macro", "micro", "weighted"]
Average = Literal[OneNumber, "none"]
ScoreRef = str | Score
Scores = ScoreRef | Sequence[ScoreRef] | Mapping[str, ScoreRef]


def public(values: Any) -> Any:
    return torch.from_numpy(values.copy()) if np.ndim(values) else float(values)


def how_many(k: int) -> int:
    if integer("k", k) < 0:
        raise ValueError(f"k must not be negative, but is {k}.")
    return int(k)


def check_axes(ax: Any) -> None:
    if ax is not None and not hasattr(ax, "figure"):
        raise TypeError(f"ax must be a matplotlib Axes, but is {ax!r}. For a curve, pass kind='roc'.")


def which(record: Record, of: ClassRef | None) -> int | None:
    return None if of is None else record.classes.find(of)


def about(
    record: Record, name: ScoreRef, average: str | None, beta: float | None = None, of: ClassRef | None = None
) -> tuple[Record, Name, Any]:
    """The record to score, the score, and the index that picks the answer from its value."""
    parsed = record.parse(name, average if of is None else None)
    if of is not None and not parsed.per_class(record.layout.kind):
        raise ValueError(f"{name!r} is one number for all classes, so it has no value of {of!r}. Try 'recall' or 'f1'.")
    if of is None and average is not None:
        refuse_unclear_average(record, [parsed], average)
    if record.total == 0:
        warnings.warn(NO_DATA, stacklevel=3)
    record = record if beta is None else replace(record, policy=replace(record.policy, beta=beta))
    return record, parsed, () if of is None else which(record, of)


def one_number(record: Record, name: ScoreRef, average: str | None, of: ClassRef | None = None) -> Name:
    if of is not None:
        _, parsed, index = about(record, name, None, of=of)
        return parsed.of_class(index)
    parsed = record.parse(name, average)
    refuse_unclear_average(record, [parsed], average)
    if parsed.per_class(record.layout.kind):
        raise ValueError(f"This needs one number, but {name!r} has one for each class. Name an average.")
    return parsed


def refuse_unclear_average(record: Record, names: Collection[Name], average: str | None) -> None:
    """Raises if the average, as the user gave it, would mislead or do nothing."""
    kind = record.layout.kind
    # Averaged over two classes, sensitivity and specificity are one and the same number.
    if average == "auto" and (kind, record.layout.size) == ("multiclass", 2) and not record.policy.excluded:
        for name in names:
            clinical = name.text.startswith(_CLINICAL) and name.row.by_class(kind)
            if clinical and name.average and f"_{name.average}" not in name.text:
                raise ValueError(
                    f"{name.text} would be averaged over both classes. For the positive class's, use "
                    f"BinaryConfusionMetrics, or pass positive= to evaluate or of= to score. For the average, name "
                    f"it: {name.base}_{name.average}."
                )
    # In torchmetrics, macro accuracy is the mean recall. Here that average would do nothing.
    idle = {"multiclass": ("macro", None, "none"), "multilabel": (None, "none")}.get(kind, ())
    accuracies = [name for name in names if name.base == "accuracy" or name.k]
    if average in idle and accuracies and not any(name.row.by_class(kind) for name in names):
        base, k = accuracies[0].base, accuracies[0].k
        mean, each = (f"top{k}_recall",) * 2 if k else ("balanced_accuracy", "recall")
        raise ValueError(
            f"{base} is a share of all samples, so average={average!r} would do nothing. Leave it out. For the mean "
            f"over the classes, ask for {mean!r}, and for each class's, {each!r} with average=None."
        )


def thresholds(given: Any, labels: int, raw_scores: bool) -> tuple[float, ...]:
    """One for all labels, or one for each."""
    values = to_tensor("threshold", given).cpu().double()
    if values.shape not in ((), (1,), (labels,)):
        raise ValueError(f"threshold has shape {tuple(values.shape)}. Give one number, or one per label ({labels}).")
    if raw_scores and not values.isfinite().all():
        raise ValueError(f"threshold must be a finite number, but is {values[~values.isfinite()][0].item()}.")
    outside = values[~((values >= 0) & (values <= 1))]
    if len(outside) and not raw_scores:
        raise ValueError(
            f"threshold is a probability in [0, 1], even with from_logits=True, but is {outside[0].item()}. For one in "
            "the units of distances, margins and the like, count with raw_scores=True."
        )
    return tuple(values.reshape(-1).tolist())


def one_or_each(threshold: tuple[float, ...] | None) -> float | tuple[float, ...] | None:
    return threshold[0] if threshold and len(threshold) == 1 else threshold or None


def floors(record: Record, at_least: Mapping[Any, float] | None) -> dict[Name, float]:
    given = {} if at_least is None else at_least
    if not isinstance(given, Mapping) or not all(isinstance(floor, numbers.Real) for floor in given.values()):
        raise TypeError(f"at_least maps scores to their floors, such as {{'recall': 0.9}}, but is {at_least!r}.")
    return {record.parse(name): float(floor) for name, floor in given.items()}
