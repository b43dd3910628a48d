"""The counts at other thresholds, and the best threshold."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from torch_confmat._common.layout import occupied
from torch_confmat._inputs.batch import cuts_of
from torch_confmat._scores import ranking
from torch_confmat._scores.averaging import Scorer, divide
from torch_confmat._scores.cells import Counts, UnitCounts, Weighted
from torch_confmat._scores.curve_points import thinned
from torch_confmat._scores.custom import OwnRow
from torch_confmat._scores.operating_points import at_each_split
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import THRESHOLD, Record, Remark, describe_threshold
from torch_confmat._scores.score_rows import pooled_levels
from torch_confmat._scores.score_table import SCORES
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.samples import Samples
from torch_confmat._tallies.snapshot import with_scores_once

_SHARED_CHOICES = 1000


class Ladder:
    """One label's levels, as the ways to split them. Split n leaves the n lowest levels negative."""

    def __init__(self, curves: Curves, levels: ranking.Levels) -> None:
        self._curves, self.levels = curves, levels
        self.of_logits, self.of_raw_scores = curves.from_logits, curves.raw_scores
        self.low, self.high = ranking.ends(curves, levels.keys)

    def _cuts(self, thresholds: Any) -> np.ndarray:
        return cuts_of(thresholds, self._curves.from_logits, self._curves.raw_scores)

    def splits_at(self, thresholds: Any) -> Any:
        return self.high.searchsorted(self._cuts(thresholds), "right")

    def split_at(self, threshold: float) -> int | None:
        """Gives how many levels lie at or below a threshold, or None if it falls within a bucket."""
        cut, split = self._cuts(threshold), int(self.splits_at(threshold))
        return None if split < len(self.low) and self.low[split] <= cut else split

    def choices(self) -> tuple[np.ndarray, np.ndarray]:
        """The splits that a threshold can make while equal to no score, and such a threshold for each."""
        curves, low, high, keys = self._curves, self.low, self.high, self.levels.keys
        if not len(keys):
            return keys.astype(np.int64), np.empty(0)
        if curves.exact:
            room = self._room_beyond_the_ends()
            outer = (low[0] - room, high[-1] + room) if curves.from_logits else (0, 1)
            below, above = np.append(outer[0], high), np.append(low, outer[1])
            with np.errstate(invalid="ignore"):  # beside an infinite logit
                ends = np.where(np.isinf(below), above - room, below), np.where(np.isinf(above), below + room, above)
                cuts = (ends[0] + ends[1]) / 2
            cuts = np.where(np.isinf(below) & np.isinf(above), 0, cuts)
        else:  # on the edge of a bucket, so that it is exact for other results too
            last = (np.append(keys[0] - 2, keys) + np.append(keys, keys[-1] + 1)) // 2
            last = last.clip(0, curves.grid.count_ - 2)
            cuts = (curves.grid.ends(last)[1] + curves.grid.ends(last + 1)[0]) / 2
        thresholds = ranking.as_threshold(curves, cuts)
        with np.errstate(invalid="ignore"):
            cuts = self._cuts(thresholds)  # as a metric would have them
            sound = np.append(True, high < cuts[1:]) & np.append(cuts[:-1] < low, True)
        sound &= np.isfinite(thresholds) if curves.raw_scores else (thresholds >= 0) & (thresholds <= 1)
        return np.flatnonzero(sound), thresholds[sound]

    def _room_beyond_the_ends(self) -> float:
        finite = self.low[np.isfinite(self.low)]
        if not self.of_raw_scores or not len(finite):
            return 2.0
        return float(max(np.ptp(finite) / 50, np.abs(finite).max() / 10**6)) or 2.0

    def stops(self, count: int) -> np.ndarray:
        """About this many of the thresholds, evenly spread along the curves."""
        splits, thresholds = self.choices()
        _, alarms, _, hits = self.levels.cells()[splits].T
        recall, fpr = (divide(each, each.max(initial=0), 0) for each in (hits, alarms))
        return thresholds[thinned(recall, fpr + divide(hits, hits + alarms, 1), count)]


