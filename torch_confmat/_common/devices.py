"""What differs between devices."""

import numpy as np
import torch
from torch import Tensor
from torch.torch_version import TorchVersion

TORCH_RELEASE = TorchVersion(torch.__version__)


def is_host(device: torch.device) -> bool:
    """Whether values can be read without waiting, so that a batch can be checked before it is counted."""
    return device.type == "cpu"


def runs_triton(device: torch.device) -> bool:
    """Whether Triton can compile for it. For a card older than Volta it prints its failed code at length."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)


def widest_float(device: torch.device) -> torch.dtype:
    """Float64, unless the device may lack it."""
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32


def send(value: Tensor, device: torch.device) -> Tensor:
    """The one way to a device. Only CUDA is not waited for: MPS may read a temporary after it has been freed."""
    if device.type != "cuda":
        return value.to(device)
    if value.is_pinned():  # the device would read it later, when the caller may have refilled it
        value = torch.empty(value.shape, dtype=value.dtype, device="cpu", pin_memory=True).copy_(value)
    return value.to(device, non_blocking=True)


def zeros(size: int, weighted: bool, device: torch.device) -> Tensor:
    """A table that can be written later, even if it is made under `inference_mode`."""
    with torch.inference_mode(False):
        if device.type == "cpu":  # NumPy asks for huge pages, and touches none until it is written to
            return torch.from_numpy(np.zeros(size, np.float64 if weighted else np.int64))
        return torch.zeros(size, dtype=torch.float64 if weighted else torch.int64, device=device)


def is_mps(device: torch.device) -> bool:
    return device.type == "mps"


def counting_device(device: torch.device, weighted: bool) -> torch.device:
    """Where a metric on this device keeps its counts. That is the host wherever MPS could not count rightly.

    MPS has no float64 for weights. Before torch 2.8 it divides integers as float32, hides NaN scores from `max`, and
    has no `cummax`.
    """
    if is_mps(device) and (weighted or TORCH_RELEASE < "2.8"):
        return torch.device("cpu")
    return device


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_available() and torch.cuda.is_current_stream_capturing()


def refuse_graph_capture(device: torch.device, what: str) -> None:
    if is_capturing(device):
        raise RuntimeError(f"A CUDA graph cannot replay {what}. Call update outside the captured region.")
