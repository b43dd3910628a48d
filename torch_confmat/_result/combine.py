"""Records from other records: by adding two, by merging classes, and by giving two the same classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torch_confmat._common.layout import Layout, coalesce
from torch_confmat._inputs.class_names import Classes, ClassRef
from torch_confmat._inputs.labels import several
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.record import THRESHOLD, Record, describe_threshold
from torch_confmat._tallies.base import Regrouping
from torch_confmat._tallies.mistakes import Mistakes


def add(a: Record, b: Record) -> Record:
    if a.layout != b.layout:
        raise ValueError(
            f"Cannot add a {a.layout.kind} result of shape {a.layout.shape} to a {b.layout.kind} one of shape "
            f"{b.layout.shape}. Count both with the same kind of metric and the same classes."
        )
    if not a.classes.same_as(b.classes):
        raise ValueError("Cannot add results whose class names differ. Give both the same names, in the same order.")
    if a.policy != b.policy:
        raise ValueError(f"Cannot add results that are scored differently: {a.policy} and {b.policy}.")
    both = replace(a.holding(a.snapshot().merge(b.snapshot())), remarks=tuple(dict.fromkeys(a.remarks + b.remarks)))
    if a.threshold == b.threshold:
        return both
    if a.threshold and b.threshold:
        were = " and at ".join(sorted(describe_threshold(each) for each in (a.threshold, b.threshold)))
        both = both.remarking(f"These counts were made at different thresholds: at {were}.", THRESHOLD)
    return replace(both, threshold=None)


def aligned(after: Record, before: Record) -> tuple[Record, Record]:
    """Over the same classes, matched by name: each side may have predicted one that the other never saw."""
    if (after.layout.kind, after.policy.entities) != (before.layout.kind, before.policy.entities):
        raise ValueError("The two results are of different kinds. Count both with the same kind of metric.")
    ours, theirs = after.classes, before.classes
    by_position = None in (ours.names, theirs.names) and not (ours.are_numbers and theirs.are_numbers)
    if ours.same_as(theirs) or (ours.size == theirs.size and by_position):
        return after, before
    if after.layout.kind != "multiclass":
        raise ValueError(
            "The two results name their classes differently. Give both the same names, in the same order, and the "
            "same positive class."
        )
    both = ours.align(theirs)
    new, old = (each if both.same_as(each.classes) else _renamed(each, both) for each in (after, before))
    return new, old


def merge_classes(record: Record, mapping: Any) -> Record:
    if record.layout.kind != "multiclass":
        raise ValueError(
            f"A {record.layout.kind} result cannot merge classes: its counts do not say which answers belong to the "
            "same sample. Merge the targets and predictions before update."
        )
    coarse = list(record.all_names())
    pairs = _fine_to_coarse(mapping)
    fines = [record.classes.find(fine) for fine, _ in pairs]
    if len(set(fines)) < len(fines):
        twice = record.name(Counter(fines).most_common(1)[0][0])
        raise ValueError(f"The mapping gives class {twice!r} twice. Put each class in one group.")
    for fine, (_, name) in zip(fines, pairs, strict=True):
        coarse[fine] = name
    names = list(dict.fromkeys(coarse))
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    merged = _moved(record, np.array([*map(Classes.named(names).place, coarse)]), names)
    merged = merged.lacking([kind for kind in record.parts if kind not in merged.parts], "classes were merged")
    kept = record.parts.get(Mistakes)
    if kept and kept.is_full and (lost := len(kept.entries) - len(merged.part(Mistakes).entries)):
        return merged.remarking(f"Merging classes made {lost:,} of the kept mistakes right. No others were kept.")
    return merged


def _renamed(record: Record, classes: Classes) -> Record:
    return _moved(record, np.array(classes.places_of(record.classes)), classes.all_names)


def _moved(record: Record, group: np.ndarray, names: Sequence[str]) -> Record:
    """Over the classes `names`, where `group` has the new index of each of the record's own."""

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
