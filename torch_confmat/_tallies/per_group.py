"""A matrix for each patient, image, site or fold, kept as the cells that each has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.devices import zeros
from torch_confmat._common.layout import FIRST_CELL, Layout, coalesce
from torch_confmat._count import scatter
from torch_confmat._inputs.ids import SAMPLE, among, column_of, factorize
from torch_confmat._tallies.base import Buffer, Entries, Part, Regrouping
from torch_confmat._tallies.row_facts import Columns, Fact, Request, Rows, as_array, slots, weights

MAX_GROUPS = 5_000_000
MAX_GROUPED_CLASSES = 1_000_000  # so that group * cells + cell fits in int64
_COUNTS = "counts"


class GroupSums(NamedTuple):
    """The sums that are not zero, of a table with a line of `size` for each group."""

    index_: np.ndarray  # sorted: the group * size + the place
    values: np.ndarray
    size: int

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The group, the place and the value of each."""
        return *np.divmod(self.index_, self.size), self.values

    @classmethod
    def of(cls, owner: np.ndarray, places: np.ndarray, values: np.ndarray, size: int) -> "GroupSums":
        return cls(*coalesce(owner * size + places, values), size)


@dataclass(frozen=True, eq=False)
class Grouping:
    keys: np.ndarray  # sorted, and each with something counted
    sums: dict[str, GroupSums]  # of the counts, and under its name of each tally that is kept by group
    numbered: int = 0  # for rows without ids, which are named by their order: how many there were
    repeats: int = 0  # where each row should be a group: how many rows joined another's

    @property
    def counts(self) -> GroupSums:
        return self.sums[_COUNTS]

    def merge(self, other: "Grouping", by_sample: bool) -> "Grouping":
        if len(self.keys) and len(other.keys) and bool(self.numbered) != bool(other.numbered):
            raise ValueError("Cannot add rows that have ids to rows that have none. Give `ids` with every batch.")
        keys, place = factorize(
            np.concatenate([self.keys, other.keys + self.numbered if other.numbered else other.keys])
        )
        sums = {}
        for name, ours in self.sums.items():
            if name in other.sums and other.sums[name].size == ours.size:
                index = np.concatenate([ours.index_, other.sums[name].index_ + len(self.keys) * ours.size])
                owner, places = np.divmod(index, ours.size)
                values = np.concatenate([ours.values, other.sums[name].values])
                sums[name] = GroupSums.of(place[owner], places, values, ours.size)
        repeats = self.repeats + other.repeats + by_sample * (len(place) - len(keys))
        return Grouping(keys, sums, self.numbered + other.numbered, repeats)


