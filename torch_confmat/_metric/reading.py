"""What a read of the `Book` gives. Sync and scoring start from this value."""

from typing import NamedTuple

from torch_confmat._common.once import Once
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.state import State
from torch_confmat._steps.step import Pass


class Reading(NamedTuple):
    state: State  # this rank's rows, added up over the loaders
    loaders: tuple[LoaderCount, ...] = ()
    pass_: Pass | None = None  # the latest that fed them
    was_reset: bool = False  # whether they are none because of a reset in a pass
    once: Once | None = None  # for the count's warnings. None for rows of which nothing is to be said, as one batch's

    @property
    def doubt(self) -> int:
        """How many rows may be counted twice."""
        return sum([each.doubt for each in self.loaders])
