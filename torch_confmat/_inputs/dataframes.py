"""Tables and categorical columns of pandas, polars, pyarrow and the other libraries that narwhals knows."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np
from torch import Tensor

_NO_TABLE = (Tensor, np.ndarray, list, tuple, range, str, int, Mapping, type(None))


def columns_of(given: Any) -> dict[Any, np.ndarray] | None:
    """Each column under its head, or None if this is no table."""
    if isinstance(given, np.ndarray) and given.dtype.names:
        return {name: given[name] for name in given.dtype.names}
    if isinstance(given, _NO_TABLE):
        return None
    if type(given).__name__ == "RecordBatch":  # pyarrow's, which narwhals does not know
        return {name: given[name].to_numpy(zero_copy_only=False) for name in given.schema.names}

    table = narwhals.from_native(given, eager_only=True, pass_through=True)
    if not isinstance(table, narwhals.DataFrame):
        return None
    return {column.name: column.to_numpy() for column in table.iter_columns()}


def named_columns(given: Any) -> Mapping[Any, Any] | None:
    """Gives the columns of a mapping or a table by name, or None for anything else."""
    return given if isinstance(given, Mapping) else columns_of(given)


def ordered_categories(given: Any) -> list[Any]:
    """Empty unless this is a categorical column with an order."""
    if isinstance(given, _NO_TABLE):
        return []

    column = narwhals.from_native(given, series_only=True, pass_through=True)
    if not isinstance(column, narwhals.Series):
        return list(given.categories) if getattr(given, "ordered", False) else []  # a bare pandas.Categorical
    return column.cat.get_categories().to_list() if narwhals.is_ordered_categorical(column) else []


def index_of(table: Any) -> list[Any] | None:
    """The labels of the rows, in a library that has them."""

    frame = narwhals.from_native(table, eager_only=True, pass_through=True)
    index = narwhals.maybe_get_index(frame) if isinstance(frame, narwhals.DataFrame) else None
    return None if index is None else list(index)
