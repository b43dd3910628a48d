"""Turns a Lightning Trainer's public hooks into `Step`s.

A metric looks for the running Trainer when it is made, moved or first fed. The first to find it puts a tracker among
its callbacks, which leaves again when the run ends.
"""

import contextlib
import functools
import importlib
import weakref
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from torch_confmat._common.trainer_search import running_trainer
from torch_confmat._steps import lightning_internals, logging_slips
from torch_confmat._steps.progress import Progress
from torch_confmat._steps.step import NO_STEP, DataParallel, Pass, Phase, Run, Stage, Step

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def find_tracker() -> "Tracker | None":
    """The tracker of the Trainer that is running, if one is."""
    trainer = running_trainer(*_PACKAGES)
    return tracker_of(trainer) if trainer is not None and trainer.state.status == "running" else None


def tracker_of(trainer: Any) -> "Tracker":
    """Gives a running Trainer a tracker, unless it has one."""
    for callback in trainer.callbacks:
        if isinstance(callback, Tracker):
            return callback
    package = next(name for kind in type(trainer).__mro__ for name in _PACKAGES if kind.__module__.startswith(name))
    tracker = new_tracker(package)
    tracker.join(trainer)
    # It goes first, so that it knows where the run is before any hook of the user's. But the Tuner expects to find
    # its own callback there. The list is a new one, since the Trainer may be looping over the old one just now.
    callbacks = list(trainer.callbacks)
    tuning = bool(callbacks) and type(callbacks[0]).__module__.startswith(f"{package}.tuner")
    callbacks.insert(int(tuning), tracker)
    trainer.callbacks = callbacks
    return tracker


def new_tracker(package: str) -> "Tracker":
    return _tracker_class(package)(package)


@functools.cache
def _tracker_class(package: str) -> Any:
    """A Trainer takes only callbacks of its own package, and neither package is imported before it is in use."""
    return type("Tracker", (Tracker, importlib.import_module(package).Callback), {"__module__": __name__})


class Link:
    """A metric's tie to the tracker of the Trainer that runs it."""

    def __init__(self) -> None:
        self.tracker: Tracker | None = None
        self.latest_run: Run | None = None
        self.has_looked = False  # for the batches since the last reset

    def look(self) -> Step:
        if (found := find_tracker()) is not None:
            self.tracker, self.latest_run = found, found.run
        return self.step()

    def step(self) -> Step:
        """Where the run is, without looking."""
        tracker = self.tracker
        if tracker is None:
            return NO_STEP
        if tracker.is_told():
            return tracker.step
        self.tracker, self.has_looked = None, False
        return NO_STEP

    def step_of_batch(self) -> Step:
        """Outside a Trainer, only the first batch pays for a look."""
        step = NO_STEP if self.tracker is None else self.step()
        if step is NO_STEP and not self.has_looked:
            self.has_looked = True
            return self.look()
        return step

    def step_of_reading(self) -> Step:
        """A rank that has had no batch may have yet to meet the Trainer."""
        step = self.step()
        return self.look() if step is NO_STEP else step


