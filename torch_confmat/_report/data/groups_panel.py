"""The groups of a page: the worst of each grouping, with what it takes to open one."""

import contextlib
import math
from typing import Any

import numpy as np

from torch_confmat._display import group_table
from torch_confmat._inputs.ids import SAMPLE
from torch_confmat._report.data import curves_panel, scores_panel
from torch_confmat._report.data.json_numbers import figure, interval
from torch_confmat._report.data.places import Places
from torch_confmat._scores.group_scores import ByGroup, telling_score
from torch_confmat._tallies.row_facts import NotKept

MAX_CELLS, _CELLS_IN_A_HURRY = 200_000, 5_000
_MOST_WITH_CURVES = 20


def data(places: Places, grouping: str, hurry: bool) -> dict[str, Any]:
    record, held = places.record, places.groups[grouping]
    by_group, name = ByGroup.of(record, grouping), telling_score(record, grouping)
    lines = group_table.lines(by_group, name, held, 0 if hurry or by_group.count > 50 else math.inf)
    mean, *ends = group_table.mean(by_group, name, scores_panel.RESAMPLED_IN_A_HURRY if hurry else 100_000)
    headline, room, found = _headline(by_group, held), _CELLS_IN_A_HURRY if hurry else MAX_CELLS, []
    for at, (place, line) in enumerate(zip(held.tolist(), lines, strict=True)):
        group: dict[str, Any] = {"key": str(line.key), "size": line.size, "value": figure(line.value)}
        group |= {"interval": interval(line.low, line.high)}
        member = by_group.member(place)
        if places.all_classes and (room := room - len(member.counts.index)) >= 0:
            group |= {"cells": places.cells(member.counts.index, member.counts.values)}
            group |= {"headline": {key: figure(values[at]) for key, values in headline.items()}}
            if by_group.count <= _MOST_WITH_CURVES and not hurry and record.layout.size <= 100:
                group |= {"curves": curves_panel.data(member, places, 10)}
        found.append(group)
    return {
        "name": grouping,
        "score": scores_panel.described(record, name.text, name),
        "count": by_group.count,
        "chosen": places.chosen_for[grouping],
        "ofRows": grouping == SAMPLE,
        "pictured": record.groups_are_ids(grouping),
        "mean": {"value": figure(mean), "interval": interval(*ends)},
        "groups": found,
        "notes": group_table.notes(by_group, name),
    }


def _headline(by_group: ByGroup, held: np.ndarray) -> dict[str, np.ndarray]:
    """Scores the groups that the page holds. Scores over groups, such as their mean, are left out."""
    found = {}
    for key, name in scores_panel.shown_names(by_group.record).items():
        with contextlib.suppress(NotKept):
            if name.grouping is None:
                found[key] = by_group.of_some(name, held)
    return found
