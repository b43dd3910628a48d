"""Small batches, copied and set aside so that the tallies can take many as one."""

from collections.abc import Hashable

import torch

from torch_confmat._inputs.batch import Batch
from torch_confmat._tallies.row_facts import Columns, end_to_end, joined

_MOST_BATCHES = 4096  # each holds a few small allocations


def form_of(batch: Batch, keys: Columns) -> Hashable:
    """Batches of one form can be joined, and pass the same checks but for those on values."""
    preds, target, mask, weight = batch
    weights = None if weight is None else weight.dtype
    return preds.dtype, preds.shape[1:], target.dtype, mask is None, weights, "ids" in keys


class SmallBatches:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.batches: list[tuple[Batch, Columns]] = []
        self.start(None, 0)

    def start(self, form: Hashable, room: int) -> None:
        """Begins to take batches of this form, up to `room` rows."""
        self.form, self._room = form, room

    def fits(self, rows: int) -> bool:
        return rows <= self._room and len(self.batches) < _MOST_BATCHES

    def add(self, batch: Batch, keys: Columns, rows: int) -> None:
        """Sets a batch aside. It must be a copy, of tensors or of arrays."""
        self._room -= rows
        self.batches.append((batch, keys))

    def as_one(self) -> tuple[Batch, Columns]:
        batches, keys = zip(*self.batches, strict=True)
        columns = zip(*batches, strict=True)
        tensors = (
            None if each[0] is None else torch.as_tensor(end_to_end(each), device=self._device) for each in columns
        )
        return Batch(*tensors), joined(keys)  # type: ignore[arg-type]
