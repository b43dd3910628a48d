"""Matches a table's columns to classes.

A head is matched as any label is, once the text that all the heads share at their start and end is taken off. Heads
that only number the columns, from 0 or from 1, give the classes' indices. Anything else is refused.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from torch_confmat._inputs.class_names import Classes, listing, whole_number
from torch_confmat._inputs.labels import plain

Table = Mapping[Any, np.ndarray]

_LONGEST_AFFIX = 64
_SEPARATORS = re.compile(r"[\s_.\-]+")


def stems(heads: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """Lists the ways to cut shared text off the heads, as characters from the start and the end. Fewest first."""
    texts = [str(head).strip() for head in heads]
    start, end = (min(_LONGEST_AFFIX, len(_shared_start(each))) for each in (texts, [text[::-1] for text in texts]))
    shortest = min(map(len, texts))
    ways = [(first, last) for first in range(start + 1) for last in range(end + 1) if first + last < shortest]
    return iter(sorted(ways, key=sum) if len(texts) > 1 else [(0, 0)])


def stem(head: Any, way: tuple[int, int]) -> str:
    text = str(head).strip()
    return text[way[0] : len(text) - way[1]]


def _shared_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(list(texts))  # noqa: RUF071 (these are no paths)


class _Matcher:
    """In a head, a separator may stand for a space: `p_sea_lion` is of the class "sea lion"."""

    def __init__(self, names: Sequence[str]) -> None:
        self._typed = Classes(len(names), tuple(names))
        self._joined = Classes(len(names), tuple(_SEPARATORS.sub("", name) for name in names))

    def place(self, text: str) -> int | None:
        found = self._typed.place(text)
        if found is None and whole_number(text) is None and re.search(r"[^\W\d_]", text):
            return self._joined.place(_SEPARATORS.sub("", text))
        return found


def by_name(heads: Sequence[Any], names: Sequence[str]) -> list[int] | None:
    """Each head's class, if the heads name all the classes and in one way only."""
    # The names may be heads themselves, with shared text of their own, as in y_cat and y_dog.
    shared = re.match(r".*[_ .]|", _shared_start(names), re.DOTALL)
    bare = [name[shared.end() if shared and len(names) > 1 else 0 :] for name in names]
    for matcher in map(_Matcher, [names] if bare == list(names) else [names, bare]):
        for way in stems(heads):
            if matcher.place(stem(heads[0], way)) is not None:
                places: list[Any] = [matcher.place(stem(head, way)) for head in heads]
                if len(places) == len(names) and set(places) == set(range(len(names))):
                    return places
    return None


