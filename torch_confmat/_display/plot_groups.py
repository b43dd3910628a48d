"""The spread of the groups' scores as a matplotlib figure."""

import numpy as np

from torch_confmat._display import group_table, text
from torch_confmat._display.drawing import Axes, Figure, as_typed, axes, set_title, wrap
from torch_confmat._scores.group_scores import ByGroup
from torch_confmat._scores.parse_name import Name

_NAMED = 40
_BLUE, _ORANGE = "#17609c", "#c85400"


def draw(by_group: ByGroup, name: Name, ax: Axes | None) -> tuple[Figure, Axes]:
    """A line for each of a few groups, and a histogram of many."""
    count = len(by_group.keys)
    figure, ax = axes(ax, (6.4, 1.8 + 0.22 * count if count <= _NAMED else 4.2))
    lines = group_table.worst(by_group, name, count if count <= _NAMED else 5)
    if count <= _NAMED:
        labels = [f"{wrap(str(line.key), 30, 1)} ({text.amount(line.size)})" for line in lines]
        ax.hlines(range(count), [line.low for line in lines], [line.high for line in lines], color=_BLUE, alpha=0.5)
        ax.plot([line.value for line in lines], range(count), "o", color=_BLUE, markersize=4)
        ax.set_yticks(range(count), labels, fontsize=8, **as_typed(labels))
        ax.set_ylim(max(count, 1) - 0.3, -0.7)
        ax.set_ylabel(f"Worst first ({group_table.size_name(by_group)})")
    else:
        values = by_group.each(name)
        ax.hist(values[~np.isnan(values)], 40, color=_BLUE, edgecolor="white", linewidth=0.5)
        ax.set_ylabel("Groups")
        ax.margins(y=0.35)
        labels = [f"{wrap(str(line.key), 30, 1)}: {line.value:.3f}" for line in lines]
        ax.text(
            0.02, 0.98, "\n".join(["Worst", *labels]), transform=ax.transAxes, va="top", fontsize=8, **as_typed(labels)
        )
    value, low, high = group_table.mean(by_group, name)
    title = f"{count:,} groups by {wrap(by_group.name, 30, 1)}: mean {value:.3f}"
    ax.axvline(value, color=_ORANGE)
    if not np.isnan(low):
        ax.axvspan(low, high, color=_ORANGE, alpha=0.15, linewidth=0)
        title += f" ({low:.3f} to {high:.3f})"
    set_title(ax, title)
    ax.set_xlabel(name.text)
    ax.spines[["top", "right"]].set_visible(False)
    return figure, ax
