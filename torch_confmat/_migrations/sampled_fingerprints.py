"""The fingerprints in the checkpoints and run folders of 95ec0bf, which sampled a few values of each tensor."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import Module

_VALUES_A_TENSOR = 32


def among(stored: Iterable[str | None], model: Module) -> str | None:
    """The model's fingerprint in that form, if it is one of these. The model is read only if any has that form."""
    old = {each for each in stored if each and len(each) == 16}
    with contextlib.suppress(Exception):  # that release could not have stored it, then
        return found if old and (found := _fingerprint(model)) in old else None
    return None


def _fingerprint(model: Module) -> str | None:
    parameters = [*map(_local, model.parameters())]
    if parameters and all(each is None for each in parameters):
        return None
    samples = defaultdict(list)
    for tensor in (*parameters, *map(_local, _saved_buffers(model))):
        if tensor is not None:
            samples[tensor.device].append(_sample(tensor))
    digest = hashlib.blake2b(digest_size=8)
    for on_one_device in samples.values():
        digest.update(torch.cat(on_one_device).cpu().numpy().tobytes())
    return digest.hexdigest()


def _saved_buffers(model: Module) -> Iterator[Tensor]:
    for module in model.modules():
        unsaved = vars(module)["_non_persistent_buffers_set"]
        yield from (buffer for name, buffer in module.named_buffers(recurse=False) if name not in unsaved)


def _local(tensor: Tensor) -> Tensor | None:
    if torch.nn.parameter.is_lazy(tensor):
        return None
    tensor = getattr(tensor, "ds_tensor", tensor).detach()  # DeepSpeed's shard
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor  # that of a DTensor
    plain = type(tensor) is Tensor and tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_quantized)
    return tensor if plain and tensor.numel() and tensor.untyped_storage().nbytes() else None


def _sample(tensor: Tensor) -> Tensor:
    """The odd step keeps it from falling in one column of a matrix."""
    step = (tensor.numel() // _VALUES_A_TENSOR) | 1
    if tensor.is_contiguous():
        picked = tensor.view(-1)[::step]
    else:  # the same values, without a copy of the whole
        places = torch.arange(0, tensor.numel(), step, device=tensor.device)
        picked = tensor[torch.unravel_index(places, tensor.shape)]
    return (picked.real if picked.is_complex() else picked).float()
