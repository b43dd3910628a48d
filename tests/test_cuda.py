"""What only a real GPU can show. `make gpu-check` runs these, and every back-end test on CUDA."""

import contextlib
import math

import pytest
import torch
import torch.distributed as dist
from torch.nn.functional import one_hot

from tests.count.every_metric import EVERY_METRIC, GROWING, build
from tests.processes import on_ranks, run
from tests.support import ROOT
from torch_confmat import ConfusionMetrics

pytestmark = pytest.mark.cuda
CAPTURABLE = [name for name in EVERY_METRIC if name not in GROWING]


@pytest.fixture(params=["bincount", "triton"])
def backend(request):
    return request.param


def on_cpu(name, times=1, dtype=torch.float32):
    """The answer of the CPU path, which the other tests hold to scikit-learn."""
    metric, batch, extra = build(name, "cpu", "bincount", dtype)
    for _ in range(times):
        metric.update(*batch, **extra)
    return metric.result()


def alike(result, other):
    """Losses and confidences are worked out in float32 on the device, so their last digits may differ."""
    inexact = [name for name in ("log_loss", "brier") if name in result.to_dict()["scores"]]
    if not inexact:
        return result == other
    return result.counts.equal(other.counts) and all(
        result.score(name) == pytest.approx(other.score(name), rel=1e-5) for name in inexact
    )


@contextlib.contextmanager
def switched(setter, on, off):
    setter(on)
    try:
        yield
    finally:
        setter(off)


def no_waiting():
    return switched(torch.cuda.set_sync_debug_mode, "error", "default")


@pytest.mark.parametrize("name", EVERY_METRIC)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_update_never_waits(backend, name, dtype):
    metric, batch, extra = build(name, "cuda", backend, dtype)
    metric.update(*batch, **extra)  # a kernel's first run is checked, and that waits
    metric.reset()
    with no_waiting():
        metric.update(*batch, **extra)
        metric.update(*batch, **extra)
        with pytest.raises(RuntimeError, match="synchroniz"):
            batch[1].sum().item()
    assert alike(metric.result(), on_cpu(name, 2, dtype))


@pytest.mark.parametrize("classes", [10, 1000])
def test_forward_never_waits(backend, classes):
    metric, batch = (
        ConfusionMetrics(classes, backend=backend).cuda(),
        (torch.randn(256, classes), torch.arange(256) % 10),
    )
    on_device = [each.cuda() for each in batch]
    metric(*on_device)
    with no_waiting():
        scores = metric(*on_device)
    torch.testing.assert_close(scores, ConfusionMetrics(classes)(*batch), check_device=False)


@pytest.mark.parametrize("name", EVERY_METRIC)
@pytest.mark.parametrize("mode", ["deterministic", "autocast", "side stream", "compiled"])
def test_modes_do_not_change_the_counts(backend, name, mode):
    metric, batch, extra = build(name, "cuda", backend)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    context = {
        "deterministic": lambda: switched(torch.use_deterministic_algorithms, True, False),
        "autocast": lambda: torch.autocast("cuda", torch.float16),
        "side stream": lambda: torch.cuda.stream(stream),
        "compiled": contextlib.nullcontext,
    }[mode]

    def step(preds, target):
        metric.update(preds + 0, target, **extra)

    torch.compiler.reset()
    with context():
        (torch.compile(step) if mode == "compiled" else step)(*batch)
    torch.cuda.current_stream().wait_stream(stream)
    assert alike(metric.result(), on_cpu(name))


