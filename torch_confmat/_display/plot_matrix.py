"""A result as a matplotlib figure that stays legible at any number of classes."""

from typing import Any

import numpy as np

from torch_confmat._display.class_order import most_confused, telling_order
from torch_confmat._display.drawing import Axes, Figure, as_typed, axes, matplotlib, set_title, wrap
from torch_confmat._display.table_formats import width
from torch_confmat._display.text import amount, describe, headline
from torch_confmat._scores.averaging import divide
from torch_confmat._scores.record import Record

MAX_CLASSES_IN_FULL = 20
_SHOWN_OF_MANY = 16
_PAIRS = 12
_NAME_COLUMNS, _NAME_LINES = 30, 3
_CELL_INCHES = 0.42


def draw(record: Record, ax: Axes | None, title: str | None) -> tuple[Figure, Axes]:
    classes = _classes(record)
    figure, ax = axes(ax, _size(record, classes))
    _fill(record, classes, ax)
    if title is not None:
        set_title(ax, title)
    return figure, ax


def _fill(record: Record, classes: np.ndarray, ax: Axes) -> None:
    many = record.layout.size > MAX_CLASSES_IN_FULL
    _heat_map(record, classes, ax)
    name, value = headline(record)
    title = describe(record) + ("\n" if record.threshold else ", ") + f"{name} {value:.1%}"
    if many:
        title += f"\nThe {len(classes)} most confused"
        if (place := ax.get_subplotspec()) is not None:
            halves = place.subgridspec(1, 2, width_ratios=(1, 1) if record.multilabel else (3, 2))
            ax.set_subplotspec(halves[0])
            _pairs(record, ax.figure.add_subplot(halves[1]))
    ax.set_title(title if record.total else "Nothing has been counted", fontsize=11)


def pixels(record: Record, heading: str) -> np.ndarray:
    """The figure as RGB. Pyplot never hears of it, so there is nothing to close."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    classes = _classes(record)
    figure = Figure(figsize=_size(record, classes), dpi=100, layout="constrained")
    _fill(record, classes, figure.add_subplot())
    figure.suptitle(heading, fontweight="bold", **as_typed([heading]))
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def _classes(record: Record) -> np.ndarray:
    if record.layout.size <= MAX_CLASSES_IN_FULL:
        return np.arange(record.layout.size)
    return telling_order(record, most_confused(record, _SHOWN_OF_MANY))


def _size(record: Record, shown: np.ndarray) -> tuple[float, float]:
    many = record.layout.size > MAX_CLASSES_IN_FULL
    names = 0.075 * min(_NAME_COLUMNS, max(width(record.name(index)) for index in shown.tolist()))
    side = max(3.6, _CELL_INCHES * len(shown))
    across, down = (4.4, side) if record.multilabel else (side, side + 0.75 * names)
    return across + names + 1.0 + 4.4 * many, down + 1.3


def _short(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= max(size * 0.9995, 1e4):
            return f"{value / size:.3g}{suffix}"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _heat_map(record: Record, classes: np.ndarray, ax: Axes) -> None:
    block, support = record.block(classes), record.counts.sums.support[classes]
    names = [wrap(record.name(index), _NAME_COLUMNS, _NAME_LINES) for index in classes.tolist()]
    if record.multilabel:
        block, totals = block[:, ::-1], support[:, [1, 1, 0, 0]]
        right = np.broadcast_to([True, False, False, True], block.shape)
        heads = ["found\n(TP)", "missed\n(FN)", "false alarm\n(FP)", "rejected\n(TN)"]
    else:
        totals, right, heads = support[:, None], np.eye(len(classes), dtype=bool), names
    rates = divide(block, totals, 0)

    # Blue and orange stay apart for colour-blind readers. The square root makes a rare error visible.
    shade = np.where(right, 0.8 * rates, 0.06 + 0.94 * np.sqrt(rates))
    colours = np.where(right[..., None], matplotlib.colormaps["Blues"](shade), matplotlib.colormaps["Oranges"](shade))
    colours[block == 0] = 1
    ax.imshow(colours, aspect="auto", interpolation="nearest")

    # The room for each cell, allowing for the labels, so that text shrinks to fit an axes that the user made.
    box = ax.get_window_extent()
    share = 0.55 if record.layout.size > MAX_CLASSES_IN_FULL else 1
    points = min(share * box.width / block.shape[1], box.height / block.shape[0]) * 72 / ax.figure.dpi
    size = min(11.0, 0.3 * points)
    for (row, column), value in np.ndenumerate(block):
        if value or (right[row, column] and classes[row] != record.policy.ignored):
            text = _short(float(value)) + (f"\n{rates[row, column]:.1%}" if points > 48 else "")
            ink = "white" if shade[row, column] > 0.62 else "black"
            ax.text(column, row, text, ha="center", va="center", fontsize=size, color=ink, in_layout=False)

    font = min(10.0, 0.4 * points, 0.28 * points if any("\n" in name for name in names) else 10)
    style: dict[str, Any] = as_typed(names) | {"fontsize": font}
    slant: dict[str, Any] = {
        "rotation_mode": "anchor",
        "rotation": 90 if any("\n" in name for name in names) else 45,
        "ha": "right",
        "va": "center",
    }
    level = record.multilabel or 0.7 * font * max(map(width, heads)) < points
    ax.set_yticks(range(len(names)), names, **style)
    ax.set_xticks(range(len(heads)), heads, **style, **({} if level else slant))
    ax.tick_params(length=0, pad=5)
    ax.grid(False)
    ax.hlines(np.arange(len(names) - 1) + 0.5, -0.5, len(heads) - 0.5, color="0.9", linewidth=0.6)
    ax.vlines(np.arange(len(heads) - 1) + 0.5, -0.5, len(names) - 0.5, color="0.9", linewidth=0.6)
    ax.spines[:].set_color("0.7")
    key = "Blue is right, orange is wrong; darker is a larger share."
    ax.set_xlabel(key if record.multilabel else f"Predicted\n{key}", fontsize=min(9, font + 1))
    ax.set_ylabel("Label" if record.multilabel else "Actual", fontsize=min(9, font + 1))


def _pairs(record: Record, ax: Axes) -> None:
    top = record.confusions(_PAIRS)
    ax.set_title("Top confusions\nactual → predicted" if top else "No confusions", fontsize=11)
    ax.set_axis_off()
    if not top:
        return
    ax.barh(np.arange(len(top)) + 0.3, [pair.count for pair in top], 0.28, color=matplotlib.colormaps["Oranges"](0.55))
    ax.set(ylim=(_PAIRS - 0.4, -0.6), xlim=(0, top[0].count * 1.45))
    for place, pair in enumerate(top):
        actual, predicted = (wrap(name, 48, 1) for name in pair[:2])
        gap = "\n" if width(actual + predicted) > 48 else " "
        # The marks keep the arrow pointing from actual to predicted between right-to-left names.
        mark = "" if (actual + predicted).isascii() else "\N{LEFT-TO-RIGHT MARK}"
        label = f"{mark}{actual}{mark}{gap}→ {mark}{predicted}"
        ax.text(0, place + 0.12, label, va="bottom", fontsize=9, in_layout=False, **as_typed([actual, predicted]))
        ax.text(pair.count, place + 0.3, f" {amount(pair.count)} ({pair.rate:.0%})", va="center", fontsize=9)
