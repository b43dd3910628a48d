"""What the ranking scores need: every score while they fit, and counts in buckets beyond."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.batch import Batch
from torch_confmat._counting.devices import refuse_graph_capture, zeros
from torch_confmat._counting.layout import coalesce, occupied
from torch_confmat._tallies.buckets import Grid, grid_for
from torch_confmat._tallies.pile import Pile
from torch_confmat._tallies.protocol import Part, Request, Tally
from torch_confmat._tallies.step import Step

MAX_EXACT = 1 << 22
_CHUNK = 1 << 18


def softmax(scores: Tensor) -> Tensor:
    """Of (positions, classes). Infinite scores share all the probability."""
    return scores.clamp(max=torch.finfo(scores.dtype).max).softmax(1)


@dataclass(frozen=True, eq=False)
class Curves(Part):
    """Either `scores` are kept, or `slots` and `sums`: the occupied ones of a (columns, 2, buckets) table."""

    columns: int
    multiclass: bool
    from_logits: bool
    scores: np.ndarray | None = None  # (positions, columns), as they were given
    actual: np.ndarray | None = None  # a class for each position; or a 0, a 1 or -1 (not counted) for each score
    weights: np.ndarray | None = None  # in the shape of `actual`
    slots: np.ndarray | None = None
    sums: np.ndarray | None = None
    cache: dict[Any, Any] = field(default_factory=dict)  # for what the statistics derive from `scores` alone
    any_threshold = True

    @property
    def exact(self) -> bool:
        return self.slots is None

    @property
    def grid(self) -> Grid:
        return grid_for(self.columns, self.from_logits and not self.multiclass)

    def merge(self, other: "Curves") -> "Curves":
        if self.from_logits != other.from_logits:
            raise ValueError("Cannot add curves of logits to curves of probabilities. Use one from_logits for both.")
        if self.scores is not None and not len(self.scores):
            return other
        if other.scores is not None and not len(other.scores):
            return self
        if self.scores is None or other.scores is None or self.scores.size + other.scores.size > MAX_EXACT:
            both = self.in_buckets(), other.in_buckets()
            slots, sums = coalesce(*(np.concatenate([getattr(c, name) for c in both]) for name in ("slots", "sums")))
            return replace(both[0], slots=slots, sums=sums)
        columns = {name: np.concatenate([getattr(c, name) for c in (self, other)]) for name in ("scores", "actual")}
        if self.weights is not None or other.weights is not None:
            columns["weights"] = np.concatenate([c.amounts() for c in (self, other)])
        return replace(self, **columns, cache={})  # type: ignore[arg-type]

    def amounts(self) -> np.ndarray:
        assert self.actual is not None
        return np.ones(self.actual.shape) if self.weights is None else self.weights

    def positions(self, rows: slice = slice(None)) -> Batch:
        """The kept scores as `Step.positions` gave them."""
        assert self.scores is not None and self.actual is not None
        scores, actual = torch.from_numpy(self.scores[rows]), torch.from_numpy(self.actual[rows]).long()
        weights = None if self.weights is None else torch.from_numpy(self.weights[rows])
        return Batch(scores, actual.clamp(min=0), actual >= 0, weights)

    def in_buckets(self) -> "Curves":
        if self.scores is None:
            return self
        table = np.zeros(1 + 2 * self.columns * self.grid.count_, np.int64 if self.weights is None else np.float64)
        step = max(1, _CHUNK // self.columns)
        for start in range(0, len(self.scores), step):
            slots, mask, weight = self.locate(self.ranked(self.positions(slice(start, start + step))))
            np.add.at(table, (slots * mask).numpy(), 1 if weight is None else weight.numpy())
        return self.holding(table)

    def holding(self, table: np.ndarray) -> "Curves":
        slots, sums = occupied(table[1:])
        return Curves(self.columns, self.multiclass, self.from_logits, slots=slots.astype(np.int32), sums=sums)

    def ranked(self, part: Batch) -> Batch:
        return part._replace(preds=softmax(part.preds)) if self.multiclass and self.from_logits else part

    def locate(self, part: Batch) -> tuple[Tensor, Any, Tensor | None]:
        """For each ranked score: its slot in a table whose slot 0 is spare, whether it counts, and its weight."""
        scores, positive, mask, weight = part
        columns = torch.arange(self.columns, device=scores.device)
        if self.multiclass:
            positive = positive[:, None] == columns
            mask, weight = (None if each is None else each[:, None].expand(scores.shape) for each in (mask, weight))
        return self.grid.buckets(scores) + (2 * columns + positive) * self.grid.count_ + 1, mask, weight

    def dump(self) -> dict[str, Any]:
        data: dict[str, Any] = {"columns": self.columns, "multiclass": self.multiclass, "from_logits": self.from_logits}
        if self.scores is None or self.actual is None:
            held = np.zeros(2 * self.columns * self.grid.count_, bool)  # as bits, so that a full table is within 64 MB
            held[self.slots] = True
            return data | {"occupied": np.packbits(held), "sums": self.sums}
        columns = {"scores": self.scores, "actual": self.actual, "weights": self.weights}
        order = _canonical_order([column for column in columns.values() if column is not None])
        return data | {name: None if column is None else column[order] for name, column in columns.items()}

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> "Curves":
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


class CurvesTally(Tally):
    part = Curves
    asked_by = "curves=True, or 'auroc' or 'average_precision' among its scores"

    @staticmethod
    def identity(request: Request) -> Any:
        return "logits" if request.rules.from_logits else "probabilities"

    def clear(self) -> None:
        rules = self.rules
        columns = rules.layout.size if rules.multiclass else rules.layout.matrices
        actual = np.empty(0, np.int16) if rules.multiclass else np.empty((0, columns), np.int8)
        weights = actual.astype(np.float64) if rules.weighted else None
        scores = np.empty((0, columns), np.float32)
        self._exact = Curves(columns, rules.multiclass, bool(rules.from_logits), scores, actual, weights)
        self._pile, self._table = Pile(MAX_EXACT), None

    def check(self, step: Step) -> None:
        refuse_graph_capture(self.device, "curves")
        step.need_scores("A ranking score")

    def add(self, step: Step) -> None:
        narrow = torch.int16 if self.rules.multiclass else torch.int8
        for part in step.positions():
            if self._table is not None:
                self._add_to_buckets(step, part)
                continue
            scores, target, mask, weight = part
            actual = target.to(narrow) if mask is None else target.to(narrow).masked_fill_(~mask, -1)
            weights = None if weight is None else weight.clone()
            self._pile.add(scores.numel(), scores=scores.clone(), actual=actual, weights=weights)
            if self._pile.full:
                self._settle(step)

    def _settle(self, step: Step) -> None:
        """Only counted positions take up room, and only the device knows how many those are: so this waits."""
        assert self._exact.scores is not None
        actual = torch.cat([batch["actual"] for batch in self._pile.batches])
        counted = int((actual.view(len(actual), -1) >= 0).any(1).sum())
        if self._exact.scores.size + counted * self._exact.columns <= MAX_EXACT:
            self._take_pile()
            return
        self._table = zeros(1 + 2 * self._exact.columns * self._exact.grid.count_, self.rules.weighted, self.device)  # type: ignore[assignment]
        for batch in self._pile.batches:
            target = batch["actual"].long()
            self._add_to_buckets(step, Batch(batch["scores"], target.clamp(min=0), target >= 0, batch.get("weights")))
        self._pile.clear()

    def _add_to_buckets(self, step: Step, part: Batch) -> None:
        assert self._table is not None
        part = self._exact.ranked(part)
        if step.backend.compiled("add_to_buckets", part, self._exact.grid, self._table) is None:
            step.add_to(self._table, *self._exact.locate(part))

    def _piled(self) -> Curves:
        rows = self._pile.columns()
        counted: Any = rows["actual"] >= 0
        if not self.rules.multiclass:
            rows["scores"][~counted], counted = 0, counted.any(1)
        return replace(self._exact, **{name: column[counted] for name, column in rows.items()}, cache={})

    def _take_pile(self) -> None:
        self._exact = self._exact.merge(self._piled())
        self._pile.clear()

    def read(self) -> Curves:
        if self._table is not None:
            return self._exact.merge(self._exact.holding(self._table.cpu().numpy()))
        return self._exact.merge(self._piled()) if self._pile.batches else self._exact
