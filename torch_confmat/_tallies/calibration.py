"""How often a prediction of each confidence comes true."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting.batch import Batch, rounded_down
from torch_confmat._counting.devices import send
from torch_confmat._tallies.curves import softmax
from torch_confmat._tallies.protocol import Part, Request, TableTally
from torch_confmat._tallies.step import Step

BINS = 15
_EDGES = np.arange(1, BINS) / BINS
# Confidences are summed as two integer digits of this base, so that no order of adding rounds differently.
_BASE = 1 << 20


@dataclass(frozen=True, eq=False)
class Calibration(Part):
    """`sums` is (columns, bins, 4): the misses, the hits, and the two digits of the summed confidence."""

    sums: np.ndarray
    any_threshold = True

    def merge(self, other: "Calibration") -> "Calibration":
        return Calibration(self.sums + other.sums)

    def totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each column and bin: the count, the hits and the summed confidence."""
        misses, hits, high, low = np.moveaxis(self.sums, -1, 0)
        return misses + hits, hits, (high + low / _BASE) / _BASE


def entries(part: Batch, from_logits: bool, edges: Tensor | None = None) -> list[tuple[Tensor, Tensor | None]]:
    """For a part of `Step.positions`: places in the flat `sums`, and what each position adds there (None is one)."""
    scores, hit = part.preds, part.target
    if part.has_class_axis:
        confidence, predicted = scores.max(1)
        hit = predicted == hit
        confidence = softmax(scores).amax(1) if from_logits else confidence
    elif from_logits:
        # In float32, the CPU rounds the end of a tensor otherwise than the rest, so the batch split would show.
        confidence = (scores.double() if scores.is_cpu else scores).sigmoid().to(scores.dtype)
    else:
        confidence = scores
    confidence = confidence.nan_to_num().clamp_(0, 1).contiguous()
    if edges is None:
        edges = send(torch.from_numpy(_edges(scores.dtype)), scores.device)
    first = 4 * torch.bucketize(confidence, edges)
    if not part.has_class_axis:
        first += torch.arange(scores.shape[1], device=scores.device) * (4 * BINS)
    high = (confidence * _BASE).floor_()
    return [(first + hit, None), (first + 2, high.long()), (first + 3, ((confidence * _BASE - high) * _BASE).long())]


def _edges(dtype: torch.dtype) -> np.ndarray:
    return _EDGES if dtype == torch.float64 else rounded_down(_EDGES)


class CalibrationTally(TableTally):
    part = Calibration
    asked_by = "curves=True, or 'ece' among its scores"

    @staticmethod
    def size(request: Request) -> int:
        return request.rules.layout.matrices * BINS * 4

    def check(self, step: Step) -> None:
        step.need_scores("Calibration")

    def add(self, step: Step) -> None:
        for part in step.positions():
            dtype = part.preds.dtype
            edges = self.rules.constant("bins", self.device, lambda dtype=dtype: _edges(dtype), dtype)  # type: ignore[misc]
            for places, amounts in entries(part, bool(self.rules.from_logits), edges):
                if part.weight is not None:
                    amounts = part.weight if amounts is None else amounts * part.weight
                step.add_to(self.table, places + 1, part.mask, amounts)

    def read(self) -> Calibration:
        return Calibration(self.sums().reshape(-1, BINS, 4))
