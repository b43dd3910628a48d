"""From whole columns of labels to indices and the classes that they name. Here an integer is a label, if it can be."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._inputs import column_heads, dataframes, find_classes
from torch_confmat._inputs.class_names import NONE, Classes, listing, loose
from torch_confmat._inputs.labels import Column, as_array, listed, plain

_IGNORED = -100
# Pairs of labels, in sorted order, of which everyone takes the second for the positive class.
_CONVENTIONS = {"0 1", "-1 1", "-1 +1", "0.0 1.0", "false true", "no yes", "n y", "neg pos", "negative positive"}


class Read(NamedTuple):
    """What a metric with these settings can count."""

    preds: Any
    target: Any
    settings: dict[str, Any]
    remark: str = ""


def read_multilabel(preds: Any, target: Any, settings: Mapping[str, Any]) -> Read:
    """Tables bring the labels' names, and are put in their order."""
    given = {"preds": preds, "target": target}
    found = {name: dataframes.columns_of(each) for name, each in given.items()}
    names = settings.get("class_names")
    if names is None and (table := found["target"] or found["preds"]):
        places = (
            None if found["target"] else column_heads.by_number(list(table))
        )  # beside an array, numbers give the order
        names = list(table) if places is None else [list(table)[at] for at in np.argsort(places)]
    classes = None if names is None else Classes.named(names)
    for name, table in found.items():
        given[name] = as_array(name, column_heads.in_order(name, table, classes) if classes and table else given[name])
    target = given["target"]
    if classes is not None:
        return Read(given["preds"], target, _naming(classes, settings))
    size = target.shape[settings.get("class_dim") or 1] if target.ndim > 1 else 1
    return Read(given["preds"], target, {"num_labels": settings.get("num_labels", size)})


def read(preds: Any, target: Any, settings: Mapping[str, Any], binary: bool, positive: Any, lenient: bool) -> Read:
    """Encodes multiclass or binary columns. With `lenient`, a prediction that is no class is a miss."""
    table, order = (
        dataframes.columns_of(preds),
        dataframes.ordered_categories(target) or dataframes.ordered_categories(preds),
    )
    given = None if settings.get("class_names") is None else Classes.named(settings["class_names"])
    target, soft = as_array("target", target), settings.get("soft_targets") is not None
    of_scores = table is not None and len(table) > 1 and (target.ndim == 1 or soft)
    if table and of_scores and given is None:
        column_heads.refuse_stray_column("preds", table)
    lone_head = next(iter(table)) if table and len(table) == 1 else getattr(preds, "name", None)
    if table and of_scores:
        preds = np.empty((len(next(iter(table.values()))), len(table)))  # until the classes give the columns' order
    else:
        preds = as_array("preds", preds if table is None else np.stack(list(table.values()), 1))
    if preds.dtype == object and all(isinstance(each, float) for each in preds.flat):
        preds = preds.astype(np.float64)
    if preds.ndim == 2 and preds.shape[1] == 1 and target.ndim == 1:
        preds = preds[:, 0]
    if settings.get("raw_scores") and preds.dtype.kind in "iu":
        preds = preds.astype(np.float64)
    one_score = soft or (binary and (settings.get("from_logits") is not None or bool(settings.get("raw_scores"))))
    scored = preds.dtype.kind == "f" and (one_score or preds.shape != target.shape)
    axis = settings.get("class_dim") or 1
    width = preds.shape[axis] if scored and not binary and preds.ndim > 1 else None
    one_hot = soft and target.shape == preds.shape and target.ndim > 1 and not binary
    if target.size == 0 and not (given or binary or width or "num_classes" in settings):
        raise ValueError("target has no rows, so there is nothing to count. Check the filter that chose them.")
    if target.size == 0 or one_hot or (soft and scored and target.shape == preds.shape):  # there are no labels to read
        size = 2 if binary else settings.get("num_classes", preds.shape[axis] if one_hot else width)
        classes = given or Classes.given(size, None, "num_classes")
        found = _naming(classes, settings, binary) | ({} if positive is None else {"positive": positive})
        return Read(_scores_of(table, classes) if table and of_scores else preds, target, found)

    actual = _labels("target", target)
    actual.refuse_missing()
    counted = _counted(actual, settings.get("ignore_index"))
    answers = None if scored else _labels("preds", preds)
    seen_actual = actual.only(counted)
    seen_answers = answers.only(counted) if answers and answers.codes.shape == counted.shape else answers
    if given is None:
        find_classes.refuse_twins(seen_actual, order)
        find_classes.refuse_unlike_kinds(seen_actual, seen_answers, lenient)
        size = 2 if binary else settings.get("num_classes") or width
        headed = find_classes.of_heads([*map(plain, table)], seen_actual, order) if table and of_scores else None
        classes = headed or find_classes.of_labels(
            seen_actual, None if lenient else seen_answers, order, size, positive
        )
        if headed is None and scored and preds.ndim > 1 and preds.shape[axis] == classes.size:
            preds = _scores_of(table, classes) if table and of_scores else preds
            find_classes.refuse_unknown_order(classes, actual, np.argmax(preds, axis), bool(order))
    else:
        classes = given
    mapped = isinstance(settings.get("class_names"), Mapping)
    reader = _Reader(classes, integers_are_names=given is None or (given.are_numbers and not mapped))
    if given is not None and reader.integers_are_names and all(isinstance(n, str) for n in settings["class_names"]):
        reader.refuse_if_indices_fit(seen_actual, seen_answers)

    found = _naming(classes, settings, binary, reader)
    if binary:
        at = 1 if positive is None else reader.find(positive)
        if positive is not None:
            found["positive"] = classes.all_names[at]
        elif given is None and classes.names and " ".join(map(loose, classes.names)) not in _CONVENTIONS:
            raise ValueError(f"Either of {listing(classes.names)} could be the positive class. Name it with positive=.")
        if scored and classes.size == 2:
            column_heads.refuse_score_of_negative(lone_head, classes.all_names[1 - at], classes.all_names[at])
    if table and of_scores:
        preds = _scores_of(table, classes)
    target, ignored = reader.encode(actual, counted), settings.get("ignore_index")
    if ignored is not None and not reader.takes_as_indices(actual):
        found["ignore_index"] = _IGNORED if classes.place(plain(ignored)) is None else classes.place(plain(ignored))
    if answers is not None and lenient:
        ignored = classes.place(plain(ignored)) if not reader.takes_as_indices(actual) else ignored
        return _with_misses(reader.encode(answers, False), target, counted, ignored, classes, found, binary)
    if answers is not None:
        preds = reader.encode(
            answers, counted if answers.codes.shape == counted.shape else True, find_classes.OR_UNKNOWN
        )
    return Read(preds, target, found)


