"""The classes of `evaluate` where the user names none. Where the data fits two sets or orders, it is refused."""

import math
from typing import Any

import numpy as np

from torch_confmat._inputs import column_heads
from torch_confmat._inputs.class_names import Classes, listing, loose, spelling, whole_number
from torch_confmat._inputs.labels import Column, plain

OR_UNKNOWN = " To count such answers as misses, pass unknown='wrong'."
_MANY = 10  # rows of one label


def of_heads(names: list[Any], actual: Column, order: list[Any]) -> Classes | None:
    """A class for each column of scores, if the heads name every label."""
    found = column_heads.classes_of(names, actual.labels) if names and actual.labels else None
    if found is None or len(set(found)) < len(found):
        return None
    classes = Classes(len(found), tuple(found))
    order = order if None not in map(classes.place, order) else []
    if order or classes.are_numbers:  # these have an order of their own
        classes = Classes.discover(found, first=order)
    return Classes(classes.size) if classes.all_names == Classes(classes.size).all_names else classes


def of_labels(actual: Column, answers: Column | None, order: list[Any], size: Any, positive: Any) -> Classes:
    """Makes the classes from the labels that occur. `size` is how many there must be, if that is known."""
    seen = [label for column in (actual, answers) if column for label in column.labels if label is not None]
    numbers = not order and not any(isinstance(label, str) for label in seen)
    if size and numbers and (size > 2 or {*seen, positive or 0} <= {0, 1}):
        return Classes(size)

    targets = Classes.discover(actual.labels, [plain(positive)], first=order)
    classes = Classes.discover(actual.labels, [plain(positive)], answers.labels if answers else (), first=order)
    names = classes.all_names
    strays = sorted(set(names) - set(targets.all_names))
    words = [name for name in strays if whole_number(name) is None]
    if size and classes.size != size:
        raise ValueError(
            f"The labels name {classes.size} class{'es' * (classes.size != 1)} ({listing(names)}), but {size} are "
            f"needed. Give class_names, in the order of the scores.{OR_UNKNOWN if words else ''}"
        )
    if classes.size < 2 and answers is not None:
        raise ValueError(f"The labels name 1 class ({listing(names)}), but at least 2 are needed. Give class_names.")
    if answers is not None and not size:
        _refuse_two_codings(actual, answers, classes)
        negative = [name for name in strays if name.startswith("-")] * (not targets.all_names[0].startswith("-"))
        if words or negative:
            raise ValueError(
                f"Some predictions, such as {(words or negative)[0]!r}, are never the target.{OR_UNKNOWN} If they are "
                "classes, give class_names."
            )
    return classes


def _refuse_two_codings(actual: Column, answers: Column, classes: Classes) -> None:
    """Numbers that stand on one side only, where the two sides seem to number their classes differently."""
    if not classes.are_numbers:
        return
    ours, theirs = (_rows_by_number(column) for column in (actual, answers))
    unanswered, strays = ours.keys() - theirs.keys(), theirs.keys() - ours.keys()
    for name, one, other in (("target", ours, theirs), ("preds", theirs, ours)):
        if 255 in one and one.keys() <= {0, 255} and 1 in other and other.keys() <= {0, 1}:
            raise ValueError(
                f"{name} holds 0 and 255, but the other side 0 and 1. If 255 is the positive class, pass {name} > 0; "
                "if it marks padding, pass ignore_index=255. If all three are classes, give class_names."
            )
    for padding in unanswered & {-100, 255}:
        if padding < 0 or _are_all_far_below(padding, {*ours, *theirs} - {padding}):
            raise ValueError(
                f"target holds {padding}, which is never predicted. If it marks padding, pass ignore_index={padding}; "
                "if it is a class, give class_names."
            )
    if len(unanswered) == len(strays) == 1:
        [missing], [stray] = unanswered, strays
        often = min(ours[missing], theirs[stray]) >= _MANY
        if often and (missing < 0 or stray < 0 or _agree_from_one(actual, answers, ours, theirs)):
            raise ValueError(
                f"{stray} is often predicted but never the target, and {missing} the other way round, so the two sides "
                "may number their classes differently. Renumber one, or if both are classes, give class_names."
            )


