"""A meta or fake tensor has no values, so any step that would wait for a device fails on one."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tests.count.every_metric import EVERY_METRIC, build
from tests.count.outputs import Outputs
from tests.count.shadowed import Shadowed
from torch_confmat import ConfusionMetrics
from torch_confmat._tallies import roc_scores


@pytest.mark.parametrize("name", EVERY_METRIC)
def test_update_reads_no_value_and_uses_float64_only_for_weights(name):
    with Outputs() as outputs:
        metric, batch, extra = build(name, "meta")
        metric.update(*batch, **extra)
        metric.update(*batch, **extra)
        metric.reset()
    assert any(tensor.is_meta and tensor.dtype == torch.float64 for _, tensor in outputs.seen) == ("weight" in extra)


@pytest.mark.parametrize("name", EVERY_METRIC)
def test_update_runs_on_fake_tensors(name):
    metric, batch, extra = build(name, "meta")
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        metric.update(*map(mode.from_tensor, batch), **extra)
    assert metric.update_count == 1


@pytest.mark.parametrize("name", EVERY_METRIC)
@pytest.mark.parametrize("exact_scores", [roc_scores.MAX_EXACT, 100], ids=["exact", "in buckets"])
def test_another_device_gives_the_cpus_result(name, exact_scores, monkeypatch):
    monkeypatch.setattr(roc_scores, "MAX_EXACT", exact_scores)
    monkeypatch.setattr("torch_confmat._tallies.row_facts.VECTOR", 0)  # so that the softmax rounds alike on both

    def counted(device):
        metric, batch, extra = build(name, device, "bincount")
        for _ in range(3):
            metric.update(*batch, **extra)
        return metric, batch, extra

    def answers(metric, batch, extra):
        scores = {key: value.item() for key, value in metric(*batch, **extra).items()}
        return metric.result(), pytest.approx(scores, abs=1e-6, nan_ok=True)

    with Shadowed() as device:
        queued = counted("meta")
        assert device.waits == 0 or exact_scores == 100
        result, scores = answers(*queued)
    direct, direct_scores = answers(*counted("cpu"))
    if {"log_loss", "brier"} & {key.partition("_mean")[0] for key in direct_scores.expected}:
        assert result.counts.equal(direct.counts)  # a device may lack float64, so its losses differ in the last digits
    else:
        assert result == direct
    assert direct_scores.expected == scores
    assert direct.total > 0


def test_the_shadowed_device_holds_values_and_refuses_to_mix_with_the_cpu():
    with Shadowed():
        values = torch.arange(4).to("meta")
        values[1:].mul_(2)
        assert values.cpu().tolist() == [0, 2, 4, 6]
        with pytest.raises(RuntimeError, match="two devices"):
            values + torch.arange(4)


@pytest.mark.parametrize("wait", [torch.bincount, lambda x: x[x > 0], lambda x: x.sum().item(), torch.Tensor.cpu])
def test_these_tensors_do_catch_a_wait(wait):
    with pytest.raises((RuntimeError, NotImplementedError)):
        wait(torch.zeros(3, dtype=torch.int64, device="meta"))


def test_a_small_batch_makes_nothing_the_size_of_the_matrix():
    metric = ConfusionMetrics(4000).to("meta")
    with Outputs() as outputs:
        metric.update(torch.empty(8, 4000, device="meta"), torch.empty(8, dtype=torch.int64, device="meta"))
    assert [function for function, tensor in outputs.seen if tensor.numel() > 8 * 4000] == [
        torch.ops.aten.scatter_add_.default
    ]


def test_the_sparse_store_waits_only_when_its_buffer_is_full():
    metric, labels = ConfusionMetrics(50_000).to("meta"), torch.empty(4096, dtype=torch.int64, device="meta")
    for _ in range(16):
        metric.update(labels, labels)
    with pytest.raises(NotImplementedError, match="meta"):
        metric.update(labels, labels)
