"""That the benchmarks' checks can fail, and that the GPU table's code runs. Nothing here judges a time."""

import pytest
import torch

from benchmarks import contenders, gpu, tallies
from benchmarks.contenders import Case
from benchmarks.measure import seconds
from tests.processes import run


def test_a_contender_that_miscounts_stops_the_benchmark():
    case = Case("scores", (8, 3), 3)
    honest, other = contenders.by_hand(case), contenders.by_hand(case)
    swapped = other._replace(update=lambda preds, target: other.update(-preds, target))
    with pytest.raises(SystemExit, match="swapped disagrees with honest"):
        contenders.agreeing({"honest": honest, "swapped": swapped}, *case.batch())


def test_the_gpu_table_runs_at_a_small_size_and_reports_a_missed_target():
    pytest.importorskip("triton", minversion="3.6")
    bench = gpu.Bench("cuda" if torch.cuda.is_available() else "cpu", "triton", once, shrink=128)
    rows = [row for part in gpu.PARTS.values() for row in part(bench)]
    assert len(rows) == 23
    assert [gpu.Target("", 0, {}, ratio, 0.8).verdict for ratio in (0.79, 0.8)] == ["MISSED", "met"]


def once(calls):
    return {name: seconds(call) for name, call in calls.items()}


def test_a_tally_whose_answer_is_off_stops_the_benchmark():
    with pytest.raises(SystemExit, match="peer gives"):
        tallies.agree({"ours": 0.5, "peer": 0.6}, 0.01)


@pytest.mark.slow
def test_the_gpu_check_fails_without_a_gpu():
    output = run("-m", "benchmarks.gpu_check", env={"CUDA_VISIBLE_DEVICES": ""}, check=False, fresh=True)
    assert "needs a CUDA device" in output
