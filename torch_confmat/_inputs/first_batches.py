"""A metric's first batches, which can show that its arguments misdescribe the input.

The user is believed unless the values could hardly come from a right program, however weak its model or small its data.
tests/inputs/test_value_checks.py measures both error rates. On a device a sign stays a tensor until the metric is read.
"""

import torch
from torch import Tensor

from torch_confmat._inputs.batch import Batch, Rules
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
_ENOUGH_POSITIONS, _MOST_BATCHES = 256, 32
_ROUNDING = 1e-4  # by which published probabilities may pass 0 and 1


class FirstBatches:
    def __init__(self, over: bool = False) -> None:
        self.over = over  # whether no more batches are looked at
        self._batches = self._positions = 0
        self._samples: dict[int, Tensor] = {}
        self._signs: dict[int, Tensor] = {}

    @property
    def has_begun(self) -> bool:
        return self.over or self._batches > 0

    def add(self, batch: Batch, rules: Rules, on_host: bool) -> None:
        """Examines a batch. On the CPU a misdescribed one is refused at once, and nothing of it is kept."""
        kind, sample = _sample(batch, rules)
        if sample is not None:
            if kind in self._samples:
                sample = torch.cat([self._samples[kind].to(sample.device), sample])
            sign = _are_one_hot(sample, rules.layout.side) if kind == _ONE_HOT else _are_probabilities(sample, rules)
            if on_host and sign:
                raise ValueError(MISREADINGS[kind])
            self._samples[kind], self._signs[kind] = sample, sign
        self._batches += 1
        self._positions += batch.target.numel()
        if sample is None or self._positions >= _ENOUGH_POSITIONS or self._batches >= _MOST_BATCHES:
            self.over, self._samples = True, {}

    def end_pass(self) -> None:
        """No check fires after a metric's first pass, when a refusal would cost the run."""
        if self.has_begun:
            self.over, self._samples, self._signs = True, {}, {}

    def misreading(self) -> int | None:
        """Gives the index in `MISREADINGS` of what the batches showed, or None. This waits for the device."""
        return next((index for index, sign in self._signs.items() if sign), None)


def _sample(batch: Batch, rules: Rules) -> tuple[int, Tensor | None]:
    """Which misreading the batch's form allows, and a row of evidence for some of its positions."""
    if batch.preds.dtype in FLOATS:
        return _PROBABILITIES, _sample_of_scores(batch, rules) if rules.from_logits else None
    return _ONE_HOT, None if rules.layout.kind == "multilabel" else _hot_places(batch, rules.layout.side)


