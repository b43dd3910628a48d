"""The sampler's arithmetic: which rows it repeats to give every rank the same number."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

from torch_confmat._steps import lightning_internals


class Shard(NamedTuple):
    """What is known of a loader's batches on this rank."""

    batch_size: int = 0  # 0 if unknown
    samples: int = 0
    padding: int = 0  # how many of those, at the end of the last batch, are repeats
    padding_of_all: int = 0  # how many repeats all the ranks have together
    doubt: str | None = None  # why the counts may differ from those of one process
    drops_tail: bool = False

    def rows(self, batch_idx: int) -> int:
        return min(self.batch_size, self.samples - batch_idx * self.batch_size)

    @property
    def last_rows(self) -> int:
        return (self.samples - 1) % self.batch_size + 1

    def holds_last_sample(self, batch_idx: int) -> bool:
        return self.batch_size > 0 and batch_idx == (self.samples - 1) // self.batch_size

    def first_batches(self, batches: int) -> "Shard":
        """What is left of it if the pass stops after this many batches."""
        samples = batches * self.batch_size
        return self if samples >= self.samples else self._replace(samples=samples, padding=0, padding_of_all=0)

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
    "The counts differ from those of one process over all the data, because the loader or its sampler has "
    "drop_last=True and skips the last samples. Use drop_last=False for evaluation: the padding that the sampler then "
    "adds is not counted."
)


def unknown_shard(ranks: int, cause: str) -> Shard:
    """With one rank there is no padding, and so no doubt."""
    return Shard(doubt=inexact(cause) if ranks > 1 else None)


def shard_of(loader: Any, ranks: int) -> Shard:
    loader = lightning_internals.unwrapped(loader)
    if type(loader).__name__ in ("DataLoaderDispatcher", "SkipDataLoader") or getattr(loader, "skip_batches", None):
        return unknown_shard(ranks, "Accelerate dispatches or skips the loader's batches")
    if not isinstance(loader, DataLoader):
        return unknown_shard(ranks, f"the loader is a {type(loader).__name__}, not a DataLoader")
    if isinstance(loader.dataset, IterableDataset):
        return unknown_shard(ranks, "the dataset is iterable, so how it is sharded cannot be seen")
    batches = lightning_internals.unwrapped_batches(loader.batch_sampler)
    if batches is None:
        return unknown_shard(ranks, "the loader has batch_size=None, so its rows cannot be traced to the sampler")
    dealer = batches if owner_of_iter(batches) == "accelerate.data_loader.BatchSamplerShard" else None
    batches = batches if dealer is None else dealer.batch_sampler
    if not iterates_like(batches, BatchSampler):
        return unknown_shard(ranks, f"the batch sampler {type(batches).__name__} may reorder the samples")
    if loader.num_workers > 0 and not getattr(loader, "in_order", True):
        return unknown_shard(ranks, "the loader has in_order=False, so it may reorder the batches")

    sampler = batches.sampler
    if not hasattr(sampler, "__len__"):
        return unknown_shard(ranks, f"the sampler {type(sampler).__name__} has no length")
    if dealer is not None:
        return _dealt_by_accelerate(dealer, len(sampler))
    shard = _of_sampler(sampler, batches.batch_size, ranks)
    if batches.drop_last and shard.samples % shard.batch_size:
        return shard.first_batches(shard.samples // shard.batch_size)._replace(drops_tail=True)
    return shard


def _of_sampler(sampler: Any, batch_size: int, ranks: int) -> Shard:
    whole = Shard(batch_size, len(sampler))
    if not isinstance(sampler, DistributedSampler) or sampler.num_replicas == 1:
        cause = (
            f"the data is unsharded as far as can be seen ({type(sampler).__name__}), so every rank may count all of it"
        )
        return whole._replace(doubt=unknown_shard(ranks, cause).doubt)
    if ".overrides.distributed.UnrepeatedDistributedSampler" in owner_of_iter(sampler):  # Lightning's, for `predict`
        return whole
    if not iterates_like(sampler, DistributedSampler):
        return whole._replace(doubt=inexact(f"the sampler {type(sampler).__name__} has an order of its own"))
    size = len(sampler.dataset)  # type: ignore[arg-type]
    return whole._replace(
        padding=int(sampler.rank + (sampler.num_samples - 1) * sampler.num_replicas >= size),
        padding_of_all=max(0, sampler.total_size - size),
        drops_tail=sampler.total_size < size,
    )


def _dealt_by_accelerate(dealer: Any, size: int) -> Shard:
    """Accelerate deals out whole batches, and fills the last round with samples from the start."""
    ranks = dealer.num_processes
    rows = dealer.batch_size // ranks if dealer.split_batches else dealer.batch_size
    rounds, rest = divmod(size, rows * ranks)
    if dealer.drop_last:
        return Shard(rows, rounds * rows, drops_tail=rest >= dealer.batch_size)
    real = min(rows, max(0, rest - dealer.process_index * rows))
    if not (rest and dealer.even_batches):
        return Shard(rows, rounds * rows + real)
    return Shard(rows, (rounds + 1) * rows, rows - real, rows * ranks - rest)


# Subclasses with an `__iter__` of their own that is known to keep the order of its base class.
_SAME_ORDER = {
    "lightning.fabric.utilities.distributed.DistributedSamplerWrapper",
    "lightning_fabric.utilities.distributed.DistributedSamplerWrapper",
    "torchdata.stateful_dataloader.sampler.BatchSampler",
    "torchdata.stateful_dataloader.sampler.StatefulDistributedSampler",
}


def owner_of_iter(sampler: Any) -> str:
    owner = next((kind for kind in type(sampler).__mro__ if "__iter__" in vars(kind)), object)
    return f"{owner.__module__}.{owner.__name__}"


def iterates_like(sampler: Any, base: type) -> bool:
    return owner_of_iter(sampler) in (f"{base.__module__}.{base.__name__}", *_SAME_ORDER)
