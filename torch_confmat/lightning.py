"""The Lightning callback. It works with both `lightning` and `pytorch_lightning`."""

import contextlib
import importlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torch_confmat._common.extras import missing
from torch_confmat._inputs.class_names import ClassNames
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._migrations import callback_pickles
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._scores.arguments import ScoreRef
from torch_confmat._steps.tracker import read_logged_values, tracker_of
from torch_confmat._trainers.lightning.heard_settings import Told
from torch_confmat._trainers.lightning.logbook import Logbook
from torch_confmat._trainers.lightning.outputs import OF_A_BATCH, advise_on_training, check_stages, read_outputs
from torch_confmat._trainers.lightning.publishing import Publisher, Wishes
from torch_confmat._trainers.lightning.stage_counts import StageCounts
from torch_confmat._trainers.lightning.training_epoch import TrainingEpoch
from torch_confmat._trainers.lightning.tuning import Tuner, keep_curves
from torch_confmat._trainers.lightning.watch import Watch, names_by_stage
from torch_confmat._trainers.lightning.weights import Weights
from torch_confmat._trainers.shared import monitors
from torch_confmat._trainers.shared.reporting import Reporter, Show, side_job
from torch_confmat._trainers.shared.templates import check_metric, keys_by_class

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
    """Counts each stage of a run, logs its scores, and keeps a report of the run.

    Without a `metric`, it hears what the module's own classification metric is fed, and the module stays as it is:

    >>> callback = ConfusionMatrixCallback(class_names=["cat", "dog", "fox"], report_dir="reports")

    With a `metric`, it counts what each step returns: a dict with `preds` and `target`, and optionally `mask`,
    `weight`, `ids` and `groups`. Under DDP the sampler's padding is left out, so the counts are those of one process.

    >>> from torch_confmat import ConfusionMetrics
    >>> metric = ConfusionMetrics(10, scores={"acc": "accuracy"})
    >>> ConfusionMatrixCallback(metric, key="{stage}/{score}", best="acc").history
    []

    Args:
        metric: A template. Each stage gets an empty copy, and this one is left as it is. Its `prefix` is not used.
        extract: Called as `extract(outputs, batch)` in place of reading the step's dict. It returns such a dict, a
            `(preds, target)` pair, or None for a training batch that is not to be counted. While a submodule is
            watched, it gets the tuple of that submodule's arguments in place of the outputs.
        watch: The name of a metric, a collection or a loss in the module, or a mapping with one for each stage. True
            hears the first classification metric that each stage feeds, and so does None if there is no `metric`.
        class_names: The names of the classes or labels of what is heard, in the order of their indices.
        from_logits: Whether the scores that are heard are logits or probabilities. Binary and multilabel tasks need
            it, and it adds curves to the report.
        key: The pattern of every key.
        stages: Which of "train", "val" and "test" to count. By default all, and training only if its step allows.
        best: The score that picks the best epoch, in place of the checkpoint's monitor. Its value at the best epoch so
            far is logged too, as `val_<score>_best`.
        tune_threshold: A score to choose the threshold by on validation. It is logged, and applied in `test`.
        per_class: Also log each class's scores, as `val_f1/<class>`: all of them, or those with these keys.
        name: Sets apart several callbacks: keys become `val_<name>_f1`.
        prog_bar: Show the overall scores in the progress bar.
        figures: Log a figure to TensorBoard, Weights & Biases and MLflow: for every stage, or for those named.
        figures_every_n_epochs: How often to do that during a fit.
        verbose: Print the table after `validate` and `test`.
        report_dir: Keep each evaluation's result in this local folder, and `report.html` for the whole run.
        show: Gives a picture or a text for a sample's id, for the report. It may be a mapping with one for each stage.
    """

    def __init__(
        self,
        metric: BaseConfusionMetrics[Any] | None = None,
        extract: Callable[[Any, Any], Any] | None = None,
        *,
        watch: bool | str | Mapping[str, str] | None = None,
        class_names: ClassNames | None = None,
        from_logits: bool | None = None,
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
        # `_scored` knows the scores' keys and directions.
        if metric is None:
            told = Told.of(class_names, from_logits, best)
            self._scored = told.stand_in()
        else:
            told, self._scored = None, metric
            check_metric(metric)
            if class_names is not None or from_logits is not None:
                raise ValueError("class_names and from_logits describe what is heard. With a metric, pass them to it.")
        names = names_by_stage(watch) if metric is None or watch else None
        counted = _counted_stages(stages, names, needs_validation=bool(best or tune_threshold))
        if figures_every_n_epochs < 1:
            raise ValueError(f"figures_every_n_epochs must be at least 1, but is {figures_every_n_epochs}.")

        tuner = None
        if tune_threshold is not None:
            tuner = Tuner(monitors.asked_scores(self._scored).get(tune_threshold, tune_threshold))
            if metric is not None:
                keep_curves(metric._empty_copy(), tuner.score)
        self._extract, self._expects_training = extract, stages is not None and "train" in counted
        self._keys = monitors.Keys(key, name, counted)
        self._counts = StageCounts(metric, counted, tuner and tuner.score)
        self._watch = None if names is None else Watch(names, self._counts, told, extract)
        self._epoch = TrainingEpoch(self._counts)
        self._logbook = Logbook(None if best is None else monitors.monitor_of(self._scored, best))
        drawn = check_stages("figures", figures)
        self._reporter = Reporter(metric, bool(drawn), report_dir, self._keys.prefix, show)
        self._weights = Weights(self._reporter, tuner)
        by_class = keys_by_class(self._scored, per_class)
        wishes = Wishes(by_class, prog_bar, drawn, figures_every_n_epochs, verbose, shares_keys=names is not None)
        self._publisher = Publisher(self._keys, wishes, self._logbook, self._reporter, self._weights)
        self._restored: dict[str, Any] | None = None
        self._just_resumed = False  # whether no training batch has run since a checkpoint was loaded
        self._batches_due: float = 0  # of the validation under way
        self._saved_score: Any = None  # the checkpoint callback's best, when it was last looked at

    def __setstate__(self, fields: dict[str, Any]) -> None:
        if "_counts" in fields:
            vars(self).update(fields)
            return
        ConfusionMatrixCallback.__init__(self, **callback_pickles.arguments_of(fields))
        vars(self._logbook).update(vars(fields["_logbook"]))
        self._weights.origin, self._weights.tuner = fields["_origin"], fields["_tuner"]

    @property
    def results(self) -> dict[str, ConfusionMatrix]:
        """The last result under "train", "val" and "test", and the best epoch's under "val_best".

        With several dataloaders the keys have Lightning's suffix, as in "val/dataloader_idx_0".
        """
        return self._logbook.results

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each evaluation's stage, epoch, step and scores, ready for `pandas.DataFrame`."""
        return self._logbook.history

    @property
    def state_key(self) -> str:
        return self._publisher.source

    # A run

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        tracker_of(trainer)
        self._epoch.failed = self._epoch.in_step = False
        self._restored = None
        if self._watch is not None:
            self._watch.start_run()
        if stage == "fit":
            book, scored = self._logbook, self._scored
            default = monitors.default_monitor(scored) if self._reporter.folder else None
            book.monitor = monitors.monitor_of_lightning(scored, self._keys, trainer, book.best, default)
            book.follows_checkpoint = book.best is None and monitors.deciding_checkpoint(trainer) is not None
        if sum(getattr(callback, "state_key", None) == self.state_key for callback in trainer.callbacks) > 1:
            raise ValueError("Two ConfusionMatrixCallbacks would log the same keys. Give each its own name=.")
        self._publisher.start_run(trainer)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._stop_hearing()
        self._publisher.end_run(stage, trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop_hearing()
        self._epoch.fail(trainer)
        if trainer.state.fn == "fit":
            self._weights.origin.end_training(trainer)

    # Steps

    def _begin_step(self, stage: str, trainer: Any) -> None:
        if self._watch is not None:
            self._watch.begin_step(stage, trainer, self._identify_for_test if stage == "test" else None)

    def _end_step(self, stage: str, trainer: Any, outputs: Any, batch: Any) -> None:
        if self._watch is not None:
            self._watch.end_step(stage)
        elif stage in self._counts.stages:
            tracker = tracker_of(trainer)
            try:
                if (given := read_outputs(stage, outputs, batch, self._extract)) is not None:
                    with tracker.still_in_step() as step:
                        self._counts.feed(stage, step, given, batch, None, trainer)
            except OF_A_BATCH as error:
                advise_on_training(stage, error)
                raise

    def _stop_hearing(self) -> None:
        if self._watch is not None:
            self._watch.stop()

    # Training

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        restored, self._restored, origin = self._restored, None, self._weights.origin
        self._just_resumed = restored is not None
        if restored is None:
            origin.go_on_in(trainer, trainer.global_step)
        if restored is not None or trainer.global_step != origin.step:
            self._logbook.restore(restored or {}, fitting=True)
        if restored:
            self._weights.note(trainer)
        self._saved_score = getattr(monitors.deciding_checkpoint(trainer), "best_model_score", None)
        self._publisher.start_report(origin.start_training(trainer.global_step), trainer)
        self._epoch.start(trainer, restored)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._follow_checkpoint(trainer)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._just_resumed = False
        self._epoch.begin_batch(batch_idx)
        self._begin_step("train", trainer)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._epoch.begin_batch(batch_idx)  # Lightning skips the other hook for a batch that is None
        self._weights.origin.move_to(trainer.current_epoch, trainer.global_step)
        self._end_step("train", trainer, outputs, batch)
        self._epoch.end_batch(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        read_logged_values(trainer)
        self._follow_checkpoint(trainer)
        self._stop_hearing()
        self._epoch.end(trainer)
        if self._counts.is_fed_anywhere("train", trainer):
            self._weights.identify_training(trainer)
            self._close("train", 1, trainer)
        elif self._expects_training and self._weights.origin.epoch == trainer.current_epoch == 0:
            lack = 'returned no "preds" and "target" to count' if self._watch is None else "fed nothing that is watched"
            tracker_of(trainer).once.warn(f'stages names "train", but training_step {lack}.')

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._follow_checkpoint(trainer)
        self._weights.note(trainer)
        self._weights.origin.end_training(trainer)

    def _follow_checkpoint(self, trainer: Any) -> None:
        """The checkpoint callback picks its best after this one's hooks, so a later hook finds out."""
        score = getattr(monitors.deciding_checkpoint(trainer), "best_model_score", None)
        if score is not None and score is not self._saved_score and trainer.state.fn == "fit":
            self._saved_score = score
            self._logbook.note_saved(float(score))
            self._publisher.mark_best(trainer)

    # Validation and testing

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._batches_due = sum(trainer.num_val_batches)
        if not trainer.sanity_checking:
            self._follow_checkpoint(trainer)
        self._start_evaluation("val", trainer)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_evaluation("test", trainer)

    def on_validation_batch_start(self, trainer: Any, pl_module: Any, *batch: Any, **index: Any) -> None:
        self._begin_step("val", trainer)

    def on_test_batch_start(self, trainer: Any, pl_module: Any, *batch: Any, **index: Any) -> None:
        self._begin_step("test", trainer)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._batches_due -= 1
        self._identify("val", trainer)
        self._end_step("val", trainer, outputs, batch)

    def on_test_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._identify("test", trainer)
        self._end_step("test", trainer, outputs, batch)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._stop_hearing()
        if trainer.sanity_checking:  # a device's bad labels are raised now, and not after an epoch of training
            self._counts.raise_waiting_faults("val")
            return
        if self._just_resumed and 0 < self._batches_due < math.inf and "val" in self._counts.stages:
            tracker_of(trainer).once.warn(
                "Lightning resumed in the middle of validation, so this epoch's scores cover only some batches."
            )
        self._just_resumed = False
        self._identify("val", trainer)
        self._close("val", len(trainer.num_val_batches), trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._weights.extend_threshold(trainer)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._stop_hearing()
        self._identify("test", trainer)
        self._close("test", len(trainer.num_test_batches), trainer)

    def _start_evaluation(self, stage: str, trainer: Any) -> None:
        self._stop_hearing()
        self._counts.start(stage)
        self._weights.start_evaluation(is_counted=not trainer.sanity_checking and stage in self._counts.stages)
        # Lightning tells no callback of a checkpoint that holds only weights.
        if trainer.state.fn != "fit" and trainer.ckpt_path and self._restored is None:
            self._restore({}, trainer)
            with side_job("read the checkpoint's epoch"):
                self._restore(trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path), trainer)

    def _identify(self, stage: str, trainer: Any) -> None:
        if not self._weights.are_identified:
            self._counts.test_threshold = self._weights.identify(stage, trainer)

    def _identify_for_test(self, trainer: Any) -> None:
        """What is heard is counted within the step, and needs its threshold by then."""
        if self._weights.tuner is not None:
            self._identify("test", trainer)

    def _close(self, stage: str, loaders: int, trainer: Any) -> None:
        self._weights.settle_place(stage, trainer)
        even_if_empty = self._watch is None and stage != "train"
        series = list(self._counts.series(stage, loaders, trainer, even_if_empty))
        if self._watch is not None and stage != "train" and stage in self._counts.stages:
            self._watch.end_evaluation(bool(series), trainer)
        self._publisher.publish(stage, series, trainer)

    # Checkpoints

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Lightning normally calls this on every rank."""
        if "callbacks" not in checkpoint:
            return
        self._follow_checkpoint(trainer)
        if trainer.training and not (self._epoch.failed or self._epoch.may_be_alone(trainer)):
            self._weights.note(trainer)
        state = {"version": _CHECKPOINT_VERSION, "train": self._epoch.counts_to_save(trainer)}
        checkpoint["callbacks"][self.state_key] = state | self._logbook.state() | self._weights.state()

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._restore(checkpoint, trainer)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict

    def _restore(self, checkpoint: dict[str, Any], trainer: Any) -> None:
        """Reads the callback's state. A fit takes up the rest when training starts."""
        state = self._restored = checkpoint.get("callbacks", {}).get(self.state_key, {})
        self._weights.restore(state, checkpoint)
        if not self.history:
            self._logbook.restore(state, fitting=trainer.state.fn == "fit")


def _counted_stages(stages: Any, watched: Mapping[str, Any] | None, needs_validation: bool) -> list[str]:
    counted = check_stages("stages", True if stages is None else stages)
    if not counted:
        raise ValueError("stages must be some of 'train', 'val' and 'test', but is empty.")
    if watched is not None and stages is not None and (unwatched := [each for each in counted if each not in watched]):
        raise ValueError(f"stages names {unwatched[0]!r}, but watch has no name for it. Add one, or leave stages out.")
    counted = [each for each in counted if watched is None or each in watched]
    if needs_validation and "val" not in counted:
        raise ValueError("best and tune_threshold go by validation. Add 'val' to stages.")
    return counted
