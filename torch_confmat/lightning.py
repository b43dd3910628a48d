"""The Lightning callback. It works with both `lightning` and `pytorch_lightning`."""

import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch_confmat._adapters import lightning_internals as internals
from torch_confmat._adapters.logbook import Judge, Keys, Logbook, asked_scores, judge_by
from torch_confmat._adapters.reporting import Reporter, Show, side_job
from torch_confmat._adapters.resuming import Origin
from torch_confmat._adapters.streams import STEPS, Streams, plan_of
from torch_confmat._counting.interrupts import in_signal_handler
from torch_confmat._extras import missing
from torch_confmat._metrics.base import BaseConfusionMetrics, as_tensors, check_metric
from torch_confmat._metrics.settings import check_class_keys
from torch_confmat._metrics.thresholded import able_to_tune
from torch_confmat._result.arguments import NO_DATA
from torch_confmat._result.evaluations import Evaluation
from torch_confmat._result.matrix import ConfusionMatrix

__all__ = ["ConfusionMatrixCallback"]


def _callback_classes() -> tuple[type, ...]:
    """Each package's Trainer takes only subclasses of its own Callback."""
    found = []
    for package in ("lightning.pytorch", "pytorch_lightning"):
        with contextlib.suppress(ImportError):
            found.append(importlib.import_module(package).Callback)
    if not found:
        raise missing("lightning", "lightning")
    return tuple(dict.fromkeys(found))


if TYPE_CHECKING:
    from lightning.pytorch import Callback as _Callback
else:
    _Callback = type("_Callback", _callback_classes(), {"__module__": __name__})

_CHECKPOINT_VERSION = 1  # every key but "train" is optional


