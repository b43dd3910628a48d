"""All that a metric does with its counts: it checks a batch and adds it to the `Book`, and reads that over the ranks.

The torchmetrics `Metric` that is passed in says only how to sync.
"""

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from torch_confmat._common.layout import FAULT_NAMES, NAN_SCORE, NO_SCORE, faults_by_name
from torch_confmat._common.once import Once
from torch_confmat._count import fault_messages
from torch_confmat._inputs import sentences
from torch_confmat._inputs.batch import Batch
from torch_confmat._inputs.ids import key_columns
from torch_confmat._inputs.misreadings import MISREADINGS, Misreadings
from torch_confmat._metric import refusals, scoring
from torch_confmat._metric.book import Book
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.scoring import Total
from torch_confmat._metric.state import Plan, State
from torch_confmat._metric.sync import Ranks, RankStatus, own_share
from torch_confmat._steps import tracing
from torch_confmat._steps.free_ids import free_ids
from torch_confmat._steps.link import Link
from torch_confmat._steps.step import NO_STEP, DataParallel, Pass, Step
from torch_confmat._tallies.row_facts import Columns, Rows
from torch_confmat._tallies.snapshot import Share

SYNCED = "The metric is synced, and what it counts now would be lost. Call unsync first."
# Mixed precision skips a training step whose scores have overflowed, and trains on.
_OVERFLOWS = frozenset(FAULT_NAMES[slot - 1] for slot in (NAN_SCORE, NO_SCORE))

CountedBatch = tuple[State, Rows | None]  # which together score one batch by itself


