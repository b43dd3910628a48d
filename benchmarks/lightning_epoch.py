"""A whole Lightning validation epoch: what logging four scores adds to an epoch with no metric. And a fingerprint."""

import logging
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import lightning
import torch
from torch import Tensor
from torchmetrics.classification import MulticlassAccuracy

from benchmarks.contenders import torchmetrics_collection
from benchmarks.measure import duration, race, seconds, table
from benchmarks.tallies import agree
from torch_confmat import ConfusionMetrics
from torch_confmat._trainers.shared.fingerprint import fingerprint
from torch_confmat.lightning import ConfusionMatrixCallback

BATCHES = 196  # as many as ImageNet's validation set, at 256 a batch
AT_THE_END, EACH_STEP = "at the epoch's end", "at each step"
PEERS = "collection", "collection, no checks"


class Head(lightning.LightningModule):
    """Its inputs are its scores, so that a model's own time does not drown the metric's."""

    def __init__(self, metric: Any = None, in_step: bool = True) -> None:
        super().__init__()
        self.metric, self.in_step = metric, in_step

    def validation_step(self, batch: list[Tensor], batch_idx: int, dataloader_idx: int = 0) -> Any:
        if self.metric is not None:
            self.metric.update(*batch)
            if self.in_step:
                self.log_dict(self.metric)
        return {"preds": batch[0], "target": batch[1]}

    def on_validation_epoch_end(self) -> None:
        if self.metric is not None and not self.in_step:
            self.log_dict(self.metric)


def epoch(data: list[Any], module: Any, *callbacks: Any, loaders: int = 1) -> Callable[[], Any]:
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet)
    shares = [torch.utils.data.DataLoader(data[start::loaders], batch_size=None) for start in range(loaders)]
    return lambda: trainer.validate(module, shares, verbose=False)[0]


def rows(classes: int) -> Iterator[list[str]]:
    """Each is held against the faster collection, logged in either way."""
    data = [(torch.randn(256, classes), torch.randint(classes, (256,))) for _ in range(4)] * (BATCHES // 4)
    metrics: dict[str, Callable[[], Any]] = {
        "collection": lambda: torchmetrics_collection(classes, matrix=False),
        "collection, no checks": lambda: torchmetrics_collection(classes, False, matrix=False),
        "numba": lambda: ConfusionMetrics(classes, backend="numba"),
        "bincount": lambda: ConfusionMetrics(classes, backend="bincount"),
    }
    calls = {
        (name, way): epoch(data, Head(make(), in_step=way == EACH_STEP))
        for way in (AT_THE_END, EACH_STEP)
        for name, make in metrics.items()
    }
    agree({name: call()["f1"] for name, call in calls.items()}, 1e-6)
    calls["bincount, two loaders", EACH_STEP] = epoch(data, Head(metrics["bincount"]()), loaders=2)
    callback = ConfusionMatrixCallback(metrics["bincount"](), verbose=False)
    calls["the callback, bincount", AT_THE_END] = epoch(data, Head(), callback)
    times = race(calls | {"no metric": epoch(data, Head())}, rounds=21)
    added = {name: times[name] - times["no metric"] for name in calls}
    for name, way in calls:
        shares = [added[name, way] / min(added[peer, theirs] for peer in PEERS) for theirs in (EACH_STEP, AT_THE_END)]
        yield [f"{classes:,}", name, way, f"{1000 * added[name, way]:.1f} ms", *(f"{share:.1%}" for share in shares)]


class Feeds(Head):
    """Feeds a metric of its own, and also returns all that the callback would otherwise hear or work out."""

    def validation_step(self, batch: list[Tensor], batch_idx: int, dataloader_idx: int = 0) -> Any:
        self.metric.update(batch[0], batch[1])
        return {"preds": batch[0], "target": batch[1], "ids": batch[2]}


class Stopwatch(lightning.Callback):
    """Loading a batch takes far longer than the callback, so only the steps are timed."""

    def __init__(self) -> None:
        self.starts: list[float] = []
        self.ends: list[float] = []

    def on_validation_batch_start(self, *given: Any) -> None:
        self.starts.append(time.perf_counter())

    def on_validation_batch_end(self, *given: Any) -> None:
        self.ends.append(time.perf_counter())


def median_step(classes: int, loader: Any, callbacks: list[Any]) -> float:
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    first, last = Stopwatch(), Stopwatch()
    module = Feeds(MulticlassAccuracy(classes, average="micro", validate_args=False))
    lightning.Trainer(callbacks=[first, *callbacks, last], **quiet).validate(module, loader, verbose=False)
    return statistics.median(end - start for start, end in zip(first.starts, last.ends, strict=True))


def hearing_row(classes: int) -> list[str]:
    """Short runs take turns, and each round gives one ratio, so that the machine's drift cancels."""
    rows = 256 * 24
    columns = torch.randn(rows, classes), torch.randint(classes, (rows,)), torch.arange(rows)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*columns), 256)
    of_outputs = ConfusionMatrixCallback(ConfusionMetrics(classes, keep_mistakes=500), verbose=False)
    hearing = ConfusionMatrixCallback(verbose=False)
    rounds = [[median_step(classes, loader, own) for own in ([], [of_outputs], [hearing])] for _ in range(61)]
    outputs, heard = (statistics.median(each[way] - each[0] for each in rounds) for way in (1, 2))
    return [f"{classes:,}", duration(outputs), duration(heard), f"{heard / outputs:.2f}"]


def fingerprint_of_a_billion() -> float:
    model = torch.nn.ParameterList(torch.full((4096, 4096), index + 0.5) for index in range(60))
    return seconds(lambda: fingerprint(model))


if __name__ == "__main__":
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    head = ["Classes", "Metric", "Logged", "Added", "Of a collection's, logged at each step", "At the end"]
    table(f"{BATCHES} batches of 256", head, (row for classes in (10, 1000) for row in rows(classes)))
    head = ["Classes", "From the step's outputs", "Heard", "Ratio"]
    table("What the callback adds to a step of 256 rows, with its mistakes", head, map(hearing_row, (10, 1000)))
    print(f"\nThe fingerprint of 1.01 billion float32 parameters: {duration(fingerprint_of_a_billion())}")
