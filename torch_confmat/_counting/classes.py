"""A set of classes, and the one way in which labels are matched to them.

A label is the class whose name it spells. Failing that, it is the only class with the same whole number: so 1, 1.0,
True, "1" and "01" can all be one class. Whether an integer is a label or an index is for each entry point to say.
"""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from torch_confmat._counting.labels import Column, integer, listed, plain

ClassNames = Iterable[Any] | Mapping[Any, Any]
ClassRef = int | str
NONE = "(none)"  # the last class, where a prediction or an entity has no real one

_WHOLE = re.compile(r"([-+]?[0-9]{1,30})(\.0+)?")
_DECIMAL = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def spelling(label: Any) -> str:
    """One form for text that looks the same, and for 1 and 1.0."""
    text = unicodedata.normalize("NFC", str(label))
    return whole[1] if "." in text and (whole := _WHOLE.fullmatch(text)) else text


def whole_number(label: Any) -> int | None:
    text = str(label)
    return int(whole[1]) if (whole := _WHOLE.fullmatch(text)) else {"False": 0, "True": 1}.get(text)


def loose(label: Any) -> str:
    return "".join(spelling(label).split()).casefold()


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Numbers by their value, and then text."""
    return sorted(names, key=lambda name: (0, float(name), name) if _DECIMAL.fullmatch(name) else (1, 0, name))


def listing(names: Sequence[Any]) -> str:
    return ", ".join([*map(repr, names[:20]), *["..."] * (len(names) > 20)])


@dataclass(frozen=True)
class Classes:
    """Without `names`, a class goes by its index."""

    size: int
    names: tuple[str, ...] | None = None

    @classmethod
    def named(cls, given: ClassNames, size: int | None = None, size_name: str = "num_classes") -> "Classes":
        """From a `class_names` argument."""
        unordered = isinstance(given, str | bytes | set | frozenset)
        if unordered or not isinstance(given, Iterable) or getattr(given, "ndim", 1) != 1:
            raise TypeError(f"class_names must be a list of names in class order, but is a {type(given).__name__}.")
        items = _by_index(given) if isinstance(given, Mapping) else listed(given, "class_names")
        names = tuple(name if type(name) is str else _name_of(name) for name in items)
        if len(set(names)) < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise ValueError(
                f"class_names has duplicates: {listing(repeated[:5])}. Give each class its own name, such as by adding "
                "its index."
            )
        if size is not None and size != len(names):
            raise ValueError(f"class_names has {len(names)} names, but {size_name} is {size}. Give one name per class.")
        return cls(len(names), names)

    @classmethod
    def given(cls, size: int | None, names: ClassNames | None, size_name: str) -> "Classes":
        size = None if size is None else integer(size_name, size)
        if names is not None:
            return cls.named(names, size, size_name)
        if size is None:
            raise ValueError(f"Give {size_name} or class_names.")
        return cls(size)

    @classmethod
    def discover(cls, *columns: Iterable[Any], first: Sequence[Any] = ()) -> "Classes":
        """Those of `first` in their order, and then the columns' other labels, sorted."""
        names = list(dict.fromkeys(spelling(plain(label)) for label in first))
        ordered = len(names)
        for column in columns:
            known = cls(len(names), tuple(names))
            fresh = (label for label in column if label is not None and known.place(label) is None)
            names += dict.fromkeys(map(spelling, fresh))
        return cls(len(names), (*names[:ordered], *in_natural_order(names[ordered:])))

    @cached_property
    def all_names(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.size))) if self.names is None else self.names

    @cached_property
    def are_numbers(self) -> bool:
        return self.names is None or all(whole_number(name) is not None for name in self.names)

    @cached_property
    def are_indices_in_another_order(self) -> bool:
        """If so, any integer could be a name as well as an index, and the two readings differ."""
        numbers = [whole_number(name) for name in self.names] if self.names and self.are_numbers else []
        return set(numbers) == set(range(self.size)) and numbers != list(range(self.size))

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names or ())}

    @cached_property
    def _by_meaning(self) -> dict[str | int | None, int]:
        """Under each spelling and each whole number that only one class has."""
        keys = [(key, at) for at, name in enumerate(self.names or ()) for key in (spelling(name), whole_number(name))]
        times = Counter(key for key, _ in keys)
        return {key: at for key, at in keys if key is not None and times[key] == 1}

    def place(self, label: Any) -> int | None:
        """The index of the class that a label names."""
        if self.names is None:
            number = whole_number(label)
            return number if number is not None and 0 <= number < self.size else None
        if label is None:
            return None
        if str(label) in self._by_name:
            return self._by_name[str(label)]
        return self._by_meaning.get(spelling(label), self._by_meaning.get(whole_number(label)))

    def encode(self, column: Column, unknown: int | None = None) -> np.ndarray:
        """The index at each position. A label that names no class is refused, unless `unknown` gives it a place."""
        places = [self.place(label) for label in column.labels]
        if None in places and unknown is None:
            self.refuse(column, column.labels[places.index(None)])
        return np.array([unknown if place is None else place for place in places], np.int64)[column.codes]

    def refuse(self, column: Column, label: Any, advice: str = "") -> NoReturn:
        if label is None:
            column.refuse_missing(advice=advice)
        fix = f"The classes are {listing(self.all_names)}."
        if twins := [name for name in self.all_names if loose(name) == loose(label)]:
            fix = f"It differs from the class {twins[0]!r} only by case or spaces: clean the labels first."
        raise ValueError(f"{column.name} has the unknown label {label!r} in row {column.row_of(label)}. {fix}{advice}")

    def find(self, wanted: Any) -> int:
        """For an argument that names a class: an integer is its index, and anything else its name."""
        label = plain(wanted)
        by_index = type(label) is int
        index = label if by_index else self.place(label)
        if index is None or not 0 <= index < self.size:
            named = "" if self.names is None else f", or a name: {listing(self.names)}"
            raise ValueError(f"There is no class {wanted!r}. Give an index from 0 to {self.size - 1}{named}.")
        if by_index and (other := self.place(label)) is not None and other != index:
            warnings.warn(
                f"The integer {index} is taken as an index, which is the class named {self.all_names[index]!r}. For "
                f"the class named {self.all_names[other]!r}, pass that string.",
                stacklevel=3,
            )
        return index

    def excluded(self, given: Any) -> tuple[int, ...]:
        found = tuple(sorted({self.find(each) for each in listed(given, "exclude_from_average")}))
        if len(found) == self.size:
            raise ValueError("exclude_from_average names every class. Leave at least one to average.")
        return found

    def places_of(self, other: "Classes") -> list[int | None]:
        """Where each of the other's classes is among these."""
        if self == other:
            return list(range(self.size))
        places = [self.place(name) for name in other.all_names]
        times = Counter(places)  # "1" and "01" cannot both be the class "1"
        pairs = zip(places, other.all_names, strict=True)
        return [at if at is None or times[at] == 1 or self.all_names[at] == name else None for at, name in pairs]

    def same_as(self, other: "Classes") -> bool:
        return self == other or (self.size == other.size and self.places_of(other) == list(range(self.size)))

    def align(self, other: "Classes") -> "Classes":
        """The classes of both, in an order that keeps each one's own where it can."""
        extra = [name for name, at in zip(other.all_names, self.places_of(other), strict=True) if at is None]
        if not extra or None not in other.places_of(self):
            return other if extra else self
        names = [name for name in (*self.all_names, *extra) if name != NONE]
        own = ([name for name in each.all_names if name != NONE] for each in (self, other))
        if all(each == in_natural_order(each) for each in own):
            names = in_natural_order(names)
        return Classes.named(names + [NONE] * (NONE in (*self.all_names, *extra)))

    def in_order(self, name: str, table: Mapping[Any, np.ndarray]) -> np.ndarray:
        """A table's columns as an array, in class order. Heads that name the classes decide; others go by position."""
        heads, columns = [*map(plain, table)], list(table.values())
        loosely = {loose(each): index for index, each in enumerate(self.all_names)}
        for places in ([*map(self.place, heads)], [loosely.get(loose(head)) for head in heads]):
            if len(heads) == self.size and set(places) == set(range(self.size)):
                return np.stack([columns[places.index(index)] for index in range(self.size)], 1)
        # A head such as "p_dog" hints at its class. Numbers may count from 1, so only their order tells.
        words = ([str(head), *re.split(r"[\W_]+", str(head))] for head in heads)
        hints = [next((loosely[loose(word)] for word in each if loose(word) in loosely), None) for each in words]
        hinted = {position: hint for position, hint in enumerate(hints) if hint is not None}
        agrees = list(hinted.values()) == (sorted(hinted.values()) if self.are_numbers else list(hinted))
        if len(heads) == self.size and not agrees and heads != list(range(self.size)):
            raise ValueError(
                f"The columns of {name} are headed {listing(heads)}, but the classes are {listing(self.all_names)}. "
                f"Rename the columns, or to match them by position pass {name}.to_numpy()."
            )
        return np.stack(columns, 1)


def _name_of(item: Any) -> str:
    return plain(item) if isinstance(item, bytes) else str(item)


def _by_index(mapping: Mapping[Any, Any]) -> list[Any]:
    """Takes both torchvision's name-to-index and Hugging Face's index-to-name, whose keys may have been JSON."""
    readings = []
    for indices, names in ((mapping.values(), mapping.keys()), (mapping.keys(), mapping.values())):
        by_index = dict(zip(map(str, indices), names, strict=True))
        if all(str(index) in by_index for index in range(len(mapping))):
            as_text = any(isinstance(index, str) for index in indices)
            readings.append((as_text, [str(by_index[str(index)]) for index in range(len(mapping))]))
    if not readings:
        raise ValueError(f"As a mapping, class_names must pair each index from 0 to {len(mapping) - 1} with one name.")
    best, other = min(readings), max(readings)  # where both sides could be the indices, integers are before text
    if best[0] == other[0] and best != other:
        raise ValueError(
            "Both the keys and the values of class_names could be the indices. Give a list of the names in class "
            "order, or make the indices integers and the names strings."
        )
    return best[1]
