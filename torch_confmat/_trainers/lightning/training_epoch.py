"""A training epoch, which Lightning may save, stop and resume at any batch."""

import contextlib
from collections.abc import Mapping
from typing import Any

from torch_confmat._common.interrupts import PartlyCounted, in_signal_handler
from torch_confmat._steps.tracker import tracker_of
from torch_confmat._trainers.lightning.stage_counts import StageCounts


class TrainingEpoch:
    def __init__(self, counts: StageCounts) -> None:
        self._counts = counts
        self.failed = self.in_step = False
        self._finished = False  # whether the epoch whose counts are held has had its last batch
        self._was_closed = False  # or has ended in any way
        self._starting = False  # whether no batch has come since training started
        self._lacks_its_start = False
        self._unfinished: dict[str, Any] | None = None  # the counts of an epoch that a fit stopped in

    def start(self, trainer: Any, restored: Mapping[str, Any] | None) -> None:
        self._starting, self._was_closed = True, False
        if "train" in self._counts.stages:
            counts = self._unfinished if restored is None else restored.get("train")
            self._counts.resume_training(counts, trainer)
            self._finished, self._unfinished = False, None

    def begin_batch(self, batch_idx: int) -> None:
        """An epoch starts here, because Lightning skips the hook for that in some resumed epochs."""
        if self.in_step:
            return
        if self._was_closed or (self._starting and batch_idx == 0):
            self._counts.start("train")
        self._lacks_its_start = self._starting and batch_idx > 0 and not self._counts.holds_training_rows()
        self.in_step = True
        self._finished = self._was_closed = self._starting = False

    def end_batch(self, trainer: Any) -> None:
        self.in_step = False
        if self._lacks_its_start and self._counts.holds_training_rows():
            tracker_of(trainer).once.warn(
                "Training resumed mid-epoch without its counts, so this epoch's train scores cover only the rest."
            )

    def end(self, trainer: Any) -> None:
        self.in_step, self._was_closed, self._finished = False, True, trainer.is_last_batch
        self._unfinished = self.counts_to_save(trainer)

    def fail(self, trainer: Any) -> None:
        self.failed = True
        if trainer.state.fn == "fit":
            self._unfinished = self.counts_to_save(trainer)

    def may_be_alone(self, trainer: Any) -> bool:
        """Whether other ranks may never get here, as after a failure or a signal. Nothing may then wait for them."""
        return trainer.world_size > 1 and (self.failed or self.in_step or in_signal_handler())

    def counts_to_save(self, trainer: Any) -> dict[str, Any] | None:
        """Gives the counts of all ranks for a checkpoint, or None unless an epoch is under way."""
        if self.may_be_alone(trainer) or self._finished or (metric := self._counts.training_metric(trainer)) is None:
            return None
        with contextlib.suppress(PartlyCounted), metric.sync_context(should_sync=metric.sync_on_compute):
            return metric.metric_state
        return None
