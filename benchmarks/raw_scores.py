"""Raw scores against the same values counted as logits, on one thread."""

import warnings
from functools import partial
from typing import Any

import torch

from benchmarks.measure import duration, race, table
from torch_confmat import BinaryConfusionMetrics

KINDS: dict[str, dict[str, Any]] = {"logits": {"from_logits": True}, "raw": {"raw_scores": True, "threshold": 0.0}}
WORK = [("f1", (256,), 200), ("f1", (8, 512, 512), 5), ("auroc", (256,), 200), ("auroc", (8, 512, 512), 20)]


def epoch(metric: BinaryConfusionMetrics[Any], batch: tuple[torch.Tensor, torch.Tensor], batches: int) -> float:
    metric.reset()
    for _ in range(batches):
        metric.update(*batch)
    return metric.compute().item()


def row(score: str, shape: tuple[int, ...], batches: int, backend: Any) -> list[str]:
    target = torch.rand(shape) < 0.1
    batch = 2 * torch.randn(shape) + 2 * target, target
    metrics = {name: BinaryConfusionMetrics(scores=score, backend=backend, **kind) for name, kind in KINDS.items()}
    calls = {name: partial(epoch, metric, batch, batches) for name, metric in metrics.items()}
    torch.testing.assert_close(calls["raw"](), calls["logits"](), atol=1e-4, rtol=0)
    times = race(calls, rounds=7)
    work = f"{score} of {batches} batches of {' x '.join(map(str, shape))}"
    return [work, backend, duration(times["logits"]), duration(times["raw"]), f"{times['raw'] / times['logits']:.2f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    rows = (row(*work, backend) for work in WORK for backend in ("bincount", "numba"))
    table("An epoch with its compute", ["Work", "Back end", "As logits", "As raw scores", "Ratio"], rows)
