"""Finds malignant tumours as anomalies, with a threshold in the detector's own distances.

An autoencoder learns only benign tumours from scikit-learn's breast cancer data. A tumour that it cannot rebuild is
suspect. The threshold is tuned on validation, and the report is of the test.
"""

import lightning
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from torch_confmat import BinaryConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback


def datasets() -> tuple[TensorDataset, TensorDataset, TensorDataset]:
    """Benign tumours to train on, and both kinds to validate and test on. Malignant is 1."""
    table = load_breast_cancer()
    features, malignant = torch.tensor(table.data).float(), torch.tensor(table.target == 0).long()
    rows = list(range(len(malignant)))
    train, held_out = train_test_split(rows, train_size=0.4, stratify=malignant, random_state=0)
    val, test = train_test_split(held_out, train_size=0.5, stratify=malignant[held_out], random_state=0)
    benign = [row for row in train if not malignant[row]]
    scaled = (features - features[benign].mean(0)) / features[benign].std(0)
    return tuple(TensorDataset(scaled[part], malignant[part]) for part in (benign, val, test))


class Autoencoder(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(30, 4), nn.Tanh(), nn.Linear(4, 30))

    def distance(self, features: Tensor) -> Tensor:
        return (self.network(features) - features).square().sum(1)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        return self.distance(batch[0]).mean()

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Tensor]:
        return {"preds": self.distance(batch[0]), "target": batch[1]}

    test_step = validation_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-2)


if __name__ == "__main__":
    lightning.seed_everything(0)
    train, val, test = datasets()
    metric = BinaryConfusionMetrics(raw_scores=True, class_names=["benign", "malignant"], keep_samples=True)
    callback = ConfusionMatrixCallback(metric, tune_threshold="f1", verbose=False)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=20, devices=1, callbacks=[callback], enable_model_summary=False, **quiet)
    model = Autoencoder()
    trainer.fit(model, DataLoader(train, 16, shuffle=True), DataLoader(val, 64))
    trainer.test(model, DataLoader(test, 64), verbose=False)

    result = callback.results["test"]
    print(result)
    print(f"Tuned on validation: a distance above {result.threshold:.1f} is malignant.")
    print(f"On test: recall {result.score('recall'):.3f}, precision {result.score('precision'):.3f}")
    print("Report:", result.to_html("reports/anomalies.html", title="Malignant tumours as anomalies"))
