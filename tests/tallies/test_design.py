"""What the one log of rows and the one way to resample are for."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve, top_k_accuracy_score

from tests.count.outputs import Outputs
from tests.support import fed, noisy_labels, noisy_scores, shared
from torch_confmat import BinaryConfusionMetrics, ConfusionMatrix, ConfusionMetrics, evaluate
from torch_confmat._scores.score_rows import ScoreRow
from torch_confmat._scores.score_table import SCORES
from torch_confmat._tallies import TALLIES
from torch_confmat._tallies.base import Additive, weighed
from torch_confmat._tallies.row_facts import actual, predicted


@dataclass(frozen=True, eq=False)
class Distance(Additive):
    """The rows, and how many classes off they were in all."""

    name = called = "distance"
    asked_by = "'mae' among its scores"

    @classmethod
    def size(cls, request):
        return 2

    @classmethod
    def entries(cls, rows):
        first = torch.zeros_like(actual(rows))
        return [weighed(rows, first), weighed(rows, first + 1, (actual(rows) - predicted(rows)).abs())]


@dataclass(frozen=True)
class MeanDistance(ScoreRow):
    def by_class(self, kind):
        return False

    def value(self, scorer, average):
        sums = scorer.part(Distance).sums
        return sums[..., 1] / sums[..., 0]


@pytest.fixture
def with_distance(monkeypatch):
    monkeypatch.setitem(SCORES, "mae", MeanDistance(needs=Distance, high=np.inf, higher_is_better=False))
    TALLIES.append(Distance)
    yield
    TALLIES.remove(Distance)


@pytest.mark.usefixtures("with_distance")
def test_a_new_additive_tally_gets_intervals_groups_paired_tests_and_saving(tmp_path):
    (preds, target), sites = noisy_labels(2000, 6), np.arange(2000) % 5
    worse = np.where(np.arange(2000) % 50, preds, 0)
    new, old = (
        evaluate(preds=each, target=target, ids=range(2000), groups={"site": sites}, scores="mae")
        for each in (preds, worse)
    )
    errors, old_errors = np.abs(preds - target), np.abs(worse - target)
    assert new.score("mae") == pytest.approx(errors.mean())
    assert new.interval("mae") == pytest.approx(stats.ttest_1samp(errors, 0).confidence_interval(), abs=0.01)
    assert new.by("site")[3].score("mae") == pytest.approx(errors[sites == 3].mean())
    test, theirs = new.paired_test(old, "mae"), stats.ttest_rel(errors, old_errors)
    assert (test.low, test.high) == pytest.approx(theirs.confidence_interval(), abs=0.004)
    assert max(test.p_value, theirs.pvalue) < 0.01
    assert ConfusionMatrix.load(new.save(tmp_path / "result.json")) == new


def test_groups_keep_the_tallies_of_their_scores_without_samples():
    (scores, target), sites = noisy_scores(300, 4), np.arange(300) % 3
    metric = ConfusionMetrics(4, scores="top2_accuracy_mean_site", group_by="site")
    each = [top_k_accuracy_score(target[sites == site], scores[sites == site]) for site in range(3)]
    assert fed(metric, scores, target, 7, groups=sites).compute().item() == pytest.approx(np.mean(each))


def test_scores_are_kept_once():
    scores, target = noisy_scores(5000, 20)
    metric = ConfusionMetrics(20, from_logits=True, curves=True, keep_samples=True)
    stored = fed(metric, scores, target, ids=np.arange(5000)).metric_state["arrays"].numel()
    assert scores.nbytes < stored < 1.5 * scores.nbytes


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_softmax_runs_once_for_all_the_tallies(device):
    scores, target = (torch.from_numpy(each).to(device) for each in noisy_scores(50, 4))
    metric = ConfusionMetrics(
        4, from_logits=True, scores=["ece", "auroc", "top2_accuracy", "log_loss", "brier"], keep_samples=True
    )
    with Outputs() as outputs:
        metric.to(device).update(scores, target, ids=range(50))
    called = [function.__name__ for function, _ in outputs.seen]
    assert sum("softmax" in name for name in called) == 1
    assert not any("argmax" in name for name in called)


@pytest.mark.parametrize("name", ["cifar10", "hpc_cv", "imdb"])
def test_real_predictions_give_scikit_learns_matrices_and_curves_with_numba(name):
    pytest.importorskip("numba")
    data = shared(f"{name}.npz")
    probs, target = data["probs"].astype(np.float32), data["target"].astype(np.int64)
    settings = {"from_logits": False, "curves": True, "keep_samples": True, "backend": "numba"}
    if name == "imdb":
        probs = probs[:, 1] if probs.ndim == 2 else probs
        metric, labels, own = BinaryConfusionMetrics(**settings), probs > 0.5, probs
    else:
        metric, labels, own = ConfusionMetrics(probs.shape[1], **settings), probs.argmax(1), probs[:, 1]
    result = fed(metric, probs, target, 40, ids=np.arange(len(target))).result()
    assert result.counts.tolist() == confusion_matrix(target, labels).tolist()
    assert result.score("auroc", of=1) == pytest.approx(roc_auc_score(target == 1, own), abs=1e-12)
    for ours, theirs in zip(result.curve("roc", 1), roc_curve(target == 1, own, drop_intermediate=False), strict=True):
        np.testing.assert_allclose(ours, theirs)
