"""A metric of each task with every tally, and rows for it."""

import numpy as np

from tests.support import fed, noisy_scores
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics

SCORES, TARGET = noisy_scores(60, 4)
COLUMNS = {"ids": np.array([f"{row}.png" for row in range(60)]), "groups": np.arange(60) % 7}
EVERYTHING = {
    "from_logits": True,
    "curves": True,
    "keep_samples": True,
    "group_by": ["site", "sample"],
    "ignore_index": -100,
}
TASKS = {
    "multiclass": (
        lambda **more: ConfusionMetrics(4, keep_mistakes=5, scores="top2_accuracy", **EVERYTHING, **more),
        SCORES,
        TARGET,
    ),
    "binary": (
        lambda **more: BinaryConfusionMetrics(keep_mistakes=5, **EVERYTHING, **more),
        SCORES[:, 0],
        (TARGET == 0) * 1,
    ),
    "multilabel": (
        lambda **more: MultilabelConfusionMetrics(4, scores="exact_match", **EVERYTHING, **more),
        SCORES,
        np.eye(4, dtype=int)[TARGET],
    ),
}


def counted(task, rows=slice(None), batches=1, metric=None):
    build, preds, target = TASKS[task]
    return fed(
        metric or build(), preds[rows], target[rows], batches, **{name: each[rows] for name, each in COLUMNS.items()}
    )
