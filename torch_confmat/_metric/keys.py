"""One key of a metric as a `Metric` of its own, which is what Lightning logs."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric

from torch_confmat._common.torch_internals import eager
from torch_confmat._metric.settings import Settings
from torch_confmat._steps import lightning_internals, log_keys
from torch_confmat._steps.tracker import Tracker


class View(Metric):
    """Shows one score of another metric, its `owner`. It holds no state, and all views share one `compute`."""

    __jit_unused_properties__: ClassVar[list[str]] = [*Metric.__jit_unused_properties__, "_forward_cache"]
    full_state_update = False
    if TYPE_CHECKING:
        owner: Any

    def __init__(self, owner: Any) -> None:
        super().__init__()
        self._unwrap()
        self.__dict__["owner"] = owner  # not as a submodule, so that a model's tree of modules shows no more of it

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._unwrap()

    def _unwrap(self) -> None:
        """The base class's wrappers would cache and sync."""
        del self.update, self.compute

    def _pick(self, scores: Any) -> Any:
        """Its own score, from what the owner gives."""
        raise NotImplementedError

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
    def compute(self) -> Any:
        return self._pick(self.owner._compute_for_views())

    def reset(self) -> None:
        if self.owner._needs_reset():
            self.owner.reset()


class OneKey(View):
    """`key` is as in the owner's `compute`, without its prefix. `index` is the class's, for a key of one class."""

    def __init__(self, owner: Any, score: str, key: str, index: int | None) -> None:
        super().__init__(owner)
        self.score, self.key, self.index = score, key, index

    def _pick(self, scores: Any) -> Tensor:
        if isinstance(scores, Tensor):
            return scores if self.index is None else scores[self.index]
        full = self.owner._settings.full_key(self.key)
        return scores[full if full in scores else self.key]  # a subclass's own key may lack the prefix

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

    def __init__(self, owner: Any, computed: Any = None) -> None:
        """`computed` is what a subclass's own `compute` gives, whose keys may be any."""
        settings: Settings = owner._settings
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
        self.by_key = {key: OneKey(owner, score, key, index) for key, (score, index) in places.items()}
        self._named: tuple[Any, dict[str, OneKey]] = None, {}
        self._loggable_in: Any = None
        self.are_kept_elsewhere = False  # whether some were handed out before the run, to be logged in it

    def named(self, settings: Settings, tracker: Tracker | None) -> dict[str, OneKey]:
        """By their full keys. In a class's key, characters that the Trainer's loggers would reject are replaced."""
        trainer: Any = None if tracker is None else tracker.trainer
        only_ascii = log_keys.need_ascii(trainer.loggers if trainer else ())
        if self._named[0] != (settings.prefix, settings.postfix, only_ascii):
            self._named = (settings.prefix, settings.postfix, only_ascii), self._name(settings, only_ascii)
        if tracker is None:
            self.are_kept_elsewhere = True
        elif self._loggable_in is not tracker.step.pass_ or self._loggable_in is None:
            lightning_internals.make_loggable(trainer.lightning_module, list(self.by_key.values()))
            self._loggable_in = tracker.step.pass_
        return self._named[1]

    def _name(self, settings: Settings, only_ascii: bool) -> dict[str, OneKey]:
        views = self.by_key.values()
        of_classes = any(view.index is not None for view in views)
        labels = log_keys.safe_keys(settings.empty.all_names(), only_ascii) if of_classes else []
        named = {view.key if view.index is None else f"{view.score}/{labels[view.index]}": view for view in views}
        return {key if key in self._verbatim else settings.full_key(key): view for key, view in named.items()}

    def find(self, key: str, settings: Settings, tracker: Tracker | None) -> OneKey:
        """By its key in `items` or in `compute`, with or without the prefix."""
        named, bare = self.named(settings, tracker), settings.bare_key(key)
        for keys, spelt in ((named, key), (self.by_key, key), (self.by_key, bare), (named, settings.full_key(key))):
            if spelt in keys:
                return keys[spelt]
        known = ", ".join(list(self.by_key)[:20])
        raise KeyError(f"This metric has no key {key!r}. It has {known}; for another score, add it to scores=.")

    def announce(self, tracker: Tracker) -> None:
        """Lets a Trainer log the views that the user took before it ran."""
        if self.are_kept_elsewhere:
            tracker.loggable.update({id(view): view for view in self.by_key.values()})
