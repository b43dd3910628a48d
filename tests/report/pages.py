import numpy as np

from tests.support import shared
from torch_confmat import evaluate


def column(page, section, index=1):
    return page.locator(f"#{section} tbody td:nth-child({index})").all_text_contents()


def cells(page):
    return page.locator(".map td button").all_text_contents()


def figures(page, section):
    """Of a list of names and values."""
    return dict(zip(*(page.locator(f"#{section} {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True))


def imdb(**more):
    data = shared("imdb.npz")
    settings = {"task": "binary", "from_logits": False, "curves": True, "class_names": data["class_names"].tolist()}
    return evaluate(preds=data["probs"], target=data["target"].astype(np.int64), **settings, **more)
