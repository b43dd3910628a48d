"""What a result plainly shows. Each finding is the most extreme of many, so its test allows for all of them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torch_confmat._common.layout import CONFIDENCE_BINS
from torch_confmat._scores import curve_points, ranking
from torch_confmat._scores.averaging import divide
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.custom import OwnRow
from torch_confmat._scores.group_scores import ByGroup, clustering, telling_score
from torch_confmat._scores.operating_points import at_each_split
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._scores.score_rows import class_levels, pooled_levels
from torch_confmat._scores.thresholds import Ladder
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._uncertainty import student

_BY_CHANCE = 0.05
_CANDIDATES = 20  # of the worst classes or labels
_LEAST_GAIN = 0.005  # of a score by another threshold
_LEAST_GAP = 0.01  # between confidence and accuracy
_THRESHOLDS_AS_TESTS = 10  # neighbouring thresholds move the same rows, so all of them are as lucky as about this many
# The scores that are not best at one end of the thresholds.
_BALANCED = ("f1", "fbeta", "iou", "mcc", "balanced_accuracy", "kappa")

Cells = Callable[[Counts], np.ndarray]


def _beyond_chance(z: float, tests: float) -> bool:
    """Tests z against the tail bound exp(-z^2 / 2), which holds for few errors if z is a likelihood ratio's."""
    return z > 0 and z * z / 2 > math.log(tests / _BY_CHANCE)


