"""Ctrl-C and other signals, which Python handles between any two steps of the main thread."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enum lookups that cost more than a small update
import signal
import sys
import threading
from typing import Any


class Uninterrupted:
    """Holds Ctrl-C back until the block ends, so that the counts and every tally have the same batches."""

    def __enter__(self) -> None:
        self._caught: list[Any] = []
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        self._handler = _signal.getsignal(_signal.SIGINT) if on_main_thread else None
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, lambda *arguments: self._caught.append(arguments))

    def __exit__(self, *error: object) -> None:
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, self._handler)
            if self._caught:
                self._handler(*self._caught[0])


def in_signal_handler() -> bool:
    """If so, the other ranks may be anywhere, and waiting for them could hang."""
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    functions = (each if hasattr(each, "__code__") else type(each).__call__ for each in handlers)
    codes = {getattr(function, "__code__", None) for function in functions}
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code not in codes:
        frame = frame.f_back
    return frame is not None
