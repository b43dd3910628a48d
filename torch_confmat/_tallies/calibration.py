"""How often a prediction of each confidence comes true."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import CONFIDENCE_BASE, CONFIDENCE_BINS, CONFIDENCE_EDGES
from torch_confmat._inputs.batch import rounded_down
from torch_confmat._tallies.base import Buffer, Entries, OfOneFact, weighed
from torch_confmat._tallies.row_facts import Request, Rows, actual, fact, predicted, probabilities


@fact
def confidence(rows: Rows) -> Tensor:
    """The probability of the predicted class, or for yes or no that of yes."""
    shares = probabilities(rows)
    return shares.amax(1) if rows.rules.multiclass else shares


@dataclass(frozen=True, eq=False)
class Calibration(OfOneFact):
    """For each label and bin: the misses, the hits, and the summed confidence.

    That is summed as two whole digits, so that no order of adding rounds differently.
    """

    name = called = "calibration"
    setting = "curves or scores"
    asked_by = "curves=True, or 'ece' among its scores"
    any_threshold = needs_from_logits = True
    of_what, added_as = confidence, "confidences"

    @classmethod
    def check(cls, rows: Rows, buffer: Buffer) -> None:
        rows.need_scores("Calibration")

    @classmethod
    def size(cls, request: Request) -> int:
        return request.rules.layout.matrices * CONFIDENCE_BINS * 4

    @classmethod
    def entries(cls, rows: Rows) -> list[Entries]:
        sure, rules = confidence(rows).nan_to_num().clamp_(0, 1).contiguous(), rows.rules
        exact = sure.dtype == torch.float64
        edges = rules.constant(
            "bins", sure.device, lambda: CONFIDENCE_EDGES if exact else rounded_down(CONFIDENCE_EDGES), sure.dtype
        )
        first = 4 * torch.bucketize(sure, edges)
        if rules.layout.matrices > 1:
            first += torch.arange(rules.layout.matrices, device=sure.device) * (4 * CONFIDENCE_BINS)
        hit = predicted(rows) == actual(rows) if rules.multiclass else actual(rows)
        high = (scaled := sure * CONFIDENCE_BASE).floor()
        low = (scaled - high) * CONFIDENCE_BASE
        return [weighed(rows, first + hit), weighed(rows, first + 2, high.long()), weighed(rows, first + 3, low.long())]

    def totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The count, the hits and the summed confidence, each with axes of labels and bins."""
        misses, hits, high, low = np.moveaxis(self.sums.reshape(*self.sums.shape[:-1], -1, CONFIDENCE_BINS, 4), -1, 0)
        return misses + hits, hits, (high + low / CONFIDENCE_BASE) / CONFIDENCE_BASE
