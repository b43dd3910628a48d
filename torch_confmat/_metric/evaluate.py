"""`evaluate`: from whole columns to a result in one call."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict

import numpy as np
from torch import Tensor
from typing_extensions import Unpack

from torch_confmat._inputs import dataframes, labels, whole_columns
from torch_confmat._metric.settings import BackendName, OnInvalid
from torch_confmat._metric.tasks import OF_COLUMNS
from torch_confmat._result.matrix import ConfusionMatrix, record_of
from torch_confmat._scores.arguments import Average, Scores


class EvaluateOptions(TypedDict, total=False):
    """The metrics' arguments that `evaluate` passes on."""

    num_classes: int | None
    num_labels: int | None
    class_names: Any
    scores: Scores
    average: Average | None
    ignore_index: int | str | None
    class_dim: int | None
    zero_division: float
    on_invalid: OnInvalid
    backend: BackendName
    beta: float
    weighted: bool
    exclude_from_average: Any
    keep_mistakes: int
    from_logits: bool | None
    raw_scores: bool
    threshold: Any
    soft_targets: Literal["argmax"] | None
    curves: bool
    group_by: str | Sequence[str]
    keep_samples: bool
    ignore_empty: bool


def evaluate(
    *,
    preds: Any,
    target: Any,
    task: Literal["multiclass", "binary", "multilabel"] = "multiclass",
    positive: Any = None,
    unknown: Literal["wrong"] | None = None,
    ids: Any = None,
    groups: Mapping[str, Any] | None = None,
    weight: Any = None,
    **settings: Unpack[EvaluateOptions],
) -> ConfusionMatrix:
    """Counts lists, arrays, tensors or a table's columns, matched by position. It never waits for other ranks.

    >>> evaluate(preds=["cat", "cat", "dog"], target=["cat", "snake", "dog"]).counts.tolist()
    [[1, 0, 0], [0, 1, 0], [1, 0, 0]]

    Args:
        preds: Labels, or scores.
        target: The actual labels. The classes are `class_names`, or else as many as the scores are wide, or else the
            sorted labels of both columns.
        task: Which metric counts them.
        positive: The label of the positive class, for a binary result. One score for each row is that class's.
        unknown: With "wrong", a prediction that is no class, or is missing, is a miss.
        ids: An integer or a string for each row. The result then keeps the samples.
        groups: For each grouping, a key for each row.
        weight: One for each row.
        **settings: The metric's other arguments.
    """
    if task not in OF_COLUMNS:
        raise ValueError(f"Unknown task {task!r}. Choose from: {', '.join(map(repr, OF_COLUMNS))}.")
    if unknown not in (None, "wrong"):
        raise ValueError(f"unknown must be 'wrong' or None, but is {unknown!r}.")
    for name in settings.keys() & {"prefix", "postfix", "drop_padding"}:
        raise ValueError(f"{name} is for a metric that is logged, and would do nothing here. Leave it out.")
    if task == "multilabel" and (positive is not None or unknown):
        raise ValueError("positive and unknown need one class for each row. Multilabel columns hold only 0 and 1.")
    groupings = {} if groups is None else dataframes.named_columns(groups)
    if groupings is None:
        raise TypeError("groups maps each grouping to its column, as in groups={'site': table.site}.")
    by_row = {"preds": preds, "ids": ids, "weight": weight}
    _refuse_shuffled(target, by_row | (dict(groups) if isinstance(groups, Mapping) else {"groups": groups}))
    preds, target, weight = (
        each.detach().cpu() if isinstance(each, Tensor) else each for each in (preds, target, weight)
    )
    task = task if positive is None else "binary"
    if task == "multilabel":
        read = whole_columns.read_multilabel(preds, target, settings)
    else:
        read = whole_columns.read(preds, target, settings, task == "binary", positive, unknown == "wrong")

    group_by = [*groupings, *labels.listed(settings.get("group_by", ()), "group_by")]
    one_hot = task == "multiclass" and "soft_targets" in settings and read.target.shape == read.preds.shape
    keeps = ids is not None and np.prod(read.target.shape[2 if task == "multilabel" or one_hot else 1 :]) == 1
    defaults = {"weighted": weight is not None, "keep_samples": bool(keeps)}
    metric = OF_COLUMNS[task](
        **defaults
        | dict(settings)
        | read.settings
        | {"group_by": group_by, "sync_on_compute": False, "drop_padding": False}
    )
    metric.update(read.preds, read.target, weight=weight, ids=ids, groups=groupings or None)
    record = record_of(metric.result())
    record = replace(record, asked=record.asked._replace(made_by="evaluate"))
    return ConfusionMatrix._of(record.remarking(read.remark) if read.remark else record)


def _refuse_shuffled(target: Any, others: Mapping[str, Any]) -> None:
    """pandas would pair these rows by their index, and that would not be their position."""
    for name, column in others.items():
        if hasattr(target, "iloc") and hasattr(column, "iloc") and not column.index.equals(target.index):
            shared = target.index.is_unique and len(column) == len(target) and target.index.isin(column.index).all()
            if shared:
                raise ValueError(
                    f"{name} has the index of target in another order. To pair rows by index, pass "
                    f"{name}.loc[target.index]; to pair them by position, {name}.to_numpy()."
                )
