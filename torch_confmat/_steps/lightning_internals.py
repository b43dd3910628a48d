"""Every use of a private name of Lightning's. None is needed to save a checkpoint.

If one is renamed, the callback raises at its first batch or epoch, and a metric in a module warns that it cannot find
the sampler's padding.
"""

import sys
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from torch_confmat._common import call_stack

_HOOKS_OF_A_BATCH = {"training_step", "validation_step", "test_step"}
_HOOKS_OF_A_BATCH |= {"on_train_batch_end", "on_validation_batch_end", "on_test_batch_end"}


class Step(NamedTuple):
    training: bool
    loaders: list[Any]  # that its batch comes from
    loader_index: int
    position: int  # of the batch, in this pass through its loader


class Entry(NamedTuple):
    """Of what a module has logged."""

    metric: Any
    on_epoch: bool
    loader_index: int | None  # None unless its key is for one of several loaders


def running_trainer() -> Any:
    """The Trainer that is calling, or None. This imports nothing."""
    if "lightning.pytorch" not in sys.modules and "pytorch_lightning" not in sys.modules:
        return None
    frame = call_stack.caller_in(("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer"))
    return frame and call_stack.variables(frame, "self")[0]


def running_step(trainer: Any) -> Step | None:
    if trainer.state.status != "running" or trainer.lightning_module._current_fx_name not in _HOOKS_OF_A_BATCH:
        return None
    loop = trainer._active_loop
    combined = loop._combined_loader
    if trainer.training:
        # On resuming, a loader starts over whatever `batch_idx` says, unless it saved its state. Torch's own can tell.
        given = getattr(combined._iterator.iterators[0], "_num_yielded", None) or steps_begun(trainer)
        return Step(True, combined.flattened, 0, given - 1)
    if hasattr(loop._data_fetcher, "_batch_idx"):  # the step fetches its own batches
        position, index = loop._data_fetcher._batch_idx, loop._data_fetcher._dataloader_idx
    elif frame := call_stack.caller_in((".loops.evaluation_loop",), "_evaluation_step"):
        position, index = call_stack.variables(frame, "batch_idx", "dataloader_idx")
    else:
        raise LookupError("there is no _evaluation_step")
    return Step(
        False, [combined.flattened[index]] if combined._mode == "sequential" else combined.flattened, index, position
    )


def entry_being_read() -> Entry | None:
    """The logged entry whose metric Lightning is computing or resetting, if that is who calls."""
    frame: Any = call_stack.caller_in((".logger_connector.result",), depth=12)
    entry = frame and call_stack.variables(frame, "self")[0]
    meta = getattr(entry, "meta", None)
    return meta and Entry(entry.value, meta.on_epoch, meta.dataloader_idx if meta.add_dataloader_idx else None)


def metrics_logged_by_loader(trainer: Any) -> list[Any]:
    entries = (each for each in trainer._results.values() if not (each.is_tensor or each.has_reset))
    return [each.value for each in entries if each.meta.add_dataloader_idx and each.meta.dataloader_idx is not None]


def logged_for_the_epoch(trainer: Any) -> dict[str, Any]:
    """Gives what this hook has already logged on_epoch for this loader, by key, if `log_dict` is calling."""
    results = trainer._results
    if results is None or not call_stack.caller_in((".core.module",), "log_dict", depth=8):
        return {}
    hook = trainer.lightning_module._current_fx_name
    hook = hook if results.dataloader_idx is None else f"{hook}.{results.dataloader_idx}"
    entries = (each for each in results.values() if each.meta.fx == hook and not (each.has_reset or each.meta.on_step))
    return {each.meta.name: each.value for each in entries}


def find_metrics_again(trainer: Any) -> None:
    trainer.lightning_module._metric_attributes = None


def evaluation_loaders(trainer: Any) -> int:
    """How many values `dataloader_idx` takes."""
    combined = trainer._active_loop._combined_loader
    return len(combined.flattened) if combined._mode == "sequential" else 1


def steps_begun(trainer: Any) -> int:
    """Counts this training epoch's steps. `batch_idx` cannot: a batch may be None, and a step may fetch its own."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def logging_step(trainer: Any, stage: str) -> int:
    """The step that Lightning is about to log this stage's scalars at."""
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
    fitting = trainer.state.fn == "fit"
    epochs = trainer.fit_loop.epoch_loop
    loops = {"train": epochs, "val": epochs.val_loop if fitting else trainer.validate_loop, "test": trainer.test_loop}
    results = loops[stage]._results
    others = (each for each in results.values() if each.meta.fx != source and each.meta.on_epoch)
    return {key: each.value for each in others for key in results._forked_name(each, on_step=False)}


def tracking_uri(mlflow_logger: Any) -> str:
    return mlflow_logger._tracking_uri


def unwrapped(loader: Any) -> Any:
    """The `DataLoader` inside one of Fabric's, or else the loader itself."""
    return loader._dataloader if type(loader).__name__ == "_FabricDataLoader" else loader
