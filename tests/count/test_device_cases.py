"""What particular devices and tensors need, shown without them."""

import math

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss
from torch.utils._python_dispatch import TorchDispatchMode

from tests.count.shadowed import Shadowed
from tests.processes import run
from tests.support import expected, noisy_scores
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics
from torch_confmat._common import devices
from torch_confmat._count import choose_backend, plain_torch

SCORES, TARGET = map(torch.from_numpy, noisy_scores(32, 4))


class Calls(TorchDispatchMode):
    """Lists each operation with its arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append((function, args))
        return function(*args, **(kwargs or {}))


class Wrapped(torch.Tensor):
    """A tensor with no storage of its own, as quantised and distributed ones are."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return function(*[each.inner if isinstance(each, cls) else each for each in args], **(kwargs or {}))


def test_a_tensor_without_storage_is_counted(make):
    preds, target, mask = (Wrapped(each.to(make.device)) for each in (SCORES, TARGET, TARGET != 1))
    metric = make(4)
    for _ in range(2):  # the second batch of a form skips most checks
        metric.update(preds, target, mask=mask)
    kept = TARGET != 1
    assert metric.result().counts.tolist() == expected(TARGET[kept], SCORES[kept].argmax(1), 4, [2] * kept.sum())


@pytest.mark.parametrize("backend", ["bincount", "numba", "triton"])
def test_the_output_of_a_row_parallel_head_is_counted(backend):
    if backend != "bincount":
        pytest.importorskip(backend, minversion="3.6" if backend == "triton" else None)
    code = f"""
import time, torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed._functional_collectives import all_reduce
from torch.distributed._tensor import Shard, distribute_tensor
from tests.count.test_device_cases import SCORES, TARGET
from torch_confmat import ConfusionMetrics
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
mesh, metric = init_device_mesh("cpu", (1,)), ConfusionMetrics(4, backend={backend!r})
for preds in (all_reduce(SCORES, "sum", mesh), distribute_tensor(SCORES, mesh, [Shard(1)])):
    assert type(preds) is not torch.Tensor
    metric.update(preds, TARGET)
print(metric.result().counts.tolist())
time.sleep(0.2)  # torch 2.4 aborts if Python ends while a gloo thread still holds a tensor
"""
    wanted = expected(TARGET, SCORES.argmax(1), 4, [2] * 32)
    assert run("-c", code, env={"TRITON_INTERPRET": "1"}).splitlines()[-1] == str(wanted)


def test_an_old_card_counts_in_plain_torch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    with pytest.warns(UserWarning, match="capability 7"):
        assert type(choose_backend.choose("triton", torch.device("cuda"))) is plain_torch.Backend


@pytest.mark.cuda
def test_a_pinned_mask_may_be_refilled_at_once():
    metric, mask = ConfusionMetrics(4).cuda(), torch.ones(32, dtype=torch.bool).pin_memory()
    batch = SCORES.cuda(), TARGET.cuda()
    metric.update(*batch, mask=mask)
    torch.cuda._sleep(10**9)  # so that the device reads the mask only after it has been refilled
    metric.update(*batch, mask=mask)
    mask.zero_()
    assert metric.result().total == 64


def test_a_pinned_buffer_is_copied_before_it_is_sent():
    class Cuda(torch.overrides.TorchFunctionMode):
        """Takes every tensor for pinned, and gives back the one that would be sent."""

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function in (torch.Tensor.is_pinned, torch.Tensor.to):
                return function is torch.Tensor.is_pinned or args[0]
            return function(*args, **{name: each for name, each in (kwargs or {}).items() if name != "pin_memory"})

    buffer = torch.ones(3)
    with Cuda():
        sent = devices.send(buffer, torch.device("cuda"))
    buffer.zero_()
    assert sent.tolist() == [1, 1, 1]


def test_no_probability_is_clipped_at_a_scalar_that_mps_would_round():
    preds, target = torch.tensor([1.0, 0.2, 0.7]), torch.tensor([0, 0, 1])
    with Shadowed(), Calls() as calls:
        metric = BinaryConfusionMetrics(from_logits=False, scores=["ece", "log_loss"]).to("meta")
        metric.update(preds.to("meta"), target.to("meta"))
        loss = metric.compute()["log_loss"].item()
    bounds = [each for function, args in calls.seen if "clamp" in function.__name__ for each in args[1:]]
    assert [each for each in bounds if isinstance(each, float) and round(each, 6) != each] == []
    assert math.isfinite(loss)
    assert loss == pytest.approx(log_loss(target, preds.numpy()), rel=1e-5)


def test_bfloat16_is_not_searched_on_a_device_that_may_not_be_able_to():
    with Shadowed(), Calls() as calls:
        metric = ConfusionMetrics(4).to("meta")
        metric.update(SCORES.bfloat16().to("meta"), TARGET.to("meta"))
        counts = metric.result().counts.tolist()
    searched = {args[0].dtype for function, args in calls.seen if "bucketize" in function.__name__}
    assert searched == {torch.float32, torch.int64}
    assert counts == expected(TARGET, np.argmax(SCORES.bfloat16().float().numpy(), 1), 4)