def _scores_of(table: column_heads.Table, classes: Classes) -> np.ndarray:
    scores = as_array("preds", column_heads.in_order("preds", table, classes))
    return scores if scores.dtype.kind == "f" else scores.astype(np.float64)


def _labels(name: str, values: np.ndarray) -> Column:
    column = Column.of(name, values)
    if not all(label is None or isinstance(label, int | str) for label in column.labels):
        raise ValueError(
            f"{name} holds fractions, which are no labels. Scores need an axis of classes, or task='binary' and "
            "from_logits or raw_scores=True; soft targets need soft_targets='argmax'."
        )
    return column


def _counted(target: Column, ignore_index: Any) -> np.ndarray:
    ignored = Classes.discover([plain(ignore_index)])
    return np.array([ignored.place(label) is None for label in target.labels])[target.codes]


class _Reader(NamedTuple):
    classes: Classes
    integers_are_names: bool

    def takes_as_indices(self, column: Column) -> bool:
        return not column.has_text and (self.classes.names is None or not self.integers_are_names)

    def encode(self, column: Column, checked: Any, advice: str = "") -> np.ndarray:
        """Turns labels into indices. Where it is not `checked`, a label that is no class gets a negative one."""
        checked = np.broadcast_to(checked, column.codes.shape)
        if self.takes_as_indices(column):  # the metric explains any that is out of range
            if None in column.only(checked).labels:
                column.refuse_missing(advice=advice)
            return np.array([_IGNORED if label is None else label for label in column.labels], np.int64)[column.codes]
        places = self.classes.encode(column, _IGNORED)
        if (unknown := checked & (places == _IGNORED)).any():
            self.classes.refuse(column, column.labels[column.codes[unknown].flat[0]], advice)
        return places

    def find(self, label: Any) -> int:
        place = self.classes.place(plain(label)) if self.integers_are_names or isinstance(label, str) else None
        if place is None and self.integers_are_names and self.classes.names:
            raise ValueError(f"There is no class {label!r}. The labels are {listing(self.classes.names)}.")
        return self.classes.find(label) if place is None else place

    def refuse_if_indices_fit(self, *columns: Column | None) -> None:
        numbers = [label for column in columns if column and not column.has_text for label in column.labels]
        places = [*map(self.classes.place, numbers)]
        if None not in places and places != numbers and all(0 <= number < self.classes.size for number in numbers):
            raise ValueError(
                "The integer labels fit class_names both as its names and as its indices. If they are indices, give "
                "class_names as a mapping, such as dict(enumerate(names)). If they are names, pass them as strings."
            )

    def excluded(self, label: Any) -> Any:
        """An integer is a label if there is such a one, and else an index."""
        names, number = self.classes.names, plain(label)
        if names is None or type(number) is not int or not (self.integers_are_names and self.classes.are_numbers):
            return label
        named = self.classes.place(number)
        if 0 <= number < len(names) and named != number:
            raise ValueError(
                f"In exclude_from_average, {number} could be a label, or the index of the class {names[number]!r}. "
                "Give the class's name as a string."
            )
        return label if named is None else names[named]


def _naming(
    classes: Classes, settings: Mapping[str, Any], binary: bool = False, reader: _Reader | None = None
) -> dict[str, Any]:
    """Gives the settings that name the classes. A mapping tells the metric that its integers are indices."""
    if classes.names is None:
        return {} if binary else {"num_classes": classes.size}
    found: dict[str, Any] = {"class_names": dict(enumerate(classes.names))}
    if "exclude_from_average" in settings:
        excluded = listed(settings["exclude_from_average"], "exclude_from_average")
        found["exclude_from_average"] = [*map((reader or _Reader(classes, True)).excluded, excluded)]
    return found


def _with_misses(
    preds: np.ndarray,
    target: np.ndarray,
    counted: np.ndarray,
    ignored: Any,
    classes: Classes,
    found: dict[str, Any],
    binary: bool,
) -> Read:
    """Predictions that are no class go in a last column. Two classes have no room for one, so there they are errors."""
    missed = (preds < 0) | (preds >= classes.size)
    if binary:
        times = np.count_nonzero(missed & counted)
        remark = f"Answers that are no class: {times:,}. Each is counted as the wrong one of the two." * bool(times)
        return Read(np.where(missed, target == 0, preds), target, found, remark)
    missed |= preds == ignored  # which is no class either
    target = np.where(counted, np.where(target < classes.size, target, target + 1), classes.size)
    names = dict(enumerate((*classes.all_names, NONE)))
    found |= {"class_names": names, "num_classes": None, "ignore_index": classes.size}
    return Read(np.where(missed, classes.size, preds), target, found)
