"""A metric's state: what it has counted so far, on its device, and the two routes of a batch into it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common import devices
from torch_confmat._common.interrupts import PartlyCounted
from torch_confmat._common.layout import FIRST_CELL, SKIPPED, Layout, coalesce
from torch_confmat._count import choose_backend, class_sums, numpy_loops
from torch_confmat._count.plain_torch import Count, Job, Refuse
from torch_confmat._count.stores import DenseStore, SparseStore, occupied_in
from torch_confmat._inputs import tags
from torch_confmat._inputs.batch import Batch
from torch_confmat._inputs.plans import Plans
from torch_confmat._inputs.tags import Tagging
from torch_confmat._metric.first_rows import FirstRows
from torch_confmat._metric.settings import Settings
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_buffer import RowBuffer
from torch_confmat._tallies.row_facts import Columns, Rows, as_array, slots, weights
from torch_confmat._tallies.small_batches import SmallBatches, form_of
from torch_confmat._tallies.snapshot import Snapshot
from torch_confmat._tallies.span_errors import span_errors

_SMALL_TABLE = 1 << 14


class Plan(NamedTuple):
    """How batches of one form are counted."""

    rows: int
    counter: Count
    job: Job
    direct: bool  # whether counting straight into the table is all there is to do
    sets_aside: bool  # whether such batches are copied aside, to take their route as one
    apart: bool  # whether it is first counted into a table of its own
    wide_rows: bool


class ClassSums(NamedTuple):
    """On the host, in float64: the number of each fault, and each class's hits, false alarms and misses."""

    faults: np.ndarray
    sums: np.ndarray

    @classmethod
    def of_cells(cls, found: np.ndarray, amounts: np.ndarray, layout: Layout) -> "ClassSums":
        first = found.searchsorted(FIRST_CELL)
        faults = np.bincount(found[:first], amounts[:first], FIRST_CELL)[1:]
        return cls(faults.astype(np.float64), class_sums.of_cells(found, amounts, layout))