class Counter:
    def __init__(self, book: Book, misreadings: Misreadings, link: Link | None = None) -> None:
        self.book, self.misreadings, self.link = book, misreadings, link or Link(book)

    # Feeding

    def feed(
        self,
        metric: Metric,
        alone: bool,
        preds: Any,
        target: Any,
        mask: Any = None,
        weight: Any = None,
        ids: Any = None,
        groups: Any = None,
    ) -> CountedBatch:
        """Checks and counts a batch. With `alone`, what it gives can score this batch by itself."""
        step = self.link.step_of_batch()
        loader = self.book.to_feed(step)
        state, rows = loader.state, None
        plan, batch, keys = self.checked(state, alone, preds, target, mask, weight, ids, groups)
        if plan.rows:
            if step.pass_ is not None and state.settings.needs_ids:
                self._settle_ids(step, loader, target, keys)
            if not self.misreadings.over:
                self.misreadings.add(batch, state.rules, state.on_host, step.pass_)
            if step.pass_ is None:
                rows = state.add(plan, batch, keys, self.refuse)
            else:
                state, rows = self._add_in_a_pass(metric, step, loader, plan, batch, keys, alone)
        loader.updates += 1
        if self.link.ears:
            self._tell_ears(preds, target, mask=mask, weight=weight, ids=ids, groups=groups)
        return state, rows

    def _tell_ears(self, *batch: Any, **more: Any) -> None:
        for ear in self.link.ears:
            ear(*batch, **more)

    def _settle_ids(self, step: Step, loader: LoaderCount, target: Any, keys: Columns) -> None:
        """Gives rows that have no ids their indices in the loader's dataset."""
        are_free = "ids" not in keys
        if loader.updates and loader.has_free_ids not in (None, are_free):
            raise ValueError(refusals.IDS_FOR_SOME)
        if are_free:
            assert self.link.tracker is not None
            if any(each.updates for each in self.book.latest.loaders.values() if each is not loader):
                raise ValueError(refusals.no_free_ids("several loaders feed this metric, and their indices would mix"))
            found = free_ids(step, self.link.tracker.batch, target)
            if found.ids is None:
                raise ValueError(refusals.no_free_ids(found.why_none))
            keys["ids"] = found.ids
            if found.hold is not None:
                self.misreadings.reordered = ~found.hold | self.misreadings.reordered
        loader.has_free_ids = are_free

    def checked(
        self, state: State, alone: bool, preds: Any, target: Any, mask: Any, weight: Any, ids: Any, groups: Any
    ) -> tuple[Plan, Batch, Columns]:
        """The plan for a batch, the batch as tensors, and its ids and keys."""
        settings = state.settings
        if settings.task == "entities" and sentences.are_ragged(target):
            preds, target, mask = sentences.padded(preds, target, mask, settings.rules.classes, state.device)
        plan, batch = state.plans.find(preds, target, mask, weight, alone, state.plan)
        if ids is not None or groups is not None or settings.integers_are_ambiguous:
            refusals.check_arguments(settings, preds, target, ids, groups)
        keyed = state.tallies is not None and plan.rows
        return plan, batch, key_columns(ids, groups, settings.group_by, plan.rows) if keyed else {}

    def _add_in_a_pass(
        self, metric: Metric, step: Step, loader: LoaderCount, plan: Plan, batch: Batch, keys: Columns, alone: bool
    ) -> CountedBatch:
        """Adds a batch without the rows that may be the sampler's repeats."""
        state, trace = loader.state, loader.trace
        if trace.rows == 0 or batch.weight is not None:
            refusals.check_run(metric, step, batch)
            self._warn_of_loaders(metric, step)
        suspects = trace.add(step, batch.target)
        try:
            if not (suspects and state.settings.drop_padding):
                return state, state.add(plan, batch, keys, self.refuse)
            scratch, rows = state, None
            if alone:  # the batch's own scores are of all its rows
                scratch = State(state.settings, state.device)
                rows = scratch.add(scratch.plan(batch, True), batch, keys, self.refuse)
            loader.add_holding_back(batch, keys, functools.partial(self.refuse, pass_=step.pass_), suspects)
            return scratch, rows
        except (TypeError, ValueError):
            trace.withdraw()
            raise

    def _warn_of_loaders(self, metric: Metric, step: Step) -> None:
        if metric.sync_on_compute and self.book.settings.drop_padding:
            for doubt in refusals.doubts_of_loaders(step):
                self.link.warn_once(self.in_callers_terms(doubt))

    def to_merge_into(self, step: Step | None = None) -> LoaderCount:
        """The count that takes rows now, or at this step."""
        return self.book.to_feed(step or self.link.step_of_batch())

    # Invalid values

    @staticmethod
    def in_callers_terms(message: str) -> str:
        """The messages advise the arguments of our own metrics."""
        return message

    def _refuse_misreading(self, index: int | None) -> None:
        if index is not None:
            raise ValueError(self.in_callers_terms(MISREADINGS[index]))

    def refuse(self, batch: Batch, found: Sequence[int], pass_: Pass | None = None) -> None:
        """For a batch on the CPU, before it is added. `pass_` is given for a row that was held back."""
        explain = functools.partial(fault_messages.explain, batch, self.book.settings.rules, found)
        count = self.book.latest
        self._object(faults_by_name(found), explain, pass_ or count.pass_, count.once)

    def object_to_tallied(self, invalid: dict[str, int], reading: Reading) -> None:
        """For values that a device, or another rank, has left out."""
        if invalid and reading.once is not None:
            explain = functools.partial(fault_messages.explain_tallied, invalid, self.book.settings.rules)
            self._object(invalid, explain, reading.pass_, reading.once)

    def _object(self, kinds: Iterable[str], explain: Callable[[], str], pass_: Pass | None, once: Once) -> None:
        """Raises or warns. The message is costly, and only made if it will be shown."""
        in_training = pass_ is not None and pass_.stage == "train"
        if self.book.settings.on_invalid != "warn" and not (in_training and _OVERFLOWS.issuperset(kinds)):
            raise ValueError(self.in_callers_terms(explain()))
        once.warn(lambda: f"{self.in_callers_terms(explain())} Invalid positions are left out.", topic="invalid")

    def raise_waiting_faults(self) -> None:
        """Raises what this rank's device has seen. This waits for the device, but not for other ranks."""
        self._refuse_misreading(self.misreadings.found(self.book.settings.rules))
        count = self.book.latest
        for index, loader in count.loaders.items():
            if not loader.state.on_host:
                self.object_to_tallied(faults_by_name(loader.state.faults()), self.book.peek(count, index))

    # Reading

    def read(self, metric: Metric, step: Step, loader: int | None, whole: bool) -> tuple[Reading, Total]:
        """The count that a call goes to, and its total over the ranks. `whole` asks for more than the scores need."""
        reading, ranks = self.read_own_part(metric, step, loader, whole)
        if ranks is None:
            total = scoring.total_of(reading.state, self.book.settings, whole)
        else:
            total = self.total_over(ranks, reading)
        self.object_to_tallied(total.invalid, reading)
        return reading, total

    def read_own_part(
        self, metric: Metric, step: Step, loader: int | None, whole: bool = True
    ) -> tuple[Reading, Ranks | None]:
        """This rank's rows, and the ranks to add them up with, if there are any."""
        if metric.sync_on_compute and self.has_other_ranks(metric, step):
            ranks = self.ranks(metric, step)
            return self.agree(metric, ranks, step, loader, whole), ranks
        self._refuse_misreading(self.misreadings.found(self.book.settings.rules))
        reading = self.book.read(step, loader)
        if reading.pass_ is not None:
            self._after_read_of_a_pass(metric, step, reading, reading.doubt)
        return reading, None

    def agree(self, metric: Metric, ranks: Ranks, step: Step, loader: int | None, whole: bool) -> Reading:
        """Settles with the other ranks which count to read and how much of it to send. Gives this rank's part."""
        own = self.book.peek(self.book.current(step), loader)
        status = self.status(step, own, whole)
        agreed = ranks.agree(status, own)
        self._refuse_misreading(agreed.misreading)
        reading = self.book.read_part(step, loader, agreed.recency, status.recency)
        if reading.loaders == own.loaders:  # whose sums are at hand already
            reading = reading._replace(state=own.state)
        if reading.pass_ is not None:
            self._after_read_of_a_pass(metric, step, reading, agreed.doubt)
        return reading

    def status(self, step: Step, own: Reading, whole: bool) -> RankStatus:
        book, latest = self.book, self.link.latest
        return RankStatus(
            book.recency(step, latest.run if latest else None),
            whole or book.settings.scores_need_cells,
            self.misreadings.found(book.settings.rules),
            own.doubt,
            sum(count.updates > 0 for count in book) > 1,
        )

    def total_over(self, ranks: Ranks, reading: Reading) -> Total:
        """Adds up only the class sums, unless a rank has asked for the cells."""
        if ranks.need_cells:
            return scoring.total_of_snapshot(ranks.add_snapshots(reading.state), reading.state, self.book.settings)
        return scoring.total_of_sums(ranks.add_class_sums(reading.state), self.book.settings, {})

    def _after_read_of_a_pass(self, metric: Metric, step: Step, reading: Reading, doubt: int) -> None:
        latest = self.link.latest
        if latest is not None and step.phase != "in a step" and (given := latest.slips.batch_scores.get(id(self.book))):
            given.pass_was_read |= given.pass_ is reading.pass_
        if doubt and self.book.settings.drop_padding:
            of_all_ranks = metric.sync_on_compute or any(each.trace.was_gathered() for each in reading.loaders)
            if of_all_ranks:
                self.link.warn_once(self.in_callers_terms(tracing.untraced(doubt)), topic="untraced")

    def peek(self) -> Reading:
        """What a read of this rank alone would give, with no change to the count and no warning."""
        return self.book.peek(self.book.current(self.link.step()))._replace(once=None)

    def to_save(self) -> Reading:
        """A `state_dict` holds one count. If the metric serves several stages, a resumed fit needs the training's."""
        book, step = self.book, self.link.step()
        training = (each for each in book if each.stage == "train" and each.pass_ and each.pass_.run is step.run)
        return book.peek(next((each for each in training if each.updates), book.current(step)))

    @staticmethod
    def warn_of_nothing(reading: Reading, otherwise: str) -> None:
        if reading.once is not None:
            pass_ = reading.pass_ if reading.was_reset else None
            warnings.warn(refusals.read_after_reset(pass_.stage) if pass_ else otherwise, stacklevel=5)

    # Forgetting

    def reset(self) -> None:
        self.book.reset(self.link.step())
        self.misreadings.end_pass()
        self.link.has_looked = False

    # Which ranks it syncs with: those that the user names, or else the Trainer's, or else all

    def _data_parallel(self, metric: Metric, step: Step) -> DataParallel | None:
        """The ranks of the Trainer that is running, or that fed the metric last, unless the user says how to sync."""
        if metric.process_group is not None or metric.dist_sync_fn is not None:
            return None
        if step is not NO_STEP and self.link.tracker is not None:
            return (step.pass_ and step.pass_.ranks) or self.link.tracker.ranks()
        pass_ = self.book.latest.pass_
        return None if pass_ is None else pass_.ranks

    def has_other_ranks(self, metric: Metric, step: Step) -> bool:
        if not metric.distributed_available_fn():
            return False
        ranks = self._data_parallel(metric, step)
        return ranks is None or ranks.size > 1

    def _group(self, metric: Metric, step: Step) -> Any:
        return ranks.group if (ranks := self._data_parallel(metric, step)) else metric.process_group

    def ranks(self, metric: Metric, step: Step, gather: Callable[..., Any] | None = None, group: Any = None) -> Ranks:
        book = self.book
        return Ranks(group or self._group(metric, step), gather or metric.dist_sync_fn, book.settings, book.device)

    def ranks_of_a_step(self, metric: Metric) -> Ranks | None:
        """The ranks that one batch's scores are synced over, if any are."""
        if not metric.dist_sync_on_step or not self.has_other_ranks(metric, step := self.link.step()):
            return None
        ranks = self.ranks(metric, step)
        ranks.agree(RankStatus(), None)
        return ranks

    def share(self, metric: Metric) -> Share:
        """Whose counts these are, for a checkpoint."""
        if metric.sync_on_compute and metric.distributed_available_fn():
            step = self.link.step_of_reading()
            return own_share(self._group(metric, step)) if self.has_other_ranks(metric, step) else Share()
        return Share()


