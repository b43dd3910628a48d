"""The way from `update` to `compute`, shared by all the metrics."""

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from torch_confmat._counting import doubts, faults, inputs, labels
from torch_confmat._counting.devices import send
from torch_confmat._metrics.eager import eager
from torch_confmat._metrics.lifecycle import SYNCED, Lifecycle
from torch_confmat._result.arguments import NO_DATA, warn_if_doubtful, warn_if_no_positive
from torch_confmat._result.for_trainers import by_class
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._result.outside_counts import check_values
from torch_confmat._statistics.by_group import value
from torch_confmat._statistics.record import Record
from torch_confmat._tallies.keys import SAMPLE, key_columns
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class BaseConfusionMetrics(Lifecycle):
    _only_warned_of: frozenset[str] = frozenset()  # kinds of invalid value, whatever `on_invalid` says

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
        if not (mask is weight is ids is groups is None and self._state.add_plain_rows(preds, target)):
            self._count(preds, target, mask, weight, ids, groups, False)
        self.__dict__["_update_count"] += 1  # `Module.__setattr__` takes a tenth of a small update

    def _count(
        self, preds: Any, target: Any, mask: Any, weight: Any, ids: Any, groups: Any, read: bool
    ) -> Snapshot | None:
        if self._is_synced:
            raise TorchMetricsUserError(SYNCED)
        settings, state = self._settings, self._state
        batch = inputs.check(settings.rules, state.device, preds, target, mask, weight)
        if ids is not None and not takes_ids(settings):
            raise ValueError(
                "`ids` was given to a metric that has no use for them. Construct it with keep_mistakes=k, "
                "keep_samples=True or group_by='sample'."
            )
        if groups is not None and not takes_groups(settings):
            raise ValueError("`groups` was given to a metric that has no use for them. Name the grouping in group_by.")
        if not state.opening and settings.integers_are_ambiguous and _holds_numbers(target):
            warnings.warn(doubts.INDICES_OR_NAMES, stacklevel=2)
        added = None
        if batch.target.numel():
            keys = {} if state.log is None else key_columns(ids, groups, settings.group_by, batch.target.shape[0])
            added = state.add(batch, keys, self._object, read)
        if state.on_host and state.doubts:
            self._voice_doubts()
        return added

    def _object(self, kinds: Iterable[str], explain: Callable[[], str]) -> None:
        """Raises or warns about invalid values. The message is costly, and only made if it will be shown."""
        if self._settings.on_invalid != "warn" and not self._only_warned_of.issuperset(kinds):
            raise ValueError(explain())
        if not self._warned:
            # Without a registry, Python does not hide the same message in a later epoch.
            warnings.warn_explicit(f"{explain()} Invalid positions are left out.", UserWarning, "torch_confmat", 0)
            self._warned = True

    def _object_to_tallied(self, record: Record) -> None:
        if record.invalid:
            self._object(record.invalid, lambda: faults.explain_tallied(record.invalid, self._settings.rules))

    def _voice_doubts(self) -> None:
        found, self._state.doubts = self._state.doubts, {}
        for message, due in found.items():
            if due:
                warnings.warn(message, stacklevel=2)

    @torch.jit.unused
    @eager
    def forward(
        self, preds: Any, target: Any, *, mask: Any = None, weight: Any = None, ids: Any = None, groups: Any = None
    ) -> Any:
        """Counts a batch as `update` does, and returns the scores of this batch alone. This waits for the device."""
        added = self._count(preds, target, mask, weight, ids, groups, True) or self._state.alone()
        self.__dict__["_update_count"] += 1
        if self.dist_sync_on_step and self.distributed_available_fn():
            added = self._ranks().total_of(added)
        scores = self.__dict__["_forward_cache"] = self._present(self._settings.empty.holding(added))
        return scores

    @eager
    def result(self) -> ConfusionMatrix:
        """The counts of all ranks, as an immutable `ConfusionMatrix` on the CPU. Every rank must call it."""
        return ConfusionMatrix._of(self._record())

    def _record(self) -> Record:
        record = self._settings.empty.holding(self._total())
        self._voice_doubts()
        for name in self._settings.names.values():
            warn_if_no_positive(record, name)
        if record.weighted:
            check_values(record.counts.values)
        self._object_to_tallied(record)
        return self._noting_lost_mistakes(record)

    def _noting_lost_mistakes(self, record: Record) -> Record:
        """Counts that were loaded or merged may have come with fewer kept mistakes, or with none."""
        if (wanted := self._settings.keep_mistakes) and Mistakes not in record.parts:
            return record.lacking([Mistakes], "some counts came from a metric that kept none")
        if wanted and (limit := record.part(Mistakes).limit) < wanted:
            return record.remarking(f"Some counts came from a metric with keep_mistakes={limit}, so no more are kept.")
        return record

    @eager
    def compute(self) -> Any:
        """The scores since the last reset, over all ranks: a dict of scalar tensors, or one for `scores="f1"`."""
        record = self._record()
        if record.total == 0:
            warnings.warn(NO_DATA, stacklevel=3)
        return self._present(record)

    def plot(self, val: Any = None, ax: "Axes | None" = None) -> "tuple[Figure, Any]":
        """`result().plot(ax)`. Given `val`, what `compute` returned, it plots those scores as torchmetrics does."""
        return self.result().plot(ax) if val is None else self._plot(val, ax)

    def _present(self, record: Record) -> Any:
        settings = self._settings
        scores: dict[str, Any] = {}
        for key, name in settings.names.items():
            found = value(record, name)
            warn_if_doubtful(record, name)
            if settings.one_tensor:
                return _on_device(found, self._state.device)
            if found.ndim:
                scores |= by_class(key, found, record)
            else:
                scores[key] = found
        return as_tensors(scores, self._state.device)

    def extra_repr(self) -> str:
        settings = self._settings
        return f"shape={settings.layout.shape}, scores={tuple(settings.names)}, average={settings.average!r}"


def _holds_numbers(target: Any) -> bool:
    return isinstance(target, Tensor) or labels.as_array("target", target).dtype != object


def takes_ids(settings: Any) -> bool:
    """Of a metric, or of its settings."""
    return bool(settings.keep_mistakes or settings.keep_samples or SAMPLE in settings.group_by)


def takes_groups(settings: Any) -> bool:
    return any(name != SAMPLE for name in settings.group_by)


def _on_device(values: Any, device: torch.device) -> Tensor:
    """Float64, unless the device may lack it."""
    tensor = torch.from_numpy(np.array(values, np.float64))
    return tensor if device.type == "cpu" else send(tensor if device.type == "cuda" else tensor.float(), device)


def as_tensors(scores: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    """On the metric's device, where loggers reduce them."""
    if device.type == "cpu":
        return {name: torch.from_numpy(np.array(each)) for name, each in scores.items()}
    return dict(zip(scores, _on_device(list(scores.values()), device).unbind(), strict=True))
