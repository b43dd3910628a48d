"""The saved form of a result: versioned JSON, described in docs/saving.md."""

import base64
import json
import math
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from torch_confmat._common.files import local_path, write_atomically
from torch_confmat._common.layout import FAULT_NAMES, Layout
from torch_confmat._inputs.class_names import Classes
from torch_confmat._migrations import multilabel_top1
from torch_confmat._migrations.plain_remarks import with_topics
from torch_confmat._result.outside_counts import check_values
from torch_confmat._scores.averaging import EMPTY_RULES, Policy
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.custom import OwnRow
from torch_confmat._scores.record import Asked, Record, Remark
from torch_confmat._tallies import tally_format
from torch_confmat._tallies.mistakes import MAX_MISTAKES

FORMAT = "torch_confmat.ConfusionMatrix"
MAX_BYTES = 1 << 30

# Each optional field, and what its absence means.
_OPTIONAL: dict[str, Any] = {
    "threshold": None,
    "scores": dict(Asked().scores),
    "average": Asked().average,
    "own_scores": {},
    "remarks": [],
    "remark_topics": [],
    "empty": "keep",
    "entities": False,
    "ignore_empty": False,
    "soft_targets": False,
    "made_by": "metric",
    "raw_scores": False,
}


def as_json(number: Any) -> float | str | None:
    """Converts a number for JSON: NaN to null, and an infinite one to text that `float` reads."""
    if number is None or math.isnan(number):
        return None
    return float(number) if math.isfinite(number) else "Infinity" if number > 0 else "-Infinity"


def _stored(record: Record, row: OwnRow) -> dict[str, Any]:
    """The counts are saved even if the user's function fails."""
    try:
        value = float(row.value(record.scorer, None))
    except (ValueError, TypeError) as error:
        if row.function is not None:
            warnings.warn(f"{error}. It is saved as NaN.", stacklevel=2)
        value = math.nan
    return {"value": as_json(value), "higher_is_better": row.higher_is_better}


def _own_row(key: str, stored: dict[str, Any], counts: Counts) -> OwnRow:
    value = math.nan if stored.get("value") is None else float(stored["value"])
    return OwnRow(key, None, value, counts, higher_is_better=bool(stored.get("higher_is_better")))


def document(record: Record) -> dict[str, Any]:
    policy, (fields, arrays) = (
        record.policy,
        tally_format.dump(record.parts, np.stack([record.counts.index, record.counts.values])),
    )
    optional = {
        "threshold": record.threshold,
        "scores": dict(record.asked.scores),
        "average": record.asked.average,
        "own_scores": {key: _stored(record, row) for key, row in record.asked.own},
        "remarks": [remark.text for remark in record.remarks],
        "remark_topics": [list(remark.topics) for remark in record.remarks],
        "empty": policy.empty,
        "entities": policy.entities,
        "ignore_empty": record.asked.ignore_empty,
        "soft_targets": record.asked.soft_targets,
        "made_by": record.asked.made_by,
        "raw_scores": record.asked.raw_scores,
    }
    return {
        "format": FORMAT,
        "version": fields["version"],
        "kind": record.layout.kind,
        "size": record.layout.size,
        "class_names": record.names,
        "weighted": record.weighted,
        "zero_division": None if math.isnan(policy.zero_division) else policy.zero_division,
        "beta": policy.beta,
        "ignored": policy.ignored,
        "excluded": policy.excluded,
        "invalid": record.invalid,
        "grouped": record.wide_rows,
        **fields,
        "cells": record.counts.index.tolist(),
        "counts": record.counts.values.tolist(),
        **{name: value for name, value in optional.items() if value != _OPTIONAL[name]},
        "arrays": base64.b64encode(arrays).decode(),
    }


def dumps(record: Record, **more: Any) -> str:
    return json.dumps(document(record) | more, allow_nan=False, separators=(",", ":")) + "\n"


