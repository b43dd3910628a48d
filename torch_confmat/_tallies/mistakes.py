"""The k most confident mistakes."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._common.layout import FIRST_CELL, Layout
from torch_confmat._inputs.ids import Key
from torch_confmat._tallies.base import Buffer, Part, Regrouping
from torch_confmat._tallies.row_facts import Fact, Request, Rows, as_array, margins, slots, weights

MAX_MISTAKES = 100_000


class Entry(NamedTuple):
    id: Key
    cell: int
    margin: float


def _place(entry: Entry) -> tuple[float, int, int]:
    """The order is total, so what is kept depends neither on the batch split nor on the number of ranks."""
    key = entry.id
    if isinstance(key, str):
        key = int.from_bytes(hashlib.blake2b(json.dumps(key).encode(), digest_size=8).digest(), "big", signed=True)
    return 0 if math.isnan(entry.margin) else -entry.margin, key, entry.cell


@dataclass(frozen=True, eq=False)
class Mistakes(Part):
    name = called = "mistakes"
    setting = "keep_mistakes"
    asked_by = "keep_mistakes=k or keep_samples=True"
    needs_ids = True

    limit: int
    entries: tuple[Entry, ...] = ()

    @staticmethod
    def identity(request: Request) -> Any:
        return None  # lists of any length merge

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        rows.need_scores("keep_mistakes")
        rows.need_one_prediction_and_id("keep_mistakes")

    @classmethod
    def facts(cls, request: Request, held: Sequence[Any] = ()) -> list[Fact]:
        return [slots, margins, weights]

    @classmethod
    def of(cls, rows: Rows) -> "Mistakes":
        cells, gaps = as_array(slots(rows)).ravel() - FIRST_CELL, as_array(margins(rows)).ravel()
        wrong = (cells >= 0) & (cells % (rows.rules.layout.side + 1) != 0)
        if rows.rules.weighted:
            wrong &= as_array(weights(rows)).ravel() > 0
        return cls.among(rows.request.keep_mistakes, as_array(rows.columns["ids"])[wrong], cells[wrong], gaps[wrong])

    @classmethod
    def most_confident(cls, limit: int, entries: Iterable[Entry]) -> "Mistakes":
        return cls(limit, tuple(sorted(entries, key=_place)[:limit]))

    @classmethod
    def among(cls, limit: int, ids: np.ndarray, cells: np.ndarray, gaps: np.ndarray) -> "Mistakes":
        if len(ids) > limit:
            contenders = ~(gaps < np.partition(np.nan_to_num(gaps), -limit)[-limit])
            ids, cells, gaps = ids[contenders], cells[contenders], gaps[contenders]
        return cls.most_confident(limit, map(Entry, ids.tolist(), cells.tolist(), gaps.tolist()))

    def merge(self, other: "Mistakes") -> "Mistakes":
        # A full list may have dropped some, so only as many as it holds are sure to be the most confident of both.
        full = [each.limit for each in (self, other) if each.is_full]
        return self.most_confident(min(full or [max(self.limit, other.limit)]), self.entries + other.entries)

    @property
    def is_full(self) -> bool:
        return len(self.entries) >= self.limit

    def dump(self) -> dict[str, Any]:
        """Gives the two fields that stand at the top level of a saved result and of a `state_dict`."""
        entries = [[key, cell, margin if math.isfinite(margin) else None] for key, cell, margin in self.entries]
        return {"keep_mistakes": self.limit, "mistakes": entries}

    @classmethod
    def load(cls, data: Mapping[str, Any], layout: Layout) -> "Mistakes":
        entries = (Entry(key, cell, math.inf if far is None else float(far)) for key, cell, far in data["mistakes"])
        return cls(data["keep_mistakes"], tuple(entries))

    def regrouped(self, regrouping: Regrouping) -> "Mistakes":
        cells = regrouping.move(np.array([entry.cell for entry in self.entries], np.int64)).tolist()
        moved = (entry._replace(cell=cell) for entry, cell in zip(self.entries, cells, strict=True))
        still_wrong = tuple(entry for entry in moved if entry.cell % (regrouping.layout.size + 1))
        return Mistakes(max(1, len(still_wrong)) if self.is_full else self.limit, still_wrong)
