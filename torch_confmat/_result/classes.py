"""Class names, as users give them."""

import operator
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from torch_confmat._counting.layout import Layout

ClassNames = Iterable[Any] | Mapping[Any, Any]
ClassRef = int | str


def integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, but is {value!r}.")
    return operator.index(value)


def check_names(given: ClassNames | None, size: int | None, size_name: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    if (
        isinstance(given, str | bytes | set | frozenset)
        or not isinstance(given, Iterable)
        or getattr(given, "ndim", 1) != 1
    ):
        raise TypeError(f"class_names must be a list of names in class order, but is a {type(given).__name__}.")
    if isinstance(given, Mapping):
        given = _in_order(given)
    names = tuple(map(str, given.tolist() if hasattr(given, "tolist") else given))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(
            f"class_names has duplicates: {', '.join(map(repr, repeated[:5]))}. Give each class its own name, such as "
            "by adding its index."
        )
    if size is not None and size != len(names):
        raise ValueError(f"class_names has {len(names)} names, but {size_name} is {size}. Give one name per class.")
    return names


def size_and_names(size: int | None, given: ClassNames | None, size_name: str) -> tuple[int, tuple[str, ...] | None]:
    size = None if size is None else integer(size_name, size)
    names = check_names(given, size, size_name)
    if names is not None:
        return len(names), names
    if size is None:
        raise ValueError(f"Give {size_name} or class_names.")
    return size, None


def _in_order(mapping: Mapping[Any, Any]) -> list[Any]:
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


def several(given: Any, name: str) -> list[Any] | None:
    """The items of any container, or None for a single value."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, Mapping):
        raise TypeError(f"{name} must be one name or a list of them, but is a mapping.")
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else None


def find(classes: Iterable[ClassRef], names: tuple[str, ...] | None, layout: Layout) -> list[int]:
    """A string is a class's name, and an integer its index."""
    wanted_classes, found = list(classes), []
    by_name = {name: index for index, name in enumerate(names or ())} if wanted_classes else {}
    for wanted in wanted_classes:
        if not isinstance(wanted, str):
            index = integer("A class given by index", wanted)
        else:
            index = int(wanted) if names is None and wanted.isdecimal() else by_name.get(wanted, -1)
        if not 0 <= index < layout.size:
            named = "" if names is None else f", or a name: {', '.join(map(repr, names[:20]))}"
            raise ValueError(f"There is no class {wanted!r}. Give an index from 0 to {layout.size - 1}{named}.")
        if names and not isinstance(wanted, str) and by_name.get(str(index), index) != index:
            warnings.warn(
                f"The integer {index} is taken as an index, which is the class named {names[index]!r}. For the class "
                f"named '{index}', pass that string.",
                stacklevel=3,
            )
        found.append(index)
    return found


def find_excluded(given: Any, names: tuple[str, ...] | None, layout: Layout) -> tuple[int, ...]:
    items = several(given, "exclude_from_average")
    excluded = tuple(sorted(set(find([given] if items is None else items, names, layout))))
    if len(excluded) == layout.size:
        raise ValueError("exclude_from_average names every class. Leave at least one to average.")
    return excluded
