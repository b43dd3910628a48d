"""Scores that are neither logits nor probabilities, with thresholds in their own units."""

import pickle

import numpy as np
import pytest
import torch
from sklearn import metrics

from tests.support import expected, fed
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMatrix,
    ConfusionMetrics,
    MultilabelConfusionMetrics,
    evaluate,
)
from torch_confmat._tallies import roc_scores
from torch_confmat._tallies.buckets import grid_for

RANDOM = np.random.default_rng(0)
TARGET = (RANDOM.random(400) < 0.3).astype(np.int64)
DISTANCES = (RANDOM.gamma(4, 40, 400) + 40 + 200 * TARGET).astype(np.float32)
SCALES = {
    "distances": DISTANCES,
    "margins": (DISTANCES - 300) / 100,
    "within 0 and 1": DISTANCES / 1000,
    "tiny": DISTANCES * 1e-9,
    "huge": DISTANCES * 1e20,
    "whole numbers": (DISTANCES / 20).astype(np.int64),
    "float64": DISTANCES.astype(np.float64) / 1e6 + 1e6,
}


def best_f1(target, scores):
    precision, recall, _ = metrics.precision_recall_curve(target, scores)
    return np.max(2 * precision * recall / np.maximum(precision + recall, 1e-300))


def binary(preds=DISTANCES, **settings):
    return evaluate(preds=preds, target=TARGET, task="binary", raw_scores=True, **settings)


@pytest.mark.parametrize("threshold", [-3.5, 0, 1, 300, 300.25])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int32])
def test_counts_on_every_back_end(make, threshold, dtype):
    scores = torch.tensor([-4, -3.5, -1, 0, 0.5, 1, 2, 299, 300, 300.25, 301, 900]).to(dtype)
    target = torch.arange(12) % 2
    result = make.count(make(kind=BinaryConfusionMetrics, raw_scores=True, threshold=threshold), scores, target)
    assert result.counts.tolist() == expected(target, scores.double() > threshold, 2)
    assert result.threshold == threshold


@pytest.mark.parametrize("scale", SCALES)
def test_ranking_scores_curves_and_thresholds_equal_scikit_learn(scale):
    scores, metric = SCALES[scale], BinaryConfusionMetrics(raw_scores=True)
    found = {key: value.item() for key, value in fed(metric, scores, TARGET).compute().items()}
    wanted = metrics.roc_auc_score(TARGET, scores), metrics.average_precision_score(TARGET, scores)
    assert found == pytest.approx({"auroc": wanted[0], "average_precision": wanted[1]})
    result = metric.result()
    assert result.curve("pr").thresholds.tolist() == np.unique(scores).tolist()
    assert result.counts.tolist() == expected(TARGET, scores > np.float64(result.threshold), 2)
    assert result.score("f1") == pytest.approx(best_f1(TARGET, scores))
    assert "stand at the one with the best F1" in str(result)

    threshold = result.best_threshold("precision", at_least={"recall": 0.95})
    moved = result.at_threshold(threshold)
    precision, recall, _ = metrics.precision_recall_curve(TARGET, scores)
    assert moved.counts.tolist() == expected(TARGET, scores > np.float64(threshold), 2)
    assert moved.score("precision") == pytest.approx(precision[recall >= 0.95].max())
    assert result.score("precision_at_recall_0.95") == pytest.approx(moved.score("precision"))
    assert "No threshold was given" not in str(moved)


def test_groups_and_mistakes_follow_the_threshold():
    site = RANDOM.choice(["north", "south"], 400)
    result = binary(ids=np.arange(400)[::-1], groups={"site": site}).at_threshold(250)
    wrong = np.flatnonzero((DISTANCES > 250) != TARGET)
    margins = {each.id: each.margin for each in result.mistakes()}
    assert margins == pytest.approx({399 - row: abs(DISTANCES[row] - 250) for row in wrong}, abs=1e-3)
    north = site == "north"
    assert result.by("site")["north"].counts.tolist() == expected(TARGET[north], DISTANCES[north] > 250, 2)


def test_each_label_has_a_threshold_in_its_own_units():
    scores = np.stack([DISTANCES, SCALES["margins"], DISTANCES], 1)
    target = np.stack([TARGET, TARGET, 0 * TARGET], 1)
    metric = fed(MultilabelConfusionMetrics(3, raw_scores=True, threshold=[250, -0.5, 700]), scores, target)
    wanted = metrics.multilabel_confusion_matrix(target, scores > [250, -0.5, 700])
    assert metric.result().counts.tolist() == wanted.tolist()
    result = fed(MultilabelConfusionMetrics(3, raw_scores=True), scores, target).result()
    assert result.score("f1", None)[:2].tolist() == pytest.approx([best_f1(TARGET, DISTANCES)] * 2)
    assert result.counts[2].tolist() == [[400, 0], [0, 0]]


def test_saving_adding_and_plots(tmp_path):
    result = binary(ids=np.arange(400), curves=True, threshold=300)
    for copy in (ConfusionMatrix.load(result.save(tmp_path / "result.json")), pickle.loads(pickle.dumps(result))):
        assert copy == result
        assert copy.at_threshold(-20).counts.tolist() == expected(TARGET, np.ones(400), 2)
    assert (result + result).at_threshold(250).total == 800
    with pytest.raises(ValueError, match="Count both with raw_scores=True"):
        result + evaluate(preds=DISTANCES, target=TARGET, task="binary", from_logits=True, curves=True)
    pytest.importorskip("matplotlib")
    assert any("threshold 300" in each.get_text() for each in result.plot(kind="roc")[1].get_legend().get_texts())


