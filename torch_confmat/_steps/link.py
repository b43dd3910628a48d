"""A metric's tie to the tracker of the Trainer that runs it."""

from collections.abc import Callable

from torch_confmat._steps.step import NO_STEP, Step
from torch_confmat._steps.tracker import Listener, Tracker, find_tracker


class Link:
    def __init__(self, listener: Listener) -> None:
        """`listener` is told when a run has finished."""
        self._listener = listener
        self.tracker: Tracker | None = None  # while its Trainer runs
        self.latest: Tracker | None = None  # the last one that was found, whose run may be over
        self.has_looked = False  # for the batches since the last reset
        self.ears: list[Callable[..., None]] = []  # of callbacks that hear what the metric is fed

    def look(self) -> Step:
        """Looks up the stack for a running Trainer."""
        if (found := find_tracker()) is not None:
            self.tracker = self.latest = found
            found.listeners.add(self._listener)
        return self.step()

    def step(self) -> Step:
        """Where the run is, without looking."""
        if self.tracker is None:
            return NO_STEP
        step = self.tracker.step_now()
        if step is NO_STEP:
            self.tracker, self.has_looked = None, False
        return step

    def step_of_batch(self) -> Step:
        """Outside a Trainer, only the first batch pays for a look."""
        step = NO_STEP if self.tracker is None else self.step()
        if step is NO_STEP and not self.has_looked:
            self.has_looked = True
            return self.look()
        return step

    def step_of_reading(self) -> Step:
        """A rank that has had no batch may have yet to meet the Trainer."""
        if self.step() is NO_STEP:
            self.look()
        return NO_STEP if self.tracker is None else self.tracker.step_of_reading()

    def warn_once(self, message: str, topic: str | None = None) -> None:
        """Once in the latest run."""
        if self.latest is not None:
            self.latest.once.warn(message, topic)
