"""Reads a run's folder and its page."""

import json
import re

from torch_confmat import ConfusionMatrix


def points(folder):
    page = (folder / "run" / "report.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'id="run-data"[^>]*>(.*?)</script>', page)[1])["points"]


def places(folder):
    return [(point["series"], point["epoch"], *["foreign"] * point["foreign"]) for point in points(folder)]


def saved(folder, where="results"):
    return [ConfusionMatrix.load(path) for path in sorted(folder.glob(f"run/{where}/*.json"))]


RIGHT = [1, 3, 2, 2, 4, 1]


def by_epoch(module, outputs):
    """Of each four samples, RIGHT[epoch] are right."""
    return outputs | {"preds": (outputs["target"] + (outputs["ids"] % 4 >= RIGHT[module.current_epoch])) % 4}
