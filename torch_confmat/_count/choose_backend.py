"""One back end for each device, and the choice among them.

`plain_torch.Backend` counts on any device, and is the reference for the others: `cpu.HostBackend` for the CPU, and
`triton_launch.TritonBackend` for CUDA.
"""

import warnings

import torch
from torch.torch_version import TorchVersion

from torch_confmat._common import devices
from torch_confmat._common.extras import require
from torch_confmat._count.cpu import HostBackend
from torch_confmat._count.plain_torch import Backend

BACKENDS = ("auto", "bincount", "numba", "triton")


def check_installed(name: str) -> None:
    if name not in BACKENDS:
        raise ValueError(f"Unknown backend {name!r}. Choose from: {', '.join(BACKENDS)}.")
    if name == "numba":
        require("numba", "fast")
    # Older CUDA builds of torch bring an older Triton with them.
    if name == "triton" and TorchVersion(found := require("triton", "triton").__version__) < "3.6":
        raise ImportError(f"backend='triton' needs Triton 3.6, not {found}. Upgrade torch, or use backend='auto'.")


def choose(name: str, device: torch.device) -> Backend:
    """`auto` never picks Triton: a fault in a kernel can end a job, and these have yet to run on a real card."""
    if name == "triton":
        return _triton(device)
    if devices.is_host(device):
        return HostBackend(name)
    return _Misplaced() if name == "numba" else Backend()


def _triton(device: torch.device) -> Backend:
    if device.type == "cuda" and not devices.runs_triton(device):
        warnings.warn("Triton needs a card of capability 7 or more, so plain torch counts on this one.", stacklevel=2)
        return Backend()
    check_installed("triton")
    from torch_confmat._count.triton_launch import TritonBackend

    return TritonBackend()


class _Misplaced(Backend):
    """A module may pass through a device on which it never counts, so only a batch is refused."""

    def check_device(self, device: torch.device) -> None:
        raise ValueError(f"backend='numba' counts on the CPU, but the metric is on {device}. Use backend='auto'.")
