"""Ids for the rows that a step feeds: their indices in the loader's dataset, where those are sure."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torch_confmat._steps.row_order import is_in_batch
from torch_confmat._steps.step import Step

NOT_THE_BATCH = "the targets that were fed are not those of the batch, row for row"


class FreeIds(NamedTuple):
    ids: np.ndarray | None
    why_none: str = ""
    hold: Tensor | None = None  # on a device, whether the ids are right. It is read when the pass ends


def rows_of(target: Any) -> int:
    """0 for what has no length. The metric will refuse that."""
    if (shape := getattr(target, "shape", None)) is not None:
        return shape[0] if shape else 0
    return len(target) if hasattr(target, "__len__") else 0


def free_ids(step: Step, batch: Any, target: Any) -> FreeIds:
    """`batch` is the step's own, as Lightning's hooks got it."""
    if step.order.why_unknown is not None:
        return FreeIds(None, step.order.why_unknown)
    ids = step.order.of_batch(step.position)
    if rows_of(target) != len(ids):
        return FreeIds(None, "the step does not feed one row for each sample of its batch")
    found = is_in_batch(target, batch)
    if isinstance(found, Tensor):
        return FreeIds(ids, hold=found)
    return FreeIds(ids) if found else FreeIds(None, NOT_THE_BATCH)
