"""The way from `update` to `compute`, shared by all the metrics."""

import inspect
import reprlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, overload

import numpy as np
import torch
from torch import Tensor
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from torch_confmat._common import call_stack
from torch_confmat._common.devices import send, widest_float
from torch_confmat._common.layout import FAULT_NAMES, NAN_SCORE, NO_SCORE, faults_by_name
from torch_confmat._common.torch_internals import eager
from torch_confmat._inputs import dataframes, labels
from torch_confmat._inputs.batch import Batch
from torch_confmat._inputs.first_batches import MISREADINGS
from torch_confmat._inputs.ids import SAMPLE, key_columns
from torch_confmat._metric.in_lightning import InLightning
from torch_confmat._metric.state import Totals
from torch_confmat._metric.torchmetrics_overrides import SYNCED
from torch_confmat._scores.arguments import NO_DATA, ScoreRef, Scores
from torch_confmat._scores.record import Record
from torch_confmat._steps import lightning_internals
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from torch_confmat._result.matrix import ConfusionMatrix


# Mixed precision skips a training step whose scores have overflowed, and trains on.
_OVERFLOWS = frozenset(FAULT_NAMES[slot - 1] for slot in (NAN_SCORE, NO_SCORE))

_OF_TORCHMETRICS = {"sync_on_compute": True, "dist_sync_on_step": False, "process_group": None, "dist_sync_fn": None}
_SHORT = reprlib.Repr()
_SHORT.maxtuple = _SHORT.maxdict = 12
_SHORT.maxstring = _SHORT.maxother = 60

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # The type of `scores` tells a type checker whether `compute` gives one tensor or a dict.
    ScoresType = TypeVar("ScoresType", bound=Scores, covariant=True, default=tuple[str, ...])

    class _ByScores(Generic[ScoresType]): ...

else:  # LightningCLI reads the annotations, and would take a type variable's default for its only type
    ScoresType = Scores

    class _ByScores:
        def __class_getitem__(cls, scores: object) -> type:
            return cls


_Several = list[Any] | tuple[Any, ...] | Mapping[str, Any]


