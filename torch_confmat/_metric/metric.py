"""The one class behind all the metrics: the way from `update` to `compute`, and its life as a `Metric`."""

import contextlib
import copy
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, cast, overload

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from typing_extensions import Self, TypeVar

from torch_confmat._common.layout import FAULT_NAMES, NAN_SCORE, NO_SCORE, faults_by_name
from torch_confmat._common.torch_internals import eager
from torch_confmat._count import fault_messages
from torch_confmat._inputs.batch import Batch
from torch_confmat._inputs.first_batches import MISREADINGS, FirstBatches
from torch_confmat._inputs.ids import key_columns
from torch_confmat._metric import checkpoint, options, refusals, scoring, state_format, subclasses, which_ranks
from torch_confmat._metric.book import Book, StageCount
from torch_confmat._metric.checkpoint import SharedByCopies
from torch_confmat._metric.keys import KeyViews
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.own_states import OwnStates
from torch_confmat._metric.presenting import presented
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.registered_states import MARKER, Defaults
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State
from torch_confmat._metric.sync import Offer, Ranks, UnpickledGroup
from torch_confmat._migrations import pickles
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._scores.arguments import NO_DATA, ScoreRef, Scores
from torch_confmat._steps import logging_slips, tracing
from torch_confmat._steps.batch_scores import BatchScores
from torch_confmat._steps.step import NO_STEP, Step
from torch_confmat._steps.tracker import Link
from torch_confmat._tallies.row_facts import Columns, Rows
from torch_confmat._tallies.snapshot import STATE_KEYS, Share

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    # The type of `scores` tells a type checker whether `compute` gives one tensor or a dict.
    ScoresType = TypeVar("ScoresType", bound=Scores, covariant=True, default=tuple[str, ...])

    class _ByScores(Generic[ScoresType]): ...

else:  # LightningCLI reads the annotations, and would take a type variable's default for its only type
    ScoresType = Scores

    class _ByScores:
        def __class_getitem__(cls, scores: object) -> type:
            return cls


_Several = list[Any] | tuple[Any, ...] | Mapping[str, Any]
# Mixed precision skips a training step whose scores have overflowed, and trains on.
_OVERFLOWS = frozenset(FAULT_NAMES[slot - 1] for slot in (NAN_SCORE, NO_SCORE))
_SYNCED = "The metric is synced, and what it counts now would be lost. Call unsync first."
# Attributes that a copy or a pickle makes anew.
_MADE_ANEW = ("_book", "_link", "_first_batches", "_own", "_keys", "_fixed", "_for_views", "_batch_alone", "_unsynced")


