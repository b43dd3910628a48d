"""From whole columns of labels to indices and the classes that they name. Here an integer is a label, if it can be."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._counting import tables
from torch_confmat._counting.classes import NONE, Classes, in_natural_order, listing, loose, spelling, whole_number
from torch_confmat._counting.labels import Column, as_array, listed, plain

_IGNORED = -100
_OR_UNKNOWN = " To count such answers as misses, pass unknown='wrong'."
# Pairs of labels, in sorted order, of which everyone takes the second for the positive class.
_CONVENTIONS = {"0 1", "-1 1", "-1 +1", "false true", "no yes", "n y", "neg pos", "negative positive"}


class Read(NamedTuple):
    """What a metric with these settings can count."""

    preds: Any
    target: Any
    settings: dict[str, Any]
    remark: str = ""


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)


def read_multilabel(preds: Any, target: Any, settings: Mapping[str, Any]) -> Read:
    """Tables bring the labels' names, and are put in their order."""
    given = {"preds": preds, "target": target}
    found = {name: tables.columns_of(each) for name, each in given.items()}
    names = settings.get("class_names")
    if names is None and (heads := found["target"] or found["preds"]):
        names = list(heads)
    classes = None if names is None else Classes.named(names)
    for name, table in found.items():
        given[name] = as_array(name, classes.in_order(name, table) if classes and table else given[name])
    target = given["target"]
    if classes is not None:
        return Read(given["preds"], target, _naming(classes, settings))
    size = target.shape[settings.get("class_dim") or 1] if target.ndim > 1 else 1
    return Read(given["preds"], target, {"num_labels": settings.get("num_labels", size)})


def read(preds: Any, target: Any, settings: Mapping[str, Any], binary: bool, positive: Any, lenient: bool) -> Read:
    """For one class in each position. With `lenient`, a prediction that is no class is a miss."""
    table, order = tables.columns_of(preds), tables.ordered_categories(target)
    preds = as_array("preds", preds if table is None else np.stack(list(table.values()), 1))
    target, soft = as_array("target", target), settings.get("soft_targets") is not None
    if preds.dtype == object and all(isinstance(each, float) for each in preds.flat):
        preds = preds.astype(np.float64)
    one_score = soft or (binary and settings.get("from_logits") is not None)
    scored = preds.dtype.kind == "f" and (one_score or preds.shape != target.shape)
    width = preds.shape[settings.get("class_dim") or 1] if scored and not binary and preds.ndim > 1 else None
    given = None if settings.get("class_names") is None else Classes.named(settings["class_names"])
    if target.size == 0 or (soft and scored and target.shape == preds.shape):  # there are no labels to read
        classes = given or Classes.given(2 if binary else settings.get("num_classes", width), None, "num_classes")
        found = _naming(classes, settings, binary) | ({} if positive is None else {"positive": positive})
        return Read(preds if table is None else classes.in_order("preds", table), target, found)

    actual = _labels("target", target)
    actual.refuse_missing()
    counted = _counted(actual, settings.get("ignore_index"))
    answers = None if scored else _labels("preds", preds)
    seen_actual = actual.only(counted)
    seen_answers = answers.only(counted) if answers and answers.codes.shape == counted.shape else answers
    if given is None:
        heads = [*map(plain, table)] if table and scored else []
        size = 2 if binary else settings.get("num_classes") or width
        classes = _found(seen_actual, None if lenient else seen_answers, heads, order, size, width, positive)
        _refuse_unlike_kinds(seen_actual, seen_answers)
    else:
        classes = given
    mapped = isinstance(settings.get("class_names"), Mapping)
    reader = _Reader(classes, integers_are_names=given is None or (given.are_numbers and not mapped))
    if given is not None and reader.integers_are_names and all(isinstance(n, str) for n in settings["class_names"]):
        reader.warn_if_indices_fit(seen_actual, seen_answers)

    found = _naming(classes, settings, binary, reader)
    if binary and positive is not None:
        found["positive"] = classes.all_names[reader.find(positive)]
    elif binary and given is None and classes.names and " ".join(classes.names).lower() not in _CONVENTIONS:
        _warn(f"Of {listing(classes.names)}, the second is taken as the positive class. Name it with positive=.")
    if table and scored:
        preds = classes.in_order("preds", table)
    target, ignored = reader.encode(actual, counted), settings.get("ignore_index")
    if ignored is not None and not reader.takes_as_indices(actual):
        found["ignore_index"] = _IGNORED if classes.place(plain(ignored)) is None else classes.place(plain(ignored))
    if answers is not None and lenient:
        return _with_misses(reader.encode(answers, False), target, counted, classes, found, binary)
    if answers is not None:
        preds = reader.encode(answers, counted if answers.codes.shape == counted.shape else True, _OR_UNKNOWN)
    return Read(preds, target, found)


