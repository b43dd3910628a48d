"""Finds the rows that a sampler repeats to give every rank the same number."""

import contextlib
import warnings
import weakref
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

from torch_confmat._steps import lightning_internals

_warned: "weakref.WeakSet[Any]" = weakref.WeakSet()


class Plan(NamedTuple):
    """What is known of a loader's batches on this rank."""

    batch_size: int = 0  # 0 if unknown
    samples: int = 0
    padding: int = 0  # how many of those, at the end of the last batch, are repeats
    padded_anywhere: bool = False
    doubt: str | None = None  # why the counts may differ from those of one process
    drops_tail: bool = False

    def rows(self, batch_idx: int) -> int:
        return min(self.batch_size, self.samples - batch_idx * self.batch_size)

    def holds_last_sample(self, batch_idx: int) -> bool:
        return self.batch_size > 0 and batch_idx == (self.samples - 1) // self.batch_size

    def mask(self, batch_idx: int) -> Tensor:
        mask = torch.ones(self.rows(batch_idx), dtype=torch.bool, device="cpu")
        if self.padding and self.holds_last_sample(batch_idx):
            mask[-self.padding :] = False
        return mask


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def inexact(cause: str) -> str:
    return f"The counts may differ from those of one process, because {cause}. No row is dropped as padding."


DROPS_TAIL = (
    "The counts differ from those of one process, because the sampler has drop_last=True and skips the last "
    "samples. Use drop_last=False for evaluation: the padding that it adds is not counted."
)


def plan(loader: Any, ranks: int) -> Plan:
    def unknown(cause: str) -> Plan:
        return Plan(doubt=inexact(cause) if ranks > 1 else None)

    loader = lightning_internals.unwrapped(loader)
    if type(loader).__name__ in ("DataLoaderDispatcher", "SkipDataLoader") or getattr(loader, "skip_batches", None):
        return unknown("Accelerate dispatches or skips the loader's batches")
    if not isinstance(loader, DataLoader):
        return unknown(f"the loader is a {type(loader).__name__}, not a DataLoader")
    if isinstance(loader.dataset, IterableDataset):
        return unknown("the dataset is iterable, so how it is sharded cannot be seen")
    batches: Any = loader.batch_sampler
    if batches is None:
        return unknown("the loader has batch_size=None, so its rows cannot be traced to the sampler")
    shard = batches if _owner_of_iter(batches) == "accelerate.data_loader.BatchSamplerShard" else None
    batches = batches if shard is None else shard.batch_sampler
    if not _iterates_like(batches, BatchSampler):
        return unknown(f"the batch sampler {type(batches).__name__} may reorder the samples")
    if loader.num_workers > 0 and not getattr(loader, "in_order", True):
        return unknown("the loader has in_order=False, so it may reorder the batches")

    sampler = batches.sampler
    if not hasattr(sampler, "__len__"):
        return unknown(f"the sampler {type(sampler).__name__} has no length")
    if shard is not None:
        return _plan_of_shard(shard, len(sampler))
    whole = Plan(batches.batch_size, len(sampler))
    if not isinstance(sampler, DistributedSampler) or sampler.num_replicas == 1:
        cause = (
            f"the data is unsharded as far as can be seen ({type(sampler).__name__}), so every rank may count all of it"
        )
        return whole._replace(doubt=unknown(cause).doubt)
    if not _iterates_like(sampler, DistributedSampler):
        return whole._replace(doubt=inexact(f"the sampler {type(sampler).__name__} has an order of its own"))
    size = len(sampler.dataset)  # type: ignore[arg-type]
    return whole._replace(
        padding=int(sampler.rank + (sampler.num_samples - 1) * sampler.num_replicas >= size),
        padded_anywhere=sampler.total_size > size,
        drops_tail=sampler.total_size < size,
    )


def _plan_of_shard(shard: Any, size: int) -> Plan:
    """Accelerate deals out whole batches, and fills the last round with samples from the start."""
    ranks = shard.num_processes
    rows = shard.batch_size // ranks if shard.split_batches else shard.batch_size
    rounds, rest = divmod(size, rows * ranks)
    if shard.drop_last:
        return Plan(rows, rounds * rows, drops_tail=rest >= shard.batch_size)
    real = min(rows, max(0, rest - shard.process_index * rows))
    padding = rows - real if rest and shard.even_batches else 0
    return Plan(rows, rounds * rows + real + padding, padding, bool(rest and shard.even_batches))


# Subclasses with an `__iter__` of their own that is known to keep the order of its base class.
_SAME_ORDER = {
    "lightning.fabric.utilities.distributed.DistributedSamplerWrapper",
    "lightning_fabric.utilities.distributed.DistributedSamplerWrapper",
    "torchdata.stateful_dataloader.sampler.BatchSampler",
    "torchdata.stateful_dataloader.sampler.StatefulDistributedSampler",
}


def _owner_of_iter(sampler: Any) -> str:
    owner = next((kind for kind in type(sampler).__mro__ if "__iter__" in vars(kind)), object)
    return f"{owner.__module__}.{owner.__name__}"


def _iterates_like(sampler: Any, base: type) -> bool:
    return _owner_of_iter(sampler) in (f"{base.__module__}.{base.__name__}", *_SAME_ORDER)


def real_rows(dataloader: Any, batch_idx: int) -> Tensor:
    """A `mask` for `update` that is False on the padding of a `DistributedSampler`, of Fabric or of Accelerate.

        Where that cannot be known it keeps every row, and warns once with the cause.

        >>> from torch.utils.data import DataLoader, DistributedSampler

    from torch_confmat._steps import lightning_internals
        >>> data = range(5)
        >>> loader = DataLoader(data, batch_size=2, sampler=DistributedSampler(data, num_replicas=2, rank=1))
        >>> [real_rows(loader, batch_idx).tolist() for batch_idx in range(len(loader))]
        [[True, True], [False]]
    """
    if isinstance(dataloader, list | tuple | dict):
        raise TypeError("real_rows takes one loader. Of several, pass the one that this batch came from.")
    if dataloader is None:
        raise TypeError(
            "real_rows got None for its loader. Pass the one that this batch came from. Inside a Lightning step, "
            "leave the mask out: the metric finds the padding by itself."
        )
    known = plan(dataloader, world_size())
    if (known.doubt or known.drops_tail) and dataloader not in _warned:
        with contextlib.suppress(TypeError):  # some iterables take no weak reference
            _warned.add(dataloader)
        warnings.warn(known.doubt or DROPS_TAIL, stacklevel=2)
    if known.batch_size == 0:
        return torch.tensor(True, device="cpu")
    if batch_idx < 0 or known.rows(batch_idx) <= 0:
        raise IndexError(
            f"batch_idx is {batch_idx}, but the loader has {len(dataloader)} batches. Count from 0 each epoch."
        )
    return known.mask(batch_idx)
