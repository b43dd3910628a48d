"""What can be shown without a GPU. The kernel's counts are tested with every back end's, in the interpreter."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from benchmarks.device_work import measured
from tests.processes import run
from tests.support import expected, fed, noisy_scores
from torch_confmat import ConfusionMetrics
from torch_confmat._common import devices
from torch_confmat._count import choose_backend, plain_torch

pytest.importorskip("triton", minversion="3.6")
pytestmark = pytest.mark.slow
COMPILED = {"TRITON_INTERPRET": None}


@pytest.fixture(scope="module")
def report():
    return json.loads(run("-m", "tests.count.triton_aot", env=COMPILED, fresh=True).splitlines()[-1])


def test_every_way_of_reading_compiles_ahead_of_time(report):
    assert report["older"]["target"] == "sm_80"
    for name, kernel in report["kernels"].items():
        assert (kernel["target"][:5], kernel["uses_float64"], kernel["stack"]) == ("sm_90", False, 0), name


@pytest.mark.parametrize("name", ["planes", "planes in bfloat16", "labels", "binary"])
def test_the_kernels_for_pixels_are_lean(report, name):
    kernel = report["kernels"][name]
    assert (kernel["divisions"], max(kernel["load_bits"])) == (0, 128)
    assert kernel["widest_loads"] >= 3  # of the scores and of the target, in the loop for packed batches
    assert kernel["registers"] <= 128


def test_narrow_rows_get_a_lane_for_each_position(report):
    kernel = report["kernels"]["channels last"]
    assert (kernel["divisions"], kernel["shuffles"]) == (0, 0)
    assert report["kernels"]["wide rows, masked"]["shuffles"] > 0


def test_no_new_batch_size_length_or_address_compiles_again(report):
    assert set(report["variants_over_sizes"].values()) == {1}


def test_triton_on_the_cpu_is_refused_outside_the_interpreter():
    code = """
import pytest, torch_confmat
metric = torch_confmat.ConfusionMetrics(2, backend="triton")
with pytest.raises(ValueError, match="counts on a CUDA device.*backend='auto'"):
    metric.update([0, 1], [0, 0])
metric.backend = "auto"
metric.update([0, 1], [0, 0])
print(metric.result().counts.tolist())
"""
    assert run("-c", code, env=COMPILED, fresh=True).splitlines()[-1] == "[[1, 1], [0, 0]]"


def test_launches():
    found = measured("triton")
    assert [found[name].launches for name in ("256 x 10", "scores 4 x 19 x 512 x 512", "with all three")] == [1, 1, 4]
    assert found["`forward`, 256 x 1,000"].launches <= 45


def test_auto_counts_in_plain_torch_on_cuda():
    assert type(choose_backend.choose("auto", torch.device("cuda"))) is plain_torch.Backend


@pytest.mark.skipif(torch.cuda.is_available(), reason="here the kernel would compile")
def test_a_kernel_that_cannot_compile_is_refused_and_auto_then_counts():
    code = """
import pytest, torch, torch_confmat
from torch_confmat._count.triton_launch import TritonBackend
TritonBackend.check_device = lambda *_: None  # CPU tensors stand in for the device's
metric, batch = torch_confmat.ConfusionMetrics(3, backend="triton"), (torch.eye(3), torch.tensor([0, 2, 2]))
with pytest.raises(RuntimeError, match="cannot run.*backend='auto'"):
    metric.update(*batch)
metric.backend = "auto"
metric.update(*batch)
print(metric.result().counts.tolist())
"""
    assert run("-c", code, env=COMPILED, fresh=True).splitlines()[-1] == "[[1, 0, 0], [0, 0, 0], [0, 1, 1]]"


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that are launched, in a process that has checked none yet."""
    from torch_confmat._count import triton_checks, triton_launch

    if torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off on a machine with a GPU")
    monkeypatch.setattr(devices, "is_host", lambda device: False)
    monkeypatch.setattr(triton_checks, "_passed", set())
    names, launch = [], triton_launch.launch

    def noting(kernel, *arguments):
        names.append(kernel.__name__)
        return launch(kernel, *arguments)

    monkeypatch.setattr(triton_launch, "launch", noting)
    return names


def count_and_check(backend="triton"):
    scores, target = noisy_scores(100, 4)
    metric = fed(ConfusionMetrics(4, from_logits=True, scores="log_loss", backend=backend), scores, target, 3)
    assert metric.result().counts.tolist() == expected(target, scores.argmax(1), 4)
    assert metric.compute().item() == pytest.approx(log_loss(target, torch.tensor(scores).double().softmax(1)))


@pytest.mark.filterwarnings("error::UserWarning")
def test_each_kernel_is_checked_once(launches):
    count_and_check()
    assert (launches.count("count"), launches.count("add_values")) == (4, 4)
    count_and_check()
    assert (launches.count("count"), launches.count("add_values")) == (7, 7)


@pytest.mark.parametrize(("kernel", "argument"), [("count", 3), ("count", 6), ("add_values", 0)], ids=str)
def test_a_kernel_that_disagrees_is_refused_and_auto_gives_the_right_answer(launches, monkeypatch, kernel, argument):
    """Its table of counts, its losses, or its table of losses is spoilt."""
    from torch_confmat._count import triton_launch

    def spoiling(function, grid, device, *arguments, launch=triton_launch.launch):
        launch(function, grid, device, *arguments)
        if function.__name__ == kernel:
            arguments[argument][-1] += 1

    monkeypatch.setattr(triton_launch, "launch", spoiling)
    with pytest.raises(RuntimeError, match=r"disagrees with plain torch.*backend='auto'"):
        count_and_check()
    count_and_check("auto")
    assert launches.count(kernel) == 1


def test_the_kernel_checks_probabilities_and_counts_each_image(launches):
    scores, target = (each.reshape(3, 50, -1) for each in noisy_scores(150, 4))
    shares, target = torch.tensor(scores).softmax(-1).movedim(-1, 1).contiguous(), torch.tensor(target[..., 0])
    shares[1, 2, 7] = 1.5
    metric = ConfusionMetrics(4, from_logits=False, group_by="sample", on_invalid="warn", backend="triton")
    metric.update(shares, target)
    with pytest.warns(UserWarning, match=r"probability outside \[0, 1\] at 1 position"):
        images = metric.result().by("sample")
    for row, kept in enumerate([slice(None), np.arange(50) != 7, slice(None)]):
        assert images[row].counts.tolist() == expected(target[row, kept], scores[row, kept].argmax(1), 4)
    assert launches == ["count"] * 2
