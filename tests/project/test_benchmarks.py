"""That the benchmarks' checks can fail, and that the GPU table's code runs. Nothing here judges a time."""

import pytest
import torch

from benchmarks import contenders, gpu, tallies
from benchmarks.contenders import VOID, Case
from benchmarks.measure import seconds
from tests.processes import run


def test_a_contender_that_miscounts_stops_the_benchmark():
    case = Case("scores", (8, 3), 3)
    honest, other = contenders.by_hand(case), contenders.by_hand(case)
    swapped = other._replace(update=lambda preds, target: other.update(-preds, target))
    with pytest.raises(SystemExit, match="swapped disagrees with honest"):
        contenders.agreeing({"honest": honest, "swapped": swapped}, *case.batch())


def test_a_row_of_the_gpu_table_reports_a_missed_target():
    pytest.importorskip("triton", minversion="3.6")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    row = gpu.row(Case("scores", (1, 3, 64, 64), 3, VOID), torch.float32, "95% background", True, device, seconds)
    assert row[:2] == ["scores 1 x 3 x 64 x 64, 10% ignored, float32, 95% background, deterministic", "-"]
    assert [gpu.verdict(0.79), gpu.verdict(0.8)] == ["79%: MISSED", "80%: met"]


def test_a_tally_whose_answer_is_off_stops_the_benchmark():
    with pytest.raises(SystemExit, match="peer gives"):
        tallies.agree({"ours": 0.5, "peer": 0.6}, 0.01)


def test_the_gpu_check_fails_without_a_gpu():
    assert "needs a CUDA device" in run("-m", "benchmarks.gpu_check", env={"CUDA_VISIBLE_DEVICES": ""}, check=False)
