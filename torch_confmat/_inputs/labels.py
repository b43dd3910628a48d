"""Labels, ids and the keys of groups as people hold them, read as plain integers and strings."""

import datetime
import enum
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torch_confmat._inputs.tensors import refuse_masked, to_tensor


def integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, but is {value!r}.")
    return operator.index(value)


def several(given: Any, name: str) -> list[Any] | None:
    """The items of any container, or None for a single value."""
    for method in ("tolist", "to_pylist"):  # arrays, and pyarrow's
        given = getattr(given, method)() if hasattr(given, method) else given
    if isinstance(given, Mapping):
        raise TypeError(f"{name} must be one name or a list of them, but is a mapping.")
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else None


def listed(given: Any, name: str) -> list[Any]:
    items = several(given, name)
    return [given] if items is None else items


def is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA will not say
        return True


def plain(label: Any) -> Any:
    """An int, a bool or a str; None if it is missing. Fractions and containers stay as they are, to be refused."""
    if isinstance(label, np.datetime64):
        label = label.astype("datetime64[us]")
    label = label.tolist() if isinstance(label, np.generic | np.ndarray | Tensor) else label
    if isinstance(label, list) and len(label) == 1:
        return plain(label[0])
    if isinstance(label, enum.Enum):
        return label.value if isinstance(label, int | str) else label.name
    if is_missing(label):
        return None
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, numbers.Number):  # a column of integers turns to floats once it has held a missing value
        return int(label) if not isinstance(label, bool) and label % 1 == 0 else label  # type: ignore[call-overload, operator]
    if isinstance(label, datetime.datetime) and label.time() == datetime.time() and label.tzinfo is None:
        return str(label.date())
    return label if isinstance(label, list | tuple | Mapping) else str(label)


def as_array(name: str, given: Any) -> np.ndarray:
    """Converts to a NumPy array: numbers as they are, and anything else as objects."""
    refuse_masked(name, given)
    if isinstance(given, Tensor):
        given = to_tensor(name, given).cpu()
        return (given.double() if given.itemsize < 4 and given.is_floating_point() else given).numpy()
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError):
        return to_tensor(name, given).cpu().numpy()  # a list of tensors, or else this says what is wrong
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "M":
        return array.astype("datetime64[us]").astype(object)
    array = np.asarray(given, object)  # from the start again, because NumPy turns a NaN among names into "nan"
    if array.size and isinstance(array.flat[0], list | np.ndarray | Tensor | Mapping):  # a column of rows
        return to_tensor(name, array if array.ndim else given).numpy()
    return array


class Column(NamedTuple):
    """The distinct labels of a column, and for each position which of them it holds."""

    name: str
    labels: list[Any]
    codes: np.ndarray

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> "Column":
        if values.dtype != object:
            distinct, codes = np.unique(values, return_inverse=True)
            return cls(name, [*map(plain, distinct.tolist())], codes.reshape(values.shape))
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(label, len(places)) for label in values.ravel().tolist()], np.int64)
        return cls(name, [*map(plain, places)], codes.reshape(values.shape))

    @property
    def has_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)

    def only(self, positions: np.ndarray) -> "Column":
        used, codes = np.unique(self.codes[positions], return_inverse=True)
        return Column(self.name, [self.labels[code] for code in used.tolist()], codes)

    def row_of(self, label: Any) -> int:
        first = (self.codes == self.labels.index(label)).argmax()
        return int(np.unravel_index(first, self.codes.shape or (1,))[0])

    def refuse_missing(self, advice: str = "") -> None:
        if None in self.labels:
            raise ValueError(
                f"{self.name} has a missing label in row {self.row_of(None)}. Drop such rows, or fill them in.{advice}"
            )
