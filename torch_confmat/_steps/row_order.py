"""Which rows of its dataset a loader gives, and in which order. That is where ids come from when none are given."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, SequentialSampler

from torch_confmat._steps import lightning_internals
from torch_confmat._steps.padding import iterates_like, owner_of_iter

# Any other collate function may sort a batch, as those for packed sequences do. These are the starts of full names.
_COLLATES_IN_ORDER = (
    "torch.utils.data._utils.collate.default_collate",
    "transformers.data.data_collator.default_data_collator",
    "transformers.data.data_collator.DefaultDataCollator",
    "transformers.data.data_collator.DataCollatorWithPadding",
    "transformers.data.data_collator.DataCollatorForTokenClassification",
    "torchgeo.datasets.utils.stack_samples",
    "chemprop.data.collate.collate_batch",
    "chemprop.data.collate.collate_multicomponent",
)
_LOADERS_IN_ORDER = ("torch.utils.data.dataloader.DataLoader", "torchdata.stateful_dataloader.")
_POSITIONS_COMPARED = 64  # of each row
_DEEPEST = 4  # nesting of a batch


class RowOrder(NamedTuple):
    """The indices that this rank goes through, or else why they are not known."""

    why_unknown: str | None = "the rows do not come from a step's batch"
    indices: Sequence[int] = ()  # past the end of the dataset, they start again at 0
    batch_size: int = 0
    dataset_size: int = 0

    def of_batch(self, position: int) -> np.ndarray:
        part = self.indices[position * self.batch_size : (position + 1) * self.batch_size]
        if not isinstance(part, range):
            return np.array(part, np.int64)
        indices = np.arange(part.start, part.stop, part.step)
        return indices if part.stop <= self.dataset_size else indices % self.dataset_size


NO_ORDER = RowOrder()


def order_of(loader: Any) -> RowOrder:
    loader = lightning_internals.unwrapped(loader)
    if not isinstance(loader, DataLoader) or not owner_of_iter(loader).startswith(_LOADERS_IN_ORDER):
        return RowOrder(f"the loader is a {type(loader).__name__}, whose order is not known")
    if isinstance(loader.dataset, IterableDataset) or not hasattr(loader.dataset, "__len__"):
        return RowOrder("the dataset has no indices")
    batches = lightning_internals.unwrapped_batches(loader.batch_sampler)
    if batches is None or not iterates_like(batches, BatchSampler) or not getattr(loader, "in_order", True):
        return RowOrder("the loader forms or orders its batches in a way of its own")
    if (indices := _indices_of(batches.sampler)) is None:
        return RowOrder(f"the loader shuffles, or its {type(batches.sampler).__name__} has an order of its own")
    collate = loader.collate_fn if hasattr(loader.collate_fn, "__qualname__") else type(loader.collate_fn)
    if not f"{collate.__module__}.{collate.__qualname__}".startswith(_COLLATES_IN_ORDER):
        return RowOrder(f"the loader's collate_fn, {collate.__name__}, may reorder a batch")
    drawn_from: Any = batches.sampler.dataset if isinstance(batches.sampler, DistributedSampler) else loader.dataset
    return RowOrder(None, indices, batches.batch_size, len(drawn_from))


def _indices_of(sampler: Any) -> Sequence[int] | None:
    if isinstance(sampler, range) or (isinstance(sampler, list) and all(type(each) is int for each in sampler)):
        return sampler
    if type(sampler) is SequentialSampler:
        return range(len(sampler))
    if not isinstance(sampler, DistributedSampler) or sampler.shuffle or type(sampler).__name__.endswith("Wrapper"):
        return None
    if not (iterates_like(sampler, DistributedSampler) or type(sampler).__name__ == "UnrepeatedDistributedSampler"):
        return None
    return range(sampler.rank, sampler.total_size, sampler.num_replicas)


def is_in_batch(target: Any, batch: Any) -> Tensor | bool:
    """Whether the targets are among the batch's own, row for row. That shows that a step has kept the batch's order.

    On a device the answer may be a tensor, since reading it would wait.
    """
    if type(batch) in (list, tuple) and len(batch) > 1 and batch[1] is target:  # as in most steps
        return True
    parts = list(_parts(batch, _DEEPEST))
    if any(each is target for each in parts):
        return True
    if not isinstance(target, Tensor):
        return False
    found: Tensor | bool = False
    for each in parts:
        if not isinstance(each, Tensor) or each.ndim == 0 or len(each) != len(target):
            continue
        if each.numel() == target.numel() and _is_view_of(target, each):
            return True
        if each.numel() != target.numel() and each.ndim == 2 and target.ndim == 1:  # it may be one-hot
            each = each.float().argmax(1)
        if each.numel() == target.numel() and each.device == target.device:
            found = (_some_positions(each) == _some_positions(target)).all() | found
    return bool(found) if target.is_cpu else found


def _parts(batch: Any, depth: int) -> Iterator[Any]:
    yield batch
    if isinstance(batch, Tensor) or not depth:
        return
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    for each in batch if isinstance(batch, list | tuple) else getattr(batch, "__dict__", {}).values():
        yield from _parts(each, depth - 1)


def _is_view_of(first: Tensor, second: Tensor) -> bool:
    if first.layout is not torch.strided or second.layout is not torch.strided:
        return False
    alike = (first.storage_offset(), first.stride(0)) == (second.storage_offset(), second.stride(0))
    return alike and first.untyped_storage() is second.untyped_storage()


def _some_positions(values: Tensor) -> Tensor:
    rows = values.reshape(len(values), -1)
    return rows[:, :: rows.shape[1] // _POSITIONS_COMPARED | 1]
