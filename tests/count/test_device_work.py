"""The work that an accelerator is given, recorded without one."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.device_work import Scratch, measured
from tests.count.shadowed import Shadowed
from tests.support import expected
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics
from torch_confmat._common import devices


@pytest.fixture(autouse=True)
def queued(monkeypatch):
    monkeypatch.setattr(devices, "is_host", lambda device: False)


class Adds(TorchDispatchMode):
    """The most adds that any one address gets from one scatter."""

    most = scatters = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(word in function.__name__ for word in ("scatter", "index_add", "index_put", "bincount")):
            table, axis, index = args[:3]
            assert axis == 0
            addresses = index if index.ndim == 1 else index * table.shape[1] + torch.arange(index.shape[1])
            self.most, self.scatters = max(self.most, addresses.ravel().bincount().max().item()), self.scatters + 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("kind", "settings", "channels", "pixels"),
    [
        (ConfusionMetrics, {"num_classes": 3}, 3, 2**23),
        (ConfusionMetrics, {"num_classes": 19, "ignore_index": 0}, 0, 2**23),
        (ConfusionMetrics, {"num_classes": 1000}, 0, 2**20),
        (ConfusionMetrics, {"num_classes": 3, "weighted": True}, 0, 2**20),
        (ConfusionMetrics, {"num_classes": 3, "scores": "top2_accuracy", "group_by": "sample"}, 3, 2**20),
        (BinaryConfusionMetrics, {"from_logits": True, "curves": True}, 1, 2**22 + 2**20),
    ],
    ids=["planes", "ignored", "many classes", "weighted", "ranks and groups", "curves"],
)
def test_in_a_batch_of_one_class_no_address_gets_one_percent_of_the_adds(kind, settings, channels, pixels):
    metric, target = kind(**settings), torch.zeros(2, pixels // 2, dtype=torch.int64)
    preds = torch.zeros(2, channels, pixels // 2) if channels else target
    with Adds() as adds:
        metric.update(preds, target, weight=torch.ones(2) if metric.weighted else None)
    assert adds.scatters > 0
    assert adds.most <= pixels / 100
    assert metric.result().counts[0, 0] == (0 if metric.ignore_index == 0 else pixels)


@pytest.mark.parametrize("classes", [3, 84, 700])
@pytest.mark.parametrize("scored", [True, False])
def test_large_batches_count_right_however_they_are_spread(classes, scored):
    torch.manual_seed(0)
    shape = (3, 800_001 if classes == 84 and scored else 30_001)
    target = torch.randint(classes, shape) * (torch.rand(shape) < 0.3)
    labels, mask = torch.randint(3, shape), torch.rand(shape) < 0.9
    target[0, :7], target[1, 0], mask[:2, :9] = -100, classes, True
    preds = torch.zeros(3, classes, shape[1], dtype=torch.float16).scatter_(1, labels[:, None], 1) if scored else labels
    counted = mask & (target >= 0) & (target < classes)
    if scored:
        preds[0, 1, [0, 7]], preds[0, :, [1, 8]], counted[0, 7:9] = torch.nan, -torch.inf, False
    metric = ConfusionMetrics(classes, ignore_index=-100, on_invalid="warn")
    metric.update(preds, target, mask=mask)
    with pytest.warns(UserWarning, match="Invalid"):
        result = metric.result()
    assert result.counts.tolist() == expected(target[counted], labels[counted], classes)
    assert result.invalid == {"target out of range": 1} | ({"NaN score": 1, "all scores -inf": 1} if scored else {})


def test_launches_bytes_and_scratch():
    found = measured("bincount")
    most = {"256 x 10": 8, "with `ignore_index` and a mask": 10, "with kept mistakes": 20, "with everything on": 25}
    most |= {"`forward`, 256 x 10": 20, "`forward`, 256 x 1,000": 30, "the loss of 4,096 x 4,000": 100}
    most |= {
        "binary `forward`, 256": 30,
        "with top-5": 100,
        "with ECE": 100,
        "with the loss": 100,
        "with all three": 150,
    }
    assert {name: found[name].launches for name in most if not 0 < found[name].launches <= most[name]} == {}
    assert 1 < found["scores 4 x 19 x 512 x 512"].moved < 1.8
    assert 1 < found["with all three"].scratch < 2


def test_only_cuda_is_not_waited_for():
    class Copies(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return (kwargs or {}).get("non_blocking", False)

    value, places = torch.zeros(1), [torch.device(name) for name in ("cuda", "mps", "cpu")]
    with Copies():
        assert [devices.send(value, place) for place in places] == [True, False, False]


@pytest.mark.parametrize(
    "shape", [(18, 1, 512, 512), (4, 1, 1024, 1000), (40, 1, 512, 512), (4500, 1000), (1, 19, 512, 512)]
)
def test_auroc_takes_under_128_mb_of_scratch(shape):
    preds, target = torch.randn(shape, dtype=torch.float16), torch.zeros(shape[:1] + shape[2:], dtype=torch.uint8)
    settings = {"from_logits": True, "scores": "auroc"}
    metric = BinaryConfusionMetrics(**settings) if shape[1] == 1 else ConfusionMetrics(shape[1], **settings)
    with Scratch() as scratch:
        metric.update(preds, target)
    assert 1e6 < scratch.peak < 128e6


def test_lists_of_device_tensors_are_stacked_and_a_stray_target_is_named():
    with Shadowed():
        metric, labels = ConfusionMetrics(3, keep_samples=True).to("meta"), torch.arange(3)
        scalars = list(labels.to("meta"))
        metric.update(scalars, scalars, ids=scalars)
        assert metric.result().counts.equal(torch.eye(3).long())
        with pytest.raises(ValueError, match=r"Move it with target.to\('meta'\)\.$"):
            metric.update(labels.to("meta"), labels, ids=labels)
        moved = labels.to("meta")
        with pytest.raises(TypeError, match=r"Pass ids\.long\(\)"):
            metric.update(moved, moved, ids=moved + 3.0)
        metric.update(moved, moved, ids=(moved + 3.0).long())
        assert metric.result().counts.equal(2 * torch.eye(3).long())


def test_numba_on_a_device_is_refused_and_auto_then_counts():
    pytest.importorskip("numba")
    with Shadowed():
        metric = ConfusionMetrics(2, backend="numba").to("meta")
        preds, target = torch.tensor([0, 1]).to("meta"), torch.tensor([0, 0]).to("meta")
        with pytest.raises(ValueError, match=r"counts on the CPU.*backend='auto'"):
            metric.update(preds, target)
        metric.backend = "auto"
        metric.update(preds, target)
        assert metric.result().counts.tolist() == [[1, 1], [0, 0]]