def _are_all_far_below(padding: int, numbers: set[int]) -> bool:
    """Whether a few rows out of that many classes would hardly be so."""
    return bool(numbers) and max(numbers) < padding - 50 and ((max(numbers) + 1) / padding) ** len(numbers) < 0.005


def _agree_from_one(actual: Column, answers: Column, ours: dict[Any, int], theirs: dict[Any, int]) -> bool:
    """Whether one side counts from 1 and the other from 0, and they would agree far beyond chance if both did."""
    shift, size = min(ours) - min(theirs), len(ours)
    in_a_row = sorted(ours) == [number + shift for number in sorted(theirs)] == [*range(min(ours), min(ours) + size)]
    if not (in_a_row and {min(ours), min(theirs)} == {0, 1} and actual.codes.shape == answers.codes.shape):
        return False
    target, preds = (np.array([*map(whole_number, each.labels)], float)[each.codes] for each in (actual, answers))
    chance = sum(rows * theirs[number - shift] for number, rows in ours.items()) / target.size**2
    spread = math.sqrt(target.size * chance * (1 - chance))
    return np.count_nonzero(target == preds + shift) - chance * target.size > 4 * spread > 0


def _rows_by_number(column: Column) -> dict[Any, int]:
    rows = np.bincount(column.codes.ravel(), minlength=len(column.labels)).tolist()
    return {whole_number(label): count for label, count in zip(column.labels, rows, strict=True) if label is not None}


def refuse_twins(actual: Column, order: list[Any]) -> None:
    """Two labels such as "a" and "A" may be two classes of letters, or one class typed loosely."""
    first, declared = dict[str, str](), {spelling(level) for level in order}
    for name in map(spelling, actual.labels):
        if (twin := first.setdefault(loose(name), name)) != name and not {name, twin} <= declared:
            raise ValueError(
                f"The labels {twin!r} and {name!r} of target differ only by case or spaces. Give class_names: with one "
                "of them if they are one class, and with both if they are two."
            )


def refuse_unlike_kinds(actual: Column, answers: Column | None, lenient: bool) -> None:
    if answers is None or actual.has_text == answers.has_text or (lenient and answers.has_text):
        return
    text, numbers = (actual, answers) if actual.has_text else (answers, actual)
    if any(label is not None for label in numbers.labels) and all(whole_number(each) is None for each in text.labels):
        raise ValueError(
            f"{numbers.name} holds numbers, but {text.name} holds names such as {text.labels[0]!r}. If the numbers are "
            f"indices, give class_names in their order.{OR_UNKNOWN if text is answers else ''}"
        )


def refuse_unknown_order(classes: Classes, actual: Column, argmax: np.ndarray, declared: bool) -> None:
    """Unnamed columns of scores are in the classes' order, but scikit-learn's would be in that of the sorted labels.

    A declared order of levels stands only if it is right for every row, or for more rows than chance explains.
    """
    names = list(classes.all_names)
    other = sorted(names) if actual.has_text else sorted(names, key=lambda name: whole_number(name) or 0)
    if names == other or argmax.shape != actual.codes.shape:
        return
    truth, moved = classes.encode(actual, -1), np.array([*map(classes.place, other)])[argmax]
    ours, theirs = argmax == truth, moved == truth
    lead = int(ours.sum()) - int(theirs.sum())
    if not (declared and (ours.all() or lead > 3 * math.sqrt((ours != theirs).sum()))):
        raise ValueError(
            f"The columns of scores could be in the order {listing(names)}, or as scikit-learn's predict_proba has "
            f"them, {listing(other)}. Give class_names, in the order of the scores."
        )
