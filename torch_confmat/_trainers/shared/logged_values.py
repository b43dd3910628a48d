"""A result in the forms that a trainer needs: scores under their keys, a picture, and text for a checkpoint."""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from torch_confmat._result import json_format
from torch_confmat._result.matrix import ConfusionMatrix, record_of
from torch_confmat._run_folder.best import Monitor
from torch_confmat._run_folder.evaluations import thinned
from torch_confmat._scores.group_scores import value
from torch_confmat._scores.notes import checked_values

_ONLY_WITH_BEST = "a checkpoint holds the whole best result only with best="


def overall_scores(result: ConfusionMatrix) -> dict[str, float]:
    """One number for each score that was asked for. With average=None, that is the default average."""
    record = record_of(result)
    names = {key: name for key, name in record.asked_names().items() if not name.only_per_class}
    return {key: float(each) for key, each in checked_values(record, names).items()}


def class_scores(
    result: ConfusionMatrix,
    also: Container[str] = (),
    as_keys: Callable[[Any], Sequence[str]] = tuple,
    folder: str = "",
) -> dict[str, float]:
    """Gives each class's values of the scores that were asked so, and `also` of these. `folder` ends a key."""
    record = record_of(result)
    found: dict[str, Any] = {}
    labels: Sequence[str] = ()
    for key, text in record.asked.scores:
        name = record.parse(text, record.asked.average)
        name = name._replace(average=None) if key in also else name
        if name.per_class(record.layout.kind):
            labels = labels or as_keys(record.all_names())
            found |= record.keyed_by_class(key + folder, value(record, name), labels)
    return {key: float(each) for key, each in found.items()}


def deciding_score(result: ConfusionMatrix, monitor: Monitor | None) -> dict[str, float]:
    """The one class's score that picks the best epoch, under the monitor's column. Empty if no class does."""
    if monitor is None or monitor.class_name is None:
        return {}
    return {monitor.column: class_scores(result, [monitor.key]).get(monitor.column, math.nan)}


def to_pixels(result: ConfusionMatrix, heading: str) -> np.ndarray:
    """The figure as RGB."""
    from torch_confmat._display import plot_matrix

    return plot_matrix.pixels(record_of(result), heading)


def to_text(result: ConfusionMatrix, whole: bool) -> str:
    return json_format.dumps(record_of(result) if whole else thinned(record_of(result), _ONLY_WITH_BEST))


def from_text(document: str) -> ConfusionMatrix:
    return ConfusionMatrix._from_json(document)
