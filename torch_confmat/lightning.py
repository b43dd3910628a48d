"""The Lightning callback. It works with both `lightning` and `pytorch_lightning`."""

import contextlib
import importlib
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torch_confmat._common.extras import missing
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._metric.presenting import as_tensors
from torch_confmat._migrations import sampled_fingerprints
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._run_folder.evaluations import Evaluation
from torch_confmat._scores.arguments import NO_DATA, ScoreRef
from torch_confmat._steps import lightning_internals as internals
from torch_confmat._steps.logging_slips import is_ours
from torch_confmat._steps.tracker import read_logged_values, tracker_of
from torch_confmat._trainers.lightning.logbook import Logbook
from torch_confmat._trainers.lightning.step_outputs import Streams, check_stages
from torch_confmat._trainers.lightning.train_stage import Training
from torch_confmat._trainers.lightning.tuning import NOT_TUNED, Tuner, able_to_tune
from torch_confmat._trainers.shared import logged_values, loggers
from torch_confmat._trainers.shared.fingerprint import fingerprint
from torch_confmat._trainers.shared.monitors import (
    Keys,
    asked_scores,
    default_monitor,
    monitor_of,
    monitor_of_lightning,
)
from torch_confmat._trainers.shared.origin import Origin, Place
from torch_confmat._trainers.shared.reporting import Reporter, Show, side_job
from torch_confmat._trainers.shared.templates import check_metric, keys_by_class, own_scores

__all__ = ["ConfusionMatrixCallback"]


