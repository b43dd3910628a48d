"""One key of a metric as a `Metric` of its own, which is what Lightning logs."""

from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import torch
from torch import Tensor
from torchmetrics import Metric

from torch_confmat._common.torch_internals import eager
from torch_confmat._metric.counter import Counter
from torch_confmat._metric.settings import Settings
from torch_confmat._steps import lightning_internals, log_keys
from torch_confmat._steps.step import Step


class Owner(Protocol):
    """The metric whose keys these are."""

    _counter: Counter
    _settings: Settings
    _forward_cache: Any

    @property
    def device(self) -> torch.device: ...

    def reset(self) -> None: ...

    def _key_views(self) -> "KeyViews": ...

    def _scores_of_keys(self, step: Step) -> Any: ...


class OneKey(Metric):
    """Shows one score of another metric. It holds no state, and all keys share one `compute`."""

    __jit_unused_properties__: ClassVar[list[str]] = [*Metric.__jit_unused_properties__, "_forward_cache"]
    full_state_update = False
    if TYPE_CHECKING:
        owner: Owner

    def __init__(self, owner: Owner, score: str, key: str, index: int | None) -> None:
        """`key` is as in the owner's `compute`, without its prefix. `index` is the class's, for a key of one class."""
        super().__init__()
        del self.update, self.compute  # the base class's wrappers would cache and sync
        self.__dict__["owner"] = owner  # not as a submodule, so that a model's tree of modules shows no more of it
        self.score, self.key, self.index = score, key, index

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        del self.update, self.compute

    def _pick(self, scores: Any) -> Tensor:
        if isinstance(scores, Tensor):
            return scores if self.index is None else scores[self.index]
        full = self.owner._settings.full_key(self.key)
        return scores[full if full in scores else self.key]  # a subclass's own key may lack the prefix

    @property
    def device(self) -> torch.device:
        """Lightning moves what it has logged to this device at every step, and so would wait for any other."""
        return self.owner.device

    @property
    def _forward_cache(self) -> Any:
        """What Lightning logs for a step."""
        scores = self.owner._forward_cache
        return None if scores is None else self._pick(scores)

    @_forward_cache.setter
    def _forward_cache(self, value: None) -> None:
        """The base class clears it."""

    @eager
    def compute(self) -> Tensor:
        return self._pick(self.owner._key_views().scores())

    def reset(self) -> None:
        self.owner._key_views().reset()

    def update(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"metric[{self.key!r}] only reads a score. Give the batch to the metric itself.")

    @torch.jit.unused
    def forward(self, *args: Any, **kwargs: Any) -> None:
        self.update()

    def _apply(self, *args: Any, **kwargs: Any) -> "OneKey":
        return self

    def to(self, *args: Any, **kwargs: Any) -> "OneKey":
        """Lightning calls this at every step."""
        return self


class KeyViews:
    """The views of a metric's keys. They are made when one is first asked for."""

    def __init__(self, owner: Owner, computed: Any = None) -> None:
        """`computed` is what a subclass's own `compute` gives, whose keys may be any."""
        self._owner, settings = owner, owner._settings
        places: dict[str, tuple[str, int | None]] = {}
        for key in settings.names:
            each = range(settings.num_classes) if key in settings.per_class_keys else None
            indices = {key: None} if each is None else settings.empty.keyed_by_class(key, each)
            places |= {full: (key, index) for full, index in indices.items()}
        self._verbatim: set[str] = set()  # a subclass's keys that take no prefix
        if isinstance(computed, dict):
            bare = {settings.full_key(key): key for key in places}
            given: list[str] = list(computed)
            self._verbatim = computed.keys() - bare.keys()
            places = {bare.get(key, key): places[bare[key]] if key in bare else (key, None) for key in given}
        elif isinstance(computed, Tensor) and computed.ndim == 0:
            first = next(iter(settings.names))
            places = {first: (first, None)}
        self._by_key = {key: OneKey(owner, score, key, index) for key, (score, index) in places.items()}
        self._named: tuple[Any, dict[str, OneKey]] = None, {}
        self._loggable_in: Any = None
        self._are_kept_elsewhere = False  # whether some were handed out before the run, to be logged in it
        # Each with the step and the book's changes at which it was done:
        self._latest_scores: tuple[Step | None, int, Any] = None, 0, None
        self._latest_reset: tuple[Step | None, int] = None, 0

    # Lightning reads each key, and then resets each

    def scores(self) -> Any:
        """All keys share one `compute`, and so one sync. Every rank reads them between the same two hooks."""
        owner, counter = self._owner, self._owner._counter
        step = counter.link.step_of_reading()
        known_step, changes, scores = self._latest_scores
        if known_step is step and changes == counter.book.changes:
            return scores
        scores = owner._scores_of_keys(step)
        if self._stay_true(step):
            self._latest_scores = step, counter.book.changes, scores
        return scores

    def _stay_true(self, step: Step) -> bool:
        """Elsewhere than between two hooks, some ranks may be fed between two reads, or a CUDA graph count unseen."""
        if step.pass_ is not None and step.phase != "in a step":
            return True
        owner: Any = self._owner
        has_own_states = len(owner._defaults) > 1
        return owner.device.type == "cpu" and not has_own_states and not owner._counter.has_other_ranks(owner, step)

    def reset(self) -> None:
        counter = self._owner._counter
        step, (known_step, changes) = counter.link.step(), self._latest_reset
        if step.pass_ is None or known_step is not step or changes != counter.book.changes:
            self._owner.reset()
            self._latest_reset = step, self._owner._counter.book.changes

    # Finding them

    def named(self) -> dict[str, OneKey]:
        """By their full keys. In a class's key, characters that the Trainer's loggers would reject are replaced."""
        settings, link = self._owner._settings, self._owner._counter.link
        trainer: Any = None if link.tracker is None else link.tracker.trainer
        only_ascii = log_keys.need_ascii(trainer.loggers if trainer else ())
        if self._named[0] != (settings.prefix, settings.postfix, only_ascii):
            self._named = (settings.prefix, settings.postfix, only_ascii), self._name(settings, only_ascii)
        if trainer is None:
            self._are_kept_elsewhere = True
        elif (pass_ := link.step().pass_) is not self._loggable_in or pass_ is None:
            lightning_internals.make_loggable(trainer.lightning_module, list(self._by_key.values()))
            self._loggable_in = pass_
        return self._named[1]

    def _name(self, settings: Settings, only_ascii: bool) -> dict[str, OneKey]:
        views = self._by_key.values()
        of_classes = any(view.index is not None for view in views)
        labels = log_keys.safe_keys(settings.empty.all_names(), only_ascii) if of_classes else []
        named = {view.key if view.index is None else f"{view.score}/{labels[view.index]}": view for view in views}
        return {key if key in self._verbatim else settings.full_key(key): view for key, view in named.items()}

    def find(self, key: str) -> OneKey:
        """By its key in `items` or in `compute`, with or without the prefix."""
        settings, named = self._owner._settings, self.named()
        bare, full = settings.bare_key(key), settings.full_key(key)
        for keys, spelt in ((named, key), (self._by_key, key), (self._by_key, bare), (named, full)):
            if spelt in keys:
                return keys[spelt]
        known = ", ".join(list(self._by_key)[:20])
        raise KeyError(f"This metric has no key {key!r}. It has {known}; for another score, add it to scores=.")

    def announce(self) -> None:
        """Lets a Trainer log the views that the user took before it ran."""
        tracker = self._owner._counter.link.tracker
        if self._are_kept_elsewhere and tracker is not None:
            tracker.loggable.update({id(view): view for view in self._by_key.values()})
