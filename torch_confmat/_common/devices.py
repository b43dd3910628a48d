"""What differs between devices."""

import numpy as np
import torch
from torch import Tensor
from torch.torch_version import TorchVersion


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


def check_device(device: torch.device, weighted: bool, entities: bool = False) -> None:
    if device.type != "mps":
        return
    if weighted:
        raise ValueError(
            "Weighted counts are float64, which MPS lacks. Keep this metric on the CPU, outside the module that you "
            "move, and give it preds.cpu() and target.cpu()."
        )
    if TorchVersion(torch.__version__) < "2.5":
        raise ValueError("On MPS, torch before 2.5 hides NaN scores. Upgrade torch, or keep the metric on the CPU.")
    if entities and TorchVersion(torch.__version__) < "2.8":
        raise ValueError("On MPS, entities need the cummax of torch 2.8. Upgrade torch, or keep the metric on the CPU.")


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_available() and torch.cuda.is_current_stream_capturing()


def refuse_graph_capture(device: torch.device, what: str) -> None:
    if is_capturing(device):
        raise RuntimeError(f"A CUDA graph cannot replay {what}. Call update outside the captured region.")
