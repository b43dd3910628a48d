"""The base classes of the tallies. A tally is a pure function of rows, with a way to merge two of its values."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.devices import send, zeros
from torch_confmat._common.layout import Layout
from torch_confmat._count import scatter
from torch_confmat._count.plain_torch import NARROW_SLOTS, Backend
from torch_confmat._tallies.row_facts import Columns, Fact, Request, Rows, counted, slots, weights

P = TypeVar("P", bound="Part")
A = TypeVar("A", bound="Additive")
# Places in a table whose place 0 takes what is left out, and what is added at each. None stands for ones.
Entries = tuple[Tensor, Tensor | None]


class Buffer(Protocol):
    """What a tally may ask of the metric's buffer, before a batch is added."""

    request: Request
    backend: Backend
    waiting_rows: int
    waiting_positions: int

    def held(self, kind: Any) -> list[Any]:
        """The values of this tally that are on the host already."""

    def waiting_with(self, column: str) -> set[bool]:
        """Whether the rows that are still on the device have this column. Empty if there are none."""

    def fold(self) -> None:
        """Moves the waiting rows to the host."""


@dataclass(frozen=True)
class Regrouping:
    """Takes the cells of one layout to those of another."""

    move: Callable[[np.ndarray], np.ndarray]
    layout: Layout


@dataclass(frozen=True, eq=False)
class Part:
    """What a tally holds: immutable, on the host, and the same for any order of the rows."""

    name: ClassVar[str]  # in the stored formats
    called: ClassVar[str]  # in messages
    setting: ClassVar[str] = "scores"  # what two metrics differ in, if only one keeps it
    asked_by: ClassVar[str]  # for the error that a result gives without it
    needs_ids: ClassVar[bool] = False
    any_threshold: ClassVar[bool] = False  # whether it stays true at another threshold
    needs_from_logits: ClassVar[bool] = False
    reads_slots: ClassVar[bool] = True  # even where every position was counted

    @staticmethod
    def identity(request: Request) -> Any:
        """Gives as JSON the settings on which two metrics must agree for this tally to be added."""
        return True

    @staticmethod
    def serves(held: Any, asked: Any) -> bool:
        """Whether a part with one identity holds all that one with the other would. See `narrowed`."""
        return held == asked

    def narrowed(self: P, request: Request) -> P:
        """Without what only a larger request has kept."""
        return self

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        """May refuse a batch: for its form, or for being past a limit."""

    @classmethod
    def room(cls, buffer: Buffer) -> int:
        """How many more rows are sure to be within its limit."""
        return sys.maxsize

    @classmethod
    def facts(cls, request: Request, held: Sequence[Any] = ()) -> list[Fact]:
        """Lists the columns that the tally reads, given what the buffer holds of it so far."""
        return []

    @classmethod
    def summary(cls, rows: Rows) -> Columns:
        """More columns for the log, where the facts of each position would be too many."""
        return {}

    @classmethod
    def of(cls: type[P], rows: Rows) -> P:
        """The one way to count: for a log, a group, a resample or another threshold."""
        raise NotImplementedError

    def merge(self: P, other: P) -> P:
        """The one merge, behind sync, `merge_state`, loading and `+`."""
        raise NotImplementedError

    def dump(self) -> dict[str, Any]:
        """JSON values and arrays: the one form, behind `save`, checkpoints and `==`."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def load(cls: type[P], data: Mapping[str, Any], layout: Layout) -> P:
        return cls(**data)

    def essence(self: P) -> P:
        """Drops what is held only for other tallies, for `==`."""
        return self

    def regrouped(self: P, regrouping: Regrouping) -> P | None:
        """Gives this tally after classes are merged, or None if it has no meaning then."""
        return None


Kind = type[Part]
Parts = Mapping[Kind, Any]


@dataclass(frozen=True, eq=False)
class Tabled(Part):
    """A part that can be counted in a table of a fixed size, which stays on the metric's device."""

    @classmethod
    def size(cls, request: Request) -> int:
        raise NotImplementedError

    @classmethod
    def new_table(cls, request: Request, device: torch.device) -> Tensor:
        return zeros(1 + cls.size(request), request.rules.weighted, device)

    @classmethod
    def needs_table(cls, rows: Rows, buffer: Buffer) -> bool:
        """Whether, with these rows, it has outgrown the log."""
        return True

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        """What the rows add to the table. The first axis of each tensor runs through the rows in order."""
        raise NotImplementedError

    @classmethod
    def add_rows(cls, table: Tensor, rows: Rows) -> None:
        for places, amounts in cls.entries(rows):
            scatter.add(table, places, rows.rules.one(table.device) if amounts is None else amounts)

    def add_to(self, table: Tensor, request: Request, backend: Backend) -> None:
        raise NotImplementedError

    @classmethod
    def from_table(cls: type[P], table: np.ndarray, request: Request) -> P:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Additive(Tabled):
    """A few sums over the rows. From `size` and `entries` alone it gets groups, intervals and paired tests.

    `sums` may have leading axes, for a batch of groups or resamples.
    """

    sums: np.ndarray

    @classmethod
    def of(cls: type[A], rows: Rows) -> A:
        cls.add_rows(table := cls.new_table(rows.request, torch.device("cpu")), rows)
        return cls.from_table(table.numpy(), rows.request)

    def merge(self: A, other: A) -> A:
        return type(self)(self.sums + other.sums)

    def add_to(self, table: Tensor, request: Request, backend: Backend) -> None:
        table[1:] += send(torch.tensor(self.sums, dtype=table.dtype, device="cpu"), table.device)

    @classmethod
    def from_table(cls: type[A], table: np.ndarray, request: Request) -> A:
        return cls(table[1:].copy())


@dataclass(frozen=True, eq=False)
class OfOneFact(Additive):
    """Sums of one fact of the scores, which a back end may add more quickly than `entries` would."""

    of_what: ClassVar[Fact]
    added_as: ClassVar[str]  # see `Backend.add_values`

    @classmethod
    def facts(cls, request: Request, held: Sequence[Any] = ()) -> list[Fact]:
        return [cls.of_what]

    @classmethod
    def add_rows(cls, table: Tensor, rows: Rows) -> None:
        plainly, rules = partial(super().add_rows, rows=rows), rows.rules
        if rows.batch is None or rules.weighted or not rules.multiclass:
            return plainly(table)
        found = rows.columns.get(NARROW_SLOTS)
        if found is None and (cls.reads_slots or not rows.all_counted):
            found = slots(rows)
        rows.backend.add_values(cls.added_as, table, cls.of_what(rows), found, rules, plainly)


def weighed(rows: Rows, places: Tensor, amounts: Tensor | None = None) -> Entries:
    """Gives what each counted position adds: its amount, or one, times its weight. `places` count from 0."""
    mask, weight = counted(rows), weights(rows)
    if weight is not None:
        amounts = weight if amounts is None else amounts * weight
    return places + 1 if mask is None else (places + 1) * mask, amounts
