import json
import zipfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

from torch_confmat import ConfusionMatrix, ConfusionMetrics
from torch_confmat._common import devices

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
DATA_FILES = ["cifar10", "cifar100", "20news", "imagenet", "hpc_cv"]
ODD_NAMES = ["$5_$10", "<b>x</b>", "=1+1", "a/b", "گربه", "long name " * 7 + "ends here!"]
PETS = [[6, 2, 0], [1, 6, 0], [1, 1, 8]], ["dog", "cat", "snake"]
OF_COUNTS = [
    *("accuracy", "precision", "recall", "f1", "fbeta", "specificity", "npv", "fpr", "fnr", "iou"),
    *("balanced_accuracy", "mcc", "kappa", "kappa_linear", "kappa_quadratic"),
]

# "reference" is the queued, plain-torch way that accelerators take, here on the CPU.
BACKENDS = [
    "bincount",
    "numba",
    "reference",
    pytest.param("triton", marks=pytest.mark.slow),
    pytest.param("bincount-cuda", marks=pytest.mark.cuda),
    pytest.param("triton-cuda", marks=pytest.mark.cuda),
]


class Maker:
    def __init__(self, name, monkeypatch):
        self.backend, _, device = name.partition("-")
        self.device = device or "cpu"
        if self.backend == "numba":
            pytest.importorskip("numba")
        if self.backend == "triton":
            pytest.importorskip("triton", minversion="3.6")
            if self.device == "cpu" and torch.cuda.is_available():
                pytest.skip("Triton's interpreter is off on a machine with a GPU")
        if self.backend == "reference":
            self.backend = "bincount"
            monkeypatch.setattr(devices, "is_host", lambda device: False)

    def __call__(self, *args, kind=ConfusionMetrics, **settings):
        return kind(*args, backend=self.backend, **settings).to(self.device)

    def count(self, metric, preds, target, **more):
        """Updates, and reads the result, which is where an accelerator reports invalid values."""
        preds, target = (x.to(self.device) if isinstance(x, torch.Tensor) else x for x in (preds, target))
        metric.update(preds, target, **more)
        return metric.result()


def shared(name):
    if not (DATA / name).exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return json.loads((DATA / name).read_text()) if name.endswith(".json") else np.load(DATA / name)


def archive(release):
    """What that release stored. Its `write.py` says what that is."""
    return zipfile.ZipFile(ROOT / "tests" / "fixtures" / release / "stored.zip")


def published(name):
    return next(entry for entry in shared("published.json") if entry["name"] == name)


def shared_result(name):
    data = shared(f"{name}.npz")
    return ConfusionMatrix(expected(data["target"], data["pred"], len(data["class_names"])), data["class_names"])


def expected(target, pred, classes, weight=None):
    target, pred = np.ravel(target), np.ravel(pred)
    if len(target) == 0:
        return [[0] * classes] * classes
    return confusion_matrix(target, pred, labels=range(classes), sample_weight=weight).tolist()


def noisy_labels(samples, classes, right=0.7, seed=0):
    """Predictions and targets."""
    random = np.random.default_rng(seed)
    target = random.integers(classes, size=samples)
    return np.where(random.random(samples) < right, target, random.integers(classes, size=samples)), target


def noisy_scores(samples, classes, seed=0, lift=1.5):
    """Logits and targets."""
    random = np.random.default_rng(seed)
    target = random.integers(classes, size=samples)
    return (random.normal(size=(samples, classes)) + lift * np.eye(classes)[target]).astype(np.float32), target


def fed(metric, preds, target, batches=3, **columns):
    for rows in np.array_split(np.arange(len(target)), batches):
        metric.update(preds[rows], target[rows], **{name: column[rows] for name, column in columns.items()})
    return metric


seeded = hypothesis.settings(max_examples=40, derandomize=True, deadline=None, database=None)
