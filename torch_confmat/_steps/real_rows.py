"""`real_rows`: the sampler's padding as a mask, for a loop of one's own."""

import weakref
from typing import Any

import torch
from torch import Tensor

from torch_confmat._common.once import Once
from torch_confmat._steps.padding import DROPS_TAIL, shard_of, world_size
from torch_confmat._steps.tracker import find_tracker

_ONCE_A_LOADER: "weakref.WeakKeyDictionary[Any, Once]" = weakref.WeakKeyDictionary()
_ONCE_FOR_OTHERS = Once()


def real_rows(dataloader: Any, batch_idx: int) -> Tensor:
    """A `mask` for `update` that is False on the padding of a `DistributedSampler`, of Fabric or of Accelerate.

    Where that cannot be known it keeps every row, and warns once with the cause.

    >>> from torch.utils.data import DataLoader, DistributedSampler
    >>> data = range(5)
    >>> loader = DataLoader(data, batch_size=2, sampler=DistributedSampler(data, num_replicas=2, rank=1))
    >>> [real_rows(loader, batch_idx).tolist() for batch_idx in range(len(loader))]
    [[True, True], [False]]

    Args:
        dataloader: The loader that the batch came from, as Fabric or Accelerate has prepared it.
        batch_idx: The batch's index in this pass, from 0.
    """
    if isinstance(dataloader, list | tuple | dict):
        raise TypeError("real_rows takes one loader. Of several, pass the one that this batch came from.")
    if dataloader is None:
        raise TypeError(
            "real_rows got None for its loader. Pass the one that this batch came from. Inside a Lightning step, "
            "leave the mask out: the metric finds the padding by itself."
        )
    known = shard_of(dataloader, world_size())
    if known.padding_of_all and (tracker := find_tracker()):
        tracker.note_masked_padding()
    if known.doubt or known.drops_tail:
        _once_for(dataloader).warn(known.doubt or DROPS_TAIL)
    if known.batch_size == 0:
        return torch.tensor(True, device="cpu")
    if batch_idx < 0 or known.rows(batch_idx) <= 0:
        raise IndexError(
            f"batch_idx is {batch_idx}, but the loader has {len(dataloader)} batches. Count from 0 each epoch."
        )
    return known.mask(batch_idx)


def _once_for(dataloader: Any) -> Once:
    try:
        return _ONCE_A_LOADER.setdefault(dataloader, Once())
    except TypeError:  # some iterables take no weak reference
        return _ONCE_FOR_OTHERS
