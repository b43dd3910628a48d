"""Turns a Lightning Trainer's public hooks into `Step`s.

A metric looks for the running Trainer when it is made, moved or first fed. The first to find it puts a tracker after
its callbacks, which leaves again when the run ends.
"""

import contextlib
import functools
import importlib
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

import torch.distributed as dist

from torch_confmat._common.once import Once
from torch_confmat._common.trainer_search import running_trainer
from torch_confmat._steps import lightning_internals
from torch_confmat._steps.logging_slips import LoggingSlips
from torch_confmat._steps.progress import Progress
from torch_confmat._steps.step import NO_STEP, DataParallel, Pass, Phase, Stage, Step, TrainerRun

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_LOOPS = ("train", "validation", "test", "predict")
_BATCH_STARTS = frozenset(f"on_{loop}_batch_start" for loop in _LOOPS)
_BATCH_ENDS = frozenset(f"on_{loop}_batch_end" for loop in _LOOPS)
_OTHER_MOVES = frozenset(
    {"on_train_start", "on_train_epoch_start", "on_validation_start", "on_test_start", "on_predict_start"}
    | {f"on_{loop}_epoch_end" for loop in _LOOPS}
    | {"on_train_end"}
)
_MOVES = _BATCH_STARTS | _BATCH_ENDS | _OTHER_MOVES  # the hooks at which the step changes


class Listener(Protocol):
    def finish(self, run: TrainerRun) -> None:
        """Called when a run has ended without an error."""


def find_tracker() -> "Tracker | None":
    """The tracker of the Trainer that is running, if one is."""
    trainer = running_trainer(*_PACKAGES)
    if trainer is None or trainer.state.status != "running":
        return None
    if _among_callbacks(trainer) is None and lightning_internals.is_tearing_down(trainer):
        return None  # no hook would come that lets it leave
    return tracker_of(trainer)


def tracker_of(trainer: Any) -> "Tracker":
    """Gives a running Trainer a tracker, unless it has one."""
    if (tracker := _among_callbacks(trainer)) is None:
        modules = (kind.__module__ for kind in type(trainer).__mro__)
        tracker = new_tracker(next(name for module in modules for name in _PACKAGES if module.startswith(name)))
        tracker.join(trainer)
        # It goes last, so that the user's callbacks keep their places. The list is a new one, since the old one may
        # be the user's own.
        trainer.callbacks = [*trainer.callbacks, tracker]
    return tracker


def _among_callbacks(trainer: Any) -> "Tracker | None":
    return next((each for each in trainer.callbacks if isinstance(each, Tracker)), None)


def new_tracker(package: str) -> "Tracker":
    return _tracker_class(package)(package)


@functools.cache
def _tracker_class(package: str) -> Any:
    """A Trainer takes only callbacks of its own package, and neither package is imported before it is in use."""
    return type("Tracker", (Tracker, importlib.import_module(package).Callback), {"__module__": __name__})


