"""What changed since an earlier result, as the data of a page."""

import contextlib
import math
from typing import Any

import numpy as np

from torch_confmat._display import group_table, text
from torch_confmat._report.data import scores_panel
from torch_confmat._report.data.json_numbers import figure, interval
from torch_confmat._report.data.mistakes_panel import chosen
from torch_confmat._report.data.places import Places, in_turns
from torch_confmat._scores.changes import NO_TEST, ConfusionChange, changes, scored_like
from torch_confmat._scores.group_scores import clustering, value_of
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._uncertainty import paired_tests

MAX_LISTED = 20_000  # classes, cells and samples, each way
MAX_TOTALS = 200_000  # of pairs of a cell and a group
_UNPAIRED = "These two cannot be paired, so the intervals are wider than they need be."


def data(places: Places, before: Record, aligned: tuple[Record, Record] | None) -> tuple[dict[str, Any], list[Any]]:
    """Gives the panel's data, and the ids that should get a picture.

    `aligned` are both records over the same classes.
    """
    after = places.record
    found = changes(before, after, MAX_LISTED, "macro")
    before = scored_like(before, after)
    lines = []
    for key, name in scores_panel.shown_names(after).items():
        with contextlib.suppress(NotKept):
            lines.append(scores_panel.described(after, key, name) | _score(after, before, aligned, name))
    samples, ids = _samples(places, *aligned) if aligned else (None, [])
    notes = text.classes_of_one_side(found) + [note for note in found.notes if note != NO_TEST]
    causes = [line.pop("why unpaired", None) for line in lines]
    if lines and all(line["p"] is None for line in lines):
        notes.append(f"{_UNPAIRED} {causes[0]}")
    return {
        "scores": lines,
        "classes": [[each.name, *map(figure, each[1:])] for each in (*found.lost, *found.gained)],
        "newClasses": [name for name in found.only_after if name in places.of_name],
        "cells": [_cell(places, each) for each in (*found.grew, *found.shrank)],
        "mostListed": MAX_LISTED,
        "samples": samples,
        "notes": notes,
    }, ids


def _cell(places: Places, cell: ConfusionChange) -> list[Any]:
    """Its row and column, its figures, and its names if the page lacks one of its classes."""
    place = _on_page(places, cell.actual, cell.predicted)
    scaled = figure(cell.scaled) if cell.is_scaled else cell.before
    names = [cell.actual, cell.predicted] if -1 in place else []
    return [*place, cell.before, scaled, cell.after, figure(cell.change), *names]


def _score(after: Record, before: Record, aligned: tuple[Record, Record] | None, name: Name) -> dict[str, Any]:
    now, was = value_of(after, name), value_of(before, name)
    found: dict[str, Any] = {"before": figure(was), "after": figure(now), "change": figure(now - was)}
    cluster = name.grouping or clustering([after, before])
    try:
        if aligned is None:
            raise ValueError("They name their classes differently. Give both the same names, in the same order.")
        test = paired_tests.paired_test(*aligned, name, cluster, 0.95, 0)
        return found | {"interval": interval(test.low, test.high), "p": test.p_value}
    except ValueError as error:
        found["why unpaired"] = str(error)
    # Newcombe's interval, from each side's own.
    new, old = (
        group_table.bounds(each, each.own_version(name), scores_panel.RESAMPLED, cluster) for each in (after, before)
    )
    below, above = math.hypot(now - new[0], old[1] - was), math.hypot(new[1] - now, was - old[0])
    return found | {"interval": interval(now - was - below, now - was + above), "p": None}


def _samples(places: Places, after: Record, before: Record) -> tuple[dict[str, Any] | None, list[Any]]:
    """Each sample, or for multilabel each decision, that became right or wrong."""
    try:
        ids = paired_tests.shared_keys(after, before, None)
    except ValueError:
        return None, []
    assert after.samples is not None and before.samples is not None
    (rows, now, weights), (_, was, _) = after.samples.entries(), before.samples.entries()
    side = after.layout.side
    right_now, right_before = (cells // side % side == cells % side for cells in (now, was))
    found, turns = {}, []
    for key, changed, wrong in (("broken", right_before & ~right_now, now), ("fixed", right_now & ~right_before, was)):
        every = np.flatnonzero(changed & (weights > 0))
        listed = every[chosen(wrong[every], MAX_LISTED)]
        answers = [after.cell_names(cell) for cell in wrong[listed].tolist()]
        found[key] = {
            "ids": [*map(str, ids[rows[listed]].tolist())],
            "mistakes": answers,
            "cells": [_on_page(places, *each) for each in answers],
            "groups": places.groups_of(rows[listed]),
            "totals": _totals(places, after, wrong[every], rows[every]),
        }
        turns.append(ids[rows[listed]].tolist())
    return found, in_turns(*turns)


def _totals(places: Places, aligned: Record, cells: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    """How many of all the changed samples each cell holds, and if there is room, each cell of each group."""
    table, counts = np.unique(np.array([cells, *places.groups_of(rows)], np.int64), axis=1, return_counts=True)
    if not (by_group := len(counts) <= MAX_TOTALS):
        table, counts = np.unique(cells[None], axis=1, return_counts=True)
    return {
        "cells": [_on_page(places, *aligned.cell_names(cell)) for cell in table[0].tolist()],
        "groups": table[1:].tolist() if by_group else None,
        "counts": counts.tolist(),
    }


def _on_page(places: Places, actual: str, predicted: str) -> tuple[int, int]:
    """A wrong cell's row and column. A class that the page lacks is -1."""
    if not places.record.multilabel:
        return places.of_name.get(actual, -1), places.of_name.get(predicted, -1)
    missed = predicted == f"not {actual}"
    return places.of_name.get(actual if missed else predicted, -1), 2 if missed else 1
