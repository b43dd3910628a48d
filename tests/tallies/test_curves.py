import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import calibration, metrics

from tests.support import fed, noisy_scores, seeded, shared
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMatrix,
    ConfusionMetrics,
    MultilabelConfusionMetrics,
    evaluate,
)
from torch_confmat._tallies import roc_scores

ORACLES = {"auroc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}


def in_buckets():
    """Lowers the limit, so that small data takes the way of large."""
    patch = pytest.MonkeyPatch()
    patch.setattr(roc_scores, "MAX_EXACT", 16)
    return patch


@pytest.fixture(params=["exact", "buckets"])
def mode(request):
    patch = in_buckets() if request.param == "buckets" else pytest.MonkeyPatch()
    yield request.param
    patch.undo()


def binary(scores, target, from_logits=False, **more):
    return evaluate(preds=scores, target=target, task="binary", from_logits=from_logits, curves=True, **more)


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_scores_and_curves_are_scikit_learns_with_ties(weighted):
    random = np.random.default_rng(0)
    target, weight = random.integers(2, size=500), random.random(500) if weighted else None
    scores = special.expit(random.normal(target)).round(2)
    result = binary(scores, target, weight=weight)
    for name, oracle in ORACLES.items():
        assert result.score(name) == pytest.approx(oracle(target, scores, sample_weight=weight), abs=1e-12)
        assert result.error_bound(name) == 0
    for kind, oracle in (("roc", metrics.roc_curve), ("pr", metrics.precision_recall_curve)):
        for ours, theirs in zip(
            result.curve(kind), oracle(target, scores, sample_weight=weight, drop_intermediate=False), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
def test_each_class_or_label_against_the_rest(make, average):
    scores, target = noisy_scores(300, 4)
    hot = np.eye(4, dtype=int)[target]
    classes = make.count(make(4, from_logits=True, curves=True), scores, target)
    labels = make.count(make(4, kind=MultilabelConfusionMetrics, from_logits=True, curves=True), scores, hot)
    for name, oracle in ORACLES.items():
        for result, ranked in ((classes, special.softmax(scores.astype(float), 1)), (labels, scores)):
            np.testing.assert_allclose(result.score(name, average), oracle(hot, ranked, average=average), atol=1e-12)


@pytest.mark.parametrize("name", ["cifar10", "imdb", "hpc_cv"])
def test_real_probabilities(name):
    data = shared(f"{name}.npz")
    probs, target, weight = data["probs"], data["target"], data.get("weight")
    task, truth = ("binary", target) if name == "imdb" else ("multiclass", np.eye(probs.shape[1])[target])
    result = evaluate(preds=probs, target=target, task=task, from_logits=False, curves=True, weight=weight)
    for score, oracle in ORACLES.items():
        assert result.score(score) == pytest.approx(oracle(truth, probs.astype(float), sample_weight=weight), abs=1e-10)


@seeded
@given(
    seed=st.integers(0, 10**6),
    spread=st.sampled_from([1e-7, 1e-3, 1, 30, 1e5]),
    centre=st.sampled_from([0, -3, 12]),
    logits=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64, np.float16]),
    backend=st.sampled_from(["auto", "bincount"]),
)
@pytest.mark.filterwarnings("ignore:There were too many scores")
def test_the_true_value_lies_within_the_bound_for_any_split(seed, spread, centre, logits, dtype, backend):
    random, patch = np.random.default_rng(seed), in_buckets()
    target = np.arange(300) % 2
    scores = (centre + spread * random.normal(target)).clip(-6e4, 6e4)
    scores = (scores if logits else special.expit(scores)).astype(dtype)
    try:
        result, other = (
            fed(BinaryConfusionMetrics(from_logits=logits, curves=True, backend=name), scores, target, batches).result()
            for name, batches in ((backend, 1), ("bincount", 40))
        )
    finally:
        patch.undo()
    assert result == other
    for name, oracle in ORACLES.items():
        assert abs(result.score(name) - oracle(target, scores.astype(float))) <= result.error_bound(name) + 1e-12


