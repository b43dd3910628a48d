"""A module as a framework would write it, whose steps return no predictions. One line gives it the report."""

import lightning
import torch
from digits import NAMES, datasets, network, picture
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchmetrics import Accuracy, F1Score, MetricCollection

from torch_confmat.lightning import ConfusionMatrixCallback


class Classifier(lightning.LightningModule):
    """It knows nothing of torch_confmat."""

    def __init__(self) -> None:
        super().__init__()
        self.network = network()
        task = {"task": "multiclass", "num_classes": len(NAMES)}
        metrics = MetricCollection({"acc": Accuracy(**task), "macro_f1": F1Score(**task, average="macro")})
        self.train_metrics, self.val_metrics = metrics.clone(prefix="train_"), metrics.clone(prefix="val_")

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        logits = self.network(batch[0])
        self.log_dict(self.train_metrics(logits, batch[1]))
        return cross_entropy(logits, batch[1])

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.val_metrics.update(self.network(batch[0]), batch[1])
        self.log_dict(self.val_metrics)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=3e-3)


if __name__ == "__main__":
    lightning.seed_everything(0)
    train, val = datasets()

    # An id is an index into the loader's dataset, and each of these rows holds the number of its picture.
    callback = ConfusionMatrixCallback(
        class_names=NAMES, from_logits=True, report_dir="reports/their_module", show=lambda i: picture(val[i][2])
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=6, devices=1, callbacks=[callback], enable_model_summary=False, **quiet)
    trainer.fit(Classifier(), DataLoader(train, 32, shuffle=True), DataLoader(val, 128))

    print(callback.results["val"])
    print(f"The module's own accuracy: {trainer.callback_metrics['val_acc']:.4f}")
    print("Report: reports/their_module/report.html")
