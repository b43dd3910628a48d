"""Scores under keys that every logger accepts, and figures for the loggers that can hold them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._steps.log_keys import class_keys, is_a, keeps_keys_as_files
from torch_confmat._trainers.shared import logged_values


def class_scores(result: ConfusionMatrix, also: Sequence[str], suffix: str, loggers: Sequence[Any]) -> dict[str, float]:
    folder = "_per_class" if not suffix and keeps_keys_as_files(loggers) else ""
    return logged_values.class_scores(result, also, lambda names: class_keys(names, loggers), folder)


def threshold_scores(threshold: Any, result: ConfusionMatrix, loggers: Sequence[Any]) -> dict[str, float]:
    if result.counts.ndim == 2:
        return {"threshold": threshold}
    labels = class_keys(result.class_names, loggers)
    each = np.broadcast_to(threshold, len(labels)).tolist()
    return {f"threshold/{label}": value for label, value in zip(labels, each, strict=True)}


def _to_tensorboard(logger: Any, key: str, image: np.ndarray, step: int) -> None:
    logger.experiment.add_image(key, image, step, dataformats="HWC")


def _to_wandb(logger: Any, key: str, image: np.ndarray, step: int) -> None:
    logger.log_image(key, [image], step=step)


def _to_mlflow(logger: Any, key: str, image: np.ndarray, step: int) -> None:
    logger.experiment.log_image(logger.run_id, image, f"{key}/step_{step:08}.png")


def _to_trainers_tensorboard(callback: Any, key: str, image: np.ndarray, step: int) -> None:
    writer = callback.tb_writer
    if writer is not None:
        writer.add_image(key, image, step, dataformats="HWC")
        writer.flush()


def _to_trainers_wandb(callback: Any, key: str, image: np.ndarray, step: int) -> None:
    import wandb

    wandb.log({key: wandb.Image(image), "train/global_step": step})


def _to_trainers_mlflow(callback: Any, key: str, image: np.ndarray, step: int) -> None:
    import mlflow

    if mlflow.active_run():
        mlflow.log_image(image, f"{key}/step_{step:08}.png")


# Lightning's loggers, then the callbacks that log for Hugging Face's Trainer.
_WRITERS = {
    "TensorBoardLogger": _to_tensorboard,
    "WandbLogger": _to_wandb,
    "MLFlowLogger": _to_mlflow,
    "TensorBoardCallback": _to_trainers_tensorboard,
    "WandbCallback": _to_trainers_wandb,
    "MLflowCallback": _to_trainers_mlflow,
}


def image_writers(loggers: Iterable[Any]) -> list[Callable[[str, np.ndarray, int], None]]:
    return [partial(write, logger) for logger in loggers for name, write in _WRITERS.items() if is_a(logger, name)]
