"""Every use of a private name of torch's. Where there is a public call, it falls back to that."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch
from torch.compiler import is_dynamo_compiling

Method = TypeVar("Method", bound=Callable[..., Any])

# Says whether a compiled function is running further up the stack.
_frame_hook = getattr(getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None), "get_eval_frame_callback", None)


def eager(method: Method) -> Method:
    """Keeps `torch.compile` out of a method, where it would trace NumPy, Numba and the checks on values.

    `torch.compiler.disable` does the same, but imports the compiler and Triton with this package, which takes seconds.
    """
    disabled = getattr(torch, "_disable_dynamo", torch.compiler.disable)(method)

    @functools.wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or _frame_hook is None or _frame_hook():
            return disabled(*args, **kwargs)
        return method(*args, **kwargs)

    return cast(Method, run)


@contextlib.contextmanager
def forward_hook(module: torch.nn.Module, hook: Callable[..., None]) -> Iterator[None]:
    """Registers a hook that takes keywords. A public call would give it a new key each time, and so recompile."""
    key = -id(hook)
    module._forward_hooks[key], module._forward_hooks_with_kwargs[key] = hook, True
    try:
        yield
    finally:
        del module._forward_hooks[key], module._forward_hooks_with_kwargs[key]


def own_state(module: torch.nn.Module) -> dict[str, Any]:
    """Gives what a module itself adds to `state_dict`. No hook runs, so no shard is gathered."""
    if not hasattr(module, "_save_to_state_dict"):
        return {key: value for key, value in module.state_dict(keep_vars=True).items() if "." not in key}
    state: dict[str, Any] = {}
    module._save_to_state_dict(state, "", keep_vars=True)
    return state
