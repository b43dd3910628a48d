"""What can be shown without a GPU. The kernel's counts are tested with every back end's, in the interpreter."""

import json

import pytest

from tests.processes import run

pytest.importorskip("triton", minversion="3.6")
COMPILED = {"TRITON_INTERPRET": None}


@pytest.fixture(scope="module")
def report():
    return json.loads(run("-m", "tests.counting.triton_aot", env=COMPILED).splitlines()[-1])


def test_every_way_of_reading_compiles_ahead_of_time(report):
    assert report["older"]["target"] == "sm_80"
    for name, kernel in report["kernels"].items():
        assert (kernel["target"][:5], kernel["uses_float64"], kernel["stack"]) == ("sm_90", False, 0), name


@pytest.mark.parametrize("name", ["planes", "planes in bfloat16", "labels", "binary"])
def test_the_kernels_for_pixels_are_lean(report, name):
    kernel = report["kernels"][name]
    assert (kernel["divisions"], max(kernel["load_bits"])) == (0, 128)
    assert kernel["load_bits"] == [128] or name == "binary"  # which also reads its threshold
    assert kernel["registers"] <= 96


def test_narrow_rows_get_a_lane_for_each_position(report):
    kernel = report["kernels"]["channels last"]
    assert (kernel["divisions"], kernel["shuffles"]) == (0, 0)
    assert report["kernels"]["wide rows, masked"]["shuffles"] > 0


def test_new_batch_sizes_and_lengths_reuse_a_few_kernels(report):
    assert max(report["variants_over_sizes"].values()) <= 2  # one for lengths that divide by 16, and one for the rest


def test_triton_on_the_cpu_is_refused_outside_the_interpreter():
    code = "import torch_confmat as t; t.ConfusionMetrics(3, backend='triton').update([0], [0])"
    assert "counts on a CUDA device" in run("-c", code, env=COMPILED, check=False)
