"""Where a Trainer is, as values. The tracker makes them, and a test can make them without a Trainer."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from torch_confmat._steps.batch_scores import BatchScores
from torch_confmat._steps.padding import Shard

# "val" is the validation of a fit, and "validate" a call of its own.
Stage = Literal["sanity", "train", "val", "validate", "test"]
Phase = Literal["before the batches", "in a step", "after a step", "after the batches"]


class DataParallel(NamedTuple):
    """The ranks that share the data. No `group` means all of them."""

    size: int
    group: Any = None


@dataclass(eq=False)
class Run:
    """One call of `fit`, `validate` or `test`."""

    ranks: DataParallel | None = None  # None if it is not known any more, as after pickling
    precision: str = ""
    finished: bool = False  # it stays False if the run fails
    warned: set[str] = field(default_factory=set)

    def warn_once(self, message: str, topic: str | None = None) -> None:
        """Of messages that share a `topic`, only the first is given."""
        if (topic or message) not in self.warned:
            self.warned.add(topic or message)
            # Without a registry, Python does not hide the same message in a later run.
            warnings.warn_explicit(message, UserWarning, "torch_confmat", 0)


@dataclass(eq=False)
class Pass:
    """One run through a stage's loaders: a training epoch, a validation, the sanity check or a test."""

    stage: Stage
    run: Run
    order: tuple[int, int] = (0, 0)  # its place among the run's passes, which is the same on every rank
    padding_is_masked: bool = False  # whether the user's steps ask `real_rows` themselves
    batch_scores: dict[int, BatchScores] = field(default_factory=dict)  # what each metric has given its steps


class Step(NamedTuple):
    """A stretch of a run between two of the Trainer's hooks."""

    run: Run | None = None
    pass_: Pass | None = None  # None outside a Trainer, and before its first pass and after its last
    phase: Phase = "before the batches"
    loader: int | None = None  # None unless a batch of one of several loaders is at hand
    position: int = 0  # of the batch, in this pass through its loader
    shards: tuple[Shard, ...] = ()  # of the loaders whose rows are at hand
    padded: bool = False  # whether a sampler's repeats may be at hand, on any rank
    fetches_itself: bool = False  # whether the step takes `dataloader_iter`, and so any number of batches
    logged_loader: int | None = None  # the loader whose keys Lightning is about to read, if any

    @property
    def is_training(self) -> bool:
        return self.pass_ is not None and self.pass_.stage == "train"


NO_STEP = Step()
