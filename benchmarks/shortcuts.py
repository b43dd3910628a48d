"""What two pieces of unusual code gain: the prefetch in the Numba loops, and the private torch calls in `eager`."""

import importlib
import inspect
from typing import Any

import numba
import numpy as np
import torch

from benchmarks.measure import duration, race, seconds, table
from benchmarks.update import CASES
from torch_confmat import ConfusionMetrics
from torch_confmat._count import numba_loops


def prefetch_rows() -> list[list[str]]:
    without: dict[str, Any] = {"__name__": __name__}
    exec(inspect.getsource(numba_loops), without)
    without["prefetch"] = numba.njit(lambda array, index: None)  # before any loop is compiled

    bits, found = CASES[1].batch()[0].numpy().view(np.int32).ravel(), np.empty(256, np.int32)
    labels, target = (each.numpy().ravel() for each in CASES[3].batch())
    loops = {
        "argmax_rows": (CASES[1], bits, 0x7F80_0000, 1000, 1, 0, 1000, found),
        "count_labels": (CASES[3], labels, target, None, 19, True, 255, np.zeros(8 + 19 * 19, np.int64)),
    }
    rows = []
    for name, (case, *given) in loops.items():
        both = {"with": getattr(numba_loops, name), "without": without[name]}
        times = race({key: lambda loop=loop, given=given: loop(*given) for key, loop in both.items()}, rounds=60)
        rows.append([f"prefetch in `{name}`, {case}", *map(duration, times.values())])
    return rows


def eager_rows() -> list[list[str]]:
    """Against `torch.compiler.disable`, which also imports the compiler."""
    importing = seconds(lambda: importlib.import_module("torch._dynamo"))
    metric, batch, ours = ConfusionMetrics(10), CASES[0].batch(), ConfusionMetrics.update
    public = torch.compiler.disable(ours.__wrapped__)
    times = race({"with": lambda: ours(metric, *batch), "without": lambda: public(metric, *batch)}, rounds=60)
    return [
        [f"`eager`, an update of {CASES[0]}", *map(duration, times.values())],
        ["`eager`, added to importing the package", "0", duration(importing)],
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    table("Two shortcuts", ["What", "With", "Without"], eager_rows() + prefetch_rows())
