"""Where a Trainer is, as immutable values. The tracker makes them, and a test can make them without a Trainer."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torch_confmat._steps.padding import Shard
from torch_confmat._steps.row_order import NO_ORDER, RowOrder

# "val" is the validation of a fit, and "validate" a call of its own.
Stage = Literal["sanity", "train", "val", "validate", "test", "predict"]
Phase = Literal["before the batches", "in a step", "after a step", "after the batches"]


class DataParallel(NamedTuple):
    """The ranks that share the data. No `group` means all of them."""

    size: int
    group: Any = None


@dataclass(frozen=True, eq=False)
class TrainerRun:
    """One call of `fit`, `validate`, `test` or `predict`."""

    precision: str = ""


@dataclass(frozen=True, eq=False)
class Pass:
    """One run through a stage's loaders: a training epoch, a validation, the sanity check, a test or a prediction."""

    stage: Stage
    run: TrainerRun
    order: tuple[int, int] = (0, 0)  # its place among the run's passes, which is the same on every rank
    ranks: DataParallel | None = None  # None if they are not known any more, as after pickling


class Step(NamedTuple):
    """A stretch of a run between two of the Trainer's hooks."""

    run: TrainerRun | None = None
    pass_: Pass | None = None  # None outside a Trainer, and before its first pass and after its last
    phase: Phase = "before the batches"
    loader: int | None = None  # None unless a batch of one of several loaders is at hand
    position: int = 0  # of the batch, in this pass through its loader
    shards: tuple[Shard, ...] = ()  # of the loaders whose rows are at hand
    padded: bool = False  # whether a sampler's repeats may be at hand, on any rank
    fetches_itself: bool = False  # whether the step takes `dataloader_iter`, and so any number of batches
    logged_loader: int | None = None  # the loader whose keys Lightning is about to read, if any
    padding_is_masked: bool = False  # whether the user's steps ask `real_rows` themselves
    order: RowOrder = NO_ORDER  # of the loader whose batch is at hand

    @property
    def is_training(self) -> bool:
        return self.pass_ is not None and self.pass_.stage == "train"


NO_STEP = Step()
