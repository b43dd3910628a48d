"""The parts of a saved result or a `state_dict` of version 2, as fd66fb7 wrote them."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

# Its arrays follow each other in the order of the JSON, and its checksum is of that text. A tool may have sorted the
# keys since, so this is the order that was written: by name, but for the fields of these.
_FIELDS: dict[tuple[str, ...], tuple[str, ...]] = {
    ("curves",): ("columns", "multiclass", "from_logits", "scores", "actual", "weights", "occupied", "sums"),
    ("samples",): ("columns", "wrong_margins", "from_logits", "top_k"),
}
_OF_A_GROUPING = ("keys", "index", "values", "cells", "numbered")
_OF_AN_ARRAY = ("$array", "dtype", "shape")


def _as_written(value: Any, path: tuple[str, ...] = ()) -> Any:
    if not isinstance(value, dict):
        return value
    order = _OF_A_GROUPING if len(path) == 2 and path[0] == "groups" else _FIELDS.get(path, sorted(value))
    order = _OF_AN_ARRAY if "$array" in value else order
    return {name: _as_written(value[name], (*path, name)) for name in order if name in value}


def with_starts(fields: Mapping[str, Any], arrays: bytes) -> dict[str, Any]:
    """The checked parts, where each array says at which byte it starts."""
    parts, start = _as_written(fields.get("parts")), 0
    if fields.get("checksum") != zlib.crc32(arrays, zlib.crc32(json.dumps(parts).encode())):
        raise ValueError("its parts do not match their checksum.")

    def visit(value: dict[str, Any]) -> None:
        nonlocal start
        if "$array" in value and "dtype" in value:
            value["start"], start = start, start + value["$array"]
        for item in value.values():
            if isinstance(item, dict):
                visit(item)

    visit(parts)
    return parts


def upgraded(parts: dict[str, Any], counts: np.ndarray | None = None) -> dict[str, Any]:
    """Converts the tallies to version 3.

    Its checksum left the counts out, so `counts`, a row of cells and one of values, are held against the parts.
    """
    for name in parts.keys() & {"ranks", "exact_match", "span_errors", "calibration"}:
        [sums] = parts[name].values()
        parts[name] = {"sums": sums.ravel()}
    for grouping in parts.get("groups", {}).values():
        index, values, size = (grouping.pop(name) for name in ("index", "values", "cells"))
        grouping["sums"] = {"counts": {"index_": index, "values": values, "size": size}}
    columns = parts.get("samples", {}).get("columns", {})
    if "ranks" in columns:
        columns["rivals"] = columns.pop("ranks")
    if counts is not None and not all(np.isclose(each, counts[1].sum(), 1e-9, 0) for each in _totals(parts)):
        raise ValueError("its counts do not add up to what its parts hold.")
    return parts


def _totals(parts: Mapping[str, Any]) -> list[float]:
    """Gives how much was counted, according to each tally."""
    totals = [each["sums"]["counts"]["values"].sum() for each in parts.get("groups", {}).values()]
    if "ranks" in parts:
        totals.append(parts["ranks"]["sums"].sum())
    if "calibration" in parts:
        totals.append(parts["calibration"]["sums"].reshape(-1, 4)[:, :2].sum())
    if "samples" in parts:
        columns = parts["samples"]["columns"]
        totals.append(((columns["cells"] >= 0) * columns.get("weights", 1)).sum())
    if (curves := parts.get("curves", {})).get("actual") is not None:
        totals.append(((curves["actual"] >= 0) * (1 if curves["weights"] is None else curves["weights"])).sum())
    return totals
