"""The batches that are timed, and each library's way of counting them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torchmetrics.classification as tm
from torch import Tensor

from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics

VOID = 255


@dataclass(frozen=True)
class Case:
    kind: str  # scores, labels, binary or multilabel
    shape: tuple[int, ...]
    classes: int
    ignore: int | None = None

    def __str__(self) -> str:
        text = f"{self.kind} {' x '.join(f'{size:,}' for size in self.shape)}"
        return (
            text + (f", C={self.classes}" if self.kind == "labels" else "") + (", 10% ignored" if self.ignore else "")
        )

    def batch(self, dtype: torch.dtype = torch.float32, device: str = "cpu") -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        positions = self.shape[:1] + self.shape[2:] if self.kind == "scores" else self.shape
        target = torch.randint(self.classes if self.kind in ("scores", "labels") else 2, positions, device=device)
        if self.ignore:
            target[torch.rand(positions, device=device) < 0.1] = self.ignore
        if self.kind == "labels":
            return torch.randint(self.classes, self.shape, device=device), target
        return (torch.randn if self.kind == "scores" else torch.rand)(self.shape, device=device).to(dtype), target


class Contender(NamedTuple):
    update: Callable[[Tensor, Tensor], object]
    counts: Callable[[], Tensor]


def our_metric(case: Case, backend: Any) -> Any:
    if case.kind == "binary":
        return BinaryConfusionMetrics(from_logits=False, backend=backend)
    if case.kind == "multilabel":
        return MultilabelConfusionMetrics(case.classes, from_logits=False, backend=backend)
    return ConfusionMetrics(case.classes, ignore_index=case.ignore, backend=backend)


def ours(case: Case, backend: str, device: str = "cpu") -> Contender:
    metric = our_metric(case, backend).to(device)
    return Contender(metric.update, lambda: metric.result().counts.to_dense())


def torchmetrics(case: Case, validate: bool, device: str = "cpu") -> Contender:
    if case.kind == "binary":
        metric = tm.BinaryConfusionMatrix(validate_args=validate)
    else:
        kind = tm.MultilabelConfusionMatrix if case.kind == "multilabel" else tm.MulticlassConfusionMatrix
        metric = kind(case.classes, ignore_index=case.ignore, validate_args=validate)
    return Contender(metric.to(device).update, metric.compute)


def torchmetrics_collection(classes: int, validate: bool = True, matrix: bool = True) -> Any:
    """The same four scores as our default, and perhaps the matrix."""
    from torchmetrics import MetricCollection

    return MetricCollection(
        {
            "accuracy": tm.MulticlassAccuracy(classes, average="micro", validate_args=validate),
            "precision": tm.MulticlassPrecision(classes, validate_args=validate),
            "recall": tm.MulticlassRecall(classes, validate_args=validate),
            "f1": tm.MulticlassF1Score(classes, validate_args=validate),
        }
        | ({"matrix": tm.MulticlassConfusionMatrix(classes, validate_args=validate)} if matrix else {})
    )


def by_hand(case: Case, device: str = "cpu") -> Contender:
    """Argmax or threshold, then bincount, with no checks."""
    n = case.classes
    shape = {"binary": (2, 2), "multilabel": (n, 2, 2)}.get(case.kind, (n, n))
    state = torch.zeros(shape, dtype=torch.int64, device=device)
    offsets = 4 * torch.arange(n, device=device)

    def update(preds: Tensor, target: Tensor) -> None:
        if case.kind in ("binary", "multilabel"):
            cells = 2 * target + (preds > 0.5)
            cells = cells + offsets if case.kind == "multilabel" else cells
        else:
            cells = target * n + (preds.argmax(1) if case.kind == "scores" else preds)
            cells = cells[target != case.ignore] if case.ignore else cells
        state.add_(torch.bincount(cells.ravel(), minlength=state.numel()).view(shape))

    return Contender(update, lambda: state)


def torcheval(case: Case) -> Contender:
    from torcheval.metrics import BinaryConfusionMatrix, MulticlassConfusionMatrix

    # Torcheval counts a score equal to the threshold as positive.
    above_half = torch.nextafter(torch.tensor(0.5), torch.tensor(1.0)).item()
    metric = (
        BinaryConfusionMatrix(threshold=above_half)
        if case.kind == "binary"
        else MulticlassConfusionMatrix(case.classes)
    )

    def update(preds: Tensor, target: Tensor) -> None:
        if target.ndim > 1:  # it takes only flat batches, and has no ignore_index
            preds, target = (preds.argmax(1) if case.kind == "scores" else preds).ravel(), target.ravel()
        if case.ignore:
            keep = target != case.ignore
            preds, target = preds[keep], target[keep]
        metric.update(preds, target)

    return Contender(update, metric.compute)


def ignite(case: Case) -> Contender:
    from ignite.metrics import ConfusionMatrix, MultiLabelConfusionMatrix

    if case.kind == "multilabel":
        decisions = MultiLabelConfusionMatrix(case.classes)
        return Contender(lambda preds, target: decisions.update(((preds > 0.5).long(), target)), decisions.compute)
    metric = ConfusionMatrix(case.classes)
    return Contender(lambda preds, target: metric.update((preds, target)), metric.compute)


def peers(case: Case) -> dict[str, Callable[[], Contender]]:
    """Those that can count this kind of batch."""
    found = {
        "torchmetrics": lambda: torchmetrics(case, True),
        "torchmetrics, no checks": lambda: torchmetrics(case, False),
        "by hand": lambda: by_hand(case),
    }
    if case.kind != "multilabel":
        found["torcheval"] = lambda: torcheval(case)
    if case.kind in ("scores", "multilabel"):
        found["ignite"] = lambda: ignite(case)
    return found


def agreeing(contenders: dict[str, Contender], preds: Tensor, target: Tensor) -> dict[str, Callable[[], object]]:
    """Calls to time, once fresh contenders have all given the same counts for the batch."""
    expected = None
    for name, contender in contenders.items():
        contender.update(preds, target)
        counts = contender.counts().long().cpu()
        expected = counts.clone() if expected is None else expected
        if not torch.equal(counts, expected):
            raise SystemExit(f"{name} disagrees with {next(iter(contenders))}")
    return {name: lambda update=contender.update: update(preds, target) for name, contender in contenders.items()}
