"""A `Counter`'s life as a torchmetrics `Metric`: reset, sync, devices, checkpoints and copies.

The metrics and the members of a fused collection share it. docs/architecture.md says why so much is overridden.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from typing_extensions import Self

from torch_confmat._common.torch_internals import eager
from torch_confmat._inputs.misreadings import Misreadings
from torch_confmat._metric import checkpoint, registered_states, state_format
from torch_confmat._metric.book import Book
from torch_confmat._metric.checkpoint import SharedByCopies
from torch_confmat._metric.counter import Counter, Frozen
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.registered_states import MARKER, Defaults
from torch_confmat._metric.sync import Ranks, UnpickledGroup
from torch_confmat._steps.batch_scores import BatchScores
from torch_confmat._steps.step import NO_STEP, Step
from torch_confmat._tallies.snapshot import STATE_KEYS


class CountingMetric(Metric):
    __jit_unused_properties__: ClassVar[list[str]] = [
        *Metric.__jit_unused_properties__,
        "update_count",
        "update_called",
        MARKER,
    ]
    is_differentiable = False
    full_state_update = False
    if TYPE_CHECKING:
        _counter: Counter
        _unsync: contextlib.ExitStack | None  # which undoes `sync`
        _defaults: Defaults
        _marker: Tensor

    _counter_class: ClassVar[type[Counter]] = Counter
    _instead_of_sharing: ClassVar[str] = (
        "as explicit compute_groups or a Running wrapper ask. One metric gives any number of scores: list them in "
        "scores=."
    )

    def _start(self, book: Book, misreadings: Misreadings) -> None:
        """Sets up a new metric or a copy."""
        self.__dict__.update(_counter=self._counter_class(book, misreadings), _unsync=None, _device=book.device)
        self.__dict__["_marker"] = registered_states.new_marker()
        self.__dict__.pop(MARKER, None)
        self._defaults = Defaults(self._defaults)
        # The base class's wrappers cost more than a small update, and their cache lets a rank skip a sync.
        del self.update, self.compute
        step = self._counter.link.look()
        book.keeps_sanity_check = step.pass_ is not None and step.pass_.stage == "sanity"

    @eager
    def reset(self) -> None:
        """Forgets what this rank has counted. In a Trainer, that is the count that `compute` would read."""
        if self._is_synced:
            self.unsync()
        self._counter.reset()
        self.__dict__["_forward_cache"] = None

    def _forget_all(self) -> None:
        """Empties every stage's count, wherever the run is."""
        self.reset()
        self._counter.book.reset(NO_STEP)

    @property
    def update_count(self) -> int:
        counter = self._counter
        return counter.book.current(counter.link.step()).updates

    @property
    def update_called(self) -> bool:
        return self.update_count > 0

    # The scores that steps are given, whose mean may be logged by mistake

    def _note_step_scores(self, step: Step, scores: Any) -> None:
        counter = self._counter
        in_a_batch = step.phase in ("in a step", "after a step")
        if step.pass_ is None or step.is_training or not in_a_batch or isinstance(counter, Frozen):
            return
        assert counter.link.tracker is not None
        by_metric = counter.link.tracker.slips.batch_scores
        if id(counter.book) not in by_metric:
            by_metric[id(counter.book)] = BatchScores(step.pass_, functools.partial(self._scores_of_pass, step))
        loader = counter.book.latest.loaders.get(step.loader)
        by_metric[id(counter.book)].add(step.loader, loader.trace.latest_rows if loader else 0, self._by_key(scores))

    def _scores_of_pass(self, step: Step, loader: int | None) -> dict[str, float]:
        """Over several ranks, a rank's own score tells only of a score that is a mean over rows."""
        book = self._counter.book
        scores = self._by_key(self._trial_of_compute(book.peek(book.current(step), loader)))
        one_rank = step.pass_ is None or step.pass_.ranks is None or step.pass_.ranks.size == 1
        known = (key for key in scores if one_rank or self._is_mean_over_rows(key))
        return {key: float(scores[key]) for key in known if isinstance(scores[key], Tensor) and scores[key].ndim == 0}

    def _by_key(self, scores: Any) -> Mapping[str, Any]:
        """What `compute` gives, with a key even for a single score."""
        raise NotImplementedError

    def _is_mean_over_rows(self, key: str) -> bool:
        raise NotImplementedError

    def _trial_of_compute(self, reading: Reading) -> Any:
        """What `compute` gives for these rows, with no sync and no warning. None if it fails, as for too few rows."""
        with contextlib.suppress(Exception), warnings.catch_warnings(), self._frozen(reading._replace(once=None), None):
            warnings.simplefilter("ignore")
            return self.compute()
        return None

    # Ranks

    @contextlib.contextmanager
    def _frozen(self, reading: Reading, ranks: Ranks | None) -> Iterator[None]:
        """Until the block ends, every read gives these rows: with `ranks`, those of all of them."""
        with self._counting_with(Frozen(self._counter, reading, ranks)):
            yield

    @contextlib.contextmanager
    def _counting_with(self, stand_in: Counter) -> Iterator[None]:
        counter = self._counter
        self.__dict__["_counter"] = stand_in
        counter.book.changes += 1
        try:
            yield
        finally:
            self.__dict__["_counter"] = counter
            counter.book.changes += 1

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
        counter = self._counter
        step = counter.link.step_of_reading()
        available = distributed_available or (process_group and self.distributed_available_fn)
        if should_sync and (available() if available else counter.has_other_ranks(self, step)):
            ranks = counter.ranks(self, step, dist_sync_fn, process_group)
            stack = contextlib.ExitStack()
            stack.enter_context(self._frozen(counter.agree(self, ranks, step, None, whole=True), ranks))
            self._unsync, self._is_synced = stack, True

    def unsync(self, should_unsync: bool = True) -> None:
        """Goes back to this rank's own counts."""
        if not should_unsync:
            return
        if self._unsync is None:
            raise TorchMetricsUserError("The metric has already been un-synced.")
        self._unsync.close()
        self._unsync, self._is_synced = None, False

    # Devices

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        """Follows a move to another device. The counts ignore a change of dtype."""
        book = self._counter.book
        device = fn(torch.empty(0, dtype=torch.uint8, device=book.device)).device
        if device != book.device:
            book.move(device)
            self._device = device
        torch.nn.Module._apply(self, fn)  # a subclass's buffers and submodules
        self._counter.link.look()  # a Trainer moves its module before it runs
        return self

    def set_dtype(self, dst_type: str | torch.dtype) -> Self:
        """Does nothing: a narrower dtype would round the counts."""
        return self

    # States

    def __getattr__(self, name: str) -> Any:
        # torch.distributed.checkpoint wants an attribute for each key of a state_dict.
        return self.metric_state.get(name) if name in STATE_KEYS else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != MARKER:
            super().__setattr__(name, value)
        elif "_counter" in self.__dict__ and registered_states.would_share(self._marker, value):
            raise TorchMetricsUserError(f"{type(self).__name__} cannot share its state, {self._instead_of_sharing}")

    @property
    def never_equal(self) -> Any:
        """Its one registered state."""
        return self._marker

    @property
    def metric_state(self) -> dict[str, Any]:
        """A copy of the counts, as tensors on the CPU."""
        counter = self._counter
        return state_format.pack(counter.peek().state.snapshot(), counter.book.settings, counter.share(self))

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Adds the counts of another metric with the same settings, or its `metric_state`."""
        tensors = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        snapshot = state_format.unpack(tensors, self._counter.book.settings)[0]
        self._counter.to_merge_into().absorb(snapshot)

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        """Empty without `persistent(True)`. It never communicates, so under DDP it holds this rank's share."""
        saved = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        if saved.pop(prefix + MARKER, None) is not None:
            settings = self._counter.book.settings
            tensors = checkpoint.packed(lambda: self._counter.to_save().state, settings, self._counter.share(self))
            saved.update({prefix + key: each for key, each in state_format.of_fixed_size(tensors, settings).items()})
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
                self._load_counts(tensors)
        except ValueError as error:
            error_msgs.append(f"{prefix or 'metric'}: {error}")  # torch raises these together
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _load_counts(self, tensors: Mapping[str, Any]) -> None:
        book = self._counter.book
        snapshot = checkpoint.restored(tensors, book.settings, self._counter.share(self))
        self._forget_all()
        if snapshot is not None:
            self._counter.to_merge_into(NO_STEP).absorb(snapshot)

    # Copies

    def __getstate__(self) -> dict[str, Any]:
        """Without the counts, which a subclass adds in its own way."""
        fields = {name: value for name, value in super().__getstate__().items() if name not in ("_counter", "_unsync")}
        fields |= {"_is_synced": False, "_forward_cache": None, "_marker": None}
        misreadings = self._counter.misreadings
        fields |= {"_first_pass_is_over": misreadings.one_hot.has_begun, "_are_logits": misreadings.logits.settled}
        fields["_device"] = torch.empty(0, device=self._device)  # as a tensor, so that map_location applies
        if self.process_group is not None:
            fields["process_group"] = SharedByCopies(self.process_group, (UnpickledGroup, ()))
        return fields

    def _restore(self, fields: dict[str, Any], book: Book) -> None:
        """The other half of `__getstate__`."""
        misreadings = Misreadings(fields.pop("_first_pass_is_over"), fields.pop("_are_logits", False))
        super().__setstate__(fields)
        self._start(book, misreadings)
