"""A real LightningModule whose predictions are its inputs, so the right counts are known in advance."""

import importlib
import os

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from tests.support import expected, noisy_labels

pytest.importorskip("lightning")
pl = importlib.import_module(os.environ.get("LIGHTNING_PACKAGE", "lightning.pytorch"))
CLASSES = 4


def dataset(size, positions=(), seed=0):
    pred, target = (
        torch.tensor(x).reshape(size, *positions)
        for x in noisy_labels(size * torch.Size(positions).numel(), CLASSES, seed=seed)
    )
    return TensorDataset(torch.eye(CLASSES)[pred].movedim(-1, 1), target, torch.arange(size))


def loader(size, positions=(), seed=0, **options):
    return DataLoader(dataset(size, positions, seed), 4, **options)


def truth(size, positions=(), seed=0, rows=slice(None)):
    scores, target, _ = dataset(size, positions, seed)[rows]
    return expected(target, scores.argmax(1), CLASSES)


class Echo(pl.LightningModule):
    def __init__(self, edit=lambda module, outputs: outputs):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.edit = edit

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.edit(self, {"preds": batch[0] * self.scale, "target": batch[1], "ids": batch[2]})

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        return self.validation_step(batch, batch_idx)

    def training_step(self, batch, batch_idx):
        return {"loss": 0 * self.scale} | (self.validation_step(batch, batch_idx) or {})

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
    saving = any(isinstance(callback, pl.callbacks.ModelCheckpoint) for callback in callbacks)
    defaults = {"accelerator": "cpu", "max_epochs": 1, "enable_checkpointing": saving}
    return pl.Trainer(callbacks=list(callbacks), **quiet | defaults | options)


class Resumable(DataLoader):
    """A loader that goes on where a checkpoint left it."""

    done = 0

    def __iter__(self):
        for index, batch in enumerate(super().__iter__()):
            if index >= self.done:
                self.done = index + 1
                yield batch
                self.done %= len(self)

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"] % len(self)


class Drifting(Echo):
    """Adds its one weight to its inputs. That starts at 1, and each training step raises it by 1."""

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return {"preds": batch[0] + self.scale.detach(), "target": batch[1], "ids": batch[2]}

    def training_step(self, batch, batch_idx):
        return {"loss": -self.scale} | self.validation_step(batch, batch_idx)
