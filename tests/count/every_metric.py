"""One metric and batch for each way of counting."""

import torch

from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, EntityConfusionMetrics, MultilabelConfusionMetrics

THRESHOLDS = {"num_labels": 3, "from_logits": False, "threshold": [0.2, 0.5, 0.7]}
LOSSES = ["log_loss", "brier"]
EVERYTHING = {"num_classes": 5, "from_logits": True, "group_by": "site", "keep_samples": True}
EVERYTHING["scores"] = ["f1_mean_site", "top2_accuracy", "auroc", "ece", "log_loss"]
# The metric and its settings, then the shapes of preds (None for labels) and target.
EVERY_METRIC = {
    "rows": (ConfusionMetrics, {"num_classes": 1000}, (32, 1000), (32,)),
    "planes": (ConfusionMetrics, {"num_classes": 5, "ignore_index": 255}, (2, 5, 8, 8), (2, 8, 8)),
    "tokens": (ConfusionMetrics, {"num_classes": 5, "class_dim": -1}, (2, 7, 5), (2, 7)),
    "labels": (ConfusionMetrics, {"num_classes": 150}, None, (2, 7)),
    "weighted": (ConfusionMetrics, {"num_classes": 5, "weighted": True}, (32, 5), (32,)),
    "binary": (BinaryConfusionMetrics, {"from_logits": True}, (2, 1, 8, 8), (2, 8, 8)),
    "multilabel": (MultilabelConfusionMetrics, THRESHOLDS, (32, 3), (32, 3)),
    "weighted multilabel": (MultilabelConfusionMetrics, THRESHOLDS | {"weighted": True}, (32, 3), (32, 3)),
    "sparse": (ConfusionMetrics, {"num_classes": 5000}, (32, 5000), (32,)),
    "weighted sparse": (ConfusionMetrics, {"num_classes": 5000, "weighted": True}, None, (32,)),
    "mistakes": (ConfusionMetrics, {"num_classes": 5, "keep_mistakes": 4}, (32, 5), (32,)),
    "binary mistakes": (BinaryConfusionMetrics, {"from_logits": False, "keep_mistakes": 4}, (32,), (32,)),
    "top-k": (ConfusionMetrics, {"num_classes": 5, "scores": ["f1", "top2_accuracy"]}, (2, 5, 8, 8), (2, 8, 8)),
    "exact match": (MultilabelConfusionMetrics, THRESHOLDS | {"scores": ["f1", "exact_match"]}, (32, 3), (32, 3)),
    "curves": (ConfusionMetrics, {"num_classes": 5, "from_logits": False, "curves": True}, (32, 5), (32,)),
    "weighted curves": (MultilabelConfusionMetrics, THRESHOLDS | {"weighted": True, "curves": True}, (32, 3), (32, 3)),
    "groups": (ConfusionMetrics, {"num_classes": 5, "group_by": "site"}, (4, 5, 8, 8), (4, 8, 8)),
    "samples": (MultilabelConfusionMetrics, THRESHOLDS | {"keep_samples": True}, (32, 3), (32, 3)),
    "ece": (ConfusionMetrics, {"num_classes": 5, "from_logits": False, "scores": ["ece"]}, (2, 5, 8, 8), (2, 8, 8)),
    "losses": (ConfusionMetrics, {"num_classes": 5, "from_logits": True, "scores": LOSSES}, (2, 5, 8, 8), (2, 8, 8)),
    "multilabel losses": (MultilabelConfusionMetrics, THRESHOLDS | {"scores": LOSSES}, (32, 3), (32, 3)),
    "everything by groups": (ConfusionMetrics, EVERYTHING, (32, 5), (32,)),
    "entities": (EntityConfusionMetrics, {"tag_names": ["O", "B-A", "I-A", "B-B", "I-B"]}, (4, 9, 5), (4, 9)),
}
# Their size follows the data, so now and then they wait for the device.
GROWING = [name for name in EVERY_METRIC if name.split()[-1] in ("sparse", "mistakes", "curves", "groups", "samples")]


def build(name, device, backend="auto", dtype=torch.float32):
    kind, settings, preds_shape, shape = EVERY_METRIC[name]
    torch.manual_seed(0)
    classes, rows = settings.get("num_classes", len(settings.get("tag_names", "01"))), shape[0]
    preds = torch.randint(classes, shape) if preds_shape is None else torch.rand(preds_shape).to(dtype)
    if name == "binary":
        preds = preds - 0.25  # logits
    extra = {"mask": torch.arange(rows) != 1}  # on the CPU, as `real_rows` gives it
    if "weighted" in settings:
        extra["weight"] = (torch.randint(8, (rows,)) / 4).to(device)
    if "group_by" in settings:
        extra["groups"] = (torch.arange(rows) % 3).to(device)
    if {"keep_mistakes", "keep_samples"} & settings.keys():
        extra["ids"] = [f"{row}.png" for row in range(rows)] if name == "mistakes" else torch.arange(rows).to(device)
    batch = preds.to(device), torch.randint(classes, shape).to(device)
    return kind(backend=backend, **settings).to(device), batch, extra
