"""What the ranking scores need: every score while they fit, and counts in buckets beyond."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.devices import send
from torch_confmat._common.layout import Layout, coalesce, occupied
from torch_confmat._count import scatter
from torch_confmat._count.cpu import HostBackend
from torch_confmat._count.plain_torch import Backend
from torch_confmat._inputs.batch import Rules
from torch_confmat._tallies.base import Buffer, Entries, Tabled
from torch_confmat._tallies.buckets import Grid, grid_for
from torch_confmat._tallies.row_facts import (
    Fact,
    NotKept,
    Request,
    Rows,
    actual,
    as_array,
    counted,
    probabilities,
    scores,
    truth,
    weights,
)

MAX_EXACT = 1 << 22
_CHUNK = 1 << 18


def _grid(rules: Rules) -> Grid:
    return grid_for(rules.scores_a_position, bool(rules.from_logits) and not rules.multiclass, rules.raw_scores)


def _ranked(rows: Rows) -> Tensor:
    return probabilities(rows) if rows.rules.multiclass else scores(rows)


@dataclass(frozen=True, eq=False)
class Curves(Tabled):
    """Either `scores` are kept, or `slots` and `sums`: the occupied ones of a (columns, 2, buckets) table."""

    name = called = "curves"
    setting = "curves, the ranking scores, raw_scores or from_logits"
    asked_by = "curves=True, or 'auroc' or 'average_precision' among its scores"
    any_threshold = needs_from_logits = True

    columns: int
    multiclass: bool
    from_logits: bool
    scores: np.ndarray | None = None  # (positions, columns), as they were given
    actual: np.ndarray | None = None  # a class for each position; or a 0, a 1 or -1 (not counted) for each score
    weights: np.ndarray | None = None  # in the shape of `actual`
    slots: np.ndarray | None = None
    sums: np.ndarray | None = None
    cache: dict[Any, Any] = field(default_factory=dict)  # for what the statistics derive from `scores` alone
    raw_scores: bool = field(default=False, kw_only=True)

    @staticmethod
    def identity(request: Request) -> Any:
        if request.rules.raw_scores:
            return "raw scores"
        return "logits" if request.rules.from_logits else "probabilities"

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        rows.need_scores("A ranking score")

    @property
    def exact(self) -> bool:
        return self.slots is None

    @property
    def grid(self) -> Grid:
        return grid_for(self.columns, self.from_logits and not self.multiclass, self.raw_scores)

    # Every score

    @classmethod
    def facts(cls, request: Request, held: Sequence[Any] = ()) -> list[Fact]:
        return [scores, truth, weights]

    @classmethod
    def of(cls, rows: Rows) -> "Curves":
        rules = rows.rules
        columns: list[Any] = [as_array(scores(rows)), as_array(truth(rows)), as_array(weights(rows))]
        mask = columns[1] >= 0
        if not mask.all():
            if not rules.multiclass:
                columns[0], mask = np.where(mask, columns[0], 0), mask.any(1)
            columns = [column if column is None else column[mask] for column in columns]
        form = rules.scores_a_position, rules.multiclass, bool(rules.from_logits)
        return cls(*form, *columns, raw_scores=rules.raw_scores)

    def rows(self, span: slice = slice(None)) -> Rows:
        if self.scores is None or self.actual is None:
            raise NotKept("The scores are in buckets.")
        layout = Layout("multiclass" if self.multiclass else "multilabel", self.columns)
        weighted = self.weights is not None
        rules = Rules(layout, weighted=weighted, from_logits=self.from_logits, raw_scores=self.raw_scores)
        kept = {"scores": self.scores, "truth": self.actual, "weights": self.weights}
        columns = {name: torch.from_numpy(column[span]) for name, column in kept.items() if column is not None}
        return Rows(Request(rules), len(columns["truth"]), columns)

    def amounts(self) -> np.ndarray:
        assert self.actual is not None
        return np.ones(self.actual.shape) if self.weights is None else self.weights

    def reweighted(self, times: np.ndarray) -> "Curves":
        """Takes each position as often as `times` says. The sorted order of the scores is reused."""
        return replace(self, weights=(self.amounts().T * times).T)

    # Buckets

    @classmethod
    def needs_table(cls, rows: Rows, buffer: Buffer) -> bool:
        """Whether the scores no longer fit and must go into buckets. Near the limit, this waits for the device."""

        def fit(positions: int) -> bool:
            held = sum(each.scores.size if each.exact else MAX_EXACT + 1 for each in buffer.held(cls))
            return held + positions * rows.rules.scores_a_position <= MAX_EXACT

        if fit(buffer.waiting_positions + rows.positions):
            return False
        buffer.fold()
        positions = 0
        for piece in rows.pieces(buffer.backend.at_once):
            mask = counted(piece)
            positions += piece.positions if mask is None else int(mask.view(len(mask), -1).any(1).sum())
            if not fit(positions):
                return True
        return False

    @classmethod
    def size(cls, request: Request) -> int:
        return 2 * request.rules.scores_a_position * _grid(request.rules).count_

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        ranked, positive, mask, weight = _ranked(rows), actual(rows), counted(rows), weights(rows)
        grid, columns = _grid(rows.rules), torch.arange(ranked.shape[1], device=ranked.device)
        if rows.rules.multiclass:
            positive = positive[:, None] == columns
            mask, weight = (None if each is None else each[:, None].expand(ranked.shape) for each in (mask, weight))
        starts = 2 * grid.count_ * columns + 1
        # Not `add_(positive, alpha=)`: MPS would cast that factor to bool.
        places = grid.buckets(ranked).add_(starts).add_(positive * grid.count_)
        return [(places if mask is None else places.mul_(mask), weight)]

    @classmethod
    def add_rows(cls, table: Tensor, rows: Rows) -> None:
        ranked, plainly = _ranked(rows), super().add_rows
        if not isinstance(rows.backend, HostBackend) or rows.rules.weighted or ranked.dtype != torch.float32:
            return plainly(table, rows)
        given = ranked, actual(rows), counted(rows), _grid(rows.rules), table
        job = cls.name, rows.all_counted
        rows.backend.run(lambda loops: loops.add_to_buckets(*given) or plainly(table, rows), job, ranked.numel())

    def add_to(self, table: Tensor, request: Request, backend: Backend) -> None:
        if self.scores is None:
            assert self.slots is not None and self.sums is not None
            scatter.add_from_host(table[1:], self.slots, self.sums)
            return
        step = max(1, _CHUNK // self.columns)
        for start in range(0, len(self.scores), step):
            rows = self.rows(slice(start, start + step))
            columns = {name: send(column, table.device) for name, column in rows.columns.items()}
            self.add_rows(table, Rows(request, rows.count, columns, None, backend))

    @classmethod
    def from_table(cls, table: np.ndarray, request: Request) -> "Curves":
        rules, (places, sums) = request.rules, occupied(table[1:])
        form = rules.scores_a_position, rules.multiclass, bool(rules.from_logits)
        return cls(*form, slots=places.astype(np.int32), sums=sums, raw_scores=rules.raw_scores)

    def in_buckets(self) -> "Curves":
        if not self.exact:
            return self
        request = self.rows(slice(0)).request
        self.add_to(table := self.new_table(request, torch.device("cpu")), request, Backend())
        return self.from_table(table.numpy(), request)

    # Both

    def merge(self, other: "Curves") -> "Curves":
        if self.raw_scores != other.raw_scores:
            raise ValueError("Cannot add curves of raw scores to others. Count both with raw_scores=True, or neither.")
        if self.from_logits != other.from_logits:
            raise ValueError("Cannot add curves of logits to curves of probabilities. Use one from_logits for both.")
        if self.scores is not None and not len(self.scores):
            return other
        if other.scores is not None and not len(other.scores):
            return self
        if self.scores is None or other.scores is None or self.scores.size + other.scores.size > MAX_EXACT:
            both = self.in_buckets(), other.in_buckets()
            places, sums = coalesce(*(np.concatenate([getattr(c, name) for c in both]) for name in ("slots", "sums")))
            return replace(both[0], slots=places, sums=sums)
        columns = {name: np.concatenate([getattr(c, name) for c in (self, other)]) for name in ("scores", "actual")}
        if self.weights is not None or other.weights is not None:
            columns["weights"] = np.concatenate([c.amounts() for c in (self, other)])
        return replace(self, **columns, cache={})  # type: ignore[arg-type]

    def dump(self) -> dict[str, Any]:
        data: dict[str, Any] = {"columns": self.columns, "multiclass": self.multiclass, "from_logits": self.from_logits}
        data |= {"raw_scores": True} if self.raw_scores else {}
        if self.scores is None or self.actual is None:
            held = np.zeros(2 * self.columns * self.grid.count_, bool)  # as bits, so that a full table is within 64 MB
            held[self.slots] = True
            return data | {"occupied": np.packbits(held), "sums": self.sums}
        columns = {"scores": self.scores, "actual": self.actual, "weights": self.weights}
        order = _canonical_order([column for column in columns.values() if column is not None])
        return data | {name: None if column is None else column[order] for name, column in columns.items()}

    @classmethod
    def load(cls, data: Mapping[str, Any], layout: Layout) -> "Curves":
        data = dict(data)
        if "occupied" in data:
            data["slots"] = np.flatnonzero(np.unpackbits(data.pop("occupied"))).astype(np.int32)
        return cls(**data)


def _canonical_order(columns: list[np.ndarray]) -> np.ndarray:
    """An order of the rows that depends on their contents alone: by a hash, which is quicker than by each column."""
    mixed, random = np.zeros(len(columns[0]), np.uint64), np.random.default_rng(0)
    for column in columns:
        bits = np.ascontiguousarray(column).view(f"u{column.itemsize}").astype(np.uint64)
        bits = bits if bits.ndim == 2 else bits[:, None]
        mixed += (bits ^ bits >> np.uint64(29)) @ (random.integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1)
    return np.argsort(mixed)
