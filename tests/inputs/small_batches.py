"""Small batches and results, for the tests that follow the advice of each error."""

import torch

from tests.inputs.tables import pandas

PREDICTED, ACTUAL = torch.tensor([0, 1, 2, 2]), torch.tensor([0, 1, 2, 1])  # predicted and true labels of three classes
LOGITS, ONE_HOT = torch.eye(3)[PREDICTED] * 2 - 0.5, torch.eye(3)[ACTUAL]  # logits, and the target as one-hot rows
YES_LOGITS, YES = torch.tensor([2.0, -1.0, 0.5, -3.0]), torch.tensor([1, 0, 0, 0])  # binary logits, and their target
NAMES = ["cat", "dog", "fox"]
WORDS = {"preds": [NAMES[each] for each in PREDICTED], "target": [NAMES[each] for each in ACTUAL]}


def result(metric, preds=PREDICTED, target=ACTUAL, **more):
    metric.update(preds, target, **more)
    return metric.result()


def table(**more):
    return pandas.DataFrame(dict(zip(NAMES, LOGITS.T.numpy(), strict=True)) | more)
