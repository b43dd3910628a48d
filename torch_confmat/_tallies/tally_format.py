"""Writes and reads tallies as JSON fields and bytes, for saved results and `state_dict`. See docs/saving.md."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_confmat._common.layout import Layout
from torch_confmat._inputs.ids import objects
from torch_confmat._migrations import tallies_2
from torch_confmat._tallies import TALLIES
from torch_confmat._tallies.base import Parts
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.samples import Samples
from torch_confmat._tallies.snapshot import curves_are_in_samples, with_scores_once

VERSION = 3
_ARRAY = "$array"


def dump(parts: Parts, counts: np.ndarray) -> tuple[dict[str, Any], bytes]:
    """Gives the JSON fields and the arrays' bytes. Kept mistakes are fields of their own."""
    arrays = bytearray()

    def flat(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: flat(value[name]) for name in sorted(value)}
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype == object:
            return {_ARRAY: value.tolist()}
        value, start = value.astype(value.dtype.newbyteorder("<"), copy=False), len(arrays)
        arrays.extend(value.tobytes())
        return {_ARRAY: value.nbytes, "start": start, "dtype": value.dtype.str, "shape": list(value.shape)}

    shared = [Curves] if curves_are_in_samples(parts) else []
    others = flat(
        {kind.name: None if kind in shared else part.dump() for kind, part in parts.items() if kind != Mistakes}
    )
    fields = {"version": VERSION, **parts.get(Mistakes, Mistakes(0)).dump(), "parts": others}
    return fields | {"checksum": _checksum(others, arrays, counts)}, bytes(arrays)


def load(fields: Mapping[str, Any], arrays: bytes, counts: np.ndarray, layout: Layout) -> Parts:
    def whole(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if _ARRAY not in value:
            return {name: whole(item) for name, item in value.items()}
        if "dtype" not in value:
            return objects(value[_ARRAY])
        dtype, span = np.dtype(value["dtype"]), slice(value["start"], value["start"] + value[_ARRAY])
        return np.frombuffer(memoryview(arrays)[span], dtype).astype(dtype.newbyteorder("=")).reshape(value["shape"])

    parts: dict[Any, Any] = {Mistakes: Mistakes.load(fields, layout)} if fields["keep_mistakes"] else {}
    if fields["version"] == 1:
        return parts
    if fields["version"] == 2:
        data = tallies_2.upgraded(whole(tallies_2.with_starts(fields, arrays)), counts)
    elif fields.get("checksum") == _checksum(fields.get("parts"), arrays, counts):
        data = whole(fields["parts"])
    else:
        raise ValueError("its counts and parts do not match their checksum.")
    kinds = {kind.name: kind for kind in TALLIES}
    if unknown := data.keys() - kinds.keys():
        raise ValueError(f"it holds {min(unknown)!r}, which this release does not know. Upgrade torch_confmat.")
    parts |= {kinds[name]: kinds[name].load(each, layout) for name, each in data.items() if each is not None}
    if Curves.name in data and Curves not in parts:
        parts[Curves] = Curves.of(parts[Samples].rows())
    return with_scores_once(parts)


def _checksum(parts: Any, arrays: bytes | bytearray, counts: np.ndarray) -> int:
    """Checksums the values alone, so that a file may be reformatted, or have its keys sorted."""
    start = zlib.crc32(counts.astype("<f8").tobytes(), zlib.crc32(json.dumps(parts, sort_keys=True).encode()))
    return zlib.crc32(arrays, start)
