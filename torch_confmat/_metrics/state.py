"""A metric's state: what it has counted so far, on its device, and the way of a batch into it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting import backends, devices, faults, inputs, spans
from torch_confmat._counting.backends import host
from torch_confmat._counting.backends.host import Increment
from torch_confmat._counting.batch import Batch
from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._counting.stores import DenseStore, SparseStore
from torch_confmat._metrics.interrupts import Uninterrupted
from torch_confmat._metrics.settings import Settings
from torch_confmat._tallies import TALLIES
from torch_confmat._tallies.groups import SAMPLE
from torch_confmat._tallies.keys import check_keys
from torch_confmat._tallies.protocol import Tally
from torch_confmat._tallies.snapshot import Parts, Snapshot
from torch_confmat._tallies.step import Step

# Raises or warns about invalid values, given a way to explain them.
Objection = Callable[[Callable[[], str]], None]

_FEW_POSITIONS = 1 << 14


class State:
    def __init__(self, settings: Settings, device: torch.device, start: Snapshot | None = None) -> None:
        devices.check_device(device, settings.weighted)
        self.settings, self.rules, self.device, self.on_host = settings, settings.rules, device, devices.is_host(device)
        self.store = (SparseStore if settings.layout.sparse else DenseStore)(settings.counted_rules, device)
        self.tallies = self._new_tallies(settings.needs)
        self._forget()
        if start is not None:
            self.absorb(start)

    def _new_tallies(self, names: frozenset[str]) -> dict[str, Tally]:
        return {name: tally(self.settings.request, self.device) for name, tally in TALLIES.items() if name in names}

    def _forget(self) -> None:
        self.grouped = False  # whether a row has held several positions
        self.opening: list[Tensor] = []  # a corner of the first batch, which shows whether ranks count the same samples
        self.looks_one_hot: Tensor | None = None
        self._absorbed: Parts | None = None
        self._takes_plain_rows = False

    def clear(self) -> None:
        for each in (self.store, *self.tallies.values()):
            each.clear()
        self._forget()

    @cached_property
    def backend(self) -> backends.Backend:
        return backends.choose(self.settings.backend, self.device, self.on_host)

    # From a batch

    def add_plain_rows(self, preds: Any, target: Any) -> bool:
        """Counts a small, valid batch of scores on the CPU with the fewest calls. For any other it does nothing."""
        if not (self._takes_plain_rows and inputs.are_plain_rows(preds, target, self.rules)):
            return False
        if not self.tallies:
            return self.backend.shortcut.accumulate_rows(preds, target, self.rules, self.store.array)
        with Uninterrupted():
            valid = self.backend.shortcut.accumulate_rows(preds, target, self.rules, self.store.array)
            for tally in self.tallies.values() if valid else ():
                tally.add_plain_rows(preds, target, self.backend)
        return valid

    def add(self, batch: Batch, ids: Any, groups: Any, object_to: Objection, read: bool) -> Snapshot | None:
        """With `read`, this waits for the device and gives what the batch added."""
        backend = self.backend
        if self.rules.multiclass_probabilities and batch.has_class_axis:
            backend = backend.for_probabilities(batch.preds)
        added = None
        if self.on_host and not self.tallies:
            if read or not self._add_in_place(backend, batch):
                added = self._add_counts(backend, batch, object_to, read)
        else:
            step = Step(batch, self.settings.counted_rules, backend, self.on_host, *self._keys(batch, ids, groups))
            added = self._add_step(step, object_to, read)
        if not self.opening:
            self._note_opening(batch)
        if not (self.grouped or self.settings.tagging):
            self.grouped = batch.target.numel() > batch.target.shape[0] * self.rules.layout.matrices
        return added

    def _add_in_place(self, backend: backends.Backend, batch: Batch) -> bool:
        """A shortcut leaves the table alone unless the whole batch is valid, so a batch of one part needs no copy."""
        shortcut, table = backend.shortcut, self.store.array
        if shortcut is None or table is None or self.rules.weighted or not host.is_one_part(shortcut, batch):
            return False
        return shortcut.accumulate(batch, self.rules, table)

    def _add_counts(self, backend: backends.Backend, batch: Batch, object_to: Objection, read: bool) -> Snapshot | None:
        """`_add_step` for the host and no tally, without the cost of a `Step`."""
        increment = host.count(backend, batch, self.rules, False)
        if any(increment.faults):
            object_to(lambda: faults.explain(batch, self.rules, increment.faults))
        self.store.add(increment)
        return Snapshot(*_without_skipped(*increment.sums()), False, {}) if read else None

    def _keys(self, batch: Batch, ids: Any, groups: Any) -> tuple[Any, dict[str, Any]]:
        rows, wanted = len(batch.target), [name for name in self.settings.group_by if name != SAMPLE]
        if groups is not None and not (isinstance(groups, Mapping) or hasattr(groups, "columns")):
            groups = {wanted[0]: groups} if len(wanted) == 1 else None
        if missing := [name for name in wanted if groups is None or name not in groups]:
            raise ValueError(
                f"This metric groups by {' and '.join(map(repr, wanted))}, but `groups` has no keys for "
                f"{missing[0]!r}. Pass groups={{{', '.join(f'{name!r}: ...' for name in wanted)}}}, a key for each row."
            )
        keys = {name: check_keys("groups", groups[name], rows) for name in wanted}
        return None if ids is None else check_keys("ids", ids, rows), keys

    def _add_step(self, step: Step, object_to: Objection, read: bool) -> Snapshot | None:
        """Counts the batch on the host, where it can be refused, or else queues it on the device."""
        for tally in self.tallies.values():
            tally.check(step)
        batch, increment = step.batch, None
        if self.settings.tagging:
            self._read_spans(step, self.settings.tagging)
        if read or self.on_host:
            increment = self._count(step)
            if any(increment.faults):
                object_to(lambda: faults.explain(batch, self.rules, increment.faults))
            step.all_valid = not any(increment.faults)
        with Uninterrupted() if self.tallies else nullcontext():
            for tally in self.tallies.values():
                tally.add(step)
            if increment is None:
                self.store.enqueue(step.backend, step.batch, step.located)
            else:
                self.store.add(increment)
        if increment is None or not read:
            return None
        alone = self._new_tallies(self.settings.read_by_scores) if self.tallies else {}
        for tally in alone.values():
            tally.add(step)
        return Snapshot(
            *_without_skipped(*increment.sums()), False, {name: each.read() for name, each in alone.items()}
        )

    def _count(self, step: Step) -> Increment:
        batch, rules = step.batch, step.rules
        if step.located is not None:
            return Increment.listing(step.located, batch.weight, rules.slots)
        each = batch.target.numel() // step.rows
        if (
            self.on_host
            and each >= max(_FEW_POSITIONS, rules.slots)
            and any(t.reads_rows for t in self.tallies.values())
        ):
            rows = [host.count(step.backend, batch.narrow(0, row, 1), rules, False) for row in range(step.rows)]
            if all(row.slots is None for row in rows):
                step.row_tables = np.stack([row.values for row in rows])
                table = step.row_tables.sum(0)
                return Increment(None, table, table[1:FIRST_CELL].astype(np.int64).tolist())
        increment = host.count(
            step.backend, batch, rules, bool(self.tallies) and batch.target.numel() <= _FEW_POSITIONS
        )
        if self.tallies and increment.slots is not None:
            step.located = devices.send(torch.from_numpy(increment.slots), self.device)
        return increment

    def _read_spans(self, step: Step, tagging: spans.Tagging) -> None:
        """Turns a step of tokens into one of entities, whose slots are known."""
        batch = step.batch
        spans.check_rows(batch)
        tokens = Step(batch, self.rules, step.backend, self.on_host).slots
        compiled = step.backend.compiled("entities", tokens, tagging)
        if compiled is None:
            pieces = tokens.split(max(1, 4 * _FEW_POSITIONS // tokens.shape[1])) if self.on_host else [tokens]
            slots, errors = zip(*(spans.read(piece, tagging, step.rules) for piece in pieces), strict=True)
        found, step.span_errors = compiled or (torch.cat(slots), torch.cat(errors, 1))
        step.batch = Batch(
            found, found, None, None if batch.weight is None else batch.weight[:, :1].expand(found.shape)
        )
        step.located = found.view(-1)

    def _note_opening(self, batch: Batch) -> None:
        self.opening = [
            each[(slice(64), *[slice(8)] * (each.ndim - 1))].clone() for each in (batch.preds, batch.target)
        ]
        self.looks_one_hot = None if self.settings.tagging else inputs.looks_one_hot(batch, self.rules)
        able = self.rules.takes_plain_rows and self.store.array is not None and self.backend.shortcut is not None
        self._takes_plain_rows = able and all(tally.takes_plain_rows for tally in self.tallies.values())

    # To and from the host

    def absorb(self, snapshot: Snapshot) -> None:
        if self.tallies:
            parts = self.snapshot().merge(snapshot).parts
            self._absorbed = {name: part for name, part in parts.items() if name in self.tallies}
            for tally in self.tallies.values():
                tally.clear()
        if len(snapshot.slots):
            self.store.add(Increment(snapshot.slots, snapshot.sums))
        self.grouped |= snapshot.grouped

    def nothing(self) -> Snapshot:
        """What an empty batch adds."""
        parts = {name: tally.read() for name, tally in self._new_tallies(self.settings.read_by_scores).items()}
        return self.settings.empty.snapshot()._replace(parts=parts)

    def snapshot(self) -> Snapshot:
        if self._absorbed is None:
            parts = {name: tally.read() for name, tally in self.tallies.items()}
        else:
            parts = {name: part.merge(self.tallies[name].read()) for name, part in self._absorbed.items()}
        return Snapshot(*_without_skipped(*self.store.read()), self.grouped, parts)


def _without_skipped(slots: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    start = int(len(slots) > 0 and slots[0] == 0)
    return slots[start:], sums[start:]
