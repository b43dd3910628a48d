import math
import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

from tests.support import PETS, expected, noisy_labels
from torch_confmat import ConfusionMatrix, ConfusionMetrics


@pytest.mark.parametrize(
    "convert",
    [np.uint8, np.float32, torch.tensor, lambda m: torch.tensor(m).to_sparse(), lambda m: np.array(m).T.copy().T],
)
def test_any_existing_matrix_is_taken(convert):
    counts = ConfusionMatrix(convert(PETS[0])).counts
    assert (counts.tolist(), counts.dtype) == (PETS[0], torch.int64)


@pytest.mark.parametrize(
    "counts", [[1, 2], [[1, 2]], [[-1, 0], [0, 1]], [[math.nan, 0], [0, 1]], [[2**62] * 2] * 2, "x"]
)
def test_what_is_no_confusion_matrix_is_refused(counts):
    with pytest.raises((ValueError, TypeError), match="counts"):
        ConfusionMatrix(counts)


def test_a_result_cannot_be_changed():
    source = torch.tensor(PETS[0])
    result = ConfusionMatrix(source)
    source.zero_()
    result.counts.zero_()
    result.score("recall", None).zero_()
    with pytest.raises(AttributeError):
        result.counts = source
    assert (result.counts.tolist(), result.score("recall", None)[0]) == (PETS[0], 0.75)


def test_a_result_outlives_its_metrics_state():
    metric = ConfusionMetrics(2)
    metric.update([0], [1])
    result = metric.result()
    metric.reset()
    metric.update([1], [1])
    assert pickle.loads(pickle.dumps(result)).counts.tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize("over", ["true", "pred", "all"])
def test_normalized_agrees_with_scikit_learn(over):
    pred, target = noisy_labels(40, 4)
    result = ConfusionMatrix(expected(target, pred, 5))
    assert result.normalized(over).numpy() == pytest.approx(
        confusion_matrix(target, pred, labels=range(5), normalize=over)
    )


def test_multilabel_counts_are_normalized_label_by_label():
    result = ConfusionMatrix([[[3, 1], [1, 3]], [[0, 0], [2, 6]]], ["a", "b"])
    assert result.normalized("pred").tolist() == [[[0.75, 0.25], [0.25, 0.75]], [[0, 0], [1, 1]]]
    assert result.top_confusions(2) == [("b", "not b", 2, 0.25), ("not a", "a", 1, 0.25)]


def test_top_confusions_go_by_count_then_by_class():
    wanted = [("dog", "cat", 2, 2 / 8), ("cat", "dog", 1, 1 / 7), ("snake", "dog", 1, 0.1), ("snake", "cat", 1, 0.1)]
    for k in (0, 2, 4, 99):
        assert ConfusionMatrix(*PETS).top_confusions(k) == wanted[:k]


def test_results_add_up():
    result = ConfusionMatrix(*PETS)
    assert sum([result] * 3).counts.tolist() == (3 * np.array(PETS[0])).tolist()
    for other, message in [
        (ConfusionMatrix([[1]]), "shape"),
        (ConfusionMatrix(PETS[0], PETS[1][::-1]), "names differ"),
        (ConfusionMatrix(*PETS, exclude_from_average=0), "scored differently"),
    ]:
        with pytest.raises(ValueError, match=message):
            result + other


def test_merging_classes_equals_counting_the_coarse_labels():
    pred, target = noisy_labels(500, 24)
    merged = ConfusionMatrix(expected(target, pred, 24)).merge_classes({fine: 11 - fine // 2 for fine in range(24)})
    assert merged == ConfusionMatrix(expected(11 - target // 2, 11 - pred // 2, 12))


def test_merging_takes_either_direction_and_refuses_what_is_unclear():
    result = ConfusionMatrix(*PETS, exclude_from_average="snake")
    wanted = ConfusionMatrix([[15, 0], [2, 8]], ["pet", "snake"], exclude_from_average="snake")
    assert result.merge_classes({"dog": "pet", 1: "pet"}) == result.merge_classes({"pet": ["dog", "cat"]}) == wanted
    for mapping, message in [
        ({"cow": "pet"}, "no class 'cow'.*'dog'"),
        ({"a": ["dog"], "b": [0]}, "'dog' twice"),
        ({"pet": ["dog", "snake"]}, "excluded from the averages"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.merge_classes(mapping)


def test_compare_matches_classes_by_name():
    before = ConfusionMatrix(*PETS)
    after = ConfusionMatrix([[10, 0, 0], [0, 4, 3], [0, 0, 8]], ["snake", "cat", "dog"])
    change = after.compare(before)
    assert change.scores["accuracy"] == pytest.approx((0.8, 0.88, 0.08))
    assert [(c.name, c.after) for c in change.gained] == [("snake", 1), ("dog", 16 / 19)]
    assert change.lost == [("cat", 0.75, 8 / 11, 8 / 11 - 0.75)]
    assert change.grew == [("cat", "dog", 1, 3, 2)]
    assert change.shrank == [("dog", "cat", 2, 0, -2), ("snake", "cat", 1, 0, -1), ("snake", "dog", 1, 0, -1)]
    assert "No change is marked significant" in str(change)
    assert "+0.0800" in str(change)


def test_more_samples_at_the_same_rates_is_no_change():
    change = ConfusionMatrix(3 * np.array(PETS[0])).compare(ConfusionMatrix(PETS[0]))
    assert change.grew == change.shrank == change.gained == change.lost == []
    assert "not the same samples" in str(change)


def test_compare_names_the_classes_that_only_one_side_has():
    change = ConfusionMatrix([[4, 4, 0], [0, 7, 0], [3, 0, 1]], ["dog", "cat", "cow"]).compare(ConfusionMatrix(*PETS))
    assert (change.only_before, change.only_after) == (["snake"], ["cow"])
    assert change.grew == [("cow", "dog", 0, 3, 3), ("dog", "cat", 2, 4, 2)]
    assert change.shrank == [("cat", "dog", 1, 0, -1), ("snake", "dog", 1, 0, -1), ("snake", "cat", 1, 0, -1)]
    with pytest.raises(ValueError, match="share no class name"):
        ConfusionMatrix(PETS[0]).compare(ConfusionMatrix(*PETS))


def test_compare_prints_the_scaled_count_that_a_change_is_from():
    change = ConfusionMatrix([[750, 250], [0, 10]]).compare(ConfusionMatrix([[320, 180], [0, 10]]))
    assert [(each.before, each.scaled, each.after, each.change) for each in change.shrank] == [(180, 360, 250, -110)]
    assert "0 1 180 360 250 -110" in " ".join(str(change).split())


def test_compare_multilabel():
    before = ConfusionMatrix([[[3, 1], [1, 3]], [[4, 0], [2, 2]]], ["a", "b"])
    change = ConfusionMatrix([[[2, 2], [0, 4]], [[3, 1], [1, 3]]], ["b", "a"]).compare(before)
    assert (change.grew, change.shrank) == ([("not b", "b", 0, 2, 2)], [("b", "not b", 2, 0, -2)])
