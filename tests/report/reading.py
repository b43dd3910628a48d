"""Reads what a page shows."""

import numpy as np

from tests.support import noisy_scores
from torch_confmat import evaluate


def labels(seed=0, count=3):
    scores, target = noisy_scores(300, count, seed=seed)
    given = {"task": "multilabel", "from_logits": True, "curves": True, "ids": range(300)}
    return evaluate(preds=scores, target=np.eye(count, dtype=int)[target], groups={"site": target % 2}, **given)


def view(page):
    return page.evaluate("getView()")
