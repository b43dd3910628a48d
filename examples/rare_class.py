"""Trains on a rare class, tunes the threshold on validation, and shows the gain on test."""

import lightning
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader, TensorDataset

from torch_confmat import BinaryConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback


def payments(count: int) -> DataLoader:
    """Generated: one in fifty is a fraud, whose eight features are a little higher."""
    fraud = (torch.rand(count) < 0.02).float()
    return DataLoader(TensorDataset(torch.randn(count, 8) + 0.6 * fraud[:, None], fraud), 500)


class Detector(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = torch.nn.Linear(8, 1)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        return binary_cross_entropy_with_logits(self.network(batch[0])[:, 0], batch[1])

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Tensor]:
        return {"preds": self.network(batch[0]), "target": batch[1]}

    test_step = validation_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.1)


if __name__ == "__main__":
    lightning.seed_everything(0)
    scores = ["f1", "precision", "recall", "auroc", "average_precision"]
    metric = BinaryConfusionMetrics(from_logits=True, class_names=["honest", "fraud"], scores=scores)
    callback = ConfusionMatrixCallback(metric, tune_threshold="f1", report_dir="reports/rare_class")
    trainer = lightning.Trainer(max_epochs=5, devices=1, logger=False, enable_checkpointing=False, callbacks=[callback])
    model = Detector()
    trainer.fit(model, payments(20_000), payments(10_000))
    trainer.test(model, payments(10_000))

    tuned = callback.results["test"]
    print(f"Test F1 at 0.5: {tuned.at_threshold(0.5).score('f1'):.4f}")
    print(f"Test F1 at {tuned.threshold:.3f}, chosen on validation: {tuned.score('f1'):.4f}")