class Frozen(Counter):
    """Takes a counter's place for a while, as between `sync` and `unsync`. Every read gives the same rows."""

    def __init__(self, counter: Counter, reading: Reading, ranks: Ranks | None = None) -> None:
        """With `ranks`, those are the rows of all of them."""
        super().__init__(counter.book, counter.misreadings, counter.link)
        if ranks is not None:
            state = State(counter.book.settings, counter.book.device, ranks.add_snapshots(reading.state))
            reading = reading._replace(state=state)
        self.reading, self.in_callers_terms = reading, counter.in_callers_terms  # type: ignore[method-assign]

    def feed(self, *batch: Any, **more: Any) -> CountedBatch:
        raise TorchMetricsUserError(SYNCED)

    def to_merge_into(self, step: Step | None = None) -> LoaderCount:
        raise TorchMetricsUserError(SYNCED)

    def read(self, metric: Metric, step: Step, loader: int | None, whole: bool) -> tuple[Reading, Total]:
        total = scoring.total_of(self.reading.state, self.book.settings, whole)
        self.object_to_tallied(total.invalid, self.reading)
        return self.reading, total

    def peek(self) -> Reading:
        return self.reading._replace(once=None)

    def to_save(self) -> Reading:
        return self.reading

    def share(self, metric: Metric) -> Share:
        return Share()
