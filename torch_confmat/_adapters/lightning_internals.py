"""All that touches Lightning's private attributes."""

from collections.abc import Container, Mapping
from typing import Any

from torch import Tensor


def training_loaders(trainer: Any) -> list[Any]:
    return trainer.fit_loop._combined_loader.flattened


def evaluation_loaders(trainer: Any) -> list[list[Any]]:
    """For each `dataloader_idx`, the loaders that its batches come from."""
    combined = trainer._active_loop._combined_loader
    return [[loader] for loader in combined.flattened] if combined._mode == "sequential" else [combined.flattened]


def steps_begun(trainer: Any) -> int:
    """In this training epoch. `batch_idx` cannot say: a batch may be None, and a step may fetch its own."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def resumes_mid_evaluation(trainer: Any) -> bool:
    loop = trainer._active_loop
    return bool(loop.restarting and loop.batch_progress.current.ready and not trainer.sanity_checking)


def validation_is_due(trainer: Any) -> bool:
    """Whether a validation follows the training batch that has just ended."""
    fit = trainer.fit_loop
    under_way = trainer.state.fn == "fit" and trainer.state.status == "running" and fit._data_fetcher is not None
    return bool(under_way and fit.epoch_loop._should_check_val_fx(fit._data_fetcher))


def logging_step(trainer: Any, stage: str) -> int:
    """The step that Lightning is about to log this stage's scalars at."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped - (stage == "train")


def log(trainer: Any, source: str, values: Mapping[str, Tensor], on_bar: Container[str]) -> None:
    """As `LightningModule.log`, but with no collective, since every rank holds the same values.

    They go in under a source of their own, so they are never averaged with what the module logs under the same key.
    """
    results = trainer._results
    results.reset(fx=source)
    for key, value in values.items():
        results.log(source, key, value, key in on_bar, sync_dist=True, add_dataloader_idx=False, batch_size=1)


def keys_of_others(trainer: Any, source: str, stage: str) -> set[str]:
    """The keys that the module or another callback has logged in this stage."""
    fitting = trainer.state.fn == "fit"
    epochs = trainer.fit_loop.epoch_loop
    loops = {"train": epochs, "val": epochs.val_loop if fitting else trainer.validate_loop, "test": trainer.test_loop}
    results = loops[stage]._results
    others = (each for each in results.values() if each.meta.fx != source and each.meta.on_epoch)
    return {key for each in others for key in results._forked_name(each, on_step=False)}


def tracking_uri(mlflow_logger: Any) -> str:
    return mlflow_logger._tracking_uri