@dataclass(frozen=True, eq=False)
class Groupings(Part):
    name = called = "groups"
    setting = "group_by"
    asked_by = "group_by, and give `groups`"

    by_name: dict[str, Grouping]

    @staticmethod
    def identity(request: Request) -> Any:
        return sorted(request.group_by)

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        if SAMPLE in rows.request.group_by:
            held = [each.by_name[SAMPLE] for each in buffer.held(cls)]
            had_ids = {not each.numbered for each in held if len(each.keys)} | buffer.waiting_with("ids")
            if had_ids - {"ids" in rows.columns}:
                raise ValueError("With group_by='sample', give `ids` with every batch or with none.")
        if rows.count > cls.room(buffer):
            buffer.fold()
            for name in rows.request.group_by:
                known = [each.by_name[name].keys for each in buffer.held(cls)]
                _refuse_past_the_limit(name, known, rows.columns.get(column_of(name)), rows.count)

    @classmethod
    def room(cls, buffer: Buffer) -> int:
        most = sum(max(len(grouping.keys) for grouping in each.by_name.values()) for each in buffer.held(cls))
        return MAX_GROUPS - most - buffer.waiting_rows

    @classmethod
    def facts(cls, request: Request, held: Sequence[Any] = ()) -> list[Fact]:
        return [each for kind in request.by_group for each in kind.facts(request)]

    @classmethod
    def summary(cls, rows: Rows) -> Columns:
        return rows.take([slots, weights]) if rows.positions == rows.count else cls._sums_by_row(rows)

    @staticmethod
    def _sums_by_row(rows: Rows) -> Columns:
        if "row_tables" in rows.columns:
            columns = _dense(_COUNTS, rows.columns["row_tables"])
        else:
            columns = _by_row(_COUNTS, [(slots(rows), weights(rows))], rows.rules.slots, rows)
        for kind in rows.request.by_group:
            columns |= _by_row(kind.name, kind.entries(rows), 1 + kind.size(rows.request), rows)
        return columns

    @classmethod
    def of(cls, rows: Rows) -> "Groupings":
        request, by_name = rows.request, {}
        columns = rows.columns if f"{_COUNTS} places" in rows.columns else cls._sums_by_row(rows)
        entries = {_COUNTS: (*_entries(_COUNTS, columns, FIRST_CELL), request.rules.layout.cells)}
        entries |= {kind.name: (*_entries(kind.name, columns, 1), kind.size(request)) for kind in request.by_group}
        used = np.bincount(entries[_COUNTS][0], minlength=rows.count) > 0
        for name in request.group_by:
            given, group_of_row = rows.columns.get(column_of(name)), np.zeros(rows.count, np.int64)
            keys, group_of_row[used] = factorize((np.arange(rows.count) if given is None else as_array(given))[used])
            sums = {what: GroupSums.of(group_of_row[owner], *rest) for what, (owner, *rest) in entries.items()}  # type: ignore[arg-type]
            repeats = int(used.sum()) - len(keys) if name == SAMPLE else 0
            by_name[name] = Grouping(keys, sums, rows.count if given is None else 0, repeats)
        return cls(by_name)

    def merge(self, other: "Groupings") -> "Groupings":
        shared = [name for name in self.by_name if name in other.by_name]
        return Groupings({name: self.by_name[name].merge(other.by_name[name], name == SAMPLE) for name in shared})

    def dump(self) -> dict[str, Any]:
        return {
            name: vars(each) | {"sums": {what: sums._asdict() for what, sums in each.sums.items()}}
            for name, each in self.by_name.items()
        }

    @classmethod
    def load(cls, data: Mapping[str, Any], layout: Layout) -> "Groupings":
        def grouping(keys: np.ndarray, sums: Mapping[str, Any], **numbers: int) -> Grouping:
            return Grouping(keys, {what: GroupSums(**fields) for what, fields in sums.items()}, **numbers)

        return cls({name: grouping(**fields) for name, fields in data.items()})

    def essence(self) -> "Groupings":
        return Groupings(
            {name: replace(each, sums={_COUNTS: each.counts}, repeats=0) for name, each in self.by_name.items()}
        )

    def regrouped(self, regrouping: Regrouping) -> "Groupings":
        def moved(grouping: Grouping) -> Grouping:
            owner, cells, values = grouping.counts.entries()
            counts = GroupSums.of(owner, regrouping.move(cells), values, regrouping.layout.cells)
            return replace(grouping, sums={_COUNTS: counts})

        return Groupings({name: moved(grouping) for name, grouping in self.by_name.items()})


def _by_row(name: str, entries: list[Entries], size: int, rows: Rows) -> Columns:
    """What each row adds to a table of `size`: its entries, or a table of its own where that is the smaller form."""
    count, device = rows.count, entries[0][0].device
    width = sum(places.numel() for places, _ in entries) // max(count, 1)
    if width > size:
        tables, starts = zeros(count * size, rows.rules.weighted, device), size * torch.arange(count, device=device)
        for places, amounts in entries:
            each = rows.rules.one(device) if amounts is None else amounts
            scatter.add(tables, places.reshape(count, -1) + starts[:, None], each)
        return _dense(name, tables.view(count, size))

    def side_by_side(columns: Sequence[Tensor]) -> Tensor:
        return torch.cat([each.reshape(count, -1 if count else 0) for each in columns], 1).view(-1)

    places = side_by_side([places for places, _ in entries])
    values = side_by_side([torch.ones_like(places) if amounts is None else amounts for places, amounts in entries])
    return {f"{name} places": places, f"{name} values": values, f"{name} widths": np.full(count, width)}


def _dense(name: str, tables: Any) -> Columns:
    count, size = tables.shape
    places = np.tile(np.arange(size), count)
    return {f"{name} places": places, f"{name} values": tables.reshape(-1), f"{name} widths": np.full(count, size)}


def _entries(name: str, columns: Columns, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reads `_by_row`'s columns as the row, place and value of all that was counted, from place `first` on."""
    places, values, widths = (as_array(columns[f"{name} {each}"]) for each in ("places", "values", "widths"))
    kept = (places >= first) & (values != 0)
    return np.repeat(np.arange(len(widths)), widths)[kept], places[kept] - first, values[kept]


def _refuse_past_the_limit(name: str, held: list[np.ndarray], given: Any, rows: int) -> None:
    """Known keys are looked up, and cost as much as the batch."""
    count = sum(map(len, held)) + rows
    if given is not None and count > MAX_GROUPS:
        fresh = factorize(as_array(given))[0]
        for keys in held:
            fresh = fresh[~among(fresh, keys)]
        count = len(fresh) and len(factorize(np.concatenate([*held, fresh]))[0])
    if count > MAX_GROUPS:
        raise ValueError(
            f"This batch would make {count:,} groups of {name!r}, past the limit of {MAX_GROUPS:,}. Use coarser groups."
        )
