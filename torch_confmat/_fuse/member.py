"""A fused member: a torchmetrics metric that counts in our way, and shares its rows where it can."""

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric
from typing_extensions import Self

from torch_confmat._common.torch_internals import eager
from torch_confmat._fuse import results, torchmetrics_states
from torch_confmat._fuse.counted import AllBatches, Counted, OneBatch
from torch_confmat._fuse.member_counter import MemberCounter, teams_of
from torch_confmat._fuse.member_values import why_it_differs
from torch_confmat._fuse.shared_rows import MemberBook
from torch_confmat._fuse.siblings import Siblings
from torch_confmat._fuse.torchmetrics_states import StateForm, holds_rows
from torch_confmat._fuse.translation import ARGUMENTS, CannotFuse, Counting, MemberScore, translated
from torch_confmat._inputs.misreadings import Misreadings
from torch_confmat._metric import checkpoint, scoring
from torch_confmat._metric.checkpoint import SharedByCopies
from torch_confmat._metric.counter import CountedBatch, Frozen
from torch_confmat._metric.lifecycle import CountingMetric
from torch_confmat._metric.registered_states import MARKER
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._scores.record import Record
from torch_confmat._steps.step import Pass, Step
from torch_confmat._tallies.snapshot import STATE_KEYS

NOTHING_COUNTED = (
    "Nothing has been counted, so this score means nothing. Read it after update and before reset. Lightning resets "
    "what it has logged when the epoch ends."
)
_UNFUSED = (
    "A fused member was given rows that torchmetrics has counted, so it keeps them and is not fused any more. To fuse "
    "it, reset it and pass it to fuse again."
)
_OWN_ATTRIBUTES = (
    "_counter",
    "_unsync",
    "_marker",
    "_counting",
    "_score",
    "_forms",
    "_siblings",
    "_computed_at",
    "_dtype_of_preds",
)


class _Moment(NamedTuple):
    """When a score was cached, in terms that are the same on every rank."""

    tracker: object
    beginnings: int  # of passes and batches
    loader: int | None
    pass_: Pass | None


