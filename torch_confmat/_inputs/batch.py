"""What the back ends are given: a checked batch, and the settings that say how to count it."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.devices import send
from torch_confmat._common.layout import FIRST_CELL, Layout
from torch_confmat._inputs.class_names import Classes

# Published probabilities are often off by rounding.
LOWEST_PROBABILITY, HIGHEST_PROBABILITY = -0.01, 1.01

HALVES = frozenset({torch.float16, torch.bfloat16})


@dataclass(frozen=True)
class Rules:
    layout: Layout
    ignore_index: int | None = None
    class_dim: int | None = None
    weighted: bool = False
    from_logits: bool | None = None
    thresholds: tuple[float, ...] = ()
    soft_targets: bool = field(default=False, kw_only=True)
    names: tuple[str, ...] | None = field(default=None, kw_only=True)
    zero_is_positive: bool = field(default=False, kw_only=True)  # then 0 and 1 change places as a batch is checked
    raw_scores: bool = field(default=False, kw_only=True)  # then `from_logits` is True: they are as unbounded
    _constants: dict[Hashable, Tensor] = field(default_factory=dict, compare=False, init=False)

    def constant(
        self, key: Hashable, device: torch.device, make: Callable[[], Any], dtype: torch.dtype = torch.int64
    ) -> Tensor:
        """What `make` gives, copied to the device once."""
        key = (key, device, dtype)
        if key not in self._constants:
            self._constants[key] = send(torch.tensor(make(), dtype=dtype, device="cpu"), device)
        return self._constants[key]

    def one(self, device: torch.device) -> Tensor:
        return self.constant("one", device, lambda: 1)

    def clipped(self, shares: Tensor, given: torch.dtype) -> Tensor:
        """Probabilities as the log loss clips them, if they came in the `given` dtype.

        The bounds are tensors, because MPS caches a `clamp` by six decimals of a scalar bound (pytorch#167767).
        """
        least = least_probability(given)
        bounds = self.constant(("clip", least), shares.device, lambda: (least, 1 - least), shares.dtype)
        return shares.clamp(*bounds)

    @cached_property
    def classes(self) -> Classes:
        """As a batch has them."""
        return Classes(self.layout.size, self.names)

    @cached_property
    def multiclass(self) -> bool:
        return self.layout.kind == "multiclass"

    @cached_property
    def multiclass_probabilities(self) -> bool:
        """Whether every class's score must be a probability."""
        return self.multiclass and self.from_logits is False

    @cached_property
    def scores_a_position(self) -> int:
        return self.layout.size if self.multiclass else self.layout.matrices

    @cached_property
    def slots(self) -> int:
        return FIRST_CELL + self.layout.cells

    @cached_property
    def dtype(self) -> type[np.generic]:
        return np.float64 if self.weighted else np.int64

    @cached_property
    def cuts64(self) -> np.ndarray:
        """For each label, the value that a score must exceed to be positive."""
        thresholds = np.broadcast_to(self.thresholds, self.layout.matrices)
        return cuts_of(thresholds, bool(self.from_logits), self.raw_scores)

    @cached_property
    def cuts32(self) -> np.ndarray:
        return rounded_down(self.cuts64)

    def cuts_for(self, preds: Tensor) -> Tensor:
        if preds.dtype == torch.float64:
            return self.constant("cuts", preds.device, lambda: self.cuts64, torch.float64)
        return self.constant("cuts", preds.device, lambda: self.cuts32, torch.float32)


def cuts_of(thresholds: Any, from_logits: bool, raw_scores: bool) -> np.ndarray:
    """Thresholds in the units of the scores. A probability that is off by rounding does not exceed 1."""
    cuts = np.array(thresholds, np.float64)
    if raw_scores:
        return cuts
    with np.errstate(divide="ignore"):
        return np.log(cuts / (1 - cuts)) if from_logits else np.where(cuts == 1, np.inf, cuts)


def rounded_down(values: np.ndarray) -> np.ndarray:
    """Rounds down to float32, so that `>` on float32 scores answers as it would in float64."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return np.where(narrow > values, np.nextafter(narrow, np.float32(-np.inf)), narrow)


class Batch(NamedTuple):
    """`mask` and `weight` have the target's shape. A class or label axis, where there is one, is axis 1."""

    preds: Tensor
    target: Tensor
    mask: Tensor | None
    weight: Tensor | None

    @property
    def has_class_axis(self) -> bool:
        return self.preds.ndim > self.target.ndim

    def positions_for(self, scores: int) -> int:
        """How many positions hold about this many scores."""
        return max(1, scores * self.target.numel() // self.preds.numel())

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


def least_probability(dtype: torch.dtype) -> float:
    """The probability at which the log loss clips, as in scikit-learn."""
    return torch.finfo(torch.float32 if dtype == torch.bfloat16 else dtype).eps


def at_least_float32(values: Tensor) -> Tensor:
    return values.float() if values.dtype in HALVES else values
