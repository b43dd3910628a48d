"""Results and comparisons as text tables."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from torch_confmat._statistics.by_group import asked_values
from torch_confmat._statistics.changes import Changes
from torch_confmat._statistics.record import Record, describe_threshold
from torch_confmat._views import summary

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
    """In terminal columns."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # here, because importing it takes as long as importing this package

    return max(0, wcswidth(text))


def amount(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}" if value >= 100 else f"{value:.4g}"


def _cell(text: str) -> str:
    text = printable(text)
    # Without a left-to-right mark, the numbers after a right-to-left name are drawn in reverse order.
    right_to_left = any(unicodedata.bidirectional(char) in ("R", "AL") for char in text)
    return text + "\N{LEFT-TO-RIGHT MARK}" if right_to_left else text


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the rest right."""
    cells = [[_cell(text) for text in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (full - width(text)) for text, full in zip(row, widths, strict=True)]
        padded = [text + gap if i < left else gap + text for i, (text, gap) in enumerate(zip(row, gaps, strict=True))]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def number(value: float, signed: bool = False) -> str:
    if math.isnan(value):
        return "-"
    return f"{round(value, 4) + 0:{'+' if signed else ''}{'.4f' if abs(value) < 1e9 else '.4g'}}"


def unit(record: Record) -> str:
    if record.policy.entities:
        return "entities"
    return "decisions" if record.multilabel else "positions" if record.wide_rows else "samples"


def describe(record: Record) -> str:
    classes, total = record.layout.size - record.has_none_class, record.total
    size = f"{classes:,} {'labels' if record.multilabel else 'classes'}"
    if record.policy.entities:
        size = f"{classes:,} types"
        total = type(total)(np.delete(record.counts.sums.support, record.policy.ignored or 0).sum())
    found = f"{size}, total weight {amount(total)}" if record.weighted else f"{size}, {amount(total)} {unit(record)}"
    return found if record.threshold is None else f"{found}, {describe_threshold(record.threshold)}"


def headline(record: Record) -> tuple[str, float]:
    if record.policy.entities:
        return "F1", float(record.score("f1", "micro"))
    return "accuracy", float(record.score("accuracy", None))


def render(record: Record) -> str:
    size = record.layout.size
    if record.total == 0:
        return "\n".join(
            [f"Confusion matrix: {describe(record)}. Nothing has been counted.", *map(printable, record.notes())]
        )
    title, value = headline(record)
    parts = [f"Confusion matrix: {describe(record)}, {title} {number(value)}"]
    if asked := _not_in_the_table(record):
        parts.append(table(asked))
    if size <= MAX_CLASSES_IN_FULL:
        classes, marks = _classes(record, np.arange(size))
        parts += [_decisions(record) if record.multilabel else _matrix(record), classes]
    else:
        classes, marks = _classes(record, record.worst_classes(_SHOWN_OF_MANY))
        parts.append(f"Worst {'labels' if record.multilabel else 'classes'} by F1\n{classes}")
        if top := record.confusions(_SHOWN_OF_MANY):
            rows = [(c.actual, c.predicted, amount(c.count), f"{c.rate:.1%}") for c in top]
            parts.append("Top confusions\n" + table([("actual", "predicted", "count", "of actual"), *rows], left=2))
    if errors := record.entity_errors():
        parts.append(table([("error", "count"), *((kind, amount(count)) for kind, count in errors.items())]))
    if notes := [*marks, *map(printable, record.notes())]:
        parts.append("\n".join(notes))
    return "\n\n".join(parts)


def _not_in_the_table(record: Record) -> list[tuple[str, str]]:
    """All the scores that were asked for, if the rest of the text would lack any under its own name."""
    asked, columns = asked_values(record), summary.columns(record)
    shown = all(
        key == "accuracy" == name.text
        or (key in columns and not name.row.needs and name.average in summary.averages(record))
        for key, (name, _) in asked.items()
    )
    return [] if shown else [(key, number(value)) for key, (_, value) in asked.items()]


def _matrix(record: Record) -> str:
    names = record.all_names()
    counts = [[amount(value) for value in row] for row in record.block(np.arange(len(names))).tolist()]

    def draw(heads: Sequence[str], labels: Sequence[str]) -> str:
        rows = [[label, *row] for label, row in zip(labels, counts, strict=True)]
        return table([["actual \\ predicted", *heads], *rows])

    named = draw(names, names)
    if record.names is None or width(named.partition("\n")[0]) <= _LINE:
        return named
    numbers = [str(index) for index in range(len(names))]
    return draw(numbers, [f"{number:>2} {name}" for number, name in zip(numbers, names, strict=True)])


def _decisions(record: Record) -> str:
    block = record.block(np.arange(record.layout.size)).tolist()
    rows = [[name, *map(amount, row)] for name, row in zip(record.all_names(), block, strict=True)]
    return table([["label", "TN", "FP", "FN", "TP"], *rows])


def _classes(record: Record, shown: np.ndarray) -> tuple[str, list[str]]:
    """The per-class table, and a line for each mark that it uses."""
    scorer, columns = record.scorer, summary.columns(record)
    shown = shown[shown != record.policy.ignored] if record.has_none_class else shown
    values = np.stack([record.score(name, None)[shown] for name in columns], 1)
    undefined = np.stack([record.undefined(name)[shown] for name in columns], 1)
    whole = float if record.weighted else int

    # A space keeps the digits in line with those that a star follows.
    rows = [["label" if record.multilabel else "class", *(f"{name} " for name in columns), "support"]]
    for index, scores, stars in zip(shown.tolist(), values, undefined, strict=True):
        cells = [number(value) + ("*" if star else " ") for value, star in zip(scores, stars, strict=True)]
        rows.append([record.name(index), *cells, amount(whole(scorer.classes.support[index]))])
    if record.layout.kind != "binary":
        support = amount(whole(scorer.classes.support[scorer.averaged].sum()))
        rows.append([""] * len(rows[0]))
        for average in summary.averages(record):
            rows.append([f"{average} avg", *(f"{number(float(record.score(n, average)))} " for n in columns), support])

    marks = []
    if undefined.any():
        marks.append(f"* 0/0, scored as zero_division={record.policy.zero_division:g}.")
    if not scorer.seen[shown].all():
        marks.append("- Not seen or ignored, and left out of the averages.")
    return table(rows), marks


def render_changes(changes: Changes) -> str:
    def moved(before: float, after: float, change: float) -> list[str]:
        return [number(before), number(after), number(change, signed=True)]

    columns = ["before", "after", "change"]
    scores = {name: each for name, each in changes.scores.items() if name not in ("kappa_linear", "kappa_quadratic")}
    parts = [table([["score", *columns], *([name, *moved(*each)] for name, each in scores.items())])]
    if test := changes.test:
        parts.append(
            f"Paired test of {printable(changes.tested)} ({test.method}): {number(test.difference, True)}, 95% "
            f"interval {number(test.low, True)} to {number(test.high, True)}, p = {test.p_value:.2g}; "
            f"{len(test.fixed):,} fixed and {len(test.broken):,} broken."
        )
    for title, classes in (("F1 gained most", changes.gained), ("F1 lost most", changes.lost)):
        if classes:
            parts.append(f"{title}\n" + table([["class", *columns], *([c.name, *moved(*c[1:])] for c in classes)]))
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
            parts.append(f"{title}\n" + table([["actual", "predicted", *columns], *rows], left=2))
    notes = [
        f"Only {when}: {', '.join(map(printable, names[:20]))}{', ...' if len(names) > 20 else '.'}"
        for when, names in (("before", changes.only_before), ("after", changes.only_after))
        if names
    ]
    return "\n\n".join([*parts, "\n".join(notes + changes.notes)]).rstrip()
