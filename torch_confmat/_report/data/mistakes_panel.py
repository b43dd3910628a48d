"""The mistakes that a page lists."""

from typing import Any

import numpy as np

from torch_confmat._report.data.json_numbers import figure
from torch_confmat._report.data.places import Places
from torch_confmat._scores.record import Record
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.samples import Samples

MAX_MISTAKES = 20_000


def chosen(cells: np.ndarray, most: int) -> np.ndarray:
    """Which entries to list: the first of every cell, then the second, and so on. Full cells' come first."""
    by_cell = np.argsort(cells, kind="stable")
    _, starts, sizes = np.unique(cells[by_cell], return_index=True, return_counts=True)
    turn, size = np.arange(len(cells)) - np.repeat(starts, sizes), np.repeat(sizes, sizes)
    listed = np.lexsort((-size, turn))[:most]
    # Thousands of cells hold one mistake each. Full cells are looked at first, so they get their pictures sooner.
    return by_cell[listed[np.lexsort((-size[listed], (turn[listed] + 1) / np.sqrt(size[listed])))]]


def data(places: Places) -> tuple[dict[str, Any] | None, list[Any]]:
    """The list, most confident first, and its ids in the order in which they should get a picture."""
    record, rows = places.record, None
    if record.samples is not None:
        rows, cells, margins = record.samples.mistakes()
        order = np.argsort(-margins, kind="stable")
        rows, cells, margins = rows[order], cells[order], margins[order]
        ids = record.samples.ids[rows]
    elif (kept := record.mistakes()) is not None:
        columns = np.array(kept.entries, object).reshape(-1, 3).T
        ids, cells, margins = columns[0], columns[1].astype(np.int64), columns[2].astype(np.float64)
    else:
        return None, []
    cells = places.of_cells(cells)
    in_turn = (held := np.flatnonzero(cells >= 0))[chosen(cells[held], MAX_MISTAKES)]
    listed = np.sort(in_turn)
    found = {
        "ids": [*map(str, ids[listed].tolist())],  # as text, because JavaScript would round an integer past 2^53
        "cells": cells[listed].tolist(),
        "margins": [figure(float(f"{each:.4g}")) for each in margins[listed].tolist()],
        "complete": rows is not None and len(listed) == len(rows),
        "byCell": len(listed) < len(held),  # whether they are the most confident of each cell, and not overall
        "marginsIn": _unit_of_margins(record),
        "groups": None if rows is None else places.groups_of(rows[listed]),
    }
    return found, ids[in_turn].tolist()


def why_none(record: Record) -> str:
    how = record.asked.how_to_keep(Samples.asked_by if record.multilabel else Mistakes.asked_by, with_ids=True)
    return record.why_left_out(Samples) or f"The samples behind a cell were not kept. {how}"


def _unit_of_margins(record: Record) -> str:
    if record.asked.raw_scores:
        return "the units of the scores"
    if Curves in record.parts:
        return "logits" if record.part(Curves).from_logits else "probability"
    if record.samples is not None and record.samples.from_logits:
        return "logits"
    return "the units of preds"
