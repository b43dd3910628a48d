"""The `bincount` back end's shortcut for valid batches on the CPU, where NumPy's loops are quicker than torch's."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import (
    CONFIDENCE_BASE,
    CONFIDENCE_EDGES,
    DIGIT_BITS,
    FINITE,
    FIRST_CELL,
    FIRST_DIGIT,
)
from torch_confmat._inputs import tags
from torch_confmat._inputs.batch import (
    HALVES,
    HIGHEST_PROBABILITY,
    LOWEST_PROBABILITY,
    Batch,
    Rules,
    at_least_float32,
)
from torch_confmat._inputs.tags import Tagging

# A part is read several times, so it has to stay in the cache.
PART_POSITIONS = 1 << 17
PART_SCORES = 1 << 19
_FEW = 1 << 13  # below this many values, the number of calls matters more than the number of passes
_DIGIT_SHIFTS = DIGIT_BITS * np.arange(3)[:, None]

# For each position: the actual class, the predicted class, and whether it counts (None if all do).
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray | None]


def locate(batch: Batch, rules: Rules) -> np.ndarray | None:
    """The slot of every position, or None if a counted one is invalid."""
    pairs = _pairs(batch, rules)
    return None if pairs is None else _slots(pairs, rules).astype(np.int64, copy=False)


def accumulate(batch: Batch, rules: Rules, table: np.ndarray) -> bool:
    """Adds the batch to `table` and says True, or leaves it alone if a counted position is invalid."""
    pairs = _pairs(batch, rules)
    if pairs is None:
        return False
    if not rules.multiclass:
        table[FIRST_CELL:] += _decisions(pairs, rules.layout.matrices).ravel()
    elif rules.slots > len(slots := _slots(pairs, rules)):
        np.add.at(table, slots, 1)
    elif len(slots) > _FEW:  # torch reads narrow slots as they are, where NumPy would widen them first
        table += torch.bincount(torch.from_numpy(slots), minlength=rules.slots).numpy()
    else:
        table += np.bincount(slots, minlength=rules.slots)
    return True


def adder(batch: Batch, rules: Rules) -> Callable[[Batch, Tensor], bool]:
    """Prepares `accumulate` for this form of batch. A few plain rows take a way with fewer calls."""
    preds, target, mask, _ = batch
    plain = preds.ndim == 2 and batch.has_class_axis and preds.dtype not in HALVES and target.dtype == torch.int64
    if not (plain and mask is None and rules.ignore_index is None and max(preds.numel(), rules.slots) < _FEW):
        return lambda batch, table: accumulate(batch, rules, table.numpy())
    shape = rules.layout.shape

    def add(batch: Batch, table: Tensor) -> bool:
        scores = batch[0].numpy()
        if not scores.item(scores.argmin()) > -math.inf:
            return accumulate(batch, rules, table.numpy())
        try:
            cells = np.ravel_multi_index((batch[1].numpy(), scores.argmax(1)), shape)
        except ValueError:  # a target is out of range
            return False
        counts = table.numpy()[FIRST_CELL:]
        counts += np.bincount(cells, minlength=len(counts))
        return True

    return add


def copy_if_surely_valid(batch: Batch, rules: Rules) -> Batch | None:
    """A small batch as arrays. This goes by its extremes and does not count it, so None does not mean invalid."""
    side, (preds, target, mask, weight) = rules.layout.side, batch
    scores, labels = _as_array(preds).copy(), _as_array(target).copy()
    if scores.dtype.kind != "f":
        sound = _lowest(scores) >= 0 and _highest(scores) < side
    elif rules.from_logits is False:
        sound = _lowest(scores) >= 0 and _highest(scores) <= 1
    else:
        sound = _lowest(scores) > -np.inf
    checked = labels if rules.ignore_index is None else labels * (labels != rules.ignore_index)
    sound = sound and _lowest(checked) >= 0 and _highest(checked) < side
    if labels.dtype.kind == "f":
        sound = sound and (labels == np.floor(labels)).all()
    amounts = None if weight is None else weight.double().numpy().copy()
    if not (sound and (amounts is None or (_lowest(amounts) >= 0 and _highest(amounts) < np.inf))):
        return None
    if preds.dtype == torch.float16:  # the loss clips a probability by its dtype
        scores = preds.numpy().copy()
    return Batch(scores, labels, None if mask is None else mask.numpy().copy(), amounts)  # type: ignore[arg-type]


# Argmin and argmax find a NaN first, and are quicker to call than min and max.
def _lowest(values: np.ndarray) -> float:
    return values.item(values.argmin())


def _highest(values: np.ndarray) -> float:
    return values.item(values.argmax())


def rivals(scores: Tensor, actual: Tensor, most: int) -> np.ndarray:
    """Counts the classes that score above the actual one, up to `most`, for (positions, classes) scores."""
    rows, classes = scores.numpy(), actual.numpy()[:, None]
    own = rows[np.arange(len(rows))[:, None], classes]
    ahead = rows > own
    if np.count_nonzero(tied := rows == own) != np.count_nonzero(own == own):
        ahead |= tied & (np.arange(rows.shape[1]) < classes)
    # Sums of bytes vectorise, and 255 of them cannot overflow.
    runs = np.add.reduceat(ahead.view(np.uint8), np.arange(0, rows.shape[1], 255), 1, np.uint8)
    return np.minimum(runs.sum(1, np.int32), most)


def add_digits(table: np.ndarray, values: np.ndarray) -> bool:
    """Adds losses and says True, unless one is too large for all its digits to fit in an int64."""
    if not _highest(values) < 2.0 ** (63 - 2 * DIGIT_BITS):
        return False
    units = (values * 2.0 ** (2 * DIGIT_BITS)).astype(np.int64)
    table[1 + FINITE] += len(units)
    table[1 + FIRST_DIGIT : 4 + FIRST_DIGIT] += np.add.reduce(units >> _DIGIT_SHIFTS & (1 << DIGIT_BITS) - 1, 1)
    return True


def add_confidences(table: np.ndarray, values: np.ndarray, hit: np.ndarray) -> None:
    sure = values.astype(np.float64).clip(0, 1)
    first = 1 + 4 * CONFIDENCE_EDGES.searchsorted(sure)
    high, low = np.divmod((sure * CONFIDENCE_BASE**2).astype(np.int64), CONFIDENCE_BASE)
    for places, amounts in ((first + hit, 1), (first + 2, high), (first + 3, low)):
        np.add.at(table, places, amounts)


def entities(tokens: Tensor, tagging: Tagging, rules: Rules) -> tuple[Tensor, Tensor]:
    """Runs `tags.read` in pieces that stay in the cache."""
    parts = tokens.split(max(1, PART_POSITIONS // 2 // tokens.shape[1]))

    slots, errors = zip(*(tags.read(part, tagging, rules) for part in parts), strict=True)
    return torch.cat(slots), torch.cat(errors)


def add_to_buckets(*arguments: object) -> bool:
    """NumPy is no quicker at this than plain torch."""
    return False


def _pairs(batch: Batch, rules: Rules) -> Pairs | None:
    predicted, invalid = _predict(batch.preds, rules)
    target = given = _as_array(batch.target)
    fractional = None
    if given.dtype != np.int64:
        with np.errstate(invalid="ignore"):
            target = given.astype(np.int64)
        fractional = target != given if given.dtype.kind == "f" else None
    outside = target.view(np.uint64) >= rules.layout.side
    if invalid is not None:
        outside |= invalid

    counted = None
    if rules.ignore_index is not None:
        counted = target != rules.ignore_index
        outside &= counted
    if fractional is not None:
        outside |= fractional
    if batch.mask is not None:
        mask = batch.mask.numpy()
        outside &= mask
        counted = mask if counted is None else counted & mask
    return None if np.count_nonzero(outside) else (target, predicted, counted)


def _slots(pairs: Pairs, rules: Rules) -> np.ndarray:
    target, predicted, counted = pairs
    if target.size > _FEW and rules.slots < 2**15:
        # Narrow arithmetic vectorises. Only the positions that are not counted can overflow.
        slots, predicted = target.astype(np.int16), predicted.astype(np.int16)
        slots *= rules.layout.side
    else:
        slots = target * rules.layout.side
    slots += predicted
    if rules.layout.matrices > 1:
        slots += _along_labels(np.arange(FIRST_CELL, rules.slots, 4, dtype=slots.dtype), slots)
    else:
        slots += FIRST_CELL
    if counted is not None:
        slots *= counted  # SKIPPED is 0
    return slots.ravel()


def _decisions(pairs: Pairs, labels: int) -> np.ndarray:
    """Each label's TN, FP, FN and TP."""
    target, predicted, counted = pairs
    actual, predicted = target == 1, predicted.astype(bool, copy=False)
    if counted is not None:
        actual, predicted = actual & counted, predicted & counted

    def count(flags: np.ndarray) -> np.ndarray:
        if labels == 1:
            return np.array([np.count_nonzero(flags)])
        return flags.view(np.uint8).sum((0, *range(2, flags.ndim)), np.int32)

    total = target.size // labels if counted is None else count(counted)
    actuals, guesses, hits = count(actual), count(predicted), count(actual & predicted)
    return np.stack([total - actuals - guesses + hits, guesses - hits, actuals - hits, hits], 1)


