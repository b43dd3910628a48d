"""What the matplotlib figures share. Importing this is what asks for the `plot` extra."""

import functools
import textwrap
from typing import Any

from torch_confmat._common.extras import missing
from torch_confmat._display.table_formats import printable, width

try:
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.font_manager import fontManager
except ImportError as error:
    raise missing("matplotlib", "plot") from error

__all__ = ["Axes", "Figure", "as_typed", "axes", "matplotlib", "set_title", "wrap"]

# Tried in turn for the characters that the user's font lacks.
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "PingFang SC", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic"),
    *("Noto Sans Arabic", "Noto Sans Devanagari", "Noto Sans Bengali", "Noto Sans Tamil", "Noto Sans Thai"),
    *("Nirmala UI", "Arial Unicode MS"),
)


def axes(given: Axes | None, size: tuple[float, float]) -> tuple[Figure, Axes]:
    if given is None:
        from matplotlib import pyplot

        given = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    return given.figure.figure, given  # the root, even from a subfigure


@functools.cache
def _installed_fallbacks() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return [name for name in _FALLBACK_FONTS if name in installed]


def as_typed(names: list[str]) -> dict[str, Any]:
    """Text properties under which a name is never taken for mathematics."""
    style: dict[str, Any] = {"parse_math": False, "usetex": False}
    if not all(name.isascii() for name in names):
        style["family"] = [*matplotlib.rcParams["font.family"], *_installed_fallbacks()]
    return style


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(title, fontsize=11, **as_typed([str(title)]))


def wrap(name: str, columns: int, lines: int) -> str:
    name = printable(name)
    if width(name) <= columns:
        return name
    columns = columns * len(name) // width(name)
    if len(name) > columns * lines:  # long names tend to differ at their ends
        half = columns * lines // 2 - 1
        name = f"{name[:half]}…{name[-half:]}"
    wrapped = textwrap.wrap(name, columns)
    return "\n".join(
        wrapped if len(wrapped) <= lines else [name[i : i + columns] for i in range(0, len(name), columns)]
    )
