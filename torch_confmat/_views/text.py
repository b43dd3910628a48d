"""Results and comparisons as text tables."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from torch_confmat._statistics.changes import Changes
from torch_confmat._statistics.record import Record

MAX_CLASSES_IN_FULL = 20
_SHOWN_OF_MANY = 10
_LINE = 120


def printable(name: str) -> str:
    """A name on one line, with the characters that would steer a terminal written as escapes."""

    def steers(char: str) -> bool:
        overrides = ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI", "FSI")
        return unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or unicodedata.bidirectional(char) in overrides

    return "".join(ascii(char)[1:-1] if steers(char) else char for char in name)


def width(text: str) -> int:
    """Terminal columns: none for marks and joiners, two for East Asian characters and emoji."""
    columns = 0
    for before, char in zip(" " + text, text, strict=False):
        wide = unicodedata.east_asian_width(char) in "WF"
        if char == "\N{VARIATION SELECTOR-16}":  # makes a narrow symbol an emoji
            columns += unicodedata.east_asian_width(before) not in "WF"
        elif unicodedata.category(char) in ("Mn", "Me", "Cf") or "\u1160" <= char <= "\u11ff":
            continue
        elif not (wide and (before == "\N{ZERO WIDTH JOINER}" or "\U0001f3fb" <= char <= "\U0001f3ff")):
            columns += 1 + wide
    return columns


def amount(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}" if value >= 100 else f"{value:.4g}"


def _cell(text: str) -> str:
    text = printable(text)
    # Without a left-to-right mark, the numbers after a right-to-left name are drawn in reverse order.
    right_to_left = any(unicodedata.bidirectional(char) in ("R", "AL") for char in text)
    return text + "\N{LEFT-TO-RIGHT MARK}" if right_to_left else text


def _table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the rest right."""
    cells = [[_cell(text) for text in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (full - width(text)) for text, full in zip(row, widths, strict=True)]
        padded = [text + gap if i < left else gap + text for i, (text, gap) in enumerate(zip(row, gaps, strict=True))]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def _number(value: float, signed: bool = False) -> str:
    return "-" if math.isnan(value) else f"{round(value, 4) + 0:+.4f}" if signed else f"{value:.4f}"


def unit(record: Record) -> str:
    return "decisions" if record.multilabel else "positions" if record.grouped else "samples"


def describe(record: Record) -> str:
    size = f"{record.layout.size:,} {'labels' if record.multilabel else 'classes'}"
    if record.weighted:
        return f"{size}, total weight {amount(record.total)}"
    return f"{size}, {amount(record.total)} {unit(record)}"


def render(record: Record) -> str:
    size = record.layout.size
    if record.total == 0:
        return "\n".join(
            [f"Confusion matrix: {describe(record)}. Nothing has been counted.", *map(printable, record.notes())]
        )
    parts = [f"Confusion matrix: {describe(record)}, accuracy {_number(float(record.scorer.score('accuracy', None)))}"]
    if size <= MAX_CLASSES_IN_FULL:
        table, marks = _classes(record, np.arange(size))
        parts += [_decisions(record) if record.multilabel else _matrix(record), table]
    else:
        table, marks = _classes(record, record.worst_classes(_SHOWN_OF_MANY))
        parts.append(f"Worst {'labels' if record.multilabel else 'classes'} by F1\n{table}")
        if top := record.confusions(_SHOWN_OF_MANY):
            rows = [(c.actual, c.predicted, amount(c.count), f"{c.rate:.1%}") for c in top]
            parts.append("Top confusions\n" + _table([("actual", "predicted", "count", "of actual"), *rows], left=2))
    if notes := [*marks, *map(printable, record.notes())]:
        parts.append("\n".join(notes))
    return "\n\n".join(parts)


def _matrix(record: Record) -> str:
    names = record.all_names()
    counts = [[amount(value) for value in row] for row in record.block(np.arange(len(names))).tolist()]

    def draw(heads: Sequence[str], labels: Sequence[str]) -> str:
        rows = [[label, *row] for label, row in zip(labels, counts, strict=True)]
        return _table([["actual \\ predicted", *heads], *rows])

    named = draw(names, names)
    if record.names is None or width(named.partition("\n")[0]) <= _LINE:
        return named
    numbers = [str(index) for index in range(len(names))]
    return draw(numbers, [f"{number:>2} {name}" for number, name in zip(numbers, names, strict=True)])


def _decisions(record: Record) -> str:
    block = record.block(np.arange(record.layout.size)).tolist()
    rows = [[name, *map(amount, row)] for name, row in zip(record.all_names(), block, strict=True)]
    return _table([["label", "TN", "FP", "FN", "TP"], *rows])


def _classes(record: Record, shown: np.ndarray) -> tuple[str, list[str]]:
    """The per-class table, and a line for each mark that it uses."""
    scorer = record.scorer
    columns = ("precision", "recall", "f1", "iou") if record.grouped else ("precision", "recall", "f1")
    values = np.stack([scorer.score(name, None)[shown] for name in columns], 1)
    undefined = np.stack([scorer.ratio(name)[1][shown] == 0 for name in columns], 1) & scorer.seen[shown, None]
    whole = float if record.weighted else int

    # A space keeps the digits in line with those that a star follows.
    rows = [["label" if record.multilabel else "class", *(f"{name} " for name in columns), "support"]]
    for index, scores, stars in zip(shown.tolist(), values, undefined, strict=True):
        cells = [_number(value) + ("*" if star else " ") for value, star in zip(scores, stars, strict=True)]
        rows.append([record.name(index), *cells, amount(whole(scorer.classes.support[index]))])
    if record.layout.kind != "binary":
        support = amount(whole(scorer.classes.support[scorer.averaged].sum()))
        rows.append([""] * len(rows[0]))
        for average in ("macro", "weighted"):
            rows.append([f"{average} avg", *(f"{_number(float(scorer.score(n, average)))} " for n in columns), support])

    marks = []
    if undefined.any():
        marks.append(f"* 0/0, scored as zero_division={record.policy.zero_division:g}.")
    if not scorer.seen[shown].all():
        marks.append("- Not seen or ignored, and left out of the averages.")
    return _table(rows), marks


def render_changes(changes: Changes) -> str:
    def moved(before: float, after: float, change: float) -> list[str]:
        return [_number(before), _number(after), _number(change, signed=True)]

    columns = ["before", "after", "change"]
    parts = [_table([["score", *columns], *([name, *moved(*score)] for name, score in changes.scores.items())])]
    for title, classes in (("F1 gained most", changes.gained), ("F1 lost most", changes.lost)):
        if classes:
            parts.append(f"{title}\n" + _table([["class", *columns], *([c.name, *moved(*c[1:])] for c in classes)]))
    for title, cells in (("Confusions that grew", changes.grew), ("Confusions that shrank", changes.shrank)):
        if cells:
            rows = [
                [
                    c.actual,
                    c.predicted,
                    amount(c.before),
                    amount(c.after),
                    f"{c.change:+,.4g}" if abs(c.change) < 1000 else f"{c.change:+,.0f}",
                ]
                for c in cells
            ]
            parts.append(f"{title}\n" + _table([["actual", "predicted", *columns], *rows], left=2))
    notes = [
        f"Only {when}: {', '.join(map(printable, names[:20]))}{', ...' if len(names) > 20 else '.'}"
        for when, names in (("before", changes.only_before), ("after", changes.only_after))
        if names
    ]
    return "\n\n".join([*parts, "\n".join(notes + changes.notes)])