class State:
    def __init__(self, settings: Settings, device: torch.device, start: Snapshot | None = None) -> None:
        """`device` is the metric's. Where that cannot count, the state lies on the host."""
        self.settings, self.rules = settings, settings.rules
        self.device = devices.counting_device(device, settings.weighted)
        self.backend = choose_backend.choose(settings.backend, self.device)
        self.on_host = self.backend.on_host
        self.plans: Plans[Plan] = Plans(self.rules, self.device, device)
        self.store = (SparseStore if settings.layout.sparse else DenseStore)(settings.counted_rules, self.device)
        self.tallies = RowBuffer(settings.request, self.device, self.backend) if settings.request.kinds else None
        # A replayed CUDA graph runs no Python. It can only tell in a tensor that its rows held several positions.
        self._replayed_wide_rows = None if self.on_host else devices.zeros(1, False, self.device)
        self._graph_has_wide_rows = False
        self._forget()
        if start is not None:
            self.absorb(start)

    @classmethod
    def total_of(cls, states: Sequence["State"], settings: Settings, device: torch.device) -> "State":
        total = cls(settings, device)
        for each in states:
            total.absorb(each.snapshot())
            total.first_rows.corners += each.first_rows.corners
        return total

    def _forget(self) -> None:
        self._wide_rows = False
        self.first_rows = FirstRows()
        self._small_batches = SmallBatches(self.device)
        self._writing = False  # it stays True if a write of several steps is interrupted
        self._torn = False

    def clear(self) -> None:
        self.store.clear()
        if self.tallies is not None:
            self.tallies.clear()
        if self._graph_has_wide_rows and self._replayed_wide_rows is not None:
            self._replayed_wide_rows.zero_()
        self._forget()

    @property
    def wide_rows(self) -> bool:
        """Whether a row has held several positions."""
        return self._wide_rows or (self._graph_has_wide_rows and bool(self._replayed_wide_rows))

    # From a batch

    def plan(self, batch: Batch, alone: bool) -> Plan:
        """Works out how to count batches of this form. With `alone`, each must also be scored by itself."""
        rules, backend, tallies, positions = self.rules, self.backend, self.tallies, batch.target.numel()
        if not positions:
            return Plan(0, lambda *_: {}, Job(), True, False, False, False)
        backend.check_device(self.device)
        rows, entities = len(batch.target), self.settings.tagging is not None
        if entities:
            tags.check_rows(batch)
        table = self.store.table is not None and not entities
        by_row = table and bool(self.settings.group_by)
        by_row &= positions // rows >= max(backend.fewest_for_a_table, rules.slots)
        small = rules.slots <= max(positions, 0 if self.on_host else _SMALL_TABLE)
        apart = table and alone and (small or not rules.multiclass)
        facts = tallies.facts_of_scores() if tallies and batch.has_class_axis and not self.on_host else frozenset()
        all_count = self.on_host and batch.mask is None and rules.ignore_index is None
        for_tallies = positions <= backend.most_listed and any(
            kind.reads_slots or not all_count for kind in self.settings.request.kinds
        )
        listed = bool(facts) or not table or (not by_row and (for_tallies or (alone and not apart)))
        job = Job(table, listed, by_row, facts, self.settings.request.top_k)
        wide_rows = not entities and positions > rows * rules.layout.matrices
        direct = table and tallies is None and not alone
        # Copying a wide batch costs the CPU more than it saves. A CUDA graph would not replay the copying.
        sets_aside = tallies is not None and not (alone or entities) and (self.on_host or bool(tallies.growing))
        sets_aside &= batch.preds.numel() <= backend.at_once // (8 if self.on_host else 2)
        return Plan(rows, backend.prepare(batch, rules, job), job, direct, sets_aside, apart, wide_rows)

    def add(self, plan: Plan, batch: Batch, keys: Columns, refuse: Refuse) -> Rows | None:
        """Counts a batch.

        The CPU calls `refuse` before it adds anything. A device tallies its faults, for `compute` to report.
        """
        rows = None
        if plan.direct:
            plan.counter(batch, self.store.table, refuse)
        elif not (plan.sets_aside and self._set_aside(batch, keys)):
            self._count_small_batches()
            self._small_batches.form = None  # this batch takes some of its room
            rows = self._add_with_tallies(plan, batch, keys, refuse)
            if plan.sets_aside:
                self._start_setting_aside(batch, keys)
        if not self.first_rows.complete:
            self.first_rows.add(batch)
        if plan.wide_rows:
            self._note_wide_rows()
        return rows

    def _note_wide_rows(self) -> None:
        self._wide_rows = True
        if self._replayed_wide_rows is not None and devices.is_capturing(self.device):
            self._replayed_wide_rows.fill_(1)
            self._graph_has_wide_rows = True

    def _add_with_tallies(self, plan: Plan, batch: Batch, keys: Columns, refuse: Refuse) -> Rows:
        """Counts a batch and keeps its slots, for the tallies, the sparse store or the batch's own scores."""
        rows = Rows(self.settings.request, plan.rows, dict(keys), batch, self.backend)
        if self.tallies is not None:
            self.tallies.check(rows)
        self._torn |= self._writing
        self._writing = True
        try:
            self._add_to_store(plan, rows, batch, refuse)
        except BaseException as error:
            # The counts take a batch in one step. After an error they lack it, as the tallies do.
            self._writing = self.tallies is not None and not isinstance(error, Exception)
            raise
        if self.tallies is not None:
            self.tallies.add(rows)
        self._writing = False
        return rows

    def _add_to_store(self, plan: Plan, rows: Rows, batch: Batch, refuse: Refuse) -> None:
        rules, job, tagging = self.rules, plan.job, self.settings.tagging
        table: Any = self.store.table if job.table else None
        if job.by_row:
            own = devices.zeros(plan.rows * rules.slots, rules.weighted, self.device).view(plan.rows, -1)
            found = plan.counter(batch, own, refuse)
            rows.columns |= {"row_tables": own, "table": own.sum(0)}
            table += rows.columns["table"]
        elif plan.apart and self.on_host:  # where NumPy makes and adds a small table in half of torch's time
            counts = np.zeros(rules.slots, rules.dtype)
            own = rows.columns["table"] = torch.from_numpy(counts)
            found = plan.counter(batch, own, refuse)
            table.numpy()[:] += counts
        elif plan.apart:
            own = rows.columns["table"] = torch.zeros_like(table)
            found = plan.counter(batch, own, refuse)
            table += own
        else:
            found = plan.counter(batch, table, refuse)
        valid = not found.pop("faults", False) and self.on_host
        if tagging is not None:
            rows.columns |= self._entities(found["slots"].view(batch.target.shape), tagging, batch.weight)
            rows.batch = None
        else:
            rows.all_counted = valid and batch.mask is None and rules.ignore_index is None
            if "slots" in found and not rules.multiclass:
                found["slots"] = rows.by_position(found["slots"].view(batch.target.shape))
            rows.columns |= found
        if table is None:
            self.store.add_slots(slots(rows), weights(rows))

    def _entities(self, tokens: Tensor, tagging: Tagging, weight: Tensor | None) -> Columns:
        found, errors = self.backend.read_entities(tokens, tagging, self.settings.counted_rules)
        columns = {"slots": found.view(-1), span_errors.__name__: errors}
        if weight is not None:
            columns["weights"] = weight[:, :1].double().where(found >= FIRST_CELL, 0).view(-1)
        return columns

    # Small batches with tallies are copied aside, and take their route as one

    def _start_setting_aside(self, batch: Batch, keys: Columns) -> None:
        assert self.tallies is not None
        room = self.backend.at_once * len(batch.target) // batch.preds.numel()
        self._small_batches.start(form_of(batch, keys), min(self.tallies.room(), room))

    def _set_aside(self, batch: Batch, keys: Columns) -> bool:
        if self.tallies is None or self._small_batches.form != form_of(batch, keys):
            return False
        if not self._small_batches.fits(rows := batch.target.shape[0]):
            self._count_small_batches()
            self._start_setting_aside(batch, keys)
        if self.on_host:
            copy = numpy_loops.copy_if_surely_valid(batch, self.rules)
        else:
            self.tallies.refuse_graph_capture()
            copy = Batch(*(None if each is None else each.clone() for each in batch))  # type: ignore[arg-type]
        if copy is None or not self._small_batches.fits(rows):
            return False
        self._small_batches.add(copy, keys, rows)
        return True

    def _count_small_batches(self) -> None:
        if not self._small_batches.batches:
            return
        torn, self._torn = self._torn, True  # while its batches are in neither place, or in both
        if self._small_batches.batches:  # still: a signal handler may have read the metric just now
            batch, keys = self._small_batches.as_one()
            self._add_with_tallies(self.plans.of_checked(batch, False, self.plan), batch, keys, lambda *_: None)
        self._small_batches.batches, self._torn = [], torn

    # Of one batch alone

    def table_of(self, rows: Rows) -> Tensor | np.ndarray | None:
        """Gives one batch's own table, if it was counted in one."""
        table = rows.columns.get("table")
        return table.numpy() if self.on_host and table is not None else table

    def sums_of(self, rows: Rows) -> Tensor | np.ndarray:
        """Gives one batch's class sums, on the device."""
        layout = self.settings.layout
        if self.on_host and "table" in rows.columns and not self.rules.weighted:
            return class_sums.of_table(rows.columns["table"].numpy(), layout)
        if self.on_host:
            return class_sums.of_cells(*self._cells_of(rows), layout)
        if "table" in rows.columns:
            return class_sums.of_table(rows.columns["table"], layout)
        return class_sums.of_slots(slots(rows), weights(rows), layout)

    @staticmethod
    def _cells_of(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        if "table" in rows.columns:
            return occupied_in(rows.columns["table"])
        return coalesce(as_array(slots(rows)), as_array(weights(rows)))

    def snapshot_of(self, rows: Rows | None) -> Snapshot:
        """Gives one batch's cells, with the tallies that the scores read. This waits for the device."""
        added = self.settings.empty.snapshot() if rows is None else _snapshot(*self._cells_of(rows), False, {})
        if not self.settings.read_by_scores:
            return added
        request = replace(self.settings.request, kinds=self.settings.read_by_scores)
        tallies = RowBuffer(request, self.device, self.backend)
        if rows is not None:
            tallies.add(rows)
        return added._replace(parts=tallies.read())

    # Of all batches

    def absorb(self, snapshot: Snapshot) -> None:
        """Adds what was counted elsewhere: by another metric, other ranks or an earlier run."""
        self._settle()
        self._small_batches.form = None  # it no longer knows how much room there is
        if len(snapshot.slots):
            self._writing = True
            if self.tallies is not None:
                self.tallies.absorb(snapshot.parts)
            self.store.add_sums(snapshot.slots, snapshot.sums)
            self._writing = False
        self._wide_rows |= snapshot.wide_rows

    def snapshot(self) -> Snapshot:
        """Copies the occupied cells and every tally to the host."""
        self._settle()
        return _snapshot(*self.store.read(), self.wide_rows, {} if self.tallies is None else self.tallies.read())

    def class_sums(self) -> ClassSums:
        """Gives the class sums and the faults, which is all that the default scores need."""
        self._settle()
        table, layout = self.store.table, self.settings.layout
        if table is None or self.on_host:  # where finding the few occupied cells is quicker than summing all
            return ClassSums.of_cells(*self.store.read(), layout)
        sums = class_sums.of_table(table, layout)
        both = torch.cat([table[1:FIRST_CELL], sums.view(-1)]).cpu().double().numpy()
        return ClassSums(both[: FIRST_CELL - 1], both[FIRST_CELL - 1 :].reshape(sums.shape))

    def faults(self) -> np.ndarray:
        self._settle()
        return self.store.faults()

    def scores_on_device(self) -> Rows | None:
        """Every score that the curves hold, unless some have gone to the host."""
        self._settle()
        return None if self.tallies is None else self.tallies.still_on_device(Curves)

    def _settle(self) -> None:
        """Counts the batches that were set aside. Raises if an update was interrupted halfway."""
        if self._writing or self._torn:
            raise PartlyCounted(
                "An update was interrupted while it wrote to the metric, by Ctrl-C, a signal or an error, so a batch "
                "may be only partly counted. Outside a signal handler, call reset() and count again."
            )
        self._count_small_batches()


def _snapshot(found: np.ndarray, sums: np.ndarray, wide_rows: bool, parts: Any) -> Snapshot:
    start = int(len(found) > 0 and found[0] == SKIPPED)
    return Snapshot(found[start:], sums[start:], wide_rows, parts)
