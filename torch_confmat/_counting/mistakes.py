"""Keeps the k most confident mistakes, on the metric's device and in tensors of a fixed length."""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_confmat._counting.batch import Batch, Rules, at_least_float32
from torch_confmat._counting.inputs import send, to_tensor
from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._counting.stores import refuse_graph_capture

MAX_MISTAKES = 100_000
MAX_ID_CHARACTERS = 1024
_NO_MISTAKE = -1.0


class Kept(NamedTuple):
    id: int | str
    cell: int
    margin: float


class Ids(NamedTuple):
    """An integer id is its own key. A string travels as bytes of JSON, with its hash as the key."""

    keys: Tensor
    text: Tensor


def _key(identifier: int | str) -> int:
    if isinstance(identifier, int):
        return identifier
    digest = hashlib.blake2b(json.dumps(identifier).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def most_confident(mistakes: Iterable[Kept], k: int) -> tuple[Kept, ...]:
    """The order is total, so what is kept depends neither on the batch split nor on the number of ranks."""
    return tuple(sorted(mistakes, key=lambda kept: (-kept.margin, _key(kept.id), kept.cell))[:k])


def check_ids(ids: Any, batch: Batch) -> Ids:
    rows = len(batch.target)
    if batch.target.numel() != rows:
        raise ValueError(
            f"keep_mistakes needs one prediction per row, but target has shape {tuple(batch.target.shape)}. Flatten "
            "the batch and give each position an id, or leave keep_mistakes off."
        )
    if not batch.preds.is_floating_point():
        raise TypeError("keep_mistakes ranks mistakes by their scores, but preds holds labels. Pass the scores.")
    if ids is None:
        raise ValueError("keep_mistakes needs `ids`: an integer or a string for each row, such as its dataset index.")
    if isinstance(ids, Iterable) and not isinstance(ids, Tensor | str):
        ids = list(ids)
    if isinstance(ids, list) and all(isinstance(name, str | os.PathLike) for name in ids):
        keys, text = _encode([str(name) for name in ids])
    else:
        keys = to_tensor("ids", ids)
        if keys.is_floating_point() or keys.dtype == torch.bool:
            raise TypeError(f"ids must be integers or strings, but has dtype {keys.dtype}. Pass ids.long().")
        text = keys.new_zeros((keys.numel(), 0), dtype=torch.uint8)
    if keys.numel() != rows:
        raise ValueError(f"ids has shape {tuple(keys.shape)}, but the batch has {rows} rows. Give one id per row.")
    return Ids(send(keys.reshape(rows).long(), batch.target.device), send(text, batch.target.device))


def _encode(names: list[str]) -> tuple[Tensor, Tensor]:
    longest = max(map(len, names), default=0)
    if longest > MAX_ID_CHARACTERS:
        raise ValueError(f"An id has {longest:,} characters, past the limit of {MAX_ID_CHARACTERS:,}. Pass an index.")
    text = np.array([json.dumps(name).encode() for name in names], dtype=np.bytes_)
    keys = np.array([_key(name) for name in names], np.int64)
    return torch.from_numpy(keys), torch.from_numpy(text.view(np.uint8).reshape(len(names), text.itemsize))


class Keeper:
    def __init__(self, k: int) -> None:
        self.k = k
        self.clear()

    def clear(self) -> None:
        self._merged: tuple[Kept, ...] = ()
        self._columns: list[Tensor] = []  # margins, keys, cells, text

    def merge(self, mistakes: Iterable[Kept]) -> None:
        self._merged = most_confident((*self._merged, *mistakes), self.k)

    def offer(self, batch: Batch, rules: Rules, slots: Tensor, ids: Ids) -> None:
        refuse_graph_capture(slots.device, "keep_mistakes")
        cells = (slots - FIRST_CELL).clamp(min=0)  # what was not counted looks like a hit in the first cell
        actual, predicted = cells // rules.layout.side, cells % rules.layout.side
        scores = batch.preds.reshape(len(cells), -1)
        if rules.multiclass:
            pair = at_least_float32(scores.gather(1, torch.stack([predicted, actual], 1)))
            margins = pair[:, 0] - pair[:, 1]
        else:
            margins = (at_least_float32(scores[:, 0]) - rules.cuts_for(scores)).abs()
        margins = margins.float().abs()
        margins = margins.masked_fill(margins.isnan(), 0).masked_fill(actual == predicted, _NO_MISTAKE)

        columns = [margins, ids.keys, cells, ids.text]
        if self._columns:
            width = max(ids.text.shape[1], self._columns[3].shape[1])
            for held in (columns, self._columns):
                if held[3].shape[1] < width:
                    held[3] = pad(held[3], (0, width - held[3].shape[1]))
            columns = [torch.cat(both) for both in zip(self._columns, columns, strict=True)]
        order = columns[2].argsort(stable=True)
        for column in (columns[1], -columns[0]):
            order = order[column[order].argsort(stable=True)]
        self._columns = [column[order[: self.k]] for column in columns]

    def read(self) -> tuple[Kept, ...]:
        if not self._columns:
            return self._merged
        margins, keys, cells, texts = (column.cpu().numpy() for column in self._columns)
        fresh = (
            Kept(json.loads(text.tobytes().rstrip(b"\0")) if text.any() else int(key), int(cell), float(margin))
            for margin, key, cell, text in zip(margins, keys, cells, texts, strict=True)
            if margin != _NO_MISTAKE
        )
        return most_confident((*self._merged, *fresh), self.k)
