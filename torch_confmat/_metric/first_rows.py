"""Tells whether two ranks have counted the very same rows, as after a gather or under tensor parallelism.

Ranks are taken for copies only if their first batches and their counts match, and are too varied to match by chance.
"""

import math
import zlib

import numpy as np
from torch import Tensor

from torch_confmat._inputs.batch import Batch

_ENOUGH_POSITIONS, _MOST_BATCHES = 64, 16
_MANY_SCORES, _LOG_ODDS = 12, 12


class FirstRows:
    """A corner of each of a count's first batches."""

    def __init__(self) -> None:
        self.corners: list[tuple[Tensor, Tensor]] = []  # of preds and target
        self.complete = False
        self._positions = 0

    def add(self, batch: Batch) -> None:
        preds, target = (each[(slice(64), *[slice(8)] * (each.ndim - 1))].clone() for each in batch[:2])
        self.corners = [*self.corners, (preds, target)]  # a new list, since a copy may share the old one
        self._positions += batch.target.numel()
        self.complete = self._positions >= _ENOUGH_POSITIONS or len(self.corners) >= _MOST_BATCHES

    def fingerprint(self, class_sums: np.ndarray, weighted: bool) -> int | None:
        """Hashes the first values and the final counts. Gives None if another rank could match by chance."""
        corners = [(preds.cpu(), target.cpu()) for preds, target in self.corners]
        if not (corners and _is_unrepeatable(corners, class_sums, weighted)):
            return None
        values = (tensor.double().numpy() for pair in corners for tensor in pair)
        return zlib.crc32(b"".join(array.tobytes() for array in (class_sums.astype(np.float32), *values)))


def _is_unrepeatable(corners: list[tuple[Tensor, Tensor]], class_sums: np.ndarray, weighted: bool) -> bool:
    """Sorted labels and a perfect or a constant model give every rank the same, though their samples differ."""
    scores, changes = set(), 0
    for preds, target in corners:
        if preds.is_floating_point():
            # Of one class or label only: a collapsed model's scores differ between classes, but not between rows.
            scores |= set((preds[:, 0] if preds.ndim > 1 else preds).double().ravel().tolist())
        for labels in (preds, target):
            if not labels.is_floating_point():
                in_a_row = labels[:, 0] if labels.ndim == 2 and len(labels) > 1 else labels
                changes += int(np.count_nonzero(np.diff(in_a_row.long().ravel().numpy())))
    hits, _, misses = class_sums
    spread = np.zeros(1) if weighted else hits * misses / np.maximum(hits + misses, 1)
    # The logarithm of the odds against: of equal labels at the start, and of equal hits in each class at the end.
    odds = changes / 2 + np.log1p(4 * math.pi * spread).sum() / 2
    return len(scores) >= _MANY_SCORES or (odds >= _LOG_ODDS and bool((hits * misses).any()))
