"""Everything that has been counted, on the host, with the one way to add two such and to write their parts."""

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._counting.layout import coalesce
from torch_confmat._tallies import TALLIES
from torch_confmat._tallies.keys import objects
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.protocol import Part

Parts = Mapping[str, Part]
_ARRAY = "$array"


class Snapshot(NamedTuple):
    """The occupied slots in order, faults included, and their sums."""

    slots: np.ndarray
    sums: np.ndarray
    grouped: bool  # whether a row has held several positions
    parts: Parts

    def merge(self, other: "Snapshot") -> "Snapshot":
        """A part that one side lacks would cover only some of the samples, so it goes, unless that side is empty."""
        slots, sums = coalesce(np.concatenate([self.slots, other.slots]), np.concatenate([self.sums, other.sums]))
        parts = {name: part.merge(other.parts[name]) for name, part in self.parts.items() if name in other.parts}
        if not (len(self.slots) and len(other.slots)):
            parts = {**(other if len(other.slots) else self).parts, **parts}
        return Snapshot(slots, sums, self.grouped or other.grouped, parts)


def total(snapshots: Sequence[Snapshot]) -> Snapshot:
    """By halves, so that each takes part in few merges."""
    half = len(snapshots) // 2
    return total(snapshots[:half]).merge(total(snapshots[half:])) if half else snapshots[0]


def dump(parts: Parts) -> tuple[dict[str, Any], bytes]:
    """Fields for a JSON document, and the bytes of the arrays that they point to.

    Kept mistakes are fields of their own, as in version 1 of both formats. Any other part makes it version 2.
    """
    chunks: list[bytes] = []

    def flat(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: flat(item) for name, item in value.items()}
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype == object:
            return {_ARRAY: value.tolist()}
        chunks.append(value.astype(dtype := value.dtype.newbyteorder("<"), copy=False).tobytes())
        return {_ARRAY: len(chunks[-1]), "dtype": dtype.str, "shape": list(value.shape)}

    fields = {"version": 1, **parts.get("mistakes", Mistakes(0)).dump()}
    others = {name: flat(part.dump()) for name, part in sorted(parts.items()) if name != "mistakes"}
    arrays = b"".join(chunks)
    if others:
        fields |= {"version": 2, "parts": others, "checksum": _checksum(others, arrays)}
    return fields, arrays


def load(fields: Mapping[str, Any], arrays: bytes) -> dict[str, Part]:
    parts: dict[str, Part] = {"mistakes": Mistakes.load(fields)} if fields["keep_mistakes"] else {}
    if fields["version"] == 1:
        return parts
    if fields.get("checksum") != _checksum(fields.get("parts"), arrays):
        raise ValueError("its parts do not match their checksum.")
    offset = 0

    def whole(value: Any) -> Any:
        nonlocal offset
        if not isinstance(value, dict):
            return value
        if _ARRAY not in value:
            return {name: whole(item) for name, item in value.items()}
        if "dtype" not in value:
            return objects(value[_ARRAY])
        dtype, start, offset = np.dtype(value["dtype"]), offset, offset + value[_ARRAY]
        return (
            np.frombuffer(memoryview(arrays)[start:offset], dtype)
            .astype(dtype.newbyteorder("="))
            .reshape(value["shape"])
        )

    for name, data in fields["parts"].items():
        if name not in TALLIES:
            raise ValueError(f"it holds {name!r}, which this release does not know. Upgrade torch_confmat.")
        parts[name] = TALLIES[name].part.load(whole(data))
    return parts


def _checksum(parts: Any, arrays: bytes) -> int:
    return zlib.crc32(arrays, zlib.crc32(json.dumps(parts).encode()))
