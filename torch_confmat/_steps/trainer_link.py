"""A metric's link to the Lightning `Trainer` that runs it. It serves a metric in a module and the callback's alike."""

import warnings
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import torch.distributed as dist
from torch import Tensor

from torch_confmat._steps import lightning_internals as internals

if TYPE_CHECKING:
    from torch_confmat._steps.padding import Plan


_warned: "weakref.WeakKeyDictionary[Any, set[str]]" = weakref.WeakKeyDictionary()
_REARRANGED = "the step's rows are flattened or filtered, and no longer one for each sample"


class DataParallel(NamedTuple):
    """The ranks that share the data. No `group` means all of them."""

    size: int
    group: Any = None


def warn_once(trainer: Any, message: str) -> None:
    if message not in (seen := _warned.setdefault(trainer, set())):
        seen.add(message)
        warnings.warn(message, stacklevel=2)


def data_parallel(trainer: Any) -> DataParallel:
    mesh = getattr(trainer.strategy, "device_mesh", None) if dist.is_available() and dist.is_initialized() else None
    if mesh is None or "data_parallel" not in (mesh.mesh_dim_names or ()):
        return DataParallel(trainer.world_size)
    return DataParallel(mesh["data_parallel"].size(), mesh["data_parallel"].get_group())


class TrainerLink:
    def __init__(self, trainer: Any) -> None:
        self._trainer, self.ranks = weakref.ref(trainer), data_parallel(trainer)
        self.training = trainer.training  # whether what has been counted is from training steps
        self.loader_index: int | None = None
        self._loaders: list[Any] = []
        self._plan: Plan | None = None

    @classmethod
    def find(cls) -> "TrainerLink | None":
        trainer = internals.running_trainer()
        return None if trainer is None else cls(trainer)

    @property
    def trainer(self) -> Any:
        return self._trainer()

    def step(self) -> internals.Step | None:
        """The one that is running, if any."""
        trainer = self._trainer()
        try:
            return None if trainer is None else internals.running_step(trainer)
        except (AttributeError, LookupError) as error:
            if self.ranks.size > 1:
                from torch_confmat._steps import padding

                warn_once(trainer, padding.inexact(f"this release of Lightning hides its running step ({error})"))
            return None

    def real_rows(self, step: internals.Step, rows: int, synced: bool) -> Tensor | None:
        """False on the sampler's padding, or None if this batch of `rows` has none that can be seen."""
        if self._plan is None or len(step.loaders) != len(self._loaders) or step.loaders[0] is not self._loaders[0]:
            self._loaders, self._plan = step.loaders, self._plan_of(step.loaders)
            skips = self._plan.drops_tail and not step.training  # in training that is done on purpose
            if synced and (self._plan.doubt or skips):
                from torch_confmat._steps import padding

                warn_once(self.trainer, self._plan.doubt or padding.DROPS_TAIL)
        plan = self._plan
        if not (plan.padded_anywhere and plan.holds_last_sample(step.position)):
            return None
        real = plan.mask(step.position)
        if synced and rows not in (len(real), len(real) - plan.padding):  # or else the step has dropped it already
            from torch_confmat._steps import padding

            warn_once(self.trainer, padding.inexact(_REARRANGED))
        return real if plan.padding and rows == len(real) else None

    def _plan_of(self, loaders: list[Any]) -> "Plan":
        from torch_confmat._steps import padding

        if len(loaders) == 1:
            return padding.plan(loaders[0], self.ranks.size)
        several = padding.inexact("each batch combines several dataloaders")
        return padding.Plan(doubt=several if self.ranks.size > 1 else None)
