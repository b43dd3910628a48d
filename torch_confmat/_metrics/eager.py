"""Keeps `torch.compile` out of a method, where it would trace NumPy, Numba and the checks on values."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.compiler import is_dynamo_compiling

Method = TypeVar("Method", bound=Callable[..., Any])

# Says whether a compiled function is running further up the stack. Where torch cannot say, assume that one is.
_frame_hook = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: True)


def eager(method: Method) -> Method:
    """`torch.compiler.disable`, applied only when it is needed.

    Used outright, it imports the compiler and Triton with this package, which takes seconds, and slows a small update.
    """
    disabled = torch._disable_dynamo(method)

    @functools.wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or _frame_hook():
            return disabled(*args, **kwargs)
        return method(*args, **kwargs)

    return cast(Method, run)
