"""An epoch's first batches. They show whether the arguments misdescribe the input, and whether ranks share their rows.

Each sign needs more values than chance could arrange. On a device it stays a tensor until the metric is read.
"""

import numpy as np
import torch
from torch import Tensor

from torch_confmat._inputs.batch import HIGHEST_PROBABILITY, LOWEST_PROBABILITY, Batch, Rules
from torch_confmat._inputs.tensors import FLOATS

# By their index, these are part of the message between ranks.
MISREADINGS = (
    "preds and target both look like one-hot rows, but integers are labels, so each 0 and 1 would count as a sample. "
    "Construct the metric with soft_targets='argmax', or for several true labels use MultilabelConfusionMetrics. If "
    "they really are labels, flatten both.",
    "preds look like probabilities, but from_logits=True. If they have been through a sigmoid or a softmax, pass "
    "from_logits=False. If they really are logits, pass their sigmoid or softmax, with from_logits=False.",
)
_ONE_HOT, _PROBABILITIES = range(2)
_ENOUGH_POSITIONS, _MOST_BATCHES = 64, 16


class Opening:
    def __init__(self, rules: Rules, checks: bool) -> None:
        self._rules, self._checks, self._positions = rules, checks, 0
        self.corners: list[tuple[Tensor, Tensor]] = []  # of preds and target
        self.complete = False
        self._samples: list[Tensor] = []
        self._signs: dict[int, Tensor] = {}

    def add(self, batch: Batch, on_host: bool) -> None:
        """Examines a batch. On the CPU a misdescribed one is refused at once, and nothing of it is kept."""
        samples, signs = self._look(batch) if self._checks else ([], {})
        if on_host and (found := [index for index, sign in signs.items() if sign]):
            raise ValueError(MISREADINGS[found[0]])
        preds, target = (each[(slice(64), *[slice(8)] * (each.ndim - 1))].clone() for each in batch[:2])
        self.corners.append((preds, target))
        self._samples, self._signs, self._positions = samples, signs, self._positions + batch.target.numel()
        self.complete = self._positions >= _ENOUGH_POSITIONS or len(self.corners) >= _MOST_BATCHES

    def misreading(self) -> int | None:
        """Gives the index in `MISREADINGS` of what the batches showed, or None. This waits for the device."""
        return next((index for index, sign in self._signs.items() if sign), None)

    def _look(self, batch: Batch) -> tuple[list[Tensor], dict[int, Tensor]]:
        rules, scored = self._rules, batch.preds.dtype in FLOATS
        sample = _sample_of_scores(batch.preds, rules) if scored and rules.from_logits else None
        if not scored and rules.layout.kind != "multilabel":
            sample = _are_one_hot(batch, rules.layout.side)
        if sample is None:
            return [], {}
        samples = [each for each in self._samples if each.dtype == sample.dtype] + [sample]
        every = torch.cat(samples)
        if scored:
            return samples, {_PROBABILITIES: _look_like_probabilities(every, rules.multiclass)}
        return samples, {_ONE_HOT: every.all(0).any() & (len(every) >= (10 if rules.layout.side == 2 else 4))}

    def variety(self) -> tuple[int, int]:
        """How many distinct scores it has seen, and how often a label differed from the one before it."""
        scores, changes = set(), 0
        for each in (tensor.cpu() for pair in self.corners for tensor in pair):
            if each.is_floating_point():
                scores |= set(each.double().ravel().tolist())
            else:
                changes += int(np.count_nonzero(np.diff(each.long().ravel().numpy())))
        return len(scores), changes


def _are_one_hot(batch: Batch, classes: int) -> Tensor | None:
    """For some positions, whether both sides are one-hot: along axis 1, and along the last axis."""
    shape = batch.target.shape
    axes = [axis for axis in (1, -1) if len(shape) > 1 and shape[axis] == classes]
    if not axes:
        return None

    def along(axis: int) -> Tensor:
        corners = (each.movedim(axis, -1)[(slice(64), *[slice(8)] * (each.ndim - 2))] for each in batch[:2])
        preds, target = (((each == 1).sum(-1) == 1) & ((each == 0) | (each == 1)).all(-1) for each in corners)
        return (preds & target).reshape(-1)

    return torch.stack([along(axes[0]), along(axes[-1])], 1)


def _sample_of_scores(scores: Tensor, rules: Rules) -> Tensor:
    """Positions from all over the batch. They are NaN if any score of the batch lies outside [0, 1]."""
    spread = [slice(None, None, max(1, length // (1024 if scores.ndim < 3 else 16))) for length in scores.shape]
    if rules.multiclass:
        spread[:2] = slice(16), slice(None)
    sample, (low, high) = scores[tuple(spread)].float(), scores.aminmax()
    sample = sample.movedim(1, -1).reshape(-1, rules.layout.size) if rules.multiclass else sample.reshape(-1)
    return sample.where((low >= LOWEST_PROBABILITY) & (high <= HIGHEST_PROBABILITY), torch.nan)


def _look_like_probabilities(sample: Tensor, multiclass: bool) -> Tensor:
    """An untrained network's logits may lie within [0, 1] too, but they neither sum to 1 nor reach for its ends."""
    low, high = sample.aminmax(dim=0)
    if multiclass:
        off, fractions = (sample.sum(1) - 1).abs().max(), ((sample > 0) & (sample < 1)).any()
        return (off < 0.02) & ((high - low).max() > 10 * off + 1e-6) & fractions & (len(sample) >= 4)
    count, from_middle = len(sample), (sample - 0.5).abs()
    piled = ((from_middle > 0.45).sum() >= max(12, count // 4)) & (high > 0.5)
    spanning = (low < 0.1) & (high > 0.9) & (count >= 64)
    apart = (sample.var(correction=0) > 0.1) & (count >= 16)
    return (piled | spanning | apart) & ~high.isnan()
