"""A five-member torchmetrics collection with its compute groups, before and after `fuse`, on one thread."""

import logging
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lightning
import torch

from benchmarks.contenders import Case, torchmetrics_collection
from benchmarks.lightning_epoch import BATCHES, Head, epoch
from benchmarks.measure import duration, race, table
from torch_confmat import fuse
from torch_confmat._count import choose_loops

WAYS = ["`update`", "`forward`", "`update` of each member", "`update` of one metric", "`forward` of one metric"]


def fed_by(way: str, collection: Any, batch: Any) -> Callable[[], Any]:
    def each_member() -> None:
        for member in members:
            member.update(*batch)

    members = list(collection.values())
    calls = {
        "`update`": partial(collection.update, *batch),
        "`forward`": partial(collection, *batch),
        "`update` of each member": each_member,
        "`update` of one metric": partial(members[0].update, *batch),
        "`forward` of one metric": partial(members[0], *batch),
    }
    return calls[way]


def rows(classes: int) -> Iterator[list[str]]:
    batch = Case("scores", (256, classes), classes).batch()
    for way in WAYS:
        make = partial(torchmetrics_collection, classes, matrix=classes == 10 or way != "`forward`")
        collections = {"checks": make(), "no checks": make(False), "fused": fuse(make())}
        calls = {name: fed_by(way, each, batch) for name, each in collections.items()}
        for call in calls.values():
            call()  # which also finds the compute groups
        torch.testing.assert_close(collections["fused"].compute(), collections["checks"].compute())
        times = race(calls)
        ratios = [f"{times[name] / times['fused']:.1f}x" for name in ("checks", "no checks")]
        yield [f"{classes:,}", way, duration(times["checks"]), duration(times["fused"]), *ratios]


class Timed(lightning.LightningModule):
    """Logs each key in every step, and times only the collection's own call."""

    def __init__(self, metrics: Any, method: str) -> None:
        super().__init__()
        self.metrics, self.method, self.times = metrics, method, []

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        feed, start = self.metrics.update if self.method == "update" else self.metrics, time.perf_counter()
        feed(*batch)
        self.times.append(time.perf_counter() - start)
        self.log_dict(self.metrics)


def second_epoch_row(classes: int, method: str) -> list[str]:
    data = [(torch.randn(256, classes), torch.randint(classes, (256,))) for _ in range(4)] * (BATCHES // 4)
    theirs = torchmetrics_collection(classes, matrix=False)
    times = []
    for module in (Timed(theirs, method), Timed(fuse(theirs), method)):
        run = epoch(data, module)
        run(), run()
        times.append(statistics.median(module.times[BATCHES:]))
    return [f"{classes:,}", f"`{method}`", *map(duration, times), f"{times[0] / times[1]:.1f}x"]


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
        lines = (second_epoch_row(classes, method) for classes in (10, 1000) for method in ("update", "forward"))
        table(f"In the second epoch of a Trainer that logs each key, with {loops}", head[:5], lines)
    choose_loops.COMPILE_SECONDS = float("inf")
    lines = (epoch_row(classes, in_step) for classes in (10, 1000) for in_step in (False, True))
    table(
        f"Added to a Lightning epoch of {BATCHES} batches, with NumPy",
        ["Classes", "Logged", "torchmetrics", "Fused"],
        lines,
    )
