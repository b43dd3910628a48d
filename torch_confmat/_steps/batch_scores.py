"""The scores that a metric gave the steps of an evaluation, to find out whether their mean was logged."""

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
        self._by_loader: dict[int | None, list[tuple[int, list[Tensor]]]] = {}

    def add(self, loader: int | None, rows: int, scores: Any) -> None:
        """Keeps the scores where they are, so a device is not waited for."""
        values = scores.values() if isinstance(scores, dict) else [scores]
        numbers = (each for each in values if isinstance(each, Tensor) and each.ndim == 0)
        self._by_loader.setdefault(loader, []).append((rows, list(islice(numbers, _MOST_SCORES))))

    def forget(self) -> None:
        self._by_loader = {}

    def have_the_mean(self, logged: float) -> bool:
        """Whether this is the mean of a score that differed between batches: by rows or by batches, or in percent."""
        for steps in self._by_loader.values():
            rows, scores = zip(*steps, strict=True)
            if len({len(each) for each in scores}) > 1 or not scores[0] or not any(rows):
                continue
            table = torch.stack([torch.stack(each) for each in scores]).detach().cpu().double().numpy()
            table = table[:, np.ptp(table, axis=0) > 0]
            means = np.concatenate([table.mean(0), np.average(table, 0, rows)])
            if np.isclose(logged, [means, 100 * means], rtol=1e-5, atol=0).any():
                return True
        return False