class Member(CountingMetric):
    """Each fused class derives from this and from its namesake in torchmetrics, whose arguments it keeps."""

    __jit_unused_properties__: ClassVar[list[str]] = [*CountingMetric.__jit_unused_properties__, "_can_share"]
    _counter_class = MemberCounter
    _instead_of_sharing = "as explicit compute_groups ask. Pass the whole collection to fuse, which keeps the groups."
    _original: ClassVar[type[Metric]]
    if TYPE_CHECKING:
        _counting: Counting
        _score: MemberScore
        _forms: dict[str, StateForm]  # of its states in torchmetrics
        _siblings: Siblings
        _computed_at: _Moment | None
        _dtype_of_preds: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Only `fuse` makes members. `type(member)(...)` gives a plain metric."""
        original = self._original
        self.__class__ = original  # type: ignore[assignment]
        original.__init__(self, *args, **kwargs)

    @classmethod
    def take_over(cls, metric: Any, counting: Counting, score: MemberScore, siblings: Siblings) -> None:
        """Turns an empty metric into a member in place, so that whatever refers to it goes on doing so."""
        attributes, forms = vars(metric), torchmetrics_states.forms_of(metric)
        for name in forms:
            del attributes[name]
        persistent = any(metric._persistent.values())
        attributes.update(_defaults={MARKER: []}, _reductions={MARKER: None}, _persistent={MARKER: persistent})
        attributes.update(_counting=counting, _score=score, _forms=forms, _siblings=siblings, _computed=None)
        metric.__class__ = cls
        device = torch.empty(0, device=metric.device).device
        metric._start(MemberBook(siblings.settings(counting, [score]), device), Misreadings())

    def _start(self, book: Any, misreadings: Misreadings) -> None:
        super()._start(book, misreadings)
        self.__dict__.update(_computed_at=self._moment(self._counter.link.step()), _dtype_of_preds=None)

    def _get_name(self) -> str:
        return f"Fused{type(self).__name__}"

    def __hash__(self) -> int:
        return id(self)

    # Feeding

    @property
    def _can_share(self) -> bool:
        """Whether its collection may count for it. A hook could change the batch, or must at least see it."""
        attributes = self.__dict__
        is_hooked = attributes["_forward_hooks"] or attributes["_forward_pre_hooks"] or "forward" in attributes
        return not is_hooked and "update" not in attributes and type(attributes["_counter"]) is MemberCounter

    @eager
    def update(self, preds: Any, target: Any) -> None:
        self._feed(False, preds, target)

    @torch.jit.unused
    @eager
    def forward(self, preds: Any, target: Any) -> Tensor:
        counted = self._counted(self._feed(True, preds, target))
        return self._give_to_step(self._value(counted))

    def _feed(self, alone: bool, preds: Any, target: Any) -> CountedBatch:
        if type(self._counter) is not MemberCounter:  # it is synced, or its collection has counted this batch
            return self._counter.feed(self, alone, preds, target)
        return teams_of([self])[0].feed(alone, preds, target)

    def _note_batch(self, preds: Any) -> None:
        self.__dict__["_computed"] = None
        if self._score.name == "ece":
            self.__dict__["_dtype_of_preds"] = getattr(preds, "dtype", None)

    def _counted(self, batch: CountedBatch) -> Counted:
        """One batch, with those of the other ranks if it syncs on each step."""
        state, rows = batch
        ranks = self._counter.ranks_of_a_step(self)
        if ranks is None and rows is not None:
            return OneBatch(state, rows)
        snapshot = state.snapshot_of(rows) if ranks is None else ranks.add(state.snapshot_of(rows))
        return AllBatches(scoring.total_of_snapshot(snapshot, state, self._counter.book.settings))

    def _value(self, counted: Counted) -> Tensor:
        return self._siblings.values(self._counting, (self._score,), counted, self._device)[0]

    def _give_to_step(self, value: Tensor) -> Tensor:
        value = self.__dict__["_forward_cache"] = self._in_its_dtype(value)
        if self._counter.link.tracker is not None:
            self._note_step_scores(self._counter.link.step(), value)
        return value

    def _in_its_dtype(self, value: Tensor) -> Tensor:
        """Of all the scores, only the binary calibration error follows the dtype of preds."""
        return value.double() if self._dtype_of_preds is torch.float64 and self._counting.task == "binary" else value

    # Reading

    @eager
    def compute(self) -> Tensor:
        counter = self._counter
        step = counter.link.step_of_reading()
        if self._computed is not None and self._is_cached(step):
            return self._computed
        reading, total = counter.read(self, step, step.logged_loader, whole=not self._score.needs_only_sums)
        if total.is_empty:
            counter.warn_of_nothing(reading, NOTHING_COUNTED)
        counted = AllBatches(total)
        if reading.once is not None and (difference := why_it_differs(self._score, self._counting, counted)):
            self._siblings.once.warn(difference, topic=self._score.needs_only_sums)
        value = self._in_its_dtype(self._value(counted))
        if self.compute_with_cache and not isinstance(counter, Frozen):
            self.__dict__.update(_computed=value, _computed_at=self._moment(step))
        if step.phase == "in a step":
            self._note_step_scores(step, value)
        return value

    def _moment(self, step: Step) -> _Moment:
        latest = self._counter.link.latest
        return _Moment(latest, latest.beginnings if latest else 0, step.logged_loader, step.pass_)

    def _is_cached(self, step: Step) -> bool:
        """As in torchmetrics, one rank may read again by itself. With no other ranks, the rows remember enough.

        In a Trainer, the cache also ends wherever all ranks know that another count might be read.
        """
        counter, then = self._counter, self._computed_at
        if self._computed is None or then is None or not isinstance(counter, MemberCounter):
            return False
        if not (self.sync_on_compute and counter.has_other_ranks(self, step)) or then[:3] != self._moment(step)[:3]:
            return False
        was_sanity_check = then.pass_ is not None and then.pass_.stage == "sanity"
        return then.pass_ is step.pass_ or (counter.were_of_one_stage and not was_sanity_check)

    def _record(self) -> Record:
        """Of all ranks."""
        counter = self._counter
        record = counter.read(self, counter.link.step_of_reading(), None, whole=True)[1].record
        assert record is not None
        return record

    @eager
    def result(self) -> ConfusionMatrix:
        """The confusion matrix behind this member, with its score. Every rank must call it."""
        return results.of_members({type(self).__name__: self}, None)

    def _by_key(self, scores: Any) -> Mapping[str, Any]:
        return {self._score.name: scores}

    def _is_mean_over_rows(self, key: str) -> bool:
        return self._score.average == "micro" and (self._counting.task == "multiclass" or key == "accuracy")

    @eager
    def reset(self) -> None:
        super().reset()
        self.__dict__["_computed"] = None

    # Its arguments

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_forms", ()):
            self._unfuse()
            return setattr(self, name, value)
        if name not in ARGUMENTS or name not in self.__dict__:
            return super().__setattr__(name, value)
        before, self.__dict__[name] = self.__dict__[name], value
        try:
            self._translate_again(name)
        except ValueError:
            self.__dict__[name] = before
            raise

    def _translate_again(self, changed: str) -> None:
        try:
            counting, score = translated(self, self._original)
        except CannotFuse:
            self._refuse_with_rows(changed)
            self._unfuse()
            return
        old = self._counting
        counting = counting._replace(
            threshold=old.threshold if counting.threshold is None else counting.threshold,
            from_logits=old.from_logits,
            class_names=old.class_names if counting.size == old.size else None,
            on_invalid=old.on_invalid,
        )
        self._use(changed, counting, score)

    def _use(self, changed: str, counting: Counting, score: MemberScore) -> None:
        settings, book = self._siblings.settings(counting, [score]), self._counter.book
        if not settings.counts_like(book.settings) or counting[:5] != self._counting[:5]:
            self._refuse_with_rows(changed)
        book.use(settings)
        self._counter.misreadings.over = False
        self.__dict__.update(_counting=counting, _score=score, _computed=None)

    def _refuse_with_rows(self, changed: str) -> None:
        if self._counter.book.holds_rows(self._counter.link.step()):
            raise ValueError(f"Changing {changed} would mix two ways of counting in one score. Call reset() first.")

    # Its states, as torchmetrics has them

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_forms", ()):
            return super().__getattr__(name)
        if (states := self._torchmetrics_states()) is None:
            raise AttributeError(f"A fused {type(self).__name__} has no state {name!r}. Read its result() instead.")
        return states[name]

    def _torchmetrics_states(self) -> dict[str, Any] | None:
        """Copies, of this rank's rows. None where they do not follow from what it keeps."""
        reading = self._counter.peek()
        snapshot = reading.state.snapshot()
        if not len(snapshot.slots):
            return {name: form.empty(self._device) for name, form in self._forms.items()}
        if not torchmetrics_states.follow_from_matrix(self._score):
            return None
        record = self._counter.book.settings.empty.holding(snapshot)
        return torchmetrics_states.of_matrix(record, self._forms, self._device)

    def _unfuse(self) -> None:
        """Becomes the plain metric again, in place and with its rows."""
        states, book = self._torchmetrics_states(), self._counter.book
        if states is None or sum(count.updates > 0 for count in book) > 1:
            raise ValueError(
                f"This fused {type(self).__name__} holds rows that cannot join states that torchmetrics has counted. "
                "Fuse the other metric too before it counts, or call reset() first."
            )
        attributes, forms, updates = vars(self), self._forms, self.update_count
        for name in _OWN_ATTRIBUTES:
            del attributes[name]
        attributes.update(states, _update_count=updates, _computed=None)
        # In place, since a `ClasswiseWrapper` shares these.
        self._defaults.clear()
        self._reductions.clear()
        for name, form in forms.items():
            self._defaults[name], self._reductions[name] = form.empty(self._device), form.reduction
            self._persistent[name] = self._persistent[MARKER]
        self.__class__ = self._original  # type: ignore[assignment]
        Metric.__setstate__(self, {})  # which wraps `update` and `compute`

    @property
    def metric_state(self) -> dict[str, Any]:
        """A copy of the counts on the CPU, beside those of torchmetrics' states that follow from them."""
        return super().metric_state | (self._torchmetrics_states() or {})

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        if isinstance(incoming_state, Metric) and not isinstance(incoming_state, self._original):
            raise ValueError(f"merge_state takes a {type(self).__name__}, but got a {type(incoming_state).__name__}.")
        if not isinstance(incoming_state, Metric | dict):
            raise ValueError(f"merge_state takes a metric or its metric_state, but got {incoming_state!r}.")
        states = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        if STATE_KEYS[0] in states or not states.keys() >= self._forms.keys():
            super().merge_state(states)
            self.__dict__["_computed"] = None
        elif holds_rows(states.values()):
            self._unfuse()
            warnings.warn(_UNFUSED, stacklevel=2)
            self.merge_state(states)

    @property
    def never_equal(self) -> Any:
        """`Running` keeps this after each batch, and hands it to `_reduce_states`."""
        if self._defaults.is_wrapped_classwise:  # which reads it whenever it is hashed
            return self._marker
        return [self._marker, *super().metric_state.values()]

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        if packed := incoming_state[MARKER]:
            self.merge_state(dict(zip(STATE_KEYS, packed[1:], strict=False)))

    # Devices, checkpoints and copies

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        super()._apply(fn)
        for name in ("_computed", "_forward_cache"):
            if (value := self.__dict__[name]) is not None and value.device != self._device:
                self.__dict__[name] = None if value.is_meta else value.to(self._device)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Lightning calls this at every step, with the device that the metric is on."""
        is_there = len(args) == 1 and isinstance(args[0], torch.device) and args[0] == self._device
        return self if is_there and self._counter.link.tracker is not None else super().to(*args, **kwargs)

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
        """A checkpoint of the unfused model holds torchmetrics' states, from which no count of ours can be made."""
        theirs = [prefix + name for name in self._forms if prefix + name in state_dict]
        if self._defaults.is_wrapped_classwise:  # the wrapper saved them a second time, and has just been loaded
            doubles = {prefix.removesuffix("metric.") + name for name in self._forms}
            unexpected_keys[:] = [key for key in unexpected_keys if key not in doubles]
        load = super()._load_from_state_dict
        if theirs:
            self._forget_all()
            if holds_rows(state_dict[key] for key in theirs):
                self._unfuse()
                warnings.warn(_UNFUSED, stacklevel=2)
                load = self._load_from_state_dict
            else:
                for key in theirs:
                    del state_dict[key]
        load(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: value for name, value in super().__getstate__().items() if name not in _OWN_ATTRIBUTES}
        return fields | {
            "_counting": self._counting._asdict(),
            "_score": self._score._asdict(),
            "_forms": {name: tuple(form) for name, form in self._forms.items()},
            "_siblings": SharedByCopies(self._siblings, (type(None), ())),
            "_computed": self._computed if self._is_cached(self._counter.link.step()) else None,
            "_counts": checkpoint.pickled(self._counter.book, lambda rows: rows),  # so that they stay shared
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = {name: checkpoint.unshared(value) for name, value in state.items()}
        counting, score = Counting(**fields["_counting"]), MemberScore(**fields["_score"])
        fields |= {"_counting": counting, "_score": score, "_siblings": fields["_siblings"] or Siblings()}
        fields["_forms"] = {name: StateForm(*form) for name, form in fields["_forms"].items()}
        book = MemberBook(fields["_siblings"].settings(counting, [score]), fields["_device"].device)
        book.hold(checkpoint.unpickled(fields.pop("_counts"), lambda rows: rows))
        self._restore(fields, book)
