"""Ids and the keys of groups: integers or strings. Strings never leave the host, and integers stay where they are."""

import bisect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._inputs import dataframes, labels
from torch_confmat._inputs.tensors import is_list_of_tensors, to_tensor

MAX_CHARACTERS = 1024
SAMPLE = "sample"  # the grouping in which each row is a group

Key = int | str
Keys = Tensor | np.ndarray  # an array is of int64, or else of objects


def column_of(grouping: str) -> str:
    return "ids" if grouping == SAMPLE else f"by {grouping}"


def is_key_column(name: str) -> bool:
    return name == "ids" or name.startswith("by ")


def key_columns(ids: Any, groups: Any, group_by: Iterable[str], rows: int) -> dict[str, Keys]:
    columns = {} if ids is None else {"ids": check_keys("ids", ids, rows)}
    wanted = [name for name in group_by if name != SAMPLE]
    if groups is not None:
        groups = dataframes.named_columns(groups) or ({wanted[0]: groups} if len(wanted) == 1 else None)
    for name in wanted:
        if groups is None or name not in groups:
            raise ValueError(
                f"This metric groups by {' and '.join(map(repr, wanted))}, but `groups` has no keys for "
                f"{name!r}. Pass groups={{{', '.join(f'{each!r}: ...' for each in wanted)}}}, a key for each row."
            )
        columns[column_of(name)] = check_keys("groups", groups[name], rows)
    return columns


def check_keys(name: str, given: Any, rows: int) -> Keys:
    """A copy, with one key for each row."""
    if type(given) is Tensor and given.dtype is torch.int64 and given.shape == (rows,):
        return given.numpy().copy() if given.is_cpu else given.clone()
    if type(given) is np.ndarray and given.dtype == np.int64 and given.shape == (rows,):
        return given.copy()
    noun = "id" if name == "ids" else "key"
    given = to_tensor(name, given) if is_list_of_tensors(given) else given
    keys: Keys
    if isinstance(given, Tensor) and not given.is_cpu:
        if given.is_floating_point():
            raise TypeError(f"On {given.device}, {name} must be integers, not {given.dtype}. Pass {name}.long().")
        keys = to_tensor(name, given).to(torch.int64, copy=True)
    else:
        keys = _on_host(name, noun, given)
    if keys.ndim == 0 and noun == "key":  # one group for the whole batch
        return keys.repeat(rows)
    if np.prod(keys.shape) != rows:
        raise ValueError(
            f"{name} has shape {tuple(keys.shape)}, but the batch has {rows} rows. Give one {noun} per row."
        )
    return keys.reshape(rows)


def _on_host(name: str, noun: str, given: Any) -> np.ndarray:
    if isinstance(given, Mapping | set | frozenset):
        raise TypeError(f"{name} must hold one {noun} for each row, in order, but is a {type(given).__name__}.")
    if isinstance(given, list | tuple | Iterator) or getattr(given, "dtype", None) is torch.uint64:
        array = objects(labels.listed(given, name))  # NumPy would round large integers, and spell small ones
    else:
        array = labels.as_array(name, given)
    if array.dtype.kind == "i" or (array.dtype.kind == "b" and noun == "key"):
        return array.astype(np.int64)
    items = array.ravel().tolist()
    if not set(map(type, items)) <= {int, str}:
        exact = 2 ** (np.finfo(array.dtype if array.dtype.kind == "f" else float).nmant + 1)
        items = [_key(name, noun, row, item, exact) for row, item in enumerate(items)]
    longest = max((len(item) for item in items if type(item) is str), default=0)
    if longest > MAX_CHARACTERS:
        raise ValueError(
            f"One of the {name} has {longest:,} characters, past the limit of {MAX_CHARACTERS:,}. Pass an index."
        )
    return tidy(objects(items)).reshape(array.shape)


def _key(name: str, noun: str, row: int, item: Any, exact: int) -> Key:
    """Reads one id or key. A float from `exact` on is refused, since rounding may have made it another row's."""
    key = labels.plain(item)
    if key is None:
        raise ValueError(f"{name} has a missing {noun} in row {row}. Drop such rows first, or fill them in.")
    rounded = isinstance(item, float) and abs(item) >= exact
    if rounded or not isinstance(key, int | str) or (isinstance(key, bool) and noun == "id"):
        raise TypeError(f"{name} must be integers or strings, but holds {item!r}. Convert them with int or str.")
    return key if isinstance(key, str) else int(key)


def objects(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def tidy(keys: np.ndarray) -> np.ndarray:
    """Converts keys to int64 if they all fit, so that equal keys have one form."""
    fits = keys.dtype == object and all(type(key) is int and -(2**63) <= key < 2**63 for key in keys)
    return keys.astype(np.int64) if fits else keys


def factorize(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in order, integers before strings, and the place of each key among them."""
    keys = tidy(keys)
    if keys.dtype != object:
        return np.unique(keys, return_inverse=True)
    items = keys.tolist()
    distinct = dict.fromkeys(items)
    ordered = [key for kind in (int, str) for key in sorted(key for key in distinct if type(key) is kind)]
    place = {key: index for index, key in enumerate(ordered)}
    return objects(ordered), np.fromiter(map(place.__getitem__, items), np.int64, len(items))


def among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of a few keys are among many known ones, which are in the order of `factorize`."""

    def order(key: Any) -> tuple[bool, Any]:
        return isinstance(key, str), key

    places = (bisect.bisect_left(known, order(key), key=order) for key in keys.tolist())
    return np.array([at < len(known) and known[at] == key for at, key in zip(places, keys, strict=True)], bool)
