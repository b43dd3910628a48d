"""The looks up the call stack. A Trainer tells a metric nothing of itself, so this is how the two first meet."""

import sys
from types import FrameType
from typing import Any


def running_trainer(*modules: str) -> Any:
    """The nearest `Trainer` of one of these modules that is running further up, or None. This imports nothing.

    It needs no private name: a frame is the Trainer's if it runs in the module that defines the class.
    """
    classes = [sys.modules[name].Trainer for name in modules if hasattr(sys.modules.get(name), "Trainer")]
    by_globals = {id(vars(sys.modules[kind.__module__])): kind for kind in classes}
    frame: FrameType | None = sys._getframe(1) if classes else None
    while frame is not None:
        if kind := by_globals.get(id(frame.f_globals)):
            variables = frame.f_locals
            trainer = next((value for value in variables.values() if isinstance(value, kind)), None)
            if type(variables) is dict and variables is not frame.f_globals:
                variables.clear()  # before Python 3.13 this is a copy that the frame keeps, with every tensor in it
            if trainer is not None:
                return trainer
        frame = frame.f_back
    return None


def is_within(function: str) -> bool:
    """Whether a function of this name is running further up."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None
