"""An epoch with top-5, AUROC, ECE, a grouping and kept samples all on, against the peers' bare matrices."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks import contenders
from benchmarks.measure import duration, race, seconds, table
from benchmarks.tallies import ranked_rows
from torch_confmat import ConfusionMetrics

BATCHES, ROWS = 200, 256


def everything_on(classes: int, backend: Any = "auto") -> ConfusionMetrics:
    scores = ["f1", "top5_accuracy", "auroc", "ece"]
    return ConfusionMetrics(
        classes, scores=scores, from_logits=True, group_by="site", keep_samples=True, backend=backend
    )


def row(classes: int, device: str, backends: tuple[str, ...], clock: Callable[..., float]) -> list[str]:
    """Wide batches repeat after a few, so that they come from the cache as a model's output does."""
    distinct = BATCHES if classes < 100 else 4
    scores, target = (each.split(ROWS) for each in ranked_rows(distinct * ROWS, classes, device))
    batches = [(scores[index % distinct], target[index % distinct]) for index in range(BATCHES)]
    ids = torch.arange(BATCHES * ROWS, device=device)
    keys = list(zip(ids.split(ROWS), (ids % 7).split(ROWS), strict=True))

    def ours(metric: ConfusionMetrics) -> Any:
        metric.reset()
        for batch, (own_ids, sites) in zip(batches, keys, strict=True):
            metric.update(*batch, ids=own_ids, groups=sites)
        return metric.result()

    case = contenders.Case("scores", (ROWS, classes), classes)
    makers = contenders.peers(case) if device == "cpu" else {"by hand": lambda: contenders.by_hand(case, device)}
    peers = {name: make() for name, make in makers.items()}
    metrics = {name: everything_on(classes, name).to(device) for name in backends}
    calls = {name: lambda peer=peer: [peer.update(*batch) for batch in batches] for name, peer in peers.items()}
    calls["by hand"]()
    for name, metric in metrics.items():
        if not ours(metric).counts.equal(peers["by hand"].counts().cpu()):
            raise SystemExit(f"{name} disagrees with the count by hand")
    times = race(calls | {name: lambda metric=metric: ours(metric) for name, metric in metrics.items()}, 7, clock)
    best = min(peers, key=times.__getitem__)
    costs = (f"{duration(times[name] / BATCHES)}, {times[name] / times[best]:.2f} bare matrices" for name in backends)
    return [f"{ROWS} x {classes:,}", f"{duration(times[best] / BATCHES)} ({best})", *costs]


def against_bare_matrices(device: str, backends: tuple[str, ...], clock: Callable[..., float] = seconds) -> None:
    rows = (row(classes, device, backends, clock) for classes in (10, 1000))
    table("Everything on, for each batch, `result` included", ["Batch", "Fastest bare matrix", *backends], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    against_bare_matrices("cpu", ("numba", "bincount"))
