"""Counts the training stage in Lightning, where an epoch may be saved and resumed at any batch."""

import contextlib
from collections.abc import Mapping
from typing import Any

from torch_confmat._adapters import lightning_internals as internals
from torch_confmat._adapters.streams import Streams, plan_of
from torch_confmat._counting.interrupts import in_signal_handler


class Training:
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self.failed = self.in_step = False
        self._finished = False  # whether the epoch whose counts are held has ended
        self._skipped = 0  # how far the loader is behind `batch_idx`

    def start(self, device: Any, restored: Mapping[str, Any] | None) -> None:
        for stream in self._streams.open("train", 1, device):
            stream.plan = None
            if restored is not None:
                stream.clear()
                # Counts from a metric with other settings are no reason to stop. If they are missed, a warning follows.
                with contextlib.suppress(RuntimeError):
                    stream.metric.load_state_dict(restored.get("train") or {})
                    stream.fed, self._finished = bool(restored.get("train")), False

    def count(self, trainer: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        """An epoch starts here, because Lightning skips the other hooks in some resumed epochs and for a None batch."""
        for stream in self._streams["train"]:
            first, lost, self._finished = internals.steps_begun(trainer) == 1, False, False
            if first:
                stream.clear()
            if stream.plan is None:
                loaders = internals.training_loaders(trainer)
                stream.plan = plan_of(loaders)._replace(drops_tail=False)  # in training that is done on purpose
                # A resumed loader starts over, whatever batch_idx says, unless it saved its own state.
                self._skipped = 0 if first or hasattr(loaders[0], "load_state_dict") else batch_idx
                lost = not (first or stream.fed)
            self._streams.feed("train", stream, batch_idx - self._skipped, outputs, batch)
            if lost and stream.fed:
                self._streams.warn(
                    "Training resumed mid-epoch without its counts, so this epoch's train scores cover only the rest."
                )
        self.in_step = False

    def has_counts(self, trainer: Any) -> bool:
        """On any rank. Every rank must ask."""
        return any(trainer.strategy.reduce_boolean_decision(each.fed, all=False) for each in self._streams["train"])

    def end_epoch(self, trainer: Any) -> None:
        self.in_step, self._finished = False, trainer.is_last_batch

    def counts_to_save(self, trainer: Any) -> dict[str, Any] | None:
        """Those of all ranks together, for an epoch that is under way."""
        # After a failure or a signal the other ranks may never get here, so nothing may wait for them.
        alone = trainer.world_size > 1 and (self.failed or self.in_step or in_signal_handler())
        if alone or self._finished or not self.has_counts(trainer):
            return None
        metric = self._streams["train"][0].metric
        with metric.sync_context(should_sync=metric.sync_on_compute):
            return metric.metric_state