def _surprise(bad: np.ndarray, trials: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """The log likelihood ratio of so many bad trials, against `rate`."""
    outcomes = (bad, trials * rate), (trials - bad, trials * (1 - rate))
    with np.errstate(all="ignore"):
        return np.sum([np.where(seen > 0, seen * np.log(seen / wanted), 0) for seen, wanted in outcomes], 0)


def _against_the_rest(bad: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Gives the signed root of the G-test that each entry goes wrong more often than all the others."""
    rate = divide(bad.sum(), trials.sum(), 0)
    twice = 2 * (_surprise(bad, trials, rate) + _surprise(bad.sum() - bad, trials.sum() - trials, rate))
    return np.sign(bad - trials * rate) * np.sqrt(twice.clip(min=0))


def _inflation(record: Record, bad: Cells, trials: Cells) -> float:
    """How many of the counts are worth one independent row, for the share of `trials` that are `bad`."""
    if not record.wide_rows or (grouping := clustering([record])) is None:
        return record.weight_of_a_row
    units = ByGroup.of(record, grouping).counts
    wrong, size = (np.bincount(units.owner, units.cells.values * each(units.cells)) for each in (bad, trials))
    rate = wrong.sum() / max(size.sum(), 1e-300)
    if not 0 < rate < 1:
        return float(size.max())
    return max(record.weight_of_a_row, ((wrong - rate * size) ** 2).sum() / (size.sum() * rate * (1 - rate)))


def _errors_inflation(record: Record) -> float:
    return _inflation(record, lambda cells: ~cells.right, lambda cells: cells.values > 0)


def occurring(record: Record) -> np.ndarray:
    """Flags the classes that are ever a target, and that the averages hold. A binary result has both of its own."""
    scorer = record.scorer
    return (scorer.seen if record.layout.kind == "binary" else scorer.averaged) & (scorer.classes.support > 0)


def score_of_classes(record: Record) -> str:
    """Two classes share all their errors, so they go by recall."""
    return "recall" if record.layout.size == 2 and not record.multilabel else "f1"


def weak_class(record: Record) -> int | None:
    """Finds a class that does clearly worse than the others that occur.

    One that is never a target is no candidate: the fault lies with the classes that are taken for it.
    """
    sums, among, two = record.scorer.classes, occurring(record), score_of_classes(record) == "recall"
    if among.sum() < 2:
        return None
    bad = (sums.fn if two else sums.fn + sums.fp) * among
    z = _against_the_rest(bad, bad + sums.tp * among)
    values, places = record.score(score_of_classes(record), None), np.flatnonzero(among)
    below_the_rest = places[values[places] < values[places].mean() - 1e-12]
    for index in below_the_rest[np.lexsort((-bad[below_the_rest], values[below_the_rest]))][:_CANDIDATES].tolist():

        def trials(cells: Counts, index: int = index) -> np.ndarray:
            if record.multilabel:
                return (cells.label == index) & (cells.index % 4 > 0)
            return (cells.actual == index) | (cells.predicted == index) & (not two)

        inflation = _inflation(record, lambda cells, trials=trials: trials(cells) & ~cells.right, trials)  # type: ignore[misc]
        if _beyond_chance(z[index] / math.sqrt(inflation), len(places)):
            return index
    return None


def large_confusion(record: Record) -> int | None:
    """The largest one's place among the occupied cells, if it stands out from an even spread of the errors."""
    counts, seen = record.counts, int(record.scorer.seen.sum()) + record.has_none_class
    choices = 2 * seen if record.multilabel else seen * (seen - 1)
    for place in record.largest_errors(1).tolist() if choices > 1 else ():
        inflation = _inflation(record, lambda cells, at=place: cells.index == counts.index[at], lambda c: ~c.right)  # type: ignore[misc]
        surprise = _surprise(counts.values[place], counts.errors.sum(), np.array(1 / choices))
        if _beyond_chance(math.sqrt(max(0, 2 * surprise / inflation)), choices):
            return place
    return None


def weak_group(record: Record, grouping: str) -> tuple[int, Name] | None:
    """Finds a group that does clearly worse, and gives its index with the score that shows it."""
    groups = ByGroup.of(record, grouping)
    if record.wide_rows:
        return _outlier(groups, telling_score(record, grouping))
    name, cells = record.parse("f1" if record.policy.entities else "accuracy"), groups.counts.cells
    bad, trials = (np.bincount(groups.counts.owner, each, groups.count) for each in (cells.errors, cells.values))
    z = _against_the_rest(bad, trials) / math.sqrt(record.weight_of_a_row)
    return (int(z.argmax()), name) if groups.count > 1 and _beyond_chance(z.max(), groups.count) else None


def _outlier(groups: ByGroup, name: Name) -> tuple[int, Name] | None:
    """The pixels of an image go wrong together, so the measure of noise is how much the other images differ."""
    values, order = groups.each(name), groups.worst_first(name)
    order = order[np.isfinite(values[order])]
    if len(order) < 4:
        return None
    others = values[order[1:]]
    gap, error = abs(values[order[0]] - others.mean()), others.std(ddof=1) * math.sqrt(1 + 1 / len(others))
    critical = student.critical(1 - 2 * _BY_CHANCE / len(order), len(others) - 1)
    return (int(order[0]), name) if gap > max(critical * error, _LEAST_GAP) else None


class BetterThreshold(NamedTuple):
    label: int
    threshold: float
    name: Name
    before: float
    after: float


def better_threshold(record: Record) -> BetterThreshold | None:
    """Finds a threshold that is clearly better, for whichever of the worst labels would gain most."""
    asked = [name for name in record.asked_names().values() if not name.grouping]
    own = [name for name in asked if isinstance(name.row, OwnRow) and name.row.function and not record.multilabel]
    name = next(iter(own + [name for name in asked if name.base in _BALANCED]), record.parse("f1"))
    labels = record.worst_classes(_CANDIDATES).tolist() if record.multilabel else [0]
    inflation = _errors_inflation(record)
    found = (_better_for(record, label, name, inflation, len(labels)) for label in labels)
    return max(filter(None, found), key=lambda each: abs(each.after - each.before), default=None)


def _better_for(record: Record, label: int, name: Name, inflation: float, labels: int) -> BetterThreshold | None:
    kept = record.part(Curves)
    ladder = Ladder(kept, ranking.levels(kept, label))
    thresholds = ladder.stops(300)
    if kept.exact:  # one that can be typed
        thresholds = np.array([_shortened(each, ladder) for each in thresholds.tolist()])
    now = record.block(np.array([label]) if record.multilabel else np.arange(2)).ravel().astype(np.float64)
    sign = 1 if name.higher_is_better else -1

    def merit(*cells: np.ndarray) -> np.ndarray:
        return sign * at_each_split([name.row], np.vstack(cells), record.policy.beta)[0]

    choices = ladder.levels.cells()[ladder.splits_at(thresholds)]
    if not len(choices) or np.isnan(values := merit(choices)).all():
        return None
    then = choices[best := int(np.nanargmax(values))]
    # The negatives and the positives that change sides each move the score, and each of those counts is Poisson's.
    before, by_negatives, by_positives = merit(now, np.append(then[:2], now[2:]), np.append(now[:2], then[2:]))
    moves, moved = np.array([by_negatives, by_positives]) - before, np.abs(then - now)[[0, 3]]
    error, gain = math.sqrt(inflation * divide(moves**2, moved, 0).sum()), values[best] - before
    if not (gain >= _LEAST_GAIN and error > 0 and _beyond_chance(gain / error, _THRESHOLDS_AS_TESTS * labels)):
        return None
    return BetterThreshold(label, float(thresholds[best]), name, sign * before, sign * values[best])


def _shortened(threshold: float, ladder: Ladder) -> float:
    if not ladder.of_raw_scores:
        return float(f"{threshold:.3g}") if threshold < 0.99 else threshold
    shorter = (float(f"{threshold:.{digits}g}") for digits in range(3, 18))
    return next(each for each in shorter if ladder.splits_at(each) == ladder.splits_at(threshold))


class Confidence(NamedTuple):
    """A mean probability, beside how often its event came true."""

    of_yes: bool  # whether the event is the positive class, and not the answer that was given
    stated: tuple[float, float]  # the least and the most that the mean can be
    came_true: float
    verdict: str | None  # "over" or "under", if chance does not explain the gap


def confidence(record: Record, of: int | None = None) -> Confidence:
    """Judges the calibration. A yes-or-no model can be off in two ways, and this gives the larger."""
    means, shares, counts = curve_points.curve(record.scorer, "calibration", of)
    total, middle = counts.sum(), (means + shares) / 2
    error = math.sqrt(_errors_inflation(record) * counts @ (middle * (1 - middle)).clip(min=0)) / total

    def judged(of_yes: bool, stated: tuple[float, float], came_true: float) -> tuple[Confidence, float]:
        gap = min(max(came_true, stated[0]), stated[1]) - came_true
        clear = abs(gap) >= _LEAST_GAP and _beyond_chance(abs(gap) / max(error, 1e-300), 2)
        return Confidence(of_yes, stated, came_true, ("over" if gap > 0 else "under") if clear else None), abs(gap)

    mean, yes_or_no = float(counts @ means / total), record.layout.kind != "multiclass"
    plain, plain_gap = judged(yes_or_no, (mean, mean), float(counts @ shares / total))
    if not yes_or_no or (likelier := _of_the_likelier_answer(record, of, means, counts)) is None:
        return plain
    sure, sure_gap = judged(False, *likelier)
    return plain if plain.verdict and (not sure.verdict or plain_gap >= sure_gap / 2) else sure


def _of_the_likelier_answer(
    record: Record, of: int | None, means: np.ndarray, counts: np.ndarray
) -> tuple[tuple[float, float], float] | None:
    """The bounds of its mean probability, and its accuracy. The middle bin of the calibration holds both answers."""
    scorer, total = record.scorer, counts.sum()
    if Curves in record.parts:
        levels = pooled_levels(scorer) if of is None else class_levels(scorer, of)
        kept, sizes = record.part(Curves), levels.positives + levels.negatives
        low, high = (ranking.as_threshold(kept, each).clip(0, 1) for each in ranking.ends(kept, levels.keys))
        sure = np.maximum([low, high], [1 - low, 1 - high])
        right = np.where(low + high > 1, levels.positives, levels.negatives).sum()
        return (float(sure.min(0) @ sizes / total), float(sure.max(0) @ sizes / total)), float(right / total)
    if set(record.threshold or ()) != {0.5}:
        return None
    sums = scorer.classes.pooled(scorer.averaged if of is None else np.arange(record.layout.size) == of)
    least = np.maximum(means, 1 - means)
    most = np.maximum(least, 0.5 + 0.5 / CONFIDENCE_BINS)
    return (float(counts @ least / total), float(counts @ most / total)), float((sums.tp + sums.tn) / total)
