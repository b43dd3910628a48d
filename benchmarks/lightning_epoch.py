"""A whole Lightning validation epoch at 1,000 classes: what each metric adds to an epoch with none."""

import logging
import warnings
from typing import Any

import lightning
import torch
from torch import Tensor

from benchmarks.contenders import torchmetrics_collection
from benchmarks.measure import duration, race, table
from torch_confmat import ConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback

CLASSES, BATCHES = 1000, 196  # as many as ImageNet's validation set, at 256 a batch


class Head(lightning.LightningModule):
    """A small model, so that its own time does not drown the metric's."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(16, CLASSES)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> Any:
        return {"preds": self.linear(batch[0]), "target": batch[1]}


class WithCollection(Head):
    def __init__(self, validate: bool) -> None:
        super().__init__()
        self.metrics = torchmetrics_collection(CLASSES, validate)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.metrics.update(self.linear(batch[0]), batch[1])

    def on_validation_epoch_end(self) -> None:
        scores = self.metrics.compute()
        self.matrix = scores.pop("matrix")
        self.log_dict(scores)
        self.metrics.reset()


def epoch(module: Head, *callbacks: Any) -> Any:
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet)
    loader = torch.utils.data.DataLoader(data, batch_size=None)
    return lambda: trainer.validate(module, loader, verbose=False)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    data = [(torch.randn(256, 16), torch.randint(CLASSES, (256,))) for _ in range(BATCHES)]
    callbacks = {
        f"callback, {name}": ConfusionMatrixCallback(ConfusionMetrics(CLASSES, backend=name), verbose=False)
        for name in ("numba", "bincount")
    }
    peers = {"torchmetrics collection": WithCollection(True), "the same, no checks": WithCollection(False)}
    calls = {"no metric": epoch(Head())} | {name: epoch(module) for name, module in peers.items()}
    times = race(calls | {name: epoch(Head(), callback) for name, callback in callbacks.items()}, rounds=11)
    if not all(c.results["val"].counts.equal(m.matrix) for c in callbacks.values() for m in peers.values()):
        raise SystemExit("the matrices differ")
    added = {name: value - times["no metric"] for name, value in times.items()}
    least = min(added[name] for name in peers)
    rows = [
        [name, duration(times[name]), f"{1000 * added[name]:.0f} ms", f"{added[name] / least:.1%}"] for name in times
    ]
    table(f"{BATCHES} batches of 256", ["Metric", "Epoch", "Added", "Of the faster collection's"], rows)
