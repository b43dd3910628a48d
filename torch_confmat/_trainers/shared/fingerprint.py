"""An identity for a model's weights that covers every value, and survives saving, loading and sharding."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import pad
from torchmetrics import Metric

from torch_confmat._common.torch_internals import own_state

_ROW = 1 << 16  # words that are summed into one number
_ROWS_ON_HOST, _ROWS_ON_DEVICE = 2, 256  # at a time: the first stay in the cache, and the second take 128 MB


class Fingerprints(NamedTuple):
    """Both are None if the weights cannot be read."""

    whole: str | None = None
    of_parameters: str | None = None  # without the buffers


def fingerprint(model: Module) -> str | None:
    return fingerprints(model).whole


def fingerprints(model: Module) -> Fingerprints:
    """Hashes a model's weights.

    Each device sums its own tensors, and only the sums are copied. A DTensor is gathered, so every rank must call
    this. Of a model that DeepSpeed or the first FSDP has sharded it reads this rank's shards.
    """
    try:
        with torch.no_grad():
            found = [(value, _sums(tensor)) for value in _saved_values(model) for tensor in _plain_tensors(value)]
            whole = _on_host([sums for _, sums in found])
            of_parameters = _on_host([sums for value, sums in found if isinstance(value, torch.nn.Parameter)])
    except Exception:
        return Fingerprints()
    if not whole and next(model.parameters(), None) is not None:
        return Fingerprints()
    return Fingerprints(*(hashlib.blake2b(each, digest_size=16).hexdigest() for each in (whole, of_parameters)))


def _on_host(sums: list[Tensor]) -> bytes:
    by_device = defaultdict(list)
    for each in sums:
        by_device[each.device].append(each)
    return b"".join(torch.cat(each).cpu().numpy().tobytes() for each in by_device.values())


def _saved_values(module: Module) -> Iterator[Any]:
    """What `state_dict` would hold, without its hooks. Metrics and quantisation's observers change in evaluation."""
    calibrates = hasattr(module, "calculate_qparams")
    if not (isinstance(module, Metric) or calibrates):
        yield from own_state(module).values()
        for child in module.children():
            yield from _saved_values(child)


def _plain_tensors(value: Any) -> Iterator[Tensor]:
    """The dense tensors that hold a value's numbers."""
    if isinstance(value, Tensor) and not torch.nn.parameter.is_lazy(value):
        value = getattr(value, "ds_tensor", value).detach()  # DeepSpeed's shard
        value = value.full_tensor() if hasattr(value, "full_tensor") else value
        value = value.wait() if hasattr(value, "wait") else value
        if hasattr(value, "__tensor_flatten__"):
            yield from _plain_tensors([getattr(value, name) for name in value.__tensor_flatten__()[0]])
        elif value.is_nested:
            yield from value.unbind()
        elif value.layout is not torch.strided:
            sparse = value.to_sparse_coo().coalesce()
            yield from (sparse.indices(), sparse.values())
        elif value.is_quantized:
            yield value.dequantize()
        elif value.numel() and value.untyped_storage().nbytes():  # the first FSDP frees what is not in use
            yield value
    elif isinstance(value, torch.ScriptObject):  # the packed weights of a quantised layer
        yield from _plain_tensors(value.__getstate__())
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _plain_tensors(each)


def _sums(tensor: Tensor) -> Tensor:
    """Each row's bits times fixed odd numbers, summed as int64. Overflow wraps, so every device gives the same."""
    values, factors, found = tensor.reshape(-1), _factors(tensor.device), []
    scratch = factors[:0]  # reused, since fresh memory for each part can triple the time
    for part in values.split(_ROW * (_ROWS_ON_HOST if values.is_cpu else _ROWS_ON_DEVICE)):
        part = part.float() if part.dtype in (torch.float16, torch.bfloat16) else part  # as when it is loaded
        words = part.contiguous().view(torch.uint8 if part.itemsize < 4 else torch.int32)
        width = min(_ROW, len(words)) if len(values) <= _ROW else _ROW
        words = pad(words, (0, -len(words) % width)) if len(words) % width else words
        scratch = scratch if len(scratch) >= len(words) else factors.new_empty(len(words))
        found.append(scratch[: len(words)].copy_(words).view(-1, width).mul_(factors[:width]).sum(1))
    return found[0] if len(found) == 1 else torch.cat(found)


@functools.cache
def _factors(device: torch.device) -> Tensor:
    random = hashlib.shake_128(b"torch_confmat").digest(8 * _ROW)
    return torch.from_numpy(np.frombuffer(random, "<i8") | 1).to(device)