def curves_of(record: Record) -> Curves:
    if record.layout.kind == "multiclass":
        raise ValueError(
            "A multiclass result has no threshold: it predicts the largest score. For two classes, count with "
            "BinaryConfusionMetrics, which also takes a head of two."
        )
    return record.part(Curves)


def check_tunable(name: Name) -> None:
    if name.row.needs or name.grouping:
        raise ValueError(
            f"A threshold is chosen for a score of the pooled counts, such as f1 or mcc, not for {name.text!r}."
        )


def best(record: Record, name: Name, floors: Mapping[Name, float], must_be_best: bool = True) -> np.ndarray:
    """Finds each label's best threshold. A micro average ties the labels together, so it gets one for all.

    With `must_be_best`, it raises if a cut that no threshold can make would do better.
    """
    curves, labels = curves_of(record), record.layout.matrices
    for each in (name, *floors):
        check_tunable(each)
    if record.total == 0:
        raise ValueError("Nothing has been counted, so there is no threshold to choose.")
    counted = np.broadcast_to(record.threshold or 0.5, labels)
    if record.multilabel and any(isinstance(each.row, OwnRow) for each in (name, *floors)):
        return np.full(labels, _best_for_all_labels(record, name, floors))
    search = partial(_best, record, name, floors, must_be_best)
    if name.average == "micro":
        return np.full(labels, search(Ladder(curves, pooled_levels(record.scorer)), counted[0], ""))
    found = []
    for label in range(labels):
        whose = f" for {record.name(label)!r}" if record.multilabel else ""
        found.append(search(Ladder(curves, ranking.levels(curves, label)), counted[label], whose))
    return np.array(found)


def _best(
    record: Record,
    name: Name,
    floors: Mapping[Name, float],
    must_be_best: bool,
    ladder: Ladder,
    counted: float,
    whose: str,
) -> float:
    rows = [name.row, SCORES["accuracy"], *(floor.row for floor in floors)]
    values, accuracy, *limited = at_each_split(rows, ladder.levels.cells(), record.policy.beta)
    allowed = ~np.isnan(values)
    for floor, reached in zip(floors.values(), limited, strict=True):
        allowed &= reached >= floor - 1e-12
    merit = np.where(allowed, values if name.row.higher_is_better else -values, -np.inf)
    splits, thresholds = ladder.choices()
    top = merit[splits].max(initial=-np.inf)
    if not (floors or (ladder.levels.positives.any() and ladder.levels.negatives.any())):
        now = ladder.split_at(counted)  # with one kind of answer only, move only for a better score
        if now is None or not allowed[now] or merit[now] >= top:
            return counted
    if must_be_best and merit.max() > top + 1e-12:
        raise ValueError(_unreachable(ladder, name, whose, float(values[merit.argmax()]), int(merit.argmax())))
    if top == -np.inf and not allowed[splits].any():
        wanted = " and ".join(f"{each.text} >= {floor:g}" for each, floor in floors.items())
        most = [f"{each.text} {np.fmax.reduce(v, initial=np.nan):.4g}" for each, v in zip(floors, limited, strict=True)]
        advice = f" Each by itself reaches at most: {', '.join(most)}. Lower the floors." if floors else ""
        raise ValueError(f"No threshold{whose} gives {wanted or f'a value of {name.text}'}.{advice}")
    fewest_errors = np.where(merit[splits] >= top - 1e-12, accuracy[splits], -1).argmax()
    return float(thresholds[fewest_errors])


