"""Which figures a result's table holds, and those figures as plain JSON values."""

import math
from typing import Any

import numpy as np

from torch_confmat._scores.group_scores import asked_values
from torch_confmat._scores.notes import notes_on
from torch_confmat._scores.record import Record


def columns(record: Record) -> list[str]:
    """The scores shown for each class: the usual ones, then those that were asked for."""
    usual = ["precision", "recall", "f1", *["iou"] * record.wide_rows]
    asked = [name for name, _ in asked_values(record).values() if not name.grouping]
    return list(dict.fromkeys(usual + [name.base for name in asked if name.row.by_class(record.layout.kind)]))


def averages(record: Record) -> list[str]:
    return ["micro"] * (record.policy.entities or record.asked.average == "micro") + ["macro", "weighted"]


def or_none(value: Any) -> float | None:
    return None if math.isnan(value) else float(value)


def figures(record: Record) -> dict[str, Any]:
    names, scorer, whole = columns(record), record.scorer, float if record.weighted else int
    shown = np.flatnonzero(scorer.seen) if record.layout.sparse else np.arange(record.layout.size)
    shown = shown[shown != record.policy.ignored] if record.has_none_class else shown
    values = zip(shown.tolist(), *(record.score(name, None)[shown].tolist() for name in names), strict=True)
    found: dict[str, Any] = {
        "kind": "entities" if record.policy.entities else record.layout.kind,
        "total": record.total,
        "threshold": record.threshold
        and (list(record.threshold) if len(record.threshold) > 1 else record.threshold[0]),
        "accuracy": None if record.policy.entities else or_none(record.score("accuracy", None)),
        "scores": {key: or_none(value) for key, (_, value) in asked_values(record).items()},
        "classes": {
            record.name(index): dict(zip(names, map(or_none, own), strict=True))
            | {"support": whole(scorer.classes.support[index])}
            for index, *own in values
        },
        "averages": {each: {name: or_none(record.score(name, each)) for name in names} for each in averages(record)},
        "matrix": None,
        "notes": notes_on(record),
    }
    if not record.layout.sparse:
        found["matrix"] = record.block(np.arange(record.layout.size)).reshape(record.layout.shape).tolist()
    return found | ({"errors": errors} if (errors := record.entity_errors()) else {})
