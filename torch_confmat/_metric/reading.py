"""One reading of a metric: a count, added up over its loaders and, if it is synced, over the ranks."""

from functools import cached_property

import torch

from torch_confmat._metric.book import StageCount
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State, Totals
from torch_confmat._metric.sync import Ranks
from torch_confmat._tallies import snapshot
from torch_confmat._tallies.snapshot import Snapshot


class Reading:
    def __init__(self, state: State, count: StageCount | None = None, loaders: list[LoaderCount] | None = None) -> None:
        """`count` is None for a reading of one batch."""
        self.state, self.count, self.loaders = state, count, loaders or []
        self.ranks: Ranks | None = None  # set once they have agreed on what to add

    @classmethod
    def of(cls, count: StageCount, loader: int | None, settings: Settings, device: torch.device) -> "Reading":
        """Of one loader, or with None of all."""
        chosen = [each for index, each in count.loaders.items() if loader is None or index == loader]
        states = [each.settled() for each in chosen]
        if len(states) == 1:
            return cls(states[0], count, chosen)
        state = State(settings, device, snapshot.total([each.snapshot() for each in states]) if states else None)
        state.opening.corners = [pair for each in states for pair in each.opening.corners]
        return cls(state, count, chosen)

    @property
    def doubt(self) -> int:
        return sum(each.doubt for each in self.loaders)

    @cached_property
    def own_totals(self) -> Totals:
        return self.state.totals()

    def totals(self) -> Totals:
        return self.own_totals if self.ranks is None else self.ranks.total_sums(self.state, self.own_totals)

    def snapshot(self) -> Snapshot:
        return self.state.snapshot() if self.ranks is None else self.ranks.total(self.state)

    def gathered(self) -> "Reading":
        """A reading that needs the other ranks no more."""
        if self.ranks is None:
            return Reading(self.state, self.count, self.loaders)
        return Reading(State(self.state.settings, self.state.device, self.snapshot()), self.count, self.loaders)
