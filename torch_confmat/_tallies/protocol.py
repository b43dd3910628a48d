"""What every tally is given, and what it must give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.backends import Backend
from torch_confmat._counting.batch import Rules
from torch_confmat._counting.devices import zeros
from torch_confmat._counting.layout import Layout
from torch_confmat._tallies.step import Step

P = TypeVar("P", bound="Part")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a metric's settings ask to have kept. `needs` are the names of tallies, as the rows of scores give them."""

    rules: Rules
    needs: frozenset[str]
    top_k: int
    keep_mistakes: int
    group_by: tuple[str, ...]


@dataclass(frozen=True)
class Regrouping:
    """Takes the cells of one layout to those of a coarser one."""

    move: Callable[[np.ndarray], np.ndarray]
    layout: Layout


@dataclass(frozen=True, eq=False)
class Part:
    """What a tally holds: immutable, on the host, and the same for any order of the samples."""

    any_threshold: ClassVar[bool] = False  # whether it stays true at another threshold

    def merge(self: P, other: P) -> P:
        """The one merge, behind sync, `merge_state`, loading and `+`."""
        raise NotImplementedError

    def dump(self) -> dict[str, Any]:
        """JSON values and arrays: the one form, behind `save`, checkpoints and `==`."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def load(cls: type[P], data: Mapping[str, Any]) -> P:
        return cls(**data)

    def regrouped(self: P, regrouping: Regrouping) -> P | None:
        """This part once classes are merged, or None if it has no meaning then."""
        return None


class Tally:
    """Mutable, and on the metric's device."""

    part: ClassVar[type[Part]]
    asked_by: ClassVar[str]  # for the error that a result gives without it
    reads_rows: ClassVar[bool] = False  # whether it has a use for `Step.row_tables`
    takes_plain_rows = False  # whether it has `add_plain_rows`, which spares a small batch the cost of a `Step`

    def __init__(self, request: Request, device: torch.device) -> None:
        self.request, self.rules, self.device = request, request.rules, device
        self.clear()

    @staticmethod
    def identity(request: Request) -> Any:
        """As JSON, the settings on which two of these must agree for their sum to mean anything."""
        return True

    def check(self, step: Step) -> None:
        """May refuse the batch. Changes nothing that `read` would show."""

    def add(self, step: Step) -> None:
        """Never refuses."""
        raise NotImplementedError

    def add_plain_rows(self, scores: Tensor, target: Tensor, backend: Backend) -> None:
        """For valid (rows, classes) scores on the CPU, with no mask or weight."""
        raise NotImplementedError

    def read(self) -> Part:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError


class TableTally(Tally):
    """A tally of a fixed size. It is only ever written in place, so a captured CUDA graph stays valid."""

    def __init__(self, request: Request, device: torch.device) -> None:
        self.table = zeros(1 + self.size(request), request.rules.weighted, device)  # slot 0 takes what is left out
        super().__init__(request, device)

    @staticmethod
    def size(request: Request) -> int:
        raise NotImplementedError

    def clear(self) -> None:
        self.table.zero_()

    def sums(self) -> np.ndarray:
        return self.table.cpu().numpy()[1:].copy()
