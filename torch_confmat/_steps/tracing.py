"""Traces the rows that a metric is fed to the sampler, to tell which of them are its repeats.

A rank's repeats are its last rows. So they can be found once the rows that were fed add up to exactly the last batch,
or to the rank's whole share. Until the metric is read, more rows may come and change that. So a row that could be a
repeat is held back, and it is counted later if it turns out to be real.
"""

from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from torch_confmat._steps.padding import Shard
from torch_confmat._steps.step import Step


def untraced(repeats: int) -> str:
    rows = "1 row of the data is" if repeats == 1 else f"{repeats} rows of the data are"
    return (
        f"The counts may differ from those of one process: at most {rows} counted twice. The sampler repeats rows to "
        "give every rank as many, and the metric cannot find the repeats, because what it was given is flattened, "
        "filtered, joined or gathered. To be exact, give each rank's metric one row for each sample, and leave "
        "positions out with mask= or ignore_index. If the repeats are out already, or the rows come from elsewhere, "
        "pass drop_padding=False."
    )


class Update(NamedTuple):
    start: int  # how many rows came before it
    rows: int
    target: Tensor


class Trace:
    """The rows of one loader in one pass. A row is known by its number, in the order in which they were fed."""

    def __init__(self) -> None:
        self.rows = self.latest_rows = 0
        self._step: Step | None = None  # the latest in which repeats could have been fed
        self._of_last_batch: list[Update] = []
        self._after_step = (-1, 0)  # a training step's position, and how many rows were fed after that step
        self._foreign = False  # whether rows have come that cannot be the loader's, such as a probe's

    def __copy__(self) -> "Trace":
        twin = Trace()
        vars(twin).update(vars(self), _of_last_batch=list(self._of_last_batch))
        return twin

    def add(self, step: Step, target: Tensor) -> list[int]:
        """Takes note of an update. Gives the numbers of its rows that could be repeats."""
        start = self.rows
        self.latest_rows = rows = target.shape[0]
        self.rows += rows
        if step.phase == "after a step":
            self._look_for_foreign_rows(step, start, rows)
        if not step.padded:
            return []
        self._step = step
        if step.phase != "after the batches" and not step.fetches_itself:
            self._of_last_batch.append(Update(start, rows, target))
        suspects = self._ends_of_last_batch().union(*(each for _, each in self._readings_of_all()))
        return sorted(number for number in suspects if start <= number < self.rows)

    def withdraw(self) -> None:
        """Forgets the latest update, which was refused."""
        self.rows -= self.latest_rows
        self._of_last_batch = [update for update in self._of_last_batch if update.start < self.rows]

    def after_reset(self) -> "Trace":
        """A trace that goes on from the same row, and knows of no repeats so far."""
        trace = Trace()
        trace.rows = self.rows
        return trace

    def repeats(self) -> set[int] | None:
        """The numbers of the repeats, as far as the rows so far tell. None if they cannot be traced."""
        if self._step is None or self._foreign:
            return set()
        fitting = {frozenset(repeats) for rows, repeats in self._readings_of_all() if rows == self.rows}
        if fitting:
            return set(fitting.pop()) if len(fitting) == 1 else None
        return self._ends_of_last_batch() if self._is_last_batch_traced() else None

    def doubt(self) -> int:
        """How many rows, over all ranks, may be counted twice because of what this rank was fed."""
        step = self._step
        if step is None or step.padding_is_masked:
            return 0
        if self._foreign and step.is_training:
            return 0
        if step.fetches_itself and self.rows <= step.shards[0].samples - step.shards[0].last_rows:
            return 0
        lost = (self._foreign or self.repeats() is None) and any(shard.padding for shard in step.shards)
        return sum(shard.padding_of_all for shard in step.shards) if lost or self.was_gathered() else 0

    def was_gathered(self) -> bool:
        """Whether the rows are as many as those of all ranks, so that they hold the other ranks' repeats too."""
        ranks = self._step.pass_.ranks if self._step and self._step.pass_ else None
        if ranks is None or ranks.size == 1:
            return False
        as_many = any(self.rows == ranks.size * rows for rows, _ in self._readings_of_all())
        return as_many and self.repeats() is None

    def _look_for_foreign_rows(self, step: Step, start: int, rows: int) -> None:
        """Between two steps a hook may feed the batch at hand, or else run a loader of its own."""
        if len(step.shards) != 1 or not step.shards[0].batch_size or step.fetches_itself:
            return
        position, so_far = self._after_step
        so_far = rows + (so_far if position == step.position else 0)
        self._after_step = step.position, so_far
        # In an evaluation, more rows than one batch may also be those of a thread that lags behind.
        too_many = step.is_training and so_far > step.shards[0].rows(step.position)
        only_now = step.padded and start == 0 and step.position > 0
        self._foreign |= too_many or only_now

    def _readings_of_all(self) -> list[tuple[int, set[int]]]:
        """The totals that the rows can be traced at, each with its repeats: one loader's share, or all in a row."""
        assert self._step is not None
        shards = self._step.shards
        readings = [(shard.samples, _last(shard, shard.samples)) for shard in shards]
        if len(shards) > 1:
            ends = list(accumulate(shard.samples for shard in shards))
            readings.append((ends[-1], set().union(*map(_last, shards, ends))))
        return readings

    def _whole_batches(self) -> list[int]:
        """Where the last batch ends. It may come whole, in pieces, or several times, as from two heads."""
        updates = self._of_last_batch
        if self._step is None or not updates or len(self._step.shards) != 1:
            return []
        rows, target = self._step.shards[0].last_rows, updates[0].target
        if sum(update.rows for update in updates) == rows:
            return [updates[-1].start + updates[-1].rows]
        if all(update.rows == rows and _is_same(update.target, target) for update in updates):
            return [update.start + rows for update in updates]
        return []

    def _ends_of_last_batch(self) -> set[int]:
        assert self._step is not None
        return set().union(*(_last(self._step.shards[0], end) for end in self._whole_batches()))

    def _is_last_batch_traced(self) -> bool:
        """Not if the earlier batches had more rows for a sample: then the last one's rows fit only by chance."""
        times = len(self._whole_batches())
        if self._step is None or not times:
            return False
        shard = self._step.shards[0]
        return self._of_last_batch[0].start <= times * (shard.samples - shard.last_rows)


def _last(shard: Shard, end: int) -> set[int]:
    return set(range(end - shard.padding, end))


def _is_same(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage() and first.storage_offset() == second.storage_offset()
