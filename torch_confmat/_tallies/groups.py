"""A matrix for each patient, image, site or fold, kept as the cells that each has seen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from torch_confmat._counting.backends import reference
from torch_confmat._counting.devices import refuse_graph_capture, zeros
from torch_confmat._counting.layout import FIRST_CELL, coalesce
from torch_confmat._tallies.keys import Keys, factorize
from torch_confmat._tallies.pile import Pile
from torch_confmat._tallies.protocol import Part, Regrouping, Request, Tally
from torch_confmat._tallies.step import Step

SAMPLE = "sample"
MAX_GROUPS = 5_000_000
MAX_GROUPED_CLASSES = 1_000_000  # so that group * cells + cell fits in int64


@dataclass(frozen=True, eq=False)
class Grouping:
    keys: np.ndarray  # sorted, and each with something counted
    index: np.ndarray  # sorted: the key's place * cells + the cell
    values: np.ndarray
    cells: int
    numbered: int = 0  # for rows without ids, which are named by their order: how many there were

    @classmethod
    def of(cls, keys: np.ndarray, owner: np.ndarray, cells: np.ndarray, values: np.ndarray, size: int) -> "Grouping":
        """From entries in any order. `owner` points into `keys`, which may repeat."""
        used, owner = np.unique(owner[values != 0], return_inverse=True)
        keys, place = factorize(keys[used])
        return cls(keys, *coalesce(place[owner] * size + cells[values != 0], values[values != 0]), size)

    def merge(self, other: "Grouping") -> "Grouping":
        if len(self.keys) and len(other.keys) and bool(self.numbered) != bool(other.numbered):
            raise ValueError("Cannot add rows that have ids to rows that have none. Give `ids` with every batch.")
        theirs = other.keys + self.numbered if other.numbered else other.keys
        keys, place = factorize(np.concatenate([self.keys, theirs]))
        owner, cells = np.divmod(np.concatenate([self.index, other.index + len(self.keys) * self.cells]), self.cells)
        index, values = coalesce(place[owner] * self.cells + cells, np.concatenate([self.values, other.values]))
        return Grouping(keys, index, values, self.cells, self.numbered + other.numbered)


@dataclass(frozen=True, eq=False)
class Groupings(Part):
    by_name: dict[str, Grouping]

    def merge(self, other: "Groupings") -> "Groupings":
        return Groupings(
            {name: ours.merge(other.by_name[name]) for name, ours in self.by_name.items() if name in other.by_name}
        )

    def dump(self) -> dict[str, Any]:
        return {name: vars(grouping) for name, grouping in sorted(self.by_name.items())}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "Groupings":
        return cls({name: Grouping(**fields) for name, fields in data.items()})

    def regrouped(self, regrouping: Regrouping) -> "Groupings":
        def moved(grouping: Grouping) -> Grouping:
            owner, cells = np.divmod(grouping.index, grouping.cells)
            index, values = coalesce(owner * regrouping.layout.cells + regrouping.move(cells), grouping.values)
            return replace(grouping, index=index, values=values, cells=regrouping.layout.cells)

        return Groupings({name: moved(grouping) for name, grouping in self.by_name.items()})


class GroupsTally(Tally):
    part = Groupings
    asked_by = "group_by, and give update `groups`"
    reads_rows = True

    @staticmethod
    def identity(request: Request) -> Any:
        return sorted(request.group_by)

    def clear(self) -> None:
        nothing = np.empty(0, np.int64)
        empty = Grouping(nothing, nothing, np.empty(0, self.rules.dtype), self.rules.layout.cells)
        # Each run is over twice the size of the next, so that an entry takes part in few merges.
        self._runs = {name: [empty] for name in self.request.group_by}
        self._pile, self._rows = Pile(1 << 20), 0
        self._has_ids: bool | None = None

    def _keys(self, step: Step, name: str) -> Keys | None:
        return step.ids if name == SAMPLE else step.groups[name]

    def check(self, step: Step) -> None:
        refuse_graph_capture(self.device, "groups")
        if SAMPLE in self._runs and self._has_ids not in (None, step.ids is not None):
            raise ValueError("With group_by='sample', give `ids` with every batch or with none.")
        for name, runs in self._runs.items():
            if sum(len(run.keys) for run in runs) + self._rows + step.rows > MAX_GROUPS:
                known, keys = self.read().by_name[name].keys, self._keys(step, name)
                fresh = np.array([] if keys is None else keys.tolist(), object)
                count = len(factorize(np.concatenate([known, fresh]))[0]) + (step.rows if keys is None else 0)
                if count > MAX_GROUPS:
                    raise ValueError(
                        f"This batch would make {count:,} groups of {name!r}, past the limit of {MAX_GROUPS:,}. Use "
                        "coarser groups."
                    )

    def add(self, step: Step) -> None:
        rows, size, weight = step.rows, self.rules.slots, step.batch.weight
        values: Any = step.row_tables
        slots: Any = None
        if values is None:
            slots = step.slots.reshape(rows, -1)
            values = None if weight is None else reference.amounts(slots.reshape(-1), weight)
            if slots.shape[1] > size:  # a table for each row is the smaller form
                tables = zeros(rows * size, self.rules.weighted, self.device)
                step.add_to(tables, slots + size * torch.arange(rows, device=self.device)[:, None], None, values)
                slots, values = None, tables
        if slots is None:
            slots = np.tile(np.arange(size), (rows, 1))
        length = rows * slots.shape[1]
        keys = {f"by {name}": self._keys(step, name) for name in self._runs}
        values = np.ones(length, np.int64) if values is None else values.reshape(-1)
        self._pile.add(length, slots=slots.reshape(-1), values=values, width=np.full(rows, slots.shape[1]), **keys)
        self._rows, self._has_ids = self._rows + rows, step.ids is not None
        if self._pile.full:
            self._take_pile()

    def _take_pile(self) -> None:
        rows = self._pile.columns()
        counted = rows["slots"] >= FIRST_CELL
        owner = np.repeat(np.arange(self._rows), rows["width"])[counted]
        entries = owner, rows["slots"][counted] - FIRST_CELL, rows["values"][counted], self.rules.layout.cells
        for name, runs in self._runs.items():
            keys = rows.get(f"by {name}")
            run = Grouping.of(np.arange(self._rows) if keys is None else keys, *entries)
            run = replace(run, numbered=self._rows if keys is None else 0)
            while runs and len(runs[-1].index) <= 2 * len(run.index):
                run = runs.pop().merge(run)
            runs.append(run)
        self._pile.clear()
        self._rows = 0

    def read(self) -> Groupings:
        if self._pile.batches:
            self._take_pile()
        for runs in self._runs.values():
            runs[:] = [reduce(lambda later, earlier: earlier.merge(later), reversed(runs))]
        return Groupings({name: runs[0] for name, runs in self._runs.items()})
