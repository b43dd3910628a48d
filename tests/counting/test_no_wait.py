"""A meta or fake tensor has no values, so any step that would wait for a device fails on one."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.counting.every_metric import EVERY_METRIC, build
from torch_confmat import ConfusionMetrics
from torch_confmat._counting import devices
from torch_confmat._counting.backends import host


class Outputs(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.seen += [(function, leaf) for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        return result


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
def test_the_queued_path_of_accelerators_gives_the_cpus_result(name, monkeypatch):
    def result():
        metric, batch, extra = build(name, "cpu", "bincount")
        metric.update(*batch, **extra)
        return metric.result()

    direct = result()
    monkeypatch.setattr(devices, "is_host", lambda device: False)
    monkeypatch.setattr(host, "count", None)  # so that nothing can take the CPU's way
    assert result() == direct
    assert direct.total > 0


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
