"""The data of a page's curves, and of the slider that moves its threshold."""

import contextlib
from typing import Any

import numpy as np

from torch_confmat._statistics import curves, ranking
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.scorer import pooled_levels
from torch_confmat._statistics.thresholds import Ladder
from torch_confmat._tallies.curves import Curves
from torch_confmat._tallies.rows import NotKept
from torch_confmat._views.page.numbers import amounts, figures

MAX_OWN_CURVES = 50
_POINTS = 200
_LADDER_ENTRIES = 40_000


def data(record: Record, place: np.ndarray) -> dict[str, Any]:
    found: dict[str, Any] = {"curves": None, "ladder": None, "calibration": None}
    if record.total == 0:
        return found
    with contextlib.suppress(NotKept):
        found["calibration"] = [figures(each) for each in curves.curve(record.scorer, "calibration", None)]
    if Curves in record.parts:
        own = [] if record.layout.kind == "binary" else record.worst_classes(MAX_OWN_CURVES).tolist()
        found["curves"] = {"all": _curves(record, None, _POINTS)}
        found["curves"] |= {str(place[index]): _curves(record, index, _POINTS // 2) for index in own}
        found["ladder"] = None if record.layout.kind == "multiclass" else _ladder(record)
    return found


def _curves(record: Record, of: int | None, points: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind in ("roc", "pr"):
        first, second, _ = curves.curve(record.scorer, kind, of)
        x, y = (first, second) if kind == "roc" else (second, first)
        shown = curves.thinned(x, y, points)
        found[kind] = [figures(each[shown].round(4)) for each in (x, y)]
        found[f"{kind}At"] = figures(np.array(curves.operating_point(record.scorer, kind, of)))
    return found


def _ladder(record: Record) -> dict[str, Any] | None:
    """Some thresholds, evenly spread along the curves, and at each one every label's TN, FP, FN and TP."""
    kept, labels = record.part(Curves), record.layout.matrices
    pooled = Ladder(kept, pooled_levels(record.scorer))
    splits, thresholds = pooled.choices()
    if len(splits) < 2:
        return None
    _, alarms, _, hits = pooled.levels.cells()[splits].T
    along = hits / max(hits[0], 1e-300), alarms / max(alarms[0], 1e-300) + hits / np.maximum(hits + alarms, 1e-300)
    chosen = thresholds[curves.thinned(*along, min(_POINTS, max(10, _LADDER_ENTRIES // (4 * labels))))].tolist()
    ladders = [Ladder(kept, ranking.levels(kept, label)) for label in range(labels)] if labels > 1 else [pooled]
    steps: dict[float, list[Any]] = {at: [ladder.split_at(at) for ladder in ladders] for at in chosen}
    steps = {at: each for at, each in steps.items() if None not in each}
    cells = np.stack(
        [ladder.levels.cells()[[each[i] for each in steps.values()]] for i, ladder in enumerate(ladders)], 1
    )
    return {
        "thresholds": list(steps),
        "cells": [amounts(each.ravel()) for each in cells],
        "pooled": np.flatnonzero(record.scorer.averaged).tolist() if record.multilabel else [0],
    }