def _callback_classes() -> tuple[type, ...]:
    """Finds the Callback of each installed package, since a Trainer takes only subclasses of its own."""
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
        stages: Which of "train", "val" and "test" to count. By default all, and training only if its step allows.
        best: The score that picks the best epoch, on the loader and class that the checkpoint monitors. Its value at
            the best epoch so far is logged too, as `val_<score>_best`.
        tune_threshold: A score to choose the threshold by on validation. It is logged, and applied in `test`.
        per_class: Also log each class's scores, as `val_f1/<class>`: all of them, or those with these keys.
        name: Sets apart several callbacks: keys become `val_<name>_f1`.
        prog_bar: Show the overall scores in the progress bar.
        figures: Log a figure to TensorBoard, Weights & Biases and MLflow: for every stage, or for those named.
        figures_every_n_epochs: How often to do that during a fit.
        verbose: Print the table after `validate` and `test`.
        report_dir: Keep each evaluation's result in this folder, and `report.html` for the whole run.
        show: Gives a picture or a text for a sample's id, for the report. It may be a mapping with one for each stage.
    """

    def __init__(
        self,
        metric: BaseConfusionMetrics[Any],
        extract: Callable[[Any, Any], Any] | None = None,
        *,
        key: str = "{stage}_{score}",
        stages: str | Sequence[str] | None = None,
        best: ScoreRef | None = None,
        tune_threshold: ScoreRef | None = None,
        per_class: bool | str | Sequence[str] = False,
        name: str = "",
        prog_bar: bool = True,
        figures: bool | str | Sequence[str] = True,
        figures_every_n_epochs: int = 1,
        verbose: bool = True,
        report_dir: str | os.PathLike[str] | None = None,
        show: Show | None = None,
    ) -> None:
        check_metric(metric)
        counted = check_stages("stages", True if stages is None else stages)
        if not counted:
            raise ValueError("stages must be some of 'train', 'val' and 'test', but is empty.")
        if (best or tune_threshold) and "val" not in counted:
            raise ValueError("best and tune_threshold go by validation. Add 'val' to stages.")
        if figures_every_n_epochs < 1:
            raise ValueError(f"figures_every_n_epochs must be at least 1, but is {figures_every_n_epochs}.")
        templates = dict.fromkeys(counted, metric)
        self._tuner = None
        if tune_threshold is not None:
            self._tuner = Tuner(asked_scores(metric).get(tune_threshold, tune_threshold))
            templates["val"] = able_to_tune(metric, self._tuner.score)
        self._template, self._prog_bar, self._verbose = metric, prog_bar, verbose
        self._expects_training = stages is not None and "train" in counted
        self._per_class = keys_by_class(metric, per_class)
        self._drawn, self._draw_every = check_stages("figures", figures), figures_every_n_epochs
        self._keys = Keys(key, name, counted)
        self._streams = Streams(metric, templates, extract)
        self._training = Training(self._streams)
        self._logbook = Logbook(None if best is None else monitor_of(metric, best))
        self._reporter = Reporter(metric, bool(self._drawn), report_dir, self._keys.prefix, show)
        self._origin = Origin()
        self._place = Place(None, 0, "")  # of the evaluation under way
        self._weights: str | None = None  # and its fingerprint
        self._identified = False  # whether those two are known yet
        self._opened = False  # whether its streams are ready
        self._logged: dict[str, set[str]] = {}  # the keys, by stage
        self._restored: dict[str, Any] | None = None
        self._just_resumed = False  # whether no training batch has run since a checkpoint was loaded
        self._batches_due: float = 0  # of the validation under way

    @property
    def results(self) -> dict[str, ConfusionMatrix]:
        """The last result under "train", "val" and "test", and the best epoch's under "val_best".

        That goes by `best` and the checkpoint's monitor, and is the epoch that the report calls the best.
        With several dataloaders the keys have Lightning's suffix, as in "val/dataloader_idx_0".
        """
        return self._logbook.results

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each evaluation's stage, epoch, step and scores, ready for `pandas.DataFrame`."""
        return self._logbook.history

    @property
    def state_key(self) -> str:
        return f"ConfusionMatrixCallback[{self._keys.prefix[:-1]}]"

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        tracker_of(trainer)
        self._training.failed = self._training.in_step = False
        self._restored, self._logged = None, {}
        if stage == "fit":
            default = default_monitor(self._template) if self._reporter.folder else None
            best = self._logbook.best
            self._logbook.monitor = monitor_of_lightning(self._template, self._keys, trainer, best, default)
        if sum(getattr(callback, "state_key", None) == self.state_key for callback in trainer.callbacks) > 1:
            raise ValueError("Two ConfusionMatrixCallbacks would log the same keys. Give each its own name=.")
        self._reporter.prepare(trainer.loggers)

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
        self._just_resumed = restored is not None
        if restored is None:
            self._origin.go_on_in(trainer, trainer.global_step)
        if restored is not None or trainer.global_step != self._origin.step:
            self._logbook.restore(restored or {}, fitting=True)
        if restored:
            self._origin.note(self._fingerprint(pl_module))
        lineage = self._origin.start_training(trainer.global_step)
        if trainer.is_global_zero and not trainer.fast_dev_run:
            self._reporter.start(lineage)
        self._training.start(pl_module.device, restored)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._training.in_step, self._just_resumed = True, False

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._origin.move_to(trainer.current_epoch, trainer.global_step)
        with tracker_of(trainer).still_in_step():
            self._training.count(batch_idx == 0, outputs, batch)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        read_logged_values(trainer)
        self._training.end_epoch(trainer)
        if self._training.has_counts(trainer):
            self._weights = fingerprint(pl_module) if self._reporter.folder else None
            self._close("train", trainer)
        elif self._expects_training and self._origin.epoch == trainer.current_epoch == 0:
            self._streams.warn('stages names "train", but training_step returned no "preds" and "target" to count.')

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._origin.note(self._fingerprint(pl_module))
        self._origin.end_training(trainer)

    # Validation and testing

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._batches_due = sum(trainer.num_val_batches)
        self._start_evaluation("val", trainer, pl_module)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_evaluation("test", trainer, pl_module)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._batches_due -= 1
        self._count("val", trainer, pl_module, outputs, batch, dataloader_idx)

    def on_test_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._count("test", trainer, pl_module, outputs, batch, dataloader_idx)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:  # a device's bad labels are raised now, and not after an epoch of training
            for stream in self._streams["val"]:
                stream.metric._counter.raise_waiting_faults()
        else:
            if self._just_resumed and 0 < self._batches_due < math.inf and self._streams.counts("val"):
                self._streams.warn(
                    "Lightning resumed in the middle of validation, so this epoch's scores cover only some batches."
                )
            self._just_resumed = False
            self._open("val", trainer, pl_module, separate=len(trainer.num_val_batches) > 1)
            self._identify("val", trainer, pl_module)
            self._close("val", trainer)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._open("test", trainer, pl_module, separate=len(trainer.num_test_batches) > 1)
        self._identify("test", trainer, pl_module)
        self._close("test", trainer)

    def _start_evaluation(self, stage: str, trainer: Any, pl_module: Any) -> None:
        self._weights, self._identified = None, trainer.sanity_checking or not self._streams.counts(stage)
        self._opened = False
        # Lightning tells no callback of a checkpoint that holds only weights.
        if trainer.state.fn != "fit" and trainer.ckpt_path and self._restored is None:
            self._restore({}, trainer)
            with side_job("read the checkpoint's epoch"):
                self._restore(trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path), trainer)

    def _count(self, stage: str, trainer: Any, pl_module: Any, outputs: Any, batch: Any, loader: int | None) -> None:
        self._open(stage, trainer, pl_module, separate=loader is not None)
        if streams := self._streams[stage]:
            self._identify(stage, trainer, pl_module)
            with tracker_of(trainer).still_in_step():
                self._streams.feed(stage, streams[loader or 0], outputs, batch)

    def _open(self, stage: str, trainer: Any, pl_module: Any, separate: bool) -> None:
        """Only a batch's hook tells whether several loaders are run one by one, or combined."""
        if not self._opened:
            lengths = trainer.num_val_batches if stage == "val" else trainer.num_test_batches
            for stream in self._streams.open(stage, len(lengths) if separate else 1, pl_module.device):
                stream.clear()
            self._opened = True

    def _fingerprint(self, pl_module: Any) -> str | None:
        return fingerprint(pl_module) if self._tuner or self._reporter.folder else None

    def _identify(self, stage: str, trainer: Any, pl_module: Any) -> None:
        """Finds out which weights these are. By the end of the first batch, any averaged ones have been swapped in."""
        if self._identified:
            return
        self._weights, self._identified = self._fingerprint(pl_module), True
        if trainer.state.fn == "fit":
            return
        saved, loaded = self._reporter.saved() if trainer.is_global_zero else [], bool(trainer.ckpt_path)
        place, tuned = self._origin.locate(pl_module, self._weights, saved, loaded), None
        if self._tuner is not None and stage == "test":
            former = sampled_fingerprints.among(self._tuner.by_weights, pl_module)
            tuned = self._tuner.threshold_for(self._weights, former, loaded)
        place, tuned = trainer.strategy.broadcast((place, tuned))  # shards and buffers differ between ranks
        self._place = Place(*place)
        if self._tuner is not None and stage == "test":
            if tuned is None:
                raise ValueError(NOT_TUNED)
            for stream in self._streams["test"]:
                stream.metric.threshold = tuned

    # Logging

    def _close(self, stage: str, trainer: Any) -> None:
        book, fitting = self._logbook, trainer.state.fn == "fit"
        if fitting:
            self._origin.move_to(trainer.current_epoch, trainer.global_step)
            self._place = self._origin.place
        if stage != "train" and self._place == self._origin.place:
            self._origin.note(self._weights)
        book.forget_results(stage)
        streams = {stage + stream.suffix: stream for stream in self._streams[stage]}
        scores: dict[str, dict[str, float]] = {}
        details: dict[str, dict[str, float]] = {}
        for series, stream in streams.items():
            if (result := stream.metric.result()).total == 0:
                warnings.warn(f"{series}: {NO_DATA}", stacklevel=2)
            own = own_scores(stream.metric)
            scores[series] = book.enter(series, self._place, fitting, result, own)
            details[series] = self._tune(result, trainer) if stage == "val" and not details else {}
            details[series] |= loggers.class_scores(result, self._per_class, stream.suffix, trainer.loggers)
            if trainer.is_global_zero and not trainer.fast_dev_run:
                self._report(stage, stream.suffix, scores[series], trainer)
        if stage == "val":
            book.update_best(scores, fitting)
            scores = {series: own | book.best_score(series) for series, own in scores.items()}
        self._log(stage, scores, details, trainer)

    def _log(self, stage: str, scores: Mapping[str, Any], details: Mapping[str, Any], trainer: Any) -> None:
        """Both are by series. The details stay off the progress bar."""
        logged: dict[str, Any] = {}
        on_bar: set[str] = set()
        for stream in self._streams[stage]:
            overall, more = scores[stage + stream.suffix], details[stage + stream.suffix]
            named = {self._keys(stage, key, stream.suffix): each for key, each in (more | overall).items()}
            logged |= as_tensors(named, stream.metric.device)
            on_bar |= {self._keys(stage, key, stream.suffix) for key in overall if self._prog_bar}
        self._logged[stage] = set(logged)
        taken = self._keys_taken(trainer, stage)
        internals.log(trainer, self.state_key, {key: logged[key] for key in logged if key not in taken}, on_bar)

    def _tune(self, result: ConfusionMatrix, trainer: Any) -> dict[str, float]:
        if self._tuner is None or result.total == 0:
            return {}
        threshold = self.history[-1]["threshold"] = self._tuner.tune(result, self._weights)
        return loggers.threshold_scores(threshold, result, trainer.loggers)

    def _report(self, stage: str, suffix: str, scores: dict[str, float], trainer: Any) -> None:
        result, fitting = self.results[stage + suffix], trainer.state.fn == "fit"
        monitor = self._logbook.monitor if stage == "val" else None
        scores = scores | logged_values.deciding_score(result, self._logbook.monitor)
        lineage = dict(self._origin.lineage) if fitting else None
        evaluation = Evaluation(stage + suffix, *self._place, fitting, scores, monitor, True, self._weights, lineage)
        if stage in self._drawn and not (fitting and (trainer.current_epoch + 1) % self._draw_every):
            key = self._keys(stage, "confusion_matrix", suffix)
            self._reporter.draw(result, evaluation, trainer.loggers, key, internals.logging_step(trainer, stage))
        self._reporter.add(evaluation, result)

    def _keys_taken(self, trainer: Any, stage: str) -> set[str]:
        others = internals.keys_of_others(trainer, self.state_key, stage)
        taken = self._logged[stage] & others.keys()
        if clashing := sorted(key for key in taken if not is_ours(others[key])):
            self._streams.warn(
                f"The module or another callback also logs {', '.join(clashing[:5])}, and its value stands. To "
                "log both, give ConfusionMatrixCallback a name= or another key=."
            )
        return taken

    # Checkpoints

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._training.failed = True
        if trainer.state.fn == "fit":
            self._origin.end_training(trainer)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Lightning normally calls this on every rank."""
        if "callbacks" not in checkpoint:
            return
        if trainer.training and not (self._training.failed or self._training.may_be_alone(trainer)):
            self._origin.note(self._fingerprint(pl_module))
        state = {"version": _CHECKPOINT_VERSION, "train": self._training.counts_to_save(trainer)}
        state |= self._logbook.state() | self._origin.state() | (self._tuner.state() if self._tuner else {})
        checkpoint["callbacks"][self.state_key] = state

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._restore(checkpoint, trainer)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict

    def _restore(self, checkpoint: dict[str, Any], trainer: Any) -> None:
        """Reads the callback's state. A fit takes up the rest when training starts."""
        state = self._restored = checkpoint.get("callbacks", {}).get(self.state_key, {})
        self._origin.restore(state, checkpoint.get("epoch"), checkpoint.get("global_step", 0))
        if not self.history:
            self._logbook.restore(state, fitting=trainer.state.fn == "fit")
        if self._tuner is not None:
            self._tuner.restore(state, self._origin.step)
