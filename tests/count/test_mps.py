"""Every way of counting, on a shadowed device that refuses what MPS lacks. Other tests hold the CPU to scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from torchmetrics import classification as tm

from tests.count.every_metric import EVERY_METRIC, build
from tests.count.shadowed import ShadowedMps
from tests.support import expected, noisy_scores
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, fuse
from torch_confmat._tallies import roc_scores

RELEASES = ["2.4.0", "2.7.1", "2.8.0"]
SCORES, TARGET = map(torch.from_numpy, noisy_scores(32, 4))


@pytest.fixture(params=[False, True], ids=["", "deterministic"])
def deterministic(request):
    torch.use_deterministic_algorithms(request.param)
    yield
    torch.use_deterministic_algorithms(False)


def floats(scores):
    return {key: each.cpu().tolist() for key, each in scores.items()}


@pytest.mark.parametrize("name", EVERY_METRIC)
@pytest.mark.parametrize("release", RELEASES[1:])
@pytest.mark.filterwarnings("ignore:There were too many scores")
def test_every_metric_gives_the_cpus_scores(name, release, deterministic, monkeypatch):
    monkeypatch.setattr(roc_scores, "MAX_EXACT", 200)  # so that the curves go into buckets

    def answers(device):
        metric, batch, extra = build(name, device)
        metric.update(*batch, **extra)
        of_batch = metric(*batch, **extra)
        metric.merge_state(metric.metric_state)
        of_all = metric.compute()
        assert {each.device.type for each in (*of_batch.values(), *of_all.values())} == {device}
        return floats(of_batch), floats(of_all), metric.result().total

    with ShadowedMps(release):
        on_mps = answers("meta")
    assert on_mps == tuple(pytest.approx(each, abs=1e-5, nan_ok=True) for each in answers("cpu"))


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("classes", [128, 32_000])
def test_many_classes_that_are_all_right(release, classes, deterministic):
    target = torch.arange(classes - 20, classes)
    logits = 20 * torch.nn.functional.one_hot(target, classes).float()
    with ShadowedMps(release):
        batch = logits.to("meta"), target.to("meta")
        assert set(floats(ConfusionMetrics(classes).to("meta")(*batch)).values()) == {1}
        calibration = ConfusionMetrics(classes, scores="ece", from_logits=True).to("meta")(*batch).item()
    assert calibration == pytest.approx(1 - logits.double().softmax(1).max().item(), abs=1e-6)


@pytest.mark.parametrize(("release", "waits"), [("2.7.1", True), ("2.8.0", False)])
def test_only_an_old_release_counts_on_the_host(release, waits):
    with ShadowedMps(release) as device:
        metric = ConfusionMetrics(4).to("meta")
        metric(SCORES.to("meta"), TARGET.to("meta"))
        assert (device.waits > 0, metric.device.type) == (waits, "meta")


@pytest.mark.parametrize("release", RELEASES)
def test_a_fused_collection(release, deterministic):
    def members():
        ratios = {"f1": tm.MulticlassF1Score(6), "iou": tm.MulticlassJaccardIndex(6, average=None)}
        return ratios | {"exact": tm.MulticlassExactMatch(6), "top2": tm.MulticlassAccuracy(6, top_k=2)}

    scores = torch.nn.functional.pad(SCORES, (0, 2), value=-9)  # two classes never occur, so they are 0/0
    wanted = {key: pytest.approx(each(scores, TARGET).tolist()) for key, each in members().items()}
    with ShadowedMps(release):
        fused = fuse(members()).to("meta")
        assert floats(fused(scores.to("meta"), TARGET.to("meta"))) == wanted
        assert floats(fused.compute()) == wanted


def test_probabilities_of_zero_and_one_are_clipped():
    preds, target = torch.tensor([1.0, 0.2, 0.7]), torch.tensor([0, 0, 1])
    with ShadowedMps():
        metric = BinaryConfusionMetrics(from_logits=False, scores=["ece", "log_loss"]).to("meta")
        metric.update(preds.to("meta"), target.to("meta"))
        loss = metric.compute()["log_loss"].item()
    assert loss == pytest.approx(metrics.log_loss(target, preds.numpy()), rel=1e-5)


def test_bfloat16():
    with ShadowedMps():
        metric = ConfusionMetrics(4).to("meta")
        metric.update(SCORES.bfloat16().to("meta"), TARGET.to("meta"))
        counts = metric.result().counts.tolist()
    assert counts == expected(TARGET, np.argmax(SCORES.bfloat16().float().numpy(), 1), 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda whole: whole.double(),
        lambda whole: whole.add_(whole > 0, alpha=3),
        lambda whole: whole.clone().index_add_(0, whole, whole),
        lambda whole: whole.float().clamp(min=1e-30),
        lambda whole: torch.bucketize(whole.bfloat16(), whole.bfloat16()),
        lambda whole: whole // 2,
        lambda whole: whole.float().scatter_add_(0, whole, whole.float()),
    ],
)
def test_the_device_does_refuse(call):
    torch.use_deterministic_algorithms(True)
    try:
        with ShadowedMps("2.7.1"), pytest.raises((RuntimeError, TypeError), match="MPS"):
            call(torch.arange(3).to("meta"))
    finally:
        torch.use_deterministic_algorithms(False)