def test_deterministic_mode_needs_no_more_memory_than_the_batch(backend):
    metric, target = ConfusionMetrics(19, backend=backend).cuda(), torch.randint(19, (1, 1024, 2048), device="cuda")
    scores = torch.randn(1, 19, 1024, 2048, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with switched(torch.use_deterministic_algorithms, True, False):
        metric.update(scores, target)
    assert torch.cuda.max_memory_allocated() - before < scores.nbytes + target.nbytes
    assert metric.result().counts.ravel().equal((19 * target + scores.argmax(1)).ravel().bincount().cpu())


@pytest.mark.parametrize("name", EVERY_METRIC)
def test_a_cuda_graph_counts_on_every_replay_or_is_refused(backend, name):
    metric, batch, extra = build(name, "cuda", backend)
    extra["mask"] = extra["mask"].cuda()
    if name == "mistakes":
        extra["ids"] = torch.arange(len(batch[1]), device="cuda")
    metric.update(*batch, **extra)
    graph = torch.cuda.CUDAGraph()
    refusal = contextlib.nullcontext() if name in CAPTURABLE else pytest.raises(RuntimeError, match="cannot replay")
    with torch.cuda.graph(graph), refusal:
        metric.update(*batch, **extra)
    if name in CAPTURABLE:
        metric.reset()
        for _ in range(3):
            graph.replay()
        assert metric.cpu().result().counts.equal(on_cpu(name, 3).counts)


@pytest.mark.parametrize("name", EVERY_METRIC)
def test_the_metric_moves_between_devices_mid_epoch(name):
    metric = build(name, "cpu")[0]
    for device in ("cpu", "cuda", "cpu", "cuda"):
        _, batch, extra = build(name, device)
        metric.to(device).update(*batch, **extra)
    assert alike(metric.result(), on_cpu(name, 4))
    assert all(score.is_cuda for score in metric.compute().values())


def test_a_batch_on_the_wrong_device_gets_a_clear_error(backend):
    with pytest.raises(ValueError, match="preds is on cpu, but the metric is on cuda:0"):
        ConfusionMetrics(3, backend=backend).cuda().update(torch.eye(3), torch.arange(3))
    with pytest.raises(ValueError, match=r"metric\.to\('cuda:0'\)"):
        ConfusionMetrics(3).update(torch.eye(3).cuda(), torch.arange(3).cuda())


def test_invalid_values_are_reported_by_compute(backend):
    metric = ConfusionMetrics(3, backend=backend).cuda()
    metric.update([[0.0, 1, 0], [math.nan, 0, 0], [1, 0, 0]], [1, 0, -100])
    with pytest.raises(ValueError, match="target out of range at 1 position, NaN score at 1 position"):
        metric.compute()


def test_triton_counts_with_one_kernel():
    metric, batch, _ = build("planes", "cuda", "triton")
    metric.update(*batch)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        metric.update(*batch)
        torch.cuda.synchronize()
    assert [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA] == [
        "count"
    ]


def test_offsets_past_two_to_the_31st(backend):
    if torch.cuda.mem_get_info()[0] < 8e9:
        pytest.skip("needs 8 GB of free GPU memory")
    scores = torch.zeros(2**21 + 8, 1024, dtype=torch.float16, device="cuda")
    scores[-1, 7] = 1
    metric = ConfusionMetrics(1024, backend=backend).cuda()
    metric.update(scores, torch.zeros(len(scores), dtype=torch.int64, device="cuda"))
    assert metric.result().counts[0, [0, 7]].tolist() == [len(scores) - 1, 1]


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_large_skewed_mask_with_every_tally_of_pixels(backend, deterministic):
    torch.manual_seed(0)
    target = torch.randint(3, (4, 1024, 512)) * (torch.rand(4, 1024, 512) < 0.05)
    scores = (torch.randn(4, 3, 1024, 512) + 3 * one_hot(target).movedim(-1, 1)).softmax(1)
    for settings in ({}, {"scores": ["top2_accuracy", "auroc", "ece"], "from_logits": False, "group_by": "sample"}):
        here, there = ConfusionMetrics(3, **settings), ConfusionMetrics(3, backend=backend, **settings).cuda()
        here.update(scores, target)
        with switched(torch.use_deterministic_algorithms, deterministic, False):
            there.update(scores.cuda(), target.cuda())
        assert there.result() == here.result()


def main(folder):
    dist.init_process_group("nccl")
    torch.cuda.set_device(dist.get_rank())
    results = {}
    for name in EVERY_METRIC:
        for device in ("cuda", "cpu"):
            metric, batch, extra = build(name, device)
            metric.update(*batch, **extra)
            results[name, device] = metric.result()
    return results


def test_nccl_sync(tmp_path):
    processes = min(2, torch.cuda.device_count())
    for results in on_ranks(processes, __name__, tmp_path):
        assert all(alike(result, on_cpu(name, processes)) for (name, _), result in results.items())


def test_a_group_that_was_given_no_back_end_syncs_a_cpu_metric():
    code = """
import torch, torch.distributed as dist, torch_confmat
dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
metric = torch_confmat.ConfusionMetrics(2)
metric.update([0], [1])
print("total", metric.result().total)
"""
    assert "total 1" in run("-c", code, fresh=True)


def test_the_lightning_example(tmp_path):
    for package in ("lightning", "sklearn", "matplotlib"):
        pytest.importorskip(package)
    output = run(ROOT / "examples" / "lightning_digits.py", cwd=tmp_path)
    assert "Trained on cuda:0\nConfusion matrix: 10 classes, 397 samples" in output
