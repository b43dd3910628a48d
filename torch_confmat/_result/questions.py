"""The arguments of a result's methods, checked and put into the terms of the statistics."""

import contextlib
import numbers
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from torch_confmat._counting.arrays import to_tensor
from torch_confmat._result import algebra
from torch_confmat._result.classes import ClassRef, find, integer
from torch_confmat._statistics import paired
from torch_confmat._statistics.changes import NO_TEST, Changes, changes
from torch_confmat._statistics.grouped import telling_score
from torch_confmat._statistics.intervals import check_level
from torch_confmat._statistics.names import Name
from torch_confmat._statistics.record import Record
from torch_confmat._tallies import snapshot

NO_DATA = "Nothing has been counted, so every score is NaN. Call update first, and check mask and ignore_index."
Average = Literal["macro", "micro", "weighted"]
Default = Literal["auto", "macro", "micro", "weighted"]


def public(values: Any) -> Any:
    return torch.from_numpy(values.copy()) if np.ndim(values) else float(values)


def how_many(k: int) -> int:
    if integer("k", k) < 0:
        raise ValueError(f"k must not be negative, but is {k}.")
    return int(k)


def which(record: Record, of: ClassRef | None) -> int | None:
    return None if of is None else find([of], record.names, record.layout)[0]


def about(
    record: Record, name: str, average: str | None, beta: float | None = None, of: ClassRef | None = None
) -> tuple[Record, Name, Any]:
    """The record to score, the score, and the index that picks the answer from its value."""
    parsed = record.parse(name, average if of is None else None)
    if of is not None and not parsed.per_class(record.layout.kind):
        raise ValueError(f"{name!r} is one number for all classes, so it has no value of {of!r}. Try 'recall' or 'f1'.")
    if record.total == 0:
        warnings.warn(NO_DATA, stacklevel=3)
    record = record if beta is None else replace(record, policy=replace(record.policy, beta=beta))
    return record, parsed, () if of is None else which(record, of)


def one_number(record: Record, name: str, average: str | None) -> Name:
    parsed = record.parse(name, average)
    if parsed.per_class(record.layout.kind):
        raise ValueError(f"This needs one number, but {name!r} has one for each class. Name an average.")
    return parsed


def warn_if_loose(record: Record, name: Name) -> None:
    if name.row.needs and (doubt := record.loose_bound(name)):
        warnings.warn(doubt, stacklevel=3)


def thresholds(given: Any, labels: int) -> tuple[float, ...]:
    """One for all labels, or one for each."""
    values = to_tensor("threshold", given).cpu().double()
    if values.shape not in ((), (1,), (labels,)):
        raise ValueError(f"threshold has shape {tuple(values.shape)}. Give one number, or one per label ({labels}).")
    outside = values[~((values >= 0) & (values <= 1))]
    if len(outside):
        raise ValueError(
            f"threshold is a probability in [0, 1], even with from_logits=True, but is {outside[0].item()}."
        )
    return tuple(values.reshape(-1).tolist())


def one_or_each(threshold: tuple[float, ...] | None) -> float | tuple[float, ...] | None:
    return threshold[0] if threshold and len(threshold) == 1 else threshold or None


def floors(record: Record, at_least: Mapping[str, float] | None) -> dict[Name, float]:
    given = {} if at_least is None else at_least
    if not isinstance(given, Mapping) or not all(isinstance(floor, numbers.Real) for floor in given.values()):
        raise TypeError(f"at_least maps scores to their floors, such as {{'recall': 0.9}}, but is {at_least!r}.")
    return {record.parse(name): float(floor) for name, floor in given.items()}


def paired_test(
    after: Record, before: Record, score: str, average: str | None, cluster: str | None, level: float, seed: int
) -> paired.PairedTest:
    check_level(level)
    after, before = algebra.aligned(after, before)
    name = one_number(after, score, average)
    if name.grouping and cluster not in (None, name.grouping):
        raise ValueError(f"{score} pairs the groups of {name.grouping!r}. Leave cluster out.")
    return paired.paired_test(after, before, name, name.grouping or cluster, level, seed)


def compare(after: Record, before: Record, k: int, average: str | None) -> Changes:
    if average not in ("auto", "macro", "micro", "weighted"):
        raise ValueError(f"Unknown average {average!r}. Choose from: 'macro', 'micro', 'weighted'.")
    found = changes(before, after, how_many(k), after.parse("f1", average).average or "macro")
    cluster, name = None, next(iter(after.asked_names().values()), None) or after.parse("f1")
    if after.samples is None or before.samples is None:
        cluster = next((each for each in after.groupings if each in before.groupings), None)
        if cluster is None:
            return found
        name = name if name.grouping == cluster else telling_score(after, cluster)
    name = name.pooled() if name.across == "worst" else name
    notes = [note for note in found.notes if note != NO_TEST]
    with contextlib.suppress(ValueError):
        test = paired.paired_test(*algebra.aligned(after, before), name, name.grouping or cluster, 0.95, 0)
        return replace(
            found,
            test=test,
            tested=name.text + (f" by {cluster}" if cluster and not name.grouping else ""),
            notes=notes,
        )
    return replace(
        found, notes=["No change is marked significant: paired_test says why these cannot be paired.", *notes]
    )


def same(a: Record, b: Record) -> bool:
    """In all but the scores that were asked for. A threshold that is not known, as in older files, matches any."""
    return (
        (a.layout, a.policy, a.invalid, a.grouped, a.remarks) == (b.layout, b.policy, b.invalid, b.grouped, b.remarks)
        and (None in (a.threshold, b.threshold) or bool(np.all(np.equal(a.threshold, b.threshold))))  # type: ignore[arg-type]
        and algebra.same_names(a, b)
        and np.array_equal(a.counts.index, b.counts.index)
        and np.array_equal(a.counts.values, b.counts.values)
        and snapshot.dump(a.parts) == snapshot.dump(b.parts)
    )
