"""The scores that a metric gave the steps of an evaluation, to find out whether their mean was logged."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

AVERAGED = (
    "{key!r} is logged as the mean of each batch's score, which is not the epoch's score. Log the metric itself, and "
    "Lightning reads it once all batches are in: call metric.update(preds, target), then self.log_dict(metric)."
)
_MOST_SCORES = 32  # of a step, so that a key for each of many classes does not fill the memory


class BatchScores:
    def __init__(self) -> None:
        self.pass_was_read = False
        self._by_loader: dict[int | None, list[tuple[int, dict[str, Tensor]]]] = {}

    def add(self, loader: int | None, rows: int, scores: Mapping[str, Any]) -> None:
        """Keeps the scores where they are, so a device is not waited for."""
        numbers = ((key, each) for key, each in scores.items() if isinstance(each, Tensor) and each.ndim == 0)
        self._by_loader.setdefault(loader, []).append((rows, dict(islice(numbers, _MOST_SCORES))))

    def forget(self) -> None:
        self._by_loader = {}

    def have_the_mean(self, key: str, logged: float, other_ranks: bool) -> bool:
        """Whether this is the mean of one of the scores: by rows or by batches, or in percent.

        A score that is the same for every batch may be matched by chance, and its mean does no harm unless other ranks'
        batches differ. So it counts only there, and under its own name.
        """
        for steps in self._by_loader.values():
            rows, scores = zip(*steps, strict=True)
            names = [name for name in scores[0] if all(name in each for each in scores)]
            if len(steps) < 2 or not names or not any(rows):
                continue
            table = torch.stack([each[name] for each in scores for name in names]).detach().cpu().double().numpy()
            table = table.reshape(len(steps), len(names))
            table = table[:, (np.ptp(table, axis=0) > 0) | [other_ranks and name in key for name in names]]
            means = np.concatenate([table.mean(0), np.average(table, 0, rows)])
            if np.isclose(logged, [means, 100 * means], rtol=1e-5, atol=0).any():
                return True
        return False
