import math

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch.nn import functional

from tests.support import fed, noisy_scores, shared
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics, evaluate

BOTH = ["log_loss", "brier"]


def test_the_published_values():
    data = shared("hpc_cv.npz")
    result = evaluate(preds=data["probs"].astype(np.float32), target=data["target"], from_logits=False, scores=BOTH)
    assert [result.score(name) for name in BOTH] == pytest.approx([0.791389, 0.421679], abs=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1, 5000, 1e30])
def test_pixels_of_any_size_and_precision_give_torchs_loss(make, dtype, scale):
    torch.manual_seed(0)
    logits = (
        (scale * torch.randn(3, 4, 5, 6, dtype=torch.float64))
        .clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
        .to(dtype)
    )
    target, weight = torch.randint(5, (3, 5, 6)), torch.rand(3, 5, 6, dtype=torch.float64) * (torch.arange(6) > 0)
    each = functional.cross_entropy(logits.double(), target, ignore_index=4, reduction="none")[target < 4]
    settings = {"from_logits": True, "scores": "log_loss", "ignore_index": 4}
    assert make.count(make(4, **settings), logits, target).score("log_loss") == pytest.approx(
        each.mean().item(), rel=1e-6
    )
    weighted = make.count(make(4, **settings, weighted=True), logits, target, weight=weight).score("log_loss")
    assert weighted == pytest.approx(np.average(each, weights=weight[target < 4]), rel=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_probabilities_are_clipped_as_scikit_learn_clips_them(dtype):
    shares, target = np.array([0, 0.25, 1, 0.75], dtype), [1, 0, 1, 1]
    result = evaluate(preds=shares, target=target, task="binary", from_logits=False, scores=BOTH)
    assert result.score("log_loss") == pytest.approx(
        metrics.log_loss(target, shares), rel=1e-3 if dtype == np.float16 else 1e-6
    )
    assert result.score("brier") == pytest.approx(metrics.brier_score_loss(target, shares.astype(float)))


def test_each_label_has_its_own():
    scores, target = noisy_scores(50, 3)
    hot = np.eye(3)[target]
    result = evaluate(preds=40 * scores, target=hot, task="multilabel", from_logits=True, scores=BOTH, ids=range(50))
    logits = torch.tensor(40 * scores).double()
    each = functional.binary_cross_entropy_with_logits(logits, torch.tensor(hot), reduction="none")
    assert result.score("log_loss", None).tolist() == pytest.approx(each.mean(0).tolist())
    assert result.score("brier_micro") == pytest.approx(((logits.sigmoid().numpy() - hot) ** 2).mean())
    assert result.to_pandas("samples").loss.tolist() == pytest.approx(each.ravel().tolist())


@pytest.mark.parametrize(("scores", "classes"), [(["log_loss"], 41), (BOTH, 11)], ids=["by the shortcut", "gathered"])
@pytest.mark.parametrize("kind", [ConfusionMetrics, BinaryConfusionMetrics, MultilabelConfusionMetrics])
def test_any_split_and_any_ranks_give_the_same_bits(kind, scores, classes):
    logits, target = (torch.tensor(each) for each in noisy_scores(301, classes))
    logits[::50] *= 100
    if kind is not ConfusionMetrics:
        target = functional.one_hot(target, classes)

    def new():
        return kind(*[classes] * (kind is not BinaryConfusionMetrics), from_logits=True, scores=scores)

    merged = fed(new(), logits[100:].T.contiguous().T, target[100:], 1)
    merged.merge_state(fed(new(), logits[:100], target[:100], 100))
    found = [each.compute() for each in (merged, *(fed(new(), logits, target, count) for count in (1, 7, 43)))]
    assert found[1:] == found[:-1]


def test_an_infinite_loss_is_reported_as_such(tmp_path):
    logits = [[0, -math.inf], [1.0, 0], [math.inf, 0]]
    result = evaluate(
        preds=logits, target=[1, 0, 0], from_logits=True, scores=BOTH, ids=range(3), groups={"g": list("abb")}
    )
    loaded = type(result).load(result.save(tmp_path / "r"))
    assert (loaded.score("log_loss"), loaded.score("log_loss_mean_g"), "log_loss     inf" in str(loaded)) == (
        math.inf,
        math.inf,
        True,
    )
    assert loaded.by("g")["b"].score("log_loss") == pytest.approx(math.log(1 + 1 / math.e) / 2)
    assert "Infinity" in result.to_html(tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_worst_rows_can_be_listed_and_resampled():
    scores, target = noisy_scores(400, 3)
    new, old = (evaluate(preds=k * scores, target=target, from_logits=True, ids=range(400)) for k in (1.5, 6))
    each = functional.cross_entropy(torch.tensor(1.5 * scores), torch.tensor(target), reduction="none").numpy()
    rows = new.to_pandas("samples")
    assert rows.nlargest(3, "loss").id.tolist() == np.argsort(-each)[:3].tolist()
    assert rows.confidence.tolist() == pytest.approx(torch.tensor(1.5 * scores).softmax(1).amax(1).tolist())
    low, high = new.interval("log_loss")
    assert (high - low) / 2 == pytest.approx(1.96 * each.std() / 20, rel=0.15)
    assert new.paired_test(old, "log_loss").high < 0
