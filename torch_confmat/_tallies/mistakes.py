"""The k most confident mistakes."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._counting.devices import refuse_graph_capture
from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._tallies.keys import Key
from torch_confmat._tallies.pile import Pile
from torch_confmat._tallies.protocol import Part, Regrouping, Request, Tally
from torch_confmat._tallies.step import Step, unsigned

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
    limit: int
    entries: tuple[Entry, ...] = ()

    @classmethod
    def most_confident(cls, limit: int, entries: Iterable[Entry]) -> "Mistakes":
        return cls(limit, tuple(sorted(entries, key=_place)[:limit]))

    @classmethod
    def among(cls, limit: int, ids: np.ndarray, cells: np.ndarray, margins: np.ndarray) -> "Mistakes":
        if len(ids) > limit:
            contenders = ~(margins < np.partition(np.nan_to_num(margins), -limit)[-limit])
            ids, cells, margins = ids[contenders], cells[contenders], margins[contenders]
        return cls.most_confident(limit, map(Entry, ids.tolist(), cells.tolist(), margins.tolist()))

    def merge(self, other: "Mistakes") -> "Mistakes":
        # Only as many as the shorter list could hold are sure to be the most confident of the two together.
        return self.most_confident(min(self.limit, other.limit), self.entries + other.entries)

    def dump(self) -> dict[str, Any]:
        """These two fields stand at the top of version 1 of the saved result and of the `state_dict`."""
        entries = [[key, cell, margin if math.isfinite(margin) else None] for key, cell, margin in self.entries]
        return {"keep_mistakes": self.limit, "mistakes": entries}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "Mistakes":
        entries = (Entry(key, cell, math.inf if far is None else float(far)) for key, cell, far in data["mistakes"])
        return cls(data["keep_mistakes"], tuple(entries))

    def regrouped(self, regrouping: Regrouping) -> "Mistakes":
        cells = regrouping.move(np.array([entry.cell for entry in self.entries], np.int64)).tolist()
        moved = (entry._replace(cell=cell) for entry, cell in zip(self.entries, cells, strict=True))
        return Mistakes(self.limit, tuple(entry for entry in moved if entry.cell % (regrouping.layout.size + 1)))


class MistakesTally(Tally):
    part = Mistakes
    asked_by = "keep_mistakes=k or keep_samples=True, and give update `ids`"

    @staticmethod
    def identity(request: Request) -> Any:
        return None  # lists of any length merge

    def clear(self) -> None:
        self._kept = Mistakes(self.request.keep_mistakes)
        self._pile = Pile(max(1 << 16, self._kept.limit))

    def check(self, step: Step) -> None:
        refuse_graph_capture(self.device, "keep_mistakes")
        step.need_scores("keep_mistakes")
        step.need_rows("keep_mistakes")

    def add(self, step: Step) -> None:
        self._pile.add(step.rows, ids=step.ids, slots=step.slots.reshape(-1), margins=step.margins.view(-1))
        if self._pile.full:
            self.read()

    def read(self) -> Mistakes:
        if self._pile.batches:
            rows = self._pile.columns()
            cells = rows["slots"] - FIRST_CELL
            wrong = (cells >= 0) & (cells % (self.rules.layout.side + 1) != 0)
            fresh = Mistakes.among(self._kept.limit, rows["ids"][wrong], cells[wrong], unsigned(rows["margins"][wrong]))
            self._kept = self._kept.merge(fresh)
            self._pile.clear()
        return self._kept
