"""The CPU's back end. A batch is refused before it is added.

Its loops, in NumPy or Numba, count valid batches and only notice that one is not. The reference then counts that one.
"""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._count import numpy_loops, reference
from torch_confmat._count.choose_loops import with_loops
from torch_confmat._count.plain_torch import Backend, Count, Found, Job, Refuse
from torch_confmat._inputs.batch import HIGHEST_PROBABILITY, LOWEST_PROBABILITY, Batch, Rules
from torch_confmat._inputs.tags import Tagging

T = TypeVar("T")

# Below this many input values a thread costs more to start than it saves.
_VALUES_PER_THREAD = 1 << 20


class HostBackend(Backend):
    on_host = True
    at_once = most_listed = 1 << 18  # which stay in the cache
    fewest_for_a_table = 1 << 14

    def __init__(self, name: str) -> None:
        self.name = name

    def run(self, work: Callable[[Any], T], job: Hashable, values: int) -> T:
        return with_loops(self.name, work, job, values)

    def prepare(self, batch: Batch, rules: Rules, job: Job) -> Count:
        return _HostCounter(self.name, batch, rules, job).count

    def locate(self, batch: Batch, rules: Rules) -> Tensor:
        return torch.from_numpy(_count(self.name, batch, rules, listed=True).slots)

    def rivals(self, scores: Tensor, actual: Tensor, most: int) -> Tensor:
        return torch.from_numpy(self.run(lambda loops: loops.rivals(scores, actual, most), ("rivals", scores.dtype), 0))

    def read_entities(self, tokens: Tensor, tagging: Tagging, rules: Rules) -> tuple[Tensor, Tensor]:
        return self.run(lambda loops: loops.entities(tokens, tagging, rules), "entities", 0)

    def add_values(
        self, how: str, table: Tensor, values: Tensor, slots: Any, rules: Rules, plainly: Callable[[Tensor], None]
    ) -> None:
        sums, counted, cells = table.numpy(), values.numpy(), None if slots is None else slots.numpy() - FIRST_CELL
        if cells is not None:
            counted, cells = counted[cells >= 0], cells[cells >= 0]
        if how == "ranks":
            sums[1:] += np.bincount(counted, minlength=len(sums) - 1)
        elif how == "confidences" and cells is not None:
            numpy_loops.add_confidences(sums, counted, cells % (rules.layout.side + 1) == 0)
        elif len(counted) and not numpy_loops.add_digits(sums, counted):
            plainly(table)


class _HostCounter:
    def __init__(self, name: str, batch: Batch, rules: Rules, job: Job) -> None:
        self._name, self._rules, self._job = name, rules, job
        self._in_place = not (job.slots or job.by_row or rules.weighted or _must_be_probabilities(batch, rules))
        self._loops_needed = _loops_needed(batch, rules, False)
        self._adders: dict[Any, Any] = {}  # for each module of loops
        self._add: Any = self._choose_and_add

    def count(self, batch: Batch, table: Tensor | None, refuse: Refuse) -> Found:
        if self._in_place and self._add(batch, table):
            return {}
        if self._job.by_row:
            rows = (batch.narrow(0, row, 1) for row in range(len(batch.target)))
            increment = _Increment.of_table(np.stack([_count(self._name, row, self._rules).values for row in rows]))
        else:
            increment = _count(self._name, batch, self._rules, self._job.slots)
        found: Found = {"slots": torch.from_numpy(increment.slots)} if self._job.slots else {}
        if any(increment.faults):
            refuse(batch, increment.faults)
            found["faults"] = True
        if table is not None:
            increment.add_to(table.numpy())
        return found

    def _choose_and_add(self, batch: Batch, table: Tensor) -> bool:
        return with_loops(self._name, self._add_in_place, self._loops_needed, 0, batch, table)

    def _add_in_place(self, loops: Any, batch: Batch, table: Tensor) -> bool:
        """The loops leave the table alone unless all that they are given is valid, so one part needs no copy."""
        if loops not in self._adders:
            self._adders[loops] = _is_one_part(loops, batch) and loops.adder(batch, self._rules)
        add = self._adders[loops]
        added = add and add(batch, table)
        if added and (self._name != "auto" or loops is not numpy_loops):  # the choice will not change again
            self._add = add
        return added


class _Increment(NamedTuple):
    """`values` to be added to `slots`. No slots means a whole table; no values means ones."""

    slots: Any
    values: Any
    faults: Sequence[int] = ()

    @classmethod
    def of_table(cls, table: np.ndarray) -> "_Increment":
        faults = table[..., 1:FIRST_CELL].reshape(-1, FIRST_CELL - 1).sum(0)
        return cls(None, table, faults.astype(np.int64).tolist())

    def add_to(self, table: np.ndarray) -> None:
        if self.slots is None:
            table += self.values
        else:
            np.add.at(table, self.slots, 1 if self.values is None else self.values)