def _labels(name: str, values: np.ndarray) -> Column:
    column = Column.of(name, values)
    if not all(label is None or isinstance(label, int | str) for label in column.labels):
        raise ValueError(
            f"{name} holds fractions, which are no labels. Scores need an axis of classes, or task='binary' and "
            "from_logits; soft targets need soft_targets='argmax'."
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
        """Where it is not `checked`, a label that is no class gets a negative index."""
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

    def warn_if_indices_fit(self, *columns: Column | None) -> None:
        numbers = [label for column in columns if column and not column.has_text for label in column.labels]
        places = [*map(self.classes.place, numbers)]
        if None not in places and places != numbers and all(0 <= number < self.classes.size for number in numbers):
            _warn(
                "Integer labels are taken as names from class_names, but they would fit as its indices too. If they "
                "are indices, give class_names as a mapping, such as dict(enumerate(names)). If they are names, pass "
                "them as strings."
            )

    def excluded(self, label: Any) -> Any:
        """An integer is a label if there is such a one, and else an index."""
        names, number = self.classes.names, plain(label)
        if names is None or type(number) is not int or not (self.integers_are_names and self.classes.are_numbers):
            return label
        named = self.classes.place(number)
        if 0 <= number < len(names) and named != number:
            meant = names[number if named is None else named]
            _warn(
                f"In exclude_from_average, {number} is taken as the class {meant!r}, by its "
                f"{'index' if named is None else 'label'}. To say which class you mean, give its name as a string."
            )
        return label if named is None else names[named]


def _naming(
    classes: Classes, settings: Mapping[str, Any], binary: bool = False, reader: _Reader | None = None
) -> dict[str, Any]:
    """As a mapping, the names tell the metric that its integers are indices."""
    if classes.names is None:
        return {} if binary else {"num_classes": classes.size}
    found: dict[str, Any] = {"class_names": dict(enumerate(classes.names))}
    if "exclude_from_average" in settings:
        excluded = listed(settings["exclude_from_average"], "exclude_from_average")
        found["exclude_from_average"] = [*map((reader or _Reader(classes, True)).excluded, excluded)]
    return found


def _found(
    actual: Column, answers: Column | None, heads: list[Any], order: list[Any], size: Any, width: Any, positive: Any
) -> Classes:
    """The classes, where the user named none. `size` is how many there must be, if that is known."""
    if len(heads) > 1:
        headed = Classes.discover(first=heads)
        if headed.size == len(heads) and None not in map(headed.place, actual.labels):
            order = order if None not in map(headed.place, order) else []
            if order or headed.are_numbers:  # these have an order of their own
                headed = Classes.discover(heads, first=order)
            return Classes(headed.size) if headed.all_names == Classes(headed.size).all_names else headed
    seen = [label for column in (actual, answers) if column for label in column.labels if label is not None]
    if size and not any(isinstance(label, str) for label in seen) and (size > 2 or {*seen, positive or 0} <= {0, 1}):
        return Classes(size)

    classes = Classes.discover(actual.labels, answers.labels if answers else (), [plain(positive)], first=order)
    names = classes.all_names
    _warn_of_near_twins(names)
    strays = [names[at] for at in {*range(len(order), classes.size)} - {*map(classes.place, actual.labels)}]
    strays = sorted(name for name in strays if whole_number(name) is None and name != spelling(positive))
    if size and classes.size != size:
        raise ValueError(
            f"The labels name {classes.size} class{'es' * (classes.size != 1)} ({listing(names)}), but {size} are "
            f"needed. Give class_names, in the order of the scores.{_OR_UNKNOWN if strays else ''}"
        )
    if classes.size < 2 and answers is not None:
        raise ValueError(f"The labels name 1 class ({listing(names)}), but at least 2 are needed. Give class_names.")
    if strays and not size:
        _warn(
            f"Some predictions, such as {strays[0]!r}, are never the target. Each is counted as a class, and lowers "
            f"the averages.{_OR_UNKNOWN} If they are classes, give class_names."
        )
    as_sklearn_has_them = sorted(names) if actual.has_text else in_natural_order(names)
    if width and not heads and list(names) != as_sklearn_has_them:
        _warn(
            f"The columns of scores are taken to be in the order {listing(names)}, but scikit-learn's predict_proba "
            f"would have {listing(as_sklearn_has_them)}. Give class_names, in the order of the scores."
        )
    return classes


def _warn_of_near_twins(names: tuple[str, ...]) -> None:
    """Only a warning: "a" and "A" are two classes of letters."""
    first: dict[str, str] = {}
    for name in names:
        if (twin := first.setdefault(loose(name), name)) != name:
            _warn(
                f"The labels {twin!r} and {name!r} differ only by case or spaces, and are counted as two classes. "
                "Clean the labels, or give class_names."
            )
            return


def _refuse_unlike_kinds(actual: Column, answers: Column | None) -> None:
    if answers is None or actual.has_text == answers.has_text:
        return
    text, numbers = (actual, answers) if actual.has_text else (answers, actual)
    if any(label is not None for label in numbers.labels) and all(whole_number(each) is None for each in text.labels):
        raise ValueError(
            f"{numbers.name} holds numbers, but {text.name} holds names such as {text.labels[0]!r}. If the numbers are "
            "indices, give class_names in their order."
        )


def _with_misses(
    preds: np.ndarray, target: np.ndarray, counted: np.ndarray, classes: Classes, found: dict[str, Any], binary: bool
) -> Read:
    """Predictions that are no class go in a last column. Two classes have no room for one, so there they are errors."""
    missed = (preds < 0) | (preds >= classes.size)
    if binary:
        times = np.count_nonzero(missed & counted)
        remark = f"Answers that are no class: {times:,}. Each is counted as the wrong one of the two." * bool(times)
        return Read(np.where(missed, target == 0, preds), target, found, remark)
    target = np.where(counted, np.where(target < classes.size, target, target + 1), classes.size)
    names = dict(enumerate((*classes.all_names, NONE)))
    found |= {"class_names": names, "num_classes": None, "ignore_index": classes.size}
    return Read(np.where(missed, classes.size, preds), target, found)
