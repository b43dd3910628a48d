"""Every back end passes these."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import multilabel_confusion_matrix

from tests.count.forms import FLOATS, LAYOUTS, seeded
from tests.support import DATA_FILES, expected, noisy_labels, shared
from torch_confmat import BinaryConfusionMetrics, MultilabelConfusionMetrics

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64]
INF, NAN = math.inf, math.nan


@seeded
@given(
    classes=st.sampled_from([2, 3, 5, 19, 33, 70]),
    shape=st.lists(st.integers(1, 7), min_size=1, max_size=3),
    dtype=st.sampled_from(FLOATS),
    layout=st.sampled_from(list(LAYOUTS)),
    ignore=st.sampled_from([None, -100, 255, 1]),
    masked=st.booleans(),
    cut=st.integers(0, 7),
    seed=st.integers(0, 1000),
)
def test_scores_count_as_in_scikit_learn(make, classes, shape, dtype, layout, ignore, masked, cut, seed):
    random = np.random.default_rng(seed)
    values = random.choice([-2.5, -1.0, -0.0, 0.0, 0.5, 3.0], (shape[0], classes, *shape[1:]))  # many ties
    values = values - 3 * random.integers(2)
    target, mask = random.integers(classes, size=shape), random.random(shape) < (0.8 if masked else 2)
    if ignore is not None:
        target[random.random(shape) < 0.2] = ignore
    scores = LAYOUTS[layout](torch.tensor(values, device=make.device).to(dtype))
    metric = make(classes, ignore_index=ignore, class_dim=1)
    for part in (slice(cut), slice(cut, None)):
        result = make.count(metric, scores[part], target[part], mask=mask[part] if masked else None)
    keep = mask & (target != ignore)
    assert result.counts.tolist() == expected(target[keep], values.argmax(1)[keep], classes)


@seeded
@given(
    shape=st.lists(st.integers(1, 6), min_size=2, max_size=4),
    dtype=st.sampled_from([*FLOATS, torch.bool, torch.int64]),
    target_dtype=st.sampled_from([torch.int64, torch.float32]),
    layout=st.sampled_from(list(LAYOUTS)),
    masked=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_decisions_count_as_in_scikit_learn(make, shape, dtype, target_dtype, layout, masked, seed):
    random = np.random.default_rng(seed)
    labels = shape[1]
    thresholds = random.choice([0.25, 0.5, 0.7], labels)
    preds = torch.tensor(random.integers(9, size=shape) / 8).to(dtype)
    target, mask = random.choice([0, 1, 1, 255], shape), random.random(shape) < (0.8 if masked else 2)
    batch = LAYOUTS[layout](preds.to(make.device)), torch.tensor(target).to(target_dtype)
    shared_settings = {"from_logits": False, "ignore_index": 255}
    multilabel = make(labels, kind=MultilabelConfusionMetrics, threshold=thresholds, class_dim=1, **shared_settings)
    counts = make.count(multilabel, *batch, mask=mask if masked else None).counts
    keep, values = mask & (target != 255), preds.double().numpy()
    for label, threshold in enumerate(thresholds):
        here = keep[:, label]
        assert counts[label].tolist() == expected(target[:, label][here], values[:, label][here] > threshold, 2)
    binary = make.count(make(kind=BinaryConfusionMetrics, **shared_settings), *batch, mask=mask if masked else None)
    assert binary.counts.tolist() == expected(target[keep], values[keep] > 0.5, 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_later_batches_of_plain_rows_count_as_the_first_does(make, dtype):
    scores = torch.randn(50, 7, generator=torch.manual_seed(0)).to(dtype).requires_grad_()
    target, values = torch.arange(350).reshape(50, 7) % 3 % 2, scores.detach().double()
    labels, classes = make(7, kind=MultilabelConfusionMetrics, from_logits=True), make(7, scores="top2_accuracy")
    for times in (1, 2, 3):
        counts = make.count(labels, scores, target).counts
        assert counts.tolist() == (times * multilabel_confusion_matrix(target, values > 0)).tolist()
        result = make.count(classes, scores, target.sum(1))
        assert result.counts.tolist() == (times * np.array(expected(target.sum(1), values.argmax(1), 7))).tolist()
        two = values.argsort(dim=1, descending=True, stable=True)[:, :2]
        assert result.score("top2_accuracy") == (two == target.sum(1, keepdim=True)).sum().item() / 50
    for metric, bad in ((labels, target + 1), (classes, target.sum(1) + 7)):
        with pytest.raises(ValueError, match="target"):
            make.count(metric, scores, bad)


def test_multilabel_counts_have_scikit_learns_layout(make):
    logits, target = torch.randn(50, 7, generator=torch.manual_seed(0)), torch.randint(2, (50, 7))
    result = make.count(make(7, kind=MultilabelConfusionMetrics, from_logits=True), logits, target)
    assert result.counts.tolist() == multilabel_confusion_matrix(target, logits > 0).tolist()


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_narrow_labels_are_widened_before_any_arithmetic(make, dtype):
    pred, target = noisy_labels(300, 100)
    preds = torch.tensor(pred).to(torch.int64 if dtype.is_floating_point else dtype)
    result = make.count(make(100), preds, torch.tensor(target).to(dtype))
    assert result.counts.tolist() == expected(target, pred, 100)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool])
def test_a_count_is_not_held_in_the_targets_dtype(make, dtype):
    ones = torch.ones(300, dtype=dtype)
    assert make.count(make(2), ones, ones).counts.tolist() == [[0, 0], [0, 300]]


def test_ignore_index_does_not_wrap_to_the_targets_dtype(make):
    target = torch.tensor([156], dtype=torch.uint8)  # -100 as a byte
    assert make.count(make(200, ignore_index=-100), [156], target).total == 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [64, 65, 128, 150])
@pytest.mark.parametrize("top", [2.0, 0.0, -2.0])
def test_the_first_maximum_is_found_at_every_place_in_a_wide_row(make, dtype, width, top):
    scores = torch.ones(width, width).triu() - 1 + top  # row i reaches its maximum at class i, and stays there
    result = make.count(make(width), scores.to(dtype), torch.arange(width))
    assert result.counts.equal(torch.eye(width, dtype=torch.int64))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [3, 40, 2100])
@pytest.mark.parametrize("planes", [False, True])
def test_extreme_scores_order_as_floats_do(make, dtype, width, planes):
    tiny, huge = torch.finfo(dtype).tiny / 4, torch.finfo(dtype).max
    rows = [
        ([-0.0, 0.0, -1], 0),
        ([-1, 0.0, -0.0], 1),
        ([-INF, -huge, -INF], 1),
        ([huge, INF, INF], 1),
        ([-tiny, 0, tiny], 2),
        ([-2, -1, -1], 1),
        ([1, NAN, 2], "NaN score"),
        ([INF, 1, -NAN], "NaN score"),
        ([-INF, -INF, NAN], "NaN score"),
        ([-INF, -INF, -INF], "all scores -inf"),
    ]
    places = [0, width // 2, width - 1]
    scores = torch.full((len(rows), width), -INF, dtype=dtype)
    scores[:, places] = torch.tensor([row for row, _ in rows], dtype=torch.float64).to(dtype)

    def count(scores):
        target = torch.zeros(len(scores), dtype=torch.int64)
        batch = (scores.T.contiguous()[None], target[None]) if planes else (scores, target)
        return make.count(make(width, class_dim=1, on_invalid="warn"), *batch)

    wanted = np.bincount([places[answer] for _, answer in rows[:6]], minlength=width).tolist()
    assert count(scores[:6]).counts[0].tolist() == wanted
    if width == 2100 and planes:
        return  # the interpreter takes long over planes, and narrower ones cover the rest
    for row, (_, fault) in zip(scores[6:], rows[6:], strict=True):
        with pytest.warns(UserWarning, match="left out"):
            result = count(torch.cat([scores[:6], row[None]]))
        assert result.invalid == {fault: 1}
        assert result.counts[0].tolist() == wanted


def test_each_invalid_position_is_tallied_once_under_its_kind(make):
    metric = make(3, ignore_index=7, on_invalid="warn", weighted=True)
    target = [0, 3, -1, 0.5, NAN, INF, 7.5, 1, 1, 1, 7, 9]
    preds = [0, 0, 9, 0, 0, 0, 0, 3, 1, 1, 99, 0]
    weight = [2.5, 1, 1, 1, 1, 1, 1, 5, -1, NAN, NAN, -1]
    with pytest.warns(UserWarning):
        result = make.count(metric, preds, target, weight=weight, mask=[True] * 11 + [False])
    assert result.total == 2.5
    assert result.invalid == {
        "target out of range": 3,
        "fractional target": 3,
        "predicted label out of range": 1,
        "negative or non-finite weight": 2,
    }


@pytest.mark.parametrize(
    ("preds", "target", "fault"),
    [
        ([1.5], [1], "probability outside [0, 1]"),
        ([-0.1], [1], "probability outside [0, 1]"),
        ([NAN], [1], "NaN score"),
        ([2], [1], "predicted label out of range"),
        ([0.5], [2], "target out of range"),
        ([0.5], [0.9], "fractional target"),
    ],
)
def test_invalid_decisions_are_tallied(make, preds, target, fault):
    with pytest.warns(UserWarning):
        result = make.count(make(kind=BinaryConfusionMetrics, from_logits=False, on_invalid="warn"), preds, target)
    assert (result.invalid, result.total) == ({fault: 1}, 0)


def test_what_is_predicted_at_an_ignored_position_goes_unchecked(make):
    metric = make(3, ignore_index=-100)
    make.count(metric, [0, 1, 2, -100], [0, 1, 2, -100])
    result = make.count(metric, [[NAN] * 3, [-INF] * 3], [-100, 0], mask=[True, False])
    assert result.counts.tolist() == np.eye(3).tolist()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_threshold_is_not_rounded_to_the_scores_dtype(make, dtype):
    nearest = torch.tensor(math.log(0.7 / (1 - 0.7)), dtype=torch.float64).to(dtype)
    logits = torch.stack([nearest * 0.99, nearest, nearest * 1.01])
    above = int((logits.double() > math.log(0.7 / (1 - 0.7))).sum())
    result = make.count(make(kind=BinaryConfusionMetrics, from_logits=True, threshold=0.7), logits, [1, 1, 1])
    assert result.counts[1].tolist() == [3 - above, above]


def test_a_small_logit_survives_a_narrow_float(make):
    logits = torch.tensor([0.004, -4, 0, INF, -INF], dtype=torch.bfloat16)
    result = make.count(make(kind=BinaryConfusionMetrics, from_logits=True), logits, [1, 0, 0, 1, 0])
    assert result.score("accuracy") == 1


def test_tokens_may_be_sliced_with_the_classes_last(make):
    logits = torch.randn(3, 9, 40, generator=torch.manual_seed(0)).to(make.device)
    target = torch.randint(40, (3, 9))
    result = make.count(make(40, class_dim=-1), logits[:, :-1], target[:, 1:])
    assert result.counts.tolist() == expected(target[:, 1:], logits[:, :-1].argmax(-1).cpu(), 40)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "form", ["planes", "channels last", "labels", "many classes", "weights", "binary", "multilabel"]
)
def test_a_batch_of_many_parts(make, form, threads, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    side = 40 if (make.backend, make.device) == ("triton", "cpu") else 650
    scores = torch.randn(2, 5, side, side + 1, generator=torch.manual_seed(0))
    target, mask = torch.randint(5, (2, side, side + 1)), torch.rand(2, side, side + 1) < 0.9
    pred = scores.numpy().argmax(1)
    if form in ("binary", "multilabel"):
        target = torch.randint(2, scores.shape)
        counts = np.stack([np.bincount((2 * target + (scores > 0))[:, k][mask]) for k in range(5)]).reshape(5, 2, 2)
        if form == "binary":
            metric = make(kind=BinaryConfusionMetrics, from_logits=True)
            result = make.count(metric, scores, target, mask=mask[:, None].expand_as(scores))
            assert result.counts.tolist() == counts.sum(0).tolist()
        else:
            result = make.count(make(5, kind=MultilabelConfusionMetrics, from_logits=True), scores, target, mask=mask)
            assert result.counts.tolist() == counts.tolist()
        return
    classes = 2000 if form == "many classes" else 5
    weight = torch.randint(4, target.shape) / 4 if form == "weights" else None
    preds = {"channels last": scores.contiguous(memory_format=torch.channels_last), "labels": pred}.get(form, scores)
    preds = pred if form == "many classes" else preds
    result = make.count(make(classes, weighted=weight is not None), preds, target, mask=mask, weight=weight)
    wanted = np.bincount((5 * target.numpy() + pred)[mask], None if weight is None else weight[mask])
    assert result.counts[:5, :5].ravel().tolist() == wanted.tolist()


def test_many_rows_of_few_labels_do_not_overflow_a_packed_counter(make):
    rows = 3000 if (make.backend, make.device) == ("triton", "cpu") else 100_000
    ones = torch.ones(rows, 2, dtype=torch.int64)
    result = make.count(make(2, kind=MultilabelConfusionMetrics), ones, ones)
    assert result.counts.tolist() == [[[0, 0], [0, rows]]] * 2


@pytest.mark.parametrize("name", DATA_FILES)
def test_real_predictions(make, name):
    data = shared(f"{name}.npz")
    metric = make(class_names=data["class_names"])
    for pred, target in zip(np.array_split(data["pred"], 3), np.array_split(data["target"], 3), strict=True):
        result = make.count(metric, pred, target)
    assert result.counts.tolist() == expected(data["target"], data["pred"], len(data["class_names"]))


def test_real_half_precision_probabilities(make):
    data = shared("cifar10.npz")
    result = make.count(make(10), data["probs"], data["target"])
    assert result.counts.tolist() == expected(data["target"], data["probs"].argmax(1), 10)
