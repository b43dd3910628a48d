"""Two results side by side: whether they are equal, and what changed."""

import contextlib
from dataclasses import replace

import numpy as np

from torch_confmat._result import algebra
from torch_confmat._result.arguments import how_many
from torch_confmat._statistics import paired
from torch_confmat._statistics.by_group import telling_score
from torch_confmat._statistics.changes import NO_TEST, Changes, changes
from torch_confmat._statistics.record import Record
from torch_confmat._tallies import stored
from torch_confmat._views.page.frame import Earlier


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
    name = name.pooled() if name.across in ("worst", "gap") else name
    notes = [note for note in found.notes if note != NO_TEST]
    with contextlib.suppress(ValueError):
        test = paired.paired_test(*algebra.aligned(after, before), name, None if name.grouping else cluster, 0.95, 0)
        return replace(
            found,
            test=test,
            tested=name.text + (f" by {cluster}" if cluster and not name.grouping else ""),
            notes=notes,
        )
    return replace(
        found, notes=["No change is marked significant: paired_test says why these cannot be paired.", *notes]
    )


def earlier(after: Record, before: Record) -> Earlier:
    try:
        return Earlier(before, algebra.aligned(after, before))
    except ValueError:
        return Earlier(before, None)


def same(a: Record, b: Record) -> bool:
    """In all but the scores that were asked for. A threshold that is not known, as in older files, matches any."""
    return (
        (a.layout, a.policy, a.invalid, a.wide_rows, a.remarks)
        == (b.layout, b.policy, b.invalid, b.wide_rows, b.remarks)
        and (None in (a.threshold, b.threshold) or bool(np.all(np.equal(a.threshold, b.threshold))))  # type: ignore[arg-type]
        and a.classes.same_as(b.classes)
        and np.array_equal(a.counts.index, b.counts.index)
        and np.array_equal(a.counts.values, b.counts.values)
        and _essence(a) == _essence(b)
    )


def _essence(record: Record) -> object:
    return stored.dump({kind: part.essence() for kind, part in record.parts.items()}, np.empty(0))
