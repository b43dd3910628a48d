"""A snapshot as named tensors: the form in a `state_dict`, a pickle and a gather. Described in docs/saving.md."""

import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.batch import Rules
from torch_confmat._counting.mistakes import Kept
from torch_confmat._metrics.state import Snapshot

VERSION = 1
KEYS = ("slots", "sums", "header")


class Share(NamedTuple):
    """Whose counts these are. Counts that are complete are rank 0 of 1."""

    rank: int = 0
    world: int = 1


def identity(rules: Rules, names: tuple[str, ...] | None) -> dict[str, Any]:
    """What two states must agree on for their sum to mean anything."""
    return {
        "kind": rules.layout.kind,
        "classes": rules.layout.size,
        "weighted": rules.weighted,
        "ignore_index": rules.ignore_index,
        "threshold": list(rules.thresholds),
        "class_names": None if names is None else zlib.crc32(json.dumps(names).encode()),
    }


def pack(snapshot: Snapshot, settings: dict[str, Any], share: Share) -> dict[str, Tensor]:
    header = {"version": VERSION, "settings": settings, "share": share}
    header |= {"grouped": snapshot.grouped, "mistakes": snapshot.mistakes}
    arrays = (snapshot.slots, snapshot.sums, np.frombuffer(json.dumps(header).encode(), np.uint8))
    return {key: torch.from_numpy(array.copy()) for key, array in zip(KEYS, arrays, strict=True)}


def unpack(tensors: Mapping[str, Any], settings: dict[str, Any], rules: Rules) -> tuple[Snapshot, Share]:
    try:
        slots, sums, raw = (tensors[key].cpu().numpy().copy() for key in KEYS)
        header = json.loads(raw.tobytes())
    except (KeyError, AttributeError, TypeError, ValueError):
        raise ValueError(f"This is not the state of a torch_confmat metric, which holds {', '.join(KEYS)}.") from None
    if header["version"] > VERSION:
        raise ValueError(f"These counts have format version {header['version']}. Upgrade torch_confmat to read them.")
    for name, ours in settings.items():
        theirs = header["settings"][name]
        if ours != theirs and not (name == "class_names" and None in (ours, theirs)):
            values = "" if name == "class_names" else f" ({theirs} there, {ours} here)"
            raise ValueError(f"These counts come from a metric that differs in {name}{values}. Construct both alike.")
    sound = slots.dtype == np.int64 and sums.dtype == rules.dtype and slots.ndim == 1 and slots.shape == sums.shape
    if not (sound and ((slots > 0) & (slots < rules.slots) & (sums > 0)).all()):
        raise ValueError("These counts are damaged: their shape, dtype or values do not fit the metric.")
    mistakes = tuple(Kept(*kept) for kept in header["mistakes"])
    return Snapshot(slots, sums, header["grouped"], mistakes), Share(*header["share"])
