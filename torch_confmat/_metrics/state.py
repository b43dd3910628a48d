"""A metric's state: what it has counted so far, on its device."""

from typing import NamedTuple

import numpy as np
import torch

from torch_confmat._counting.backends import Counted
from torch_confmat._counting.batch import Rules
from torch_confmat._counting.layout import coalesce
from torch_confmat._counting.mistakes import Keeper, Kept, most_confident
from torch_confmat._counting.stores import DenseStore, SparseStore


class Snapshot(NamedTuple):
    """A state on the host, whichever store it came from: the occupied slots in order, and their sums."""

    slots: np.ndarray
    sums: np.ndarray
    grouped: bool = False
    mistakes: tuple[Kept, ...] = ()


def combine(parts: list[Snapshot], keep_mistakes: int) -> Snapshot:
    slots, sums = coalesce(np.concatenate([p.slots for p in parts]), np.concatenate([p.sums for p in parts]))
    mistakes = most_confident((kept for part in parts for kept in part.mistakes), keep_mistakes)
    return Snapshot(slots, sums, any(part.grouped for part in parts), mistakes)


class State:
    def __init__(self, rules: Rules, device: torch.device, keep_mistakes: int, start: Snapshot | None = None) -> None:
        self.device = device
        self.store = (SparseStore if rules.layout.sparse else DenseStore)(rules, device)
        self.keeper = Keeper(keep_mistakes)
        self.grouped = False  # whether a row has held several positions
        if start is not None:
            self.absorb(start)

    def clear(self) -> None:
        self.store.clear()
        self.keeper.clear()
        self.grouped = False

    def absorb(self, snapshot: Snapshot) -> None:
        if len(snapshot.slots):
            self.store.add(Counted(snapshot.slots, snapshot.sums))
        self.keeper.merge(snapshot.mistakes)
        self.grouped |= snapshot.grouped

    def snapshot(self) -> Snapshot:
        slots, sums = self.store.read()
        start = int(len(slots) > 0 and slots[0] == 0)  # what was skipped is of no interest
        return Snapshot(slots[start:], sums[start:], self.grouped, self.keeper.read())
