"""A snapshot as named tensors: the form in a `state_dict`, a pickle and a gather. Described in docs/saving.md."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL, occupied
from torch_confmat._metric.settings import Settings
from torch_confmat._migrations import state_dict_1
from torch_confmat._tallies import TALLIES, tally_format
from torch_confmat._tallies.base import Additive
from torch_confmat._tallies.snapshot import STATE_KEYS, MixedShares, Share, Snapshot
from torch_confmat._tallies.top_k import TopKByClass

_HEADER_BYTES = 2048  # beside the settings


def pack(counted: Snapshot, settings: Settings, share: Share) -> dict[str, Tensor]:
    """Only the tallies that these settings keep are packed."""
    parts = {kind: part.narrowed(settings.request) for kind, part in counted.parts.items() if kind in settings.needs}
    fields, arrays = tally_format.dump(parts, _cells(*counted[:2]))
    header = fields | {"settings": settings.identity, "share": share, "grouped": counted.wide_rows, "own": True}
    blobs = [json.dumps(header).encode(), arrays] if fields["parts"] else [json.dumps(header).encode()]
    raw = [np.frombuffer(each, np.uint8) for each in blobs]
    return {key: torch.from_numpy(array.copy()) for key, array in zip(STATE_KEYS, (*counted[:2], *raw), strict=False)}


def of_fixed_size(tensors: dict[str, Tensor], settings: Settings) -> dict[str, Tensor]:
    """Pads the tensors to sizes that the data cannot change, if possible. Sharded checkpoints need that."""
    if settings.layout.sparse or not all(issubclass(kind, Additive) for kind in settings.needs):
        return tensors
    table = tensors["sums"].new_zeros(settings.counted_rules.slots).index_put_([tensors["slots"]], tensors["sums"])
    # A sharded checkpoint loads only into tensors of the sizes that it was saved from, so later keys add nothing.
    identity = {name: value for name, value in settings.identity.items() if name != TopKByClass.name}
    spaces = _HEADER_BYTES + len(json.dumps(identity)) - len(tensors["header"])
    header = torch.nn.functional.pad(tensors["header"], (0, spaces), value=ord(" "))
    return tensors | {"slots": tensors["slots"].new_zeros(()), "sums": table, "header": header}


def unpack(tensors: Mapping[str, Any], settings: Settings) -> tuple[Snapshot, Share]:
    try:
        slots, sums, raw = (tensors[key].cpu().numpy().copy() for key in STATE_KEYS[:3])
        header = json.loads(raw.tobytes())
    except (KeyError, AttributeError, TypeError, ValueError):
        raise ValueError(
            "This is not the state of a torch_confmat metric, which holds slots, sums and header."
        ) from None
    if slots.ndim == 0 and sums.ndim == 1:  # the whole table
        slots, sums = occupied(sums)
    if header["version"] > tally_format.VERSION:
        raise ValueError(f"These counts have format version {header['version']}. Upgrade torch_confmat to read them.")
    _check_alike(settings.identity, header["settings"], empty=len(slots) == 0)
    rules = settings.counted_rules
    sound = slots.dtype == np.int64 and sums.dtype == rules.dtype and slots.ndim == 1 and slots.shape == sums.shape
    if not (sound and ((slots > 0) & (slots < rules.slots) & (sums > 0)).all()):
        raise ValueError("These counts are damaged: their shape, dtype or values do not fit the metric.")
    if "keep_mistakes" not in header:
        header["keep_mistakes"] = state_dict_1.keep_mistakes(slots, sums, len(header["mistakes"]), settings)
    try:
        arrays = tensors["arrays"].cpu().numpy().tobytes() if "arrays" in tensors else b""
        parts = tally_format.load(header, arrays, _cells(slots, sums), settings.layout)
    except ValueError as error:
        if Share(*header["share"]).world > 1:
            raise MixedShares("The loaded counts are pieces of several ranks' shares, and are left out.") from None
        raise ValueError(f"These counts are damaged: {error}") from None
    theirs, ours = header["settings"], settings.identity
    alike = {kind: part for kind, part in parts.items() if kind.serves(theirs.get(kind.name), ours[kind.name])}
    return Snapshot(slots, sums, header["grouped"], alike), Share(*header["share"])


def _cells(slots: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return np.stack([slots, sums])[:, slots >= FIRST_CELL]


def _check_alike(ours: Mapping[str, Any], theirs: Mapping[str, Any], empty: bool) -> None:
    kinds = {kind.name: kind for kind in TALLIES}
    for name, value in ours.items():
        other = theirs.get(name)
        if value == other or (name == "class_names" and None in (value, other)):
            continue
        if name not in kinds:
            values = "" if name == "class_names" else f" ({other} there, {value} here)"
            raise ValueError(f"These counts come from a metric that differs in {name}{values}. Construct both alike.")
        if value is not None and not empty and not kinds[name].serves(other, value):
            raise ValueError(
                f"These counts come from a metric that differs in its {kinds[name].called} ({other or 'none'} "
                f"there, {value} here). Construct both with {kinds[name].asked_by}."
            )
