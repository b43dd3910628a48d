"""Overrides what `torchmetrics.Metric` does to its state: reset, sync, moves and checkpoints.

The state here is written in place, and is not registered with `add_state`.

docs/architecture.md says why.

"""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from torch_confmat._common.interrupts import PartlyCounted
from torch_confmat._common.torch_internals import eager
from torch_confmat._metric.setting_attributes import SettingAttributes
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State, Totals
from torch_confmat._steps.trainer_link import DataParallel, TrainerLink
from torch_confmat._tallies.snapshot import STATE_KEYS, MixedShares, Share, Snapshot

if TYPE_CHECKING:
    from torch_confmat._metric.sync import Ranks

# `MetricCollection` makes metrics share one state if their registered states are ever equal, whatever their settings.
# The only state registered here is a NaN, which equals nothing.
_MARKER = "never_equal"

_SAVE_THE_TOTAL = "To save the total, call state_dict inside `with metric.sync_context():` on every rank."
SYNCED = "The metric is synced, and what it counts now would be lost. Call unsync first."


M = TypeVar("M", bound="Lifecycle")
LOOK: Any = object()  # in place of a link to a Trainer, until one has been looked for
_OF_A_RUN: dict[str, Any] = {"_link": LOOK, "_logged": None, "_of_loader": None}  # until the next reset

# Arguments of torchmetrics' classification metrics, and what stands for them here.
_CALLED_OTHERWISE = {
    "task": "use ConfusionMetrics, BinaryConfusionMetrics or MultilabelConfusionMetrics",
    "top_k": "ask for a score such as scores='top5_accuracy'",
    "validate_args": "leave it out, since the checks are always on",
    "multidim_average": "pass group_by='sample', and ask for a score such as 'f1_mean_sample'",
    "normalize": "call result().normalized()",
    "thresholds": "leave it out, since curves choose their own buckets",
    "num_labels": "use MultilabelConfusionMetrics",
    "threshold": "use BinaryConfusionMetrics or MultilabelConfusionMetrics",
    "include_background": "pass exclude_from_average=0 to leave the background out",
    "per_class": "pass average=None",
}


class MetricOptions(TypedDict, total=False):
    """The keywords of `torchmetrics.Metric`."""

    process_group: Any
    sync_on_compute: bool
    dist_sync_on_step: bool
    dist_sync_fn: Callable[..., Any] | None
    distributed_available_fn: Callable[[], bool] | None
    compute_with_cache: bool
    compute_on_cpu: bool