def save(record: Record, path: str | os.PathLike[str], **more: Any) -> Path:
    text = dumps(record, **more)
    _check_size(path, len(text))
    return write_atomically(path, text)


def _check_size(path: str | os.PathLike[str], size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} is {size / 2**30:,.1f} GiB, past the limit of 1 GiB for a saved result.")


def load(path: str | os.PathLike[str]) -> Record:
    _check_size(path, local_path(path).stat().st_size)
    return loads(local_path(path).read_bytes(), path)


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
    if isinstance(version, int) and version > tally_format.VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than the {tally_format.VERSION} that this release reads. "
            "Upgrade torch_confmat."
        )
    try:
        return _decode(document)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _expect(sound: Any, field: str) -> None:
    if not sound:
        raise ValueError(f"its {field!r} is missing or invalid.")


def _decode(document: dict[str, Any]) -> Record:
    document = _OPTIONAL | document

    def get(field: str, *types: type) -> Any:
        _expect(field in document and type(document[field]) in types, field)
        return document[field]

    def items(field: str, *types: type) -> list[Any]:
        _expect(set(map(type, get(field, list))) <= set(types), field)
        return document[field]

    null = type(None)
    _expect(get("version", int) >= 1, "version")
    kind, size = get("kind", str), get("size", int)
    _expect(kind in ("multiclass", "binary", "multilabel"), "kind")
    _expect(size == 2 if kind == "binary" else size > 0, "size")
    layout = Layout(kind, size)
    names = None if get("class_names", list, null) is None else Classes.named(items("class_names", str), size).names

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
    _expect(get("empty", str) in EMPTY_RULES, "empty")
    rules = get("beta", int, float), ignored, excluded, document["empty"], get("entities", bool)
    policy = Policy(math.nan if zero_division is None else zero_division, *rules)

    invalid = get("invalid", dict)
    _expect(all(name in FAULT_NAMES and type(n) is int and n > 0 for name, n in invalid.items()), "invalid")
    keep = get("keep_mistakes", int)
    _expect(len(items("mistakes", list)) <= keep <= MAX_MISTAKES, "keep_mistakes")
    for entry in document["mistakes"]:
        _expect(len(entry) == 3 and type(entry[0]) in (int, str) and type(entry[1]) is int, "mistakes")
        _expect(0 <= entry[1] < layout.cells and (entry[2] is None or entry[2] >= 0), "mistakes")
    arrays = base64.b64decode(get("arrays", str)) if document["version"] > 1 else b""
    parts = tally_format.load(document, arrays, np.stack([index, values]), layout)

    threshold = None if get("threshold", list, null) is None else tuple(map(float, items("threshold", int, float)))
    raw_scores = get("raw_scores", bool)
    _expect(threshold is None or len(threshold) in (1, layout.matrices), "threshold")
    _expect(all(math.isfinite(each) if raw_scores else 0 <= each <= 1 for each in threshold or ()), "threshold")
    counts, texts, topics = Counts(layout, index, values), items("remarks", str), items("remark_topics", list)
    _expect(len(topics) in (0, len(texts)) and all(type(t) is str for each in topics for t in each), "remark_topics")
    remarks = tuple(map(Remark, texts, map(tuple, topics))) if topics else with_topics(texts)
    _expect(all(type(each) is dict for each in get("own_scores", dict).values()), "own_scores")
    own = tuple((key, _own_row(key, each, counts)) for key, each in document["own_scores"].items())
    asked = Asked(
        tuple(multilabel_top1.renamed(get("scores", dict), layout.kind).items()),
        get("average", str, null),
        own,
        get("ignore_empty", bool),
        get("soft_targets", bool),
        get("made_by", str),
        raw_scores,
    )
    record = Record(counts, names, policy, invalid, get("grouped", bool), parts, threshold, asked, remarks)
    record.asked_names()  # refuses any that is no score
    return record
