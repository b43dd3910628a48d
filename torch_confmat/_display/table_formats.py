"""Paragraphs and tables as plain text, Markdown, LaTeX or HTML. In each of them a name stays text."""

import html
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from wcwidth import wcswidth


class Table(NamedTuple):
    """The first of the `rows` is the head. The first `left` columns are words, and the rest figures."""

    rows: Sequence[Sequence[str]]
    left: int = 1
    title: str = ""
    plain_head: bool = True  # whether plain text shows the head


Block = Table | list[str]  # or the lines of a paragraph

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*`"},  # after a line break, [ and * would be read as its options
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "±": r"$\pm$"},
}


def printable(name: str) -> str:
    """A name on one line, with the characters that would steer a terminal written as escapes."""

    def steers(char: str) -> bool:
        overrides = ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI", "FSI")
        return unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or unicodedata.bidirectional(char) in overrides

    return "".join(ascii(char)[1:-1] if steers(char) else char for char in name)


def width(text: str) -> int:
    """Measures a text in terminal columns."""
    if text.isascii():
        return len(text)

    return max(0, wcswidth(text))


def _plain(text: str) -> str:
    text = printable(text)
    # Without a left-to-right mark, the numbers after a right-to-left name are drawn in reverse order.
    right_to_left = any(unicodedata.bidirectional(char) in ("R", "AL") for char in text)
    return text + "\N{LEFT-TO-RIGHT MARK}" if right_to_left else text


def _aligned(cells: Sequence[Sequence[str]], left: int, least: int = 0) -> list[list[str]]:
    widths = [max(least, *map(width, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, text: str) -> str:
        gap = " " * (widths[column] - width(text))
        return text + gap if column < left else gap + text

    return [[padded(column, text) for column, text in enumerate(row)] for row in cells]


def as_text(blocks: Sequence[Block]) -> str:
    def lines(block: Block) -> list[str]:
        if not isinstance(block, Table):
            return [*map(printable, block)]
        cells = [[*map(_plain, row)] for row in block.rows[0 if block.plain_head else 1 :]]
        return [block.title] * bool(block.title) + ["  ".join(row).rstrip() for row in _aligned(cells, block.left)]

    return "\n\n".join("\n".join(lines(block)) for block in blocks if block)


def _markdown(text: str) -> str:
    """An underscore within a word means nothing, so a score's name stays readable."""
    """Not every dialect lets a backslash escape every sign, so some become entities."""
    text = re.sub(r"[\\`*\[\]|#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text).strip())
    named = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
    return re.sub(r"[<>&~$@]|:(?=\S)", lambda sign: named.get(sign[0], f"&#{ord(sign[0])};"), text)


def as_markdown(blocks: Sequence[Block]) -> str:
    paragraphs = []
    for block in blocks:
        if not isinstance(block, Table):
            paragraphs += [re.sub(r"^(\d*)([-+=.)])", r"\1\\\2", _markdown(line)) for line in block]  # not a list
            continue
        head, *body = _aligned([[*map(_markdown, row)] for row in block.rows if any(row)], block.left, 3)
        rule = ["-" * (width(text) - 1) + ("-" if at < block.left else ":") for at, text in enumerate(head)]
        paragraphs += [f"**{block.title}**"] * bool(block.title)
        paragraphs.append("\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body)))
    return "\n\n".join(paragraphs) + "\n"


def _latex(text: str, is_figure: bool) -> str:
    text = "".join(_LATEX.get(char, char) for char in printable(text))
    return re.sub(r"^[-+](?=\d)", r"$\g<0>$", text) if is_figure else re.sub(r"-(?=-)", "-{}", text)


def as_latex(blocks: Sequence[Block]) -> str:
    """Paragraphs become comments."""
    lines = [f"% {printable(line)}" for block in blocks if not isinstance(block, Table) for line in block]
    for table in (block for block in blocks if isinstance(block, Table)):
        cells = [[_latex(text, at >= table.left) for at, text in enumerate(row)] for row in table.rows]
        head, *body = (" & ".join(row) + r" \\" for row in _aligned(cells, table.left))
        columns = "l" * table.left + "r" * (len(cells[0]) - table.left)
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def as_html(blocks: Sequence[Block]) -> str:
    def element(tag: str, text: str, side: str = "left") -> str:
        return f'<{tag} style="text-align:{side}"><bdi>{html.escape(printable(text))}</bdi></{tag}>'

    def line(tag: str, row: Sequence[str], left: int) -> str:
        return (
            f"<tr>{''.join(element(tag, text, 'left' if at < left else 'right') for at, text in enumerate(row))}</tr>"
        )

    parts = []
    for block in blocks:
        if isinstance(block, Table):
            body = "".join(line("td", row, block.left) for row in block.rows[1:])
            parts.append(f"<table><thead>{line('th', block.rows[0], block.left)}</thead><tbody>{body}</tbody></table>")
        else:
            parts += [element("p", text) for text in block]
    # A notebook would take the text between two dollar signs for mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
