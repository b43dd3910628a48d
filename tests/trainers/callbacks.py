"""A plain callback, and what it should find."""

import pytest
from sklearn import metrics

from tests.trainers.echo import Echo, dataset
from torch_confmat import ConfusionMetrics, real_rows
from torch_confmat.lightning import ConfusionMatrixCallback


def callback(**options):
    return ConfusionMatrixCallback(ConfusionMetrics(4), **options)


def counts(counter):
    return {stage: result.counts.tolist() for stage, result in counter.results.items()}


def expected_f1(size, average="macro", seed=0):
    scores, target, _ = dataset(size, seed=seed).tensors
    return pytest.approx(metrics.f1_score(target, scores.argmax(1), average=average))


class Logging(Echo):
    """Uses the metric with no callback."""

    def __init__(self):
        super().__init__()
        self.all, self.f1 = ConfusionMetrics(4), ConfusionMetrics(4, scores="f1")

    def validation_step(self, batch, batch_idx):
        for metric in (self.all, self.f1):
            metric.update(*batch[:2], mask=real_rows(self.trainer.val_dataloaders, batch_idx))
        self.log("val_f1", self.f1)

    def on_validation_epoch_end(self):
        self.log_dict(self.all.compute(), sync_dist=True)
        self.all.reset()

    def training_step(self, batch, batch_idx):
        return 0 * self.scale
