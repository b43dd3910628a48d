"""`Sums`: the four numbers of each class that most scores are a formula of, as arrays or as tensors."""

from functools import cached_property
from typing import Any

import numpy as np
import torch


def library_of(values: Any) -> Any:
    """NumPy or torch. The formulas of the class sums use only what both spell alike."""
    return torch if type(values) is torch.Tensor else np


class Sums:
    """Each class's true and false positives and negatives, against the rest."""

    def __init__(self, tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, tn: np.ndarray | None = None) -> None:
        self.tp, self.fp, self.fn, self._tn = tp, fp, fn, tn
        self.support, self.predicted = tp + fn, tp + fp

    @cached_property
    def either(self) -> np.ndarray:
        return self.support + self.predicted

    @property
    def tn(self) -> np.ndarray:
        if self._tn is None:
            # The two are equal, but under weights only one of them is exactly 0 when the true value is.
            by_rows = self.support.sum(-1, keepdims=True) - self.support - self.fp
            by_columns = self.predicted.sum(-1, keepdims=True) - self.predicted - self.fn
            self._tn = library_of(by_rows).minimum(by_rows, by_columns).clip(min=0)
        return self._tn

    def positives(self) -> "Sums":
        """Takes the positive class's sums from those of 2 x 2 matrices."""
        return Sums(self.tp[..., 1], self.fp[..., 1], self.fn[..., 1], self.tp[..., 0])

    def pooled(self, included: np.ndarray) -> "Sums":
        return Sums(*((part * included).sum(-1) for part in (self.tp, self.fp, self.fn, self.tn)))
