"""Counts a batch on the host, apart from any state, so that it can still be refused."""

import sys
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_confmat._counting.backends import Backend, numpy_backend, reference
from torch_confmat._counting.batch import Batch, Rules
from torch_confmat._counting.layout import FIRST_CELL, coalesce, occupied

# Below this many input values a thread costs more to start than it saves.
_VALUES_PER_THREAD = 1 << 20


class Increment(NamedTuple):
    """`values` to be added to `slots`. No slots means a whole table; no values means ones."""

    slots: np.ndarray | None
    values: Any
    faults: Sequence[int] = ()

    @classmethod
    def listing(cls, slots: torch.Tensor, weight: torch.Tensor | None, size: int = sys.maxsize) -> "Increment":
        """Given the table's `size`, it may be a whole table."""
        values = None if weight is None else reference.amounts(slots, weight).cpu().numpy()
        found = slots.cpu().numpy()
        if values is None and size < len(found):
            return cls.of_table(np.bincount(found, minlength=size))
        return cls(found, values, np.bincount(found[found < FIRST_CELL], minlength=FIRST_CELL)[1:].tolist())

    @classmethod
    def of_table(cls, table: np.ndarray) -> "Increment":
        return cls(None, table, table[1:FIRST_CELL].astype(np.int64).tolist())

    def sums(self) -> tuple[np.ndarray, np.ndarray]:
        return occupied(self.values) if self.slots is None else coalesce(self.slots, self.values)


def count(backend: Backend, batch: Batch, rules: Rules, listed: bool) -> Increment:
    """With `listed`, the answer has a slot for each position. This waits for the device."""
    # Listing the slots keeps the cost of a batch that is smaller than the matrix independent of the matrix.
    listed = listed or rules.layout.sparse or (rules.multiclass and batch.target.numel() < rules.slots)
    if backend.shortcut is not None:
        job = _job_of(batch, rules, listed or rules.weighted)
        counted = backend.run(lambda loops: _count_valid(loops, batch, rules, listed), job, batch.preds.numel())
        if counted is not None:
            return counted
    parts = _split(numpy_backend, batch, rules) if batch.target.is_cpu else [batch]
    if listed:
        return Increment.listing(torch.cat([backend.exact.locate(part, rules) for part in parts]), batch.weight)
    table = batch.target.new_zeros(rules.slots, dtype=torch.float64 if rules.weighted else torch.int64)
    for part in parts:
        backend.exact.accumulate(part, rules, table)
    return Increment.of_table(table.cpu().numpy())


def _job_of(batch: Batch, rules: Rules, listed: bool) -> Hashable:
    """All that decides which loops Numba must compile for a batch."""
    preds, target, mask, _ = batch
    return rules.multiclass, listed, preds.dtype, preds.ndim > 2, target.dtype, mask is None


def add_in_place(backend: Backend, batch: Batch, rules: Rules, table: np.ndarray | None) -> bool:
    """A shortcut leaves the table alone unless the whole batch is valid, so a batch of one part needs no copy."""
    if backend.shortcut is None or table is None or rules.weighted:
        return False
    job = _job_of(batch, rules, False)
    return backend.run(lambda loops: _is_one_part(loops, batch) and loops.accumulate(batch, rules, table), job, 0)


def _is_one_part(shortcut: Any, batch: Batch) -> bool:
    return batch.target.numel() <= shortcut.PART_POSITIONS and batch.preds.numel() <= shortcut.PART_SCORES


def _split(shortcut: Any, batch: Batch, rules: Rules) -> list[Batch]:
    if _is_one_part(shortcut, batch):
        return [batch]
    return list(batch.split(min(shortcut.PART_POSITIONS, batch.positions_for(shortcut.PART_SCORES)), rules))


def _count_valid(shortcut: Any, batch: Batch, rules: Rules, listed: bool) -> Increment | None:
    parts = _split(shortcut, batch, rules)
    threads = 1
    if len(parts) > 1:
        # Each thread fills a table of its own, so a large table also limits their number.
        most = len(parts) if listed else min(len(parts), batch.target.numel() // rules.slots)
        threads = min(torch.get_num_threads(), most, batch.preds.numel() // _VALUES_PER_THREAD)
    if threads <= 1:
        return _count_parts(shortcut, parts, rules, listed)

    # The threads end with the call, so a DataLoader never forks a process that holds them.
    shares = [parts[len(parts) * i // threads : len(parts) * (i + 1) // threads] for i in range(threads)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(_count_parts, shortcut, share, rules, listed) for share in shares[1:]]
        results = [_count_parts(shortcut, shares[0], rules, listed), *(other.result() for other in others)]
    valid = [result for result in results if result is not None]
    if len(valid) < threads:
        return None
    return _join(valid) if listed else Increment(None, np.sum([result.values for result in valid], 0))


def _count_parts(shortcut: Any, parts: list[Batch], rules: Rules, listed: bool) -> Increment | None:
    table = None if listed else np.zeros(rules.slots, rules.dtype)
    pieces = []
    for part in parts:
        if table is not None and part.weight is None:
            if not shortcut.accumulate(part, rules, table):
                return None
            continue
        slots, values = shortcut.locate(part, rules), None
        if slots is None:
            return None
        if part.weight is not None:
            values = np.where(slots < FIRST_CELL, 1.0, part.weight.double().numpy().ravel())
            if not (values.min() >= 0 and values.max() < np.inf):
                return None
            if table is not None:
                np.add.at(table, slots, values)
                continue
        pieces.append(Increment(slots, values))
    return _join(pieces) if listed else Increment(None, table)


def _join(pieces: list[Increment]) -> Increment:
    if len(pieces) == 1:
        return pieces[0]
    slots, values, _ = zip(*pieces, strict=True)
    return Increment(np.concatenate(slots), None if values[0] is None else np.concatenate(values))
