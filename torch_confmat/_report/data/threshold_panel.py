"""What a page needs to count at another threshold: each label's scores in order, and if they are few, the rows."""

from typing import Any

import numpy as np

from torch_confmat._report.data.json_numbers import amounts, packed
from torch_confmat._report.data.places import Places
from torch_confmat._scores import ranking
from torch_confmat._scores.record import Record
from torch_confmat._scores.score_rows import pooled_levels
from torch_confmat._scores.thresholds import Ladder
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.samples import Samples

MAX_SCORES = 60_000
_MOST_STOPS = 2000
_SQUEEZED = 0.15  # of the slider


def ladders(record: Record) -> dict[str, Any] | None:
    """Lists each label's scores in order. If there are too many, the page can count only at the `stops`."""
    if record.layout.kind == "multiclass" or Curves not in record.parts or record.total == 0:
        return None
    kept, stops = record.part(Curves), None
    labels = [Ladder(kept, ranking.levels(kept, label)) for label in range(record.layout.matrices)]
    if not kept.exact or sum(len(each.high) for each in labels) > MAX_SCORES:
        spread = Ladder(kept, pooled_levels(record.scorer)).stops(min(_MOST_STOPS, MAX_SCORES // len(labels)))
        stops = np.unique([*spread, *set(record.threshold or ())]) if kept.exact else spread
    span = _span(record, labels) if kept.raw_scores else None
    return {
        "logits": kept.from_logits and not kept.raw_scores,
        "span": span,
        "slider": None if span is None else _ends_of_slider(record, labels, *span),
        "stops": None if stops is None else stops.tolist(),
        "labels": [_levels(each, stops) for each in labels],
    }


def _span(record: Record, labels: list[Ladder]) -> list[float]:
    """Of raw scores: two thresholds between which every split can be made."""
    ends = [*(record.threshold or ())]
    for ladder in labels:
        thresholds = ladder.choices()[1]
        ends += [*thresholds[:1], *thresholds[-1:]]
    return [float(min(ends)), float(max(ends))]


def _ends_of_slider(record: Record, labels: list[Ladder], least: float, most: float) -> list[float]:
    """A few huge distances would squeeze all the useful thresholds into a corner. The box still takes any."""
    telling = [*(record.threshold or ())]
    for ladder in labels:
        telling += [*ladder.low[ladder.levels.positives > 0][:1], *ladder.high[ladder.levels.negatives > 0][-1:]]
    low, high = np.clip([min(telling, default=least), max(telling, default=most)], least, most).tolist()
    if not 0 < high - low < _SQUEEZED * (most - least):
        return [least, most]
    return [max(least, low - (high - low) / 2), min(most, high + (high - low) / 2)]


def _levels(ladder: Ladder, stops: np.ndarray | None) -> dict[str, Any]:
    """The highest score of each level, and how many negatives and positives it holds."""
    count = len(ladder.high)
    starts = np.arange(count) if stops is None else np.unique([0, *ladder.splits_at(stops)])
    starts = starts[starts < count]
    return {
        "tops": packed(ladder.high[np.append(starts, count)[1:] - 1]),
        "negatives": amounts(np.add.reduceat(ladder.levels.negatives, starts)),
        "positives": amounts(np.add.reduceat(ladder.levels.positives, starts)),
    }


def why_no_rows(record: Record) -> str | None:
    """Why the groups and the mistakes stay at the threshold that was counted at."""
    if record.layout.kind == "multiclass" or Curves not in record.parts:
        return (
            record.why_left_out(Curves) or f"A threshold moves with curves. {record.asked.how_to_keep('curves=True')}"
        )
    if record.wide_rows:
        return "Each pixel's or token's score is not kept by group."
    if (samples := record.samples) is None:
        how = record.asked.how_to_keep("keep_samples=True", with_ids=True)
        return record.why_left_out(Samples) or f"To follow the threshold, the page needs the samples. {how}"
    if "scores" not in samples.columns or samples.cells.size > MAX_SCORES or not record.part(Curves).exact:
        return f"The page holds each sample's score only up to {MAX_SCORES:,} scores."
    return None


def rows(record: Record, places: Places) -> dict[str, Any] | None:
    """Lists each sample's scores, by row and then by label, so that groups and mistakes can follow the threshold."""
    if why_no_rows(record):
        return None
    samples = record.part(Samples)
    return {
        "ids": [*map(str, samples.ids.tolist())],
        "scores": packed(samples.columns["scores"].ravel()),
        "truths": "".join(np.array(["0", "1", "-"])[samples.cells.ravel() // 2]),  # - was not counted
        "weights": amounts(samples.weights.ravel()) if record.weighted else None,
        "groups": places.groups_of(np.arange(len(samples))),
    }