@pytest.mark.parametrize("kind", ["logits", "saturated", "narrow"])
def test_past_the_real_limit_the_bound_is_tight_and_the_state_level(kind):
    torch.manual_seed(0)
    target = (torch.rand(2**20 + 1) < 0.2).long()
    scores = torch.randn(len(target)) + target
    scores = {"logits": 5 * scores, "saturated": (8 + 3 * scores).sigmoid(), "narrow": 0.5 + scores / 1000}[kind]
    metric = BinaryConfusionMetrics(from_logits=kind == "logits", scores="auroc")
    for _ in range(4):
        metric.update(scores, target)
    size, result = sum(tensor.nbytes for tensor in metric.metric_state.values()), metric.result()
    assert abs(result.score("auroc") - metrics.roc_auc_score(target, scores)) <= result.error_bound("auroc") < 1e-4
    assert result.error_bound("auroc") > 0
    metric.update(scores, target)
    assert sum(tensor.nbytes for tensor in metric.metric_state.values()) < size + 100 < 64e6


def test_many_classes_in_buckets(tmp_path):
    scores, target = noisy_scores(4500, 1000, lift=3)
    result = fed(ConfusionMetrics(1000, from_logits=True, scores="auroc"), scores, target).result()
    shares = special.softmax(scores.astype(float), 1)
    ranks = stats.rankdata(shares, axis=0)[range(4500), target]
    sizes, sums = np.bincount(target), np.bincount(target, ranks)
    truth = np.mean([(total - n * (n + 1) / 2) / n / (4500 - n) for n, total in zip(sizes, sums, strict=True) if n])
    assert abs(result.score("auroc") - truth) <= result.error_bound("auroc") < 1e-3
    assert ConfusionMatrix.load(result.save(tmp_path / "result.json")).score("auroc") == result.score("auroc")


def test_a_loose_bound_is_warned_of_and_noted():
    patch, target = in_buckets(), np.arange(100) % 2
    result = binary(1e5 + np.arange(100.0), target, from_logits=True)
    patch.undo()
    with pytest.warns(UserWarning, match="may be off by up to 0.5"):
        result.score("auroc")
    assert "may be off" in str(result)


@pytest.mark.parametrize("logits", [False, True])
def test_the_best_threshold_is_the_best_of_all_and_a_metric_made_with_it_agrees(mode, logits):
    random = np.random.default_rng(0)
    target = (random.random(400) < 0.15) * 1
    scores = random.normal(2 * target - 2).round(2).astype(np.float32)
    scores = scores if logits else special.expit(scores)
    result = binary(scores, target, logits)
    precision, recall, _ = metrics.precision_recall_curve(target, scores)
    for score, floors, best in (
        ("f1", None, np.max(2 * precision * recall / (precision + recall + 1e-300))),
        ("precision", {"recall": 0.9}, precision[recall >= 0.9].max()),
        ("mcc", None, max(metrics.matthews_corrcoef(target, scores >= cut) for cut in np.unique(scores)[100::1])),
    ):
        threshold = result.best_threshold(score, at_least=floors)
        moved = result.at_threshold(threshold)
        assert (moved.score(score), moved.threshold) == (pytest.approx(best), threshold)
        assert moved.counts.equal(binary(scores, target, logits, threshold=threshold).counts)
        assert (special.logit(threshold) if logits else threshold) not in scores.astype(float)
    with pytest.raises(ValueError, match=r"No threshold gives recall >= 1 and precision >= 0\.99"):
        result.best_threshold(at_least={"recall": 1, "precision": 0.99})
    anywhere = result.at_threshold(0.3)
    assert anywhere.threshold == pytest.approx(0.3, abs=0.01)
    assert anywhere.counts.equal(binary(scores, target, logits, threshold=anywhere.threshold).counts)


