"""The metric in a LightningModule, logged in one line. The callback adds a figure and one report for the run."""

import lightning
import torch
from digits import NAMES, datasets, network, picture
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from torch_confmat import ConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = network()
        self.train_scores = ConfusionMetrics(class_names=NAMES, prefix="train_")
        self.val_scores = self.train_scores.clone(prefix="val_")

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        logits = self.network(batch[0])
        self.train_scores(logits, batch[1])
        self.log_dict(self.train_scores, on_step=True, on_epoch=True)
        return cross_entropy(logits, batch[1])

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Tensor]:
        logits = self.network(batch[0])
        self.val_scores.update(logits, batch[1])
        self.log_dict(self.val_scores, prog_bar=True)
        return {"preds": logits, "target": batch[1], "ids": batch[2]}  # only for the callback

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=3e-3)


if __name__ == "__main__":
    lightning.seed_everything(0)
    train, val = datasets()
    metric = ConfusionMetrics(class_names=NAMES, keep_mistakes=50)
    callback = ConfusionMatrixCallback(metric, best="f1", report_dir="reports", show=picture)
    trainer = lightning.Trainer(
        max_epochs=8, log_every_n_steps=1, callbacks=[callback, ModelCheckpoint(monitor="val_f1", mode="max")]
    )
    trainer.fit(Classifier(), DataLoader(train, 32, shuffle=True), DataLoader(val, 128))
    if trainer.is_global_zero:
        print(f"Trained on {trainer.strategy.root_device}\n{callback.results['val']}")
        callback.results["val"].plot()[0].savefig("reports/digits.png")
