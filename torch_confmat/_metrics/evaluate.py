"""`evaluate`: from whole columns to a result in one call."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from torch import Tensor

from torch_confmat._counting import labels
from torch_confmat._counting.arrays import refuse_masked, to_tensor
from torch_confmat._metrics.multiclass import ConfusionMetrics
from torch_confmat._metrics.thresholded import BinaryConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._result.classes import check_names, several
from torch_confmat._result.matrix import ConfusionMatrix

_METRICS = {"multiclass": ConfusionMetrics, "binary": BinaryConfusionMetrics, "multilabel": MultilabelConfusionMetrics}
_IGNORED = -100


def evaluate(
    *,
    preds: Any,
    target: Any,
    task: Literal["multiclass", "binary", "multilabel"] = "multiclass",
    ids: Any = None,
    groups: Mapping[str, Any] | None = None,
    weight: Any = None,
    **settings: Any,
) -> ConfusionMatrix:
    """Counts lists, arrays, tensors or pandas columns, matched by position. It never communicates with other ranks.

    >>> evaluate(preds=["cat", "cat", "dog"], target=["cat", "snake", "dog"]).counts.tolist()
    [[1, 0, 0], [0, 1, 0], [1, 0, 0]]

    Args:
        preds: Labels, or scores.
        target: The actual labels. The classes are `class_names`, or else as many as the scores are wide, or else the
            sorted labels of both columns.
        task: Which metric counts them.
        ids: An integer or a string for each row. The result then keeps the samples.
        groups: For each grouping, a key for each row.
        weight: One for each row.
        **settings: The metric's other arguments.
    """
    if task not in _METRICS:
        raise ValueError(f"Unknown task {task!r}. Choose from: {', '.join(map(repr, _METRICS))}.")
    if groups is not None and not (isinstance(groups, Mapping) or hasattr(groups, "columns")):
        raise TypeError("groups maps each grouping to its column, as in groups={'site': table.site}.")
    columns = {} if groups is None else dict(groups.items())
    _refuse_shuffled(target, {"preds": preds, "ids": ids, "weight": weight, **columns})
    preds, target, weight = (
        each.detach().cpu() if isinstance(each, Tensor) else each for each in (preds, target, weight)
    )
    if settings.get("class_names") is not None and not isinstance(settings["class_names"], Mapping):
        settings["class_names"] = check_names(settings["class_names"], None, "")
    preds, target = (_label_columns if task == "multilabel" else _classes)(preds, target, task, settings)

    named = several(settings.get("group_by", ()), "group_by")
    settings["group_by"] = [*columns, *([settings["group_by"]] if named is None else named)]
    keeps = ids is not None and np.prod(np.shape(target)[2 if task == "multilabel" else 1 :]) == 1
    defaults = {"weighted": weight is not None, "keep_samples": bool(keeps)}
    metric = _METRICS[task](**defaults | settings | {"sync_on_compute": False})
    metric.update(preds, target, weight=weight, ids=ids, groups=columns or None)
    return metric.result()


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


def _label_columns(preds: Any, target: Any, task: str, settings: dict[str, Any]) -> tuple[Any, Any]:
    """For multilabel. Tables bring the labels' names, and are put in their order."""
    table = next((each for each in (target, preds) if hasattr(each, "columns")), None)
    if settings.get("class_names") is None and table is not None:
        settings["class_names"] = list(map(str, table.columns))
    names = check_names(settings.get("class_names"), None, "")
    preds, target = (
        to_tensor(name, labels.by_index(name, _in_order(each, names), None))
        for name, each in (("preds", preds), ("target", target))
    )
    if names is None and "num_labels" not in settings:
        settings["num_labels"] = target.shape[settings.get("class_dim") or 1] if target.ndim > 1 else 1
    return preds, target


def _in_order(table: Any, names: tuple[str, ...] | None) -> Any:
    own = {str(column): column for column in getattr(table, "columns", ())}
    return table[[own[name] for name in names]] if names and own.keys() == set(names) else table


def _column(name: str, given: Any) -> np.ndarray:
    """Numbers as they are, and anything else as objects."""
    refuse_masked(name, given)
    if isinstance(given, Tensor):
        given = to_tensor(name, given)
        return (given.double() if given.itemsize < 4 and given.is_floating_point() else given).numpy()
    try:
        array = np.asarray(given)
    except ValueError:
        return to_tensor(name, given).numpy()  # which says what is wrong
    if array.dtype.kind in "biuf":
        return array
    array = np.asarray(given, object)
    if array.size and isinstance(array.flat[0], list | np.ndarray):  # a column of rows of scores
        return to_tensor(name, array).numpy()
    labels.refuse_missing(name, array)
    return array if any(isinstance(label, str) for label in array.flat) else np.array(array.tolist())