class BaseConfusionMetrics(Metric, _ByScores[ScoresType]):
    __jit_unused_properties__: ClassVar[list[str]] = [
        *Metric.__jit_unused_properties__,
        "update_count",
        "update_called",
        "_needs_cells",
    ]
    is_differentiable = False
    full_state_update = False
    if TYPE_CHECKING:
        _settings: Settings
        _book: Book  # all that is counted
        _link: Link  # to the Trainer, which says where the run is
        _first_batches: FirstBatches
        _own: OwnStates | None  # a subclass's states
        _keys: KeyViews | None
        _fixed: Reading | None  # what every read gives for now: while synced, or within a subclass's `compute`
        _for_views: tuple[Step, Any] | None  # the scores that the keys share, and when they were worked out
        _batch_alone: tuple[State, bool] | None  # see `subclasses.forward`
        _unsynced: contextlib.ExitStack | None
        _is_subclassed: bool
        _defaults: Defaults
        num_classes: int
        class_names: tuple[str, ...] | None
        threshold: Any

    def __init__(self, task: str, arguments: Mapping[str, Any]) -> None:
        """`arguments` are the `locals()` of a public constructor."""
        settings, kwargs = options.split(task, arguments)
        super().__init__(**kwargs)
        super().add_state(MARKER, torch.tensor(float("nan"), device="cpu"))
        self._start(Book(settings, torch.empty(0, device=self._device).device), first_pass_is_over=False)

    def _start(self, book: Book, first_pass_is_over: bool) -> None:
        """Sets up a new metric or a copy."""
        self.__dict__.update(dict.fromkeys(_MADE_ANEW), _settings=book.settings, _book=book, _link=Link())
        self._defaults = Defaults(self._defaults)
        self._first_batches = FirstBatches(over=first_pass_is_over or book.settings.tagging is not None)
        subclasses.wrap(self)
        step = self._link.look()
        book.keeps_sanity_check = step.pass_ is not None and step.pass_.stage == "sanity"

    # Counting

    @eager
    def update(
        self, preds: Any, target: Any, *, mask: Any = None, weight: Any = None, ids: Any = None, groups: Any = None
    ) -> None:
        """Counts a batch. A batch that is refused changes nothing. On an accelerator this does not wait for the device.

        Args:
            preds: Scores, or labels: integers, or names if the metric has `class_names`.
            target: The actual labels.
            mask: Bool, one per row or per position. False is left out.
            weight: One per row or per position. Needs `weighted=True`.
            ids: An integer or a string for each row. For `keep_mistakes`, `keep_samples` and `group_by="sample"`.
            groups: A key for each row, or a mapping from each grouping to such keys. Needs `group_by`.
        """
        if self._batch_alone is None or self._batch_alone[1]:
            self._count(False, preds, target, mask=mask, weight=weight, ids=ids, groups=groups)
        if self._batch_alone is not None:
            self._count_apart(self._batch_alone[0], preds, target, mask=mask, weight=weight, ids=ids, groups=groups)

    @torch.jit.unused
    @eager
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Counts a batch as `update` does, and returns the scores of this batch alone, as it was passed.

        On an accelerator it does not wait for the device, if the scores are accuracy and ratios of a class's counts.
        """
        if self._is_subclassed:
            scores = subclasses.forward(self, args, kwargs)
        else:
            scores = self._scores_of_batch(*self._count(True, *args, **kwargs))
        self.__dict__["_forward_cache"] = scores  # `Module.__setattr__` takes a tenth of a small update
        if self._link.tracker is not None:
            self._note_batch_scores(self._link.step(), scores)
        return scores

    def _count(
        self,
        alone: bool,
        preds: Any,
        target: Any,
        *,
        mask: Any = None,
        weight: Any = None,
        ids: Any = None,
        groups: Any = None,
    ) -> tuple[State, Rows | None]:
        """Checks and counts a batch. With `alone`, it gives the rows that score this batch by itself."""
        step, count, loader = self._to_feed()
        state, rows = loader.state, None
        plan, batch, keys = self._checked(state, alone, preds, target, mask, weight, ids, groups)
        if plan.rows:
            if not self._first_batches.over:
                self._first_batches.add(batch, state.rules, state.on_host)
            if step.pass_ is None:
                rows = state.add(plan, batch, keys, self._refuse)
            else:
                state, rows = self._add_in_a_pass(step, loader, plan, batch, keys, alone)
        count.updates += 1
        return state, rows

    def _to_feed(self) -> tuple[Step, StageCount, LoaderCount]:
        if self._is_synced:
            raise TorchMetricsUserError(_SYNCED)
        step, book = self._link.step_of_batch(), self._book
        if self._for_views is not None:
            self._for_views = None
        count = book.latest
        if count.pass_ is not step.pass_ or count.reset_during is not None:
            if count.pass_ is not None and count.pass_ is not step.pass_:
                self._first_batches.end_pass()
            count = book.open(step.pass_)
        return step, count, count.loaders.get(step.loader) or book.add_loader(count, step.loader)

    def _checked(
        self, state: State, alone: bool, preds: Any, target: Any, mask: Any, weight: Any, ids: Any, groups: Any
    ) -> tuple[Any, Batch, Columns]:
        """The plan for a batch, the batch as tensors, and its ids and keys."""
        settings = self._settings
        plan, batch = state.plans.find(preds, target, mask, weight, alone, state.plan)
        if ids is not None or groups is not None or settings.integers_are_ambiguous:
            refusals.check_arguments(settings, preds, target, ids, groups)
        keyed = state.tallies is not None and plan.rows
        return plan, batch, key_columns(ids, groups, settings.group_by, plan.rows) if keyed else {}

    def _add_in_a_pass(
        self, step: Step, loader: LoaderCount, plan: Any, batch: Batch, keys: Columns, alone: bool
    ) -> tuple[State, Rows | None]:
        """Adds a batch without the rows that may be the sampler's repeats."""
        state, trace = loader.state, loader.trace
        if trace.rows == 0 or batch.weight is not None:
            refusals.check_run(self, step, batch)
        refuse = functools.partial(self._refuse, training=step.is_training)
        suspects = trace.add(step, batch.target)
        try:
            if not (suspects and self._settings.drop_padding):
                return state, state.add(plan, batch, keys, refuse)
            scratch, rows = state, None
            if alone:  # the batch's own scores are of all its rows
                scratch = State(self._settings, state.device)
                rows = scratch.add(scratch.plan(batch, True), batch, keys, refuse)
            loader.add_holding_back(batch, keys, refuse, suspects)
            return scratch, rows
        except (TypeError, ValueError):
            trace.withdraw()
            raise

    def _count_apart(
        self,
        scratch: State,
        preds: Any,
        target: Any,
        *,
        mask: Any = None,
        weight: Any = None,
        ids: Any = None,
        groups: Any = None,
    ) -> Rows | None:
        """Counts a batch into another state than the metric's, which has taken it already or is not to."""
        plan, batch, keys = self._checked(scratch, True, preds, target, mask, weight, ids, groups)
        return scratch.add(plan, batch, keys, lambda *_: None) if plan.rows else None

    def _refuse(self, batch: Batch, found: Sequence[int], training: bool = False) -> None:
        explain = functools.partial(fault_messages.explain, batch, self._settings.rules, found)
        self._object(faults_by_name(found), explain, self._book.latest, training)

    def _object(self, kinds: Iterable[str], explain: Callable[[], str], count: StageCount, training: bool) -> None:
        """Raises or warns about invalid values. The message is costly, and only made if it will be shown."""
        if self._settings.on_invalid != "warn" and not (training and _OVERFLOWS.issuperset(kinds)):
            raise ValueError(explain())
        if not count.has_warned:
            # Without a registry, Python does not hide the same message in a later epoch.
            warnings.warn_explicit(f"{explain()} Invalid positions are left out.", UserWarning, "torch_confmat", 0)
            count.has_warned = True

    def _object_to_tallied(self, count: StageCount | None, invalid: dict[str, int]) -> None:
        """A device, or another rank, has left these out. For one batch's own scores, nothing is said."""
        if invalid and count is not None:
            explain = functools.partial(fault_messages.explain_tallied, invalid, self._settings.rules)
            self._object(invalid, explain, count, count.stage == "train")

    # Scoring

    @overload
    def compute(self: "BaseConfusionMetrics[_Several]") -> dict[str, Tensor]: ...
    @overload
    def compute(self: "BaseConfusionMetrics[ScoreRef]") -> Tensor: ...
    @eager
    def compute(self) -> Any:
        """The scores since the last reset, over all ranks: a dict of scalar tensors, or one for `scores="f1"`."""
        step, one_number = self._link.step_of_reading(), self._settings.one_number
        if self._link.tracker is not None and not one_number and not self._overrides("compute"):
            logging_slips.refuse_several_under_one_key(self._link.tracker.trainer, self)
        # Only one number can be logged as it is, and so be read by Lightning for one loader.
        scores = self._scores(step, step.logged_loader if one_number else None)
        if step.phase == "in a step" and self._fixed is None:
            self._note_batch_scores(step, scores)
        return scores

    @eager
    def result(self) -> ConfusionMatrix:
        """The counts of all ranks, as an immutable `ConfusionMatrix` on the CPU. Every rank must call it."""
        reading = self._read(self._link.step_of_reading(), None, cells=True)
        record = scoring.record_of(reading, functools.partial(self._object_to_tallied, reading.count))
        if record.total == 0 and reading.count is not None and reading.count.was_reset:
            self._warn_of_nothing(reading.count)
        return ConfusionMatrix._of(record)

    def plot(self, val: Any = None, ax: "Axes | None" = None) -> "tuple[Figure, Any]":
        """`result().plot(ax)`. Given `val`, what `compute` returned, it plots those scores as torchmetrics does."""
        return self.result().plot(ax) if val is None else self._plot(val, ax)

    def _scores(self, step: Step, loader: int | None) -> Any:
        reading = self._read(step, loader, cells=self._needs_cells)
        values, total = scoring.of_reading(reading, functools.partial(self._object_to_tallied, reading.count))
        if total == 0:
            self._warn_of_nothing(reading.count)
        return presented(values, self._settings, self._book.device, self._defaults.is_wrapped_classwise)

    @property
    def _needs_cells(self) -> bool:
        return self._settings.scores_need_cells

    def _scores_of_batch(self, state: State, rows: Rows | None) -> Any:
        values = scoring.of_batch(state, rows, which_ranks.for_a_step(self) if self.dist_sync_on_step else None)
        return presented(values, self._settings, state.device, self._defaults.is_wrapped_classwise)

    def _read(self, step: Step, loader: int | None, cells: bool, ranks: Ranks | None = None) -> Reading:
        """Finds the count that a call goes to. If it syncs, the ranks first agree on which that is."""
        if self._fixed is not None:
            return self._fixed
        book, settings = self._book, self._settings
        ranks = ranks or (
            which_ranks.for_a_sync(self, step) if self.sync_on_compute and which_ranks.has_others(self, step) else None
        )
        own = book.claim(step, self._link.latest_run)
        reading = Reading.of(book.own_choice(step), loader, settings, book.device)
        offer = Offer(own, cells, self._first_batches.misreading(), reading.doubt)
        if ranks is not None:
            fingerprint = reading.state.opening.fingerprint(reading.own_totals.sums, settings.weighted)
            offer = ranks.agree(offer._replace(fingerprint=fingerprint))
        if offer.misreading is not None:
            raise ValueError(MISREADINGS[offer.misreading])
        count = book.to_read(step, offer.claim, own)
        if count is not reading.count:
            reading = Reading.of(count, loader, settings, book.device)
        reading.ranks, count.was_read = ranks, True
        if count.pass_ is not None:
            if step.phase != "in a step" and (given := count.pass_.batch_scores.get(id(book))):
                given.pass_was_read = True
            all_ranks = self.sync_on_compute or any(each.trace.was_gathered() for each in reading.loaders)
            if offer.doubt and settings.drop_padding and all_ranks:
                count.pass_.run.warn_once(tracing.untraced(offer.doubt), topic="untraced")
        return reading

    def _note_batch_scores(self, step: Step, scores: Any) -> None:
        if step.pass_ is not None and not step.is_training and step.phase in ("in a step", "after a step"):
            loader = self._book.latest.loaders.get(step.loader)
            given = step.pass_.batch_scores.setdefault(id(self._book), BatchScores())
            by_key = scores if isinstance(scores, dict) else {next(iter(self._settings.names)): scores}
            given.add(step.loader, loader.trace.latest_rows if loader else 0, by_key)

    @staticmethod
    def _warn_of_nothing(count: StageCount | None) -> None:
        if count is not None:
            message = refusals.read_after_reset(count.stage) if count.was_reset and count.stage else NO_DATA
            warnings.warn(message, stacklevel=4)

    @eager
    def reset(self) -> None:
        """Forgets what this rank has counted. In a Trainer, that is the count that `compute` would read."""
        if self._is_synced:
            self.unsync()
        step = self._link.step()
        self._book.reset(step)
        self._first_batches.end_pass()
        self._link.has_looked = False
        self.__dict__.update(_forward_cache=None, _for_views=None)
        if self._own is not None:
            count = self._book.own_choice(step)
            self._own.switch_to(None if count.reset_during else next(reversed(count.loaders.values()), None))

    @property
    def update_count(self) -> int:
        count = self._book.own_choice(self._link.step())
        return 0 if count.reset_during else count.updates

    @property
    def update_called(self) -> bool:
        return self.update_count > 0

    @property
    def higher_is_better(self) -> bool | None:  # type: ignore[override]
        """For a metric with a single score; None with several."""
        names = self._settings.names
        return next(iter(names.values())).higher_is_better if len(names) == 1 else None

    # Keys

    @eager
    def items(self) -> list[tuple[str, Metric]]:
        """Each key of `compute` with a metric for that score alone, which is what `LightningModule.log_dict` takes.

        In a class's key, characters that the Trainer's loggers would reject are replaced.

        >>> from torch_confmat import ConfusionMetrics
        >>> [key for key, score in ConfusionMetrics(3, scores=["accuracy", "f1"], prefix="val_").items()]
        ['val_accuracy', 'val_f1']
        """
        return list(self._key_views().named(self._settings, self._link.tracker).items())

    def keys(self) -> list[str]:
        """The keys of `items`. With them, `{"loss": loss, **metric}` can be logged.

        >>> from torch_confmat import ConfusionMetrics
        >>> ConfusionMetrics(3, scores=["accuracy", "f1"], prefix="val_").keys()
        ['val_accuracy', 'val_f1']
        """
        return [key for key, _ in self.items()]

    def values(self) -> list[Metric]:
        """The metrics of `items`."""
        return [view for _, view in self.items()]

    @eager
    def __getitem__(self, key: Any) -> Any:
        """A metric for one key of `compute`, with or without its prefix, as in `self.log("f1", metric["f1"])`."""
        if not isinstance(key, str):
            return super().__getitem__(key)
        return self._key_views().find(key, self._settings, self._link.tracker)

    def _key_views(self) -> KeyViews:
        self._link.step_of_reading()
        if self._keys is None:
            self._keys = KeyViews(self, subclasses.trial_of_compute(self) if self._overrides("compute") else None)
        return self._keys

    def _compute_for_views(self) -> Any:
        """All keys share one `compute`, and so one sync. Every rank reads them between the same two hooks."""
        step = self._link.step_of_reading()
        if self._for_views is not None and self._for_views[0] is step:
            return self._for_views[1]
        fixed = self._fixed
        if not self._is_subclassed:  # whose `compute` finds the loader itself
            self._fixed = self._read(step, step.logged_loader, self._needs_cells)
        try:
            scores = cast(Any, self).compute()
        finally:
            self._fixed = fixed
        # Elsewhere, ranks may feed it between two reads or not, and a CUDA graph may count unseen.
        between_hooks = step.pass_ is not None and step.phase != "in a step"
        if between_hooks or (
            self._book.device.type == "cpu" and self._own is None and not which_ranks.has_others(self, step)
        ):
            self.__dict__["_for_views"] = step, scores
        return scores

    def _needs_reset(self) -> bool:
        return self._book.needs_reset(self._link.step())

    # Subclasses

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(options.public_class(self), method)

    def add_state(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Adds a subclass's own state, as in torchmetrics."""
        super().add_state(name, *args, **kwargs)
        subclasses.wrap(self)

    @contextlib.contextmanager
    def _fixing(self, reading: Reading) -> Iterator[None]:
        """Syncs once. Until the block ends, every read gives that, and a subclass's states hold their totals."""
        own, gathered = self._own, reading.gathered()
        with own.showing(own.total(reading.loaders, reading.ranks)) if own else contextlib.nullcontext():
            self._fixed = gathered
            try:
                yield
            finally:
                self._fixed = None

    # Ranks

    def sync(
        self,
        dist_sync_fn: Callable[..., Any] | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> None:
        """Replaces the state with the total of all ranks, until `unsync`. Every rank must call it."""
        if self._is_synced and should_sync:
            raise TorchMetricsUserError("The metric has already been synced.")
        step = self._link.step_of_reading()
        available = distributed_available or (process_group and self.distributed_available_fn)
        if should_sync and (available() if available else which_ranks.has_others(self, step)):
            reading = self._read(step, None, True, which_ranks.for_a_sync(self, step, dist_sync_fn, process_group))
            stack = contextlib.ExitStack()
            stack.enter_context(self._fixing(reading))
            self._unsynced, self._is_synced, self._for_views = stack, True, None

    def unsync(self, should_unsync: bool = True) -> None:
        if not should_unsync:
            return
        if self._unsynced is None:
            raise TorchMetricsUserError("The metric has already been un-synced.")
        self._unsynced.close()
        self._unsynced, self._is_synced, self._for_views = None, False, None

    # Settings, which are attributes. An assignment takes effect or raises.

    def __getattr__(self, name: str) -> Any:
        if name in options.FIELDS and "_settings" in self.__dict__:
            return options.attribute(self._settings, name)
        # torch.distributed.checkpoint wants an attribute for each key of a state_dict.
        return self.metric_state.get(name) if name in STATE_KEYS else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == MARKER and self.__dict__.get(name, value) is not value:
            raise TorchMetricsUserError(
                f"{type(self).__name__} cannot share its state, as explicit compute_groups or a Running wrapper ask. "
                "One metric gives any number of scores: list them in scores=."
            )
        if name in options.FIELDS and "_settings" in self.__dict__ and not isinstance(value, Metric):
            ours = options.public_class(self)
            if name in inspect.signature(ours).parameters:
                return self._reconfigure(name, replace(self._settings, **{options.FIELDS[name]: value}))
            if ours is type(self):  # or else it is a subclass's own attribute
                raise AttributeError(f"{ours.__name__} has no setting {name!r}, so assigning it would change nothing.")
        super().__setattr__(name, value)

    def _reconfigure(self, name: str, settings: Settings) -> None:
        def counting(each: Settings) -> tuple[object, ...]:
            return each.identity, each.keep_mistakes, each.tag_names

        old, book = self._settings, self._book
        counts_otherwise = counting(settings) != counting(old)
        reads_otherwise = (settings.rules, settings.backend) != (old.rules, old.backend)
        if counts_otherwise and self.update_count + book.holds_rows(self._link.step().run):
            raise ValueError(f"Changing {name} would mix two ways of counting in one matrix. Call reset() first.")
        if self._is_synced and (counts_otherwise or reads_otherwise):
            raise TorchMetricsUserError(_SYNCED)
        if counts_otherwise:
            self._book = Book(settings, book.device)
        else:
            book.use(settings, anew=reads_otherwise)
        if self._fixed is not None:
            self._fixed.state.settings = settings
        if settings.rules != old.rules and self._first_batches.has_begun:
            self._first_batches = FirstBatches(over=True) if counts_otherwise else self._first_batches
        self._settings, self._for_views = settings, None
        if name in ("scores", "average", "class_names", "num_classes", "num_labels", "tag_names", "ignore_index"):
            self._keys = None

    def extra_repr(self) -> str:
        return options.described(self, self._settings.task)

    # Copies, devices and checkpoints

    def clone(self, prefix: str | None = None, postfix: str | None = None) -> Self:
        """A copy with the same counts, and with another `prefix` or `postfix` if one is given."""
        twin = copy.deepcopy(self)
        for name, value in (("prefix", prefix), ("postfix", postfix)):
            if value is not None:
                twin._reconfigure(name, replace(twin._settings, **{name: value}))  # type: ignore[arg-type]
        return twin

    def _forget_all(self) -> None:
        """Empties every stage's count, wherever the run is."""
        self.reset()
        self._book.reset(NO_STEP)
        if self._own is not None:
            self._own.switch_to(next(iter(self._book.latest.loaders.values()), None))

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        """Follows a move to another device. The counts ignore a change of dtype."""
        book = self._book
        device = fn(torch.empty(0, dtype=torch.uint8, device=book.device)).device
        if device != book.device:
            book.move(device)
            if self._own is not None:
                self._own.move([each for count in book for each in count.loaders.values()], device)
            if self._fixed is not None:
                self._fixed.state = State(self._settings, device, self._fixed.snapshot())
                self._fixed = self._fixed.gathered()
            self._device, self._for_views = device, None
        if device.type != "meta":  # a wrapper that shares this state then finds it moved, and assigns the same tensor
            self.__dict__[MARKER] = fn(self.__dict__[MARKER])
        torch.nn.Module._apply(self, fn)  # a subclass's buffers and submodules
        self._link.look()  # a Trainer moves its module before it runs
        if self._keys is not None and self._link.tracker is not None:
            self._keys.announce(self._link.tracker)
        return self

    def set_dtype(self, dst_type: str | torch.dtype) -> Self:
        """Does nothing: a narrower dtype would round the counts."""
        return self

    @property
    def metric_state(self) -> dict[str, Any]:
        """A copy of the counts, as tensors on the CPU, beside a subclass's own states."""
        book, own = self._book, self._own
        if self._fixed is not None:
            return state_format.pack(self._fixed.snapshot(), self._settings, Share()) | (own.current() if own else {})
        count = book.own_choice(self._link.step())
        reading = Reading.of(StageCount(None, {}) if count.reset_during else count, None, self._settings, book.device)
        tensors = state_format.pack(reading.snapshot(), self._settings, which_ranks.share_of(self))
        return tensors | (own.total(reading.loaders, None) if own else {})

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Adds the counts of another metric with the same settings, or its `metric_state`."""
        tensors = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        snapshot = state_format.unpack(tensors, self._settings)[0]
        _, count, loader = self._to_feed()
        loader.state.absorb(snapshot)
        count.updates += 1
        if (own := self._own) is not None and all(name in tensors for name in own.names):
            own.switch_to(loader)
            own.show(own.merged(own.current(), {name: tensors[name] for name in own.names}, count.updates))

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        """Empty without `persistent(True)`. It never communicates, so under DDP it holds this rank's share."""
        saved = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        if saved.pop(prefix + MARKER, None) is not None:
            if self._fixed is not None:
                tensors = checkpoint.packed(self._fixed.state, self._book, Share())
            else:
                count = checkpoint.count_to_save(self._book, self._link.step())
                tensors = checkpoint.packed(count, self._book, which_ranks.share_of(self))
            saved.update(
                {prefix + key: each for key, each in state_format.of_fixed_size(tensors, self._settings).items()}
            )
        return saved

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        tensors = {key: state_dict.pop(prefix + key) for key in STATE_KEYS if prefix + key in state_dict}
        try:
            if tensors:
                snapshot = checkpoint.restored(tensors, self._settings, which_ranks.share_of(self))
                self._forget_all()
                count = self._book.open(None)
                loader = count.loaders.get(None) or self._book.add_loader(count, None)
                if snapshot is not None:
                    loader.state.absorb(snapshot)
                    count.updates = 1
        except ValueError as error:
            error_msgs.append(f"{prefix or 'metric'}: {error}")  # torch raises these together
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def __getstate__(self) -> dict[str, Any]:
        if self._own is not None and not self._is_synced:
            self._own.stow()
        fields = {name: value for name, value in super().__getstate__().items() if name not in _MADE_ANEW}
        fields |= {"_is_synced": False, "_forward_cache": None, MARKER: self._defaults[MARKER]}
        fields["_settings"] = SharedByCopies(self._settings, (dict, (self._settings.as_dict(),)))
        fields["_counts"] = checkpoint.pickled(self._book, which_ranks.share_of(self))
        fields["_first_pass_is_over"] = self._first_batches.has_begun
        fields["_device"] = torch.empty(0, device=self._book.device)  # as a tensor, so that map_location applies
        if self.process_group is not None:
            fields["process_group"] = SharedByCopies(self.process_group, (UnpickledGroup, ()))
        return fields

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = pickles.upgraded_metric({name: checkpoint.unshared(value) for name, value in state.items()})
        settings, counts, over = (fields.pop(name) for name in ("_settings", "_counts", "_first_pass_is_over"))
        settings = settings if isinstance(settings, Settings) else Settings(**settings)
        super().__setstate__(fields | {"_device": fields["_device"].device})
        self._start(checkpoint.unpickled(counts, settings, self._device), over)
        if self._own is not None:
            self._own.take_up()
