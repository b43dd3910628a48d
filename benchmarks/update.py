"""The whole `update` and `forward`, checks on, beside the peers on the CPU."""

import argparse
import tempfile

import numpy as np
import torch
from torchmetrics.classification import MulticlassAccuracy

from benchmarks import contenders
from benchmarks.contenders import VOID, Case
from benchmarks.measure import HONEST_MALLOC, duration, extra_bytes, in_fresh_process, race, seconds, table
from torch_confmat import ConfusionMetrics

CASES = [
    Case("scores", (256, 10), 10),
    Case("scores", (256, 1000), 1000),
    Case("scores", (4, 19, 512, 512), 19, VOID),
    Case("labels", (4, 1024, 1024), 19, VOID),
    Case("binary", (8, 1, 512, 512), 2),
    Case("multilabel", (256, 1000), 1000),
]
BACKENDS = ("numba", "bincount")
PEERS = ("torchmetrics", "torchmetrics, no checks", "torcheval", "ignite", "by hand")


def time_case(case: Case, dtype: torch.dtype) -> dict[str, float]:
    preds, target = case.batch(dtype)
    everyone = {name: make() for name, make in contenders.peers(case).items()}
    calls = contenders.agreeing(everyone | {name: contenders.ours(case, name) for name in BACKENDS}, preds, target)
    words = [tensor.view(torch.uint8).numpy().ravel().view(np.int32) for tensor in (preds, target)]
    return race(calls | {"read": lambda: [array.max() for array in words]})


def speed(threads: int, dtype: torch.dtype, every_peer: bool = False) -> None:
    torch.set_num_threads(threads)
    cases = [case for case in CASES if dtype == torch.float32 or case.kind == "scores"]
    results = {case: time_case(case, dtype) for case in cases}
    rows = []
    for case, times in results.items():
        best = min((name for name in PEERS if name in times), key=times.__getitem__)
        ours = [f"{duration(times[name])}, {times[best] / times[name]:.1f}x" for name in BACKENDS]
        reads = f"{times['numba'] / times['read']:.2f} of {duration(times['read'])}"
        rows.append([case, f"{duration(times[best])} ({best})", *ours, reads])
    head = ["Batch", "Fastest peer", "With numba", "Without", "With numba, in reads of the batch"]
    table(f"update: {threads} thread(s), {dtype}", head, rows)
    if every_peer:
        rows = [[case, *(duration(t[name]) if name in t else "-" for name in PEERS)] for case, t in results.items()]
        table("Every peer in that run", ["Batch", *PEERS], rows)


def forward() -> None:
    torch.set_num_threads(1)

    def row(case: Case) -> list[object]:
        batch = case.batch()
        metrics = {name: ConfusionMetrics(case.classes, backend=name) for name in BACKENDS}
        metrics["checks"] = contenders.torchmetrics_collection(case.classes)
        metrics["no checks"] = contenders.torchmetrics_collection(case.classes, validate=False)
        metrics["accuracy"] = MulticlassAccuracy(case.classes, average="micro", validate_args=False)
        theirs = metrics["checks"](*batch)
        for name, value in metrics["numba"](*batch).items():
            torch.testing.assert_close(value.float(), theirs[name])
        times = race({name: lambda metric=metric: metric(*batch) for name, metric in metrics.items()})
        peers = [times[name] for name in ("checks", "no checks", "accuracy")]
        ours = [
            f"{duration(times[name])}: " + ", ".join(f"{peer / times[name]:.1f}x" for peer in peers)
            for name in BACKENDS
        ]
        return [case, *map(duration, peers), *ours]

    head = ["Batch", "torchmetrics collection", "No checks", "Its unchecked accuracy alone", "With numba", "Without"]
    table("forward: 1 thread", head, map(row, CASES[:2]))


def peaks(index: int) -> dict[str, int]:
    torch.set_num_threads(1)
    case = CASES[index]
    preds, target = case.batch()
    everyone = {name: make() for name, make in contenders.peers(case).items()}
    calls = contenders.agreeing(everyone | {name: contenders.ours(case, name) for name in BACKENDS}, preds, target)
    return {"batch": preds.nbytes + target.nbytes} | {name: extra_bytes(call) for name, call in calls.items()}


def memory() -> None:
    rows = []
    for index in (2, 3):
        found = in_fresh_process("benchmarks.update", "peaks", index, env=HONEST_MALLOC)
        least = min(found[name] for name in PEERS if name in found)
        rows.append([CASES[index], *(f"{n / 1e6:.1f} MB" for n in (found["batch"], least, *map(found.get, BACKENDS)))])
    table("Extra memory of one update", ["Batch", "Its size", "Leanest peer", "With numba", "Without"], rows)


def short_script(index: int, backend: str) -> float:
    batch, metric = CASES[index].batch(), contenders.ours(CASES[index], backend)
    return seconds(lambda: [metric.update(*batch) for _ in range(10)])


def first_call() -> None:
    rows = []
    for index in (0, 2):
        with tempfile.TemporaryDirectory() as cache:
            times = [
                in_fresh_process("benchmarks.update", "short_script", index, name, env={"NUMBA_CACHE_DIR": cache})
                for name in ("auto", "bincount", "numba", "numba")
            ]
        rows.append([CASES[index], *map(duration, times)])
    head = ["Batch", "auto", "bincount", "numba, compiling", "numba, from its cache"]
    table("The first ten updates of a process", head, rows)


PARTS = {
    "speed": lambda: speed(1, torch.float32, every_peer=True),
    "threads": lambda: speed(2, torch.float32),
    "bfloat16": lambda: speed(1, torch.bfloat16),
    "forward": forward,
    "memory": memory,
    "first-call": first_call,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    for part in parser.parse_args().only:
        PARTS[part]()
