"""Arrays as people hold them, turned into plain tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common import devices

FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
_NATIVE = FLOATS | {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_UNSIGNED = frozenset({torch.uint16, torch.uint32, torch.uint64})


def refuse_masked(name: str, value: Any) -> None:
    """A conversion would bring back the entries that the array's own mask hides."""
    pieces = value[:1] if isinstance(value, list | tuple) else [value]
    if any(isinstance(piece, np.ma.MaskedArray) for piece in pieces) and np.ma.is_masked(np.ma.array(value)):
        raise ValueError(
            f"{name} is a masked array with masked entries. Pass {name}.filled(0), and leave those out with "
            f"mask=~{name}.mask."
        )
    if isinstance(value, torch.masked.MaskedTensor):
        raise ValueError(f"{name} is a MaskedTensor. Pass {name}.get_data(), with mask={name}.get_mask().")


def to_tensor(name: str, value: Any) -> Tensor:
    if type(value) is not Tensor:
        value = _converted(name, value)
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError(f"{name} is a sparse or nested tensor. Pass a dense one, padded and masked if need be.")
    dtype = value.dtype
    if dtype is torch.bool and value.is_cpu:
        # Pillow's True is the byte 255, which loops that read bytes would take for a label.
        return value.view(torch.uint8).bool()
    if dtype not in _NATIVE:
        if dtype not in _UNSIGNED:
            raise TypeError(f"{name} has dtype {dtype}. Convert it to a bool, integer or 16- to 64-bit float.")
        # Torch has few operations on these. A uint64 past 2^63 must stay out of range, not wrap to `ignore_index`.
        value = value.long()
        value = value.masked_fill(value < 0, torch.iinfo(torch.int64).max)
    return (value.detach() if value.requires_grad else value).resolve_neg()


def is_list_of_tensors(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(each, Tensor) for each in value)


def _plain(value: Any) -> Tensor:
    """The values of a subclass, in a plain tensor with storage. Only such a tensor may reach a kernel."""
    if type(value) is Tensor:
        return value
    if type(value).__torch_dispatch__ is Tensor.__torch_dispatch__:
        # A subclass that only carries metadata, as MONAI's does, would track it through every operation.
        return value.as_subclass(Tensor)
    if hasattr(value, "full_tensor"):  # a DTensor
        return _plain(value.full_tensor())
    if hasattr(value, "wait"):  # the result of a collective that is still under way
        return _plain(value.wait())
    if value.is_nested:
        return value
    copy = torch.empty(value.shape, dtype=value.dtype, device=value.device)
    copy.copy_(value.detach())
    return copy


def _converted(name: str, value: Any) -> Tensor:
    refuse_masked(name, value)
    if isinstance(value, Tensor):
        return _plain(value)
    try:
        if is_list_of_tensors(value):
            return _plain(torch.stack(list(value)))
        # Through NumPy, so that Python floats keep their precision and reversed or read-only arrays are accepted.
        array = np.asarray(value)
        if array.dtype == object and array.ndim:  # numbers in a table of mixed or nullable columns
            array = np.array(array.tolist())
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{name} must be a tensor, or an array or rectangular list of numbers, but is a {type(value).__name__} "
            "that is none of these. Take the tensor out of a model's output, stack a list of tensors, and drop or fill "
            "missing values."
        ) from error


def on_device(name: str, value: Any, device: torch.device, metric_may_move: bool = True) -> Tensor:
    tensor = to_tensor(name, value)
    if tensor.device == device:
        return tensor
    if isinstance(value, Tensor):
        fix = f"{name}.to('{device}')" + f", or the metric with metric.to('{tensor.device}')" * metric_may_move
        raise ValueError(f"{name} is on {tensor.device}, but the metric is on {device}. Move it with {fix}.")
    if tensor.dtype == torch.float64 and devices.is_mps(device):
        tensor = tensor.float()
    return devices.send(tensor, device)
