"""Converts the fields of older pickles. Those of 193c3c9 hold `Rules` by its first six fields, in order."""

from dataclasses import replace
from typing import Any

from torch_confmat._migrations import multilabel_top1, tallies_2
from torch_confmat._migrations.plain_remarks import with_topics
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.record import Record
from torch_confmat._tallies import TALLIES

_OLD = ("_rules", "_names", "_keep_mistakes", "_scores", "_single", "_average", "_policy", "_backend", "on_invalid")


def upgraded_record(record: Any) -> Record:
    """Converts the record in a pickled `Groups` of fd66fb7."""
    parts = {name: dict(vars(part)) for name, part in record.parts.items()}
    parts["groups"] = {name: dict(vars(each)) for name, each in parts["groups"]["by_name"].items()}
    if kept := record.parts.get("mistakes"):
        parts["mistakes"] = kept.dump()
    data = tallies_2.upgraded(parts)
    loaded = {kind: kind.load(data[kind.name], record.layout) for kind in TALLIES if kind.name in data}
    counts = Counts(record.layout, record.counts.index, record.counts.values)
    return replace(record, counts=counts, parts=loaded, wide_rows=record.grouped, remarks=with_topics(record.remarks))


def upgraded_metric(fields: dict[str, Any]) -> dict[str, Any]:
    fields = fields if "_counts" in fields else _with_counts(fields)
    kept = {name: value for name, value in fields.items() if name != "_is_subclassed"}
    return kept | {"_counts": [_with_updates_by_loader(each) for each in fields["_counts"]]}


def _with_updates_by_loader(count: dict[str, Any]) -> dict[str, Any]:
    """578b905 held the number of updates for a whole stage, and the end of its run with its pass."""
    if "updates" not in count:
        return count
    loaders = {index: rows | {"updates": min(1, count["updates"])} for index, rows in count["loaders"].items()}
    if loaders and count["updates"] > len(loaders):
        next(iter(loaders.values()))["updates"] += count["updates"] - len(loaders)
    return count | {"loaders": loaders, "run_has_finished": bool(count["pass"] and count["pass"]["finished"])}


def _with_counts(fields: dict[str, Any]) -> dict[str, Any]:
    """Up to 487d6c1 a metric held one count, which knew of no Trainer."""
    fields = fields if "_settings" in fields else _with_settings(fields)
    settings = fields["_settings"]
    fields["_settings"] = settings | {"scores": multilabel_top1.renamed(settings["scores"], settings["task"])}
    own_states = {name: fields[name] for name in fields["_defaults"] if name != "never_equal"}
    loaders = {None: {"state": fields["_state"], "own_states": own_states}}
    count = {"pass": None, "loaders": loaders, "updates": fields["_update_count"], "was_read": False}
    kept = {name: value for name, value in fields.items() if name not in ("_state", "_own_state", "_warned")}
    return kept | {"_counts": [count], "_first_pass_is_over": fields["_update_count"] > 0}


def _with_settings(fields: dict[str, Any]) -> dict[str, Any]:
    """193c3c9 held a metric's settings in attributes of their own."""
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
