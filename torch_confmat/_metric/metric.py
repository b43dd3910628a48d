"""The one class behind all the metrics: `update`, `forward`, `compute` and `result`, its keys and its settings."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, overload

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from typing_extensions import Self, TypeVar

from torch_confmat._common.torch_internals import eager
from torch_confmat._inputs.misreadings import Misreadings
from torch_confmat._metric import checkpoint, options, scoring
from torch_confmat._metric.book import Book
from torch_confmat._metric.checkpoint import SharedByCopies
from torch_confmat._metric.counter import SYNCED, Frozen
from torch_confmat._metric.keys import KeyViews
from torch_confmat._metric.lifecycle import CountingMetric
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.presenting import presented
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.registered_states import MARKER, new_marker
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State
from torch_confmat._metric.subclasses import SubclassAdapter
from torch_confmat._metric.sync import Ranks
from torch_confmat._migrations import pickles
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._scores.arguments import NO_DATA, ScoreRef, Scores
from torch_confmat._scores.notes import checked_values
from torch_confmat._scores.thresholds import standing_somewhere
from torch_confmat._steps import logging_slips
from torch_confmat._steps.step import Step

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
_SETTINGS_OF_KEYS = ("scores", "average", "class_names", "num_classes", "num_labels", "tag_names", "ignore_index")


class BaseConfusionMetrics(CountingMetric, _ByScores[ScoresType]):
    if TYPE_CHECKING:
        _settings: Settings
        _subclass: SubclassAdapter | None
        _keys: KeyViews | None
        num_classes: int
        class_names: tuple[str, ...] | None
        threshold: Any

    def __init__(self, task: str, arguments: Mapping[str, Any]) -> None:
        """`arguments` are the `locals()` of a public constructor."""
        self._set_up(*options.split(task, arguments))

    def _set_up(self, settings: Settings, kwargs: Mapping[str, Any]) -> None:
        super().__init__(**kwargs)
        super().add_state(MARKER, new_marker())
        book = Book(settings, torch.empty(0, device=self._device).device)
        self._start(book, Misreadings(labels_were_checked=settings.tagging is not None))

    def _start(self, book: Book, misreadings: Misreadings) -> None:
        super()._start(book, misreadings)
        self.__dict__.update(_settings=book.settings, _keys=None)
        self._subclass = SubclassAdapter.of(self, options.public_class(self))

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
                In a Lightning Trainer the first two take each row's index in the loader's dataset, where that is sure.
            groups: A key for each row, or a mapping from each grouping to such keys. Needs `group_by`.
        """
        self._counter.feed(self, False, preds, target, mask, weight, ids, groups)

    @torch.jit.unused
    @eager
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Counts a batch as `update` does, and returns the scores of this batch alone, as it was passed.

        On an accelerator it does not wait for the device, if the scores are accuracy and ratios of a class's counts.
        It takes the arguments of `update`, or those of a subclass's own.
        """
        scores = (self._scores_of_batch if self._subclass is None else self._subclass.forward)(*args, **kwargs)
        self.__dict__["_forward_cache"] = scores  # `Module.__setattr__` takes a tenth of a small update
        if self._counter.link.tracker is not None:
            self._note_step_scores(self._counter.link.step(), scores)
        return scores

    vars(forward)["__signature__"] = inspect.signature(update).replace(return_annotation=Any)

    def _scores_of_batch(
        self, preds: Any, target: Any, *, mask: Any = None, weight: Any = None, ids: Any = None, groups: Any = None
    ) -> Any:
        counter, settings = self._counter, self._settings
        state, rows = counter.feed(self, True, preds, target, mask, weight, ids, groups)
        if self.dist_sync_on_step and (ranks := counter.ranks_of_a_step(self)):
            values = checked_values(settings.empty.holding(ranks.add(state.snapshot_of(rows))), settings.names)
        else:
            values = scoring.scores_of_batch(state, rows)
        return presented(values, settings, self._device, self._defaults.is_wrapped_classwise)

    # Scoring

    @overload
    def compute(self: "BaseConfusionMetrics[_Several]") -> dict[str, Tensor]: ...
    @overload
    def compute(self: "BaseConfusionMetrics[ScoreRef]") -> Tensor: ...
    @eager
    def compute(self) -> Any:
        """The scores since the last reset, over all ranks: a dict of scalar tensors, or one for `scores="f1"`.

        They lie on the metric's device, as float64 on the CPU and CUDA and as float32 elsewhere. With `average=None`
        there is a key for each class, and `scores="f1_per_class"` gives one tensor in class order. Every call syncs.
        """
        link, one_number = self._counter.link, self._settings.one_number
        step = link.step_of_reading()
        if link.tracker is not None and not one_number and not (self._subclass and self._subclass.own_compute):
            logging_slips.refuse_several_under_one_key(link.tracker.trainer, self)
        # Only one number can be logged as it is, and so be read by Lightning for one loader.
        scores = self._scores(step, step.logged_loader if one_number else None)
        if step.phase == "in a step":
            self._note_step_scores(step, scores)
        return scores

    def _scores(self, step: Step, loader: int | None) -> Any:
        reading, total = self._counter.read(self, step, loader, whole=False)
        if total.is_empty:
            self._counter.warn_of_nothing(reading, NO_DATA)
        values = scoring.scores_of(total, self._settings)
        return presented(values, self._settings, self._device, self._defaults.is_wrapped_classwise)

    @eager
    def result(self) -> ConfusionMatrix:
        """The counts of all ranks, as an immutable `ConfusionMatrix` on the CPU. Every rank must call it."""
        reading, total = self._counter.read(self, self._counter.link.step_of_reading(), None, whole=True)
        if total.is_empty and reading.was_reset:
            self._counter.warn_of_nothing(reading, NO_DATA)
        assert total.record is not None
        return ConfusionMatrix._of(standing_somewhere(total.record))

    def plot(self, val: Any = None, ax: "Axes | None" = None) -> "tuple[Figure, Any]":
        """`result().plot(ax)`. Given `val`, what `compute` returned, it plots those scores as torchmetrics does.

        Args:
            val: Scores to plot in place of the matrix.
            ax: The matplotlib axes to draw on. By default it makes a figure.
        """
        return self.result().plot(ax) if val is None else self._plot(val, ax)

    @property
    def higher_is_better(self) -> bool | None:  # type: ignore[override]
        """For a metric with a single score; None with several."""
        names = self._settings.names
        return next(iter(names.values())).higher_is_better if len(names) == 1 else None

    def _by_key(self, scores: Any) -> Mapping[str, Any]:
        return scores if isinstance(scores, Mapping) else {next(iter(self._settings.names)): scores}

    def _is_mean_over_rows(self, key: str) -> bool:
        name = self._settings.names.get(self._settings.bare_key(key))
        return name is not None and name.is_mean_over_rows

    # Keys

    @eager
    def items(self) -> list[tuple[str, Metric]]:
        """Each key of `compute` with a metric for that score alone, which is what `LightningModule.log_dict` takes.

        In a class's key, characters that the Trainer's loggers would reject are replaced.

        >>> from torch_confmat import ConfusionMetrics
        >>> [key for key, score in ConfusionMetrics(3, scores=["accuracy", "f1"], prefix="val_").items()]
        ['val_accuracy', 'val_f1']
        """
        return list(self._key_views().named().items())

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
        return self._key_views().find(key) if isinstance(key, str) else super().__getitem__(key)

    def _key_views(self) -> KeyViews:
        self._counter.link.step_of_reading()
        if self._keys is None:
            own_compute = self._subclass is not None and self._subclass.own_compute
            self._keys = KeyViews(self, self._trial_of_compute(self._counter.peek()) if own_compute else None)
        return self._keys

    def _scores_of_keys(self, step: Step) -> Any:
        """Those of the loader that Lightning reads. A subclass's `compute` finds that by itself."""
        if self._subclass is not None and (self._subclass.own_compute or self._subclass.states.names):
            return self.compute()  # type: ignore[misc]
        scores = self._scores(step, step.logged_loader)
        if step.phase == "in a step":
            self._note_step_scores(step, scores)
        return scores

    # A subclass's own states, which go wherever the counts go

    def add_state(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Adds a subclass's own state, as in torchmetrics."""
        super().add_state(name, *args, **kwargs)
        self._subclass = SubclassAdapter.of(self, options.public_class(self))

    @contextlib.contextmanager
    def _frozen(self, reading: Reading, ranks: Ranks | None) -> Iterator[None]:
        with super()._frozen(reading, ranks), contextlib.ExitStack() as stack:
            if self._subclass is not None:
                states = self._subclass.states
                stack.enter_context(states.showing(states.total(reading.loaders, ranks)))
            yield

    @eager
    def reset(self) -> None:
        """Forgets what this rank has counted. In a Trainer, that is the count that `compute` would read."""
        super().reset()
        if self._subclass is not None:
            self._subclass.follow_reset()

    def _forget_all(self) -> None:
        super()._forget_all()
        if self._subclass is not None:
            self._subclass.follow_reset()

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        before = self._device
        super()._apply(fn)
        if self._subclass is not None and self._device != before:
            self._subclass.states.move(self._counter.book.loaders(), self._device)
        if self._keys is not None:
            self._keys.announce()
        return self

    @property
    def metric_state(self) -> dict[str, Any]:
        """A copy of the counts, as tensors on the CPU, beside a subclass's own states."""
        if self._subclass is None:
            return super().metric_state
        states, counter = self._subclass.states, self._counter
        own = states.current() if isinstance(counter, Frozen) else states.total(counter.peek().loaders, None)
        return super().metric_state | own

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Adds the counts of another metric with the same settings, or its `metric_state`.

        Args:
            incoming_state: The other metric, or its `metric_state`.
        """
        tensors = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        super().merge_state(tensors)
        if self._subclass is not None:
            self._subclass.merge_states(tensors)

    # Settings, which are attributes. An assignment takes effect or raises.

    def __getattr__(self, name: str) -> Any:
        if name in options.FIELDS and "_settings" in self.__dict__:
            return options.attribute(self._settings, name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in options.FIELDS and "_settings" in self.__dict__ and not isinstance(value, Metric):
            ours = options.public_class(self)
            if name in inspect.signature(ours).parameters:
                return self._reconfigure(name, replace(self._settings, **{options.FIELDS[name]: value}))
            if ours is type(self):  # or else it is a subclass's own attribute
                raise AttributeError(f"{ours.__name__} has no setting {name!r}, so assigning it would change nothing.")
        super().__setattr__(name, value)

    def _reconfigure(self, name: str, settings: Settings) -> None:
        old, counter = self._settings, self._counter
        if not settings.counts_like(old) and counter.book.holds_rows(counter.link.step()):
            raise ValueError(f"Changing {name} would mix two ways of counting in one matrix. Call reset() first.")
        if self._is_synced and not (settings.counts_like(old) and settings.reads_like(old)):
            raise TorchMetricsUserError(SYNCED)
        counter.book.use(settings)
        if settings.rules != old.rules and not settings.counts_like(old):
            counter.misreadings.end_pass()
        counter.misreadings.over = False
        self._settings = settings
        if name in _SETTINGS_OF_KEYS:
            self._keys = None

    def extra_repr(self) -> str:
        return options.described(self, self._settings.task)

    # Copies

    def clone(self, prefix: str | None = None, postfix: str | None = None) -> Self:
        """A copy with the same counts, and with another `prefix` or `postfix` if one is given.

        Args:
            prefix: Goes before each key of the copy.
            postfix: Goes after each.
        """
        twin = copy.deepcopy(self)
        for name, value in (("prefix", prefix), ("postfix", postfix)):
            if value is not None:
                twin._reconfigure(name, replace(twin._settings, **{name: value}))  # type: ignore[arg-type]
        return twin

    def _empty_copy(self) -> Self:
        twin = self.clone()
        twin._forget_all()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        if self._subclass is not None and not self._is_synced:
            self._subclass.states.stow()
        fields = {name: value for name, value in super().__getstate__().items() if name not in ("_subclass", "_keys")}
        fields["_settings"] = SharedByCopies(self._settings, (dict, (self._settings.as_dict(),)))
        book, share = self._counter.book, self._counter.share(self)
        fields["_counts"] = checkpoint.pickled(book, lambda each: checkpoint.pickled_rows(each, book.settings, share))
        return fields

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = pickles.upgraded_metric({name: checkpoint.unshared(value) for name, value in state.items()})
        settings, counts = fields.pop("_settings"), fields.pop("_counts")
        settings = settings if isinstance(settings, Settings) else Settings(**settings)
        book = Book(settings, fields["_device"].device)

        def loader(rows: Mapping[str, Any]) -> LoaderCount:
            state = State(settings, book.device, checkpoint.unpickled_rows(rows, settings))
            return LoaderCount(state, rows["updates"], rows["own_states"])

        book.hold(checkpoint.unpickled(counts, loader))
        self._restore(fields, book)
        if self._subclass is not None:
            self._subclass.states.take_up()
