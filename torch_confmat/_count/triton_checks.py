"""Holds each compiled kernel against plain torch before it may count. The check writes only to scratch tables."""

from collections.abc import Callable, Hashable

import torch

from torch_confmat._common import devices

_passed: set[Hashable] = set()


def passes(variant: Hashable, device: torch.device, agrees: Callable[[], bool]) -> bool:
    """Whether the kernel may count now. Only the first time for a `variant` does this call `agrees`, which waits."""
    if (variant, device) in _passed:
        return True
    if devices.is_capturing(device):
        return False
    try:
        agreed = agrees()
    except torch.cuda.OutOfMemoryError:  # a later batch may leave room for the check
        return False
    except Exception as error:
        raise RuntimeError(
            f"The Triton kernel cannot run on {device} ({type(error).__name__}: {error}). Use backend='auto'."
        ) from error
    if not agreed:
        raise RuntimeError(f"The Triton kernel disagrees with plain torch on {device}. Use backend='auto'.")
    _passed.add((variant, device))
    return True