class ConfusionMatrixCallback(_Callback):
    """Counts what each step returns, and logs the scores at the end of every epoch.

    A step returns a dict with `preds` and `target`, and optionally `mask`, `weight`, `ids` and `groups`. Under DDP the
    sampler's padding is left out, so the counts are those of one process.

    >>> from torch_confmat import ConfusionMetrics
    >>> metric = ConfusionMetrics(10, scores={"acc": "accuracy"})
    >>> ConfusionMatrixCallback(metric, key="{stage}/{score}", best="acc").history
    []

    Args:
        metric: A template. Each stage and dataloader gets an empty copy, and this one is left as it is.
        extract: Called as `extract(outputs, batch)` in place of reading the step's dict. It returns such a dict, a
            `(preds, target)` pair, or None for a training batch that is not to be counted.
        key: The pattern of every key.
        stages: Which of "train", "val" and "test" to count.
        best: One of the metric's scores. Its best value so far on validation is logged too, as `val_<score>_best`.
        tune_threshold: A score to choose the threshold by on validation. It is logged, and applied in `test`.
        per_class: Also log each class's scores, as `val_f1/<class>`.
        name: Sets apart several callbacks: keys become `val_<name>_f1`.
        prog_bar: Show the overall scores in the progress bar.
        figures: Log a figure each epoch to TensorBoard, Weights & Biases and MLflow.
        verbose: Print the table after `validate` and `test`.
        report_dir: Keep each evaluation's result in this folder, and `report.html` for the whole run.
        show: Gives a picture or a text for a sample's id, for the report. It may be a mapping with one for each stage.
    """

    def __init__(
        self,
        metric: BaseConfusionMetrics,
        extract: Callable[[Any, Any], Any] | None = None,
        *,
        key: str = "{stage}_{score}",
        stages: str | Sequence[str] = ("train", "val", "test"),
        best: str | None = None,
        tune_threshold: str | None = None,
        per_class: bool = False,
        name: str = "",
        prog_bar: bool = True,
        figures: bool = True,
        verbose: bool = True,
        report_dir: str | os.PathLike[str] | None = None,
        show: Show | None = None,
    ) -> None:
        check_metric(metric)
        stages = [stages] if isinstance(stages, str) else list(stages)
        if not stages or not set(stages) <= set(STEPS):
            raise ValueError(f"stages must be some of 'train', 'val' and 'test', but is {stages}.")
        if (best or tune_threshold) and "val" not in stages:
            raise ValueError("best and tune_threshold go by validation. Add 'val' to stages.")
        if per_class:
            check_class_keys(metric.num_classes)
        templates = dict.fromkeys(stages, metric)
        if tune_threshold is not None:
            tune_threshold = asked_scores(metric).get(tune_threshold, tune_threshold)
            templates["val"] = able_to_tune(metric, tune_threshold)
        self._template, self._prog_bar, self._verbose = metric, prog_bar, verbose
        self._keys = Keys(key, name, stages)
        self._streams = Streams(templates, extract)
        self._logbook = Logbook(per_class, None if best is None else judge_by(metric, best), tune_threshold)
        self._reporter = Reporter(figures, report_dir, self._keys.prefix, show)
        self._origin = Origin()
        self._logged: dict[str, set[str]] = {}  # the keys, by stage
        self._restored: dict[str, Any] | None = None
        self._failed = self._in_step = False
        self._skipped = 0  # how far the training loader is behind `batch_idx`

    @property
    def results(self) -> dict[str, ConfusionMatrix]:
        """The last result under "train", "val" and "test", and with `best` that epoch's under "val_best".

        With several dataloaders the keys have Lightning's suffix, as in "val/dataloader_idx_0".
        """
        return self._logbook.results

    @results.setter
    def results(self, results: dict[str, ConfusionMatrix]) -> None:
        self._logbook.results = results

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each evaluation's stage, epoch, step and scores, ready for `pandas.DataFrame`."""
        return self._logbook.history

    @property
    def state_key(self) -> str:
        return f"ConfusionMatrixCallback[{self._keys.prefix[:-1]}]"

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._failed, self._in_step, self._restored, self._logged = False, False, None, {}
        if sum(getattr(callback, "state_key", None) == self.state_key for callback in trainer.callbacks) > 1:
            raise ValueError("Two ConfusionMatrixCallbacks would log the same keys. Give each its own name=.")
        self._reporter.prepare(trainer.loggers)
        # Class names reach our table, and through the keys Lightning's own.
        if isinstance(sys.stdout, io.TextIOWrapper) and not "".join(self._template.class_names or ()).isascii():
            sys.stdout.reconfigure(errors="backslashreplace")

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Prints once the progress bar has closed."""
        for each in self._logged:
            self._keys_taken(trainer, each)
        finished = {"validate": "val", "test": "test"}.get(stage, "")
        for stream in self._streams[finished] if self._verbose and trainer.is_global_zero else []:
            if (key := finished + stream.suffix) in self.results:
                with side_job("print the table"):
                    print(f"\n{self._keys.prefix}{key}\n{self.results[key]}\n")

    # Training

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        restored, self._restored = self._restored, None
        if restored is not None or trainer.global_step != self._origin.step:
            self._logbook.restore(restored or {})
        lineage = self._origin.start_training(trainer.global_step)
        if trainer.is_global_zero and not trainer.fast_dev_run:
            self._reporter.start(lineage)
        for stream in self._streams.open("train", 1, pl_module.device):
            stream.plan = None
            if restored is not None:
                stream.clear()
                # Counts from a metric with other settings are no reason to stop. If they are missed, a warning follows.
                with contextlib.suppress(RuntimeError):
                    stream.metric.load_state_dict(restored.get("train") or {})
                    stream.fed = bool(restored.get("train"))

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._in_step = True

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        """An epoch starts here, because Lightning skips the other hooks in some resumed epochs and for a None batch."""
        self._origin.move_to(trainer.current_epoch, trainer.global_step)
        for stream in self._streams["train"]:
            first, lost = internals.steps_begun(trainer) == 1, False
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
        self._in_step = False

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._in_step = False
        for stream in self._streams["train"]:
            if trainer.strategy.reduce_boolean_decision(stream.fed, all=False):
                self._close("train", trainer)

    # Validation and testing

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_evaluation("val", trainer, pl_module)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_evaluation("test", trainer, pl_module)
        if self._logbook.tune_threshold is None:
            return
        for stream in self._streams["test"]:
            tuned = self._logbook.threshold
            stream.metric.threshold = self._template.threshold if tuned is None else tuned
            if tuned is None:
                self._streams.warn(
                    "No threshold has been tuned for these weights, so the test is at the metric's own. Run validate "
                    "first, or pass a ckpt_path that holds the callback's state."
                )

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if streams := self._streams["val"]:
            self._streams.feed("val", streams[dataloader_idx], batch_idx, outputs, batch)

    def on_test_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if streams := self._streams["test"]:
            self._streams.feed("test", streams[dataloader_idx], batch_idx, outputs, batch)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._close("val", trainer)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._close("test", trainer)

    def _start_evaluation(self, stage: str, trainer: Any, pl_module: Any) -> None:
        loaders = internals.evaluation_loaders(trainer)
        for stream, own in zip(self._streams.open(stage, len(loaders), pl_module.device), loaders, strict=False):
            stream.clear()
            stream.plan = plan_of(own)
            if internals.resumes_mid_evaluation(trainer):
                self._streams.warn(
                    "Lightning resumed in the middle of validation, so this epoch's scores cover only some batches."
                )
        if trainer.state.fn != "fit" and trainer.ckpt_path and self._restored is None:
            # Lightning tells no callback of a checkpoint that holds only weights.
            self._logbook.threshold = None
            self._origin.restore({}, None, 0)
            with side_job("read the checkpoint's epoch"):
                self._restore(trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path))

    # Logging

    def _close(self, stage: str, trainer: Any) -> None:
        book, origin, fitting = self._logbook, self._origin, trainer.state.fn == "fit"
        if fitting:
            origin.move_to(trainer.current_epoch, trainer.global_step)
        book.forget_results(stage)
        values: dict[str, Any] = {}
        on_bar: set[str] = set()
        for index, stream in enumerate(self._streams[stage]):
            result, series = stream.metric.result(), stage + stream.suffix
            if result.total == 0:
                warnings.warn(f"{series}: {NO_DATA}", stacklevel=2)
            scores = book.enter(series, origin.epoch, origin.step, fitting, result)
            overall = scores | (book.best_so_far(stream.suffix, scores, fitting) if stage == "val" else {})
            more = book.tune(result, trainer.loggers) if stage == "val" and index == 0 else {}
            more |= book.of_each_class(result, stream.suffix, trainer.loggers)
            named = {self._keys(stage, key, stream.suffix): value for key, value in (more | overall).items()}
            values |= as_tensors(named, stream.metric.device)
            on_bar |= {self._keys(stage, key, stream.suffix) for key in overall if self._prog_bar}
            if trainer.is_global_zero and not trainer.fast_dev_run:
                key = self._keys(stage, "confusion_matrix", stream.suffix)
                self._reporter.draw(result, trainer.loggers, key, internals.logging_step(trainer, stage))
                judge = self._judge(trainer) if stage == "val" and self._reporter.folder else None
                evaluation = Evaluation(series, origin.epoch, origin.step, origin.stretch, fitting, dict(scores), judge)
                self._reporter.add(evaluation, result)
        self._logged[stage] = set(values)
        taken = self._keys_taken(trainer, stage)
        internals.log(trainer, self.state_key, {key: values[key] for key in values if key not in taken}, on_bar)

    def _keys_taken(self, trainer: Any, stage: str) -> set[str]:
        taken = self._logged[stage] & internals.keys_of_others(trainer, self.state_key, stage)
        if taken:
            self._streams.warn(
                f"The module or another callback also logs {', '.join(sorted(taken)[:5])}, and its value stands. To "
                "log both, give ConfusionMatrixCallback a name= or another key=."
            )
        return taken

    def _judge(self, trainer: Any) -> Judge:
        """For the report's best epoch: `best`, or else the score that picks the checkpoint, or else the default."""
        monitor = getattr(trainer.checkpoint_callback, "monitor", None)
        monitored = (key for key in asked_scores(self._template) if self._keys("val", key) == monitor)
        return self._logbook.best or judge_by(self._template, next(monitored, None))

    # Checkpoints

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._failed = True

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Saves the training counts of all ranks together. Lightning normally calls this on every rank."""
        if "callbacks" not in checkpoint:
            return
        counts = None
        # After a failure or a signal the other ranks may never get here, so nothing may wait for them.
        alone = trainer.world_size > 1 and (self._failed or self._in_step or in_signal_handler())
        for stream in [] if alone else self._streams["train"]:
            if trainer.strategy.reduce_boolean_decision(stream.fed, all=False):
                with stream.metric.sync_context(should_sync=stream.metric.sync_on_compute):
                    counts = stream.metric.metric_state
        state = {"version": _CHECKPOINT_VERSION, "train": counts}
        checkpoint["callbacks"][self.state_key] = state | self._logbook.state() | self._origin.state()

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._restore(checkpoint)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        """A fit takes up the rest when training starts. A test takes the history only if it has none."""
        state = self._restored = checkpoint.get("callbacks", {}).get(self.state_key, {})
        self._origin.restore(state, checkpoint.get("epoch"), checkpoint.get("global_step", 0))
        if not self.history:
            self._logbook.restore(state)
        self._logbook.threshold = state.get("threshold")
