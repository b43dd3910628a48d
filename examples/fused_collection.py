"""Fuses a module that was written for torchmetrics in one line. It prints the scores of both, and writes a page."""

import lightning
import torch
from digits import NAMES, datasets, network
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchmetrics import AUROC, Accuracy, F1Score, MatthewsCorrCoef, MetricCollection

from torch_confmat import fuse


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = network()
        task = {"task": "multiclass", "num_classes": len(NAMES)}
        members = {
            "accuracy": Accuracy(**task),
            "top3": Accuracy(**task, top_k=3),
            "f1": F1Score(**task, average="macro"),
            "mcc": MatthewsCorrCoef(**task),
            "auroc": AUROC(**task),
        }
        self.val_metrics = MetricCollection(members, prefix="val_")

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        return cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.val_metrics.update(self.network(batch[0]), batch[1])

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self.val_metrics)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=3e-3)


if __name__ == "__main__":
    lightning.seed_everything(0)
    train, val = datasets()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=4, devices=1, enable_model_summary=False, **quiet)
    original = Classifier()
    fused = fuse(Classifier(), from_logits=True, class_names=NAMES)  # the one line
    trainer.fit(original, DataLoader(train, 32, shuffle=True), DataLoader(val, 128))
    fused.load_state_dict(original.state_dict())

    [theirs] = trainer.validate(original, DataLoader(val, 128), verbose=False)
    [ours] = trainer.validate(fused, DataLoader(val, 128), verbose=False)
    print(fused.val_metrics)
    print(f"{'key':<14}{'torchmetrics':>14}{'fused':>10}")
    for key, value in theirs.items():
        print(f"{key:<14}{value:>14.4f}{ours[key]:>10.4f}")

    # Lightning has reset what it logged, so the collection is fed again for its report.
    images, labels, _ = val.tensors
    fused.val_metrics.update(fused.network(images), labels)
    print("Report:", fused.val_metrics.result().to_html("reports/fused.html"))
