"""A project in the usual template style, which trains with mixup. Its metric and callback are all in the YAML file.

python examples/template_project.py fit --config examples/template_project.yaml
"""

import lightning
import torch
from digits import NAMES, datasets, network
from lightning.pytorch.cli import LightningCLI
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader


class Digits(lightning.LightningDataModule):
    def __init__(self, batch_size: int = 32) -> None:
        super().__init__()
        self.batch_size, (self.train_set, self.val_set) = batch_size, datasets()

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_set, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val_set, self.batch_size)


class Classifier(lightning.LightningModule):
    def __init__(self, mixup: float = 0.2) -> None:
        super().__init__()
        self.network, self.shares = network(), torch.distributions.Beta(mixup, mixup)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Tensor]:
        share = self.shares.sample().item()
        images, target = (x.lerp(x.roll(1, 0), share) for x in (batch[0], one_hot(batch[1], len(NAMES)).float()))
        logits = self.network(images)
        return {"loss": cross_entropy(logits, target), "preds": logits, "target": target}

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Tensor]:
        return {"preds": self.network(batch[0]), "target": batch[1]}


if __name__ == "__main__":
    LightningCLI(Classifier, Digits)
