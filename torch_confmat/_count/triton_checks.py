"""Holds each compiled kernel against plain torch before it may count. The check writes only to scratch tables."""

import warnings
from collections.abc import Callable, Hashable

import torch

from torch_confmat._common import devices

_passed: set[Hashable] = set()
_failures: list[str] = []  # after one, `auto` compiles nothing more in this process


def passes(variant: Hashable, device: torch.device, agrees: Callable[[], bool], required: bool) -> bool:
    """Whether the kernel may count. Only the first time for a `variant` does this call `agrees`, which waits."""
    if (variant, device) in _passed:
        return True
    if (_failures and not required) or devices.is_capturing(device):
        return False
    cause = None
    try:
        if agrees():
            _passed.add((variant, device))
            return True
    except torch.cuda.OutOfMemoryError:  # a later batch may leave room for the check
        return False
    except Exception as error:
        cause = error
    problem = "disagrees with plain torch" if cause is None else f"cannot run ({type(cause).__name__}: {cause})"
    if required:
        raise RuntimeError(f"The Triton kernel {problem} on {device}. Use backend='bincount'.") from cause
    _failures.append(problem)
    warnings.warn(
        f"The Triton kernel {problem} on {device}, so counting goes on in plain torch, more slowly. No count is "
        "affected. backend='bincount' never tries Triton.",
        stacklevel=2,
    )
    return False