def by_number(heads: Sequence[Any]) -> list[int] | None:
    """Each head's place, if the heads differ only in a number that counts from 0 or from 1."""
    parts = [re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", str(head).strip(), re.DOTALL) for head in heads]
    found = [each for each in parts if each]
    if len(found) < len(heads) or len({(each[1], each[3]) for each in found}) > 1:
        return None
    numbers = [int(each[2]) for each in found]
    first = min(numbers)
    counts_up = first in (0, 1) and sorted(numbers) == list(range(first, first + len(numbers)))
    return [number - first for number in numbers] if counts_up else None


def classes_of(heads: Sequence[Any], labels: Sequence[Any]) -> list[str] | None:
    """The names that the heads give their columns, if those hold all the labels. A label's own spelling is kept."""
    for way in stems(heads):
        names = [stem(head, way) for head in heads]
        matcher, places = _Matcher(names), dict[int | None, str]()
        for label in labels:
            places[matcher.place(str(label))] = str(label)
            if None in places:
                break
        if None not in places and len(places) == len(labels):
            return [places.get(at, name) for at, name in enumerate(names)]
    return None


def in_order(name: str, table: Table, classes: Classes) -> np.ndarray:
    """The columns as an array, in class order."""
    heads, columns = [*map(plain, table)], list(table.values())
    _refuse_text(name, table)
    if len(heads) != classes.size:
        spare = _spare(heads, classes)
        raise ValueError(
            f"{name} has {len(heads)} columns, but there are {classes.size} classes ({listing(classes.all_names)}). "
            + (
                f"Drop those that are of no class: {listing(spare)}."
                if spare and len(heads) > classes.size
                else "Give one for each."
            )
        )
    places = by_name(heads, classes.all_names)
    numbered = by_number(heads)
    if classes.are_indices_in_another_order and all(type(head) is int for head in heads):
        places = numbered = None  # an integer could be a name or an index
    if places is None and numbered is None and classes.names is None and not _hold_numbers(heads):
        places = list(range(len(heads)))  # words say nothing of classes that have only indices
    places = numbered if places is None else places
    if places is None:
        raise ValueError(
            f"The columns of {name} are headed {listing(heads)}, but the classes are {listing(classes.all_names)}. "
            f"Rename the columns, or to match them by position pass {name}.to_numpy()."
        )
    return np.stack([columns[at] for at in np.argsort(places)], 1)


def _spare(heads: list[Any], classes: Classes) -> list[Any]:
    """The heads that seem to be of no class."""
    for at, head in enumerate(heads if len(heads) == classes.size + 1 <= 100 else ()):
        if by_name(heads[:at] + heads[at + 1 :], classes.all_names):
            return [head]
    return [head for head in heads if not any(_mentions(head, name) for name in classes.all_names[:100])]


def _hold_numbers(heads: Sequence[Any]) -> bool:
    return all(re.search("[0-9]", str(head)) for head in heads)


def refuse_stray_column(name: str, table: Table) -> None:
    """Raises if a column of scores is really an id or an index, which would pass for a class."""
    heads, columns = list(table), list(table.values())
    _refuse_text(name, table)
    if len(heads) < 3 or not len(columns[0]):
        return
    if sum(column.dtype.kind == "f" for column in columns) > 1:
        for head, column in table.items():
            if column.dtype.kind in "iu" and column.max() > 1:
                _refuse_column(name, head, "holds integers, where the others hold scores")
    alike = defaultdict(list)
    for head in heads:
        alike[re.sub("[0-9]+", "0", str(head))].append(head)
    most = max(alike.values(), key=len)
    if 1 < len(most) < len(heads) and by_number(most) and any(re.search(r"(?<![0-9])0(?![0-9])", str(h)) for h in most):
        _refuse_column(name, next(h for h in heads if h not in set(most)), "is not numbered as the others are")
    scores = np.stack([column[:64] for column in columns], 1).astype(np.float64)
    excess = scores.sum(1, keepdims=True) - 1
    without = (np.abs(excess - scores) < 0.011).all(0)
    if np.abs(excess).max() > 0.1 and without.any() and len(scores) > 1:
        _refuse_column(name, heads[without.argmax()], "is no probability: the others sum to 1 without it")


def _refuse_text(name: str, table: Table) -> None:
    for head, column in table.items():
        if column.dtype.kind in "OU" and isinstance(
            text := next((each for each in column if isinstance(each, str)), None), str
        ):
            raise ValueError(
                f"The column {head!r} of {name} holds text, such as {text!r}. Drop it, or read it as numbers: a "
                "decimal comma or a percent sign makes text of them."
            )


def _refuse_column(name: str, head: Any, why: str) -> NoReturn:
    raise ValueError(
        f"The column {head!r} of {name} {why}. Drop it, or if it is a class's, give class_names or {name}.to_numpy()."
    )


def refuse_score_of_negative(head: Any, negative: str, positive: str) -> None:
    """Raises if a lone score's head names the negative class."""
    if not isinstance(head, str):
        return
    if whole_number(negative) is None:
        wrong = _mentions(head, negative) and not _mentions(head, positive)
    else:  # libraries number a lone column 0 whatever it holds
        wrong = bool(re.fullmatch(rf"p(rob[a-z]*)?[_ .]?{re.escape(negative)}", head, re.IGNORECASE))
    if wrong:
        raise ValueError(
            f"preds is headed {head!r}, but a lone score must be that of the positive class, {positive!r}. Pass that "
            "class's score, name the other class as positive, or to ignore the head pass preds.to_numpy()."
        )


def _mentions(head: Any, name: str) -> bool:
    def words(text: str) -> str:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", " ", text)
        return " ".join(["", *re.findall(r"[^\W_]+", spaced.casefold()), ""])

    return words(name) in words(str(head))
