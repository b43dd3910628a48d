"""Two results side by side: whether they are equal, and what changed."""

import contextlib
from dataclasses import replace

import numpy as np

from torch_confmat._result import combine
from torch_confmat._scores.arguments import how_many
from torch_confmat._scores.changes import NO_TEST, Changes, changes
from torch_confmat._scores.group_scores import telling_score
from torch_confmat._scores.record import Record
from torch_confmat._tallies import tally_format
from torch_confmat._uncertainty import paired_tests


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
        test = paired_tests.paired_test(
            *combine.aligned(after, before), name, None if name.grouping else cluster, 0.95, 0
        )
        return replace(
            found,
            test=test,
            tested=name.text + (f" by {cluster}" if cluster and not name.grouping else ""),
            notes=notes,
        )
    return replace(
        found, notes=["No change is marked significant: paired_test says why these cannot be paired.", *notes]
    )


def earlier(after: Record, before: Record) -> tuple[Record, tuple[Record, Record] | None]:
    """Gives the earlier record, and both over the same classes if they can be."""
    try:
        return before, combine.aligned(after, before)
    except ValueError:
        return before, None


def same(a: Record, b: Record) -> bool:
    """Compares all but the scores that were asked for. An unknown threshold, as in older files, matches any."""
    return (
        (a.layout, a.policy, a.invalid, a.wide_rows, a.remarks)
        == (b.layout, b.policy, b.invalid, b.wide_rows, b.remarks)
        and (None in (a.threshold, b.threshold) or bool(np.all(np.equal(a.threshold, b.threshold))))  # type: ignore[arg-type]
        and a.classes.same_as(b.classes)
        and a.counts.same_as(b.counts)
        and _essence(a) == _essence(b)
    )


def _essence(record: Record) -> object:
    return tally_format.dump({kind: part.essence() for kind, part in record.parts.items()}, np.empty(0))
