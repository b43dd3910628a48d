import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from tests.support import DATA_FILES, OF_COUNTS, PETS, published, shared, shared_result
from torch_confmat import BinaryConfusionMetrics, ConfusionMatrix, ConfusionMetrics, MultilabelConfusionMetrics

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
SKLEARN = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
    "fbeta": lambda *labels, **options: metrics.fbeta_score(*labels, beta=2, **options),
}


def close(value):
    return pytest.approx(value, nan_ok=True, abs=1e-9)


def counted(metric, preds, target, **more):
    metric.update(preds, target, **more)
    return metric.result()


def test_the_worked_example():
    result = ConfusionMatrix(*PETS)
    wanted = {
        "precision": [3 / 4, 6 / 9, 1],
        "recall": [3 / 4, 6 / 7, 4 / 5],
        "f1": [3 / 4, 3 / 4, 8 / 9],
        "specificity": [15 / 17, 15 / 18, 1],
        "npv": [15 / 17, 15 / 16, 15 / 17],
        "fpr": [2 / 17, 3 / 18, 0],
        "fnr": [1 / 4, 1 / 7, 1 / 5],
        "iou": [6 / 10, 6 / 10, 8 / 10],
    }
    assert {name: result.score(name, None).tolist() for name in wanted} == {k: close(v) for k, v in wanted.items()}
    assert result.score("specificity", "micro") == close(45 / 50)
    assert [result.score("accuracy", average) for average in ("auto", "micro", "weighted", None)] == [0.8] * 4


@seeded
@given(
    pairs=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.floats(0.01, 9)), min_size=1, max_size=30),
    average=st.sampled_from(["macro", "micro", "weighted"]),
    zero_division=st.sampled_from([0.0, 1.0, math.nan]),
    weighted=st.booleans(),
)
def test_every_score_agrees_with_scikit_learn(pairs, average, zero_division, weighted):
    target, pred, weight = map(list, zip(*pairs, strict=True))
    weight = weight if weighted else None
    result = counted(
        ConfusionMetrics(6, zero_division=zero_division, beta=2, weighted=weighted), pred, target, weight=weight
    )
    for name, theirs in SKLEARN.items():
        wanted = theirs(target, pred, average=average, zero_division=zero_division, sample_weight=weight)
        assert result.score(name, average) == close(wanted), name
    assert result.score("iou", average) == close(
        metrics.jaccard_score(target, pred, average=average, sample_weight=weight)
    )
    assert result.score("accuracy") == close(metrics.accuracy_score(target, pred, sample_weight=weight))
    assert result.score("balanced_accuracy") == close(
        metrics.balanced_accuracy_score(target, pred, sample_weight=weight)
    )
    assert result.score("mcc") == pytest.approx(metrics.matthews_corrcoef(target, pred, sample_weight=weight), abs=1e-6)
    for name, weights in (("kappa", None), ("kappa_linear", "linear"), ("kappa_quadratic", "quadratic")):
        wanted = metrics.cohen_kappa_score(target, pred, labels=range(6), weights=weights, sample_weight=weight)
        assert result.score(name) == close(wanted), name


@seeded
@given(
    rows=st.integers(1, 12),
    seed=st.integers(0, 999),
    average=st.sampled_from(["macro", "micro", "weighted", None]),
    zero_division=st.sampled_from([0.0, 1.0, math.nan]),
)
def test_binary_and_multilabel_scores_agree_with_scikit_learn(rows, seed, average, zero_division):
    pred, target = np.random.default_rng(seed).random((2, rows, 4)) < 0.3
    multilabel = counted(MultilabelConfusionMetrics(4, zero_division=zero_division, beta=2), pred, target)
    binary = counted(BinaryConfusionMetrics(zero_division=zero_division, beta=2), pred[:, 0], target[:, 0])
    for name, theirs in SKLEARN.items():
        wanted = theirs(target, pred, average=average, zero_division=zero_division)
        assert np.asarray(multilabel.score(name, average)) == close(wanted), name
        wanted = theirs(target[:, 0], pred[:, 0], zero_division=zero_division)
        assert binary.score(name, average or "macro") == close(wanted), name
    assert multilabel.score("accuracy", average) == close(1 - metrics.hamming_loss(target, pred))
    each = [metrics.matthews_corrcoef(target[:, label], pred[:, label]) for label in range(4)]
    assert multilabel.score("mcc", None).tolist() == close(each)
    assert multilabel.score("mcc") == close(np.mean(each))
    assert multilabel.score("mcc", "micro") == close(metrics.matthews_corrcoef(target.ravel(), pred.ravel()))
    assert binary.score("balanced_accuracy") == close(metrics.balanced_accuracy_score(target[:, 0], pred[:, 0]))


