"""Records from other records: by adding two, by merging classes, and by giving two the same classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torch_confmat._counting.layout import Layout, coalesce
from torch_confmat._result.classes import ClassRef, find, several
from torch_confmat._statistics.counts import Counts
from torch_confmat._statistics.record import Record, describe_threshold
from torch_confmat._tallies.part import Regrouping


def same_names(a: Record, b: Record) -> bool:
    return a.names == b.names or a.all_names() == b.all_names()


def add(a: Record, b: Record) -> Record:
    if a.layout != b.layout:
        raise ValueError(
            f"Cannot add a {a.layout.kind} result of shape {a.layout.shape} to a {b.layout.kind} one of shape "
            f"{b.layout.shape}. Count both with the same kind of metric and the same classes."
        )
    if not same_names(a, b):
        raise ValueError("Cannot add results whose class names differ. Give both the same names, in the same order.")
    if a.policy != b.policy:
        raise ValueError(f"Cannot add results that are scored differently: {a.policy} and {b.policy}.")
    both = replace(a.holding(a.snapshot().merge(b.snapshot())), remarks=tuple(dict.fromkeys(a.remarks + b.remarks)))
    if a.threshold == b.threshold:
        return both
    if a.threshold and b.threshold:
        were = " and at ".join(sorted(describe_threshold(each) for each in (a.threshold, b.threshold)))
        both = both.remarking(f"These counts were made at different thresholds: at {were}.")
    return replace(both, threshold=None)


def aligned(after: Record, before: Record) -> tuple[Record, Record]:
    """Over the same classes, matched by name: each side may have predicted one that the other never saw."""
    if (after.layout.kind, after.policy.entities) != (before.layout.kind, before.policy.entities):
        raise ValueError("The two results are of different kinds. Count both with the same kind of metric.")
    if after.layout == before.layout and (None in (after.names, before.names) or after.names == before.names):
        return after, before
    if after.layout.kind != "multiclass":
        raise ValueError("The two results name their classes differently. Give both the same names, in the same order.")
    names = list(dict.fromkeys(after.all_names() + before.all_names()))
    return _renamed(after, after.all_names(), names), _renamed(before, before.all_names(), names)


def merge_classes(record: Record, mapping: Any) -> Record:
    if record.layout.kind != "multiclass":
        raise ValueError(
            f"A {record.layout.kind} result cannot merge classes: its counts do not say which answers belong to the "
            "same sample. Merge the targets and predictions before update."
        )
    coarse = list(record.all_names())
    pairs = _fine_to_coarse(mapping)
    fines = find((fine for fine, _ in pairs), record.names, record.layout)
    if len(set(fines)) < len(fines):
        twice = record.name(Counter(fines).most_common(1)[0][0])
        raise ValueError(f"The mapping gives class {twice!r} twice. Put each class in one group.")
    for fine, (_, name) in zip(fines, pairs, strict=True):
        coarse[fine] = name
    names = list(dict.fromkeys(coarse))
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    return _renamed(record, coarse, names)


def _renamed(record: Record, coarse: Sequence[str], names: Sequence[str]) -> Record:
    """Over the classes `names`, where each of the record's own becomes the one that `coarse` gives."""
    place = {name: index for index, name in enumerate(names)}
    group = np.array([place[name] for name in coarse])

    def regroup(members: tuple[int, ...], role: str) -> tuple[int, ...]:
        groups = np.unique(group[list(members)])
        if np.isin(group, groups).sum() > len(members):
            raise ValueError(f"The mapping merges a class that is {role} with one that is not. Keep them apart.")
        return tuple(groups.tolist())

    def move(cells: Any) -> Any:
        return group[cells // record.layout.size] * len(names) + group[cells % record.layout.size]

    policy = record.policy
    ignored = None if policy.ignored is None else regroup((policy.ignored,), "ignored")[0]
    layout = Layout("multiclass", len(names))
    parts = {kind: part.regrouped(Regrouping(move, layout)) for kind, part in record.parts.items()}
    return replace(
        record,
        counts=Counts(layout, *coalesce(move(record.counts.index), record.counts.values)),
        names=tuple(names),
        policy=replace(policy, ignored=ignored, excluded=regroup(policy.excluded, "excluded from the averages")),
        parts={kind: part for kind, part in parts.items() if part is not None},
        asked=record.asked._replace(
            scores=tuple(each for each in record.asked.scores if not record.parse(each[1]).row.needs)
        ),
    )


def _fine_to_coarse(mapping: Any) -> list[tuple[ClassRef, str]]:
    if not hasattr(mapping, "items"):
        raise TypeError("merge_classes takes {fine class: coarse name} or {coarse name: [fine classes]}.")
    pairs = []
    for key, value in mapping.items():
        fines = several(value, f"The value for {key!r}")
        if fines is None:
            pairs.append((key, str(value.tolist() if hasattr(value, "tolist") else value)))
        else:
            pairs += [(fine, str(key)) for fine in fines]
    return pairs
