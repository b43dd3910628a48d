"""A metric's state: what it has counted so far, on its device, and the way of a batch into it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting import backends, devices, doubts, faults, inputs, spans
from torch_confmat._counting.backends import Backend, host, numpy_backend
from torch_confmat._counting.backends.host import Increment
from torch_confmat._counting.batch import Batch
from torch_confmat._counting.interrupts import Uninterrupted
from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._counting.stores import DenseStore, SparseStore
from torch_confmat._metrics.gathering import Gathered, form_of
from torch_confmat._metrics.settings import Settings
from torch_confmat._tallies.log import Log
from torch_confmat._tallies.rows import Columns, Request, Rows, slots, weights
from torch_confmat._tallies.snapshot import Snapshot
from torch_confmat._tallies.span_errors import span_errors

# Raises or warns about invalid values, given their kinds and a way to explain them.
Objection = Callable[[Iterable[str], Callable[[], str]], None]

_FEW_POSITIONS, _MOST_LISTED = 1 << 14, 1 << 18
_NOT_GATHERING = Gathered()


class State:
    def __init__(self, settings: Settings, device: torch.device, start: Snapshot | None = None) -> None:
        devices.check_device(device, settings.weighted, settings.tagging is not None)
        self.settings, self.rules, self.device, self.on_host = settings, settings.rules, device, devices.is_host(device)
        self.store = (SparseStore if settings.layout.sparse else DenseStore)(settings.counted_rules, device)
        self.log = Log(settings.request, device) if settings.request.kinds else None
        self._forget()
        if start is not None:
            self.absorb(start)

    def _forget(self) -> None:
        self.wide_rows = False  # whether a row has held several positions
        self.opening: list[Tensor] = []  # a corner of the first batch, which shows whether ranks count the same samples
        self.doubts: dict[str, Tensor] = {}
        self._takes_plain_rows = False
        self._gathered = _NOT_GATHERING

    def clear(self) -> None:
        self.store.clear()
        if self.log is not None:
            self.log.clear()
        self._forget()

    @cached_property
    def backend(self) -> Backend:
        return backends.choose(self.settings.backend, self.device, self.on_host)

    def _backend_for(self, batch: Batch) -> Backend:
        checks_each_score = self.rules.multiclass_probabilities and batch.has_class_axis
        return self.backend.for_probabilities(batch.preds) if checks_each_score else self.backend

    # From a batch

    def add_plain_rows(self, preds: Any, target: Any) -> bool:
        """The shortcut for a small, valid batch of scores on the CPU. For any other it does nothing."""
        rules, table = self.rules, self.store.array
        if not (self._takes_plain_rows and inputs.are_plain_rows(preds, target, rules)):
            return False
        job = rules.multiclass, preds.dtype
        if self.log is None:
            return self.backend.run(lambda loops: loops.accumulate_rows(preds, target, rules, table), job, 0)
        with Uninterrupted():
            valid = self.backend.run(lambda loops: loops.accumulate_rows(preds, target, rules, table), job, 0)
            if valid:
                self.log.add_plain_rows(preds, target, self.backend)
        return valid

    def add(self, batch: Batch, keys: Columns, object_to: Objection, read: bool) -> Snapshot | None:
        """With `read`, this waits for the device and gives what the batch added."""
        if not read and self._gather(batch, keys):
            return None
        self._empty_gathered()
        backend, added = self._backend_for(batch), None
        if read or self.log or not host.add_in_place(backend, batch, self.rules, self.store.array):
            added = self._add(self._rows(batch, keys, backend), batch, object_to, read)
        if not self.opening:
            self._note_opening(batch)
        if not (self.wide_rows or self.settings.tagging):
            self.wide_rows = batch.target.numel() > batch.target.shape[0] * self.rules.layout.matrices
        self._start_gathering(batch, keys)
        return added

    def _add(self, rows: Rows, batch: Batch, object_to: Objection, read: bool) -> Snapshot | None:
        """Check, count, refuse, commit. A device only queues the batch, so its faults come out when it is read."""
        if self.log is not None:
            self.log.check(rows)
        increment = self._count(rows) if read or self.on_host else None
        if increment is not None and any(increment.faults):
            object_to(faults.by_name(increment.faults), lambda: faults.explain(batch, self.rules, increment.faults))
        if self.log is None:
            self._commit(rows, increment)
        else:
            with Uninterrupted():
                self.log.add(rows)
                self._commit(rows, increment)
        return self.alone(rows, increment) if read else None

    def _rows(self, batch: Batch, keys: Columns, backend: Backend) -> Rows:
        request, tagging, count = self.settings.request, self.settings.tagging, batch.target.shape[0]
        if tagging is None:
            return Rows(request, count, keys, batch, backend)
        spans.check_rows(batch)
        tokens = slots(Rows(Request(self.rules), count, {}, batch, backend)).view(batch.target.shape)
        if backend.shortcut is None:
            found, errors = spans.read(tokens, tagging, request.rules)
        else:
            found, errors = backend.run(lambda loops: loops.entities(tokens, tagging, request.rules), spans, 0)
        columns = keys | {"slots": found.view(-1), span_errors.__name__: errors}
        if batch.weight is not None:
            columns["weights"] = batch.weight[:, :1].double().where(found >= FIRST_CELL, 0).view(-1)
        return Rows(request, count, columns, None, backend)

    def _count(self, rows: Rows) -> Increment:
        """On the host, apart from the state. What it finds out on the way stays with the rows."""
        batch, rules = rows.batch, rows.rules
        if batch is None:
            return Increment.listing(slots(rows), weights(rows), rules.slots)
        positions = batch.target.numel()
        by_row = self.on_host and rows.request.group_by and not rules.layout.sparse
        if by_row and positions // rows.count >= max(_FEW_POSITIONS, rules.slots):  # quicker than listing the slots
            each = (host.count(rows.backend, batch.narrow(0, row, 1), rules, False) for row in range(rows.count))
            tables = rows.columns["row_tables"] = np.stack([row.values for row in each])
            increment = Increment.of_table(tables.sum(0))
        else:
            increment = host.count(rows.backend, batch, rules, self.log is not None and positions <= _MOST_LISTED)
        if self.log is not None:
            if increment.slots is not None and self.on_host:
                rows.columns["slots"] = rows.by_position(torch.from_numpy(increment.slots.reshape(batch.target.shape)))
            rows.all_counted = batch.mask is None and rules.ignore_index is None and not any(increment.faults)
        return increment

    def _commit(self, rows: Rows, increment: Increment | None) -> None:
        if increment is not None:
            self.store.add(increment)
        elif isinstance(self.store, DenseStore) and "slots" not in rows.columns:
            batch = rows.source()
            for part in batch.split(self.log.at_once, rows.rules) if self.log else [batch]:
                rows.backend.exact.accumulate(part, rows.rules, self.store.table)
        else:
            self.store.enqueue(slots(rows).reshape(-1), weights(rows))

    def _note_opening(self, batch: Batch) -> None:
        both = batch.preds, batch.target
        self.opening = [each[(slice(64), *[slice(8)] * (each.ndim - 1))].clone() for each in both]
        self.doubts = {} if self.settings.tagging else doubts.about(batch, self.rules)
        able = self.rules.takes_plain_rows and self.store.array is not None and self.backend.shortcut is not None
        self._takes_plain_rows = able and (self.log is None or self.log.takes_plain_rows)

    # The shortcut for small batches with tallies: those like the last one wait, and take the general way as one

    def _start_gathering(self, batch: Batch, keys: Columns) -> None:
        """Copying a wide batch costs the CPU more than it saves. A CUDA graph would not replay the gathering."""
        log, size = self.log, batch.preds.numel()
        if log is None or self.settings.tagging or not (self.on_host or log.growing):
            return
        if size <= log.at_once // (8 if self.on_host else 2):
            room = min(log.room(), log.at_once * batch.target.shape[0] // size)
            self._gathered = Gathered(form_of(batch, keys), room, self.device)

    def _gather(self, batch: Batch, keys: Columns) -> bool:
        if self.log is None or self._gathered.form is None or self._gathered.form != form_of(batch, keys):
            return False
        if not self._gathered.fits(rows := batch.target.shape[0]):
            self._empty_gathered()
            self._start_gathering(batch, keys)
        if self.on_host:
            copy = numpy_backend.copy_if_surely_valid(batch, self.rules)
        else:
            self.log.refuse_graph_capture()
            copy = Batch(*(None if each is None else each.clone() for each in batch))  # type: ignore[arg-type]
        if copy is None or not self._gathered.fits(rows):
            return False
        self._gathered.add(copy, keys, rows)
        return True

    def _empty_gathered(self) -> None:
        if not self._gathered.batches:
            self._gathered = _NOT_GATHERING
            return
        batch, keys = self._gathered.as_one()
        with Uninterrupted():
            self._add(self._rows(batch, keys, self._backend_for(batch)), batch, lambda *_: None, False)
            self._gathered = _NOT_GATHERING

    # To and from the host

    def alone(self, rows: Rows | None = None, increment: Increment | None = None) -> Snapshot:
        """What one batch adds, with the parts that the scores read. With no batch, what an empty one adds."""
        added = self.settings.empty.snapshot() if increment is None else _snapshot(*increment.sums(), False, {})
        if not self.settings.read_by_scores:
            return added
        log = Log(replace(self.settings.request, kinds=self.settings.read_by_scores), self.device)
        if rows is not None:
            log.add(rows)
        return added._replace(parts=log.read())

    def absorb(self, snapshot: Snapshot) -> None:
        self._empty_gathered()
        if len(snapshot.slots):
            with Uninterrupted():
                if self.log is not None:
                    self.log.absorb(snapshot.parts)
                self.store.add(Increment(snapshot.slots, snapshot.sums))
        self.wide_rows |= snapshot.wide_rows

    def snapshot(self) -> Snapshot:
        self._empty_gathered()
        return _snapshot(*self.store.read(), self.wide_rows, {} if self.log is None else self.log.read())


def _snapshot(found: np.ndarray, sums: np.ndarray, wide_rows: bool, parts: Any) -> Snapshot:
    start = int(len(found) > 0 and found[0] == 0)  # what was skipped
    return Snapshot(found[start:], sums[start:], wide_rows, parts)