def _count(name: str, batch: Batch, rules: Rules, listed: bool = False) -> _Increment:
    """Counts a batch apart from the state. With `listed`, it also gives each position's slot."""
    # Listing the slots keeps the cost of a batch that is smaller than the matrix independent of the matrix.
    listed = listed or (rules.multiclass and batch.target.numel() < rules.slots)
    if not _must_be_probabilities(batch, rules) or _are_probabilities(batch.preds):
        needed = _loops_needed(batch, rules, listed or rules.weighted)
        counted = with_loops(name, _count_valid, needed, batch.preds.numel(), batch, rules, listed)
        if counted is not None:
            return counted
    parts = _split(numpy_loops, batch, rules)
    if listed:
        slots = torch.cat([reference.locate(part, rules) for part in parts])
        values = None if batch.weight is None else reference.amounts(slots, batch.weight).numpy()
        return _Increment(slots.numpy(), values, reference.faults_among(slots))
    table = np.zeros(rules.slots, rules.dtype)
    for part in parts:
        reference.accumulate(part, rules, torch.from_numpy(table))
    return _Increment.of_table(table)


def _must_be_probabilities(batch: Batch, rules: Rules) -> bool:
    """The loops do not check that."""
    return rules.multiclass_probabilities and batch.has_class_axis


def _are_probabilities(scores: Tensor) -> bool:
    lowest, highest = scores.aminmax()
    return lowest.item() >= LOWEST_PROBABILITY and highest.item() <= HIGHEST_PROBABILITY


def _loops_needed(batch: Batch, rules: Rules, listed: bool) -> Hashable:
    """All that decides which loops Numba must compile for a batch."""
    preds, target, mask, _ = batch
    return rules.multiclass, listed, preds.dtype, preds.ndim > 2, target.dtype, mask is None


def _is_one_part(loops: Any, batch: Batch) -> bool:
    """Rows may be twice as many positions, since cutting them would cost more than the cache saves."""
    most = loops.PART_POSITIONS * (2 if batch.preds.ndim == 2 else 1)
    return batch.target.numel() <= most and batch.preds.numel() <= loops.PART_SCORES


def _split(loops: Any, batch: Batch, rules: Rules) -> list[Batch]:
    if _is_one_part(loops, batch):
        return [batch]
    return list(batch.split(min(loops.PART_POSITIONS, batch.positions_for(loops.PART_SCORES)), rules))


def _count_valid(loops: Any, batch: Batch, rules: Rules, listed: bool) -> _Increment | None:
    parts = _split(loops, batch, rules)
    threads = 1
    if len(parts) > 1:
        # Each thread fills a table of its own, so a large table also limits their number.
        most = len(parts) if listed else min(len(parts), batch.target.numel() // rules.slots)
        threads = min(torch.get_num_threads(), most, batch.preds.numel() // _VALUES_PER_THREAD)
    if threads <= 1:
        return _count_parts(loops, parts, rules, listed)

    # The threads end with the call, so a DataLoader never forks a process that holds them.
    shares = [parts[len(parts) * i // threads : len(parts) * (i + 1) // threads] for i in range(threads)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(_count_parts, loops, share, rules, listed) for share in shares[1:]]
        results = [_count_parts(loops, shares[0], rules, listed), *(other.result() for other in others)]
    valid = [result for result in results if result is not None]
    if len(valid) < threads:
        return None
    return _join(valid) if listed else _Increment(None, np.sum([result.values for result in valid], 0))


def _count_parts(loops: Any, parts: list[Batch], rules: Rules, listed: bool) -> _Increment | None:
    table = None if listed else np.zeros(rules.slots, rules.dtype)
    pieces = []
    for part in parts:
        if table is not None and part.weight is None:
            if not loops.accumulate(part, rules, table):
                return None
            continue
        slots, values = loops.locate(part, rules), None
        if slots is None:
            return None
        if part.weight is not None:
            values = np.where(slots < FIRST_CELL, 1.0, part.weight.double().numpy().ravel())
            if not (values.min() >= 0 and values.max() < np.inf):
                return None
            if table is not None:
                np.add.at(table, slots, values)
                continue
        pieces.append(_Increment(slots, values))
    return _join(pieces) if listed else _Increment(None, table)


def _join(pieces: list[_Increment]) -> _Increment:
    if len(pieces) == 1:
        return pieces[0]
    slots, values, _ = zip(*pieces, strict=True)
    return _Increment(np.concatenate(slots), None if values[0] is None else np.concatenate(values))
