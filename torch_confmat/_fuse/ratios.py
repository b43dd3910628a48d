"""The members that are ratios of a class's counts, with torchmetrics' conventions, all worked out in one go.

The top and the bottom of each are linear in a class's true and false positives and negatives. The code serves arrays,
and tensors that stay on their device.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_confmat._fuse.translation import Wanted
from torch_confmat._inputs.batch import Rules
from torch_confmat._scores.score_rows import ClassRatio
from torch_confmat._scores.score_table import SCORES
from torch_confmat._scores.sums import Sums, library_of

RATIOS = ("accuracy", "hamming", "precision", "recall", "fbeta", "specificity", "npv", "iou")
_TINY = 1e-30


def _coefficients(wanted: Wanted, multiclass: bool) -> tuple[Any, Any]:
    """Of TP, FP, FN and TN. A class's accuracy is its recall, and a label's is its share of right decisions."""
    each = Sums(*np.eye(4))
    right, wrong = (each.tp, each.fn) if multiclass else (each.tp + each.tn, each.fp + each.fn)
    if wanted.score in ("accuracy", "hamming"):
        return right if wanted.score == "accuracy" else wrong, right + wrong
    row = SCORES[wanted.score]
    assert isinstance(row, ClassRatio)
    return row.ratio(each, wanted.beta)


class Ratios:
    """The members that take one average."""

    def __init__(self, members: Mapping[str, Wanted], average: str | None, rules: Rules) -> None:
        self.names, self._average, self._rules = list(members), average, rules
        wanted = list(members.values())
        tops, bottoms = zip(*(_coefficients(each, rules.multiclass) for each in wanted), strict=True)
        size, ignored = rules.layout.size, rules.ignore_index
        self._ignored = ignored if rules.multiclass and ignored is not None and 0 <= ignored < size else None
        self._host = {
            "coefficients": np.array([*tops, *bottoms]),
            # A Hamming distance is one minus an accuracy, whose 0/0 is 0.
            "of 0/0": np.array([[1.0 if each.score == "hamming" else each.zero_division] for each in wanted]),
            "of no class": np.array([math.nan if each.score == "iou" else 0.0 for each in wanted]),
        }
        if self._ignored is not None:
            self._host["averaged"] = np.arange(size) != self._ignored
            # Of the micro averages, only the Jaccard index leaves out what is predicted as the ignored class.
            pooled = [self._host["averaged"] | (each.score != "iou") for each in wanted]
            self._host["pooled"] = np.array(pooled * 2)
        self._any = {name: bool(values.any()) for name, values in self._host.items()}

    def _constant(self, name: str, like: Any) -> Any:
        if type(like) is np.ndarray:
            return self._host[name]
        return self._rules.constant((self, name), like.device, lambda: self._host[name], like.dtype)

    def values(self, counts: Any) -> Any:
        """`counts` is (TP, FP, FN, TN) by class. The answer has a line for each member."""
        coefficients, members = self._constant("coefficients", counts), len(self.names)
        if self._average == "micro" and self._ignored is None:
            counts = counts.sum(1)[:, None]
        # Autocast would take a matrix product of float32 to half floats.
        lines = coefficients @ counts if type(counts) is np.ndarray else (coefficients[..., None] * counts).sum(1)
        if self._average == "micro" and self._ignored is not None:
            lines = (lines * self._constant("pooled", counts)).sum(1)[:, None]
        values = self._divided(lines[:members], lines[members:], "of 0/0")
        if self._average in (None, "micro"):
            return values if self._average is None else values[:, 0]
        weights = self._weights(counts)
        return self._divided((values * weights).sum(1), 1.0 * weights.sum(), "of no class")

    def _weights(self, counts: Any) -> Any:
        tp, fp, fn, _ = counts
        if self._average == "weighted":
            return tp + fn
        if not self._rules.multiclass:
            return library_of(tp).ones_like(tp)
        seen = tp + fp + fn > 0
        return seen if self._ignored is None else seen * self._constant("averaged", counts)

    def _divided(self, top: Any, bottom: Any, otherwise: str) -> Any:
        """Where the bottom is 0 so is the top, and the answer is the constant of this name."""
        library = library_of(top)
        shares = top / (np.maximum(bottom, _TINY) if library is np else bottom.clamp(min=_TINY))
        return library.where(bottom > 0, shares, self._constant(otherwise, top)) if self._any[otherwise] else shares


def counts_by_class(sums: Any, rules: Rules) -> Any:
    """From hits, false alarms and misses to (TP, FP, FN, TN): of each class or label, or of the positive class."""
    library = library_of(sums)
    if rules.multiclass:
        either = sums.sum(0)
        return library.concatenate([sums, ((sums[0] + sums[2]).sum() - either)[None]])
    sums = sums.reshape(3, -1, 2)
    return library.concatenate([sums[..., 1], sums[:1, :, 0]])


def counts_of_top_k(by_rank: Any, k: int) -> Any:
    """The same where a row is right if its class is among the first k. Only accuracy is asked of these."""
    hits, misses = by_rank[:k].sum(0), by_rank[k:].sum(0)
    return library_of(by_rank).stack([hits, 0 * hits, misses, 0 * hits])
