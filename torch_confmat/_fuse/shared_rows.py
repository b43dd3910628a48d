"""Rows that several members hold at once. Each member has a `Book` of its own, which points to them.

They are copied on write: only all their holders together add to them, and a reset lets go of them.
"""

import copy
import itertools
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import torch

from torch_confmat._count.plain_torch import Refuse
from torch_confmat._inputs.batch import Batch
from torch_confmat._metric import checkpoint
from torch_confmat._metric.book import Book
from torch_confmat._metric.checkpoint import SharedByCopies
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import ClassSums, Plan, State
from torch_confmat._tallies.row_facts import Columns, Rows
from torch_confmat._tallies.snapshot import Share, Snapshot

_STAMPS = itertools.count()


class SharedState(State):
    """Remembers what was read from it until it is added to, so that the members need not each read it anew."""

    def _forget(self) -> None:
        super()._forget()
        self.memo: dict[Hashable, Any] = {}

    def add(self, plan: Plan, batch: Batch, keys: Columns, refuse: Refuse) -> Rows | None:
        if self.memo:
            self.memo = {}
        return super().add(plan, batch, keys, refuse)

    def absorb(self, snapshot: Snapshot) -> None:
        self.memo = {}
        super().absorb(snapshot)

    @property
    def stamp(self) -> int:
        """A number that this process gives to no other rows."""
        return self.memo.setdefault("stamp", next(_STAMPS))

    def class_sums(self) -> ClassSums:
        if "sums" not in self.memo:
            self.memo["sums"] = super().class_sums()
        return self.memo["sums"]

    def snapshot(self) -> Snapshot:
        if "snapshot" not in self.memo:
            self.memo["snapshot"] = super().snapshot()
        return self.memo["snapshot"]


class SharedRows(LoaderCount):
    def __init__(self, settings: Settings, device: torch.device, holders: int = 1) -> None:
        """`holders` is how many members were given these rows. Fewer may hold them by now, but never more."""
        self.settings, self.device, self.holders = settings, device, holders
        self._moved: SharedRows | None = None
        self._start(0, None)

    @cached_property
    def state(self) -> State:  # type: ignore[override]
        """An empty member needs no table until it is read."""
        return SharedState(self.settings, self.device)

    def emptied(self) -> "SharedRows":
        empty = SharedRows(self.settings, self.device)
        empty.trace = self.trace.after_reset()
        return empty

    def copied(self, settings: Settings, device: torch.device, holders: int) -> "SharedRows":
        """With only the tallies that these settings keep."""
        twin = SharedRows(settings, device, holders)
        twin.updates, twin.trace, twin.earlier_doubt = self.updates, copy.copy(self.trace), self.earlier_doubt
        if self.updates and self.device.type != "meta":
            twin.state.absorb(self.state.snapshot())
            twin.state.first_rows = copy.copy(self.state.first_rows)
            twin.held = dict(self.held)
        return twin

    def moved(self, device: torch.device) -> "SharedRows":
        """Members that move one after the other go on sharing."""
        twin = self._moved
        if twin is None or (twin.device, twin.updates) != (device, self.updates):
            if self.held:
                self.settled()
            twin = self._moved = self.copied(self.settings, device, holders=0)
            twin.held = {}
        twin.holders += 1
        return twin

    @property
    def may_hold_rows(self) -> bool:
        return self.updates > 0 and self.device.type != "meta"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "settings": SharedByCopies(self.settings, (dict, (self.settings.as_dict(),))),
            "device": torch.empty(0, device=self.device),  # as a tensor, so that map_location applies
            "holders": self.holders,
            "rows": checkpoint.pickled_rows(self, self.settings, Share()),
        }

    def __setstate__(self, fields: Mapping[str, Any]) -> None:
        settings = checkpoint.unshared(fields["settings"])
        settings = settings if isinstance(settings, Settings) else Settings(**settings)
        SharedRows.__init__(self, settings, fields["device"].device, fields["holders"])
        self.take_pickled(fields["rows"])

    def take_pickled(self, rows: Mapping[str, Any]) -> None:
        self.updates = rows["updates"]
        if (snapshot := checkpoint.unpickled_rows(rows, self.settings)) is not None:
            self.state.absorb(snapshot)


class MemberBook(Book):
    def new_loader(self) -> SharedRows:
        return SharedRows(self.settings, self.device)

    def _keep_rows(self, reads_alike: bool) -> None:
        """Its rows may be other members' too, so it takes a copy where they would be checked otherwise."""
        if not reads_alike:
            for count in self:
                rows: Any = count.loaders
                count.loaders = {index: each.copied(self.settings, self.device, 1) for index, each in rows.items()}
