"""A five-member torchmetrics collection with its compute groups, before and after `fuse`, on one thread."""

import logging
import warnings
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.contenders import Case, torchmetrics_collection
from benchmarks.lightning_epoch import BATCHES, Head, epoch
from benchmarks.measure import duration, race, table
from torch_confmat import fuse
from torch_confmat._count import choose_loops


def rows(classes: int) -> Iterator[list[str]]:
    batch = Case("scores", (256, classes), classes).batch()
    for method in ("update", "forward"):
        collections = {"checks": torchmetrics_collection(classes), "no checks": torchmetrics_collection(classes, False)}
        collections["fused"] = fuse(torchmetrics_collection(classes))
        for each in collections.values():
            each.update(*batch)  # which also finds the compute groups
        torch.testing.assert_close(collections["fused"].compute(), collections["checks"].compute())
        calls = {
            name: partial(each.update if method == "update" else each, *batch) for name, each in collections.items()
        }
        times = race(calls)
        ratios = [f"{times[name] / times['fused']:.1f}x" for name in ("checks", "no checks")]
        yield [f"{classes:,}", f"`{method}`", duration(times["checks"]), duration(times["fused"]), *ratios]


def epoch_row(classes: int, in_step: bool) -> list[str]:
    """Without the matrix, which cannot be logged."""
    data = [(torch.randn(256, classes), torch.randint(classes, (256,))) for _ in range(4)] * (BATCHES // 4)
    theirs = torchmetrics_collection(classes, matrix=False)
    metrics = {"none": None, "theirs": theirs, "fused": fuse(theirs)}
    times = race({name: epoch(data, Head(each, in_step)) for name, each in metrics.items()}, rounds=11)
    added = [duration(times[name] - times["none"]) for name in ("theirs", "fused")]
    return [f"{classes:,}", "at each step" if in_step else "at the epoch's end", *added]


if __name__ == "__main__":
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    head = ["Classes", "Call", "torchmetrics", "Fused", "Speed-up", "Against no checks"]
    # A fused collection starts with NumPy, and turns to numba in a long run if it is installed.
    for loops, compile_after in (("NumPy", float("inf")), ("numba", 0.0)):
        choose_loops.COMPILE_SECONDS = compile_after
        table(f"Batches of 256, with {loops}", head, (row for classes in (10, 1000) for row in rows(classes)))
    choose_loops.COMPILE_SECONDS = float("inf")
    lines = (epoch_row(classes, in_step) for classes in (10, 1000) for in_step in (False, True))
    table(
        f"Added to a Lightning epoch of {BATCHES} batches, with NumPy",
        ["Classes", "Logged", "torchmetrics", "Fused"],
        lines,
    )
