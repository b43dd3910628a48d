"""How far a pass has come through its loaders."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from torch_confmat._steps import lightning_internals
from torch_confmat._steps.padding import Shard, shard_of, unknown_shard
from torch_confmat._steps.row_order import NO_ORDER, RowOrder, order_of
from torch_confmat._steps.step import Pass, Phase, Step

_STEP_METHODS = {"train": "training_step", "test": "test_step", "predict": "predict_step"}


class Progress:
    """Makes the pass's `Step`s from the loader's index and the batch's that Lightning's hooks give."""

    def __init__(self, trainer: Any, pass_: Pass) -> None:
        self.pass_ = pass_
        stage, ranks = pass_.stage, pass_.ranks.size if pass_.ranks else 1
        given, self.lengths = _loaders_and_lengths(trainer, stage)
        loaders = _flattened(given)

        if given is not None and (stage == "train" or len(loaders) == len(self.lengths)):
            self._shards = [shard_of(loader, ranks) for loader in loaders]
            orders = [order_of(loader) for loader in loaders]
        else:
            orders = []
            self._shards = [unknown_shard(ranks, "the Trainer does not show its loaders")] * max(1, len(self.lengths))
        self._orders: dict[int | None, RowOrder] = dict(enumerate(orders))
        self._orders[None] = orders[0] if len(orders) == 1 else RowOrder("each batch combines several dataloaders")
        # For batches that come with no loader's index.
        combined = unknown_shard(ranks, "each batch combines several dataloaders")
        self._joint = self._shards[0] if len(self._shards) == 1 else combined

        step = getattr(trainer.lightning_module, _STEP_METHODS.get(stage, "validation_step"))
        self._fetches_itself = "dataloader_iter" in inspect.signature(step).parameters
        # A resumed epoch's `batch_idx` goes on from the checkpoint, but a loader that saves no state starts over.
        self._restarts = stage == "train" and not all(hasattr(loader, "state_dict") for loader in loaders)
        self.padding_is_masked = False
        self._joined = False  # whether the tracker came late to a pass that began at its first batch
        self._first_index: int | None = None
        self._batches: dict[int | None, int] = {}  # that each loader has given
        self._told: int | None = None  # the loader that Lightning takes the running step for

    def before_batches(self) -> Step:
        return Step(self.pass_.run, self.pass_)

    def batch_starts(self, loader: int | None, batch_idx: int) -> Step:
        self._told = loader
        if not self._fetches_itself:
            return self._at_batch("in a step", loader, self._position(batch_idx))
        # The hook still names the last batch that was fetched.
        if loader is not None and self._batches.get(loader, 0) >= self.lengths[loader]:
            loader = min(loader + 1, len(self.lengths) - 1)
        return self._step("in a step", loader, self._batches.get(loader, 0))

    def batch_ends(self, loader: int | None, batch_idx: int) -> Step:
        return self._at_batch("after a step", loader, batch_idx if self._fetches_itself else self._position(batch_idx))

    def next_batch(self, loader: int | None) -> Step:
        """`batch_starts`, before the batch's index is known."""
        return self._step("in a step", loader, self._batches.get(loader, 0))

    def after_step(self, step: Step) -> Step:
        """`batch_ends`, for the batch of this step."""
        return self._step("after a step", step.loader, step.position)

    def joined_at(self, phase: Phase, loader: int | None, batch_idx: int, resumed: bool) -> Step:
        """For a tracker that has missed the hooks so far."""
        self._told, self._first_index, self._joined = loader, None if resumed else 0, not resumed
        return self._at_batch(phase, loader, self._position(batch_idx))

    def _at_batch(self, phase: Phase, loader: int | None, position: int) -> Step:
        if loader not in self._batches and (position > 0 or self._first_index) and not self._joined:
            self._orders[loader] = RowOrder("the run has resumed in the middle of this loader")
        self._batches[loader] = position + 1
        return self._step(phase, loader, position)

    def after_batches(self) -> Step:
        shards = tuple(self._shard(loader).first_batches(batches) for loader, batches in self._batches.items())
        padded = any(shard.padding_of_all for shard in shards)
        step = Step(self.pass_.run, self.pass_, "after the batches", shards=shards, padded=padded)
        return step._replace(padding_is_masked=self.padding_is_masked)

    def _position(self, batch_idx: int) -> int:
        if self._first_index is None:
            self._first_index = batch_idx if self._restarts else 0
        return batch_idx - self._first_index

    def _shard(self, loader: int | None) -> Shard:
        return self._joint if loader is None else self._shards[loader]

    def _step(self, phase: Phase, loader: int | None, position: int) -> Step:
        shard, fetches = self._shard(loader), self._fetches_itself
        padded = shard.padding_of_all > 0 and (fetches or shard.holds_last_sample(position))
        logged = None
        if loader is not None and phase == "after a step":
            length = self.lengths[loader]
            logged = self._told if fetches or length == math.inf or position + 1 >= length else None
        pass_, masked = self.pass_, self.padding_is_masked
        order = NO_ORDER if fetches else self._orders.get(loader, NO_ORDER)
        return Step(pass_.run, pass_, phase, loader, position, (shard,), padded, fetches, logged, masked, order)


def _loaders_and_lengths(trainer: Any, stage: str) -> tuple[Any, list[float]]:
    """The loaders as the user gave them, with Lightning's samplers, and how many batches it will take from each."""
    if stage == "train":
        return trainer.train_dataloader, [trainer.num_training_batches]
    if stage == "test":
        return trainer.test_dataloaders, trainer.num_test_batches
    if stage == "predict":
        return trainer.predict_dataloaders, trainer.num_predict_batches
    if stage == "validate":
        return lightning_internals.loaders_of_validate(trainer), trainer.num_val_batches
    return trainer.val_dataloaders, trainer.num_sanity_val_batches if stage == "sanity" else trainer.num_val_batches


def _flattened(loaders: Any) -> list[Any]:
    if isinstance(loaders, Mapping):
        loaders = list(loaders.values())
    if isinstance(loaders, list | tuple) and not all(isinstance(each, int | float | str) for each in loaders):
        return [loader for each in loaders for loader in _flattened(each)]
    return [loaders]
