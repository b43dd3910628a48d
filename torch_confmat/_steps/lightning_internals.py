"""Every use of a name that Lightning does not promise to keep, each with its reason.

A metric in a module counts and syncs without any of them. None is needed to save a checkpoint.
"""

import weakref
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torchmetrics import Metric

from torch_confmat._common.trainer_search import is_within


class Batches(NamedTuple):
    """How many batches of a pass have begun, have had their step, and have had their hooks too."""

    begun: int
    stepped: int
    ended: int


class LoggedValue(NamedTuple):
    key: str
    metric: Metric | None  # None for a tensor
    on_epoch: bool
    is_blank: bool  # whether it has no value for the latest step
    sum_and_rows: tuple[Tensor, Tensor] | None  # of a tensor that is averaged over the epoch, on this rank
    is_synced: bool  # whether the ranks' tensors are averaged too


def _loop(trainer: Any, stage: str) -> Any:
    epochs = trainer.fit_loop.epoch_loop
    of_own_calls = {"validate": trainer.validate_loop, "test": trainer.test_loop, "predict": trainer.predict_loop}
    return epochs if stage == "train" else of_own_calls.get(stage, epochs.val_loop)


def running_hook(trainer: Any) -> str | None:
    """The tracker is the last callback, and only this tells it of a hook that the others have had already.

    After a run that failed in a hook, the name stays set between the hooks of the next. See `is_calling_callbacks`.
    """
    return getattr(trainer.lightning_module, "_current_fx_name", None)


def is_calling_callbacks() -> bool:
    return is_within("_call_callback_hooks")


def is_reading_logged_values() -> bool:
    return is_within("_get_cache")


def is_tearing_down(trainer: Any) -> bool:
    """The Trainer still says that it is running then. After `lr_find`, it moves the module once its hooks are over."""
    return running_hook(trainer) == "teardown" or is_within("_teardown")


def loader_at_hand(trainer: Any) -> int | None:
    """The index that the running hook was given, or None for a single loader."""
    return getattr(getattr(trainer, "_results", None), "dataloader_idx", None)


def batches_so_far(trainer: Any, stage: str) -> Batches:
    """For a tracker that joins in the middle of a pass. If this is renamed, it knows the step from the next hook on."""
    try:
        done = _loop(trainer, stage).batch_progress.current
        return Batches(done.ready, done.processed, done.completed)
    except AttributeError:
        return Batches(0, 0, 0)


def loaders_of_validate(trainer: Any) -> Any:
    """After a fit, `trainer.val_dataloaders` stays the fit's even in `validate`. None if these cannot be found."""
    if trainer.train_dataloader is None:
        return trainer.val_dataloaders
    return getattr(getattr(trainer.validate_loop, "_combined_loader", None), "iterables", None)


class _Loggable(dict[int, str]):
    """The module's list of its metrics. Lightning would make it at the first `log`, which may be much later."""

    def __init__(self, module: Any) -> None:
        self._module = weakref.ref(module)

    def get(self, key: int, default: Any = None) -> Any:
        if key not in self and (module := self._module()) is not None:
            self.update({id(each): name for name, each in module.named_modules() if isinstance(each, Metric)})
        return super().get(key, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # the ids mean nothing to a copy of the module


def make_loggable(module: Any, metrics: Sequence[Metric]) -> None:
    """`log` takes only a metric that it has found among the submodules. Keys are none, so they join its list."""
    if not metrics:
        return
    if not isinstance(getattr(module, "_metric_attributes", None), _Loggable):
        module._metric_attributes = _Loggable(module)
    module._metric_attributes.update({id(each): "torch_confmat" for each in metrics})


def logged_values(trainer: Any) -> list[LoggedValue] | None:
    """What the running loop has logged, which no public call lists. None if that cannot be read."""
    try:
        entries = [each for each in (trainer._results or {}).values() if not each.has_reset]
        return [_logged_value(each) for each in entries]
    except AttributeError:
        return None


def _logged_value(entry: Any) -> LoggedValue:
    meta, metric = entry.meta, None if entry.is_tensor else entry.value
    averaged = entry.is_tensor and meta.on_epoch and meta.is_mean_reduction
    sum_and_rows = (entry.value, entry.cumulated_batch_size) if averaged else None
    return LoggedValue(meta.name, metric, meta.on_epoch, entry._forward_cache is None, sum_and_rows, meta.sync.should)


def logging_step(trainer: Any, stage: str) -> int:
    """The step that Lightning is about to log this stage's scalars at. `global_step` differs with two optimizers."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped - (stage == "train")


def log(trainer: Any, source: str, values: Mapping[str, Tensor], on_bar: Container[str]) -> None:
    """Logs values that every rank holds alike.

    `LightningModule.log` would take a collective for each key. It would also average a key with the module's own of
    that name, or raise. So these go in under a `source` of their own.
    """
    results = trainer._results
    results.reset(fx=source)
    for key, value in values.items():
        results.log(source, key, value, key in on_bar, sync_dist=True, add_dataloader_idx=False, batch_size=1)


def keys_of_others(trainer: Any, source: str, stage: str) -> dict[str, Any]:
    """The keys that the module or another callback has logged in this stage, each with its tensor or metric."""
    results = _loop(trainer, "validate" if stage == "val" and trainer.state.fn != "fit" else stage)._results
    others = (each for each in results.values() if each.meta.fx != source and each.meta.on_epoch)
    return {key: each.value for each in others for key in results._forked_name(each, on_step=False)}


def tracking_uri(mlflow_logger: Any) -> str:
    """Its `experiment` tells too, but only on rank 0, and every rank must log the same keys."""
    return mlflow_logger._tracking_uri


def unwrapped(loader: Any) -> Any:
    """The `DataLoader` inside one of Fabric's, or else the loader itself."""
    return loader._dataloader if type(loader).__name__ == "_FabricDataLoader" else loader


def unwrapped_batches(sampler: Any) -> Any:
    """The batch sampler inside the one that `predict` puts in its place, or else the sampler itself."""
    return sampler._batch_sampler if type(sampler).__name__ == "_IndexBatchSamplerWrapper" else sampler
