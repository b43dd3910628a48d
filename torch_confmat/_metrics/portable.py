"""A snapshot as named tensors: the form in a `state_dict`, a pickle and a gather. Described in docs/saving.md."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._metrics.settings import Settings
from torch_confmat._tallies import TALLIES, snapshot
from torch_confmat._tallies.snapshot import Snapshot

VERSION = 2
KEYS = ("slots", "sums", "header", "arrays")  # version 1 has the first three


class Share(NamedTuple):
    """Whose counts these are. Counts that are complete are rank 0 of 1."""

    rank: int = 0
    world: int = 1


def pack(counted: Snapshot, settings: Settings, share: Share) -> dict[str, Tensor]:
    fields, arrays = snapshot.dump(counted.parts)
    header = fields | {"settings": settings.identity, "share": share, "grouped": counted.grouped}
    raw = [np.frombuffer(each, np.uint8) for each in (json.dumps(header).encode(), arrays)[: fields["version"]]]
    return {key: torch.from_numpy(array.copy()) for key, array in zip(KEYS, (*counted[:2], *raw), strict=False)}


def unpack(tensors: Mapping[str, Any], settings: Settings) -> tuple[Snapshot, Share]:
    try:
        slots, sums, raw = (tensors[key].cpu().numpy().copy() for key in KEYS[:3])
        header = json.loads(raw.tobytes())
    except (KeyError, AttributeError, TypeError, ValueError):
        raise ValueError(
            "This is not the state of a torch_confmat metric, which holds slots, sums and header."
        ) from None
    if header["version"] > VERSION:
        raise ValueError(f"These counts have format version {header['version']}. Upgrade torch_confmat to read them.")
    _check_alike(settings.identity, header["settings"], empty=len(slots) == 0)
    rules = settings.counted_rules
    sound = slots.dtype == np.int64 and sums.dtype == rules.dtype and slots.ndim == 1 and slots.shape == sums.shape
    if not (sound and ((slots > 0) & (slots < rules.slots) & (sums > 0)).all()):
        raise ValueError("These counts are damaged: their shape, dtype or values do not fit the metric.")
    if "keep_mistakes" not in header:
        header["keep_mistakes"] = _length_of_old_list(slots, sums, len(header["mistakes"]), settings)
    try:
        parts = snapshot.load(header, tensors["arrays"].cpu().numpy().tobytes() if "arrays" in tensors else b"")
    except ValueError as error:
        raise ValueError(f"These counts are damaged: {error}") from None
    alike = {name: part for name, part in parts.items() if header["settings"].get(name) == settings.identity[name]}
    return Snapshot(slots, sums, header["grouped"], alike), Share(*header["share"])


def _check_alike(ours: Mapping[str, Any], theirs: Mapping[str, Any], empty: bool) -> None:
    for name, value in ours.items():
        other = theirs.get(name)
        if value == other or (name == "class_names" and None in (value, other)):
            continue
        if name not in TALLIES:
            values = "" if name == "class_names" else f" ({other} there, {value} here)"
            raise ValueError(f"These counts come from a metric that differs in {name}{values}. Construct both alike.")
        if value is not None and not empty:
            raise ValueError(
                f"These counts come from a metric that differs in its {name.replace('_', ' ')} ({other or 'none'} "
                f"there, {value} here). Construct both with {TALLIES[name].asked_by}."
            )


def _length_of_old_list(slots: np.ndarray, sums: np.ndarray, listed: int, settings: Settings) -> int:
    """The first release did not store `keep_mistakes`. A list that lacks some of the errors was full."""
    cells = slots - FIRST_CELL
    errors = sums[(cells >= 0) & (cells % (settings.layout.side + 1) != 0)]
    whole = listed >= (len(errors) if settings.weighted else errors.sum())
    return max(listed, settings.keep_mistakes) if whole else listed
