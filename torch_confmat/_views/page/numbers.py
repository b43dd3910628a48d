"""Numbers for a page's JSON: short, but never so short that an inexact one would pass for exact."""

import math

import numpy as np


def figure(value: float) -> float | None:
    """A score, or None if there is none. Only a true 0 or 1 comes out as one."""
    if not math.isfinite(value):
        return None
    short = float(f"{value:.7g}")
    return value if short == 1 else short


def figures(values: np.ndarray) -> list[float | None]:
    return [*map(figure, values.tolist())]


def amounts(values: np.ndarray) -> list[float]:
    if (values == np.floor(values)).all() and values.sum() < 2**53:
        return values.astype(np.int64).tolist()
    return [float(f"{value:.12g}") for value in values.tolist()]
