"""Results and comparisons as tables and paragraphs."""

import math
from collections.abc import Sequence

import numpy as np

from torch_confmat._display import summary
from torch_confmat._display.table_formats import Block, Table, as_text, width
from torch_confmat._scores.changes import Changes, ConfusionChange
from torch_confmat._scores.group_scores import asked_values
from torch_confmat._scores.notes import notes_on
from torch_confmat._scores.record import Record, describe_threshold

MAX_CLASSES_IN_FULL = 20
_SHOWN_OF_MANY = 10
_LINE = 120


def amount(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}" if value >= 100 else f"{value:.4g}"


def number(value: float, signed: bool = False) -> str:
    if math.isnan(value):
        return "-"
    if not signed and round(value, 4) in (0, 1) and 1e-12 < value < 1 - 1e-12:  # rounding must not make it perfect
        return "<0.0001" if value < 0.5 else ">0.9999"
    return f"{round(value, 4) + 0:{'+' if signed else ''}{'.4f' if abs(value) < 1e9 else '.4g'}}"


def counted(count: float, things: str) -> str:
    one = {"classes": "class", "entities": "entity"}.get(things, things[:-1])
    return f"{amount(count)} {one if count == 1 else things}"


def unit(record: Record) -> str:
    if record.policy.entities:
        return "entities"
    return "decisions" if record.multilabel else "positions" if record.wide_rows else "samples"


def describe(record: Record, with_threshold: bool = True) -> str:
    classes, total = record.layout.size - record.has_none_class, record.total
    size = counted(classes, "labels" if record.multilabel else "classes")
    if record.policy.entities:
        size = counted(classes, "types")
        total = type(total)(np.delete(record.counts.sums.support, record.policy.ignored or 0).sum())
    found = f"{size}, total weight {amount(total)}" if record.weighted else f"{size}, {counted(total, unit(record))}"
    return f"{found}, {describe_threshold(record.threshold)}" if record.threshold and with_threshold else found


def headline(record: Record) -> tuple[str, float]:
    if record.policy.entities:
        return "F1", float(record.score("f1", "micro"))
    return "accuracy", float(record.score("accuracy", None))


def blocks(record: Record) -> list[Block]:
    size = record.layout.size
    if record.total == 0:
        return [[f"Confusion matrix: {describe(record)}. Nothing has been counted.", *notes_on(record)]]
    title, value = headline(record)
    parts: list[Block] = [[f"Confusion matrix: {describe(record)}, {title} {number(value)}"]]
    if asked := _not_in_the_table(record):
        parts.append(Table([("score", "value"), *asked], plain_head=False))
    if size <= MAX_CLASSES_IN_FULL:
        classes, marks = _classes(record, np.arange(size))
        parts += [_decisions(record) if record.multilabel else _matrix(record), classes]
    else:
        classes, marks = _classes(record, record.worst_classes(_SHOWN_OF_MANY))
        parts.append(classes._replace(title=f"Worst {'labels' if record.multilabel else 'classes'} by F1"))
        if top := record.confusions(_SHOWN_OF_MANY):
            rows = [(c.actual, c.predicted, amount(c.count), f"{c.rate:.1%}") for c in top]
            parts.append(Table([("actual", "predicted", "count", "of actual"), *rows], 2, "Top confusions"))
    if errors := record.entity_errors():
        parts.append(Table([("error", "count"), *((kind, amount(count)) for kind, count in errors.items())]))
    return [*parts, marks + notes_on(record)]


def _not_in_the_table(record: Record) -> list[tuple[str, str]]:
    """All the scores that were asked for, if the rest of the text would lack any under its own name."""
    asked, columns = asked_values(record), summary.columns(record)
    shown = all(
        key == "accuracy" == name.text
        or (key in columns and not name.row.needs and name.average in summary.averages(record))
        for key, (name, _) in asked.items()
    )
    return [] if shown else [(key, number(value)) for key, (_, value) in asked.items()]


def _matrix(record: Record) -> Table:
    names = record.all_names()
    counts = [[amount(value) for value in row] for row in record.block(np.arange(len(names))).tolist()]

    def draw(heads: Sequence[str], labels: Sequence[str]) -> Table:
        rows = [[label, *row] for label, row in zip(labels, counts, strict=True)]
        return Table([["actual \\ predicted", *heads], *rows])

    named = draw(names, names)
    if record.names is None or width(as_text([named]).partition("\n")[0]) <= _LINE:
        return named
    numbers = [str(index) for index in range(len(names))]
    return draw(numbers, [f"{number:>2} {name}" for number, name in zip(numbers, names, strict=True)])


def _decisions(record: Record) -> Table:
    block = record.block(np.arange(record.layout.size)).tolist()
    rows = [[name, *map(amount, row)] for name, row in zip(record.all_names(), block, strict=True)]
    return Table([["label", "TN", "FP", "FN", "TP"], *rows])


def _classes(record: Record, shown: np.ndarray) -> tuple[Table, list[str]]:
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
    return Table(rows), marks


def render_changes(changes: Changes) -> str:
    def moved(before: float, after: float, change: float) -> list[str]:
        return [number(before), number(after), number(change, signed=True)]

    columns = ["before", "after", "change"]
    scores = changes.scores
    parts: list[Block] = [Table([["score", *columns], *([name, *moved(*each)] for name, each in scores.items())])]
    if test := changes.test:
        outcome = (
            f"Paired test of {changes.tested} ({test.method}): {number(test.difference, True)}, 95% "
            f"interval {number(test.low, True)} to {number(test.high, True)}, p = {test.p_value:.2g}; "
            f"{len(test.fixed):,} fixed and {len(test.broken):,} broken."
        )
        parts.append([outcome])
    for title, classes in (("F1 gained most", changes.gained), ("F1 lost most", changes.lost)):
        if classes:
            parts.append(Table([["class", *columns], *([c.name, *moved(*c[1:])] for c in classes)], 1, title))
    for title, cells in (("Confusions that grew", changes.grew), ("Confusions that shrank", changes.shrank)):
        if cells:
            parts.append(_changed_confusions(title, cells))
    return as_text([*parts, classes_of_one_side(changes) + changes.notes])


def _changed_confusions(title: str, cells: list[ConfusionChange]) -> Table:
    is_scaled = any(each.is_scaled for each in cells)
    rows = [["actual", "predicted", "before", *(["scaled"] if is_scaled else []), "after", "change"]]
    for each in cells:
        scaled = [_signed(each.scaled).removeprefix("+")] if is_scaled else []
        figures = [amount(each.before), *scaled, amount(each.after), _signed(each.change)]
        rows.append([each.actual, each.predicted, *figures])
    return Table(rows, 2, title)


def classes_of_one_side(changes: Changes) -> list[str]:
    return [
        f"Only {when}: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
        for when, names in (("before", changes.only_before), ("after", changes.only_after))
        if names
    ]


def _signed(count: float) -> str:
    return f"{count:+,.4g}" if abs(count) < 1000 else f"{count:+,.0f}"