def test_each_label_gets_its_own_threshold_and_samples_move_with_it():
    scores, target = noisy_scores(200, 3)
    columns = {
        "preds": scores + np.float32([0, 2, -2]),
        "target": np.eye(3)[target],
        "ids": range(200),
        "groups": {"g": target},
    }
    result = evaluate(**columns, task="multilabel", from_logits=True, curves=True)
    thresholds = result.best_threshold()
    assert thresholds.argsort().tolist() == [2, 0, 1]
    direct, moved = (
        evaluate(**columns, task="multilabel", from_logits=True, threshold=thresholds),
        result.at_threshold(thresholds),
    )
    assert moved.counts.equal(direct.counts)
    assert {each[:3] for each in moved.mistakes()} == {each[:3] for each in direct.mistakes()}
    assert moved.score("f1_mean_g") == direct.score("f1_mean_g")


def test_a_result_remembers_its_threshold(tmp_path):
    low, high = (binary([0.7], [1], threshold=threshold) for threshold in (0.5, 0.9))
    assert ConfusionMatrix.load(high.save(tmp_path / "result.json")).threshold == 0.9
    assert "threshold 0.9" in str(high)
    assert "different thresholds" in str(low + high)
    assert "thresholds differ" in str(high.compare(low))


def test_calibration(mode):
    scores, target = noisy_scores(2000, 3)
    shares = special.softmax(scores.astype(float), 1)
    top = fed(ConfusionMetrics(3, from_logits=True, curves=True), scores, target).result()
    for result, truth, confidence in (
        (top, shares.argmax(1) == target, shares.max(1)),
        (binary(shares[:, 0], target == 0), target == 0, shares[:, 0]),
    ):
        frequency, mean = calibration.calibration_curve(truth, confidence, n_bins=15)
        curve = result.curve("calibration")
        np.testing.assert_allclose([curve.frequency, curve.confidence], [frequency, mean], atol=1e-6)
        sizes = np.histogram(confidence, 15, (0, 1))[0]
        assert result.score("ece") == pytest.approx(
            np.average(np.abs(frequency - mean), weights=sizes[sizes > 0]), abs=1e-6
        )


def test_auroc_has_delongs_interval():
    scores, target = noisy_scores(300, 2)
    positive, negative = scores[target == 1, 1].round(1), scores[target == 0, 1].round(1)
    wins = (positive[:, None] > negative) + (positive[:, None] == negative) / 2
    error = np.sqrt(wins.mean(1).var(ddof=1) / len(positive) + wins.mean(0).var(ddof=1) / len(negative))
    assert binary(scores[:, 1].round(1), target, True).interval("auroc") == pytest.approx(
        stats.norm.interval(0.95, wins.mean(), error)
    )


@pytest.mark.parametrize("shape", [(60,), (6, 10), (3, 4, 5)])
def test_top_k_breaks_ties_as_argmax_does(make, shape):
    scores, target = noisy_scores(60, 6)
    scores = scores.round()
    ranks = np.argsort(np.argsort(-scores, kind="stable"))[range(60), target]
    result = make.count(make(6, scores="top4_accuracy", class_dim=-1), scores.reshape(*shape, 6), target.reshape(shape))
    assert [result.score(f"top{k}_accuracy") for k in (1, 2, 3, 4)] == [np.mean(ranks < k) for k in (1, 2, 3, 4)]
    with pytest.raises(ValueError, match="up to k=4"):
        result.score("top5_accuracy")
    if len(shape) == 1:
        wilson = stats.binomtest(int((ranks < 3).sum()), 60).proportion_ci(method="wilson")
        assert result.interval("top3_accuracy") == pytest.approx(tuple(wilson))
        assert "top4_accuracy" in str(result)


@pytest.mark.parametrize("kind", ["roc", "pr", "calibration"])
def test_plots_draw_the_curve_and_mark_the_threshold(kind):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    scores, target = noisy_scores(300, 30)
    two, many = (
        binary(scores[:, 0], target == 0, True),
        evaluate(preds=scores, target=target, from_logits=True, curves=True),
    )
    assert any("threshold 0.5" in text.get_text() for text in two.plot(kind=kind)[1].get_legend().get_texts())
    assert 2 <= len(many.plot(kind=kind)[1].get_legend().get_texts()) <= 8
    pyplot.close("all")
