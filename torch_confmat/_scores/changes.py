"""What differs between two results, with classes matched by name."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from torch_confmat._common.layout import Layout
from torch_confmat._inputs.ids import Key
from torch_confmat._scores.averaging import divide
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.group_scores import over_folds, value
from torch_confmat._scores.record import Record, cell_names, describe_threshold, largest
from torch_confmat._scores.score_table import of_counts
from torch_confmat._tallies.row_facts import NotKept

NO_TEST = (
    "No change is marked significant: on the same samples that depends on which ones changed, and two matrices do not "
    "say. A paired test needs both counted by ConfusionMetrics or its like, with keep_samples=True."
)


class PairedTest(NamedTuple):
    """Whether two results on the same data really differ.

    Attributes:
        difference: The later score less the earlier.
        low: The lower end of its interval.
        high: The upper end.
        p_value: It is two-sided.
        method: "mcnemar", "delong", "permutation" or "bootstrap".
        fixed: The ids that became right, or with `cluster` the groups that got better.
        broken: The ids that became wrong, or the groups that got worse.
    """

    difference: float
    low: float
    high: float
    p_value: float
    method: str
    fixed: list[Key]
    broken: list[Key]

    def __repr__(self) -> str:
        return (
            f"PairedTest(difference={self.difference:+.4f}, low={self.low:+.4f}, high={self.high:+.4f}, p_value="
            f"{self.p_value:.2g}, method={self.method!r}, "
            f"fixed=<{len(self.fixed):,} ids>, broken=<{len(self.broken):,} ids>)"
        )


class ScoreChange(NamedTuple):
    before: float
    after: float
    change: float


class ClassChange(NamedTuple):
    """Of one class's F1."""

    name: str
    before: float
    after: float
    change: float


class ConfusionChange(NamedTuple):
    """`change` is `after` less `scaled`."""

    actual: str
    predicted: str
    before: int | float
    after: int | float
    change: float

    @property
    def scaled(self) -> float:
        """`before`, at the later size of the actual class. It is not scaled if either side has none of that class."""
        return self.after - self.change

    @property
    def is_scaled(self) -> bool:
        return not math.isclose(self.scaled, self.before, rel_tol=1e-9, abs_tol=1e-9 * self.after)


class AskedScores(dict[str, ScoreChange]):
    """Lists the scores that were asked for. The other scores of the counts can be looked up by name."""

    def __init__(self, listed: Mapping[str, ScoreChange], every: Mapping[str, ScoreChange] | None = None) -> None:
        super().__init__(listed)
        self._every = every or {}

    def __missing__(self, name: str) -> ScoreChange:
        return self._every[name]


@dataclass(frozen=True)
class Changes:
    scores: dict[str, ScoreChange]
    gained: list[ClassChange]
    lost: list[ClassChange]
    grew: list[ConfusionChange]
    shrank: list[ConfusionChange]
    only_before: list[str]
    only_after: list[str]
    notes: list[str]
    test: PairedTest | None = None
    tested: str = ""  # the name of its score


def scored_like(before: Record, after: Record) -> Record:
    """So that a changed setting does not pass for a changed model."""
    policy = replace(before.policy, zero_division=after.policy.zero_division, beta=after.policy.beta)
    return replace(before, policy=policy)


def changes(before: Record, after: Record, k: int, average: str) -> Changes:
    if before.layout.kind != after.layout.kind:
        raise ValueError(f"Cannot compare a {after.layout.kind} result with a {before.layout.kind} one.")
    if before.policy.entities != after.policy.entities:
        raise ValueError("Cannot compare counts of entities with counts of samples or tokens.")
    before = scored_like(before, after)
    asked = _asked_of_parts(before, after)
    listed = [*(name.text for name in after.asked_names().values()), *asked]
    if after.layout.sparse and (before.layout, before.names) == (after.layout, after.names):
        before, after = _seen_only(before, after)
    old_names, new_names = before.all_names(), after.all_names()
    moved = np.array([-1 if place is None else place for place in after.classes.places_of(before.classes)])
    old = np.flatnonzero(moved >= 0)
    new = moved[old]
    if len(old) == 0:
        raise ValueError("The two results share no class name. Give both the same class_names.")

    notes = [NO_TEST]
    if before.threshold and after.threshold and before.threshold != after.threshold:
        was, now = (describe_threshold(each) for each in (before.threshold, after.threshold))
        notes.append(f"The thresholds differ: {was} before, and {now} after.")
    if len(old) < max(len(old_names), len(new_names)):
        notes.append("The classes differ, so the overall scores are not over the same task.")
    if not np.allclose(_sizes(before)[old], _sizes(after)[new], rtol=1e-9, atol=0):
        notes.append("The class sizes differ, so these are not the same samples. Earlier confusions are scaled to fit.")
    if {moved[index] for index in before.policy.excluded} != set(after.policy.excluded):
        notes.append("The two leave different classes out of their averages.")
    if (np.diff(new) < 0).any() and after.layout.kind == "binary":
        notes.append("The two take different classes as the positive one.")
    elif (np.diff(new) < 0).any():
        notes.append("The classes are in another order, which by itself changes the linear and quadratic kappa.")

    pairs = {name: (before.score(name, average), after.score(name, average)) for name in of_counts(after.policy)}
    every = {name: ScoreChange(float(a), float(b), float(b - a)) for name, (a, b) in (pairs | asked).items()}
    scores = AskedScores({name: every[name] for name in listed if name in every}, every)
    was_f1, now_f1 = before.score("f1", None)[old], after.score("f1", None)[new]

    def classes(sign: int) -> list[ClassChange]:
        return [
            ClassChange(new_names[new[i]], float(was_f1[i]), float(now_f1[i]), float(now_f1[i] - was_f1[i]))
            for i in largest(sign * (now_f1 - was_f1), k)
        ]

    grew, shrank = _confusions(before, after, moved, k)
    only_before = [old_names[index] for index in np.flatnonzero(moved < 0)]
    only_after = [new_names[index] for index in np.setdiff1d(np.arange(len(new_names)), new)]
    return Changes(scores, classes(1), classes(-1), grew, shrank, only_before, only_after, notes)