def test_a_checkpoint_and_a_later_threshold():
    metric = fed(BinaryConfusionMetrics(raw_scores=True), DISTANCES, TARGET)
    metric.persistent(True)
    (other := BinaryConfusionMetrics(raw_scores=True)).load_state_dict(metric.state_dict())
    assert other.result() == metric.result()
    other.reset()
    other.threshold = 250
    assert fed(other, DISTANCES, TARGET).result().counts.tolist() == expected(TARGET, DISTANCES > 250, 2)


@pytest.mark.filterwarnings("ignore:There were too many scores")
def test_ten_million_pixels_far_from_zero():
    random = torch.Generator().manual_seed(0)
    target = torch.rand(40, 500, 500, generator=random) < 0.1
    scores = (870 + 5 * torch.randn(target.shape, generator=random) + 8 * target).clamp(850, 900)
    metric = BinaryConfusionMetrics(raw_scores=True, scores=["auroc", "average_precision"])
    result = fed(metric, scores, target, 10).result()

    # Ten million float32s of this size take under a million values, so scikit-learn gets each value once.
    steps = ((scores - 850) * 2**14).long().flatten()
    sizes = torch.bincount(2 * steps + target.flatten()).numpy()
    held = np.flatnonzero(sizes)
    for name, exact in (("auroc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score)):
        error = abs(result.score(name) - exact(held % 2, held // 2, sample_weight=sizes[held]))
        assert error <= result.error_bound(name) < (0.0003 if name == "auroc" else 0.0015)
    assert result.counts.tolist() == expected(held % 2, 850 + held // 2 / 2**14 > result.threshold, 2, sizes[held])


@pytest.mark.parametrize("labels", [1, 30])
@pytest.mark.parametrize("size", [1e-3, 1e3, 1e8, 1e12])
@pytest.mark.filterwarnings("ignore:There were too many scores")
def test_buckets_keep_their_bound_at_any_size(make, labels, size, monkeypatch):
    monkeypatch.setattr(roc_scores, "MAX_EXACT", 100)
    scores = torch.tensor(SCALES["margins"][:120, None] * size).float().expand(-1, labels).contiguous()
    target = torch.tensor(TARGET[:120, None]).expand(-1, labels).contiguous()
    result = make.count(make(labels, kind=MultilabelConfusionMetrics, raw_scores=True), scores, target)
    error = abs(result.score("auroc") - metrics.roc_auc_score(TARGET[:120], scores[:, 0]))
    assert error <= result.error_bound("auroc") + 1e-12
    assert size > 2**29 or result.error_bound("auroc") < 0.002


def test_a_bucket_holds_its_scores():
    scores = torch.tensor(RANDOM.choice([-1, 1], 5000) * 10 ** RANDOM.uniform(-12, 12, 5000))
    for columns in (1, 30, 4096):
        grid = grid_for(columns, True, True)
        low, high = grid.ends(grid.buckets(scores.float()).numpy())
        assert ((low <= scores.float().numpy()) & (scores.float().numpy() <= high)).all()


def test_nan_is_invalid():
    with pytest.raises(ValueError, match="NaN"):
        binary(np.append(DISTANCES[1:], np.nan), threshold=300)


@pytest.mark.parametrize(
    "slip",
    [
        lambda: BinaryConfusionMetrics().update(DISTANCES, TARGET),
        lambda: BinaryConfusionMetrics(from_logits=False).update(DISTANCES, TARGET),
        lambda: BinaryConfusionMetrics(threshold=300),
        lambda: BinaryConfusionMetrics(scores="auroc"),
        lambda: evaluate(preds=DISTANCES, target=TARGET, task="binary"),
        lambda: evaluate(preds=DISTANCES, target=TARGET, task="binary", from_logits=True, curves=True).best_threshold(),
    ],
)
def test_what_these_users_try_first_names_raw_scores(slip):
    with pytest.raises(ValueError, match="raw_scores=True"):
        slip()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: binary(from_logits=True), "neither logits nor probabilities"),
        (lambda: binary(scores=["f1"]), "f1 needs a threshold"),
        (lambda: binary(scores=["log_loss"], threshold=1), "losses are of probabilities"),
        (lambda: binary(ids=range(400)).score("ece"), "losses are of probabilities"),
        (lambda: binary().curve("calibration"), "losses are of probabilities"),
        (lambda: binary(threshold=np.inf), "must be a finite number"),
        (lambda: BinaryConfusionMetrics(raw_scores=True, keep_mistakes=5), "or keep_samples=True"),
        (lambda: binary(np.stack([-DISTANCES, DISTANCES], 1)), "head of two"),
        (lambda: ConfusionMetrics(3, raw_scores=True), "Use BinaryConfusionMetrics"),
    ],
)
def test_what_has_no_meaning_for_them_is_refused(slip, message):
    with pytest.raises(ValueError, match=message):
        slip()