class Tracker:
    """The callback. It has no `state_dict`, so a checkpoint gains no key."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._trainer: Any = lambda: None
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self.beginnings = 0  # of passes and of batches
        self._start(TrainerRun())

    def __reduce__(self) -> tuple[Any, ...]:
        return new_tracker, (self._package,)

    def _start(self, run: TrainerRun) -> None:
        self.run, self._step = run, Step(run)
        self.once = Once()
        self.slips = LoggingSlips(self.once)
        self.loggable: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # keys made before the run
        self.batch: Any = None  # the one at hand, as its first hook got it
        self._hook: str | None = None  # the latest of `_MOVES` that it has followed
        self._epoch: Progress | None = None  # of the training epoch, which goes on after a validation
        self._progress: Progress | None = None  # of the pass under way

    def _start_on(self, trainer: Any) -> None:
        self._trainer = weakref.ref(trainer)
        self._start(TrainerRun(str(trainer.precision)))

    def join(self, trainer: Any) -> None:
        """Starts on a run, which may be under way already."""
        self._start_on(trainer)
        self._catch_up(trainer)

    @property
    def trainer(self) -> Any:
        return self._trainer()

    # What a metric asks

    def step_now(self) -> Step:
        """Where the run is. `NO_STEP` if the Trainer calls it no more: the Tuner swaps the callbacks for a while."""
        trainer = self._trainer()
        if trainer is None or self not in trainer.callbacks:
            return NO_STEP
        hook = lightning_internals.running_hook(trainer)
        if hook != self._hook and hook in _MOVES and lightning_internals.is_calling_callbacks():
            self._follow_early(trainer, hook)
        return self._step if self._step.pass_ is not None or trainer.state.status == "running" else NO_STEP

    def step_of_reading(self) -> Step:
        """A loader may end before its length says. Only Lightning reads between two batches, and then that loader."""
        step = self.step_now()
        if step.pass_ and step.phase == "after a step" and step.loader is not None and step.logged_loader is None:
            batches = lightning_internals.batches_so_far(self.trainer, step.pass_.stage)
            if batches.ended == batches.begun > 0:
                step = self._step = step._replace(logged_loader=step.loader)
        return step

    def ranks(self) -> DataParallel:
        """Those of the run. A strategy's mesh may be made after the tracker has joined."""
        trainer, initialized = self.trainer, dist.is_available() and dist.is_initialized()
        mesh = getattr(trainer.strategy, "device_mesh", None) if initialized else None
        if mesh is None or "data_parallel" not in (mesh.mesh_dim_names or ()):
            return DataParallel(trainer.world_size)
        return DataParallel(mesh["data_parallel"].size(), mesh["data_parallel"].get_group())

    def note_masked_padding(self) -> None:
        """The steps of this pass mask the padding themselves, so a metric need not warn of rows it cannot trace."""
        if self.step_now().pass_ is not None and self._progress is not None:
            self._progress.padding_is_masked = True
            self._step = self._step._replace(padding_is_masked=True)

    @contextlib.contextmanager
    def still_in_step(self) -> Iterator[Step]:
        """For a hook after a step, which is known to feed that step's own rows."""
        after = self.step_now()
        self._step = after._replace(phase="in a step")
        try:
            yield self._step
        finally:
            self._step = after

    # Following the run

    def _catch_up(self, trainer: Any) -> None:
        """Finds the batch at hand, if the tracker has missed its hook."""
        stage = _stage(trainer)
        if stage is None:
            return
        batches = lightning_internals.batches_so_far(trainer, stage)
        if not batches.begun:
            return
        progress, loader, position = self._enter(trainer, stage), 0, batches.begun - 1
        while loader + 1 < len(progress.lengths) and position >= progress.lengths[loader]:
            position, loader = position - int(progress.lengths[loader]), loader + 1
        phase: Phase = "in a step" if batches.begun > batches.stepped else "after a step"
        index = loader if len(progress.lengths) > 1 else None
        self._step = progress.joined_at(phase, index, position, resumed=trainer.ckpt_path is not None)
        if batches.begun == batches.ended:
            self._step = progress.after_batches()
        else:
            self._hook = lightning_internals.running_hook(trainer)

    def _follow_early(self, trainer: Any, hook: str) -> None:
        """Another callback uses a metric in a hook that has yet to reach the tracker, with its arguments."""
        if hook in _OTHER_MOVES:
            self._follow(trainer, hook)
            if hook == "on_train_epoch_end" and not lightning_internals.is_reading_logged_values():
                read_logged_values(trainer)
            return
        progress, self._hook = self._progress_of(trainer, hook), hook
        if hook in _BATCH_STARTS:
            self.beginnings += 1
            self.batch = None
            self._step = progress.next_batch(lightning_internals.loader_at_hand(trainer))
        else:
            self._step = progress.after_step(self._step)

    def _follow(self, trainer: Any, hook: str) -> None:
        """For one of `_OTHER_MOVES`."""
        if hook == self._hook:
            return
        self._hook, self.batch = hook, None
        if hook in ("on_train_start", "on_train_end"):
            self._end_passes()
            self.slips.warn_of_averages()
        elif hook.endswith("_start"):
            self._step = self._progress_of(trainer, hook, anew=True).before_batches()
        else:
            self._step = self._progress_of(trainer, hook).after_batches()
            if not self._step.is_training:
                self.slips.find_averages(trainer)

    def _batch_starts(self, trainer: Any, hook: str, loader: int | None, batch: Any, batch_idx: int) -> None:
        self.beginnings += 1
        self.batch = batch
        self._hook, self._step = hook, self._progress_of(trainer, hook).batch_starts(loader, batch_idx)

    def _batch_ends(self, trainer: Any, hook: str, loader: int | None, batch_idx: int) -> None:
        self._hook, self._step = hook, self._progress_of(trainer, hook).batch_ends(loader, batch_idx)

    def _progress_of(self, trainer: Any, hook: str, anew: bool = False) -> Progress:
        """The pass that a hook belongs to."""
        if hook.startswith("on_train"):
            return self._enter(trainer, "train", anew)
        progress = self._progress
        if anew or progress is None or progress is self._epoch:
            return self._enter(trainer, _stage(trainer) or "val", anew=True)
        return progress

    def _enter(self, trainer: Any, stage: Stage, anew: bool = False) -> Progress:
        """Lightning skips the hook that starts a resumed epoch."""
        progress = self._epoch if stage == "train" else self._progress
        if anew or progress is None or progress.pass_.stage != stage:
            self.beginnings += 1
            self.slips.warn_of_averages()
            order = trainer.current_epoch, -1 if stage == "train" else trainer.global_step
            progress = Progress(trainer, Pass(stage, self.run, order, self.ranks()))
            self._epoch = progress if stage == "train" else self._epoch
            lightning_internals.make_loggable(trainer.lightning_module, list(self.loggable.values()))
        self._progress = progress
        return progress

    def _end_passes(self) -> None:
        self._step, self._progress, self._epoch, self.batch = Step(self.run), None, None, None

    def _leave(self, trainer: Any) -> None:
        trainer.callbacks = [each for each in trainer.callbacks if each is not self]
        self._end_passes()

    # The hooks

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._progress is not None or self.trainer is not trainer:  # it has stayed on from another run
            self._start_on(trainer)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        for listener in self.listeners:
            listener.finish(self.run)
        self._leave(trainer)
        self.slips.warn_of_averages()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._leave(trainer)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._follow(trainer, "on_train_start")

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._follow(trainer, "on_train_epoch_start")

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._batch_starts(trainer, "on_train_batch_start", None, batch, batch_idx)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._batch_ends(trainer, "on_train_batch_end", None, batch_idx)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._follow(trainer, "on_train_epoch_end")
        read_logged_values(trainer)
        self.slips.warn_of_blank_steps(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._follow(trainer, "on_train_end")

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._follow(trainer, f"on_{_loop(trainer)}_start")

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._batch_starts(trainer, f"on_{_loop(trainer)}_batch_start", dataloader_idx, batch, batch_idx)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._batch_ends(trainer, f"on_{_loop(trainer)}_batch_end", dataloader_idx, batch_idx)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._follow(trainer, f"on_{_loop(trainer)}_epoch_end")

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        """The pass lasts until the next begins, because Lightning resets what was logged only after this hook."""
        self.slips.warn_of_blank_steps(trainer)

    on_test_start = on_predict_start = on_validation_start
    on_test_batch_start = on_predict_batch_start = on_validation_batch_start
    on_test_batch_end = on_predict_batch_end = on_validation_batch_end
    on_test_epoch_end = on_predict_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end


def read_logged_values(trainer: Any) -> None:
    """Reading them syncs them, and the progress bar reads them on rank 0 alone.

    So at the end of a training epoch every rank reads them, before a hook's `compute` could come out of turn.
    """
    if trainer.world_size > 1:
        _ = trainer.callback_metrics


def _loop(trainer: Any) -> str:
    """The word for the running evaluation in the names of its hooks."""
    function = trainer.state.fn
    return "test" if function == "test" else "predict" if function == "predict" else "validation"


def _stage(trainer: Any) -> Stage | None:
    if trainer.sanity_checking:
        return "sanity"
    if trainer.validating:
        return "val" if trainer.state.fn == "fit" else "validate"
    return "train" if trainer.training else "test" if trainer.testing else "predict" if trainer.predicting else None
