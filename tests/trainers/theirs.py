"""A module as a framework would write it: its steps feed a metric or a loss, and return no predictions."""

import torch
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MetricCollection
from torchmetrics import classification as tm

from tests.support import expected, noisy_scores
from tests.trainers.echo import pl

NAMES = ["cat", "dog", "fox", "owl"]
SCORES, TARGET = map(torch.from_numpy, noisy_scores(60, 4))
DATA = TensorDataset(SCORES, TARGET)


def rows(count=23, **options):
    return DataLoader(TensorDataset(SCORES[:count], TARGET[:count]), 4, **options)


def matrix_of(which=slice(23)):
    return expected(TARGET[which], SCORES[which].argmax(1), 4)


def wrong_among(indices):
    """The places of the wrong rows in a dataset that holds these."""
    return {place for place, index in enumerate(indices) if SCORES[index].argmax() != TARGET[index]}


def ids_of(result):
    return {each.id for each in result.mistakes()}


def collection(**options):
    members = {"acc": tm.MulticlassAccuracy(4, average="micro"), "f1": tm.MulticlassF1Score(4)}
    return MetricCollection(members | {"matrix": tm.MulticlassConfusionMatrix(4)}, **options)


def update(module, metric, preds, target):
    metric.update(preds, target)


def forward(module, metric, preds, target):
    metric(preds, target)


class Theirs(pl.LightningModule):
    """It has one metric for each stage, from `make`, and `feed` gives it each batch."""

    def __init__(self, make=collection, feed=update):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.train_metric, self.val_metric, self.test_metric = make(), make(), make()
        self.feed, self.loader = feed, 0

    def training_step(self, batch, batch_idx):
        self.feed(self, self.train_metric, batch[0] * self.scale, batch[1])
        return 0 * self.scale

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.loader = dataloader_idx
        self.feed(self, self.val_metric, batch[0] * self.scale, batch[1])

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        self.feed(self, self.test_metric, batch[0] * self.scale, batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)