def _classes(given_preds: Any, given_target: Any, task: str, settings: dict[str, Any]) -> tuple[Any, Any]:
    """For one class in each position. Turns labels into indices, and settles the classes."""
    preds, target = _column("preds", given_preds), _column("target", given_target)
    floats = preds.dtype.kind == "f"
    scored = floats and (task == "binary" or preds.shape != target.shape or settings.get("soft_targets") is not None)
    columns = {"target": target} if scored else {"target": target, "preds": preds}
    if target.size == 0 or (scored and settings.get("soft_targets") and target.shape == preds.shape):
        columns = {}
    for name, column in columns.items():
        _refuse_fractions(name, column)
    width = preds.shape[settings.get("class_dim") or 1] if scored and task != "binary" and preds.ndim > 1 else None
    names = _names(columns, given_preds, given_target, width or (2 if task == "binary" else None), settings)
    if scored:
        preds = _column("preds", _in_order(given_preds, names)) if hasattr(given_preds, "columns") else preds
    if names is None:  # the labels are the indices
        if task != "binary" and settings.get("class_names") is None:
            settings.setdefault("num_classes", width)
        return (preds.astype(np.int64) if floats and not scored else preds), target

    settings["class_names"], places = names, {name: index for index, name in enumerate(names)}
    if (ignore := settings.get("ignore_index")) is not None:
        settings["ignore_index"] = places.setdefault(labels.label_text(ignore), _IGNORED)
    if (excluded := settings.get("exclude_from_average")) is not None:
        listed = several(excluded, "exclude_from_average")
        each = [excluded] if listed is None else listed
        settings["exclude_from_average"] = [str(label) if str(label) in places else label for label in each]
    target = labels.indices("target", target.astype(object), places)
    if not scored:
        preds = np.where(target == _IGNORED, names[0], preds.astype(object)) if preds.shape == target.shape else preds
        preds = labels.indices("preds", preds.astype(object), places)
    return preds, target


def _refuse_fractions(name: str, column: np.ndarray) -> None:
    if column.dtype.kind == "f" and (column != np.floor(column)).any():
        labels.refuse_missing(name, column.astype(object))
        raise ValueError(
            f"{name} holds fractions, which are no labels. Scores need an axis of classes, or task='binary' and "
            "from_logits; soft targets need soft_targets='argmax'."
        )


def _names(
    columns: dict[str, np.ndarray], preds: Any, target: Any, width: int | None, settings: dict[str, Any]
) -> tuple[str, ...] | None:
    """The names that the labels are to be matched with, or None if the labels are indices."""
    given, textual = settings.get("class_names"), any(column.dtype == object for column in columns.values())
    if given is not None:
        names = check_names(given, None, "") or ()
        numeric = not isinstance(given, Mapping) and all(name.lstrip("-").isdecimal() for name in names)
        return names if textual or numeric else None
    if not columns or (not textual and ("num_classes" in settings or (width and "preds" not in columns and width > 2))):
        return None

    ignore = settings.get("ignore_index")
    counted = np.full(columns["target"].shape, True) if ignore is None else columns["target"] != ignore
    seen = [column[counted] if column.shape == counted.shape else column.ravel() for column in columns.values()]
    found = {label for column in seen for label in (column if column.dtype == object else np.unique(column)).tolist()}
    if width == 2 and found <= {0, 1}:
        return None
    order = (
        list(target.cat.categories)
        if getattr(getattr(target, "dtype", None), "ordered", False) and hasattr(target, "cat")
        else []
    )
    ordered = order + sorted(found - set(order), key=lambda label: (isinstance(label, str), label))
    names = tuple(dict.fromkeys(map(labels.label_text, ordered)))
    labels.warn_of_near_twins(names)
    heads = tuple(map(str, getattr(preds, "columns", ())))
    if "preds" not in columns and set(names) <= set(heads):
        return heads
    if len(names) < 2 or len(names) != (width or len(names)):
        raise ValueError(
            f"The labels name {len(names)} class{'es' * (len(names) != 1)} ({', '.join(map(repr, names[:10]))}), but "
            f"{width or 'at least 2'} are needed. Give class_names, in the order of the scores."
        )
    return names
