"""Accuracy, and the scores that are shares of a class's counts, worked out together.

`forward` does that at every step, so each operation counts. The top and the bottom of a share are linear in a class's
counts. So one matrix product gives a line for each of them, and an `Averager` does the rest.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._common.devices import widest_float
from torch_confmat._count import class_sums
from torch_confmat._inputs.batch import Rules
from torch_confmat._scores.averaging import Averager, Policy, Ratio, presence_of, seen_classes
from torch_confmat._scores.sums import Sums, library_of

_MOST_FACTORS = 1 << 16  # of a product that goes from a table straight to the lines
_PRESENCE, _SUPPORT, _ACCURACY = 0, 1, slice(2, 4)  # among the lines


class Share(NamedTuple):
    ratio: Callable[[Sums, float], Ratio]
    average: str | None
    policy: Policy


class _Stack(NamedTuple):
    """The shares that are averaged alike."""

    keys: list[str]
    average: str | None
    policy: Policy
    lines: slice  # their tops, and then their bottoms


class Shares:
    def __init__(self, shares: Mapping[str, Share], accuracies: list[str], rules: Rules) -> None:
        """`accuracies` are the keys under which to give the accuracy."""
        self._rules, self._accuracies = rules, accuracies
        kind, one_of_each = rules.layout.kind, Sums(*np.eye(4))
        # Each class's sums hold a position once, but a label's hold each of its decisions.
        right, wrong = one_of_each.tp, one_of_each.fn
        if kind == "multilabel":
            right, wrong = right + one_of_each.tn, wrong + one_of_each.fp
        lines = [presence_of(one_of_each, kind, Policy()), one_of_each.support, right, right + wrong]

        alike: dict[tuple[str | None, Policy], dict[str, Ratio]] = {}
        for key, share in shares.items():
            alike.setdefault((share.average, share.policy), {})[key] = share.ratio(one_of_each, share.policy.beta)
        self._stacks = []
        for (average, policy), ratios in alike.items():
            self._stacks.append(_Stack(list(ratios), average, policy, slice(len(lines), len(lines) + 2 * len(ratios))))
            lines += [top for top, _ in ratios.values()] + [bottom for _, bottom in ratios.values()]

        factors = np.array(lines)  # of each line, for TP, FP, FN and TN
        self._factors = factors if factors[:, 3].any() else np.ascontiguousarray(factors[:, :3])
        self.take_tables = not rules.weighted and len(lines) * rules.layout.size * rules.slots <= _MOST_FACTORS

    def of_sums(self, sums: Any) -> dict[str, Any]:
        """`sums` are the class sums of one matrix: an array, or a tensor that stays on its device."""
        return self._of_lines(self._lines(sums))

    def of_table(self, table: Any) -> dict[str, Any]:
        """The same from a small table of whole counts, if `take_tables`."""
        if type(table) is np.ndarray:
            lines = self._factors_of_slots @ table
        else:
            lines = (self._on_device("slots", self._factors_of_slots, table) * table).sum(-1)
        return self._of_lines(lines.reshape(-1, self._rules.layout.size))

    @cached_property
    def _factors_of_slots(self) -> np.ndarray:
        """What one count in each slot adds to each value of the lines."""
        tables = np.eye(self._rules.slots, dtype=np.int64)
        return np.stack([self._lines(class_sums.of_table(each, self._rules.layout)).ravel() for each in tables], 1)

    def _lines(self, sums: Any) -> Any:
        if self._factors.shape[1] == 4:
            classes = Sums(*sums).positives() if self._rules.layout.kind == "multilabel" else Sums(*sums)
            sums = library_of(sums).stack([classes.tp, classes.fp, classes.fn, classes.tn])
        if type(sums) is np.ndarray:
            return self._factors @ sums
        # Autocast would take a matrix product to half floats.
        return (self._on_device("classes", self._factors[..., None], sums) * sums).sum(1)

    def _on_device(self, name: str, factors: np.ndarray, like: Any) -> Any:
        return self._rules.constant((self, name), like.device, lambda: factors, widest_float(like.device))

    def _of_lines(self, lines: Any) -> dict[str, Any]:
        rules = self._rules
        found = dict.fromkeys(self._accuracies, _accuracy(lines[_ACCURACY])) if self._accuracies else {}
        for keys, average, policy, place in self._stacks:
            seen = seen_classes(lines[_PRESENCE], rules.layout.kind, policy, rules)
            averager = Averager(policy, seen, lines[_SUPPORT], rules)
            both = averager.pool(lines[place]) if average == "micro" else lines[place]
            values = averager.of_ratios(both[: len(keys)], both[len(keys) :], average)
            are_numbers = type(values) is np.ndarray and values.ndim == 1  # which are quicker to hand out as floats
            found.update(zip(keys, values.tolist() if are_numbers else values, strict=True))
        return found


def _accuracy(lines: Any) -> Any:
    """NaN if nothing was counted."""
    if type(lines) is np.ndarray:
        right, total = np.add.reduce(lines, 1).tolist()
        return right / total if total else math.nan
    right, total = lines.sum(1)
    return right / total
