"""What the back ends are given: a checked batch, and the settings that say how to count it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.layout import FIRST_CELL, Layout

_HALVES = frozenset({torch.float16, torch.bfloat16})


@dataclass(frozen=True)
class Rules:
    layout: Layout
    ignore_index: int | None = None
    class_dim: int | None = None
    weighted: bool = False
    from_logits: bool | None = None
    thresholds: tuple[float, ...] = ()
    _device_cuts: dict[tuple[torch.device, bool], Tensor] = field(default_factory=dict, compare=False, init=False)

    def __reduce__(self) -> tuple[object, ...]:
        # Leaves out the cached device tensors, which would not unpickle on a machine without that device.
        return Rules, (self.layout, self.ignore_index, self.class_dim, self.weighted, self.from_logits, self.thresholds)

    @cached_property
    def multiclass(self) -> bool:
        return self.layout.kind == "multiclass"

    @cached_property
    def takes_plain_rows(self) -> bool:
        return self.multiclass and not self.weighted and self.class_dim in (None, 1, -1)

    @cached_property
    def slots(self) -> int:
        return FIRST_CELL + self.layout.cells

    @cached_property
    def dtype(self) -> type[np.generic]:
        return np.float64 if self.weighted else np.int64

    @cached_property
    def cuts64(self) -> np.ndarray:
        """For each label, the value that a score must exceed to be positive."""
        cuts = np.broadcast_to(np.array(self.thresholds, np.float64), self.layout.matrices).copy()
        with np.errstate(divide="ignore"):
            return np.log(cuts / (1 - cuts)) if self.from_logits else cuts

    @cached_property
    def cuts32(self) -> np.ndarray:
        """The cuts rounded down. No float32 lies between the two, so `>` answers as it would in float64."""
        cuts = self.cuts64.astype(np.float32)
        return np.where(cuts > self.cuts64, np.nextafter(cuts, np.float32(-np.inf)), cuts)

    def cuts_for(self, preds: Tensor) -> Tensor:
        """The cuts on the device of `preds`, copied there once."""
        double = preds.dtype == torch.float64
        key = (preds.device, double)
        if key not in self._device_cuts:
            cuts = torch.from_numpy(self.cuts64 if double else self.cuts32)
            self._device_cuts[key] = cuts.to(preds.device, non_blocking=True)
        return self._device_cuts[key]


class Batch(NamedTuple):
    """`mask` and `weight` have the target's shape. A class or label axis, where there is one, is axis 1."""

    preds: Tensor
    target: Tensor
    mask: Tensor | None
    weight: Tensor | None

    @property
    def has_class_axis(self) -> bool:
        return self.preds.ndim > self.target.ndim

    def narrow(self, axis: int, start: int, length: int) -> "Batch":
        preds_axis = axis + 1 if axis and self.has_class_axis else axis
        return Batch(
            self.preds.narrow(preds_axis, start, length),
            self.target.narrow(axis, start, length),
            None if self.mask is None else self.mask.narrow(axis, start, length),
            None if self.weight is None else self.weight.narrow(axis, start, length),
        )

    def split(self, positions: int, rules: Rules, axis: int = 0) -> Iterator["Batch"]:
        """Views of about `positions` positions each, in order. The class or label axis is never cut."""
        total = self.target.numel()
        if total <= positions or axis == self.target.ndim:
            yield self
        elif axis == 1 and rules.layout.kind == "multilabel":
            yield from self.split(positions, rules, 2)
        else:
            length = self.target.shape[axis]
            step = max(1, positions * length // total)
            step = math.ceil(length / math.ceil(length / step))
            for start in range(0, length, step):
                yield from self.narrow(axis, start, min(step, length - start)).split(positions, rules, axis + 1)


def at_least_float32(values: Tensor) -> Tensor:
    return values.float() if values.dtype in _HALVES else values