@pytest.mark.parametrize("entry", ["yardstick_hpc_cv", "yardstick_hpc_cv_case_weights"])
def test_published_scores_from_the_raw_predictions(make, entry):
    data, weighted = shared("hpc_cv.npz"), "weights" in entry
    result = make.count(
        make(4, weighted=weighted), data["pred"], data["target"], weight=data["weight"] if weighted else None
    )
    assert result.counts.numpy() == pytest.approx(np.array(published(entry)["matrix"]), rel=1e-12)
    for key, wanted in published(entry)["published"].items():
        name, _, average = key.replace("f0.5", "fbeta").rpartition("_")
        name, average = (name, average) if average in ("macro", "micro", "weighted") else (key, "macro")
        assert result.score(name, "auto" if name == "accuracy" else average, beta=0.5) == pytest.approx(
            wanted, rel=1e-12
        ), key


@pytest.mark.parametrize(
    ("name", "accuracy"), list(zip(DATA_FILES, [0.9294, 0.6929, 0.9234, 0.7273, 0.7087], strict=True))
)
def test_scores_of_real_predictions(name, accuracy):
    data, result = shared(f"{name}.npz"), shared_result(name)
    assert round(result.score("accuracy"), 4) == accuracy
    assert result.score("f1", None).tolist() == close(metrics.f1_score(data["target"], data["pred"], average=None))


def test_an_ignored_class_leaves_every_average_and_predicting_it_is_a_miss():
    result = counted(ConfusionMetrics(3, ignore_index=0), [0, 0, 1, 2], [0, 1, 1, 2])
    assert result.score("recall") == 0.75
    assert [result.score("precision", average) for average in ("macro", "micro", "weighted")] == [1, 1, 1]
    assert result.score("recall", None).tolist() == close([math.nan, 0.5, 1])
    assert result.score("accuracy") == close(2 / 3)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_an_excluded_background_still_counts(average):
    pred, target = [0, 1, 0, 1, 2, 2, 0], [0, 0, 1, 1, 2, 0, 0]
    result = counted(ConfusionMetrics(class_names=["sky", "a", "b"], exclude_from_average="sky"), pred, target)
    assert result.score("iou", average) == close(metrics.jaccard_score(target, pred, labels=[1, 2], average=average))
    assert result.score("iou", None).tolist() == close(metrics.jaccard_score(target, pred, average=None))
    assert result.score("accuracy") == close(4 / 7)
    assert result.score("balanced_accuracy") == 0.75


def test_an_unused_class_is_nan_and_a_never_predicted_one_is_zero():
    result = counted(ConfusionMetrics(4), [0, 1, 1], [0, 1, 2])
    assert result.score("f1") == close(5 / 9)
    assert result.score("precision", None).tolist() == close([1, 0.5, 0, math.nan])


def test_accuracy_is_not_macro_recall():
    assert ConfusionMetrics(2)([0, 0, 0, 0], [0, 0, 0, 1])["accuracy"] == 0.75


def test_weights_leave_no_rounding_residue_where_a_ratio_is_zero_over_zero():
    result = ConfusionMatrix([[0.1, 0, 0], [0.2, 0, 0], [0.7, 0, 0]])
    assert result.score("npv", None)[0] == 0
    assert result.score("mcc") == 0


def test_huge_counts_do_not_overflow():
    result = ConfusionMatrix(torch.tensor([[3, 1], [1, 3]]) * 2**58)
    assert [result.score("mcc"), result.score("kappa_quadratic")] == close([0.5, 0.5])


@pytest.mark.parametrize("name", OF_COUNTS)
@pytest.mark.parametrize("metric", [ConfusionMetrics(3), BinaryConfusionMetrics(), MultilabelConfusionMetrics(3)])
def test_no_data_gives_nan_and_a_warning(metric, name):
    for average in ("macro", "micro", "weighted", None):
        with pytest.warns(UserWarning, match="Nothing has been counted") as caught:
            assert np.isnan(np.asarray(metric.result().score(name, "auto" if average == "macro" else average))).all()
        assert len(caught) == 1
