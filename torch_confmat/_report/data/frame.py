"""One result as the data of a page."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._display import text
from torch_confmat._display.class_order import confused_together
from torch_confmat._report.data import (
    changes_panel,
    curves_panel,
    findings_panel,
    groups_panel,
    mistakes_panel,
    scores_panel,
    threshold_panel,
)
from torch_confmat._report.data.json_numbers import amounts
from torch_confmat._report.data.pictures import Gallery, Pictures, has_ids, nothing_to_show
from torch_confmat._report.data.places import MAX_CLASSES, Places, in_turns
from torch_confmat._scores.notes import notes_on
from torch_confmat._scores.record import Record, largest
from torch_confmat._tallies.span_errors import SpanErrors

MAX_CELLS = 200_000
_LONGEST_CHAIN = 8  # of classes that are confused with each other: half of what the matrix shows at once


class Earlier(NamedTuple):
    record: Record
    aligned: tuple[Record, Record] | None  # the later and the earlier over the same classes, if they can be


def frame(
    record: Record,
    pictures: Gallery | Pictures | None = None,
    hurry: bool = False,
    logged: Mapping[str, Any] | None = None,
    before: Earlier | None = None,
) -> dict[str, Any]:
    """Prepares all panels' data. `pictures` are those that were saved, or a gallery to draw them.

    In a `hurry`, as after each epoch of a fit, what would take long or much room is left out.
    """
    places, notes, policy = Places(record, hurry), notes_on(record), record.policy
    if not places.all_classes:
        notes.append(f"This page holds the {len(places.classes):,} worst and most confused of the classes.")
    listed, pictured = mistakes_panel.data(places)
    changed, also_pictured = (None, []) if before is None else changes_panel.data(places, *before)
    if isinstance(pictures, Gallery):
        if not has_ids(record):
            raise ValueError(nothing_to_show(record))
        wanted = in_turns(also_pictured, pictured, places.ids_of_worst_rows)
        pictures = pictures.of(wanted, wide=record.wide_rows)
    return {
        "kind": "entities" if policy.entities else record.layout.kind,
        "description": text.describe(record, with_threshold=False),
        "unit": text.unit(record),
        "weighted": record.weighted,
        "wideRows": record.wide_rows,
        "threshold": record.threshold,
        "names": [record.name(index) for index in places.classes.tolist()],
        "classCount": record.layout.size,
        "worstClassesHeld": places.worst_classes_held,
        "ignored": -1 if policy.ignored is None else int(places.of_class[policy.ignored]),
        "hasNoneClass": record.has_none_class,
        "excluded": places.of_class[list(policy.excluded)].tolist(),
        "zeroDivision": None if math.isnan(policy.zero_division) else policy.zero_division,
        "beta": policy.beta,
        "empty": policy.empty,
        "emptyInGroups": record.policy_in_groups(record.asked.ignore_empty).empty,
        "counts": _counts(places, notes),
        "chains": _chains(places),
        "headline": scores_panel.headline(record, hurry, logged, notes),
        "columns": scores_panel.columns(record, places, hurry),
        "findings": findings_panel.data(record),
        "mistakes": listed,
        "pictures": pictures or {},
        "curves": curves_panel.data(record, places),
        "ladders": threshold_panel.ladders(record),
        "rows": threshold_panel.rows(record, places),
        "whyNoRows": threshold_panel.why_no_rows(record),
        "whyNoMistakes": mistakes_panel.why_none(record),
        "groupings": [groups_panel.data(places, name, hurry) for name in record.scored_groupings],
        "spanErrors": amounts(record.part(SpanErrors).sums) if SpanErrors in record.parts else None,
        "changes": changed,
        "notes": notes,
    }


def _counts(places: Places, notes: list[str]) -> dict[str, Any]:
    """Lists the cells. If some are left out, it adds each class's true sums."""
    record, counts = places.record, places.record.counts
    on_page = places.of_cells(counts.index) >= 0
    held = np.flatnonzero(on_page)
    if len(held) > MAX_CELLS:
        notes.append(f"This page holds the {MAX_CELLS:,} largest of {len(held):,} cells.")
        held = np.sort(largest(counts.values * on_page, MAX_CELLS))
    found = places.cells(counts.index[held], counts.values[held])
    if len(held) == len(counts.index):
        return found
    sums = {name: amounts(getattr(record.scorer.classes, name)[places.classes]) for name in ("tp", "fp", "fn", "tn")}
    return found | {"sums": sums, "total": record.total, "errors": counts.errors.sum().item()}


def class_sums(record: Record) -> tuple[list[str], dict[str, Any]] | None:
    """The names, and what it takes to score each class in an epoch whose frame the page has no room for."""
    if record.layout.size > MAX_CLASSES:
        return None
    outcomes = ("tp", "fp", "fn", "tn") if record.multilabel else ("tp", "fp", "fn")
    sums = {name: amounts(getattr(record.scorer.classes, name)) for name in outcomes}
    return list(record.all_names()), sums | {"total": record.total}


def _chains(places: Places) -> list[list[int]]:
    """Lists the runs of classes that are confused with each other."""
    if places.record.layout.kind != "multiclass":
        return []
    chains = confused_together(places.record, places.classes, _LONGEST_CHAIN, len(places.classes))
    return [places.of_class[chain].tolist() for chain in chains if len(chain) > 1]
