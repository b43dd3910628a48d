"""Warnings that are given once: in a run, for a count or for a loader."""

import warnings
from collections.abc import Callable, Hashable


class Once:
    """Whatever owns one of these decides how long "once" lasts."""

    def __init__(self) -> None:
        self._topics: set[Hashable] = set()

    def warn(self, message: str | Callable[[], str], topic: Hashable = None) -> None:
        """Of the messages that share a `topic`, only the first is given. A costly one may be a function."""
        topic = message if topic is None else topic
        if topic not in self._topics:
            # Without a registry, Python does not hide the same message in a later epoch or run.
            warnings.warn_explicit(message if isinstance(message, str) else message(), UserWarning, "torch_confmat", 0)
            self._topics.add(topic)
