"""The ROC, precision-recall and calibration curves as matplotlib figures that stay legible at any number of classes."""

from typing import Any

import numpy as np

from torch_confmat._statistics import curves
from torch_confmat._statistics.record import Record, describe_threshold
from torch_confmat._views.drawing import Axes, Figure, as_typed, axes, wrap

_ALL_UP_TO, _WORST = 10, 5
_KINDS = {
    "roc": ("auroc", "AUROC", "False positive rate", "Recall (true positive rate)"),
    "pr": ("average_precision", "Average precision", "Recall", "Precision"),
    "calibration": ("ece", "ECE", "Confidence", "How often it came true"),
}


def draw(record: Record, kind: str, of: int | None, ax: Axes | None) -> tuple[Figure, Axes]:
    if kind not in _KINDS:
        raise ValueError(f"Unknown kind {kind!r}. Choose from: 'matrix', {', '.join(map(repr, _KINDS))}.")
    score, title, across, up = _KINDS[kind]
    whole, single = curves.curve(record.scorer, kind, of), of is not None or record.layout.kind == "binary"
    figure, ax = axes(ax, (4.8, 4.6) if single or kind == "calibration" else (7.4, 4.6))
    if kind != "pr":
        ax.plot([0, 1], [0, 1], ":", color="0.6", linewidth=1)
    each = record.score(score, None)
    value = each[of] if of is not None and each.ndim else record.score(score, "macro")
    title = f"{title} {value:.4f}" + ("" if single or not each.ndim else " (macro)")
    if kind == "calibration":
        _calibration(record, whole, of, ax)
    elif single:
        _line(record, kind, of, ax, color="#17609c")
    else:
        _many(record, kind, each, ax)
    if kind != "calibration":
        ax.plot([], [], "o", color="0.3", markeredgecolor="white", label=f"at {_threshold(record, of)}")
    style = as_typed(ax.get_legend_handles_labels()[1])
    place: dict[str, Any] = (
        {"loc": "best"} if single or kind == "calibration" else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    )
    for text in ax.legend(fontsize=8, frameon=False, **place).get_texts():
        text.update(style)
    title += "" if of is None else f" for {wrap(record.name(of), 30, 1)}"
    ax.set_title(title, fontsize=11, **as_typed([title]))
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=across, ylabel=up)
    ax.spines[["top", "right"]].set_visible(False)
    return figure, ax


def _threshold(record: Record, of: int | None) -> str:
    threshold = record.threshold
    if threshold is None:
        return "the counted predictions"
    return describe_threshold(threshold if of is None or len(threshold) == 1 else [threshold[of]])


def _line(record: Record, kind: str, of: int | None, ax: Axes, **style: Any) -> None:
    first, second, _ = curves.curve(record.scorer, kind, of)
    x, y = (first, second) if kind == "roc" else (second, first)
    shown = curves.thinned(x, y, 1000)
    [line] = ax.plot(x[shown], y[shown], drawstyle="default" if kind == "roc" else "steps-post", **style)
    point = curves.operating_point(record.scorer, kind, of)
    ax.plot(*point, "o", color=line.get_color(), markeredgecolor="white", markersize=7, zorder=5)


def _many(record: Record, kind: str, values: np.ndarray, ax: Axes) -> None:
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    _line(record, kind, None, ax, color="black", linewidth=2, label="all pooled", zorder=4)
    if len(order) > _ALL_UP_TO:
        ax.plot([], [], " ", label=f"the worst {_WORST} of {len(order):,}:")
    for place, index in enumerate(order[: _WORST if len(order) > _ALL_UP_TO else None].tolist()):
        label = f" {wrap(record.name(index), 28, 1)} ({values[index]:.3f})"  # a leading _ would hide it
        _line(record, kind, index, ax, color=f"C{place}", linewidth=1.1, label=label)


def _calibration(record: Record, curve: Any, of: int | None, ax: Axes) -> None:
    ax.bar(curve.confidence, curve.count / curve.count.sum(), 0.025, color="0.85", label="share of the samples")
    ax.plot(curve.confidence, curve.frequency, "o-", color="#17609c", markersize=4, label="frequency")
    if record.threshold and (of is not None or len(record.threshold) == 1):
        at = record.threshold[(of or 0) % len(record.threshold)]
        ax.axvline(at, color="#c85400", linewidth=1, label=_threshold(record, of))
