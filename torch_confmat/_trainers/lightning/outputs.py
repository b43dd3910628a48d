"""Finds the predictions and the targets in what a step returns, or in what `extract` makes of that."""

from collections.abc import Callable, Mapping
from typing import Any

from torch_confmat._inputs.labels import listed

STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step"}
OF_A_BATCH = (LookupError, AttributeError, TypeError, ValueError)  # the errors that reading one can raise

Extract = Callable[[Any, Any], Any]
Given = Mapping[str, Any]  # "preds", "target", and any other arguments of `update`


def check_stages(name: str, given: Any) -> list[str]:
    """True stands for all."""
    stages = list(STEPS) * bool(given) if isinstance(given, int) else listed(given, name)
    if not set(stages) <= set(STEPS):
        raise ValueError(f"{name} must be some of 'train', 'val' and 'test', but is {stages}.")
    return stages


def read_outputs(stage: str, outputs: Any, batch: Any, extract: Extract | None) -> Given | None:
    """None for a batch that is not to be counted."""
    if batch is None and not outputs:  # a collate function's way to skip a batch
        return None
    given = outputs if extract is None else extract(outputs, batch)
    if extract is not None and isinstance(given, tuple | list) and len(given) == 2:
        given = dict(zip(("preds", "target"), given, strict=True))
    found = [key for key in ("preds", "target") if isinstance(given, Mapping) and key in given]
    if len(found) == 2:
        return given
    if stage == "train" and not found:
        return None
    what = f"the keys {list(given)}" if isinstance(given, Mapping) else type(given).__name__
    if extract is not None:
        raise ValueError(f'ConfusionMatrixCallback needs "preds" and "target", but extract returned {what}.')
    raise ValueError(
        f'ConfusionMatrixCallback needs "preds" and "target", but {STEPS[stage]} returned {what}. End {STEPS[stage]} '
        'with `return {"preds": logits, "target": y}`, or give the callback `extract=lambda outputs, batch: '
        "(preds, target)`. If the step feeds a classification metric, watch=True counts that."
    )


def advise_on_training(stage: str, error: Exception) -> None:
    """Raises for a training batch. That often differs from the others, as under mixup, and need not be counted."""
    if stage == "train":
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"ConfusionMatrixCallback could not count a batch of the train stage ({type(error).__name__}: "
            f"{error}). If training is not to be counted, pass stages=('val', 'test')."
        ) from error
