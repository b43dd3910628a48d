"""Groups as plain data, as text and as a pandas table."""

import contextlib
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torch_confmat._common.extras import require
from torch_confmat._display import text
from torch_confmat._display.table_formats import Table, as_text
from torch_confmat._display.to_pandas import escaped
from torch_confmat._inputs.ids import Key
from torch_confmat._scores.group_scores import ByGroup, telling_score, value
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._tallies.samples import Samples
from torch_confmat._uncertainty.intervals import intervals

if TYPE_CHECKING:
    from pandas import DataFrame

_PRINTED = 20


class Line(NamedTuple):
    key: Key
    size: int | float
    value: float
    low: float
    high: float


def bounds(record: Record, name: Name, most: float = math.inf, cluster: str | None = None) -> tuple[float, float]:
    """The 95% interval, or NaN where there is none."""
    with contextlib.suppress(ValueError):
        if found := intervals(record, [name], 0.95, 0, cluster, most)[0]:
            return float(found[0]), float(found[1])
    return math.nan, math.nan


def worst(by_group: ByGroup, name: Name, count: int, most: float = math.inf) -> list[Line]:
    return lines(by_group, name, by_group.worst_first(name)[:count], most)


def lines(by_group: ByGroup, name: Name, order: np.ndarray, most: float) -> list[Line]:
    values = by_group.each(name)
    columns = (each[order].tolist() for each in (by_group.keys, by_group.sizes, values))
    return [
        Line(key, size, value, *((math.nan,) * 2 if math.isnan(value) else bounds(by_group.member(place), name, most)))
        for place, key, size, value in zip(order.tolist(), *columns, strict=True)
    ]


def mean(by_group: ByGroup, name: Name, most: float = 100_000) -> tuple[float, float, float]:
    across = name._replace(across="mean", grouping=by_group.name)
    return float(value(by_group.record, across)), *bounds(by_group.record, across, most)


def notes(by_group: ByGroup, name: Name) -> list[str]:
    found = []
    if absent := np.isnan(by_group.each(name)).sum():
        found.append(f"{absent:,} of the groups have nothing to score, and are left out of the mean.")
    if by_group.record.dependent:
        found.append("A single group has no interval, since what stands in one row is not independent.")
    elif by_group.record.weighted and by_group.record.samples is None:
        dropped = by_group.record.why_left_out(Samples)
        found.append(f"With weights, a group's own interval needs {'the samples' if dropped else 'keep_samples=True'}.")
    return found


def size_name(by_group: ByGroup) -> str:
    return "weight" if by_group.record.weighted else text.unit(by_group.record)


def _between(low: float, high: float) -> str:
    return "-" if math.isnan(low) else f"{low:.4f} to {high:.4f}"


def render(by_group: ByGroup) -> str:
    name, count = telling_score(by_group.record, by_group.name), len(by_group.keys)
    title = f"{text.counted(count, 'groups')} by {by_group.name}"
    if count == 0:
        return as_text([[f"{title}."]])
    overall, *ends = mean(by_group, name)
    title += f": mean {name.text} {text.number(overall)}" + ("" if math.isnan(ends[0]) else f" ({_between(*ends)})")
    rows = [
        (str(line.key), text.amount(line.size), text.number(line.value), _between(line.low, line.high))
        for line in worst(by_group, name, _PRINTED)
    ]
    table = Table([(by_group.name, size_name(by_group), name.text, "95% interval"), *rows])
    rest = [f"The worst {_PRINTED} are shown; to_pandas() has all."] * (count > _PRINTED) + notes(by_group, name)
    return as_text([[title], table, rest])


def frame(by_group: ByGroup, ignore_empty: bool, escape_formulas: bool) -> "DataFrame":
    pandas, record = require("pandas", "pandas"), by_group.record
    first = telling_score(record, by_group.name)
    usual = ("precision", "recall", "f1") if record.policy.entities else ("accuracy", "precision", "recall", "f1")
    names = {first.text: first} | {key: name for key, name in record.asked_names().items() if not name.grouping}
    columns = {"size": by_group.sizes}
    for key, name in (names | {key: record.parse(key) for key in usual if key not in names}).items():
        with contextlib.suppress(NotKept):
            columns[key] = by_group.each(name._replace(ignore_empty=ignore_empty))
    keys = by_group.keys.tolist()
    text = escaped if escape_formulas else lambda each: each
    index, columns = (
        pandas.Index([*map(text, keys)], name=text(by_group.name)),
        {text(k): v for k, v in columns.items()},
    )
    return pandas.DataFrame(columns, index=index).iloc[by_group.worst_first(first._replace(ignore_empty=ignore_empty))]
