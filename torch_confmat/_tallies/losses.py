"""The log loss and the Brier score, summed exactly so that no order of adding rounds differently."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.backends import Backend
from torch_confmat._counting.batch import at_least_float32
from torch_confmat._tallies.part import Additive, Entries, weighed
from torch_confmat._tallies.rows import Fact, Request, Rows, actual, fact, probabilities, scores

# A value is cut into three whole digits of this base. Digit 2 counts ones, and larger values start at a higher digit.
_BITS = 24
_BASE = float(1 << _BITS)
_NARROW = 32  # batches of up to this many classes are quicker when gathered
_SHIFTS = _BITS * np.arange(3)[:, None]
_COUNT, _INFINITE, _FIRST_DIGIT = range(3)
_UNDERFLOWS = 1e-30  # a float32 probability below this has lost its last digits


def _precise(values: Tensor) -> Tensor:
    """A device may lack float64."""
    return values.double() if values.is_cpu else values


def _each(function: str, values: Tensor) -> Tensor:
    """On the CPU, torch rounds the end of a tensor otherwise than the rest, so the batch split would show."""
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
        in_halves = rows.batch is not None and rows.batch.preds.dtype == torch.float16
        least = torch.finfo(torch.float16 if in_halves else given.dtype).eps  # as scikit-learn clips
        return -_each("log", _precise(share).clamp(least, 1 - least))
    if not multiclass:
        against = _precise(torch.where(actual(rows) == 1, -given, given))
        return against.clamp(min=0) + _each("log1p", _each("exp", -against.abs()))
    shares = probabilities(rows)
    share = _precise(_of_actual(shares, rows))
    found, lost = -_each("log", share), share < _UNDERFLOWS
    if share.is_cpu and not lost.any():
        return found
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
class Mean(Additive):
    """For each label: how many values there were, how many were infinite, and the sums of the others' digits."""

    any_threshold = needs_from_logits = True
    of_what: ClassVar[Fact]
    digits: ClassVar[int]

    @classmethod
    def check(cls, rows: Rows, log: Any) -> None:
        rows.need_scores(f"The {cls.called}")

    @classmethod
    def facts(cls, request: Request, held: Sequence[Any] = ()) -> list[Fact]:
        return [cls.of_what]

    @classmethod
    def size(cls, request: Request) -> int:
        return request.rules.layout.matrices * (_FIRST_DIGIT + cls.digits)

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        values, rules = cls.of_what(rows), rows.rules
        first = torch.arange(rules.layout.matrices, device=values.device) * (_FIRST_DIGIT + cls.digits)
        first, infinite = first.expand(values.shape), values.isinf()
        values = values.nan_to_num(0, 0, 0).clamp_(min=0).contiguous()
        # How many digits the value has beyond the ones. Scaling by a power of two rounds nothing.
        powers = _BASE ** np.arange(min(cls.digits - 2, 43 if values.dtype == torch.float64 else 6))
        powers_here = rules.constant((cls.name, "powers"), values.device, lambda: powers, values.dtype)
        beyond = torch.bucketize(values, powers_here[1:], right=True)
        rest, found = values / powers_here[beyond], [weighed(rows, first + infinite)]
        for digit in (2, 1, 0):
            whole = rest.floor()
            found.append(weighed(rows, first + beyond + (_FIRST_DIGIT + digit), whole.long()))
            rest = (rest - whole) * _BASE
        return found

    def means(self, labels: np.ndarray | None = None) -> np.ndarray:
        """For each label, or over those that `labels` is True for."""
        sums = self.sums.reshape(*self.sums.shape[:-1], -1, _FIRST_DIGIT + self.digits).astype(np.float64)
        sums = sums if labels is None else (sums * labels[..., None]).sum(-2)
        with np.errstate(invalid="ignore"):
            shares = sums[..., _FIRST_DIGIT:] / (sums[..., _COUNT] + sums[..., _INFINITE])[..., None]
        means = np.ldexp(shares, _BITS * (np.arange(self.digits) - 2)).sum(-1)
        return np.where(sums[..., _INFINITE] > 0, np.inf, means)


@dataclass(frozen=True, eq=False)
class LogLoss(Mean):
    name = "log_loss"
    called = "log loss"
    asked_by = "'log_loss' among its scores"
    of_what, digits = loss, 45  # enough for any float64

    @classmethod
    def takes_plain_rows(cls, request: Request) -> bool:
        return request.rules.multiclass and request.rules.layout.size > _NARROW

    @classmethod
    def add_plain_rows(
        cls, table: np.ndarray, preds: Tensor, target: Tensor, request: Request, backend: Backend
    ) -> None:
        """The same arithmetic in fewer calls, unless a probability has underflowed."""
        given = at_least_float32(preds)
        places = np.arange(0, given.numel(), given.shape[1]) + target.numpy()
        shares = given.softmax(1).numpy().take(places)
        if not shares[shares.argmin()] >= _UNDERFLOWS:
            rows = Rows(request, len(target), {"scores": given, "actual": target}, all_counted=True)
            return cls.add_rows(torch.from_numpy(table), rows)
        units = (np.log(shares.astype(np.float64)) * -(_BASE * _BASE)).astype(np.int64)
        table[1 + _COUNT] += len(units)
        table[1 + _FIRST_DIGIT : 4 + _FIRST_DIGIT] += np.add.reduce(units >> _SHIFTS & (1 << _BITS) - 1, 1)


@dataclass(frozen=True, eq=False)
class Brier(Mean):
    name = "brier"
    called = "Brier score"
    asked_by = "'brier' among its scores"
    of_what, digits = squared_error, 3
