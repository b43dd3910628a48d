"""Counts that were made elsewhere: an array, a sparse tensor, or a table with labels of its own."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torch_confmat._counting.arrays import to_tensor
from torch_confmat._counting.labels import indices, label_text, loose, refuse_missing
from torch_confmat._counting.layout import Layout, occupied
from torch_confmat._result.classes import ClassNames, check_names
from torch_confmat._statistics.counts import Counts

if TYPE_CHECKING:
    from pandas import DataFrame

_TOTALS = ("all", "total", "totals", "sum")


def read_table(table: "DataFrame", class_names: ClassNames | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """A square matrix and its names. A crosstab lacks the classes that never came up, and may end in totals."""
    values, (rows, columns) = to_tensor("counts", table).numpy(), (np.asarray(axis, object) for axis in table.axes)
    if _ends_in_totals(values) and str(rows[-1]).lower() == str(columns[-1]).lower() in _TOTALS:
        values, rows, columns = values[:-1, :-1], rows[:-1], columns[:-1]
    refuse_missing("counts", np.append(rows, columns))
    if [*map(str, rows)] == [*map(str, columns)]:
        own = check_names(rows, None, "") or ()
        rows = columns = np.array(own, object)
    else:
        labels = sorted({*rows, *columns}, key=lambda label: (isinstance(label, str), label))
        own = tuple(dict.fromkeys(map(label_text, labels)))
    names = known = check_names(class_names, None, "") or own
    if not {*own} <= {*names} and all(label.isdecimal() and int(label) < len(names) for label in own):
        known = tuple(map(str, range(len(names))))
    elif rows is columns and len(own) == len(names) and not {*map(loose, own)} & {*map(loose, names)}:
        known = own
        warnings.warn(
            f"class_names renames the table's own labels by position, {own[0]!r} as {names[0]!r}.", stacklevel=3
        )
    elif class_names is None and len(own) == len(rows) + len(columns) > 2:
        raise ValueError(
            "The rows and columns of counts share no label. Give both the same labels, or pass .to_numpy()."
        )
    places = {name: index for index, name in enumerate(known)}
    square = np.zeros((len(names), len(names)), values.dtype)
    np.add.at(square, np.ix_(indices("counts", rows, places), indices("counts.T", columns, places)), values)
    return square, names


def _ends_in_totals(values: np.ndarray) -> bool:
    return (
        values.ndim == 2
        and min(values.shape) > 1
        and values[-1, -1] > 0
        and np.allclose(values[:, :-1].sum(1), values[:, -1], atol=0)
        and np.allclose(values[:-1].sum(0), values[-1], atol=0)
    )


def read_counts(given: Any) -> Counts:
    if isinstance(given, torch.Tensor) and given.layout is not torch.strided:
        sparse = given.detach().cpu().to_sparse_coo().coalesce()
        layout = _layout(tuple(sparse.shape))
        index, values = np.ravel_multi_index(sparse.indices().numpy(), layout.shape), _widen(sparse.values())
        index, values = index[values != 0], values[values != 0]
    else:
        dense = to_tensor("counts", given).cpu()
        layout = _layout(tuple(dense.shape))
        if layout.size > 2 and _ends_in_totals(_widen(dense)):
            warnings.warn("The last row and column of counts equal the totals. If they are, drop them.", stacklevel=3)
        index, values = occupied(_widen(dense).ravel())
    check_values(values)
    whole = values.dtype.kind == "f" and (values == np.floor(values)).all() and values.sum() < 2**53
    return Counts(layout, index, values.astype(np.int64) if whole else values)


def _widen(values: torch.Tensor) -> np.ndarray:
    return (values.double() if values.is_floating_point() else values.long()).numpy()


def _layout(shape: tuple[int, ...]) -> Layout:
    if len(shape) == 2 and shape[0] == shape[1] > 0:
        return Layout("multiclass", shape[0])
    if shape[1:] == (2, 2) and shape[0] > 0:
        return Layout("multilabel", shape[0])
    raise ValueError(f"counts must be square, or (labels, 2, 2) for multilabel, but has shape {shape}.")


def check_values(values: np.ndarray) -> None:
    bad = values[~(np.isfinite(values) & (values >= 0))]
    if len(bad):
        raise ValueError(f"counts must be finite and not negative, but holds {bad[0]}.")
    if values.sum(dtype=np.float64) >= (1e300 if values.dtype.kind == "f" else 2.0**63):
        raise ValueError("The total of the counts is too large to score. Scale them down, as floats.")
