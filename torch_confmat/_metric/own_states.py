"""The states that a subclass adds with `add_state`. Like the counts, they are kept for each stage and loader.

The metric's attributes hold those of the loader that was fed last. The others' wait with their counts.
"""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.sync import Ranks

Values = dict[str, Any]  # a tensor or a list of tensors, by name


class _Plain(Metric):
    """A torchmetrics metric with the same states, which merges and syncs them as torchmetrics does."""

    full_state_update = False

    def update(self) -> None: ...

    def compute(self) -> None: ...


class OwnStates:
    def __init__(self, metric: Metric, names: Sequence[str], holder: LoaderCount | None) -> None:
        self._metric, self.names, self._holder = metric, list(names), holder

    def current(self) -> Values:
        return {name: getattr(self._metric, name) for name in self.names}

    def defaults(self) -> Values:
        with torch.inference_mode(False):  # or else a reset in validation would freeze them for training
            return {name: copy.deepcopy(self._metric._defaults[name]) for name in self.names}

    def show(self, values: Values) -> None:
        for name, value in values.items():
            setattr(self._metric, name, value)

    @contextlib.contextmanager
    def showing(self, values: Values) -> Iterator[None]:
        before = self.current()
        self.show(values)
        try:
            yield
        finally:
            self.show(before)

    def stow(self) -> None:
        """Hands the attributes' values to their loader."""
        if self._holder is not None:
            self._holder.own_states = self.current()

    def take_up(self) -> None:
        """Shows what its loader holds."""
        self.show((self._holder and self._holder.own_states) or self.defaults())

    def switch_to(self, loader: LoaderCount | None) -> None:
        if loader is not self._holder or loader is None:
            self.stow()
            self._holder = loader
            self.take_up()

    def total(self, loaders: Sequence[LoaderCount], ranks: Ranks | None) -> Values:
        """Over some loaders, and over the ranks if there are any."""
        if not self.names:
            return {}
        self.stow()
        each = [loader.own_states for loader in loaders if loader.own_states] or [self.defaults()]
        total = each[0]
        for so_far, values in enumerate(each[1:], start=2):
            total = self.merged(total, values, so_far)
        if ranks is None:
            return total
        plain = self._plain(total)
        plain.sync(ranks.gather, ranks.group, distributed_available=lambda: True)
        return plain.metric_state

    def merged(self, earlier: Values, latest: Values, updates: int) -> Values:
        """`updates` weighs a state that is reduced by its mean. It includes the latest."""
        plain = self._plain(latest)
        plain._update_count = max(1, updates)
        plain.merge_state(earlier)
        return plain.metric_state

    def _plain(self, values: Values) -> Metric:
        plain = _Plain().to(self._metric.device)
        for name, value in values.items():
            plain.add_state(name, self._metric._defaults[name], self._metric._reductions[name])
            setattr(plain, name, value if isinstance(value, Tensor) else list(value))
        return plain

    def move(self, loaders: Sequence[LoaderCount], device: torch.device) -> None:
        def moved(values: Values) -> Values:
            return {
                name: value.to(device) if isinstance(value, Tensor) else [each.to(device) for each in value]
                for name, value in values.items()
            }

        self._metric._defaults.update(moved({name: self._metric._defaults[name] for name in self.names}))
        self.show(moved(self.current()))
        for loader in loaders:
            loader.own_states = loader.own_states and moved(loader.own_states)
