"""A result in the forms that a trainer needs: scores under their keys, a picture, and text for a checkpoint."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from torch_confmat._result import saved
from torch_confmat._result.arguments import warn_if_approximate
from torch_confmat._result.evaluations import thinned
from torch_confmat._result.matrix import ConfusionMatrix, record_of
from torch_confmat._statistics.by_group import value, value_or_nan
from torch_confmat._statistics.record import Record


def by_class(key: str, values: Any, record: Record, labels: Sequence[str] | None = None) -> dict[str, Any]:
    classes = enumerate(zip(labels or record.all_names(), values, strict=True))
    return {f"{key}/{label}": each for index, (label, each) in classes if index != record.policy.ignored}


def overall_scores(result: ConfusionMatrix) -> dict[str, float]:
    """One number for each score that was asked for. With average=None, that is the default average."""
    record = record_of(result)
    names = {key: name for key, name in record.asked_names().items() if not name.only_per_class}
    for name in names.values():
        warn_if_approximate(record, name)
    return {key: float(value_or_nan(record, name)) for key, name in names.items()}


def class_scores(
    result: ConfusionMatrix,
    also: Container[str] = (),
    as_keys: Callable[[Any], Sequence[str]] = tuple,
    folder: str = "",
) -> dict[str, float]:
    """Of the scores that were asked for each class, and `also` of these keys. `folder` ends a key."""
    record = record_of(result)
    found: dict[str, Any] = {}
    labels: Sequence[str] = ()
    for key, text in record.asked.scores:
        name = record.parse(text, record.asked.average)
        name = name._replace(average=None) if key in also else name
        if name.per_class(record.layout.kind):
            labels = labels or as_keys(record.all_names())
            found |= by_class(key + folder, value(record, name), record, labels)
    return {key: float(each) for key, each in found.items()}


def to_pixels(result: ConfusionMatrix, heading: str) -> np.ndarray:
    """The figure as RGB."""
    from torch_confmat._views import figure

    return figure.pixels(record_of(result), heading)


def to_text(result: ConfusionMatrix, whole: bool) -> str:
    return saved.dumps(record_of(result) if whole else thinned(record_of(result)))


def from_text(document: str) -> ConfusionMatrix:
    return ConfusionMatrix._from_json(document)
