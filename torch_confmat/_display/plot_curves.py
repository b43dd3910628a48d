"""The ROC, precision-recall and calibration curves as matplotlib figures that stay legible at any number of classes."""

from typing import Any, NamedTuple

import numpy as np

from torch_confmat._display.drawing import Axes, Figure, as_typed, axes, set_title, wrap
from torch_confmat._scores import curve_points
from torch_confmat._scores.record import Record, describe_threshold

_ALL_UP_TO, _WORST = 10, 5


class Kind(NamedTuple):
    score: str
    title: str
    across: str
    up: str


KINDS = {
    "roc": Kind("auroc", "AUROC", "False positive rate", "Recall (true positive rate)"),
    "pr": Kind("average_precision", "Average precision", "Recall", "Precision"),
    "calibration": Kind("ece", "ECE", "Confidence", "How often it came true"),
}
_DIAGONAL = "_diagonal"


def draw(
    record: Record, kind: str, of: int | None, ax: Axes | None, title: str | None, label: str | None
) -> tuple[Figure, Axes]:
    if kind not in KINDS:
        raise ValueError(f"Unknown kind {kind!r}. Choose from: 'matrix', {', '.join(map(repr, KINDS))}.")
    whole, single = curve_points.curve(record.scorer, kind, of), of is not None or record.layout.kind == "binary"
    wide = not single and label is None and kind != "calibration"
    figure, ax = axes(ax, (7.4 if wide else 4.8, 4.6))
    each = record.score(KINDS[kind].score, None)
    value = each[of] if of is not None and each.ndim else record.score(KINDS[kind].score, "micro" if label else "macro")
    heading = f"{KINDS[kind].title} {value:.4f}" + ("" if single or not each.ndim else " (macro)") + _whose(record, of)
    if label is not None:  # in the axes' next colour, with nothing that would stand twice beside another curve
        named, heading = f" {wrap(str(label), 28, 1)} ({value:.3f})", plain_title(record, kind, of)
        if isinstance(whole, curve_points.CalibrationCurve):
            ax.plot(whole.confidence, whole.frequency, "o-", markersize=4, label=named)
        else:
            line(record, kind, of, ax, label=named)
    elif kind == "calibration":
        _calibration(record, whole, of, ax)
    else:
        if single:
            line(record, kind, of, ax, color="#17609c")
        else:
            _many(record, kind, each, ax)
        ax.plot([], [], "o", color="0.3", markeredgecolor="white", label=f"at {_threshold(record, of)}")
    finish(ax, kind, heading if title is None else title, wide)
    return figure, ax


def _whose(record: Record, of: int | None) -> str:
    return "" if of is None else f" for {wrap(record.name(of), 30, 1)}"


def plain_title(record: Record, kind: str, of: int | None) -> str:
    pooled = of is None and record.layout.kind != "binary" and kind != "calibration"
    return KINDS[kind].title + (", all classes pooled" if pooled else _whose(record, of))


def finish(ax: Axes, kind: str, title: str, legend_beside: bool = False) -> None:
    if kind != "pr" and not any(each.get_label() == _DIAGONAL for each in ax.lines):
        ax.plot([0, 1], [0, 1], ":", color="0.6", linewidth=1, label=_DIAGONAL, zorder=1)
    style = as_typed(ax.get_legend_handles_labels()[1])
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if legend_beside else {"loc": "best"}
    for text in ax.legend(fontsize=8, frameon=False, **place).get_texts():
        text.update(style)
    set_title(ax, title)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=KINDS[kind].across, ylabel=KINDS[kind].up)
    ax.spines[["top", "right"]].set_visible(False)


def _threshold(record: Record, of: int | None) -> str:
    threshold = record.threshold
    if threshold is None:
        return "the counted predictions"
    return describe_threshold(threshold if of is None or len(threshold) == 1 else [threshold[of]])


def line(record: Record, kind: str, of: int | None, ax: Axes, marked: bool = True, **style: Any) -> None:
    first, second, _ = curve_points.curve(record.scorer, kind, of)
    x, y = (first, second) if kind == "roc" else (second, first)
    shown = curve_points.thinned(x, y, 1000)
    [drawn] = ax.plot(x[shown], y[shown], drawstyle="default" if kind == "roc" else "steps-post", **style)
    if marked:
        point = curve_points.operating_point(record.scorer, kind, of)
        ax.plot(*point, "o", color=drawn.get_color(), markeredgecolor="white", markersize=7, zorder=5)


def _many(record: Record, kind: str, values: np.ndarray, ax: Axes) -> None:
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    line(record, kind, None, ax, color="black", linewidth=2, label="all pooled", zorder=4)
    if len(order) > _ALL_UP_TO:
        ax.plot([], [], " ", label=f"the worst {_WORST} of {len(order):,}:")
    for place, index in enumerate(order[: _WORST if len(order) > _ALL_UP_TO else None].tolist()):
        label = f" {wrap(record.name(index), 28, 1)} ({values[index]:.3f})"  # a leading _ would hide it
        line(record, kind, index, ax, color=f"C{place}", linewidth=1.1, label=label)


def _calibration(record: Record, curve: Any, of: int | None, ax: Axes) -> None:
    ax.bar(curve.confidence, curve.count / curve.count.sum(), 0.025, color="0.85", label="share of the samples")
    ax.plot(curve.confidence, curve.frequency, "o-", color="#17609c", markersize=4, label="frequency")
    if record.threshold and (of is not None or len(record.threshold) == 1):
        at = record.threshold[(of or 0) % len(record.threshold)]
        ax.axvline(at, color="#c85400", linewidth=1, label=_threshold(record, of))
