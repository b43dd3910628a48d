"""Where the actual class ranks among the scores, for top-k accuracy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.backends import Backend
from torch_confmat._counting.batch import at_least_float32
from torch_confmat._tallies.protocol import Part, Request, TableTally
from torch_confmat._tallies.step import Step, ranks_of


@dataclass(frozen=True, eq=False)
class Ranks(Part):
    """How often the actual class came first, second, ... k-th, and then later than that."""

    counts: np.ndarray

    @property
    def k(self) -> int:
        return len(self.counts) - 1

    def merge(self, other: "Ranks") -> "Ranks":
        k = min(self.k, other.k)
        return Ranks(np.append(self.counts[:k] + other.counts[:k], self.counts[k:].sum() + other.counts[k:].sum()))


class RanksTally(TableTally):
    part = Ranks
    asked_by = "the largest k among its scores, as in scores=['accuracy', 'top5_accuracy']"

    def __init__(self, request: Request, device: torch.device) -> None:
        super().__init__(request, device)
        self.takes_plain_rows = self.rules.ignore_index is None

    @staticmethod
    def identity(request: Request) -> Any:
        return request.top_k

    @staticmethod
    def size(request: Request) -> int:
        return request.top_k + 1

    def check(self, step: Step) -> None:
        step.need_scores("Top-k accuracy")

    def add(self, step: Step) -> None:
        slots = step.ranks.clamp(max=self.request.top_k).add_(1).view(step.valid.target.shape)
        step.add_to(self.table, slots, step.valid.mask, step.valid.weight)

    def add_plain_rows(self, scores: Tensor, target: Tensor, backend: Backend) -> None:
        ranks, k = ranks_of(at_least_float32(scores.detach()), target, backend).numpy(), self.request.top_k
        self.table.numpy()[1:] += np.bincount(np.minimum(ranks, k), minlength=k + 1)

    def read(self) -> Ranks:
        return Ranks(self.sums())
