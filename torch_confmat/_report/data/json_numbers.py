"""Numbers for a page's JSON: short, but never so short that an inexact one would pass for exact."""

import base64
import math

import numpy as np

Figure = float | str | None


def figure(value: float) -> Figure:
    """A score, or None if there is none. Only a true 0 or 1 comes out as one."""
    if not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    short = float(f"{value:.7g}")
    return float(value) if short == 1 else short


def figures(values: np.ndarray) -> list[Figure]:
    return [*map(figure, values.tolist())]


def interval(low: float, high: float) -> list[Figure] | None:
    return None if math.isnan(low) or math.isnan(high) else [figure(low), figure(high)]


def amounts(values: np.ndarray) -> list[float]:
    if (values == np.floor(values)).all() and values.sum() < 2**53:
        return values.astype(np.int64).tolist()
    return [float(f"{value:.12g}") for value in values.tolist()]


def packed(scores: np.ndarray) -> dict[str, int | str]:
    """Scores bit for bit, so that the page decides each as a metric would."""
    with np.errstate(over="ignore"):
        size = 4 if np.array_equal(scores.astype(np.float32), scores) else 8
    return {"size": size, "bytes": base64.b64encode(scores.astype(f"<f{size}").tobytes()).decode()}
