"""Ctrl-C and other signals, which Python handles between any two steps of the main thread."""

import signal
import sys
from typing import Any


class PartlyCounted(RuntimeError):
    """A batch is in some of a metric's tables and not in others."""


def in_signal_handler() -> bool:
    """Whether a signal handler is running. Other ranks may then be anywhere, so waiting could hang."""
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    functions = (each if hasattr(each, "__code__") else type(each).__call__ for each in handlers)
    codes = {getattr(function, "__code__", None) for function in functions}
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code not in codes:
        frame = frame.f_back
    return frame is not None
