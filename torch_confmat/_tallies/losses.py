"""The log loss and the Brier score, summed exactly so that no order of adding rounds differently."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import DIGIT_BITS, FINITE, FIRST_DIGIT, INFINITE
from torch_confmat._tallies.base import Buffer, Entries, OfOneFact, weighed
from torch_confmat._tallies.row_facts import Request, Rows, actual, fact, probabilities, scores

# A value is cut into three whole digits of this base. Digit 2 counts ones, and larger values start at a higher digit.
_BASE = float(1 << DIGIT_BITS)
_UNDERFLOWS = 1e-30  # a float32 probability below this has lost its last digits


def _precise(values: Tensor) -> Tensor:
    """Converts to float64, where the device has it."""
    return values.double() if values.is_cpu else values


def _each(function: str, values: Tensor) -> Tensor:
    """Applies the function to each value.

    On the CPU, torch rounds the end of a tensor otherwise than the rest, so the batch split would show.
    """
    if not values.is_cpu:
        return getattr(torch, function)(values)
    with np.errstate(all="ignore"):  # where nothing is counted, there may be anything
        return torch.from_numpy(getattr(np, function)(np.ascontiguousarray(values.numpy())))


def _of_actual(values: Tensor, rows: Rows) -> Tensor:
    return values.gather(1, actual(rows)[:, None])[:, 0]


@fact
def loss(rows: Rows) -> Tensor:
    """The cross entropy of each position."""
    given, multiclass = scores(rows), rows.rules.multiclass
    if not rows.rules.from_logits:
        share = _of_actual(given, rows) if multiclass else torch.where(actual(rows) == 1, given, 1 - given)
        dtype = given.dtype if rows.batch is None else rows.batch.preds.dtype
        return -_each("log", rows.rules.clipped(_precise(share), dtype))
    if not multiclass:
        against = _precise(torch.where(actual(rows) == 1, -given, given))
        return against.clamp(min=0) + _each("log1p", _each("exp", -against.abs()))
    shares = probabilities(rows)
    if shares.is_cpu:  # in NumPy, whose calls cost less
        truth = actual(rows).numpy()
        own = shares.numpy()[np.arange(len(truth)), truth]
        if not len(own) or own[own.argmin()] >= _UNDERFLOWS:
            return torch.from_numpy(-np.log(own.astype(np.float64)))
    share = _precise(_of_actual(shares, rows))
    found, lost = -_each("log", share), share < _UNDERFLOWS
    behind = _precise(given.amax(1)) - _precise(_of_actual(given, rows))
    return torch.where(lost, behind - _each("log", _precise(shares.amax(1))), found)


@fact
def squared_error(rows: Rows) -> Tensor:
    shares = probabilities(rows)
    if not rows.rules.multiclass:
        return (_precise(shares) - actual(rows)).square()
    if shares.is_cpu:  # NumPy sums a row in one way, however many rows there are
        squares = torch.from_numpy(np.square(shares.numpy(), dtype=np.float64, order="C").sum(1))
    else:
        squares = shares.square().sum(1)
    return (squares - 2 * _precise(_of_actual(shares, rows)) + 1).clamp_(min=0)


@dataclass(frozen=True, eq=False)
class Mean(OfOneFact):
    """For each label: how many values there were, how many were infinite, and the sums of the others' digits."""

    any_threshold = needs_from_logits = True
    added_as, reads_slots = "digits", False
    digits: ClassVar[int]

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        rows.need_scores(f"The {cls.called}")

    @classmethod
    def size(cls, request: Request) -> int:
        return request.rules.layout.matrices * (FIRST_DIGIT + cls.digits)

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        values, rules = cls.of_what(rows), rows.rules
        first = torch.arange(rules.layout.matrices, device=values.device) * (FIRST_DIGIT + cls.digits)
        first, infinite = first.expand(values.shape), values.isinf()
        values = values.nan_to_num(0, 0, 0).clamp_(min=0).contiguous()
        # How many digits the value has beyond the ones. Scaling by a power of two rounds nothing.
        powers = _BASE ** np.arange(min(cls.digits - 2, 43 if values.dtype == torch.float64 else 6))
        powers_here = rules.constant((cls.name, "powers"), values.device, lambda: powers, values.dtype)
        beyond = torch.bucketize(values, powers_here[1:], right=True)
        rest, found = values / powers_here[beyond], [weighed(rows, first + infinite)]
        for digit in (2, 1, 0):
            whole = rest.floor()
            found.append(weighed(rows, first + beyond + (FIRST_DIGIT + digit), whole.long()))
            rest = (rest - whole) * _BASE
        return found

    def means(self, labels: np.ndarray | None = None) -> np.ndarray:
        """Gives the mean loss of each label, or over those that `labels` is True for."""
        sums = self.sums.reshape(*self.sums.shape[:-1], -1, FIRST_DIGIT + self.digits).astype(np.float64)
        sums = sums if labels is None else (sums * labels[..., None]).sum(-2)
        with np.errstate(invalid="ignore"):
            shares = sums[..., FIRST_DIGIT:] / (sums[..., FINITE] + sums[..., INFINITE])[..., None]
        means = np.ldexp(shares, DIGIT_BITS * (np.arange(self.digits) - 2)).sum(-1)
        return np.where(sums[..., INFINITE] > 0, np.inf, means)


@dataclass(frozen=True, eq=False)
class LogLoss(Mean):
    name = "log_loss"
    called = "log loss"
    asked_by = "'log_loss' among its scores"
    of_what, digits = loss, 45  # enough for any float64


@dataclass(frozen=True, eq=False)
class Brier(Mean):
    name = "brier"
    called = "Brier score"
    asked_by = "'brier' among its scores"
    of_what, digits = squared_error, 3