def _predict(tensor: Tensor, rules: Rules) -> tuple[np.ndarray, np.ndarray | None]:
    """Each position's predicted class, and where that is invalid (None for nowhere)."""
    preds = _as_array(tensor)
    if preds.dtype.kind != "f":
        labels = preds.astype(np.int64, copy=False)
        return labels, labels.view(np.uint64) >= rules.layout.side
    if rules.multiclass:
        return _argmax(preds)
    cuts = _along_labels(rules.cuts64 if preds.dtype == np.float64 else rules.cuts32, preds)
    if rules.from_logits:
        return preds > cuts, np.isnan(preds)
    return preds > cuts, ~((preds >= LOWEST_PROBABILITY) & (preds <= HIGHEST_PROBABILITY))


def _argmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if scores.size < _FEW and _lowest(scores) > -np.inf:
        return scores.argmax(1), None
    classes = scores.shape[1]
    if scores.ndim == 2 or scores.strides[1] == scores.itemsize:
        rows = scores if scores.ndim == 2 else np.moveaxis(scores, 1, -1).reshape(-1, classes)
        labels = rows.argmax(1)
        shape = scores.shape[:1] + scores.shape[2:]
        return labels.reshape(shape), ~(rows[np.arange(len(rows)), labels] > -np.inf).reshape(shape)
    # Across planes argmax does not vectorise, but max does. The highest rank among the maxima is the first of them.
    top = scores.max(1, keepdims=True)
    ranks = _along_labels(np.arange(classes, 0, -1, dtype=np.min_scalar_type(classes)), scores)
    return classes - ((scores == top).view(np.uint8) * ranks).max(1), ~(top[:, 0] > -np.inf)


def _along_labels(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *[1] * (like.ndim - 2))


def _as_array(values: Tensor) -> np.ndarray:
    """NumPy lacks bfloat16, and is slow at float16."""
    return at_least_float32(values).numpy()
