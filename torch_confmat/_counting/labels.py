"""Labels given by name."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from torch_confmat._counting.arrays import refuse_masked


def is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA will not say
        return True


def label_text(label: Any) -> str:
    """A column of integers turns to floats once it has held a missing value, so 1.0 is the label 1."""
    return str(int(label) if isinstance(label, float | np.floating) and label.is_integer() else label)


def refuse_missing(name: str, labels: np.ndarray, what: str = "label") -> None:
    """`labels` is an array of objects."""
    flat = labels.ravel().tolist()
    if any(map(is_missing, set(flat))):
        first = next(at for at, label in enumerate(flat) if is_missing(label))
        raise ValueError(
            f"{name} has a missing {what} ({flat[first]}) in row {_row(first, labels)}. Drop such rows first, or fill "
            "them in."
        )


def _row(position: int, labels: np.ndarray) -> int:
    return int(np.unravel_index(position, labels.shape or (1,))[0])


def indices(name: str, labels: np.ndarray, places: Mapping[str, int]) -> np.ndarray:
    """The index of each label, matched as text. `labels` is an array of objects."""
    refuse_missing(name, labels)
    flat = labels.ravel().tolist()
    found = {label: places.get(label_text(label)) for label in dict.fromkeys(flat)}
    for label, index in found.items():
        if index is None:
            raise ValueError(
                f"{name} has the unknown label {label!r} in row {_row(flat.index(label), labels)}. "
                + _advice(label_text(label), places)
            )
    return np.array([found[label] for label in flat], np.int64).reshape(labels.shape)


def loose(text: str) -> str:
    return "".join(text.split()).casefold()


def warn_of_near_twins(names: Sequence[str]) -> None:
    """For classes that were found in the data. Only a warning: "a" and "A" are two classes of letters."""
    first: dict[str, str] = {}
    for name in names:
        if (twin := first.setdefault(loose(name), name)) != name:
            warnings.warn(
                f"The labels {twin!r} and {name!r} differ only by case or spaces, and are counted as two classes. "
                "Clean the labels, or give class_names.",
                stacklevel=5,
            )
            return


def _advice(label: str, places: Mapping[str, int]) -> str:
    for known in places:
        if loose(known) == loose(label):
            return f"It differs from the class {known!r} only by case or spaces: clean the labels first."
    names = list(places)
    return f"The classes are {', '.join(map(repr, names[:20]))}{', ...' if len(names) > 20 else '.'}"


def by_index(name: str, value: Any, places: Mapping[str, int] | None) -> Any:
    """`value` with class names replaced by their indices. Numbers stay as they are."""
    if isinstance(value, Tensor):
        return value
    refuse_masked(name, value)
    with contextlib.suppress(TypeError, ValueError, RuntimeError):  # `to_tensor` will say what is wrong
        array = np.asarray(value)
        if array.dtype.kind in "OUT" and (array.ndim or isinstance(value, str)):
            value = np.asarray(value, object)  # from the start again, because NumPy turns a NaN among names into "nan"
    if not (isinstance(value, np.ndarray) and value.dtype == object) or isinstance(next(value.flat, 0), _NESTED):
        return value
    refuse_missing(name, value)
    if not any(isinstance(label, str) for label in value.flat):
        return value
    if places is None:
        raise TypeError(
            f"{name} holds names. Construct the metric with class_names, or give classes by index, not by name."
        )
    return indices(name, value, places)


_NESTED = (list, np.ndarray, Tensor, Mapping)
