"""How many classes beat the actual one, for top-k accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.backends import Backend
from torch_confmat._counting.batch import at_least_float32
from torch_confmat._tallies.part import Additive, Entries, weighed
from torch_confmat._tallies.rows import Fact, NotKept, Request, Rows, actual, fact, scores


def _rivals_on_host(given: Tensor, truth: Tensor, k: int, backend: Backend) -> np.ndarray:
    return np.minimum(backend.run(lambda loops: loops.rivals(given, truth), (rivals, given.dtype), 0), k)


@fact
def rivals(rows: Rows) -> Tensor:
    """How many classes come before the actual one, up to k. Ties go to the lower index, as in argmax."""
    given, truth, k = scores(rows), actual(rows), rows.request.top_k
    if k == 0:
        raise NotKept("Top-k accuracy was not asked for.")
    if rows.backend.shortcut is not None:
        return torch.from_numpy(_rivals_on_host(given, truth, k, rows.backend).astype(np.int32))
    own, classes = given.gather(1, truth[:, None]), torch.arange(given.shape[1], device=given.device)
    return ((given > own) | (given == own) & (classes < truth[:, None])).sum(1, dtype=torch.int32).clamp_(max=k)


@dataclass(frozen=True, eq=False)
class TopK(Additive):
    """How often the actual class came first, second, ... k-th, and then later than that."""

    name = "ranks"
    called = "top-k counts"
    asked_by = "the largest k among its scores, as in scores=['accuracy', 'top5_accuracy']"

    @staticmethod
    def identity(request: Request) -> Any:
        return request.top_k

    @classmethod
    def check(cls, rows: Rows, log: Any) -> None:
        rows.need_scores("Top-k accuracy")

    @classmethod
    def facts(cls, request: Request, held: Sequence[Any] = ()) -> list[Fact]:
        return [rivals]

    @classmethod
    def size(cls, request: Request) -> int:
        return request.top_k + 1

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        return [weighed(rows, rivals(rows).long().clamp_(max=rows.request.top_k))]

    @classmethod
    def takes_plain_rows(cls, request: Request) -> bool:
        return True

    @classmethod
    def add_plain_rows(
        cls, table: np.ndarray, preds: Tensor, target: Tensor, request: Request, backend: Backend
    ) -> None:
        ahead = _rivals_on_host(at_least_float32(preds), target, request.top_k, backend)
        table[1:] += np.bincount(ahead, minlength=request.top_k + 1)

    @property
    def k(self) -> int:
        return self.sums.shape[-1] - 1

    def merge(self, other: "TopK") -> "TopK":
        k = min(self.k, other.k)
        return TopK(np.append(self.sums[:k] + other.sums[:k], self.sums[k:].sum() + other.sums[k:].sum()))