def _sizes(record: Record) -> np.ndarray:
    """The support of each class. That of "(none)" is the model's doing, so it counts as one in every result."""
    support = record.scorer.classes.support
    return (
        np.where(np.arange(len(support)) == record.policy.ignored, 1.0, support) if record.policy.entities else support
    )


def _asked_of_parts(before: Record, after: Record) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The scores beyond the usual ones that the later one was asked for, where both have them."""
    found = {}
    asked = list(after.asked_names().values())
    for name in (*asked, *filter(None, (over_folds(after, each) for each in asked))):
        if name.text not in of_counts(after.policy):
            with contextlib.suppress(NotKept):
                found[name.text] = value(before, before.own_version(name)), value(after, name)
    return found


def _seen_only(*records: Record) -> list[Record]:
    """The same records without the classes that none of them has seen, so that the cost follows those that one has."""
    policies = [record.policy for record in records]
    named = [[0, *policy.excluded, policy.ignored or 0] for policy in policies]
    kept = np.unique(np.concatenate([*named, *(c for r in records for c in (r.counts.actual, r.counts.predicted))]))
    layout, names = Layout("multiclass", len(kept)), tuple(map(records[0].name, kept.tolist()))
    found = []
    for record, policy in zip(records, policies, strict=True):
        index = kept.searchsorted(record.counts.actual) * len(kept) + kept.searchsorted(record.counts.predicted)
        ignored = None if policy.ignored is None else int(kept.searchsorted(policy.ignored))
        policy = replace(policy, ignored=ignored, excluded=tuple(kept.searchsorted(policy.excluded).tolist()))
        found.append(Record(Counts(layout, index, record.counts.values, places=kept), names, policy))
    return found


def _confusions(before: Record, after: Record, moved: np.ndarray, k: int) -> list[list[ConfusionChange]]:
    """Lists the confusions that grew and those that shrank, over the classes of both results."""
    gone = np.flatnonzero(moved < 0)
    size = after.layout.size + len(gone)
    places = moved.copy()  # of the earlier classes, among the later ones and then those that are gone
    places[gone] = np.arange(after.layout.size, size)
    side = 2 if after.multilabel else size

    def errors_of(record: Record, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The wrong cells, their counts, and the total of each row."""
        counts, wrong = record.counts, ~record.counts.right
        if record.multilabel:
            cells = places[counts.label] * 4 + counts.index % 4
        else:
            cells = places[counts.actual] * side + places[counts.predicted]
        totals = np.zeros((size, 2 if record.multilabel else 1))
        totals[places] = counts.sums.support.reshape(len(places), -1)
        return cells[wrong], counts.values[wrong], totals.ravel()

    old_cells, old_counts, old_totals = errors_of(before, places)
    new_cells, new_counts, new_totals = errors_of(after, np.arange(after.layout.size))
    cells = np.union1d(old_cells, new_cells)
    was, now = np.zeros(len(cells), old_counts.dtype), np.zeros(len(cells), new_counts.dtype)
    was[cells.searchsorted(old_cells)] = old_counts
    now[cells.searchsorted(new_cells)] = new_counts

    # A class that one side has none of has no rate to compare, so its counts stand as they are.
    scale = np.where(new_totals > 0, divide(new_totals, old_totals, 1), 1)
    if after.policy.entities:
        scale[after.policy.ignored] = 1
    change = now - was * scale[cells // side]
    change[np.abs(change) <= 1e-9 * now] = 0

    names = [*after.all_names(), *map(before.name, gone.tolist())]

    def described(index: int) -> ConfusionChange:
        answers = cell_names(int(cells[index]), names.__getitem__, None if after.multilabel else size)
        return ConfusionChange(*answers, was[index].item(), now[index].item(), float(change[index]))

    return [[*map(described, largest(sign * change, k))] for sign in (1, -1)]
