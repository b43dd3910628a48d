"""The sparse store: speed at 5,000 classes, and memory and scaling at a million."""

import statistics

import torch

from benchmarks import contenders
from benchmarks.contenders import Case
from benchmarks.measure import HONEST_MALLOC, duration, extra_bytes, in_fresh_process, race, seconds, table
from benchmarks.update import BACKENDS
from torch_confmat import ConfusionMetrics

MILLION = 1_000_000
BATCH = 10_000


def five_thousand() -> None:
    case, batches = Case("scores", (256, 5000), 5000), 1000
    preds, target = case.batch()
    peers = {name: make() for name, make in contenders.peers(case).items()}
    calls = contenders.agreeing(peers | {name: contenders.ours(case, name) for name in BACKENDS}, preds, target)
    targets = torch.randint(5000, (batches, 256))  # nearly every sample is a new cell, the worst case for compaction

    def epoch(backend: str) -> None:
        metric = ConfusionMetrics(5000, backend=backend)
        for each in targets:
            metric.update(preds, each)
        metric.result()

    times = race(calls | {name: lambda name=name: epoch(name) for name in BACKENDS}, rounds=5)
    best = min(peers, key=times.__getitem__)
    ours = [f"{duration(times[name] / batches)}, {times[best] * batches / times[name]:.0f}x" for name in BACKENDS]
    title = f"Mean of {batches:,} batches, compaction and result included"
    table(
        title, ["Batch", "Fastest peer", "With numba", "Without"], [[case, f"{duration(times[best])} ({best})", *ours]]
    )


def million(samples: int) -> dict[str, float]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    found = {"update": 0.0}

    def epoch() -> None:
        metric, right = ConfusionMetrics(MILLION), 0
        metric.update([0], [0])  # loads the compiled loop, which counts toward the memory but not the time
        metric.reset()
        for _ in range(samples // BATCH):
            target = torch.randint(MILLION, (BATCH,))
            preds = torch.where(torch.rand(BATCH) < 0.8, target, torch.randint(MILLION, (BATCH,)))
            right += int((preds == target).sum())
            found["update"] += seconds(lambda preds=preds, target=target: metric.update(preds, target))
        found["compute"] = seconds(metric.compute)
        if metric.compute()["accuracy"] != right / samples:
            raise SystemExit("the accuracy is wrong")

    return {"bytes": extra_bytes(epoch)} | found


def scaling() -> None:
    sizes = (MILLION, 10 * MILLION, 100 * MILLION)
    runs = [
        [in_fresh_process("benchmarks.many_classes", "million", n, env=HONEST_MALLOC) for n in sizes] for _ in range(3)
    ]
    rows, before = [], None
    for samples, repeats in zip(sizes, zip(*runs, strict=True), strict=True):
        update, compute, peak = (
            statistics.median(run[key] for run in repeats) for key in ("update", "compute", "bytes")
        )
        growth = f"{(update + compute) / before:.1f}x" if before else "-"
        rows.append([f"{samples:,}", duration(update), duration(compute), growth, f"{peak / 1e6:,.0f} MB"])
        before = update + compute
    head = ["Labels", "All updates", "compute", "Both, against the row above", "Peak above the imports"]
    table("1,000,000 classes, 80% right", head, rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    five_thousand()
    scaling()
