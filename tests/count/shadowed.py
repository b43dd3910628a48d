"""Stand-ins for accelerators: meta tensors whose values are worked out in a shadow on the CPU."""

from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_confmat._common import devices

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


class ShadowedMps(Shadowed):
    """It passes for MPS in this release of torch, and refuses what MPS lacks there or gets wrong."""

    def __init__(self, release="2.8.0"):
        super().__init__()
        self._is_old = torch.torch_version.TorchVersion(release) < "2.8"
        self._patches = [
            mock.patch.object(devices, "is_mps", lambda device: device.type == "meta"),
            mock.patch.object(devices, "TORCH_RELEASE", torch.torch_version.TorchVersion(release)),
        ]

    def __enter__(self):
        for patch in self._patches:
            patch.start()
        return super().__enter__()

    def __exit__(self, *error):
        for patch in self._patches:
            patch.stop()
        return super().__exit__(*error)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        outputs = super().__torch_dispatch__(function, types, args, kwargs)
        on_device = [each for each in tree_leaves((args, outputs)) if isinstance(each, torch.Tensor) and each.is_meta]
        if any(each.dtype == torch.float64 for each in on_device):
            raise TypeError(f"MPS has no float64, which {function} has used")
        if on_device and (fault := self._fault(function.overloadpacket.__name__.rstrip("_"), args, kwargs or {})):
            raise RuntimeError(f"On MPS, {function} {fault}")
        return outputs

    def _fault(self, name, args, kwargs):
        dtype = getattr(args[0], "dtype", None) if args else None
        if name == "add" and kwargs.get("alpha", 1) != 1 and args[1].dtype in (torch.bool, torch.uint8):
            return "casts alpha to the narrow dtype of its second tensor"
        if name in ("index_add", "scatter_add") and dtype == torch.int64:
            return "aborts on int64, or passes it through a narrower dtype"
        if name in ("index_add", "scatter_add") and dtype.is_floating_point:
            return torch.are_deterministic_algorithms_enabled() and "is not deterministic for floats"
        if name.startswith("clamp") and any(isinstance(bound, float) and round(bound, 6) != bound for bound in args):
            return "keeps only six decimals of a scalar bound"
        if name == "bucketize" and dtype == torch.bfloat16:
            return "cannot search bfloat16"
        if self._is_old and name in ("floor_divide", "remainder") and not dtype.is_floating_point:
            return "takes integers through float32"
        return self._is_old and name in ("cummax", "max", "amax") and "is missing, or hides a NaN"
