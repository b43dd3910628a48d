"""The scores of a page: the headline with its intervals, and what the page needs to follow a filter with each."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from torch_confmat._display import group_table, summary
from torch_confmat._report.data.formulas import has_formula
from torch_confmat._report.data.json_numbers import figure, figures, interval
from torch_confmat._report.data.places import Places
from torch_confmat._scores.custom import OwnRow
from torch_confmat._scores.group_scores import asked_values, clustering, over_folds, value
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._tallies.samples import Samples
from torch_confmat._uncertainty.choose_method import cluster_for, needs_rows
from torch_confmat._uncertainty.intervals import intervals

# How many cells, or rows, may be resampled for an interval.
RESAMPLED, RESAMPLED_IN_A_HURRY = 50_000, 500


def described(record: Record, key: str, name: Name) -> dict[str, Any]:
    """Describes a score for the page. `formula` is its name in scores.js, or None if only Python can work it out."""
    about = name.text if name.text != key else ""
    by_class = name.row.by_class(record.layout.kind)
    if by_class and name.average and record.layout.kind != "binary" and f"_{name.average}" not in name.text:
        about = f"{about} {name.average}".strip()
    return {
        "key": key,
        "about": about,
        "formula": name.base if has_formula(name) and not name.grouping else None,
        "column": name.base if by_class else None,
        "average": name.average,
        "higherIsBetter": name.higher_is_better,
        "anyThreshold": bool(name.row.needs and name.row.needs.any_threshold),
    }


def shown_names(record: Record) -> dict[str, Name]:
    """Lists the scores that were asked for, adding the mean over folds of any ranking score."""
    names = {key: name for key, (name, _) in asked_values(record).items()}
    for mean in filter(None, [over_folds(record, name) for name in names.values()]):
        with contextlib.suppress(NotKept):
            value(record, mean)
            names.setdefault(mean.text, mean)
    return names


def headline(record: Record, hurry: bool, logged: Mapping[str, Any] | None, notes: list[str]) -> list[dict[str, Any]]:
    """Makes a card for each score. `logged` are the run's values, which outlast a thinned record's tallies."""
    names, cards = shown_names(record), {}
    values = {key: float(value(record, name)) for key, name in names.items()}
    bounds = _bounds(record, list(names.values()), RESAMPLED_IN_A_HURRY if hurry else RESAMPLED, notes)
    for key, name in names.items():
        cards[key] = described(record, key, name) | {"value": figure(values[key]), "interval": interval(*bounds[name])}
    lacking: dict[str, list[str]] = {}
    for key in (key for key, card in cards.items() if card["interval"] is None and math.isfinite(values[key])):
        lacking.setdefault(_why_no_interval(record, names[key]), []).append(key)
    notes += [f"No interval for {', '.join(keys)}: {why}." for why, keys in lacking.items()]
    if logged is None:
        return list(cards.values())
    # A card's interval belongs to its value. The first release logged four decimals.
    same = {key for key in logged.keys() & cards.keys() if abs(float(logged[key] or 0) - values[key]) < 1e-4}
    return [cards[key] if key in same else {"key": key, "value": each} for key, each in logged.items()]


def _bounds(record: Record, names: list[Name], most: int, notes: list[str]) -> dict[Name, tuple[float, float]]:
    """Works out the intervals. Pixels, tokens and weighted counts go by groups, if there are any."""
    cluster = clustering([record], most) if record.dependent or record.weighted else None
    if cluster is None and record.dependent and record.groupings and names:
        cluster = cluster_for(record, names[0].pooled(), None)
    if cluster is not None:
        notes.append(f"Intervals resample whole groups, by {cluster}.")
    resampled = cluster or record.dependent
    alone = [name for name in names if resampled or name.grouping or needs_rows(record, name) or _is_stored(name)]
    found = {name: group_table.bounds(record, name, most, name.grouping or cluster) for name in alone}
    together = [name for name in names if name not in found]
    for name, ends in zip(together, intervals(record, together, 0.95, 0, most=most), strict=True):
        found[name] = (float(ends[0]), float(ends[1])) if ends else (math.nan, math.nan)
    return found


def _is_stored(name: Name) -> bool:
    return isinstance(name.row, OwnRow) and name.row.function is None


def _why_no_interval(record: Record, name: Name) -> str:
    if _is_stored(name):
        if record.asked.made_by == "fuse":
            return "the result keeps only the value that its member gave"
        return "a saved result keeps its value, but not its code"
    if name.across in ("worst", "gap"):
        return "the worst group is picked by its own luck"
    if record.why_left_out(Groupings if record.dependent else Samples) and (
        record.dependent or needs_rows(record, name)
    ):
        return "that takes what has been left out"
    if record.dependent and not record.groupings:
        return "what stands in one row is not independent, so that takes group_by='sample'"
    if record.dependent and not name.grouping and name.row.needs:
        return "that takes each group's own scores, which were not kept"
    if name.grouping or record.samples is not None or not needs_rows(record, name):
        return "the page resamples only data of a moderate size"
    return "that takes each sample, and only " + ("weighted sums" if record.weighted else "the counts") + " were kept"


def columns(record: Record, places: Places, hurry: bool) -> list[dict[str, Any]]:
    """The scores of each class. Those that the page cannot work out come with their values."""
    ranked = ["auroc", "average_precision"] if Curves in record.parts and not hurry else []
    found = []
    for base in dict.fromkeys([*summary.columns(record), *ranked]):
        column = described(record, base, record.parse(base, None))
        found.append(
            column | ({} if column["formula"] else {"values": figures(record.score(base, None)[places.classes])})
        )
    return found
