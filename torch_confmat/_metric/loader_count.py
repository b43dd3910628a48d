"""What one loader of one stage has been fed: its state, and the rows that are held back as the sampler's repeats."""

from typing import Any

import torch

from torch_confmat._common.devices import send
from torch_confmat._count.plain_torch import Refuse
from torch_confmat._inputs.batch import Batch
from torch_confmat._metric.state import State
from torch_confmat._steps.tracing import Trace
from torch_confmat._tallies.row_facts import Columns
from torch_confmat._tallies.snapshot import Snapshot


class LoaderCount:
    def __init__(self, state: State, updates: int = 0, own_states: dict[str, Any] | None = None) -> None:
        self.state = state
        self._start(updates, own_states)

    def _start(self, updates: int, own_states: dict[str, Any] | None) -> None:
        self.updates = updates
        self.own_states = own_states  # a subclass's, while the metric's attributes hold another loader's
        self.trace = Trace()
        self.held: dict[int, tuple[Batch, Columns, Refuse]] = {}  # by their numbers in the trace
        self.earlier_doubt = 0
        self.has_free_ids: bool | None = None  # whether its rows have their ids from the loader

    def emptied(self) -> "LoaderCount":
        """An empty count in the same tables, so that a captured CUDA graph stays valid."""
        self.state.clear()
        empty = LoaderCount(self.state)
        empty.trace = self.trace.after_reset()  # a reset does not take the loader back to its start
        return empty

    def add_holding_back(self, batch: Batch, keys: Columns, refuse: Refuse, numbers: list[int]) -> None:
        """Counts the batch that the trace has just seen, but for the rows with these numbers."""
        state, target = self.state, batch.target
        rows = [number - (self.trace.rows - len(target)) for number in numbers]
        counted = torch.ones(len(target), dtype=torch.bool, device="cpu")
        counted[rows] = False
        counted = send(counted, target.device).view(-1, *[1] * (target.ndim - 1)).expand(target.shape)
        rest = batch._replace(mask=counted if batch.mask is None else counted & batch.mask)
        state.add(state.plans.of_checked(rest, False, state.plan), rest, keys, refuse)
        for number, row in zip(numbers, rows, strict=True):
            copies: Any = (each if each is None else each.clone() for each in batch.narrow(0, row, 1))
            self.held[number] = Batch(*copies), {name: each[row : row + 1] for name, each in keys.items()}, refuse

    def absorb(self, snapshot: Snapshot) -> None:
        """Adds what was counted elsewhere."""
        self.state.absorb(snapshot)
        self.updates += 1

    def settled(self) -> State:
        """The state, once it has every held row that is not a repeat."""
        if self.held:
            state, repeats = self.state, self.trace.repeats() or set()
            for number in sorted(self.held.keys() - repeats):
                batch, keys, refuse = self.held.pop(number)
                state.add(state.plans.of_checked(batch, False, state.plan), batch, keys, refuse)
        return self.state

    @property
    def doubt(self) -> int:
        """How many rows may be counted twice."""
        return max(self.earlier_doubt, self.trace.doubt())

    def end_pass(self) -> None:
        if self.held:
            self.settled()
        self.earlier_doubt, self.trace, self.held = self.doubt, Trace(), {}

    @property
    def may_hold_rows(self) -> bool:
        """A replayed CUDA graph counts without calling `update`."""
        device = self.state.device.type
        return self.updates > 0 if device == "cpu" else device != "meta"

    def moved(self, device: torch.device) -> "LoaderCount":
        snapshot = self.settled().snapshot() if self.may_hold_rows else None
        self.state, self.held = State(self.state.settings, device, snapshot), {}
        return self
