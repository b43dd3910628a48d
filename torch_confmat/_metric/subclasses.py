"""What makes a subclass work as it would in torchmetrics, with its own `update`, `compute` and states.

A metric that is not subclassed has no adapter, and none of this is on its way.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torchmetrics import Metric

from torch_confmat._common.torch_internals import eager
from torch_confmat._metric.counter import CountedBatch, Counter, Frozen
from torch_confmat._metric.lifecycle import CountingMetric
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.own_states import OwnStates
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.registered_states import MARKER
from torch_confmat._metric.state import State


class SubclassAdapter:
    def __init__(self, metric: CountingMetric, own_update: bool, own_compute: bool) -> None:
        self._metric, self.own_update, self.own_compute = metric, own_update, own_compute
        holder = next(reversed(metric._counter.book.latest.loaders.values()), None)
        self.states = OwnStates(metric, [name for name in metric._defaults if name != MARKER], holder)
        for method in ("update", "compute"):
            vars(metric).pop(method, None)
        if self.states.names:
            vars(metric)["update"] = eager(self._switching_states(metric.update))
        if self.states.names or own_compute:
            vars(metric)["compute"] = eager(self._with_one_reading(metric.compute))

    @classmethod
    def of(cls, metric: CountingMetric, base: type[Metric]) -> "SubclassAdapter | None":
        """None if the metric has no more than its `base` class has."""
        own_update = type(metric).update is not base.update
        own_compute = type(metric).compute is not base.compute
        return cls(metric, own_update, own_compute) if own_update or own_compute or len(metric._defaults) > 1 else None

    def _switching_states(self, update: Callable[..., Any]) -> Callable[..., Any]:
        """The states that `update` adds to must be those of the running stage and loader."""

        @functools.wraps(update)
        def update_own_states(*args: Any, **kwargs: Any) -> Any:
            counter = self._metric._counter
            if not isinstance(counter, _AlsoApart):
                self.states.switch_to(counter.to_merge_into())
            with torch.no_grad():
                return update(*args, **kwargs)

        return update_own_states

    def _with_one_reading(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        """However often `compute` reads the counts, they are synced once."""

        @functools.wraps(compute)
        def compute_one_reading(*args: Any, **kwargs: Any) -> Any:
            metric, counter = self._metric, self._metric._counter
            if isinstance(counter, Frozen):
                return compute(*args, **kwargs)
            step = counter.link.step_of_reading()
            with metric._frozen(*counter.read_own_part(metric, step, step.logged_loader)):
                scores = compute(*args, **kwargs)
            if step.phase == "in a step":
                metric._note_step_scores(step, scores)
            return scores

        return compute_one_reading

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the subclass's `update`, and then its `compute` on this batch alone, as torchmetrics does."""
        metric, states, counter = self._metric, self.states, self._metric._counter
        twice = bool(metric.full_state_update)
        if twice:  # its `update` reads what its states hold, so they cannot start from their defaults
            metric.update(*args, **kwargs)
        states.switch_to(counter.to_merge_into())
        batch = LoaderCount(State(counter.book.settings, counter.book.device))
        with metric._counting_with(_AlsoApart(counter, batch.state, twice)), states.showing(states.defaults()):
            metric.update(*args, **kwargs)
            batch.own_states = states.current()
        if states.names and not twice:
            states.show(states.merged(states.current(), batch.own_states, counter.book.latest.updates))
        with metric._frozen(Reading(batch.state, (batch,)), counter.ranks_of_a_step(metric)):
            return metric.compute()

    def follow_reset(self) -> None:
        """Shows the states of the count that is now the current one."""
        counter = self._metric._counter
        count = counter.book.current(counter.link.step())
        self.states.switch_to(None if count.reset_during else next(reversed(count.loaders.values()), None))

    def merge_states(self, incoming: dict[str, Any]) -> None:
        states, counter = self.states, self._metric._counter
        if states.names and all(name in incoming for name in states.names):
            states.switch_to(counter.to_merge_into())
            theirs = {name: incoming[name] for name in states.names}
            states.show(states.merged(states.current(), theirs, counter.book.latest.updates))


class _AlsoApart(Counter):
    """Takes a counter's place during `forward`, and counts each batch into a state of its own as well."""

    def __init__(self, counter: Counter, apart: State, only_apart: bool) -> None:
        super().__init__(counter.book, counter.misreadings, counter.link)
        self._apart, self._only_apart = apart, only_apart

    def feed(self, metric: Metric, alone: bool, *given: Any) -> CountedBatch:
        if not self._only_apart:
            super().feed(metric, False, *given)
        plan, batch, keys = self.checked(self._apart, True, *given)
        return self._apart, self._apart.add(plan, batch, keys, lambda *_: None) if plan.rows else None
