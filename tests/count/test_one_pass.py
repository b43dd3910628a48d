"""The plan of a batch's form, and the facts that the counting gives to the tallies."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics

from tests.count.forms import FLOATS, LAYOUTS, seeded
from tests.migrations.stored import calibration_error
from tests.support import expected, fed, shared
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics
from torch_confmat._inputs import check as inputs
from torch_confmat._inputs import plans

THREE = ["top2_accuracy", "log_loss", "ece"]


@seeded
@example(classes=300, shape=(9,), dtype=torch.float32, layout="contiguous", logits=True, weighted=False, seed=0)
@given(
    classes=st.sampled_from([3, 19, 33]),
    shape=st.sampled_from([(9,), (2, 16), (3, 5), (2, 4, 4)]),
    dtype=st.sampled_from(FLOATS),
    layout=st.sampled_from(list(LAYOUTS)),
    logits=st.booleans(),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_top_k_the_loss_and_ece_from_any_layout(make, classes, shape, dtype, layout, logits, weighted, seed):
    random = np.random.default_rng(seed)
    scores = torch.tensor(random.normal(size=(shape[0], classes, *shape[1:])).round(1) * 3)  # with ties
    scores = (scores if logits else scores.softmax(1)).to(dtype)
    target, weight = random.integers(classes, size=shape), random.integers(1, 4, size=shape) / 2
    target[random.random(shape) < 0.2], target.flat[0] = -100, 1
    metric = make(classes, from_logits=logits, scores=THREE, ignore_index=-100, class_dim=1, weighted=weighted)
    batch = LAYOUTS[layout](scores.to(make.device)), torch.tensor(target)
    for _ in range(2):  # the second goes by the plan of the first
        result = make.count(metric, *batch, weight=weight if weighted else None)

    rows, truth = scores.double().movedim(1, -1).numpy()[target >= 0], target[target >= 0]
    weight = weight[target >= 0] if weighted else np.ones(len(truth))
    shares, least = special.softmax(rows, 1) if logits else rows, torch.finfo(dtype).eps
    least = 0 if logits else torch.finfo(torch.float32).eps if dtype == torch.bfloat16 else least
    own = shares[range(len(truth)), truth].clip(least, 1 - least)
    in_two = (np.argsort(-rows, 1, kind="stable")[:, :2] == truth[:, None]).any(1)
    assert result.counts.tolist() == expected(truth, rows.argmax(1), classes, 2 * weight)
    assert result.score("top2_accuracy") == pytest.approx(np.average(in_two, weights=weight))
    assert result.score("log_loss") == pytest.approx(np.average(-np.log(own), weights=weight), rel=1e-5)
    wanted = calibration_error(shares.max(1).clip(max=1 - 1e-9), rows.argmax(1) == truth, weight)
    assert result.score("ece") == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("width", [3, 40])
def test_infinite_scores_tie_and_share_the_probability(make, width):
    scores = torch.full((3, width), -np.inf)
    scores[:, :3] = torch.tensor([[np.inf, np.inf, 0], [1, -np.inf, 1], [0, 3, 0.5]])
    metric = make(width, from_logits=True, scores=THREE, keep_mistakes=3)
    result = make.count(metric, scores, [1, 2, 0], ids=[7, 8, 9])
    last = special.softmax([0, 3, 0.5])
    assert result.score("log_loss") == pytest.approx(-np.log([0.5, 0.5, last[0]]).mean())
    assert result.score("ece") == pytest.approx((0.5 + 0.5 + last[1]) / 3)
    assert result.score("top2_accuracy") == pytest.approx(2 / 3)
    assert [(each.id, each.margin) for each in result.mistakes()] == [(9, 3), (7, 0), (8, 0)]


def test_a_vocabulary_with_its_loss(make):
    scores = torch.randn(2, 3, 5000, generator=torch.manual_seed(0))
    target = torch.tensor([[4999, 0, -100], [17, 2048, 4097]])
    metric = make(5000, from_logits=True, scores=["log_loss", "top5_accuracy"], class_dim=-1, ignore_index=-100)
    result = make.count(metric, scores, target)
    wanted = torch.nn.functional.cross_entropy(scores.view(6, -1), target.view(6)).item()
    assert (result.total, result.score("log_loss")) == (5, pytest.approx(wanted))


@pytest.mark.parametrize("batches", [1, 4])
def test_the_loss_of_half_precision_probabilities_is_the_same_for_any_split(make, batches):
    metric = make(kind=BinaryConfusionMetrics, from_logits=False, scores="log_loss")
    fed(metric, np.zeros(4, np.float16), np.ones(4, int), batches)
    assert metric.compute().item() == pytest.approx(10 * np.log(2))


def test_a_form_is_checked_once_and_the_plans_are_bounded(monkeypatch):
    checked, check = [], inputs.check
    monkeypatch.setattr(inputs, "check", lambda *given: checked.append(given[3].shape[1]) or check(*given))
    monkeypatch.setattr(plans, "MOST_FORMS", 3)
    metric, wanted = ConfusionMetrics(5, class_dim=-1, weighted=True), np.zeros((5, 5))
    for length in (2, 3, 2, 3, 4, 6, 2, 6):
        scores, target = torch.randn(4, length + 1, 5)[:, 1:], torch.randint(5, (4, length))
        metric.update(scores.requires_grad_(), target, weight=(weight := torch.randint(1, 9, (4,)) / 4))
        wanted += expected(target, scores.argmax(-1), 5, weight.repeat_interleave(length))
    assert checked == [2, 3, 4, 6, 2]
    assert metric.result().counts.tolist() == wanted.tolist()


def test_a_negated_view_is_not_read_as_its_memory(make):
    metric, scores = make(2), torch.tensor([[1.0, 2.0]], device=make.device)
    pair = torch.complex(scores, scores)
    make.count(metric, pair.imag, torch.tensor([1]))
    assert make.count(metric, pair.conj().imag, torch.tensor([1])).counts.tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("name", ["cifar10", "hpc_cv", "imdb"])
def test_real_predictions_give_scikit_learns_scores(make, name):
    data = shared(f"{name}.npz")
    shares, target = data["probs"].astype(np.float32), data["target"].astype(np.int64)
    settings = {"from_logits": False, "scores": ["f1", "mcc", "auroc", "average_precision", "log_loss"]}
    if name == "imdb":
        metric, labels, truth = make(kind=BinaryConfusionMetrics, **settings), shares > 0.5, target
        own = np.where(target, shares, 1 - shares)
    else:
        metric, labels = make(shares.shape[1], **settings), shares.argmax(1)
        truth, own = np.eye(shares.shape[1])[target], shares[range(len(target)), target]
    least = np.finfo(np.float32).eps
    wanted = {
        "f1": metrics.f1_score(target, labels, average="binary" if name == "imdb" else "macro"),
        "mcc": metrics.matthews_corrcoef(target, labels),
        "auroc": metrics.roc_auc_score(truth, shares),
        "average_precision": metrics.average_precision_score(truth, shares),
        "log_loss": -np.log(own.clip(least, 1 - least).astype(float)).mean(),
    }
    assert {key: each.item() for key, each in fed(metric, shares, target, 7).compute().items()} == pytest.approx(wanted)
    assert metric.result().counts.tolist() == metrics.confusion_matrix(target, labels).tolist()
