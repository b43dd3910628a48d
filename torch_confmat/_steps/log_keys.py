"""Keys for each class that every logger accepts."""

import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlparse

from torch_confmat._steps import lightning_internals

_LONGEST_KEY = 150  # MLflow allows 250 characters, prefix and suffix included


def is_a(logger: Any, name: str) -> bool:
    """Checks a class by its name, because `lightning` and `pytorch_lightning` each have one of their own."""
    return any(kind.__name__ == name for kind in type(logger).__mro__)


def need_ascii(loggers: Iterable[Any]) -> bool:
    """MLflow's loggers keep only ASCII. The others take letters of any script."""
    return any(is_a(each, "MLFlowLogger") or is_a(each, "MLflowCallback") for each in loggers)


def class_keys(names: Sequence[str], loggers: Iterable[Any]) -> list[str]:
    return safe_keys(names, need_ascii(loggers))


def safe_keys(names: Sequence[str], only_ascii: bool) -> list[str]:
    """A distinct key for each name. One that had to be changed ends in its class's index."""
    foreign = r"[^\w .-]" if only_ascii else r"[^\w .\-\u00a1-\ud7ff]"
    unsafe = re.compile(rf"{foreign}|^[ .]|[ .]$|^$|^(?=dataloader_idx_)", re.ASCII if only_ascii else re.UNICODE)
    keys = [unsafe.sub("_", name[:_LONGEST_KEY]) for name in names]
    taken = {key for key, name in zip(keys, names, strict=True) if key == name}
    for index, name in enumerate(names):
        if keys[index] != name:
            key = f"{keys[index]}_{index}"
            while key in taken:
                key += "_"
            keys[index] = key
            taken.add(key)
    return keys


def keeps_keys_as_files(loggers: Sequence[Any]) -> bool:
    """Whether a logger makes a file of each key, so that `val_f1` and `val_f1/cat` cannot both exist."""
    uris = [lightning_internals.tracking_uri(logger) for logger in loggers if is_a(logger, "MLFlowLogger")]
    if any(is_a(logger, "MLflowCallback") for logger in loggers):
        import mlflow

        uris.append(mlflow.get_tracking_uri())
    return any(urlparse(uri).scheme in ("", "file") for uri in uris)
