"""The run's page as 193c3c9 wrote it, when it was the only copy of the history."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from torch_confmat._common.layout import Layout, coalesce
from torch_confmat._run_folder.evaluations import Evaluation
from torch_confmat._scores.averaging import Policy
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.record import Record, Remark
from torch_confmat._tallies.mistakes import Entry, Mistakes

STRETCH = "released"
_DATA = re.compile(r"""<script[^>]*\bid=["']?frames\b[^>]*>(.*?)</script""", re.DOTALL)
_CARRIED = ("Left out as invalid", "The heat map", "The page lists")


def read(path: Path) -> list[tuple[Evaluation, Record]]:
    """Nothing, if it is some other page or is cut short."""
    found = _DATA.search(path.read_text(encoding="utf-8", errors="replace"))
    try:
        frames = [frame for frame in json.loads(found[1]) if "step" in frame] if found else []
    except ValueError:
        return []
    records = [_record(frame) if "names" in frame else None for frame in frames]
    like = next(filter(None, records), None)
    if like is None:
        return []
    nothing = np.empty(0, np.int64)
    lost = Record(
        Counts(like.layout, nothing, nothing),
        like.names,
    ).remarking("Only this epoch's scores were kept.")
    return [(_evaluation(frame), record or lost) for frame, record in zip(frames, records, strict=True)]


def _evaluation(frame: dict[str, Any]) -> Evaluation:
    series, epoch = frame["series"], int(frame["label"].split()[1].rstrip(","))
    judge = ("f1", True) if series.startswith("val") else None
    training = not series.startswith("test")
    return Evaluation(series, epoch, frame["step"], STRETCH, training, frame["scores"], judge, "names" in frame)


def _record(frame: dict[str, Any]) -> Record:
    names, kind, notes = list(frame["names"]), frame["kind"], frame["notes"]
    dtype = np.float64 if "total weight" in frame["description"] else np.int64
    index, values = np.cumsum(frame["gaps"], dtype=np.int64), np.array(frame["counts"], dtype)
    ignored = next((at for at, name in enumerate(names) if f"Ignored as a target: {name}." in notes), None)
    left_out = next((f", {note.partition(': ')[2][:-1]}, " for note in notes if note.startswith("Counted, but")), "")
    excluded = [0] if kind == "binary" else [at for at, name in enumerate(names) if f", {name}, " in left_out]
    size = len(names)
    if kind == "multiclass" and any(note.startswith("The heat map") for note in notes):
        # The page held only some cells. One more class takes the rest, so that each class keeps its scores.
        (rows, columns), each = np.divmod(index, size), np.arange(size)
        sides = (rows, frame["rowTotals"]), (columns, frame["columnTotals"])
        rests = [(totals - np.bincount(side, values, size)).clip(min=0).astype(dtype) for side, totals in sides]
        cells = [rows * (size + 1) + columns, each * (size + 1) + size, size * (size + 1) + each]
        index, values = coalesce(np.concatenate(cells), np.concatenate([values, *rests]))
        names, excluded, size = [*names, "(not on the page)"], [*excluded, size], size + 1
    zeros = [frame["classScores"][name][at] for name, places in frame["undefined"].items() for at in places]
    policy = Policy(math.nan if zeros and zeros[0] is None else zeros[0] if zeros else 0, 1, ignored, tuple(excluded))

    parts: dict[Any, Any] = {}
    if frame["mistakes"] is not None:
        entries = [
            Entry(_id(key), _place(row, size) * size + _place(column, size), float(margin))
            for key, _, _, margin, row, column in frame["mistakes"]
        ]
        parts[Mistakes] = Mistakes(max(1, len(entries)), tuple(entries))
    wide_rows, remarks = (
        "positions" in frame["description"],
        tuple(Remark(note) for note in notes if note.startswith(_CARRIED)),
    )
    return Record(
        Counts(Layout(kind, size), index, values), tuple(names), policy, {}, wide_rows, parts, remarks=remarks
    )


def _id(text: str) -> int | str:
    """The page held every id as text."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]*", text) else text


def _place(place: int | None, size: int) -> int:
    return size - 1 if place is None else place
