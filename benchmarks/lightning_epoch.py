"""A whole Lightning validation epoch: what logging four scores adds to an epoch with no metric. And a fingerprint."""

import logging
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import lightning
import torch
from torch import Tensor

from benchmarks.contenders import torchmetrics_collection
from benchmarks.measure import duration, race, seconds, table
from benchmarks.tallies import agree
from torch_confmat import ConfusionMetrics
from torch_confmat._trainers.shared.fingerprint import fingerprint
from torch_confmat.lightning import ConfusionMatrixCallback

BATCHES = 196  # as many as ImageNet's validation set, at 256 a batch


class Head(lightning.LightningModule):
    """Its inputs are its scores, so that a model's own time does not drown the metric's."""

    def __init__(self, metric: Any = None) -> None:
        super().__init__()
        self.metric = metric

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> Any:
        if self.metric is not None:
            self.metric.update(*batch)
            self.log_dict(self.metric)
        return {"preds": batch[0], "target": batch[1]}


def epoch(data: list[Any], module: Head, *callbacks: Any) -> Callable[[], Any]:
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet)
    loader = torch.utils.data.DataLoader(data, batch_size=None)
    return lambda: trainer.validate(module, loader, verbose=False)[0]


def rows(classes: int) -> Iterator[list[str]]:
    data = [(torch.randn(256, classes), torch.randint(classes, (256,))) for _ in range(4)] * (BATCHES // 4)
    peers = {
        name: epoch(data, Head(torchmetrics_collection(classes, validate, matrix=False)))
        for name, validate in (("torchmetrics collection", True), ("the same, no checks", False))
    }
    ours = {
        f"log_dict, {name}": epoch(data, Head(ConfusionMetrics(classes, backend=name)))
        for name in ("numba", "bincount")
    }
    agree({name: call()["f1"] for name, call in (peers | ours).items()}, 1e-6)
    callback = ConfusionMatrixCallback(ConfusionMetrics(classes, backend="bincount"), verbose=False)
    calls = {"no metric": epoch(data, Head())} | peers | ours | {"callback, bincount": epoch(data, Head(), callback)}
    times = race(calls, rounds=11)
    added = {name: value - times["no metric"] for name, value in times.items()}
    least = min(added[name] for name in peers)
    for name in times:
        yield [
            f"{classes:,}",
            name,
            duration(times[name]),
            f"{1000 * added[name]:.1f} ms",
            f"{added[name] / least:.1%}",
        ]


def fingerprint_of_a_billion() -> float:
    model = torch.nn.ParameterList(torch.full((4096, 4096), index + 0.5) for index in range(60))
    return seconds(lambda: fingerprint(model))


if __name__ == "__main__":
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    head = ["Classes", "Metric", "Epoch", "Added", "Of the faster collection's"]
    table(f"{BATCHES} batches of 256", head, (row for classes in (10, 1000) for row in rows(classes)))
    print(f"\nThe fingerprint of 1.01 billion float32 parameters: {duration(fingerprint_of_a_billion())}")