class Lifecycle(SettingAttributes):
    is_differentiable = False
    full_state_update = False
    if TYPE_CHECKING:
        _link: Any  # to the Trainer that runs this epoch; None outside Lightning
        _logged: Any  # what `compute` gave for Lightning's log, and when
        _of_loader: Any  # a copy that counts only the loader under way, where each has keys of its own
        _by_key: Any  # a metric for each key, once one has been asked for

    def __init__(self, task: str, arguments: Mapping[str, Any]) -> None:
        """`arguments` are the `locals()` of a public constructor."""
        kwargs = dict(arguments["kwargs"])
        for name in kwargs.keys() & _CALLED_OTHERWISE.keys():
            raise ValueError(f"{name}= is an argument of torchmetrics. Here, {_CALLED_OTHERWISE[name]}.")
        settings = Settings.of_constructor(task, {"keep_mistakes": kwargs.pop("keep_mistakes", 0), **arguments})
        super().__init__(**kwargs)
        self._start(settings, torch.empty(0, device=self._device).device, None)
        self._own_state: State | None = None  # this rank's, while `_state` holds the total
        self._warned = False
        self.add_state(_MARKER, torch.tensor(float("nan"), device="cpu"))

    def _start(self, settings: Settings, device: torch.device, counted: Snapshot | None) -> None:
        # The base class's wrappers cost more than a small update, and its cache lets a rank skip a sync.
        for wrapped in ("update", "compute"):
            self.__dict__.pop(wrapped, None)
        self.__dict__.update(_OF_A_RUN, _settings=settings, _by_key=None)
        self._state = self._new_state(device, counted)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == _MARKER and self.__dict__.get(name, value) is not value:
            raise TorchMetricsUserError(
                f"{type(self).__name__} cannot share its state, as explicit compute_groups or a Running wrapper ask. "
                "One metric gives any number of scores: list them in scores=."
            )
        super().__setattr__(name, value)

    def _new_state(self, device: torch.device, start: Snapshot | None = None) -> State:
        return State(self._settings, device, start)

    def _reconfigure(self, name: str, settings: Settings) -> None:
        def counting(each: Settings) -> tuple[object, ...]:
            return each.identity, each.keep_mistakes, each.tag_names

        old, state = self._settings, self._state
        if counting(settings) != counting(old) and self._update_count:
            raise ValueError(f"Changing {name} would mix two ways of counting in one matrix. Call reset() first.")
        if counting(settings) != counting(old) or (settings.rules, settings.backend) != (old.rules, old.backend):
            if self._is_synced:
                raise TorchMetricsUserError(SYNCED)
            self._state = State(settings, state.device, state.snapshot() if self._update_count else None)
        self._settings = self._state.settings = settings
        if name in ("scores", "average", "class_names", "num_classes", "num_labels", "tag_names", "ignore_index"):
            self._by_key = self._logged = None

    def clone(self: M, prefix: str | None = None, postfix: str | None = None) -> M:
        """A copy with the same counts, and with another `prefix` or `postfix` if one is given."""
        twin = copy.deepcopy(self)
        for name, value in (("prefix", prefix), ("postfix", postfix)):
            if value is not None:
                twin._reconfigure(name, replace(twin._settings, **{name: value}))  # type: ignore[arg-type]
        return twin

    def _empty_copy(self: M) -> M:
        twin = self.clone()
        twin.reset()
        return twin

    @eager
    def reset(self) -> None:
        """Forgets everything counted on this rank."""
        if self._is_synced:
            self.unsync()
        self._state.clear()
        self.__dict__.update(_OF_A_RUN, _update_count=0, _forward_cache=None, _warned=False)

    # Across ranks

    def _found_link(self) -> TrainerLink | None:
        """Gives the link to the Trainer that ran this epoch. A rank that has had no batch looks for it now."""
        return self._link if isinstance(self._link, TrainerLink) else TrainerLink.find()

    def _data_parallel(self) -> DataParallel | None:
        """The Trainer's ranks, unless the user has said how to sync."""
        link = self._found_link() if self.process_group is None and self.dist_sync_fn is None else None
        return None if link is None else link.ranks

    def _ranks(self, gather: Callable[..., Any] | None = None, group: Any = None) -> "Ranks":
        from torch_confmat._metric.sync import Ranks

        trainers = self._data_parallel()
        return Ranks(
            group or (trainers.group if trainers else self.process_group), gather or self.dist_sync_fn, self._state
        )

    def _has_other_ranks(self) -> bool:
        return self.distributed_available_fn() and ((trainers := self._data_parallel()) is None or trainers.size > 1)

    def _syncs(self) -> bool:
        return self.sync_on_compute and not self._is_synced and self._has_other_ranks()

    def _own_share(self) -> Share:
        if not (self.sync_on_compute and self._has_other_ranks()):
            return Share()
        from torch_confmat._metric.sync import own_share

        return own_share(trainers.group if (trainers := self._data_parallel()) else self.process_group)

    def _total(self) -> Snapshot:
        return self._ranks().total() if self._syncs() else self._state.snapshot()

    def _total_sums(self) -> Totals:
        return self._ranks().total_sums() if self._syncs() else self._state.totals()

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
        available = distributed_available or (self.distributed_available_fn if process_group else self._has_other_ranks)
        if should_sync and available():
            total = self._ranks(dist_sync_fn, process_group).total()
            self._own_state, self._state = self._state, self._new_state(self._state.device, total)
            self._is_synced = True

    def unsync(self, should_unsync: bool = True) -> None:
        if not should_unsync:
            return
        if self._own_state is None:
            raise TorchMetricsUserError("The metric has already been un-synced.")
        self._state, self._own_state, self._is_synced = self._own_state, None, False

    # Between metrics

    @property
    def metric_state(self) -> dict[str, Any]:
        """A copy of the state, as tensors on the CPU."""
        return self._pack(self._state)

    def _pack(self, state: State) -> dict[str, Tensor]:
        from torch_confmat._metric import state_format

        share = Share() if self._is_synced and state is self._state else self._own_share()
        return state_format.pack(state.snapshot(), self._settings, share)

    def _pack_for_checkpoint(self, state: State) -> dict[str, Tensor]:
        """Packs the state, or an empty one if an update was interrupted: the checkpoint matters more."""
        try:
            return self._pack(state)
        except PartlyCounted:
            warnings.warn("An update was interrupted, so the metric is saved without its counts.", stacklevel=3)
            return self._pack(self._new_state(torch.device("cpu")))

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Adds the counts of another metric with the same settings, or its `metric_state`."""
        if self._is_synced:
            raise TorchMetricsUserError(SYNCED)
        from torch_confmat._metric import state_format

        tensors = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        self._state.absorb(state_format.unpack(tensors, self._settings)[0])
        self._update_count += 1

    # Between devices

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "Lifecycle":
        """Follows a move to another device, and ignores a change of dtype."""
        device = fn(torch.empty(0, dtype=torch.uint8, device=self._state.device)).device
        if device.type != "meta":  # a wrapper that shares this state then finds it moved, and assigns the same tensor
            self.__dict__[_MARKER] = fn(self.__dict__[_MARKER])
        if self._link is None:  # a Trainer moves its module before it runs
            self._link = LOOK
        if device != self._state.device:
            if self._is_synced:
                self._own_state = self._own_state and self._moved(self._own_state, device)
            self._state, self._device = self._moved(self._state, device), device
        return self

    def _moved(self, state: State, device: torch.device) -> State:
        return self._new_state(device, state.snapshot() if self._has_data(state) else None)

    def _has_data(self, state: State) -> bool:
        if state.device.type == "cpu":
            return self._update_count > 0 or self._is_synced
        return state.device.type != "meta"  # a replayed CUDA graph counts without calling update

    def set_dtype(self, dst_type: str | torch.dtype) -> "Lifecycle":
        """Does nothing: a narrower dtype would round the counts."""
        return self

    # To and from storage

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        """Empty without `persistent(True)`. It never communicates, so under DDP it holds this rank's share."""
        saved = torch.nn.Module.state_dict(self, destination=destination, prefix=prefix, keep_vars=keep_vars)
        if self._persistent[_MARKER]:
            from torch_confmat._metric import state_format

            tensors = state_format.of_fixed_size(self._pack_for_checkpoint(self._state), self._settings)
            saved.update({prefix + key: tensor for key, tensor in tensors.items()})
        return saved

    def __getattr__(self, name: str) -> Any:
        # torch.distributed.checkpoint wants an attribute for each key of a state_dict.
        return self.metric_state.get(name) if name in STATE_KEYS else super().__getattr__(name)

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
                self._restore(tensors)
        except MixedShares as error:
            self.reset()
            warnings.warn(f"{error} {_SAVE_THE_TOTAL}", stacklevel=2)
        except ValueError as error:
            error_msgs.append(f"{prefix or 'metric'}: {error}")  # torch raises these together
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _restore(self, tensors: Mapping[str, Any]) -> None:
        """Loads saved counts into one rank only, since the next sync would otherwise multiply them."""
        from torch_confmat._metric import state_format

        snapshot, theirs = state_format.unpack(tensors, self._settings)
        ours = self._own_share()
        self.reset()
        if theirs.rank % ours.world == ours.rank:
            self._state.absorb(snapshot)
            self._update_count = int(len(snapshot.slots) > 0)
        if theirs.world > 1 and theirs != ours and len(snapshot.slots):
            warnings.warn(
                f"The loaded counts are only the share of rank {theirs.rank} of {theirs.world}; the other shares are "
                f"lost. {_SAVE_THE_TOTAL}",
                stacklevel=2,
            )

    def __getstate__(self) -> dict[str, Any]:
        # The state goes as arrays: a tensor that is handed to spawned processes is shared by all of them.
        state = self._own_state or self._state
        fields = super().__getstate__() | {"_own_state": None, "_is_synced": False, "_forward_cache": None}
        fields = {name: value for name, value in fields.items() if name not in (*_OF_A_RUN, "_by_key")}
        fields["_modules"] = {name: each for name, each in self._modules.items() if name != "keyed_scores"}
        fields["_settings"] = _SharedByCopies(self._settings, (dict, (self._settings.as_dict(),)))
        fields[_MARKER] = self._defaults[_MARKER]
        tensors = self._pack_for_checkpoint(state) if self._has_data(state) else {}
        fields["_state"] = {key: tensor.numpy() for key, tensor in tensors.items()}
        fields["_device"] = torch.empty(0, device=state.device)  # as a tensor, so that map_location applies
        if self.process_group is not None:
            from torch_confmat._metric.sync import UnpickledGroup

            fields["process_group"] = _SharedByCopies(self.process_group, (UnpickledGroup, ()))
        return fields

    def __setstate__(self, state: dict[str, Any]) -> None:
        from torch_confmat._metric import state_format
        from torch_confmat._migrations import pickles

        state = {name: each.value if isinstance(each, _SharedByCopies) else each for name, each in state.items()}
        state = pickles.upgraded_metric(state)
        settings = state["_settings"] if isinstance(state["_settings"], Settings) else Settings(**state["_settings"])
        super().__setstate__(state | {"_settings": settings, "_device": state["_device"].device})
        tensors = {key: torch.from_numpy(array) for key, array in state["_state"].items()}
        self._start(settings, self._device, state_format.unpack(tensors, settings)[0] if tensors else None)


class _SharedByCopies:
    """A value that a deep copy shares, and that a pickle holds in another form.

    The metric itself has no `__deepcopy__`, since a wrapper that forwards attributes would take it for its own.
    """

    def __init__(self, value: Any, pickled: tuple[Any, ...]) -> None:
        self.value, self._pickled = value, pickled

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled
