"""Values that show that a metric's arguments misdescribe its input.

The user is believed unless the values could hardly come from a right program, however weak its model or small its data.
tests/inputs/test_value_checks.py measures both error rates. A device's batches are judged when the metric is read.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_confmat._common import devices
from torch_confmat._inputs.batch import Batch, Rules
from torch_confmat._inputs.tensors import FLOATS

# By their index, these are part of the message between ranks.
MISREADINGS = (
    "preds and target both look like one-hot rows, but integers are labels, so each 0 and 1 would count as a sample. "
    "Construct the metric with soft_targets='argmax', or for several true labels use MultilabelConfusionMetrics. If "
    "they really are labels, flatten both.",
    "preds look like probabilities, but from_logits=True. If they have been through a sigmoid or a softmax, pass "
    "from_logits=False. If they really are logits, pass their sigmoid or softmax, with from_logits=False.",
    "The rows were given their indices in the loader's dataset as ids, but the step has reordered or changed the "
    "batch's targets. Give update `ids`.",
)
_ONE_HOT, _PROBABILITIES, _REORDERED = range(3)
_ENOUGH_POSITIONS, _MOST_BATCHES = 256, 32
_MOST_WINDOWS, _MOST_EXTREMES = 4, 512  # that a device keeps
_MOST_SCORES_READ = 1 << 20
_PAUSE = 16  # batches between two windows, of which only the extremes are taken
_ROUNDING = 1e-4  # by which published probabilities may pass 0 and 1


class Misreadings:
    """Both checks of one metric. On the CPU a misdescribed batch is refused at once, and nothing of it is kept."""

    def __init__(self, labels_were_checked: bool = False, are_logits: bool = False) -> None:
        self.one_hot, self.logits = _OneHotCheck(labels_were_checked), _LogitCheck(are_logits)
        self.over = False  # whether no more batches are looked at
        self.reordered: Tensor | bool = False  # whether ids from the loader have proved wrong, on a device
        self._pass: object = None

    def __copy__(self) -> "Misreadings":
        twin = Misreadings()
        vars(twin).update(vars(self), one_hot=copy.copy(self.one_hot), logits=copy.copy(self.logits))
        return twin

    def add(self, batch: Batch, rules: Rules, on_host: bool, pass_: object) -> None:
        if pass_ is not self._pass:
            if self._pass is not None:
                self.end_pass()
            self._pass = pass_
        self.logits.settled |= rules.raw_scores  # which may lie anywhere
        if rules.from_logits and batch.preds.dtype in FLOATS and not self.logits.settled:
            self.logits.add(batch, rules, on_host)
        if not self.one_hot.over:
            self.one_hot.add(batch, rules, on_host)
        self.over = self.one_hot.over and (self.logits.settled or not rules.from_logits)

    def end_pass(self) -> None:
        self.one_hot.end_pass()
        self.logits.forget_windows()
        self.reordered = False

    def found(self, rules: Rules) -> int | None:
        """Gives the index in `MISREADINGS` of what the batches showed, or None. This waits for the device."""
        if self.one_hot.sign:
            return _ONE_HOT
        if self.reordered is not False and torch.as_tensor(self.reordered).cpu():
            return _REORDERED
        return _PROBABILITIES if rules.from_logits and self.logits.shows_probabilities(rules) else None


class _OneHotCheck:
    """Looks only at a metric's first batches, since the form of its labels does not change as a model learns."""

    def __init__(self, over: bool) -> None:
        self.over = over
        self.sign: Tensor | bool = False
        self._batches = self._positions = 0
        self._sample: Tensor | None = None

    @property
    def has_begun(self) -> bool:
        return self.over or self._batches > 0

    def add(self, batch: Batch, rules: Rules, on_host: bool) -> None:
        are_labels = batch.preds.dtype not in FLOATS and rules.layout.kind != "multilabel"
        sample = _hot_places(batch, rules.layout.side) if are_labels else None
        if sample is not None:
            if self._sample is not None:
                sample = torch.cat([self._sample.to(sample.device), sample])
            sign = _are_one_hot(sample, rules.layout.side)
            if on_host and sign:
                raise ValueError(MISREADINGS[_ONE_HOT])
            self._sample, self.sign = sample, sign
        self._batches += 1
        self._positions += batch.target.numel()
        if sample is None or _are_enough(self._batches, self._positions):
            self.over, self._sample = True, None

    def end_pass(self) -> None:
        if self.has_begun:
            self.over, self._sample, self.sign = True, None, False


class _Sample(NamedTuple):
    """Some of a batch's scores, with the highest of all of them, which shows a NaN."""

    rows: Tensor
    high: Tensor
    positions: int


_Window = tuple[_Sample, ...]  # of batches that follow each other in a pass, and are judged together


class _LogitCheck:
    """An untrained sigmoid gives no sign of itself. So this stays on until a score outside [0, 1] has settled it."""

    def __init__(self, settled: bool) -> None:
        self.settled = settled
        self._is_first_window = True
        self._window: _Window = ()
        self._pause = 0  # batches until the next window
        self._full_windows: tuple[_Window, ...] = ()  # a device's latest, which are yet to be judged
        self._extremes: tuple[Tensor, ...] = ()  # of all the batches on a device since the last read

    def add(self, batch: Batch, rules: Rules, on_host: bool) -> None:
        if devices.is_capturing(batch.preds.device):  # every replay would pay for it
            return
        # Rows of classes that sum to 1 leave no doubt, so a large batch of them is not read a second time.
        is_large = rules.multiclass and batch.preds.numel() > _MOST_SCORES_READ
        is_sampled, self._pause = self._pause == 0, max(0, self._pause - 1)
        if is_large and not is_sampled:
            return
        low, high = (_sample_of_scores(batch, rules) if is_large else batch.preds).aminmax()
        if not on_host:
            self._keep_extremes(low, high)
        if on_host and _is_outside(low, high):
            self._settle()
        elif is_sampled:
            self._add_sample(_Sample(_sample_of_scores(batch, rules), high, batch.target.numel()), rules, on_host)

    def _add_sample(self, sample: _Sample, rules: Rules, on_host: bool) -> None:
        window = (*self._window, sample)
        is_full = _are_enough(len(window), sum(each.positions for each in window))
        if on_host and (is_full or self._is_first_window) and _shows_probabilities(window, rules):
            raise ValueError(MISREADINGS[_PROBABILITIES])
        if is_full:
            self._pause = _PAUSE
            self._full_windows = () if on_host else (*self._full_windows, window)[-_MOST_WINDOWS:]
        self._window = () if is_full else window
        self._is_first_window &= not is_full

    def _keep_extremes(self, low: Tensor, high: Tensor) -> None:
        if self._extremes and self._extremes[0].device != low.device:
            self._read_extremes()
        self._extremes = (*self._extremes, low, high)
        if len(self._extremes) >= _MOST_EXTREMES:
            self._extremes = self._extremes_of_all()

    def _extremes_of_all(self) -> tuple[Tensor, Tensor]:
        """A NaN settles nothing."""
        return torch.stack(self._extremes).float().nan_to_num(0.5).aminmax()

    def _read_extremes(self) -> None:
        if self._extremes and _is_outside(*torch.stack(self._extremes_of_all()).cpu()):
            self._settle()
        self._extremes = ()

    def _settle(self) -> None:
        self.settled = True
        self.forget_windows()

    def forget_windows(self) -> None:
        """A window ends with its pass: the same few rows, epoch after epoch, would look like many."""
        self._window, self._full_windows, self._pause = (), (), 0

    def shows_probabilities(self, rules: Rules) -> bool:
        self._read_extremes()
        windows = () if self.settled else (*self._full_windows, self._window)
        return any(window and _shows_probabilities(window, rules) for window in windows)


def _are_enough(batches: int, positions: int) -> bool:
    return positions >= _ENOUGH_POSITIONS or batches >= _MOST_BATCHES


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


def _is_outside(low: Tensor, high: Tensor) -> bool:
    return low.item() < -_ROUNDING or high.item() > 1 + _ROUNDING


def _sample_of_scores(batch: Batch, rules: Rules) -> Tensor:
    """A copy of some rows: of every class's score, or of a score and its label."""
    if rules.multiclass:
        return _spread(batch.preds.movedim(1, -1), 16).to(torch.float32, copy=True)
    return torch.cat([_spread(each[..., None], 1024).float() for each in batch[:2]], 1)


def _shows_probabilities(window: Sequence[_Sample], rules: Rules) -> bool:
    """Judges on the host. A batch with a NaN has no extremes, and so may hold scores outside [0, 1]."""
    if any(each.high.cpu().isnan() for each in window):
        return False
    return bool(_are_probabilities(torch.cat([each.rows.cpu() for each in window]), rules))


def _are_probabilities(sample: Tensor, rules: Rules) -> Tensor:
    if rules.multiclass:
        return _sum_to_one(sample)
    scores, labels = sample.unbind(1)
    piled = _pile_up_at_zero(scores, labels) | _pile_up_at_zero(1 - scores, 1 - labels)
    return piled | _reach_both_ends(scores) | _are_sure_and_right(scores, labels)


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