class BaseConfusionMetrics(InLightning, _ByScores[ScoresType]):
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
        self._count(preds, target, mask, weight, ids, groups, False)
        self.__dict__["_update_count"] += 1  # `Module.__setattr__` takes a tenth of a small update

    def _count(
        self, preds: Any, target: Any, mask: Any, weight: Any, ids: Any, groups: Any, alone: bool
    ) -> Rows | None:
        """Checks and counts a batch. With `alone`, it gives the rows that score this batch by itself, if it has any."""
        if self._is_synced:
            raise TorchMetricsUserError(SYNCED)
        settings, state = self._settings, self._state
        plan, batch = state.plans.find(preds, target, mask, weight, alone, state.plan)
        if ids is not None and not takes_ids(settings):
            raise ValueError(
                "`ids` was given to a metric that has no use for them. Construct it with keep_mistakes=k, "
                "keep_samples=True or group_by='sample'."
            )
        if groups is not None and not takes_groups(settings):
            raise ValueError("`groups` was given to a metric that has no use for them. Name the grouping in group_by.")
        if settings.integers_are_ambiguous and (_holds_numbers(target) or _holds_numbers(preds, floats=False)):
            raise ValueError(
                "Integer labels could be indices into class_names, or the names themselves, which are the same "
                "integers in another order. If the labels are names, pass them as strings. If they are indices, give "
                "class_names as a mapping, such as class_to_idx or dict(enumerate(names))."
            )
        step = None if self._link is None else self._enter_step()
        if not plan.rows:
            return None
        if step is not None and batch.weight is not None:
            self._refuse_rounded_weights(batch.weight)
        if step is not None and (real := self._without_padding(step, batch)) is not batch:
            plan, batch = state.plans.of_checked(real, alone, state.plan), real
        keys = {} if state.tallies is None else key_columns(ids, groups, settings.group_by, plan.rows)
        rows = state.add(plan, batch, keys, self._refuse)
        if step is not None and self._of_loader is not None:
            self._of_loader.update(preds, target, mask=mask, weight=weight, ids=ids, groups=groups)
        return rows

    def _refuse(self, batch: Batch, found: Sequence[int]) -> None:
        from torch_confmat._count import fault_messages

        self._object(faults_by_name(found), lambda: fault_messages.explain(batch, self._settings.rules, found))

    def _object(self, kinds: Iterable[str], explain: Callable[[], str]) -> None:
        """Raises or warns about invalid values. The message is costly, and only made if it will be shown."""
        overflow_in_training = _OVERFLOWS.issuperset(kinds) and (link := self._found_link()) and link.training
        if self._settings.on_invalid != "warn" and not overflow_in_training:
            raise ValueError(explain())
        if not self._warned:
            # Without a registry, Python does not hide the same message in a later epoch.
            warnings.warn_explicit(f"{explain()} Invalid positions are left out.", UserWarning, "torch_confmat", 0)
            self._warned = True

    def _object_to_tallied(self, invalid: dict[str, int]) -> None:
        if invalid:
            from torch_confmat._count import fault_messages

            self._object(invalid, lambda: fault_messages.explain_tallied(invalid, self._settings.rules))

    def _refuse_misreading(self) -> None:
        """Raises if a device's first batches were misdescribed. The CPU has refused such batches already."""
        if not self._state.on_host and (found := self._state.opening.misreading()) is not None:
            raise ValueError(MISREADINGS[found])

    @torch.jit.unused
    @eager
    def forward(
        self, preds: Any, target: Any, *, mask: Any = None, weight: Any = None, ids: Any = None, groups: Any = None
    ) -> Any:
        """Counts a batch as `update` does, and returns the scores of this batch alone.

        On an accelerator it does not wait for the device, if the scores are accuracy and ratios of a class's counts.
        """
        rows, settings, state = self._count(preds, target, mask, weight, ids, groups, True), self._settings, self._state
        self.__dict__["_update_count"] += 1
        if self.dist_sync_on_step and self._has_other_ranks():
            values = self._values(settings.empty.holding(self._ranks().total_of(state.snapshot_of(rows))))
        elif rows is None or settings.scores_read != {"class sums on any device"}:
            values = self._values(settings.empty.holding(state.snapshot_of(rows)))
        else:
            values = settings.scores_of_sums.of_batch(state.sums_of(rows))
        scores = self.__dict__["_forward_cache"] = self._present(values)
        return scores

    @eager
    def result(self) -> "ConfusionMatrix":
        """The counts of all ranks, as an immutable `ConfusionMatrix` on the CPU. Every rank must call it."""
        from torch_confmat._result.matrix import ConfusionMatrix

        return ConfusionMatrix._of(self._record())

    def _record(self) -> Record:
        record = self._settings.empty.holding(self._total())
        self._check_total(record.invalid, record.counts.values)
        if self._sorts_on_device() and record.part(Curves).exact:
            rows = record.part(Curves).rows()
            rows.columns = {name: send(column, self._state.device) for name, column in rows.columns.items()}
            record.memo.update(self._areas(rows))
        return self._noting_lost_mistakes(record)

    def _check_total(self, invalid: dict[str, int], amounts: np.ndarray) -> None:
        self._refuse_misreading()
        if self._settings.weighted:
            from torch_confmat._result.outside_counts import check_values

            check_values(amounts)
        self._object_to_tallied(invalid)

    def _sorts_on_device(self) -> bool:
        return "areas" in self._settings.scores_read and not self._state.on_host and self._state.device.type != "mps"

    def _areas(self, rows: Rows | None) -> dict[Any, np.ndarray]:
        from torch_confmat._scores import areas_on_device

        settings = self._settings
        return areas_on_device.memo(rows, settings.names.values(), settings.layout.kind, settings.policy)

    def _noting_lost_mistakes(self, record: Record) -> Record:
        """Adds a note if counts that were loaded or merged came with fewer kept mistakes, or with none."""
        if (wanted := self._settings.keep_mistakes) and Mistakes not in record.parts:
            return record.lacking([Mistakes], "some counts came from a metric that kept none")
        if wanted and (limit := record.part(Mistakes).limit) < wanted:
            return record.remarking(f"Some counts came from a metric with keep_mistakes={limit}, so no more are kept.")
        return record

    @overload
    def compute(self: "BaseConfusionMetrics[_Several]") -> dict[str, Tensor]: ...
    @overload
    def compute(self: "BaseConfusionMetrics[ScoreRef]") -> Tensor: ...
    @eager
    def compute(self) -> Any:
        """The scores since the last reset, over all ranks: a dict of scalar tensors, or one for `scores="f1"`."""
        entry = None if self._link is None else lightning_internals.entry_being_read()
        if entry is not None and entry.metric is self and not self._is_one_number():
            raise ValueError(
                "This metric has several scores, so it cannot be logged under one key or inside a MetricCollection. "
                "Use self.log_dict(metric), or self.log(key, metric[key])."
            )
        if entry is not None and entry.loader_index is not None and self._of_loader is not None:
            return self._of_loader.compute()
        read, areas = self._settings.scores_read, {}
        if self._sorts_on_device() and "more" not in read and not self._syncs():
            areas = self._areas(self._state.scores_on_device())
        counted: Record | Totals
        if "more" in read or ("areas" in read and not areas):
            counted = self._record()
            values = self._values(counted)
        else:
            counted = self._total_sums() if self.distributed_available_fn() else self._state.totals()
            self._check_total(faults_by_name(counted.faults) if counted.faults.any() else {}, counted.sums[::2])
            values = self._settings.scores_of_sums(counted.sums, areas)
        if counted.total == 0:
            warnings.warn(NO_DATA, stacklevel=3)
        return self._present(values)

    def _is_one_number(self) -> bool:
        return self._settings.one_tensor and not any(name.only_per_class for name in self._settings.names.values())

    def plot(self, val: Any = None, ax: "Axes | None" = None) -> "tuple[Figure, Any]":
        """`result().plot(ax)`. Given `val`, what `compute` returned, it plots those scores as torchmetrics does."""
        return self.result().plot(ax) if val is None else self._plot(val, ax)

    def _values(self, record: Record) -> dict[str, Any]:
        from torch_confmat._scores.notes import checked_values

        return checked_values(record, self._settings.names)

    def _present(self, values: dict[str, Any]) -> Any:
        """Turns the scores into what `compute` returns: tensors on the metric's device, under their full keys."""
        settings, device = self._settings, self._state.device
        first = next(iter(values.values()))
        if settings.one_tensor:
            return _on_device(first, device)
        if call_stack.caller_in(("torchmetrics.wrappers.classwise",), depth=9):  # which would take the keys for values
            if len(values) > 1 or not settings.per_class_keys:
                raise ValueError("ClasswiseWrapper needs one score for each class, as in scores='f1_per_class'.")
            return _on_device(first, device)
        scores = values
        if settings.per_class_keys:
            scores = {}
            for key, found in values.items():
                scores |= settings.empty.keyed_by_class(key, found) if key in settings.per_class_keys else {key: found}
        if settings.prefix or settings.postfix:
            scores = {settings.full_key(key): found for key, found in scores.items()}
        return as_tensors(scores, device)

    def extra_repr(self) -> str:
        settings = self._settings
        parameters = inspect.signature(self._public_class()).parameters
        given = {name: getattr(self, name) for name in parameters if name != "kwargs"}
        if isinstance(scores := given["scores"], dict) and list(scores) == list(scores.values()):
            given["scores"] = tuple(scores)
        defaults = {name: each.default for name, each in parameters.items()}
        defaults["average"] = "micro" if settings.task == "entities" else "macro"
        given |= {name: getattr(self, name) for name in _OF_TORCHMETRICS}
        changed = {name: value for name, value in given.items() if value != (defaults | _OF_TORCHMETRICS)[name]}
        return ", ".join(f"{name}={_SHORT.repr(value)}" for name, value in changed.items())


def _holds_numbers(given: Any, floats: bool = True) -> bool:
    if isinstance(given, Tensor):
        return floats or not given.is_floating_point()
    return dataframes.columns_of(given) is None and labels.as_array("target", given).dtype.kind in "biu" + "f" * floats


def takes_ids(settings: Any) -> bool:
    """Whether a metric, or its settings, has a use for `ids`."""
    return bool(settings.keep_mistakes or settings.keep_samples or SAMPLE in settings.group_by)


def takes_groups(settings: Any) -> bool:
    return any(name != SAMPLE for name in settings.group_by)


def _on_device(values: Any, device: torch.device) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float64))
    return tensor if tensor.device == device else send(tensor.to(widest_float(device)), device)


def as_tensors(scores: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    """Puts scores on the metric's device, where loggers reduce them."""
    if isinstance(next(iter(scores.values()), None), Tensor):
        return scores
    if device.type == "cpu":
        return {key: torch.from_numpy(np.array(value, np.float64)) for key, value in scores.items()}
    return dict(zip(scores, _on_device(list(scores.values()), device).unbind(), strict=True))
