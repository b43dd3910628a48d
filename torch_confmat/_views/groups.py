"""Groups as plain data, as text and as a pandas table."""

import contextlib
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torch_confmat._extras import require
from torch_confmat._statistics.grouped import Grouped, telling_score
from torch_confmat._statistics.intervals import intervals
from torch_confmat._statistics.names import Name
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.replay import NotKept
from torch_confmat._tallies.keys import Key
from torch_confmat._views import text
from torch_confmat._views.frames import escaped

if TYPE_CHECKING:
    from pandas import DataFrame

_PRINTED = 20


class Line(NamedTuple):
    key: Key
    size: int | float
    value: float
    low: float
    high: float


def bounds(record: Record, name: Name, quick: bool = False, cluster: str | None = None) -> tuple[float, float]:
    """The 95% interval, or NaN where there is none."""
    with contextlib.suppress(ValueError):
        if found := intervals(record, [name], 0.95, 0, cluster, quick)[0]:
            return float(found[0]), float(found[1])
    return math.nan, math.nan


def worst(grouped: Grouped, name: Name, count: int, quick: bool = False) -> list[Line]:
    order, values = grouped.worst_first(name)[:count], grouped.scores(name)
    columns = (each[order].tolist() for each in (grouped.keys, grouped.sizes, values))
    return [
        Line(key, size, value, *((math.nan,) * 2 if math.isnan(value) else bounds(grouped.member(place), name, quick)))
        for place, key, size, value in zip(order.tolist(), *columns, strict=True)
    ]


def mean(grouped: Grouped, name: Name, quick: bool = False) -> tuple[float, float, float]:
    across = name._replace(across="mean", grouping=grouped.name)
    return float(grouped.mean(name)), *bounds(grouped.record, across, quick or len(grouped.keys) > 100_000)


def notes(grouped: Grouped, name: Name) -> list[str]:
    found = []
    if absent := np.isnan(grouped.scores(name)).sum():
        found.append(f"{absent:,} of the groups have nothing to score, and are left out of the mean.")
    if grouped.record.weighted and grouped.record.samples is None:
        found.append("With weights, a group's own interval needs keep_samples=True.")
    elif grouped.record.grouped:
        found.append("A group's own interval takes its pixels or tokens as independent, so it is too narrow.")
    return found


def size_name(grouped: Grouped) -> str:
    return "weight" if grouped.record.weighted else text.unit(grouped.record)


def _between(low: float, high: float) -> str:
    return "-" if math.isnan(low) else f"{low:.4f} to {high:.4f}"


def render(grouped: Grouped) -> str:
    name, count = telling_score(grouped.record, grouped.name), len(grouped.keys)
    title = f"{count:,} groups by {text.printable(grouped.name)}"
    if count == 0:
        return f"{title}."
    value, *ends = mean(grouped, name)
    title += f": mean {name.text} {text.number(value)}" + ("" if math.isnan(ends[0]) else f" ({_between(*ends)})")
    rows = [
        (str(line.key), text.amount(line.size), text.number(line.value), _between(line.low, line.high))
        for line in worst(grouped, name, _PRINTED)
    ]
    table = text.table([(grouped.name, size_name(grouped), name.text, "95% interval"), *rows])
    rest = [f"The worst {_PRINTED} are shown; to_pandas() has all."] * (count > _PRINTED) + notes(grouped, name)
    return "\n\n".join([title, table, "\n".join(rest)]).rstrip()


def frame(grouped: Grouped, ignore_empty: bool, escape_formulas: bool) -> "DataFrame":
    pandas, record = require("pandas", "pandas"), grouped.record
    first = telling_score(record, grouped.name)
    usual = ("precision", "recall", "f1") if record.policy.entities else ("accuracy", "precision", "recall", "f1")
    names = {first.text: first} | {key: name for key, name in record.asked_names().items() if not name.grouping}
    columns = {"size": grouped.sizes}
    for key, name in (names | {key: record.parse(key) for key in usual if key not in names}).items():
        with contextlib.suppress(NotKept):
            columns[key] = grouped.scores(name, ignore_empty)
    keys = grouped.keys.tolist()
    index = pandas.Index([*map(escaped, keys)] if escape_formulas else keys, name=grouped.name)
    return pandas.DataFrame(columns, index=index).iloc[grouped.worst_first(first, ignore_empty)]
