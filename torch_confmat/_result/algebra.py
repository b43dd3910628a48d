"""Ways to get a record other than by counting: from an existing matrix, by adding two, by merging classes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torch_confmat._counting.inputs import to_tensor
from torch_confmat._counting.layout import Layout, coalesce
from torch_confmat._counting.mistakes import Kept, most_confident
from torch_confmat._counting.stores import occupied
from torch_confmat._result.classes import ClassRef, find
from torch_confmat._statistics.counts import Counts
from torch_confmat._statistics.record import Record


def read_counts(given: Any) -> Counts:
    if isinstance(given, torch.Tensor) and given.layout is not torch.strided:
        sparse = given.detach().cpu().to_sparse_coo().coalesce()
        layout = _layout(tuple(sparse.shape))
        index, values = np.ravel_multi_index(sparse.indices().numpy(), layout.shape), _widen(sparse.values())
        index, values = index[values != 0], values[values != 0]
    else:
        dense = to_tensor("counts", given).cpu()
        layout = _layout(tuple(dense.shape))
        index, values = occupied(_widen(dense).ravel())
    check_values(values)
    whole = values.dtype.kind == "f" and (values == np.floor(values)).all() and values.sum() < 2**53
    return Counts(layout, index, values.astype(np.int64) if whole else values)


def _widen(values: torch.Tensor) -> np.ndarray:
    return (values.double() if values.is_floating_point() else values.long()).numpy()


def _layout(shape: tuple[int, ...]) -> Layout:
    if len(shape) == 2 and shape[0] == shape[1] > 0:
        return Layout("multiclass", shape[0])
    if shape[1:] == (2, 2) and shape[0] > 0:
        return Layout("multilabel", shape[0])
    raise ValueError(f"counts must be square, or (labels, 2, 2) for multilabel, but has shape {shape}.")


def check_values(values: np.ndarray) -> None:
    bad = values[~(np.isfinite(values) & (values >= 0))]
    if len(bad):
        raise ValueError(f"counts must be finite and not negative, but holds {bad[0]}.")
    if values.sum(dtype=np.float64) >= (1e150 if values.dtype.kind == "f" else 2.0**63):
        raise ValueError("The total of the counts is too large to score. Scale them down, as floats.")


def add(a: Record, b: Record) -> Record:
    if a.layout != b.layout:
        raise ValueError(
            f"Cannot add a {a.layout.kind} result of shape {a.layout.shape} to a {b.layout.kind} one of shape "
            f"{b.layout.shape}. Count both with the same kind of metric and the same classes."
        )
    if a.names != b.names and a.all_names() != b.all_names():
        raise ValueError("Cannot add results whose class names differ. Give both the same names, in the same order.")
    if a.policy != b.policy:
        raise ValueError(f"Cannot add results that are scored differently: {a.policy} and {b.policy}.")
    index = np.concatenate([a.counts.index, b.counts.index])
    # Only as many as the shorter list held are sure to be the most confident of the two together.
    keep = min(a.keep_mistakes, b.keep_mistakes)
    return replace(
        a,
        counts=Counts(a.layout, *coalesce(index, np.concatenate([a.counts.values, b.counts.values]))),
        invalid=dict(Counter(a.invalid) + Counter(b.invalid)),
        grouped=a.grouped or b.grouped,
        keep_mistakes=keep,
        mistakes=most_confident(a.mistakes + b.mistakes, keep),
    )


def merge_classes(record: Record, mapping: Mapping[Any, Any]) -> Record:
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
    moved = (Kept(kept.id, int(move(kept.cell)), kept.margin) for kept in record.mistakes)
    return replace(
        record,
        counts=Counts(Layout("multiclass", len(names)), *coalesce(move(record.counts.index), record.counts.values)),
        names=tuple(names),
        policy=replace(policy, ignored=ignored, excluded=regroup(policy.excluded, "excluded from the averages")),
        mistakes=tuple(kept for kept in moved if kept.cell // len(names) != kept.cell % len(names)),
    )


def _fine_to_coarse(mapping: Mapping[Any, Any]) -> list[tuple[ClassRef, str]]:
    if not isinstance(mapping, Mapping):
        raise TypeError("merge_classes takes {fine class: coarse name} or {coarse name: [fine classes]}.")
    pairs = []
    for key, value in mapping.items():
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple | set | frozenset | range):
            pairs += [(fine, str(key)) for fine in value]
        else:
            pairs.append((key, str(value)))
    return pairs
