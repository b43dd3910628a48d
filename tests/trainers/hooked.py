"""A real LightningModule whose hooks are given as functions, and a way to run the same programs on several ranks."""

import os
import warnings

import torch
from torch.utils.data import DataLoader, TensorDataset

from tests.trainers.echo import pl, trainer
from torch_confmat import ConfusionMetrics


def rows(preds, target, batch_size=2, **options):
    return DataLoader(TensorDataset(torch.as_tensor(preds), torch.as_tensor(target)), batch_size, **options)


def right(count, batch_size=2):
    return rows(torch.arange(count) % 2, torch.arange(count) % 2, batch_size)


def wrong(count, batch_size=2):
    return rows(1 - torch.arange(count) % 2, torch.arange(count) % 2, batch_size)


def feed(module, preds, target, loader):
    module.metric.update(preds, target)


def feed_and_log(module, preds, target, loader):
    module.metric.update(preds, target)
    key = "train" if module.trainer.training else "score"
    module.log(key, module.metric["accuracy"], on_step=False, on_epoch=True)


def keep_accuracy(module):
    module.seen.append(module.metric.compute()["accuracy"].item())


def keep_total(module):
    module.seen.append(module.metric.result().total)


class Hooked(pl.LightningModule):
    """`step` gets the module, preds, target and the loader's index. A hook gets the module."""

    def __init__(self, step=feed, metric=None, train_step=None, **hooks):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.metric = ConfusionMetrics(2, scores=["accuracy", "f1"]) if metric is None else metric
        self.step, self.train_step, self.hooks, self.seen, self.kept = step, train_step, hooks, [], []

    def training_step(self, batch, batch_idx):
        self.batch = batch
        if self.train_step:
            self.train_step(self, *batch, 0)
        return 0 * self.weight

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.batch = batch
        if self.step:
            self.step(self, *batch, dataloader_idx)
        return {"preds": batch[0], "target": batch[1]}

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        return self.validation_step(batch, batch_idx, dataloader_idx)

    def configure_optimizers(self):
        return torch.optim.SGD([self.weight], lr=1.0)

    def _hook(self, name):
        if name in self.hooks:
            self.hooks[name](self)

    def on_train_epoch_start(self):
        self._hook("train_start")

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self._hook("train_batch_end")

    def on_train_epoch_end(self):
        self._hook("train_end")

    def on_validation_epoch_start(self):
        self._hook("val_start")

    def on_validation_batch_end(self, outputs, batch, batch_idx, dataloader_idx=0):
        self._hook("val_batch_end")

    def on_validation_epoch_end(self):
        self._hook("val_end")

    def on_validation_end(self):
        self._hook("after_val")

    def on_test_epoch_end(self):
        self._hook("test_end")


def ranks():
    return int(os.environ.get("WORLD_SIZE", 1))


def runner(*callbacks, **options):
    """A Trainer on all the processes that there are."""
    return trainer(*callbacks, **{"devices": ranks(), "strategy": "ddp" if ranks() > 1 else "auto"} | options)


def validated(module, loaders, **options):
    logged = runner(**options).validate(module, loaders, verbose=False)
    return {key: value for each in logged for key, value in each.items()}


def outcome(program, *arguments):
    """What a program returns, and our warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        value = program(*arguments)
    ours = [each for each in caught if "torch_confmat" in each.filename or "has been counted" in str(each.message)]
    return value, [str(each.message) for each in ours if each.category is UserWarning]
