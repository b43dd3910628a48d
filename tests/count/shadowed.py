"""A stand-in for an accelerator: meta tensors whose values are worked out in a shadow on the CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
BETWEEN_DEVICES = (aten._to_copy.default, aten.copy_.default)


class Shadowed(TorchDispatchMode):
    """As on CUDA, only a copy may mix devices. `waits` counts the reads that would wait, and `copied` their bytes."""

    def __init__(self):
        super().__init__()
        self._shadows, self.waits, self.copied = {}, 0, 0

    def _shadow(self, tensor):
        if not tensor.is_meta:
            return tensor
        storage = tensor.untyped_storage()  # which is kept, so that no other takes its address
        if storage._cdata not in self._shadows:
            self._shadows[storage._cdata] = storage, torch.UntypedStorage(storage.nbytes())
        memory = self._shadows[storage._cdata][1]
        return torch.empty(0, dtype=tensor.dtype).set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        destination = kwargs.get("device") and kwargs["device"].type
        if destination != "meta" and not any(tensor.is_meta for tensor in given):
            return function(*args, **kwargs)
        if function not in BETWEEN_DEVICES and any(not tensor.is_meta and tensor.ndim for tensor in given):
            raise RuntimeError(f"{function} was given tensors on two devices")
        if function.is_view:
            return function(*args, **kwargs)
        shadow_args, shadow_kwargs = tree_map_only(torch.Tensor, self._shadow, (args, kwargs))
        values = function(*shadow_args, **shadow_kwargs | ({"device": "cpu"} if destination else {}))
        to_host = destination == "cpu" or (function is aten.copy_.default and not args[0].is_meta)
        if to_host or function is aten._local_scalar_dense.default:
            self.waits += 1
            self.copied += values.nbytes if isinstance(values, torch.Tensor) else 0
            return values
        if function is aten.nonzero.default:  # the host must learn the size
            self.waits += 1
            outputs = torch.empty_like(values, device="meta")
        else:
            outputs = function(*args, **kwargs)
        for output, value in zip(tree_leaves(outputs), tree_leaves(values), strict=True):
            self._shadow(output).copy_(value)
        return outputs
