"""Finds a caller further up the stack. Trainers tell a metric nothing of themselves, so this is how it learns."""

import sys
from types import FrameType
from typing import Any


def caller_in(modules: tuple[str, ...], function: str | None = None, depth: int = sys.maxsize) -> FrameType | None:
    """The nearest frame, within `depth`, of a module whose name ends in one of these, and of `function` if given."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and depth:
        if function in (None, frame.f_code.co_name) and frame.f_globals.get("__name__", "").endswith(modules):
            return frame
        frame, depth = frame.f_back, depth - 1
    return None


def variables(frame: FrameType, *names: str) -> list[Any]:
    """Reads a frame's local variables, with None for any that it lacks."""
    known = frame.f_locals
    found = [known.get(name) for name in names]
    if type(known) is dict and known is not frame.f_globals:
        known.clear()  # before Python 3.13 this is a copy that the frame keeps, with every tensor in it
    return found
