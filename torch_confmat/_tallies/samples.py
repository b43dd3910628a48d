"""Every row: its id, its cell and its margin, and whatever else the other tallies would need to count it again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torch_confmat._counting.batch import at_least_float32
from torch_confmat._counting.devices import refuse_graph_capture
from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._tallies.curves import MAX_EXACT
from torch_confmat._tallies.keys import factorize, tidy
from torch_confmat._tallies.pile import Pile
from torch_confmat._tallies.protocol import Part, Regrouping, Tally
from torch_confmat._tallies.step import Step, unsigned

MAX_SAMPLES = 10_000_000
MAX_DECISIONS = 1_000_000_000
NOT_COUNTED = -1

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Samples(Part):
    """Columns with an entry for each counted row, in the order of their ids.

    Always `ids`, `cells` and `margins` (NaN for hard labels); as needed `weights`, `ranks`, `scores` and a `by <name>`
    for each grouping. For multilabel, `cells` is (rows, labels) of 0 to 3 or NOT_COUNTED, and margins are held apart,
    for the wrong decisions only.
    """

    columns: Columns
    wrong_margins: np.ndarray | None = None
    from_logits: bool = False
    top_k: int = 0  # where `ranks` stop

    @classmethod
    def of(cls, pieces: Sequence["Samples"]) -> "Samples":
        """Joins and sorts them. Scores of several columns are kept only as far as exact curves are."""
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        names = [name for name in pieces[0].columns if all(name in piece.columns for piece in pieces)]
        if "scores" in names:
            rows, width = sum(map(len, pieces)), pieces[0].columns["scores"].shape[1]
            if (width > 1 and rows * width > MAX_EXACT) or len({piece.from_logits for piece in pieces}) > 1:
                names.remove("scores")
        columns = {name: np.concatenate([piece.columns[name] for piece in pieces]) for name in names}
        if "weights" not in columns and any("weights" in piece.columns for piece in pieces):
            columns["weights"] = np.concatenate([piece.weights for piece in pieces])
        margins = None if pieces[0].wrong_margins is None else np.concatenate([p.wrong_margins for p in pieces])
        top_k = min(piece.top_k for piece in pieces)
        if "ranks" in columns:
            columns["ranks"] = np.minimum(columns["ranks"], top_k)
        joined = cls(columns, margins, pieces[0].from_logits, top_k)
        distinct, places = factorize(joined.ids)
        if len(distinct) == len(places):
            return joined.take(np.argsort(places))
        ties = [
            column
            for name in ("margins", "weights", "cells")
            if name in columns
            for column in np.atleast_2d(columns[name].T)
        ]
        return joined.take(np.lexsort([*ties, places]))

    def holding(self, columns: Columns) -> "Samples":
        """Others like these, from columns that have a margin for each entry of `cells`."""
        samples = replace(self, columns=columns)
        if not samples.multilabel:
            return samples
        rest = {name: column for name, column in columns.items() if name != "margins"}
        return replace(self, columns=rest, wrong_margins=columns["margins"][samples.wrong_decisions()])

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> np.ndarray:
        return self.columns["ids"]

    @property
    def cells(self) -> np.ndarray:
        return self.columns["cells"]

    @property
    def weights(self) -> np.ndarray:
        return self.columns["weights"] if "weights" in self.columns else np.ones(self.cells.shape, np.int64)

    @property
    def multilabel(self) -> bool:
        return self.cells.ndim == 2

    def wrong_decisions(self) -> np.ndarray:
        return (self.cells == 1) | (self.cells == 2)

    def wrong(self, side: int) -> np.ndarray:
        """For each row, whether anything in it is wrong."""
        return np.asarray(self.wrong_decisions().any(1)) if self.multilabel else self.cells % (side + 1) != 0

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For everything that was counted: its row, its cell of the whole layout, and its weight."""
        if not self.multilabel:
            return np.arange(len(self)), self.cells, self.weights
        rows, labels = np.nonzero(self.cells != NOT_COUNTED)
        return rows, 4 * labels + self.cells[rows, labels], self.weights[rows, labels]

    def mistakes(self, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each mistake: its row, its cell of the whole layout, and its margin."""
        if self.wrong_margins is None:
            rows = np.flatnonzero(self.wrong(side))
            return rows, self.cells[rows], self.columns["margins"][rows]
        rows, labels = np.nonzero(self.wrong_decisions())
        return rows, 4 * labels + self.cells[rows, labels], self.wrong_margins

    @cached_property
    def repeated(self) -> np.ndarray:
        """The ids that stand more than once, once for each repeat."""
        return self.ids[1:][self.ids[1:] == self.ids[:-1]]

    @cached_property
    def _first_margins(self) -> np.ndarray:
        return np.append(0, self.wrong_decisions().sum(1).cumsum())

    def take(self, rows: np.ndarray) -> "Samples":
        margins = self.wrong_margins
        if margins is not None:
            starts, taken = self._first_margins[rows], self._first_margins[rows + 1] - self._first_margins[rows]
            margins = margins[np.repeat(starts - (taken.cumsum() - taken), taken) + np.arange(taken.sum())]
        columns = {name: tidy(column[rows]) for name, column in self.columns.items()}
        return replace(self, columns=columns, wrong_margins=margins)

    def merge(self, other: "Samples") -> "Samples":
        return self.of([self, other])

    def dump(self) -> dict[str, Any]:
        return super().dump() | {"columns": dict(sorted(self.columns.items()))}

    def regrouped(self, regrouping: Regrouping) -> "Samples":
        columns: Mapping[str, np.ndarray] = {k: v for k, v in self.columns.items() if k not in ("scores", "ranks")}
        return replace(self, columns={**columns, "cells": regrouping.move(self.cells)})


class SamplesTally(Tally):
    part = Samples
    asked_by = "keep_samples=True, and give update `ids`"

    def clear(self) -> None:
        self._pile, self._rows = Pile(MAX_EXACT), 0
        self._keeps_scores = bool({"curves", "calibration"} & self.request.needs)
        layout = self.rules.layout
        cells = np.empty((0, layout.size), np.int8) if layout.kind == "multilabel" else np.empty(0, np.int64)
        empty = {"ids": np.empty(0, np.int64), "cells": cells, "margins": cells.astype(np.float32)}
        self._pieces = [Samples({}, None, bool(self.rules.from_logits), self.request.top_k).holding(empty)]

    def check(self, step: Step) -> None:
        refuse_graph_capture(self.device, "keep_samples")
        step.need_rows("keep_samples")
        rows = self._rows + step.rows
        if rows > MAX_SAMPLES or rows * self.rules.layout.matrices > MAX_DECISIONS:
            raise ValueError(
                f"This batch would make {rows:,} kept samples, past the limit of {MAX_SAMPLES:,} (or "
                f"{MAX_DECISIONS:,} multilabel decisions). Use keep_mistakes=k, or evaluate the data in parts."
            )

    def add(self, step: Step) -> None:
        rows, preds, weight = step.rows, step.batch.preds, step.valid.weight if self.rules.weighted else None
        slots, scored = step.slots.reshape(rows, -1), preds.is_floating_point()
        self._pile.add(
            max(preds.numel() if self._keeps_scores else 0, 16 * slots.numel()),
            ids=step.ids,
            slots=slots,
            margins=step.margins if scored else torch.zeros_like(slots, dtype=torch.float32),
            scored=np.full(rows, scored),
            weights=None if weight is None else weight.reshape(rows, -1).clone(),
            ranks=step.ranks.int() if "ranks" in self.request.needs else None,
            scores=at_least_float32(preds).reshape(rows, -1).clone() if self._keeps_scores else None,
            **{f"by {name}": keys for name, keys in step.groups.items()},
        )
        self._rows += rows
        if self._pile.full:
            self._take_pile()

    def _take_pile(self) -> None:
        rows = self._pile.columns()
        slots = rows.pop("slots")
        counted = slots >= FIRST_CELL
        rows["margins"] = np.where(rows.pop("scored")[:, None], unsigned(rows["margins"]), np.float32("nan"))
        if self.rules.layout.kind == "multilabel":
            rows["cells"] = np.where(counted, slots % 4, NOT_COUNTED).astype(np.int8)
            if "scores" in rows:
                rows["scores"][~counted] = 0
        else:
            rows["cells"] = slots - FIRST_CELL
            rows |= {name: rows[name][:, 0] for name in ("cells", "margins", "weights") if name in rows}
        kept = {name: column[counted.any(1)] for name, column in rows.items()}
        self._pieces.append(self._pieces[0].holding(kept))
        self._pile.clear()
        width = kept["scores"].shape[1] if self._keeps_scores else 0
        if width > 1 and width * sum(map(len, self._pieces)) > MAX_EXACT:
            self._keeps_scores, self._pieces = False, [Samples.of(self._pieces)]

    def read(self) -> Samples:
        if self._pile.batches:
            self._take_pile()
        self._pieces = [Samples.of(self._pieces)]
        return self._pieces[0]
