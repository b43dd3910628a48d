"""A module that holds a metric and logs it, and the scores that scikit-learn gives its rows."""

import torch
from sklearn import metrics
from torch.utils.data import DataLoader, TensorDataset

from tests.trainers.echo import Echo, dataset
from torch_confmat import ConfusionMetrics

TARGET, PREDS = [0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2], [0, 0, 0, 1, 2, 1, 1, 0, 1, 2, 0, 2, 1]


def thirteen_rows():
    return DataLoader(TensorDataset(torch.eye(3)[PREDS], torch.tensor(TARGET)), 4)


def sklearn_scores(target, preds, prefix="", suffix=""):
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(target, preds, average="macro", zero_division=0)
    scores = {"accuracy": metrics.accuracy_score(target, preds), "precision": precision, "recall": recall, "f1": f1}
    return {f"{prefix}{name}{suffix}": value for name, value in scores.items()}


def of_rows(size, seed=0):
    scores, target, _ = dataset(size, seed=seed).tensors
    return target, scores.argmax(1)


def log_whole(module, metric, preds, target):
    metric.update(preds, target)
    module.log_dict(metric, on_step=False, on_epoch=True)


class Logs(Echo):
    """Has a metric for each stage, and calls `step` with it."""

    def __init__(self, metric=None, step=log_whole):
        super().__init__(edit=None)
        self.step, metric = step, ConfusionMetrics(3) if metric is None else metric
        self.fit_scores, self.val_scores = metric.clone(prefix="train_"), metric.clone(prefix="val_")
        self.test_scores = metric.clone(prefix="test_")

    def training_step(self, batch, batch_idx):
        self.step(self, self.fit_scores, batch[0] * self.scale, batch[1])
        return 0 * self.scale

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.step(self, self.val_scores, *batch[:2])

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        self.step(self, self.test_scores, *batch[:2])


def floats(logged):
    return {key: float(value) for key, value in logged.items()}
