"""`Record`: the plain data behind a `ConfusionMatrix`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from torch_confmat._common.layout import FAULT_NAMES, FIRST_CELL, Layout
from torch_confmat._inputs.class_names import NONE, Classes
from torch_confmat._inputs.ids import SAMPLE
from torch_confmat._scores import parse_name
from torch_confmat._scores.averaging import Policy, Scorer, divide
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.custom import OwnRow
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.score_table import HEADLINE, SCORES, ratio
from torch_confmat._tallies.base import Kind, P, Parts
from torch_confmat._tallies.calibration import Calibration
from torch_confmat._tallies.losses import Brier, LogLoss
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._tallies.samples import Samples
from torch_confmat._tallies.snapshot import Snapshot, find
from torch_confmat._tallies.span_errors import SpanErrors

THRESHOLD = "threshold"  # the topic of a remark that holds only until the threshold is moved
OF_HARD_LABELS = (
    "would be that of the hard labels that soft_targets makes, not of the soft targets. For that, leave "
    "soft_targets out and pass the hard labels; for theirs, log your own loss."
)
OF_PROBABILITIES = (Calibration, LogLoss, Brier)
NO_PROBABILITIES = (
    "Calibration and losses are of probabilities, and raw scores are none. If the scores are logits or probabilities, "
    "count with from_logits in place of raw_scores."
)


class Asked(NamedTuple):
    """The scores that the metric was made with, as pairs of key and name. Only the views care."""

    scores: tuple[tuple[str, str], ...] = tuple(zip(HEADLINE, HEADLINE, strict=True))
    average: str | None = "macro"
    own: tuple[tuple[str, Any], ...] = ()  # the rows of the user's own, by key
    ignore_empty: bool = False  # for scores over groups
    soft_targets: bool = False
    made_by: Literal["metric", "evaluate", "fuse"] = "metric"
    raw_scores: bool = False

    def how_to_keep(self, arguments: str, with_ids: bool = False) -> str:
        """The advice for a question that needs more than was kept, in the terms of whatever counted."""
        if self.made_by == "evaluate":
            return f"Pass evaluate {arguments}{', and `ids`' * with_ids}."
        advice = f"the metric with {arguments}{', and give update `ids`' * with_ids}."
        if self.made_by == "fuse":
            return f"Fused members do not keep that. Count with ConfusionMetrics or its like, and construct {advice}"
        return f"Construct {advice}"


class Remark(NamedTuple):
    """A note on a result. Its `topics` are the names of the tallies whose absence it explains, or `THRESHOLD`."""

    text: str
    topics: tuple[str, ...] = ()


class Confusion(NamedTuple):
    """A cell off the diagonal.

    Attributes:
        actual: The name of its row's class.
        predicted: The name of its column's class.
        count: How many rows it holds, or their weight.
        rate: Its share of the actual class.
    """

    actual: str
    predicted: str
    count: int | float  # type: ignore[assignment]
    rate: float


@dataclass(frozen=True, eq=False)
class Record:
    """`counts` has sorted, distinct, non-zero cells. Without `names`, a class goes by its index."""

    counts: Counts
    names: tuple[str, ...] | None = None
    policy: Policy = field(default_factory=Policy)
    invalid: dict[str, int] = field(default_factory=dict)
    wide_rows: bool = False  # whether a row has held several positions
    parts: Parts = field(default_factory=dict)
    threshold: tuple[float, ...] | None = None  # one for all labels, or one for each; None if there is none, or unknown
    asked: Asked = Asked()  # noqa: RUF009 (immutable)
    remarks: tuple[Remark, ...] = ()  # notes that the rest does not imply

    def holding(self, snapshot: Snapshot) -> "Record":
        """A record like this one, of other counts."""
        slots, sums, wide_rows, parts = snapshot
        first = slots.searchsorted(FIRST_CELL)
        invalid = {FAULT_NAMES[slots[at] - 1]: int(sums[at]) for at in range(first) if slots[at]}
        counts = Counts(self.layout, slots[first:] - FIRST_CELL, sums[first:])
        return Record(
            counts, self.names, self.policy, invalid, wide_rows, parts, self.threshold, self.asked, self.remarks
        )

    def snapshot(self) -> Snapshot:
        tallied = [(slot, self.invalid[name]) for slot, name in enumerate(FAULT_NAMES, 1) if name in self.invalid]
        slots, sums = np.array(tallied, np.int64).reshape(-1, 2).T
        cells = self.counts.index + FIRST_CELL
        return Snapshot(np.append(slots, cells), np.append(sums, self.counts.values), self.wide_rows, self.parts)

    def remarking(self, text: str, *topics: str) -> "Record":
        remark = Remark(text, topics)
        return self if remark in self.remarks else replace(self, remarks=(*self.remarks, remark))

    def lacking(self, kinds: Sequence[Kind], cause: str) -> "Record":
        """Adds a note of why these tallies are gone. The error for a question that needs them quotes it."""
        called = ", ".join(kind.called for kind in kinds)
        return self.remarking(f"Left out, since {cause}: {called}.", *(kind.name for kind in kinds)) if called else self

    def why_left_out(self, kind: Kind) -> str | None:
        """Says why a tally that was counted has been dropped since, or gives None."""
        return _why_left_out(self.remarks, kind)

    @property
    def layout(self) -> Layout:
        return self.counts.layout

    @cached_property
    def classes(self) -> Classes:
        return Classes(self.layout.size, self.names)

    @property
    def multilabel(self) -> bool:
        return self.layout.kind == "multilabel"

    @property
    def has_none_class(self) -> bool:
        """Whether the last class is "(none)", which has no scores of its own."""
        return self.policy.ignored is not None and self.name(self.policy.ignored) == NONE

    @property
    def dependent(self) -> bool:
        """Whether what was counted comes several to a row, as pixels, tokens and entities do."""
        return self.wide_rows or self.policy.entities

    @property
    def weighted(self) -> bool:
        return self.counts.values.dtype.kind == "f"

    @cached_property
    def total(self) -> int | float:
        return self.counts.values.sum().item()

    @cached_property
    def weight_of_a_row(self) -> float:
        """What to divide weighted counts by, to have about as many independent rows."""
        if not self.weighted:
            return 1.0
        if self.samples is None:
            return float(self.counts.values.min())
        weights = self.samples.entries()[2]
        return float(weights @ weights / weights.sum())  # as in Kish's effective sample size

    @cached_property
    def scorer(self) -> Scorer:
        part = partial(_find, self.parts, self.remarks, asked=self.asked)
        return Scorer(self.counts, self.policy, cache(part) if self.parts else part)

    @property
    def memo(self) -> dict[Any, Any]:
        return self.scorer.memo

    def part(self, kind: type[P]) -> P:
        """Raises `NotKept`, with the fix, if it was not kept and cannot be worked out."""
        return self.scorer.part(kind)

    @property
    def samples(self) -> Samples | None:
        return self.parts.get(Samples)

    @property
    def groupings(self) -> list[str]:
        return list(self.part(Groupings).by_name) if Groupings in self.parts else []

    @property
    def scored_groupings(self) -> list[str]:
        """Without "sample" if its ids repeat, which leaves its groups with no scores."""
        return [name for name in self.groupings if not self.part(Groupings).by_name[name].repeats]

    def groups_are_ids(self, grouping: str) -> bool:
        """Whether each group is one row, named by the id that the user gave it."""
        by_sample = grouping == SAMPLE and SAMPLE in self.scored_groupings
        return by_sample and not self.part(Groupings).by_name[SAMPLE].numbered

    def policy_in_groups(self, ignore_empty: bool) -> Policy:
        if ignore_empty:
            return replace(self.policy, empty="no target")
        # A `zero_division` above 0 says what a group with nothing to find and nothing found is to score.
        scored = self.policy.zero_division > 0 and self.layout.kind != "multiclass"
        return replace(self.policy, empty="keep" if scored else "absent")

    def mistakes(self, limit: int | None = None) -> Mistakes | None:
        """Gives the kept mistakes, or the `limit` most confident among the kept samples."""
        if self.samples is None:
            return self.parts.get(Mistakes)
        rows, cells, margins = self.samples.mistakes()
        return Mistakes.among(limit or max(1, len(rows)), self.samples.ids[rows], cells, margins)

    def parse(self, name: Any, average: str | None = "auto") -> Name:
        """`name` may also be a key that a score was asked under, if it is no score's name."""
        own, by_key = dict(self.asked.own), dict(self.asked.scores)
        try:
            parsed = parse_name.parse(name, average, self.layout, self.policy, own)
        except ValueError:
            if not isinstance(name, str) or by_key.get(name, name) == name:
                raise
            parsed = parse_name.parse(by_key[name], average, self.layout, self.policy, own)
        if self.asked.raw_scores and parsed.row.needs in OF_PROBABILITIES:
            raise NotKept(NO_PROBABILITIES)
        if self.asked.soft_targets and parsed.row.needs in (LogLoss, Brier):
            raise NotKept(f"{parsed.base} {OF_HARD_LABELS}")
        return parsed._replace(ignore_empty=True) if self.asked.ignore_empty else parsed

    def own_version(self, name: Name) -> Name:
        """Adapts another record's score to this one. A loaded `Score` holds only for its own counts."""
        if isinstance(name.row, OwnRow) and name.row.function is None:
            return name._replace(row=dict(self.asked.own).get(name.base, name.row))
        return name

    def asked_names(self) -> dict[str, Name]:
        """Parses the scores that were asked for. Those asked for each class get their default average."""
        return {key: self.parse(name, self.asked.average).overall(self.policy) for key, name in self.asked.scores}

    def score(self, name: str, average: str | None) -> np.ndarray:
        """Works out a score of the table, or one that was asked for."""
        return (SCORES.get(name) or self.parse(name).row).value(self.scorer, average)

    def undefined(self, name: str) -> np.ndarray:
        """The seen classes whose score is 0/0."""
        empty = (ratio(self.scorer, name)[1] == 0) & self.scorer.seen
        return empty if math.isnan(self.policy.zero_division) else empty & ~np.isnan(self.score(name, None))

    def entity_errors(self) -> dict[str, int | float]:
        """Counts the kinds of entity error. An actual entity that was not found is of one of the first three."""
        if SpanErrors not in self.parts:
            return {}
        counts, none = self.counts, self.policy.ignored
        types = counts.values[~counts.right & (counts.actual != none) & (counts.predicted != none)].sum().item()
        kinds = ("wrong type", "wrong boundary", "missed", "spurious")
        return dict(zip(kinds, [types, *self.part(SpanErrors).by_class.sum(0).tolist()], strict=True))

    def name(self, index: int) -> str:
        return str(index) if self.names is None else self.names[index]

    def all_names(self) -> tuple[str, ...]:
        return self.classes.all_names

    def keyed_by_class(self, key: str, values: Any, labels: Sequence[str] | None = None) -> dict[str, Any]:
        """Puts each class's value under a key such as "f1/cat". `labels` stand in for the classes' names."""
        classes = enumerate(zip(labels or self.all_names(), values, strict=True))
        return {f"{key}/{label}": each for index, (label, each) in classes if index != self.policy.ignored}

    def cell_names(self, cell: int) -> tuple[str, str]:
        """The actual and the predicted name of a flat index."""
        return cell_names(cell, self.name, None if self.multilabel else self.layout.size)

    def row_totals(self) -> np.ndarray:
        """For each occupied cell, the total of its row."""
        return self.counts.sums.support.ravel()[self.counts.index // self.layout.side]

    def largest_errors(self, k: int) -> np.ndarray:
        """Finds the k largest confusions among the occupied cells."""
        return largest(self.counts.errors, k)

    def confusions(self, k: int) -> list[Confusion]:
        counts, top = self.counts, self.largest_errors(k)
        return [
            Confusion(*self.cell_names(cell), value, value / row)
            for cell, value, row in zip(
                counts.index[top].tolist(), counts.values[top].tolist(), self.row_totals()[top].tolist(), strict=True
            )
        ]

    def worst_classes(self, k: int) -> np.ndarray:
        """Seen classes from the lowest F1 up. Among equals, more errors come first, and then more misses."""
        seen = np.flatnonzero(self.scorer.seen)
        classes = self.scorer.classes
        f1 = divide(*ratio(self.scorer, "f1"), 2)[seen]  # a label that never came up has nothing to fix
        return seen[np.lexsort((-classes.fn[seen], -(classes.fp + classes.fn)[seen], f1))[:k]]

    def block(self, classes: np.ndarray) -> np.ndarray:
        """The dense counts among some classes, in the order given. For multilabel, a row of TN, FP, FN, TP each."""
        counts = self.counts
        place = np.full(self.layout.size, -1)
        place[classes] = np.arange(len(classes))
        if self.multilabel:
            rows, columns = place[counts.label], counts.index % 4
        else:
            rows, columns = place[counts.actual], place[counts.predicted]
        inside = (rows >= 0) & (columns >= 0)
        block = np.zeros((len(classes), 4 if self.multilabel else len(classes)), counts.values.dtype)
        block[rows[inside], columns[inside]] = counts.values[inside]
        return block


def _find(parts: Parts, remarks: tuple[Remark, ...], kind: type[P], asked: Asked = Asked()) -> P:  # noqa: B008
    if asked.raw_scores and kind in OF_PROBABILITIES:
        raise NotKept(NO_PROBABILITIES)
    if (part := find(parts, kind)) is not None:
        return part
    raise NotKept(
        _why_left_out(remarks, kind)
        or f"This result holds no {kind.called}. {asked.how_to_keep(kind.asked_by, kind.needs_ids)} A sum of results "
        "holds only what each of them held."
    )


def _why_left_out(remarks: tuple[Remark, ...], kind: Kind) -> str | None:
    reasons = (remark.text for remark in remarks if kind.name in remark.topics)
    return next((f"This result holds no {kind.called}. {reason}" for reason in reasons), None)


def describe_threshold(threshold: Sequence[float]) -> str:
    if min(threshold) == max(threshold):
        shown = f"{threshold[0]:.6g}"
        return f"threshold {threshold[0] if shown == '1' and threshold[0] < 1 else shown}"
    return f"thresholds from {min(threshold):.4g} to {max(threshold):.4g}"


def cell_names(cell: int, name: Callable[[int], str], classes: int | None) -> tuple[str, str]:
    """The actual and the predicted name of a flat index. `classes` is None for multilabel."""
    if classes is not None:
        return name(cell // classes), name(cell % classes)
    answers = (f"not {name(cell // 4)}", name(cell // 4))
    return answers[cell // 2 % 2], answers[cell % 2]


def largest(values: np.ndarray, k: int) -> np.ndarray:
    """Finds the k largest positive values, from the largest down. Of equals the earlier comes first."""
    where = np.flatnonzero(values > 0)
    if 0 < k < len(where):
        cut = np.sort(values[where])[-k]
        where = np.concatenate([np.flatnonzero(values > cut), np.flatnonzero(values == cut)[:k]])
    return where[np.argsort(-values[where], kind="stable")[:k]]
