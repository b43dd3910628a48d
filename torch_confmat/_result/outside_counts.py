"""Counts that were made elsewhere: an array, a sparse tensor, or a table with labels of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torch_confmat._common.layout import Layout, occupied
from torch_confmat._inputs.class_names import Classes, ClassNames, listing, loose, whole_number
from torch_confmat._inputs.labels import Column, plain
from torch_confmat._inputs.tensors import to_tensor
from torch_confmat._scores.cells import Counts

_TOTALS = ("all", "total", "totals", "sum")


def read_table(
    table: Mapping[Any, np.ndarray], index: list[Any] | None, class_names: ClassNames | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """A square matrix and its names. A crosstab lacks the classes that never came up, and may end in totals."""
    heads, columns = list(table), list(table.values())
    unlabelled = index is None or index == list(range(len(index)))
    numbers = [whole_number(head) is not None for head in heads]
    # A pivot, or a crosstab that was saved and read, has its rows' labels in its first column.
    first_is_labels = columns[0].dtype.kind in "OU" or (len(heads) > 1 and all(numbers[1:]) and not numbers[0])
    if unlabelled and (first_is_labels or (index is None and len(columns) > len(columns[0]))):
        index, heads, columns = columns[0].tolist(), heads[1:], [np.nan_to_num(each) for each in columns[1:]]
    values, index = to_tensor("counts", np.stack(columns, 1)).numpy(), heads if index is None else index
    if _ends_in_totals(values) and str(index[-1]).lower() == str(heads[-1]).lower() in _TOTALS:
        values, index, heads = values[:-1, :-1], index[:-1], heads[:-1]
    sides = [
        Column(name, [*map(plain, each)], np.arange(len(each)))
        for name, each in (("counts", index), ("counts.T", heads))
    ]
    alike = [*map(str, index)] == [*map(str, heads)]
    own = Classes.named(index) if alike else Classes.discover(*(side.labels for side in sides))
    classes = known = own if class_names is None else Classes.named(class_names)
    if None in classes.places_of(own) and None not in Classes(classes.size).places_of(own):
        known = Classes(classes.size)
    elif alike and own.size == classes.size and not {*map(loose, own.all_names)} & {*map(loose, classes.all_names)}:
        raise ValueError(
            f"counts has labels of its own, {listing(own.all_names)}, and class_names has none of them. To rename them "
            "by position, pass counts.to_numpy()."
        )
    elif class_names is None and own.size == len(index) + len(heads) > 2:
        raise ValueError(
            "The rows and columns of counts share no label. Give both the same labels, or pass .to_numpy()."
        )
    square = np.zeros((classes.size, classes.size), values.dtype)
    np.add.at(square, np.ix_(*map(known.encode, sides)), values)
    return square, classes.all_names


def _ends_in_totals(values: np.ndarray) -> bool:
    return (
        values.ndim == 2
        and min(values.shape) > 1
        and values[-1, -1] > 0
        and np.allclose(values[:, :-1].sum(1), values[:, -1], atol=0)
        and np.allclose(values[:-1].sum(0), values[-1], atol=0)
    )


def _is_past_chance(values: np.ndarray) -> bool:
    """Whether so many sums could hardly fit by chance. Those of a few rows, or of a collapsed model, can."""
    totals = np.concatenate([values[-1, :-1], values[:-1, -1]])
    return bool(np.log1p(4 * np.pi * totals).sum() / 2 >= 9) or bool((values != np.floor(values)).any())


def read_counts(given: Any, names_given: bool) -> Counts:
    if isinstance(given, torch.Tensor) and given.layout is not torch.strided:
        sparse = given.detach().cpu().to_sparse_coo().coalesce()
        layout = _layout(tuple(sparse.shape))
        index, values = np.ravel_multi_index(sparse.indices().numpy(), layout.shape), _widen(sparse.values())
        index, values = index[values != 0], values[values != 0]
    else:
        dense = to_tensor("counts", given).cpu()
        layout = _layout(tuple(dense.shape))
        if layout.size > 2 and not names_given and _ends_in_totals(wide := _widen(dense)) and _is_past_chance(wide):
            raise ValueError(
                "The last row and column of counts equal the totals of the others. Drop them, or if they are a class, "
                f"give {layout.size} class_names."
            )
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
