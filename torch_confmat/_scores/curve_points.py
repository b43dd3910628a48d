"""The ROC, precision-recall and calibration curves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._scores import ranking
from torch_confmat._scores.averaging import Scorer, divide
from torch_confmat._scores.score_rows import class_levels, pooled_levels
from torch_confmat._tallies.calibration import Calibration
from torch_confmat._tallies.roc_scores import Curves

KINDS = ("roc", "pr", "calibration")


class RocCurve(NamedTuple):
    """From the highest threshold down. A point counts the scores at or above its threshold."""

    fpr: Any
    tpr: Any
    thresholds: Any


class PrecisionRecallCurve(NamedTuple):
    """From the lowest threshold up. The last point, precision 1 at recall 0, has no threshold."""

    precision: Any
    recall: Any
    thresholds: Any


class CalibrationCurve(NamedTuple):
    """For each bin that holds anything: the mean confidence, how often it came true, and the count."""

    confidence: Any
    frequency: Any
    count: Any


Curve = RocCurve | PrecisionRecallCurve | CalibrationCurve


def curve(scorer: Scorer, kind: str, of: int | None, convert: Callable[[np.ndarray], Any] = np.asarray) -> Curve:
    """Gives one class's curve. By default that of a binary result's positive class, or else of all classes pooled."""
    if kind not in KINDS:
        raise ValueError(f"Unknown curve {kind!r}. Choose from: {', '.join(map(repr, KINDS))}.")
    if kind == "calibration":
        return CalibrationCurve(*map(convert, _calibration(scorer, of)))
    levels = pooled_levels(scorer) if of is None else class_levels(scorer, of)
    found = of_levels(scorer, kind, levels, mirrored=scorer.kind == "binary" and of == 0)
    return type(found)(*map(convert, found))


def of_levels(scorer: Scorer, kind: str, levels: ranking.Levels, mirrored: bool = False) -> Curve:
    curves = scorer.part(Curves)
    low, high = ranking.ends(curves, levels.keys)
    thresholds = ranking.as_threshold(curves, high if mirrored else low)
    if mirrored:  # the negative class's own score
        thresholds = -thresholds if curves.raw_scores else 1 - thresholds
    hits, alarms = (np.append(each, 0) for each in levels.at_or_above())
    if kind == "pr":
        return PrecisionRecallCurve(divide(hits, hits + alarms, 1), divide(hits, hits[0]), thresholds)
    points = divide(alarms, alarms[0]), divide(hits, hits[0]), np.append(thresholds, np.inf)
    return RocCurve(*(each[::-1].copy() for each in points))


def _calibration(scorer: Scorer, of: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if of is not None and scorer.kind != "multilabel" and (scorer.kind, of) != ("binary", 1):
        whose = "top" if scorer.kind == "multiclass" else "positive"
        raise ValueError(f"The calibration curve is that of the {whose} class's probability. Leave `of` out.")
    columns = slice(None) if scorer.kind != "multilabel" else scorer.averaged if of is None else [of]
    count, hits, confidence = (each[columns].sum(0) for each in scorer.part(Calibration).totals())
    held = count > 0
    return confidence[held] / count[held], hits[held] / count[held], count[held]


def operating_point(scorer: Scorer, kind: str, of: int | None) -> tuple[float, float]:
    """Where the counted predictions lie: (fpr, tpr) on the ROC curve, and (recall, precision) on the other."""
    s = scorer.classes.pooled(scorer.averaged if of is None else np.arange(len(scorer.seen)) == of)
    recall = float(divide(s.tp, s.support))
    return (float(divide(s.fp, s.fp + s.tn)), recall) if kind == "roc" else (recall, float(divide(s.tp, s.predicted)))


def thinned(x: np.ndarray, y: np.ndarray, points: int) -> np.ndarray:
    """Which points to draw: about this many, evenly spaced along the line."""
    if len(x) <= points:
        return np.arange(len(x))
    along = np.append(0, np.nan_to_num(np.abs(np.diff(x)) + np.abs(np.diff(y))).cumsum())
    chosen = along.searchsorted(np.linspace(0, along[-1], points))
    return np.unique(np.append(chosen, len(x) - 1).clip(max=len(x) - 1))
