"""What two pieces of unusual code gain: the prefetch in the Numba loops, and the private torch calls in `eager`."""

import tempfile

import torch

from benchmarks.contenders import Case
from benchmarks.measure import duration, in_fresh_process, race, table
from benchmarks.update import CASES
from torch_confmat import ConfusionMetrics


def update_time(index: int, prefetch: bool) -> float:
    import numba

    from torch_confmat._counting.backends import numba_kernels

    if not prefetch:  # before any loop is compiled
        numba_kernels._prefetch = numba.njit(lambda array, index: None)
    torch.set_num_threads(1)
    case = CASES[index]
    metric, batches = ConfusionMetrics(case.classes, ignore_index=case.ignore), [case.batch() for _ in range(4)]
    return race({"": lambda: [metric.update(*batch) for batch in batches]}, rounds=40)[""] / len(batches)


def prefetch_row(index: int) -> list[str]:
    times = []
    for prefetch in (True, False):
        with tempfile.TemporaryDirectory() as cache:
            times.append(
                in_fresh_process("benchmarks.shortcuts", "update_time", index, prefetch, env={"NUMBA_CACHE_DIR": cache})
            )
    return [f"prefetch, {CASES[index]}", *map(duration, times)]


def eager_row(case: Case) -> list[str]:
    metric, batch = ConfusionMetrics(case.classes), case.batch()
    ours = ConfusionMetrics.update
    public = torch.compiler.disable(ours.__wrapped__)
    times = race({"ours": lambda: ours(metric, *batch), "public": lambda: public(metric, *batch)})
    return [f"`eager` against `torch.compiler.disable`, {case}", *map(duration, times.values())]


if __name__ == "__main__":
    torch.set_num_threads(1)
    table("One update", ["What", "With", "Without"], [eager_row(CASES[0]), prefetch_row(1), prefetch_row(3)])
