"""Many runs as matplotlib figures: a dot or a curve for each run, and a colour for each model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torch_confmat._compare_runs.run_statistics import Summary
from torch_confmat._display import plot_curves
from torch_confmat._display.drawing import Axes, Figure, as_typed, axes, matplotlib, set_title, wrap
from torch_confmat._scores.record import Record

AREAS = {kind: plot_curves.KINDS[kind].score for kind in ("roc", "pr")}


def _colours(count: int) -> Any:
    if count <= 10:
        return matplotlib.colormaps["tab10"](range(count))
    return matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count))


def spread(
    models: Mapping[str, tuple[np.ndarray, Summary]], score: str, level: float, ax: Axes | None, title: str | None
) -> tuple[Figure, Axes]:
    figure, ax = axes(ax, (6.4, 1.5 + 0.55 * len(models)))
    for place, ((values, summary), colour) in enumerate(zip(models.values(), _colours(len(models)), strict=True)):
        apart = 0.3 * (np.arange(len(values)) + 0.5) / len(values) - 0.15  # so that equal runs do not hide each other
        ax.plot([summary.low, summary.high], [place] * 2, color=colour, alpha=0.2, linewidth=20, solid_capstyle="butt")
        ax.vlines(summary.mean, place - 0.3, place + 0.3, color="black", linewidth=1.5)
        ax.scatter(values, place + apart, 24, [colour], edgecolors="white", linewidths=0.5, zorder=3)
    names = [wrap(model, 24, 2) for model in models]
    ax.set_yticks(range(len(names)), names, **as_typed(names))
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.set_xlabel(wrap(score, 60, 1), **as_typed([score]))
    set_title(ax, f"Each run, the mean and its {100 * level:g}% interval" if title is None else title)
    ax.spines[["top", "right"]].set_visible(False)
    return figure, ax


def curves(
    models: Mapping[str, Sequence[Record]],
    areas: Mapping[str, np.ndarray],
    kind: str,
    of: int | None,
    ax: Axes | None,
    title: str | None,
) -> tuple[Figure, Axes]:
    figure, ax = axes(ax, (5.2, 4.8))
    for (model, records), colour in zip(models.items(), _colours(len(models)), strict=True):
        values = areas[model]
        spread = f" ± {values.std(ddof=1):.3f}" if len(values) > 1 else ""
        for record in records:
            plot_curves.line(record, kind, of, ax, False, color=colour, linewidth=1.2, alpha=0.6 if spread else 1)
        ax.plot([], [], color=colour, label=f" {wrap(model, 28, 1)} ({values.mean():.3f}{spread})")
    plot_curves.finish(ax, kind, plot_curves.plain_title(records[0], kind, of) if title is None else title)
    return figure, ax
