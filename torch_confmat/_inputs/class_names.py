"""A set of classes, and the one way in which labels are matched to them.

A label is the class whose name it spells exactly. Failing that, it is the one class that it fits loosely: but for case
and spaces, or as the same whole number. If none fits, or several do, it is refused. Whether an integer is a label or an
index is for each entry point to say.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from torch_confmat._inputs.labels import Column, integer, listed, plain

ClassNames = Iterable[Any] | Mapping[Any, Any]
ClassRef = int | str
NONE = "(none)"  # the last class, where a prediction or an entity has no real one

_WHOLE = re.compile(r"([-+]?[0-9]{1,30})(\.0+)?")
_DECIMAL = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def spelling(label: Any) -> str:
    """One form for text that looks the same."""
    return unicodedata.normalize("NFC", str(label))


def loose(label: Any) -> str:
    return "".join(spelling(label).split()).casefold()


def whole_number(label: Any) -> int | None:
    text = str(label).strip().lower()
    return int(whole[1]) if (whole := _WHOLE.fullmatch(text)) else {"false": 0, "true": 1}.get(text)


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
        """Reads a `class_names` argument."""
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
        """Makes classes from labels: those of `first` in their order, and then the others, sorted."""
        names = list(dict.fromkeys(spelling(plain(label)) for label in first))
        ordered = len(names)
        for column in map(list, columns):
            for is_text in (True, False):  # a number may then meet text of its value
                known = cls(len(names), tuple(names))
                own = (label for label in column if label is not None and isinstance(label, str) == is_text)
                names += dict.fromkeys(spelling(label) for label in own if not known.fitting(label))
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
        times = Counter(self.names)
        return {name: index for index, name in enumerate(self.names or ()) if times[name] == 1}

    @cached_property
    def _by_likeness(self) -> dict[Any, list[int]]:
        found = defaultdict(list)
        for index, name in enumerate(self.names or ()):
            for key in _likenesses(name):
                found[key].append(index)
        return dict(found)

    def fitting(self, label: Any) -> list[int]:
        """The indices of the classes that a label fits best."""
        if label is None:
            return []
        if self.names is None:
            number = whole_number(label)
            return [number] if number is not None and 0 <= number < self.size else []
        if str(label) in self._by_name:
            return [self._by_name[str(label)]]
        return next((self._by_likeness[key] for key in _likenesses(label) if key in self._by_likeness), [])

    def place(self, label: Any) -> int | None:
        """The index of the one class that a label names."""
        return found[0] if len(found := self.fitting(label)) == 1 else None

    def encode(self, column: Column, unknown: int | None = None) -> np.ndarray:
        """The index at each position. A label that names no class is refused, unless `unknown` gives it a place."""
        places = [self.place(label) for label in column.labels]
        for label, place in zip(column.labels, places, strict=True):
            if place is None and (unknown is None or self.fitting(label)):
                self.refuse(column, label)
        return np.array([unknown if place is None else place for place in places], np.int64)[column.codes]

    def refuse(self, column: Column, label: Any, advice: str = "") -> NoReturn:
        if label is None:
            column.refuse_missing(advice=advice)
        found = f"{column.name} has the unknown label {label!r} in row {column.row_of(label)}."
        if several := [self.all_names[index] for index in self.fitting(label)]:
            raise ValueError(f"{found} It fits {listing(several)} alike: spell it as one of those.")
        raise ValueError(f"{found} The classes are {listing(self.all_names)}.{advice}")

    def find(self, wanted: Any, integers_are_indices: bool = False) -> int:
        """Finds the class that an argument means. An integer is its index, and anything else its name."""
        label = plain(wanted)
        by_index = type(label) is int
        index = label if by_index else self.place(label)
        if index is None or not 0 <= index < self.size:
            named = "" if self.names is None else f", or a name: {listing(self.names)}"
            raise ValueError(f"There is no class {wanted!r}. Give an index from 0 to {self.size - 1}{named}.")
        if by_index and not integers_are_indices and (other := self.place(label)) not in (None, index):
            raise ValueError(
                f"The integer {index} could be the index of the class {self.all_names[index]!r}, or the name of the "
                f"class {self.all_names[other or 0]!r}. Pass the name that you mean, as a string."
            )
        return index

    def excluded(self, given: Any, integers_are_indices: bool = False) -> tuple[int, ...]:
        found = tuple(sorted({self.find(each, integers_are_indices) for each in listed(given, "exclude_from_average")}))
        if len(found) == self.size:
            raise ValueError("exclude_from_average names every class. Leave at least one to average.")
        return found

    def places_of(self, other: "Classes") -> list[int | None]:
        """Gives the index here of each of the other's classes, or None."""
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


def _likenesses(label: Any) -> list[Any]:
    """What a label may share with a name, from the closest likeness to the loosest."""
    keys = ("spelling", spelling(label)), ("letters", loose(label)), ("number", whole_number(label))
    return [key for key in keys if key[1] is not None]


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
