"""A fused member of a collection: a view of a shared count that stands in for a torchmetrics metric."""

import warnings
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from typing_extensions import Self

from torch_confmat._common.torch_internals import eager
from torch_confmat._fuse.shared_count import NOTHING_COUNTED, SharedCount
from torch_confmat._metric.book import StageCount
from torch_confmat._metric.keys import View
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._tallies.snapshot import STATE_KEYS


class Fused(View):
    """A loop may give each member the same batch. The first counts it, and the others only note that they had it."""

    __jit_unused_properties__: ClassVar[list[str]] = [*View.__jit_unused_properties__, "update_count", "update_called"]
    if TYPE_CHECKING:
        owner: SharedCount
        original: Metric  # never fed

    def __init__(self, owner: SharedCount, name: str, original: Metric) -> None:
        super().__init__(owner)
        self.name_in_count = name
        self.__dict__["original"] = original

    def _get_name(self) -> str:
        return f"Fused{type(self.original).__name__}"

    def __getattr__(self, name: str) -> Any:
        """The original's arguments, such as `num_classes` and `average`, are this one's too."""
        original = self.__dict__.get("original")
        if original is not None and name in original._defaults:
            raise AttributeError(
                f"A fused metric has no state {name!r}. Read the counts from the collection's result()."
            )
        if original is not None and not name.startswith("_") and name in vars(original):
            return getattr(original, name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        original = self.__dict__.get("original")
        is_argument = original is not None and not name.startswith("_") and name in vars(original)
        if is_argument and name not in ("training", "update", "compute", "prefix", "postfix"):
            raise AttributeError(
                f"Assigning {name} to a fused metric would change nothing. Set it before calling fuse."
            )
        super().__setattr__(name, value)

    @property
    def higher_is_better(self) -> bool | None:  # type: ignore[override]
        return self.original.higher_is_better

    def plot(self, val: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self.original.plot(self.compute() if val is None else val, *args, **kwargs)

    def _pick(self, scores: Any) -> Any:
        return scores.get(self.name_in_count)

    def _has_no_rows_of(self, count: StageCount) -> bool:
        return self.name_in_count in count.reset_by or 0 < count.updates == count.missed.get(self.name_in_count)

    # Feeding

    @eager
    def update(self, preds: Any, target: Any) -> None:
        self._take(preds, target, alone=False)

    @torch.jit.unused
    @eager
    def forward(self, preds: Any, target: Any) -> Any:
        return self._pick(self._take(preds, target, alone=True))

    def _take(self, preds: Any, target: Any, alone: bool) -> Any:
        owner, name = self.owner, self.name_in_count
        count = owner.count_to_feed()
        missed, latest = count.missed.get(name, 0), owner.latest_batch
        if missed == 1 and name not in count.reset_by and latest is not None and latest.is_again(count, preds, target):
            if alone and latest.scores is None:
                latest.scores = owner.__dict__["_forward_cache"] = owner.scores_without_counting(preds, target)
            del count.missed[name]
            owner.__dict__["latest_batch"] = latest if 1 in count.missed.values() else None
            return latest.scores
        if self._has_no_rows_of(count):
            self.__dict__["owner"] = owner = owner.split_off(name)
            count = owner.count_to_feed()
        elif missed:
            raise self._out_of_step()
        scores = owner(preds, target) if alone else owner.update(preds, target)
        for other in owner.members.keys() - {name}:
            count.missed[other] = count.missed.get(other, 0) + 1
        owner.__dict__["latest_batch"] = _Given(count, preds, target, scores) if len(owner.members) > 1 else None
        return scores

    def _out_of_step(self) -> TorchMetricsUserError:
        return TorchMetricsUserError(
            f"{self.name_in_count!r} has had only some of the batches that the other members of its collection have "
            "had, but they share one count. Give every member each batch, or fuse this one in a collection of its own."
        )

    # Reading and forgetting

    def _has_rows_to_read(self) -> bool:
        """Raises if it has had only some of the count's batches."""
        count = self.owner.count_to_read()
        if self._has_no_rows_of(count):
            return False
        if count.missed.get(self.name_in_count):
            raise self._out_of_step()
        return True

    @eager
    def compute(self) -> Any:
        owner = self.owner
        if not self._has_rows_to_read():
            warnings.warn(NOTHING_COUNTED, stacklevel=3)
            return self._pick(owner.scores_of_nothing())
        return super().compute() if owner.held_scores is None else self._pick(owner.held_scores)

    def result(self) -> ConfusionMatrix:
        """The confusion matrix behind this member."""
        if not self._has_rows_to_read():
            warnings.warn(NOTHING_COUNTED, stacklevel=2)
            return ConfusionMatrix._of(self.owner.record_of_nothing())
        return self.owner.result()

    def reset(self) -> None:
        """The count is emptied once no member has rows in it, so a loop may read and reset each in turn."""
        owner, count = self.owner, self.owner.count_to_read()
        count.reset_by.add(self.name_in_count)
        never_fed = {name for name, missed in count.missed.items() if missed == count.updates}
        if owner.members.keys() <= count.reset_by | never_fed:
            count.reset_by.clear()
            owner.reset()

    @property
    def update_count(self) -> int:
        count = self.owner.count_to_read()
        return 0 if self._has_no_rows_of(count) else self.owner.update_count - count.missed.get(self.name_in_count, 0)

    @property
    def update_called(self) -> bool:
        return self.update_count > 0

    # Devices and checkpoints

    def _apply(self, fn: Any, *args: Any, **kwargs: Any) -> Self:
        self.owner._apply(fn)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Lightning calls this at every step, with the device that the metric is on."""
        is_there = len(args) == 1 and isinstance(args[0], torch.device) and args[0] == self.owner.device
        return self if is_there else super().to(*args, **kwargs)

    def persistent(self, mode: bool = False) -> None:
        self.owner.persistent(mode)

    def _saves_the_count(self) -> bool:
        return self.name_in_count == next(iter(self.owner.members))

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        saved = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        return self.owner.state_dict(saved, prefix, keep_vars) if self._saves_the_count() else saved

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name in self.original._defaults:  # the collection has dealt with any that hold counts
            state_dict.pop(prefix + name, None)
        if any(prefix + key in state_dict for key in STATE_KEYS):
            self.owner._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        else:
            super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class _Given:
    """A batch that one member has counted."""

    def __init__(self, count: StageCount, preds: Any, target: Any, scores: Any) -> None:
        self._count, self._updates, self._batch, self.scores = count, count.updates, (preds, target), scores
        self._versions = _version(preds), _version(target)

    def is_again(self, count: StageCount, preds: Any, target: Any) -> bool:
        unchanged = self._versions == tuple(map(_version, self._batch))
        is_latest = count is self._count and count.updates == self._updates
        return is_latest and unchanged and _are_equal(self._batch[0], preds) and _are_equal(self._batch[1], target)


def _version(value: Any) -> int | None:
    """It rises when a tensor is written to."""
    return value._version if isinstance(value, Tensor) and not value.is_inference() else None


def _are_equal(first: Any, second: Any) -> bool:
    """Only tensors that do not share their memory are compared by value, which waits for the device."""
    if first is second:
        return True
    first, second = torch.as_tensor(first), torch.as_tensor(second)
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    same_place = (first.storage_offset(), first.stride()) == (second.storage_offset(), second.stride())
    if same_place and first.untyped_storage() is second.untyped_storage():
        return True
    return bool(((first == second) | (first.isnan() & second.isnan())).all())
