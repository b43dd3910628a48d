"""Pickles, which name modules and classes. tests/test_released*.py open one of each kind.

They also name these, which must stay where they are: the four metrics, `ConfusionMatrix._from_json`, `Groups`, the
named tuples that results give, `sync.UnpickledGroup`, `layout.Layout`, `scores.Policy`, and `batch.Rules` with its
first six fields in their order.
"""

import sys
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any

from torch_confmat._compat import version_2
from torch_confmat._statistics.counts import Counts
from torch_confmat._statistics.record import Record
from torch_confmat._tallies import TALLIES

# A pickled `Groups` of fd66fb7 holds its private classes. These have moved, and open as plain holders of their fields.
_MOVED = {"_statistics.grouped": "Grouped", "_tallies.ranks": "Ranks"}
_OLD = ("_rules", "_names", "_keep_mistakes", "_scores", "_single", "_average", "_policy", "_backend", "on_invalid")


def stand_in_for_moved_modules() -> None:
    for path, name in _MOVED.items():
        module = sys.modules[f"torch_confmat.{path}"] = ModuleType(f"torch_confmat.{path}")
        setattr(module, name, SimpleNamespace)


def upgraded_record(record: Any) -> Record:
    """From the one in a pickled `Groups` of fd66fb7."""
    parts = {name: dict(vars(part)) for name, part in record.parts.items()}
    parts["groups"] = {name: dict(vars(each)) for name, each in parts["groups"]["by_name"].items()}
    if kept := record.parts.get("mistakes"):
        parts["mistakes"] = kept.dump()
    data = version_2.upgraded(parts)
    loaded = {kind: kind.load(data[kind.name], record.layout) for kind in TALLIES if kind.name in data}
    counts = Counts(record.layout, record.counts.index, record.counts.values)
    return replace(record, counts=counts, parts=loaded, wide_rows=record.grouped)


def upgraded_metric(fields: dict[str, Any]) -> dict[str, Any]:
    """193c3c9 held a metric's settings in attributes of their own."""
    if "_settings" in fields:
        return fields
    rules, names, keep_mistakes, scores, single, average, policy, backend, on_invalid = (fields[name] for name in _OLD)
    settings = {
        "task": rules.layout.kind,
        "num_classes": rules.layout.size,
        "class_names": names,
        "scores": scores[0] if single else scores,
        "average": average,
        "ignore_index": rules.ignore_index,
        "class_dim": rules.class_dim,
        "zero_division": policy.zero_division,
        "on_invalid": on_invalid,
        "backend": backend,
        "beta": policy.beta,
        "weighted": rules.weighted,
        "exclude_from_average": () if rules.layout.kind == "binary" else policy.excluded,
        "keep_mistakes": keep_mistakes,
        "from_logits": rules.from_logits,
        "threshold": rules.thresholds or None,
    }
    return {name: value for name, value in fields.items() if name not in (*_OLD, "_identity")} | {"_settings": settings}
