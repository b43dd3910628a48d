"""Five-fold cross-validation of three networks on the digits, from training to the table for a paper."""

from pathlib import Path

import torch
from digits import NAMES, datasets, network
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn

from torch_confmat import ConfusionMetrics, compare_runs

MODELS = {
    "linear": lambda: nn.Linear(64, len(NAMES)),
    "narrow": lambda: nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, len(NAMES))),
    "wide": network,
}
images, labels, ids = datasets()[0].tensors


def trained(model: nn.Module, rows: Tensor) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(8):
        for batch in rows[torch.randperm(len(rows))].split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model


torch.manual_seed(0)
folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(images, labels))
results = {}
for name, make in MODELS.items():
    metric = ConfusionMetrics(class_names=NAMES, from_logits=True, scores=["accuracy", "log_loss"], group_by="fold")
    for fold, (train, held_out) in enumerate(folds):
        model = trained(make(), ids[train])
        metric.update(model(images[held_out]), labels[held_out], groups=fold)
    results[name] = metric.result().by("fold")

runs = compare_runs(results, over="folds")
print(runs)
Path("reports").mkdir(exist_ok=True)
Path("reports/cross_validation.tex").write_text(runs.to_latex(), encoding="utf-8")
runs.plot()[0].savefig("reports/cross_validation.png")