def _spread(values: Tensor, most: int) -> Tensor:
    """About `most` entries from all over the tensor, whose last axis stays whole."""
    each = max(1, round(most ** (1 / (values.ndim - 1))))
    steps = [slice(None, None, length // each | 1) for length in values.shape[:-1]]
    return values[tuple(steps)].reshape(-1, values.shape[-1])


# One-hot rows


def _hot_places(batch: Batch, classes: int) -> Tensor | None:
    """(positions, axis 1 and the last axis, preds and target): where the 1 is, or -1 if it is no one-hot row."""
    shape = batch.target.shape
    axes = [axis for axis in (1, -1) if len(shape) > 1 and shape[axis] == classes]
    if not axes:
        return None

    def places(labels: Tensor, axis: int) -> Tensor:
        rows = _spread(labels.movedim(axis, -1), 64).long()
        return rows.argmax(1).where(((rows == 1).sum(1) == 1) & ((rows == 0).sum(1) == classes - 1), -1)

    along = [torch.stack([places(each, axis) for each in batch[:2]], 1) for axis in (axes[0], axes[-1])]
    common = min(map(len, along))
    return torch.stack([each[:common] for each in along], 1)


def _are_one_hot(places: Tensor, classes: int) -> Tensor:
    """Up to half of all short rows of labels are one-hot by chance, and a stripe in a mask makes them all so."""
    predicted, actual = places.unbind(2)
    positions, wrong = len(places), (predicted != actual).sum(0)
    varied = (places != places[:1]).any(0).any(1)
    unlikely = positions + wrong >= (20 if classes == 2 else 12)
    if classes > 2 and positions >= 4:  # a model that is wrong and yet one-hot, with the 1 in three places
        unlikely |= (wrong >= 2) & (actual.sort(0).values.diff(dim=0).count_nonzero(0) >= 2)
    return ((places >= 0).all(0).all(1) & varied & unlikely).any()


# Probabilities that are called logits


def _sample_of_scores(batch: Batch, rules: Rules) -> Tensor:
    """Rows of every class's score, or of a score and its label. All NaN if any score of the batch is outside [0, 1]."""
    scores = batch.preds
    if rules.multiclass:
        sample = _spread(scores.movedim(1, -1), 16).float()
    else:
        sample = torch.cat([_spread(each[..., None], 1024).float() for each in batch[:2]], 1)
    low, high = scores.aminmax()
    return sample.where((low >= -_ROUNDING) & (high <= 1 + _ROUNDING), torch.nan)


def _are_probabilities(sample: Tensor, rules: Rules) -> Tensor:
    if rules.multiclass:
        return _sum_to_one(sample)
    scores, labels = sample.unbind(1)
    piled = _pile_up_at_zero(scores, labels) | _pile_up_at_zero(1 - scores, 1 - labels)
    return (piled | _reach_both_ends(scores) | _are_sure_and_right(scores, labels)) & ~scores.isnan().any()


def _sum_to_one(rows: Tensor) -> Tensor:
    """Logits that lie in [0, 1] do not sum to 1 in every row, unless they are one-hot or the same in each."""
    low, high = rows.aminmax(dim=0)
    errors, fractions = rows.sum(1) - 1, ((rows > 0) & (rows < 1)).any()
    # Half floats and saved tables are rounded, which errs both ways. Their rows must differ all the more.
    rounding = (errors.abs().max() < 0.02) & (errors.mean().abs() <= errors.std(correction=0) + _ROUNDING)
    return rounding & ((high - low).max() > 100 * errors.abs().max() + 1e-3) & fractions & (len(rows) >= 4)


def _distinct(scores: Tensor, among: Tensor) -> Tensor:
    ordered = scores.where(among, -1).sort().values
    return ordered.diff().count_nonzero() + (ordered[0] > -1)


def _reach_both_ends(scores: Tensor) -> Tensor:
    """A weak model's logits may lie in [0, 1]. But if many came this close to both ends, some would lie beyond them."""
    least = max(3, len(scores) // 32)
    ends = scores < 0.05, scores > 0.95
    low, high = ((end.sum() >= least) & (_distinct(scores, end) >= 3) for end in ends)
    return low & high


def _are_sure_and_right(scores: Tensor, labels: Tensor) -> Tensor:
    """As a logit, 0.1 means an even chance and 0.9 hardly more. As probabilities they mean no and yes."""
    no, yes = scores < 0.2, scores > 0.8
    negatives, positives = (no & (labels == 0)).sum(), (yes & (labels == 1)).sum()
    mostly_right = (8 * (no & (labels == 1)).sum() <= negatives) & (8 * (yes & (labels == 0)).sum() <= positives)
    return mostly_right & (negatives >= 8) & (positives >= 8) & (3 * (negatives + positives) >= len(scores))


def _pile_up_at_zero(scores: Tensor, labels: Tensor) -> Tensor:
    """As the probabilities of a rare class do, or those of the first rows of sorted data."""
    (low, high), pile = scores.aminmax(), scores < 0.05
    large = (_distinct(scores, pile) >= 12) & (4 * pile.sum() >= len(scores))
    return large & (low < 0.005) & (high > 0.5) & (8 * (pile & (labels == 1)).sum() <= pile.sum())
