"""Counts the training stage in Lightning, where an epoch may be saved and resumed at any batch."""

import contextlib
from collections.abc import Mapping
from typing import Any

from torch_confmat._common.interrupts import PartlyCounted, in_signal_handler
from torch_confmat._trainers.lightning.step_outputs import Streams


class Training:
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self.failed = self.in_step = False
        self._finished = False  # whether the epoch whose counts are held has ended
        self._starting = False  # whether no batch has come since training started

    def start(self, device: Any, restored: Mapping[str, Any] | None) -> None:
        self._starting = True
        for stream in self._streams.open("train", 1, device):
            if restored is not None:
                stream.clear()
                # Counts from a metric with other settings are no reason to stop. If they are missed, a warning follows.
                with contextlib.suppress(RuntimeError):
                    stream.metric.load_state_dict(restored.get("train") or {})
                    stream.fed, self._finished = bool(restored.get("train")), False

    def count(self, first: bool, outputs: Any, batch: Any) -> None:
        """An epoch starts here, because Lightning skips the other hooks in some resumed epochs and for a None batch."""
        for stream in self._streams["train"]:
            first, self._finished = first or self._finished, False
            if first:
                stream.clear()
            lost = self._starting and not (first or stream.fed)
            self._streams.feed("train", stream, outputs, batch)
            if lost and stream.fed:
                self._streams.warn(
                    "Training resumed mid-epoch without its counts, so this epoch's train scores cover only the rest."
                )
        self.in_step = self._starting = False

    def has_counts(self, trainer: Any) -> bool:
        """Whether any rank has counted a training batch. Every rank must ask."""
        return any(trainer.strategy.reduce_boolean_decision(each.fed, all=False) for each in self._streams["train"])

    def end_epoch(self, trainer: Any) -> None:
        self.in_step, self._finished = False, trainer.is_last_batch

    def may_be_alone(self, trainer: Any) -> bool:
        """Whether other ranks may never get here, as after a failure or a signal. Nothing may then wait for them."""
        return trainer.world_size > 1 and (self.failed or self.in_step or in_signal_handler())

    def counts_to_save(self, trainer: Any) -> dict[str, Any] | None:
        """Gives the counts of all ranks for a checkpoint, or None unless an epoch is under way."""
        if self.may_be_alone(trainer) or self._finished or not self.has_counts(trainer):
            return None
        metric = self._streams["train"][0].metric
        with contextlib.suppress(PartlyCounted), metric.sync_context(should_sync=metric.sync_on_compute):
            return metric.metric_state
        return None
