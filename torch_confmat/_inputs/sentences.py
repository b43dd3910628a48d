"""Sentences of unequal length, as a padded and masked batch."""

from collections.abc import Sized
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_confmat._common.devices import send
from torch_confmat._inputs import labels
from torch_confmat._inputs.class_names import Classes
from torch_confmat._inputs.tensors import to_tensor


def are_ragged(target: Any) -> bool:
    if isinstance(target, Tensor) or not isinstance(target, Sized):
        return False
    rows = labels.listed(target, "target")
    return all(isinstance(row, Sized) and not isinstance(row, str) for row in rows) and len({*map(len, rows)}) > 1


def padded(preds: Any, target: Any, mask: Any, tags: Classes, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    lengths = [len(row) for row in labels.listed(target, "target")]

    def pad(name: str, given: Any) -> Tensor:
        rows = labels.listed(given, name)
        if len(rows) != len(lengths):
            raise ValueError(f"{name} has {len(rows)} sentences, but target has {len(lengths)}.")
        for at, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            if len(row) != length:
                raise ValueError(f"Sentence {at} has {len(row)} tokens in {name}, but {length} in target.")
        tokens = _tokens(name, [row for row in rows if len(row)], tags)
        return send(pad_sequence(list(tokens.split(lengths)), batch_first=True), device)

    real = send(torch.arange(max(lengths)) < torch.tensor(lengths)[:, None], device)
    if mask is not None:
        real &= pad("mask", mask) if are_ragged(mask) else send(to_tensor("mask", mask), device).reshape(len(real), -1)
    return pad("preds", preds), pad("target", target), real


def _tokens(name: str, rows: list[Any], tags: Classes) -> Tensor:
    if isinstance(rows[0], Tensor):
        return torch.cat(rows)
    array = labels.as_array(name, [token for row in rows for token in row])
    return to_tensor(name, tags.encode(labels.Column.of(name, array)) if array.dtype == object else array)