def _best_for_all_labels(record: Record, name: Name, floors: Mapping[Name, float]) -> float:
    """Tries evenly spaced thresholds that all labels share, since a user's function reads them at once."""
    curves, layout = curves_of(record), record.layout
    _, choices = Ladder(curves, pooled_levels(record.scorer)).choices()
    choices = choices[np.unique(np.linspace(0, len(choices) - 1, _SHARED_CHOICES).round().astype(int))]
    ladders = [Ladder(curves, ranking.levels(curves, label)) for label in range(layout.matrices)]
    cells = np.concatenate([each.levels.cells()[each.splits_at(choices)] for each in ladders], 1)
    scorer = Scorer(Weighted(UnitCounts.of_cells(layout, np.arange(layout.cells)), cells.T.copy()), record.policy)
    values = name.row.value(scorer, name.average)
    for each, floor in floors.items():
        values[~(each.row.value(scorer, each.average) >= floor - 1e-12)] = np.nan
    if np.isnan(values).all():
        raise ValueError(f"No threshold gives a value of {name.text}{' within the floors' * bool(floors)}.")
    return float(choices[(np.nanargmax if name.higher_is_better else np.nanargmin)(values)])


def _unreachable(ladder: Ladder, name: Name, whose: str, best: float, split: int) -> str:
    found = f"{name.text}{whose} would reach {best:.4g}"
    if ladder.of_raw_scores:
        return (
            f"{found} at a cut that no finite threshold can make: beside an infinite score, or between two that are "
            "neighbouring floats. Clip the scores to a finite range, or round them."
        )
    if not ladder.of_logits:
        return (
            f"{found} at a cut that no threshold in [0, 1] can make: a score must exceed the threshold, so a "
            "score of 0 is never positive. Count logits, or scores that are clipped above 0."
        )
    near = np.nan_to_num(ladder.low[min(split, len(ladder.low) - 1)], posinf=ladder.high[split - 1], neginf=0)
    return (
        f"{found} at a cut near {near:.7g}, where logits are so large that their probabilities are the same float. "
        f"Count the scores minus {near:.7g} in their place, which keeps their order. If they are no logits, pass "
        "raw_scores=True."
    )


def standing_somewhere(record: Record) -> Record:
    """Raw scores may be counted without a threshold. Their result then stands at that of the best F1."""
    if not record.asked.raw_scores or record.threshold is not None or record.total == 0:
        return record
    curves = record.part(Curves)
    above_all = Ladder(curves, pooled_levels(record.scorer)).choices()[1][-1]  # for a label that is never true
    found = best(replace(record, threshold=(float(above_all),)), record.parse("f1"), {}, must_be_best=False)
    return moved(record, tuple(found.tolist())).remarking(
        "No threshold was given, so the counts stand at the one with the best F1. It was chosen on this data, which "
        "flatters them.",
        THRESHOLD,
    )


def moved(record: Record, thresholds: tuple[float, ...]) -> Record:
    """Counts again at other thresholds. One within a bucket moves to its edge, so that the counts stay exact."""
    curves, labels = curves_of(record), record.layout.matrices
    used, cells = np.broadcast_to(thresholds, labels).tolist(), []
    for label in range(labels):
        ladder = Ladder(curves, ranking.levels(curves, label))
        split = ladder.split_at(used[label])
        if split is None:
            splits, choices = ladder.choices()
            nearest = np.abs(choices - used[label]).argmin()
            split, used[label] = splits[nearest], float(choices[nearest])
        cells.append(ladder.levels.cells()[split])
    remarks = [each for each in record.remarks if THRESHOLD not in each.topics]
    if used != np.broadcast_to(thresholds, labels).tolist():
        text = f"The scores are in buckets, so {describe_threshold(thresholds)} moved to the nearest edge."
        remarks.append(Remark(text, (THRESHOLD,)))
        thresholds = tuple(used)
    parts = {kind: part for kind, part in record.parts.items() if kind.any_threshold}
    if record.samples is not None and "scores" in record.samples.columns:
        rows = record.samples.rows(tuple(used))
        rows.request = replace(rows.request, group_by=tuple(record.groupings))
        parts |= {kind: kind.of(rows) for kind in (Samples, Groupings) if kind in record.parts}
    counts = Counts(record.layout, *occupied(np.concatenate(cells).astype(record.counts.values.dtype)))
    found = replace(record, counts=counts, threshold=thresholds, parts=with_scores_once(parts), remarks=tuple(remarks))
    return found.lacking([kind for kind in record.parts if kind not in parts], "they were counted at another threshold")
