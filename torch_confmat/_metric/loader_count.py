"""What one loader of one stage has been fed: its state, and the rows that are held back as the sampler's repeats."""

from typing import Any

import torch

from torch_confmat._common.devices import send
from torch_confmat._count.plain_torch import Refuse
from torch_confmat._inputs.batch import Batch
from torch_confmat._metric.state import State
from torch_confmat._steps.tracing import Trace
from torch_confmat._tallies.row_facts import Columns


class LoaderCount:
    def __init__(self, state: State, own_states: dict[str, Any] | None = None) -> None:
        self.state = state
        self.own_states = own_states  # a subclass's, while the metric's attributes hold another loader's
        self.trace = Trace()
        self._held: dict[int, tuple[Batch, Columns, Refuse]] = {}  # by their numbers in the trace
        self._earlier_doubt = 0

    def emptied(self) -> "LoaderCount":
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
            self._held[number] = Batch(*copies), {name: each[row : row + 1] for name, each in keys.items()}, refuse

    def settled(self) -> State:
        """The state, once it has every held row that is not a repeat."""
        if self._held:
            state, repeats = self.state, self.trace.repeats() or set()
            for number in sorted(self._held.keys() - repeats):
                batch, keys, refuse = self._held.pop(number)
                state.add(state.plans.of_checked(batch, False, state.plan), batch, keys, refuse)
        return self.state

    @property
    def doubt(self) -> int:
        """How many rows may be counted twice."""
        return max(self._earlier_doubt, self.trace.doubt())

    def end_pass(self) -> None:
        self.settled()
        self._earlier_doubt, self.trace, self._held = self.doubt, Trace(), {}

    def has_data(self, fed: bool) -> bool:
        device = self.state.device.type
        return fed if device == "cpu" else device != "meta"  # a replayed CUDA graph counts without calling update

    def state_on(self, device: torch.device, fed: bool) -> State:
        snapshot = self.settled().snapshot() if self.has_data(fed) else None
        self._held = {}
        return State(self.state.settings, device, snapshot)
