"""What "the best" of a run means. The callback, the folder and the page all go by this one rule."""

import math
from collections.abc import Collection
from typing import NamedTuple

Moment = tuple[int | None, int]  # an epoch and a step


class Monitor(NamedTuple):
    """A score and its direction, on one loader, perhaps of one class."""

    key: str
    higher_is_better: bool
    series: str | None = None  # the loader that decides; None is the first
    class_name: str | None = None

    @property
    def column(self) -> str:
        """The key of the deciding value among an evaluation's scores."""
        return self.key if self.class_name is None else f"{self.key}/{self.class_name}"

    def deciding(self, series: Collection[str]) -> str:
        """Which of these loaders decides."""
        return self.series if self.series is not None and self.series in series else next(iter(series))

    def improves(self, value: float, best: float | None) -> bool:
        """Of equals the earlier stays the best, as with a checkpoint."""
        if math.isnan(value):
            return False
        return best is None or (value > best if self.higher_is_better else value < best)
