"""The data of a page's curves, with their scores."""

import contextlib
from typing import Any

from torch_confmat._report import findings
from torch_confmat._report.data.findings_panel import confidence_in_words
from torch_confmat._report.data.json_numbers import figure, figures
from torch_confmat._report.data.places import Places
from torch_confmat._scores import curve_points, ranking
from torch_confmat._scores.record import Record
from torch_confmat._scores.score_rows import class_levels, pooled_levels
from torch_confmat._tallies.row_facts import NotKept

MAX_OWN_CURVES = 50
_POINTS = 200


def data(record: Record, places: Places, own_curves: int = MAX_OWN_CURVES) -> dict[str, Any] | None:
    """Under "all", and under the place of each of the worst classes."""
    if record.total == 0 or not (found := {"all": _curves(record, None, _POINTS)})["all"]:
        return None
    own = [] if record.layout.kind == "binary" else record.worst_classes(own_curves).tolist()
    return found | {str(places.of_class[index]): _curves(record, index, _POINTS // 2) for index in own}


def _curves(record: Record, of: int | None, points: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with contextlib.suppress(NotKept):
        levels = pooled_levels(record.scorer) if of is None else class_levels(record.scorer, of)
        for kind, score in (("roc", ranking.auroc), ("pr", ranking.average_precision)):
            first, second, _ = curve_points.of_levels(record.scorer, kind, levels)
            x, y = (first, second) if kind == "roc" else (second, first)
            shown = curve_points.thinned(x, y, points)
            found[kind] = {
                "x": figures(x[shown].round(4)),
                "y": figures(y[shown].round(4)),
                "area": figure(score(levels)[0]),
            }
    with contextlib.suppress(NotKept):
        if of is None or record.multilabel:
            x, y, count = map(figures, curve_points.curve(record.scorer, "calibration", of))
            if count:
                ece = float(record.score("ece", "micro") if of is None else record.score("ece", None)[of])
                verdict = " ".join(confidence_in_words(record, of, findings.confidence(record, of)))
                found["calibration"] = {"x": x, "y": y, "count": count, "ece": figure(ece), "verdict": verdict}
    return found
