"""Ctrl-C and other signals, which Python handles between any two steps of the main thread."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def uninterrupted(needed: bool = True) -> Iterator[None]:
    """Holds Ctrl-C back until the block ends, so that the counts and every tally have the same batches."""
    if not needed or threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler):
        signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        if callable(handler):
            signal.signal(signal.SIGINT, handler)
            if caught:
                handler(*caught[0])


def in_signal_handler() -> bool:
    """If so, the other ranks may be anywhere, and waiting for them could hang."""
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    functions = (each if hasattr(each, "__code__") else type(each).__call__ for each in handlers)
    codes = {getattr(function, "__code__", None) for function in functions}
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code not in codes:
        frame = frame.f_back
    return frame is not None
