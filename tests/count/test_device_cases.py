"""What particular devices and tensors need, shown without them."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchmetrics import MetricCollection
from torchmetrics.wrappers import ClasswiseWrapper

from tests.count.shadowed import Shadowed
from tests.processes import run
from tests.support import expected, noisy_scores
from torch_confmat import ConfusionMetrics
from torch_confmat._common import devices
from torch_confmat._count import choose_backend, plain_torch

SCORES, TARGET = map(torch.from_numpy, noisy_scores(32, 4))


class Graph(TorchDispatchMode):
    """Records each operation, to do it again with the same tensors."""

    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        outputs = function(*args, **(kwargs or {}))
        if not function.is_view:
            self._calls.append((function, args, kwargs or {}, outputs))
        return outputs

    def replay(self):
        for function, args, kwargs, outputs in self._calls:
            for old, new in zip(tree_leaves(outputs), tree_leaves(function(*args, **kwargs)), strict=True):
                old.copy_(new)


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
@pytest.mark.slow
def test_the_output_of_a_row_parallel_head_is_counted(backend):
    if backend != "bincount":
        pytest.importorskip(backend, minversion="3.6" if backend == "triton" else None)
    code = f"""
import time, torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed._functional_collectives import all_reduce
from torch.distributed._tensor import Shard, distribute_tensor
from {__name__} import SCORES, TARGET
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
    output = run("-c", code, env={"TRITON_INTERPRET": "1"}, fresh=torch.cuda.is_available())
    assert output.splitlines()[-1] == str(wanted)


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


@pytest.mark.parametrize("wrap", [lambda metric: metric, ClasswiseWrapper], ids=["plain", "classwise"])
def test_metrics_that_were_built_on_the_meta_device_count_after_to_empty(wrap):
    for _ in range(50):  # `to_empty` leaves whatever was in the memory
        with torch.device("meta"):
            members = {name: wrap(ConfusionMetrics(4, scores=f"{name}_per_class")) for name in ("f1", "recall")}
            model = torch.nn.Sequential(torch.nn.Linear(2, 2), MetricCollection(members))
        collection = model.to_empty(device="cpu")[1]
        for _ in range(2):
            collection.update(SCORES, TARGET)
        assert len(collection.compute_groups) == 2
        assert collection["f1"].result().counts.tolist() == expected(TARGET, SCORES.argmax(1), 4, [2] * 32)


def test_a_replayed_graph_of_pixels_is_not_taken_for_samples(monkeypatch):
    """A graph is the calls that were made while capturing, on the same memory."""
    pixels = SCORES.view(2, 16, 4).movedim(2, 1), TARGET.view(2, 16)
    with Shadowed():
        metric, batch = ConfusionMetrics(4).to("meta"), [each.to("meta") for each in pixels]
        metric.update(*batch)
        with monkeypatch.context() as patch, Graph() as graph:
            patch.setattr(devices, "is_capturing", lambda device: True)
            metric.update(*batch)

        metric.reset()
        graph.replay()
        assert metric.result().counts.tolist() == expected(TARGET, SCORES.argmax(1), 4)
        with pytest.raises(ValueError, match="depend on each other"):
            metric.result().interval("accuracy")

        metric.reset()
        metric.update(SCORES.to("meta"), TARGET.to("meta"))
        assert "32 samples" in str(metric.result())
