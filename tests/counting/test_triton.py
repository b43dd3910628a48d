"""What can be shown without a GPU. The kernel's counts are tested with every back end's, in the interpreter."""

import json

import pytest

from tests.support import run

pytest.importorskip("triton", minversion="3.6")
COMPILED = {"TRITON_INTERPRET": None}


@pytest.fixture(scope="module", params=[80, 90])
def report(request, tmp_path_factory):
    env = COMPILED | {"TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    return request.param, json.loads(run("-m", "tests.counting.triton_aot", request.param, env=env).splitlines()[-1])


def test_every_variant_compiles_ahead_of_time(report):
    architecture, found = report
    assert len(found["kernels"]) >= 20
    for name, kernel in found["kernels"].items():
        assert kernel["target"].startswith(f"sm_{architecture}"), name
        assert kernel["cubin_bytes"] > 0, name
        assert not kernel["uses_float64"], name


def test_a_new_batch_size_or_length_or_alignment_reuses_the_kernel(report):
    assert report[1]["variants_over_sizes"] == {"rows": 1, "tokens": 1, "planes": 1, "labels": 1}
    assert report[1]["variants_over_dtypes"] == 2


def test_triton_on_the_cpu_is_refused_outside_the_interpreter():
    code = "import torch_confmat as t; t.ConfusionMetrics(3, backend='triton').update([0], [0])"
    assert "counts on a CUDA device" in run("-c", code, env=COMPILED, check=False)
