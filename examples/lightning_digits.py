"""The Lightning callback: logged scores, the best checkpoint, a figure and one report for the run."""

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

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Tensor]:
        return {"preds": self.network(batch[0]), "target": batch[1], "ids": batch[2]}

    def training_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Tensor]:
        outputs = self.validation_step(batch, batch_idx)
        return outputs | {"loss": cross_entropy(outputs["preds"], outputs["target"])}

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
