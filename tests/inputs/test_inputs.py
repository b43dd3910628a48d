import math

import numpy as np
import pytest
import torch

from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics

SCORES = torch.tensor([[2.0, 1, 0], [0, 2, 1], [0, 2, 1], [0, 1, 2]])
TARGET = torch.tensor([0, 1, 2, 2])
COUNTS = [[1, 0, 0], [0, 1, 0], [0, 1, 1]]


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("preds", "target"),
    [
        (SCORES.tolist(), TARGET.tolist()),
        (list(SCORES), list(TARGET)),
        (SCORES.numpy()[::-1], TARGET.numpy()[::-1]),
        (read_only(SCORES.numpy().copy()), TARGET.numpy().astype(">i2")),
        (SCORES.clone().requires_grad_(), TARGET.float()),
        (SCORES.clone().requires_grad_(), TARGET),
        (SCORES, TARGET[:, None]),
        (SCORES.argmax(1), TARGET[:, None]),
        (SCORES.T.reshape(1, 3, 2, 2), TARGET.reshape(1, 1, 2, 2)),
    ],
)
def test_ordinary_forms_give_the_same_counts(preds, target):
    metric = ConfusionMetrics(3)
    metric.update(preds, target)
    assert metric.result().counts.tolist() == COUNTS


def test_empty_batches_and_single_samples():
    metric = ConfusionMetrics(3)
    metric.update([], [])
    metric.update(SCORES[:0], TARGET[:0])
    metric.update(SCORES[:1], TARGET[:1])
    metric.update(SCORES[1], TARGET[1])
    metric.update(1, 2)
    metric.update(SCORES[3:], TARGET[3:, None])
    assert metric.result().counts.tolist() == COUNTS


@pytest.mark.parametrize(
    ("classes", "preds", "target", "message"),
    [
        (3, [[math.nan] * 3] * 2, [0, 0], "NaN score at 2 positions"),
        (3, [[-math.inf] * 3], [0], "-inf at 1 position"),
        (3, SCORES[:2], torch.eye(3)[:2], r"one-hot or soft target.*argmax\(1\)"),
        (3, SCORES[:2], torch.eye(3)[:2].long(), "one-hot or soft target"),
        (3, SCORES[:2], [0.9, 0.1], "fractional value 0.9 .*hard labels"),
        (3, [3, 0], [0, 0], "preds holds 3 at 1 position"),
        (3, [0, 1, 2], [1, 2, 3], "1-based, subtract 1"),
        (3, [0, 0, 0, 0], [1, 2, -100, -100], "holds -100 at 2 positions.*ignore_index=-100"),
        (3, [0], np.uint8([255]), "ignore_index=255"),
        (3, [0], [2**32], "holds 4294967296"),
        (3, [0], [math.inf], "holds inf"),
        (2, [[0.9], [0.8], [0.1]], [1, 1, 0], "BinaryConfusionMetrics"),
        (2, [0.0, 1.0], [0, 1], r"preds.long\(\).*BinaryConfusionMetrics"),
        (3, torch.zeros(1, 3, 3), torch.zeros(1, 3), "axis 1 or on the last axis.*class_dim"),
        (3, torch.zeros(2, 5, 3), torch.zeros(2, 5), "on the last axis.*class_dim=-1"),
        (4, SCORES, TARGET, "holds 3 scores, but the metric has 4 classes"),
        (3, SCORES, TARGET[:1], r"shape \(4, 3\) and target \(1,\).*nothing is broadcast"),
        (3, [0, 1], [0], "nothing is broadcast"),
        (3, SCORES[:0], TARGET, "nothing is broadcast"),
        (3, SCORES.long(), TARGET, "Integer preds are labels"),
        (3, ["cat"], ["dog"], "by index, not by name"),
        (3, {"logits": SCORES}, TARGET, "is a dict"),
        (3, None, TARGET, "is a NoneType"),
        (3, SCORES.cfloat(), TARGET, "complex64"),
        (3, SCORES.to_sparse(), TARGET, "sparse"),
        (3, SCORES.to("meta"), TARGET, r"preds is on meta, but the metric is on cpu.*metric.to"),
    ],
)
@pytest.mark.parametrize("backend", ["auto", "bincount"])
@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_bad_batch_is_refused_with_the_fix_and_changes_nothing(classes, preds, target, message, backend, call):
    metric = ConfusionMetrics(classes, backend=backend)
    metric.update([1], [1])
    before = metric.result()
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(metric, call)(preds, target)
    assert metric.result() == before
    assert metric.update_count == 1


@pytest.mark.parametrize("backend", ["auto", "bincount"])
@pytest.mark.parametrize("size", [5000, 3_000_000])
@pytest.mark.parametrize("kind", [BinaryConfusionMetrics, lambda **settings: ConfusionMetrics(2, **settings)])
def test_a_fault_at_the_end_of_a_large_batch_changes_nothing(backend, size, kind):
    metric, target = kind(backend=backend), torch.zeros(size, dtype=torch.int64)
    target[-1] = 2
    with pytest.raises(ValueError, match="at 1 position"):
        metric.update(torch.zeros_like(target), target)
    assert metric.result().total == 0


