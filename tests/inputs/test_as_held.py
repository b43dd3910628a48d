"""Input as other libraries hand it over."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from tests.support import DATA_FILES, expected, noisy_scores, shared
from torch_confmat import BinaryConfusionMetrics, ConfusionMatrix, ConfusionMetrics, MultilabelConfusionMetrics


def test_a_bool_whose_byte_is_255(make):
    image = pytest.importorskip("PIL.Image").new("1", (4, 2))
    image.paste(255, (0, 0, 2, 2))
    half = torch.from_numpy(np.array(image))
    assert half.view(torch.uint8).max() == 255
    none, all_true = torch.zeros_like(half), torch.ones_like(half)
    for kind, size in ((BinaryConfusionMetrics, ()), (ConfusionMetrics, (2,))):
        assert make.count(make(*size, kind=kind, ignore_index=255), none, half).counts.tolist() == [[4, 0], [4, 0]]
        assert make.count(make(*size, kind=kind), half, none).counts.tolist() == [[4, 4], [0, 0]]
        assert make.count(make(*size, kind=kind), none, all_true, mask=half).counts.tolist() == [[0, 0], [4, 0]]


@pytest.mark.parametrize("name", ["preds", "target", "weight", "ids"])
def test_a_masked_array_is_refused(name):
    batch = {"preds": np.eye(3), "target": np.arange(3), "weight": np.ones(3), "ids": np.arange(3)}
    batch[name] = np.ma.masked_equal(batch[name], batch[name].flat[0])
    with pytest.raises(ValueError, match=f"{name} is a masked array"):
        ConfusionMetrics(3, weighted=True, keep_mistakes=1).update(**batch)


@pytest.mark.parametrize(
    "convert", [list, lambda ids: np.array(ids, np.uint64), lambda ids: torch.from_numpy(np.array(ids, np.uint64))]
)
def test_ids_past_int64_stay_as_given(convert, tmp_path):
    ids, metric = [2**63 + 5, 2**64 - 7], ConfusionMetrics(2, keep_mistakes=2, group_by="sample")
    metric.update([[0.0, 2], [0, 1]], [0, 0], ids=convert(ids))
    result = ConfusionMatrix.load(metric.result().save(tmp_path / "result.json"))
    assert [mistake.id for mistake in result.mistakes()] == list(result.by("sample")) == ids


def test_probabilities_may_be_off_by_rounding(make):
    metric = make(kind=BinaryConfusionMetrics, from_logits=False)
    assert make.count(metric, torch.tensor([1.009, -0.009]), torch.tensor([1, 1])).counts.tolist() == [[0, 0], [1, 1]]
    with pytest.raises(ValueError, match="probability"):
        make.count(metric, torch.tensor([1.02]), torch.tensor([1]))


@pytest.mark.parametrize("name", [*DATA_FILES, "imdb"])
def test_real_predictions_give_scikit_learns_matrix_on_the_numba_path(name):
    pytest.importorskip("numba")
    data = shared(f"{name}.npz")
    classes, preds = len(data["class_names"]), data["pred"]
    metric = ConfusionMetrics(classes, backend="numba")
    if name == "imdb":
        metric, preds = BinaryConfusionMetrics(from_logits=False, backend="numba"), data["probs"]
    metric.update(preds, data["target"])
    assert metric.result().counts.tolist() == expected(data["target"], data["pred"], classes)


def test_monais_float_label_maps_are_counted():
    monai = pytest.importorskip("monai.data")
    labels = monai.MetaTensor(torch.arange(8.0).reshape(2, 1, 2, 2) % 3)
    assert ConfusionMetrics(3)(labels, labels.flip(0))["accuracy"].item() == 0  # each label moves by one
    assert ConfusionMetrics(3)(labels.long(), labels)["accuracy"].item() == 1


def test_names_as_labels():
    metric = ConfusionMetrics(class_names=["dog", "cat"])
    metric.update(["cat", "dog"], np.array(["cat", "cat"]))
    metric.update([[0.0, 1.0]], ("dog",))
    for labels, message in (
        (["dog", "fox"], "unknown label 'fox' in row 1"),
        (["dog", None], "missing label .* row 1"),
        (["dog", float("nan")], "missing label .* row 1"),
    ):
        with pytest.raises(ValueError, match=message):
            metric.update([0, 0], labels)
    assert metric.result().counts.tolist() == [[0, 1], [1, 1]]


def test_mixup_and_one_hot_targets_count_by_their_largest_class(make):
    scores, target = noisy_scores(40, 4)
    hot = torch.eye(4)[target]
    for soft in (hot, hot.long(), hot.bool(), 0.7 * hot + 0.3 * hot.roll(1, 0), torch.tensor(target)):
        result = make.count(make(4, soft_targets="argmax"), torch.tensor(scores), soft)
        assert result.counts.tolist() == expected(target, scores.argmax(1), 4)
    with pytest.raises(ValueError, match="soft_targets='argmax'"):
        make.count(make(4), torch.tensor(scores), hot)
    with pytest.raises(ValueError, match="target"):
        make.count(make(4, soft_targets="argmax"), torch.tensor(scores), 0 * hot)
    labels = make(4, kind=MultilabelConfusionMetrics, soft_targets="argmax")
    counts = make.count(labels, torch.tensor(scores > 0), 0.8 * hot + 0.1).counts
    assert counts.tolist() == metrics.multilabel_confusion_matrix(hot, scores > 0).tolist()


@pytest.mark.parametrize("shape", [(30, 2), (5, 2, 3, 2)])
def test_the_binary_metric_takes_a_head_of_two(make, shape):
    logits = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    positive = logits.softmax(1)[:, 1]
    target = torch.arange(positive.numel()).reshape(positive.shape) % 2
    for preds, from_logits in ((logits, True), (logits.softmax(1), False)):
        metric = make(kind=BinaryConfusionMetrics, from_logits=from_logits, threshold=0.3, class_dim=1)
        assert make.count(metric, preds, target).counts.tolist() == expected(target, positive > 0.3, 2)
