"""Up to 487d6c1, a multilabel metric took "top1_accuracy" for its accuracy. What it stored keeps that score."""

from typing import Any


def renamed(scores: Any, kind: str) -> Any:
    """One name, or a mapping from key to name."""
    if kind != "multilabel":
        return scores
    if isinstance(scores, dict):
        return {key: renamed(name, kind) for key, name in scores.items()}
    return scores.replace("top1_accuracy", "accuracy", 1) if isinstance(scores, str) else scores
