"""Every row: its id, its cell and its margin, and whatever else the other tallies would need to count it again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torch_confmat._common.layout import FIRST_CELL, Layout
from torch_confmat._inputs.batch import Rules
from torch_confmat._inputs.ids import factorize, is_key_column, tidy
from torch_confmat._tallies.base import Additive, Buffer, Part, Regrouping
from torch_confmat._tallies.calibration import confidence
from torch_confmat._tallies.losses import loss
from torch_confmat._tallies.roc_scores import MAX_EXACT
from torch_confmat._tallies.row_facts import Fact, Request, Rows, as_array, margins, scores, slots, weights

MAX_SAMPLES = 10_000_000
MAX_DECISIONS = 1_000_000_000
NOT_COUNTED = -1
_OWN = ("cells", "margins", "weights", "scores")


def _scores_fit(rows: int, width: int) -> bool:
    """Scores of several columns are kept only as far as exact curves are."""
    return width == 1 or rows * width <= MAX_EXACT


@dataclass(frozen=True, eq=False)
class Samples(Part):
    """Columns with an entry for each counted row, in the order of their ids.

    Always `ids`, `cells` and `margins` (NaN for hard labels); as needed `weights`, `scores`, a `by <name>` for each
    grouping, and the facts of other tallies. For multilabel, `cells` is (rows, labels) of 0 to 3 or NOT_COUNTED, and
    margins are held apart, for the wrong decisions only.
    """

    name = called = "samples"
    setting = "keep_samples"
    asked_by = "keep_samples=True"
    needs_ids = True

    layout: Layout
    columns: dict[str, np.ndarray]
    wrong_margins: np.ndarray | None = None
    from_logits: bool = False
    top_k: int = 0
    raw_scores: bool = False

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        rows.need_one_prediction_and_id("keep_samples")
        if rows.count > cls.room(buffer):
            count = sum(map(len, buffer.held(cls))) + buffer.waiting_rows + rows.count
            raise ValueError(
                f"This batch would make {count:,} kept samples, past the limit of {MAX_SAMPLES:,} (or "
                f"{MAX_DECISIONS:,} multilabel decisions). Use keep_mistakes=k, or evaluate the data in parts."
            )

    @classmethod
    def room(cls, buffer: Buffer) -> int:
        most = min(MAX_SAMPLES, MAX_DECISIONS // buffer.request.rules.layout.matrices)
        return most - sum(map(len, buffer.held(cls))) - buffer.waiting_rows

    @classmethod
    def facts(cls, request: Request, held: Sequence["Samples"] = ()) -> list[Fact]:
        """Lists the columns to keep. For yes or no the score alone serves, since the rest follow from it."""
        rules = request.rules
        others = [each for kind in request.kinds if issubclass(kind, Additive) for each in kind.facts(request)]
        scored = any(kind.needs_from_logits for kind in request.kinds) or (bool(others) and not rules.multiclass)
        scored &= _scores_fit(sum(map(len, held)), rules.scores_a_position)
        own = [slots, margins, weights]
        has_probabilities = rules.from_logits is not None and not rules.raw_scores
        own += [confidence, loss] if has_probabilities and rules.layout.kind != "multilabel" else []
        return [*own, *([scores] if scored else []), *(others if rules.multiclass else [])]

    @classmethod
    def of(cls, rows: Rows) -> "Samples":
        layout, facts = rows.rules.layout, cls.facts(rows.request)
        given = rows.keys() | rows.take(each for each in facts if each is not scores)
        given |= {"scores": scores(rows)} if "scores" in rows.columns else {}
        columns = {name: as_array(column) for name, column in given.items()}
        cells, wrong_margins = columns.pop("slots") - FIRST_CELL, None
        kept = counted = cells >= 0
        if layout.kind == "multilabel":
            cells, kept = np.where(counted, cells & 3, NOT_COUNTED).astype(np.int8), counted.any(1)
            wrong_margins = columns.pop("margins")[(cells == 1) | (cells == 2)]
            columns |= {"scores": np.where(counted, columns["scores"], 0)} if "scores" in columns else {}
        elif layout.kind == "binary":
            cells, kept = cells[:, 0], counted[:, 0]
            columns |= {name: columns[name][:, 0] for name in ("margins", "weights") if name in columns}
        columns["cells"] = cells
        if not kept.all():
            columns = {name: column[kept] for name, column in columns.items()}
        form = bool(rows.rules.from_logits), rows.request.top_k, rows.rules.raw_scores
        return cls(layout, columns, wrong_margins, *form)._in_order()

    def rows(self, thresholds: tuple[float, ...] = ()) -> Rows:
        """The rows again. With `thresholds`, they are decided anew."""
        layout, cells = self.layout, self.cells.astype(np.int64, copy=False)
        rules = Rules(
            layout,
            weighted="weights" in self.columns,
            from_logits=self.from_logits,
            thresholds=thresholds,
            raw_scores=self.raw_scores,
        )
        columns = {name: column for name, column in self.columns.items() if name not in ("cells", "margins")}
        if not rules.multiclass:
            cells = cells.reshape(len(self), layout.matrices)
            columns |= {"weights": self.weights.reshape(cells.shape)} if rules.weighted else {}
        if thresholds:
            cells = np.where(cells < 0, cells, (cells & 2) + (columns["scores"] > rules.cuts64))
        columns["slots"] = np.where(cells < 0, 0, cells + FIRST_CELL + 4 * np.arange(layout.matrices))
        tensors = {name: each if is_key_column(name) else torch.from_numpy(each) for name, each in columns.items()}
        return Rows(Request(rules, top_k=self.top_k), len(self), tensors)

    def merge(self, other: "Samples") -> "Samples":
        if not (len(self) and len(other)):
            return self if len(self) else other
        both = self, other
        names = [name for name in self.columns if name in other.columns]
        if "scores" in names and (self.from_logits, self.raw_scores) != (other.from_logits, other.raw_scores):
            names.remove("scores")
        columns = {name: np.concatenate([each.columns[name] for each in both]) for name in names}
        if any("weights" in each.columns for each in both):
            columns["weights"] = np.concatenate([each.weights for each in both])
        wrong = None if self.wrong_margins is None else np.concatenate([each.wrong_margins for each in both])
        return replace(self, columns=columns, wrong_margins=wrong, top_k=min(self.top_k, other.top_k))._in_order()

    def _in_order(self) -> "Samples":
        columns = {name: tidy(column) for name, column in self.columns.items()}
        if "scores" in columns and not _scores_fit(*columns["scores"].shape):
            del columns["scores"]
        samples, ids = replace(self, columns=columns), columns["ids"]
        if ids.dtype != object and (ids[1:] > ids[:-1]).all():
            return samples
        distinct, places = factorize(ids)
        if len(distinct) == len(places):
            return samples.take(np.argsort(places))
        tied = [np.atleast_2d(columns[name].T) for name in ("margins", "weights", "cells") if name in columns]
        return samples.take(np.lexsort([*(column for each in tied for column in each), places]))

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

    def _wrong_decisions(self) -> np.ndarray:
        return (self.cells == 1) | (self.cells == 2)

    def wrong(self) -> np.ndarray:
        """For each row, whether anything in it that has any weight is wrong."""
        wrong = self._wrong_decisions() if self.multilabel else self.cells % (self.layout.side + 1) != 0
        wrong = wrong & (self.weights > 0) if "weights" in self.columns else wrong
        return np.any(wrong, 1) if self.multilabel else wrong

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For everything that was counted: its row, its cell of the whole layout, and its weight."""
        if not self.multilabel:
            return np.arange(len(self)), self.cells, self.weights
        rows, labels = np.nonzero(self.cells != NOT_COUNTED)
        return rows, 4 * labels + self.cells[rows, labels], self.weights[rows, labels]

    def mistakes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each mistake: its row, its cell of the whole layout, and its margin."""
        if self.wrong_margins is None:
            rows = np.flatnonzero(self.wrong())
            return rows, self.cells[rows], self.columns["margins"][rows]
        rows, labels = np.nonzero(self._wrong_decisions())
        matters = self.weights[rows, labels] > 0 if "weights" in self.columns else slice(None)
        return rows[matters], (4 * labels + self.cells[rows, labels])[matters], self.wrong_margins[matters]

    @cached_property
    def repeated(self) -> np.ndarray:
        """The ids that stand more than once, once for each repeat."""
        return self.ids[1:][self.ids[1:] == self.ids[:-1]]

    @cached_property
    def _first_margins(self) -> np.ndarray:
        return np.append(0, self._wrong_decisions().sum(1).cumsum())

    def take(self, rows: np.ndarray) -> "Samples":
        wrong = self.wrong_margins
        if wrong is not None:
            starts, taken = self._first_margins[rows], self._first_margins[rows + 1] - self._first_margins[rows]
            wrong = wrong[np.repeat(starts - (taken.cumsum() - taken), taken) + np.arange(taken.sum())]
        columns = {name: tidy(column.take(rows, 0)) for name, column in self.columns.items()}
        return replace(self, columns=columns, wrong_margins=wrong)

    def dump(self) -> dict[str, Any]:
        left_out = ("layout",) if self.raw_scores else ("layout", "raw_scores")
        return {name: value for name, value in super().dump().items() if name not in left_out}

    @classmethod
    def load(cls, data: Mapping[str, Any], layout: Layout) -> "Samples":
        return cls(layout, **data)

    def essence(self) -> "Samples":
        return replace(self, columns={k: v for k, v in self.columns.items() if k in _OWN or is_key_column(k)})

    def regrouped(self, regrouping: Regrouping) -> "Samples":
        columns = {name: column for name, column in self.essence().columns.items() if name != "scores"}
        return replace(self, layout=regrouping.layout, columns=columns | {"cells": regrouping.move(self.cells)})
