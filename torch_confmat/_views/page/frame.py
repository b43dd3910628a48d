"""One result as the data of a page. Cells and mistakes refer to classes by their place in `names`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_confmat._statistics.by_group import ByGroup, asked_values, telling_score
from torch_confmat._statistics.intervals import intervals
from torch_confmat._statistics.methods import needs_rows
from torch_confmat._statistics.names import Name
from torch_confmat._statistics.notes import WIDE_ROWS_NOTE, notes_on
from torch_confmat._statistics.ordering import most_confused
from torch_confmat._statistics.record import Record, largest
from torch_confmat._views import groups, summary, text
from torch_confmat._views.page import curves
from torch_confmat._views.page.numbers import amounts, figure, figures
from torch_confmat._views.page.pictures import Gallery

MAX_CLASSES = 10_000
MAX_CELLS = 200_000
MAX_MISTAKES = 20_000
MAX_GROUPS = 200
# How many cells, or rows, may be resampled for the headline's intervals.
_RESAMPLED, _RESAMPLED_IN_A_HURRY = 50_000, 500

Frame = dict[str, Any]


def frame(
    record: Record, gallery: Gallery | None = None, hurry: bool = False, logged: Mapping[str, Any] | None = None
) -> Frame:
    """`logged` are the headline's scores as they were, where the record may since have lost parts."""
    classes, notes = most_confused(record, MAX_CLASSES, worst=MAX_CLASSES // 2), notes_on(record)
    if len(classes) < record.layout.size:
        notes.append(f"This page holds the {len(classes):,} worst and most confused of the classes.")
    place = np.full(record.layout.size, -1)
    place[classes] = np.arange(len(classes))
    found = {
        "kind": "entities" if record.policy.entities else record.layout.kind,
        "threshold": record.threshold,
        "description": text.describe(record),
        "unit": text.unit(record),
        "weighted": record.weighted,
        "headline": _headline(record, hurry, logged, notes),
        **_classes(record, classes, place),
        **_cells(record, place, notes),
        **_mistakes(record, place, gallery, notes),
        **curves.data(record, place),
        "groups": [_groups(ByGroup.of(record, name), hurry) for name in record.groupings],
        "errors": record.entity_errors(),
    }
    return found | {"notes": notes}


def _bounds(record: Record, names: list[Name], most: int, notes: list[str]) -> dict[Name, Any]:
    """Where positions are not independent or the counts are weighted, groups are resampled if there are any."""
    cluster = None
    if record.groupings and (record.wide_rows or (record.weighted and record.samples is None)):
        sizes = {name: len(ByGroup.of(record, name).keys) for name in record.groupings}
        fitting = [name for name, size in sizes.items() if 10 <= size <= most]
        cluster = min(fitting, key=sizes.__getitem__, default=None)
    if cluster is not None:
        notes[:] = [
            *(note for note in notes if note != WIDE_ROWS_NOTE),
            f"Intervals resample whole groups, by {cluster}.",
        ]
    direct = [name for name in names if not (cluster or name.grouping or needs_rows(record, name))]
    found: dict[Name, Any] = dict(zip(direct, intervals(record, direct, 0.95, 0, most=most), strict=True))
    return found | {
        name: groups.bounds(record, name, most, name.grouping or cluster) for name in set(names) - set(direct)
    }


def _headline(record: Record, hurry: bool, logged: Mapping[str, Any] | None, notes: list[str]) -> list[dict[str, Any]]:
    asked = asked_values(record)
    bounds = _bounds(
        record, [name for name, _ in asked.values()], _RESAMPLED_IN_A_HURRY if hurry else _RESAMPLED, notes
    )
    cards = {}
    for key, (name, value) in asked.items():
        ends = [figure(float(end)) for end in bounds[name] or (math.nan,) * 2]
        about = name.text if name.text != key else ""
        if (
            name.row.by_class(record.layout.kind)
            and record.layout.kind != "binary"
            and f"_{name.average}" not in name.text
        ):
            about = f"{about} {name.average}".strip()
        cards[key] = {"key": key, "value": figure(value), "about": about, "interval": None if None in ends else ends}
    if lacking := [key for key, card in cards.items() if card["interval"] is None and card["value"] is not None]:
        notes.append(f"No interval for {', '.join(lacking)}: {_why_no_interval(record, asked[lacking[0]][0])}.")
    if logged is None:
        return list(cards.values())
    # A card's interval belongs to its value. The first release logged four decimals.
    same = {key for key in logged.keys() & cards.keys() if abs((logged[key] or 0) - asked[key][1]) < 1e-4}
    return [
        cards[key] if key in same else {"key": key, "value": value and figure(value)} for key, value in logged.items()
    ]


def _why_no_interval(record: Record, name: Name) -> str:
    if name.across == "worst":
        return "the worst group is picked by its own luck"
    if name.grouping or record.samples is not None or not needs_rows(record, name):
        return "the page resamples only data of a moderate size"
    return "that takes each sample, and only " + ("weighted sums" if record.weighted else "the counts") + " were kept"


def _classes(record: Record, classes: np.ndarray, place: np.ndarray) -> Frame:
    sums, columns, worst = record.scorer.classes, summary.columns(record), place[record.worst_classes(MAX_CLASSES)]
    ignored = -1 if record.policy.ignored is None else int(place[record.policy.ignored])
    return {
        "names": [record.name(index) for index in classes.tolist()],
        "ignored": ignored,
        "worst": worst[worst >= 0].tolist(),
        "total": record.total,
        "hits": amounts(sums.tp[classes]),
        "misses": amounts(sums.fn[classes]),
        "alarms": amounts(sums.fp[classes]),
        "classScores": {name: figures(record.score(name, None)[classes]) for name in columns},
        "undefined": {name: np.flatnonzero(record.undefined(name)[classes]).tolist() for name in columns},
    }


def _locate(record: Record, place: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each cell as row * width + column on the page, or -1. A multilabel row is a label's TN, FP, FN and TP."""
    rows, columns = np.divmod(cells, 4 if record.multilabel else record.layout.size)
    rows, columns = place[rows], columns if record.multilabel else place[columns]
    return np.where((rows >= 0) & (columns >= 0), rows * (4 if record.multilabel else place.max() + 1) + columns, -1)


def _cells(record: Record, place: np.ndarray, notes: list[str]) -> Frame:
    cells = _locate(record, place, record.counts.index)
    held = np.flatnonzero(cells >= 0)
    if len(held) > MAX_CELLS:
        notes.append(f"This page holds the {MAX_CELLS:,} largest of {len(held):,} cells.")
        held = np.sort(largest(record.counts.values * (cells >= 0), MAX_CELLS))
    # Gaps are shorter than the indices themselves.
    return {"gaps": np.diff(cells[held], prepend=0).tolist(), "counts": amounts(record.counts.values[held])}


def _spread(cells: np.ndarray) -> np.ndarray:
    """An order that takes the first entry of every cell, from the fullest cell down, then the second, and so on."""
    by_cell = np.argsort(cells, kind="stable")
    _, starts, sizes = np.unique(cells[by_cell], return_index=True, return_counts=True)
    turn, size = np.arange(len(cells)) - np.repeat(starts, sizes), np.repeat(sizes, sizes)
    # Thousands of cells hold one mistake each. Full cells are looked at first, so they take their turns sooner.
    return by_cell[np.lexsort((-size, (turn + 1) / np.sqrt(size)))]


def _mistakes(record: Record, place: np.ndarray, gallery: Gallery | None, notes: list[str]) -> Frame:
    if record.samples is not None:
        rows, cells, margins = record.samples.mistakes()
        order = np.argsort(-margins, kind="stable")
        ids, cells, margins = record.samples.ids[rows[order]], cells[order], margins[order]
    elif (kept := record.mistakes()) is not None:
        columns = np.array(kept.entries, object).reshape(-1, 3).T
        ids, cells, margins = columns[0], columns[1].astype(np.int64), columns[2].astype(np.float64)
    else:
        return {"mistakes": None, "pictures": {}}
    cells = _locate(record, place, cells)
    spread = (held := np.flatnonzero(cells >= 0))[_spread(cells[held])][:MAX_MISTAKES]
    if len(spread) < len(cells):
        notes.append(f"This page lists {len(spread):,} of {len(cells):,} kept mistakes, spread over the cells.")
    listed = np.sort(spread)
    return {
        "mistakes": {
            "ids": [*map(str, ids[listed].tolist())],  # as text, because JavaScript would round an integer past 2^53
            "cells": cells[listed].tolist(),
            "margins": ["" if math.isnan(margin) else f"{margin:#.4g}" for margin in margins[listed].tolist()],
        },
        "pictures": {} if gallery is None else gallery.of(ids[spread].tolist()),
    }


def _groups(by_group: ByGroup, hurry: bool) -> dict[str, Any]:
    name, count = telling_score(by_group.record, by_group.name), len(by_group.keys)
    lines = groups.worst(by_group, name, 50 if hurry else MAX_GROUPS, 0 if hurry or count > 50 else math.inf)
    return {
        "grouping": by_group.name,
        "score": name.text,
        "count": count,
        "mean": [*map(figure, groups.mean(by_group, name, _RESAMPLED_IN_A_HURRY if hurry else 100_000))],
        "lines": [[str(key), size, *map(figure, values)] for key, size, *values in lines],
        "notes": groups.notes(by_group, name),
    }