class Tracker:
    """The callback. It has no `state_dict`, so a checkpoint gains no key."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._trainer: Any = lambda: None
        self._start(Run())

    def __reduce__(self) -> tuple[Any, ...]:
        return new_tracker, (self._package,)

    def _start(self, run: Run) -> None:
        self.run, self.step = run, Step(run)
        self.loggable: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # keys made before the run
        self._epoch: Progress | None = None  # of the training epoch, which goes on after a validation
        self._progress: Progress | None = None  # of the pass under way
        self._averaged: list[logging_slips.Averaged] = []

    def _start_on(self, trainer: Any) -> None:
        self._trainer = weakref.ref(trainer)
        self._start(Run(None, str(trainer.precision)))

    def join(self, trainer: Any) -> None:
        """Starts on a run, which may be under way already."""
        self._start_on(trainer)
        self._catch_up(trainer)

    @property
    def trainer(self) -> Any:
        return self._trainer()

    def is_told(self) -> bool:
        """Whether the Trainer still calls it. The Tuner swaps the callbacks for a while."""
        trainer = self._trainer()
        if trainer is None or self not in trainer.callbacks:
            return False
        return self.step.pass_ is not None or trainer.state.status == "running"

    def ranks(self) -> DataParallel:
        """Those of the run. A strategy's mesh may be made after the tracker has joined."""
        trainer, initialized = self.trainer, dist.is_available() and dist.is_initialized()
        mesh = getattr(trainer.strategy, "device_mesh", None) if initialized else None
        if mesh is None or "data_parallel" not in (mesh.mesh_dim_names or ()):
            return DataParallel(trainer.world_size)
        return DataParallel(mesh["data_parallel"].size(), mesh["data_parallel"].get_group())

    @contextlib.contextmanager
    def still_in_step(self) -> Iterator[None]:
        """For a hook after a step, which is known to feed that step's own rows."""
        after = self.step
        self.step = after._replace(phase="in a step")
        try:
            yield
        finally:
            self.step = after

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
        self.step = progress.joined_at(phase, index, position, resumed=trainer.ckpt_path is not None)
        if batches.begun == batches.ended:
            self.step = progress.after_batches()

    def _enter(self, trainer: Any, stage: Stage, anew: bool = False) -> Progress:
        """The pass that a hook belongs to. Lightning skips the hook that starts a resumed epoch."""
        progress = self._epoch if stage == "train" else self._progress
        if anew or progress is None or progress.pass_.stage != stage:
            self._warn_of_averages()
            self.run.ranks = self.ranks()
            order = trainer.current_epoch, -1 if stage == "train" else trainer.global_step
            progress = Progress(trainer, Pass(stage, self.run, order))
            self._epoch = progress if stage == "train" else self._epoch
            lightning_internals.make_loggable(trainer.lightning_module, list(self.loggable.values()))
        self._progress = progress
        return progress

    # The run

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._progress is not None or self.trainer is not trainer:  # it has stayed on from another run
            self._start_on(trainer)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self.run.finished = True
        self._leave(trainer)
        self._warn_of_averages()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._leave(trainer)

    def _end_passes(self) -> None:
        self.step, self._progress, self._epoch = Step(self.run), None, None

    def _leave(self, trainer: Any) -> None:
        trainer.callbacks = [each for each in trainer.callbacks if each is not self]
        self._end_passes()

    # Training

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._warn_of_averages()
        self._end_passes()

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self.step = self._enter(trainer, "train", anew=True).before_batches()

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.step = self._enter(trainer, "train").batch_starts(None, batch_idx)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.step = self._enter(trainer, "train").batch_ends(None, batch_idx)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.step = self._enter(trainer, "train").after_batches()
        if trainer.world_size > 1:
            # Reading the logged values syncs them, and the progress bar reads them on rank 0 alone. So every rank
            # reads them here, before a hook's `compute` could come out of turn.
            _ = trainer.callback_metrics
        logging_slips.warn_of_blank_steps(trainer, self.run)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_passes()

    # Validation and testing

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self.step = self._evaluation(trainer, anew=True).before_batches()

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self.step = self._evaluation(trainer).batch_starts(dataloader_idx, batch_idx)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self.step = self._evaluation(trainer).batch_ends(dataloader_idx, batch_idx)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.step = self._evaluation(trainer).after_batches()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        """The pass lasts until the next begins, because Lightning resets what was logged only after this hook."""
        self._averaged += logging_slips.averaged(trainer, self._evaluation(trainer).pass_)
        logging_slips.warn_of_blank_steps(trainer, self.run)

    on_test_start = on_validation_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def _evaluation(self, trainer: Any, anew: bool = False) -> Progress:
        progress = self._progress
        if anew or progress is None or progress is self._epoch:
            return self._enter(trainer, _stage(trainer) or "val", anew=True)
        return progress

    def _warn_of_averages(self) -> None:
        """This waits for the next pass, so that any hook may still read the last one's own score."""
        averaged, self._averaged = self._averaged, []
        logging_slips.warn_of_averages(averaged, self.run)


def _stage(trainer: Any) -> Stage | None:
    if trainer.sanity_checking:
        return "sanity"
    if trainer.validating:
        return "val" if trainer.state.fn == "fit" else "validate"
    return "train" if trainer.training else "test" if trainer.testing else None
