"""The saved form of a result: versioned JSON, described in docs/saving.md."""

import json
import math
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from torch_confmat._counting.layout import FAULT_NAMES, Layout
from torch_confmat._counting.mistakes import MAX_MISTAKES, Kept
from torch_confmat._result.algebra import check_values
from torch_confmat._result.classes import check_names
from torch_confmat._statistics.counts import Counts
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.scores import Policy

FORMAT = "torch_confmat.ConfusionMatrix"
VERSION = 1
MAX_BYTES = 1 << 30


def write_atomically(path: str | os.PathLike[str], text: str) -> Path:
    """A reader, or a crash, finds the old file or the new one and never a part of either."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def dumps(record: Record) -> str:
    policy = record.policy
    document = {
        "format": FORMAT,
        "version": VERSION,
        "kind": record.layout.kind,
        "size": record.layout.size,
        "class_names": record.names,
        "weighted": record.weighted,
        "zero_division": None if math.isnan(policy.zero_division) else policy.zero_division,
        "beta": policy.beta,
        "ignored": policy.ignored,
        "excluded": policy.excluded,
        "invalid": record.invalid,
        "grouped": record.grouped,
        "keep_mistakes": record.keep_mistakes,
        "mistakes": [
            (kept.id, kept.cell, None if math.isinf(kept.margin) else kept.margin) for kept in record.mistakes
        ],
        "cells": record.counts.index.tolist(),
        "counts": record.counts.values.tolist(),
    }
    return json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n"


def save(record: Record, path: str | os.PathLike[str]) -> Path:
    text = dumps(record)
    _check_size(path, len(text))
    return write_atomically(path, text)


def _check_size(path: str | os.PathLike[str], size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} is {size / 2**30:,.1f} GiB, past the limit of 1 GiB for a saved result.")


def load(path: str | os.PathLike[str]) -> Record:
    _check_size(path, os.path.getsize(path))
    return loads(Path(path).read_bytes(), path)


def loads(text: str | bytes, path: str | os.PathLike[str]) -> Record:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not complete JSON: it is truncated, or ConfusionMatrix.save did not write it ({error})."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved result: it lacks the format marker that ConfusionMatrix.save writes.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than the {VERSION} that this release reads. Upgrade "
            "torch_confmat."
        )
    try:
        return _decode(document)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _expect(sound: Any, field: str) -> None:
    if not sound:
        raise ValueError(f"its {field!r} is missing or invalid.")


def _decode(document: dict[str, Any]) -> Record:
    def get(field: str, *types: type) -> Any:
        _expect(field in document and type(document[field]) in types, field)
        return document[field]

    def items(field: str, *types: type) -> list[Any]:
        _expect(set(map(type, get(field, list))) <= set(types), field)
        return document[field]

    null = type(None)
    _expect(get("version", int) == VERSION, "version")
    kind, size = get("kind", str), get("size", int)
    _expect(kind in ("multiclass", "binary", "multilabel"), "kind")
    _expect(size == 2 if kind == "binary" else size > 0, "size")
    layout = Layout(kind, size)
    names = None if get("class_names", list, null) is None else check_names(items("class_names", str), size, "size")

    index = np.array(items("cells", int), np.int64)
    _expect((np.diff(index, prepend=-1, append=layout.cells) > 0).all() and (index >= 0).all(), "cells")
    values = (
        np.array(items("counts", int, float), float) if get("weighted", bool) else np.array(items("counts", int), "i8")
    )
    _expect(len(values) == len(index) and values.all(), "counts")
    check_values(values)

    ignored, excluded = get("ignored", int, null), tuple(items("excluded", int))
    _expect(ignored is None or 0 <= ignored < size, "ignored")
    _expect(all(0 <= each < size for each in excluded), "excluded")
    zero_division = get("zero_division", int, float, null)
    policy = Policy(math.nan if zero_division is None else zero_division, get("beta", int, float), ignored, excluded)

    invalid = get("invalid", dict)
    _expect(all(name in FAULT_NAMES and type(n) is int and n > 0 for name, n in invalid.items()), "invalid")
    keep = get("keep_mistakes", int)
    _expect(len(items("mistakes", list)) <= keep <= MAX_MISTAKES, "keep_mistakes")
    mistakes = []
    for entry in document["mistakes"]:
        _expect(len(entry) == 3 and type(entry[0]) in (int, str) and type(entry[1]) is int, "mistakes")
        kept = Kept(entry[0], entry[1], math.inf if entry[2] is None else float(entry[2]))
        _expect(0 <= kept.cell < layout.cells and kept.margin >= 0, "mistakes")
        mistakes.append(kept)
    return Record(Counts(layout, index, values), names, policy, invalid, get("grouped", bool), keep, tuple(mistakes))
