"""How many classes beat the actual one, for top-k accuracy and recall."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from torch_confmat._tallies.base import Additive, Buffer, Entries, OfOneFact, weighed
from torch_confmat._tallies.row_facts import Fact, NotKept, Request, Rows, actual, fact, scores


@fact
def rivals(rows: Rows) -> Tensor:
    """How many classes come before the actual one, up to k. Ties go to the lower index, as in argmax."""
    given, truth, k = scores(rows), actual(rows), rows.request.top_k
    if k == 0:
        raise NotKept("Top-k accuracy was not asked for.")
    return rows.backend.rivals(given, truth, k)


def _rank(rows: Rows) -> Tensor:
    """From 0 for the first to k for all that come after the k-th."""
    return rivals(rows).long().clamp(max=rows.request.top_k)


@dataclass(frozen=True, eq=False)
class TopK(OfOneFact):
    """How often the actual class came first, second, ... k-th, and then later than that."""

    name = "ranks"
    called = "top-k counts"
    asked_by = "the largest k among its scores, as in scores=['accuracy', 'top5_accuracy']"
    of_what, added_as = rivals, "ranks"
    reads_slots = False

    @staticmethod
    def identity(request: Request) -> Any:
        return request.top_k

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        rows.need_scores("Top-k accuracy")

    @classmethod
    def size(cls, request: Request) -> int:
        return request.top_k + 1

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        return [weighed(rows, _rank(rows))]

    @property
    def k(self) -> int:
        return self.sums.shape[-1] - 1

    def merge(self, other: "TopK") -> "TopK":
        k = min(self.k, other.k)
        return TopK(np.append(self.sums[:k] + other.sums[:k], self.sums[k:].sum() + other.sums[k:].sum()))


@dataclass(frozen=True, eq=False)
class TopKByClass(Additive):
    """The same for each actual class. It is apart from `TopK`, which the back ends add more quickly."""

    name = "class_ranks"
    called = "top-k counts of each class"
    asked_by = "the largest k among its scores, as in scores=['recall', 'top5_recall']"

    @staticmethod
    def identity(request: Request) -> Any:
        return request.top_k

    @staticmethod
    def serves(held: Any, asked: Any) -> bool:
        return held is not None and asked is not None and held >= asked

    def narrowed(self, request: Request) -> "TopKByClass":
        by_rank, k = self.by_rank(request.rules.layout.size), request.top_k
        return TopKByClass(np.append(by_rank[:k], by_rank[k:].sum(0)))

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        rows.need_scores("Top-k recall")

    @classmethod
    def facts(cls, request: Request, held: Sequence[Any] = ()) -> list[Fact]:
        return [rivals]

    @classmethod
    def size(cls, request: Request) -> int:
        return (request.top_k + 1) * request.rules.layout.size

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        return [weighed(rows, _rank(rows) * rows.rules.layout.size + actual(rows))]

    def by_rank(self, classes: int) -> np.ndarray:
        """Shape (..., k + 1, classes)."""
        return self.sums.reshape(*self.sums.shape[:-1], -1, classes)

    def merge(self, other: "TopKByClass") -> "TopKByClass":
        if self.sums.shape != other.sums.shape:
            raise ValueError("Cannot add top-k recalls that were counted up to different k. Give both the same scores.")
        return super().merge(other)
