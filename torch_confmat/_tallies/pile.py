"""Columns that wait on the device, so that `update` need not."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_MOST_BATCHES = 4096  # each holds a few small allocations


class Pile:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self.batches: list[dict[str, Any]] = []

    def add(self, size: int, **columns: Any) -> None:
        """Columns are tensors or arrays that no one else will write to. Those that are None are left out."""
        self.batches.append({name: column for name, column in columns.items() if column is not None})
        self.size += size

    @property
    def full(self) -> bool:
        return self.size > self.capacity or len(self.batches) >= _MOST_BATCHES

    def columns(self) -> dict[str, np.ndarray]:
        """On the host, and joined along their first axis. This waits for the device."""
        return {name: _joined([batch[name] for batch in self.batches]) for name in self.batches[0]}

    def clear(self) -> None:
        self.batches, self.size = [], 0


def _joined(pieces: list[Any]) -> np.ndarray:
    if all(isinstance(piece, Tensor) and piece.device == pieces[0].device for piece in pieces):
        return torch.cat(pieces).cpu().numpy()
    return np.concatenate([piece.cpu().numpy() if isinstance(piece, Tensor) else piece for piece in pieces])
