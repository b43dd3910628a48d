"""The parts of `torchmetrics.Metric` that move state about, redone for a state that is written in place."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from torch_confmat._compat import pickles
from torch_confmat._counting.interrupts import PartlyCounted
from torch_confmat._metrics import packing
from torch_confmat._metrics.eager import eager
from torch_confmat._metrics.setting_attributes import SettingAttributes
from torch_confmat._metrics.settings import Settings
from torch_confmat._metrics.state import State, Totals
from torch_confmat._metrics.sync import Ranks, UnpickledGroup, own_share
from torch_confmat._tallies.snapshot import Snapshot

# `MetricCollection` makes metrics share one state if their registered states are ever equal, whatever their settings.
# The only state registered here is a NaN, which equals nothing.
_MARKER = "never_equal"

_SAVE_THE_TOTAL = "To save the total, call state_dict inside `with metric.sync_context():` on every rank."
SYNCED = "The metric is synced, and what it counts now would be lost. Call unsync first."


class Lifecycle(SettingAttributes):
    is_differentiable = False
    full_state_update = False

    def __init__(self, settings: Settings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._settings = settings
        self._state = self._new_state(torch.empty(0, device=self._device).device)
        self._own_state: State | None = None  # this rank's, while `_state` holds the total
        self._warned = False
        self.add_state(_MARKER, torch.tensor(float("nan"), device="cpu"))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == _MARKER and name in self.__dict__:
            raise TorchMetricsUserError(
                f"{type(self).__name__} cannot share its state, as explicit compute_groups or a Running wrapper ask. "
                "One metric gives any number of scores: list them in scores=."
            )
        super().__setattr__(name, value)

    # The base class's wrappers cost more than a small update, and its cache lets a rank skip a sync that others enter.
    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        return compute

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

    @eager
    def reset(self) -> None:
        """Forgets everything counted on this rank."""
        if self._is_synced:
            self.unsync()
        self._state.clear()
        self._update_count, self._forward_cache, self._warned = 0, None, False

    # Across ranks

    def _ranks(self, gather: Callable[..., Any] | None = None, group: Any = None) -> Ranks:
        return Ranks(group or self.process_group, gather or self.dist_sync_fn, self._state)

    def _syncs(self) -> bool:
        return self.sync_on_compute and not self._is_synced and self.distributed_available_fn()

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
        if should_sync and (distributed_available or self.distributed_available_fn)():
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
        whole = not self.sync_on_compute or (self._is_synced and state is self._state)
        share = packing.Share() if whole else own_share(self.process_group)
        return packing.pack(state.snapshot(), self._settings, share)

    def _pack_for_checkpoint(self, state: State) -> dict[str, Tensor]:
        """One that is saved for a signal, or after Ctrl-C, matters more than this epoch's counts."""
        try:
            return self._pack(state)
        except PartlyCounted:
            warnings.warn("An update was interrupted, so the metric is saved without its counts.", stacklevel=3)
            return self._pack(self._new_state(torch.device("cpu")))

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Adds the counts of another metric with the same settings, or its `metric_state`."""
        if self._is_synced:
            raise TorchMetricsUserError(SYNCED)
        tensors = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        self._state.absorb(packing.unpack(tensors, self._settings)[0])
        self._update_count += 1

    # Between devices

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "Lifecycle":
        """Follows a move to another device, and ignores a change of dtype."""
        device = fn(torch.empty(0, dtype=torch.uint8, device=self._state.device)).device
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
            tensors = packing.of_fixed_size(self._pack_for_checkpoint(self._state), self._settings)
            saved.update({prefix + key: tensor for key, tensor in tensors.items()})
        return saved

    def __getattr__(self, name: str) -> Any:
        # torch.distributed.checkpoint wants an attribute for each key of a state_dict.
        return self.metric_state.get(name) if name in packing.KEYS else super().__getattr__(name)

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
        tensors = {key: state_dict.pop(prefix + key) for key in packing.KEYS if prefix + key in state_dict}
        try:
            if tensors:
                self._restore(tensors)
        except packing.MixedShares as error:
            self.reset()
            warnings.warn(f"{error} {_SAVE_THE_TOTAL}", stacklevel=2)
        except ValueError as error:
            error_msgs.append(f"{prefix or 'metric'}: {error}")  # torch raises these together
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _restore(self, tensors: Mapping[str, Any]) -> None:
        """Only one rank takes the counts, or the next sync would multiply them."""
        snapshot, theirs = packing.unpack(tensors, self._settings)
        ours = own_share(self.process_group) if self.sync_on_compute else packing.Share()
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
        fields["_settings"] = self._settings.as_dict()
        tensors = self._pack_for_checkpoint(state) if self._has_data(state) else {}
        fields["_state"] = {key: tensor.numpy() for key, tensor in tensors.items()}
        fields["_device"] = torch.empty(0, device=state.device)  # as a tensor, so that map_location applies
        if self.process_group is not None:
            fields["process_group"] = UnpickledGroup()
        return fields

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.upgraded_metric(state)
        super().__setstate__(state | {"_settings": Settings(**state["_settings"])})
        self._device = state["_device"].device
        tensors = {key: torch.from_numpy(array) for key, array in state["_state"].items()}
        self._state = self._new_state(self._device, packing.unpack(tensors, self._settings)[0] if tensors else None)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Lifecycle":
        twin = memo[id(self)] = type(self).__new__(type(self))
        memo[id(self.class_names)] = self.class_names  # immutable, and there may be a million
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin.process_group = self.process_group
        return twin