@pytest.mark.parametrize("backend", ["auto", "bincount"])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("value", [19, 31, 32, -1, 2**16, 2**32, -(2**63)])
def test_no_label_out_of_range_hides_in_the_narrow_arithmetic_of_a_large_batch(backend, side, value):
    metric, batch = ConfusionMetrics(19, ignore_index=255, backend=backend), torch.zeros(2, 20_001, dtype=torch.int64)
    batch[side, -1] = value
    with pytest.raises(ValueError, match=f"holds {value} at 1 position"):
        metric.update(*batch)
    assert metric.result().total == 0
    batch[1, -1] = 255
    metric.update(*batch)
    assert metric.result().counts[0, 0] == metric.result().total == 20_000


@pytest.mark.parametrize(
    ("settings", "extra", "message"),
    [
        ({}, {"mask": [1, 1, 0, 1]}, r"mask.bool\(\)"),
        ({}, {"mask": [True, False]}, r"mask has shape \(2,\)"),
        ({}, {"weight": [1] * 4}, "weighted=True"),
        ({"weighted": True}, {}, "needs `weight`"),
        ({"weighted": True}, {"weight": [1, 1, -2, 1]}, "weight holds -2"),
        ({"weighted": True}, {"weight": [1, 1, math.inf, 1]}, "weight holds inf"),
        ({}, {"ids": [1, 2, 3, 4]}, "keep_mistakes=k"),
        ({"class_dim": 2}, {}, "only 2 axes"),
    ],
)
def test_bad_extras_are_refused(settings, extra, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ConfusionMetrics(3, **settings).update(SCORES, TARGET, **extra)


def test_a_uint64_does_not_wrap_to_the_ignore_index():
    with pytest.raises(ValueError, match="classes run from 0 to 2"):
        ConfusionMetrics(3, ignore_index=-100).update([0], np.uint64([2**64 - 100]))


@pytest.mark.parametrize(("class_dim", "predicted"), [(1, [0, 0, 3]), (-1, [3, 0, 0])])
def test_class_dim_settles_an_ambiguous_shape(class_dim, predicted):
    metric = ConfusionMetrics(3, class_dim=class_dim)
    metric.update([[[1.0, 0, 0], [2, 0, 0], [3, 1, 1]]], [[0, 0, 0]])
    assert metric.result().counts[0].tolist() == predicted


def test_a_mask_or_weight_of_one_axis_goes_by_row_even_in_a_square_batch():
    metric = ConfusionMetrics(2, weighted=True)
    metric.update([[0, 0], [1, 1]], [[0, 0], [1, 1]], mask=[True, False], weight=[0.5, 9])
    assert metric.result().counts.tolist() == [[1.0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("preds", "target"), [((4,), (4,)), ((4, 1), (4,)), ((4,), (4, 1)), ((1, 1, 2, 2), (1, 2, 2)), ((2, 2), (2, 2))]
)
def test_binary_shapes(preds, target):
    metric = BinaryConfusionMetrics(from_logits=True)
    metric.update(torch.tensor([1.0, -1, 1, 1]).reshape(preds), torch.tensor([1.0, 1, 0, 1]).reshape(target))
    assert metric.result().counts.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 1), (2, 3, 4)])
def test_multilabel_tokens_take_a_mask_for_each_token(shape):
    mask = torch.zeros(shape, dtype=torch.bool)
    mask[0, :2] = True
    metric = MultilabelConfusionMetrics(4, class_dim=-1)
    metric.update(torch.ones(2, 3, 4).bool(), torch.tensor([1, 0, 1, 0]).expand(2, 3, 4), mask=mask)
    assert metric.result().counts.tolist() == [[[0, 0], [0, 2]], [[0, 2], [0, 0]]] * 2


@pytest.mark.parametrize(
    ("metric", "preds", "target", "message"),
    [
        (BinaryConfusionMetrics(), [0.25], [1], "from_logits=True or from_logits=False"),
        (BinaryConfusionMetrics(from_logits=False), [-2.0, 3], [0, 1], "pass from_logits=True"),
        (BinaryConfusionMetrics(from_logits=True), torch.zeros(4, 3), torch.zeros(4), "use ConfusionMetrics"),
        (BinaryConfusionMetrics(), [1], [255], "target > 0.*ignore_index=255"),
        (MultilabelConfusionMetrics(3), torch.zeros(2, 4).long(), torch.zeros(2, 4), "Check num_labels"),
        (MultilabelConfusionMetrics(3), torch.zeros(2, 3, 3).long(), torch.zeros(2, 3, 3), "class_dim=-1"),
    ],
)
def test_bad_decisions_are_refused(metric, preds, target, message):
    with pytest.raises(ValueError, match=message):
        metric.update(preds, target)


def test_logits_are_never_guessed_from_a_batch():
    metric = BinaryConfusionMetrics(from_logits=True)
    metric.update([0.25], [1])
    metric.update([-2.0, 3.0], [0, 1])
    assert metric.compute()["accuracy"] == 1
