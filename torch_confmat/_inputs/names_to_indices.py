"""Turns a batch of names, lists or tables into arrays of numbers in class order."""

from typing import Any

import numpy as np
from torch import Tensor

from torch_confmat._inputs import column_heads, dataframes, labels
from torch_confmat._inputs.batch import Rules
from torch_confmat._inputs.class_names import Classes
from torch_confmat._inputs.tensors import is_list_of_tensors


def as_numbers(preds: Any, target: Any, rules: Rules) -> list[Any]:
    """Names become indices, and a table's columns come in class order. Here an integer is an index."""
    classes, multilabel = rules.classes, rules.layout.kind == "multilabel"
    given = {"preds": preds, "target": target}
    found = {name: dataframes.columns_of(each) for name, each in given.items()}
    if multilabel and classes.names is None and len(found["target"] or ()) == classes.size:
        classes = Classes.named(list(found["target"] or ()))
    if rules.layout.kind == "binary":
        lone = list(found["preds"]) if found["preds"] else [getattr(preds, "name", None)]
        if len(lone) == 1 and rules.from_logits is not None:
            column_heads.refuse_score_of_negative(lone[0], *classes.all_names[:: -1 if rules.zero_is_positive else 1])
    for name, table in found.items():
        if table is not None:
            scored = len(table) > 1 and any(column.dtype.kind == "f" for column in table.values())
            by_class = multilabel or (scored and (rules.multiclass or len(table) == 2))
            given[name] = column_heads.in_order(name, table, classes) if by_class else np.stack(list(table.values()), 1)
    answers = Classes(2) if multilabel else classes
    return [each if isinstance(each, Tensor) else _by_index(name, each, answers) for name, each in given.items()]


def _by_index(name: str, given: Any, classes: Classes) -> Any:
    if is_list_of_tensors(given):
        return given
    array = labels.as_array(name, given)
    if array.dtype != object:
        return array
    if array.ndim == 0 and not isinstance(given, str):
        return given  # `to_tensor` will say what is wrong
    column = labels.Column.of(name, array)
    column.refuse_missing()
    if not column.has_text:
        return array
    if classes.names is None and any(classes.place(label) is None for label in column.labels):
        raise TypeError(
            f"{name} holds names. Construct the metric with class_names, or give classes by index, not by name."
        )
    return classes.encode(column)
