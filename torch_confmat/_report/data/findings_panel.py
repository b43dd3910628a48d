"""The lines that a page opens with. Each has a `view` that shows it, and may name a `panel` to go to."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from torch_confmat._display.text import number
from torch_confmat._report import findings
from torch_confmat._scores.group_scores import ByGroup, clustering
from torch_confmat._scores.record import Record
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import NotKept

Line = dict[str, Any]


def data(record: Record) -> dict[str, Any]:
    lines: list[Line] = []
    if record.total:
        lines = [*_class(record), *_confusion(record), *_groups(record), *_threshold(record), *_confidence(record)]
    if not record.wide_rows or clustering([record]):
        return {"lines": lines, "doubt": None}
    if record.groupings:
        why = "There are too few groups to hold them against chance."
    else:
        why = record.why_left_out(Groupings) or "To hold them against chance, count with group_by='sample'."
    return {"lines": lines, "doubt": f"These take each pixel or token as independent. {why}"}


def _line(lead: str, detail: str, view: dict[str, Any], panel: str | None = None) -> Line:
    return {"lead": lead, "detail": detail, "view": view, "panel": panel}


def _name(record: Record, index: int) -> str:
    return f"“{record.name(index)}”"


def _class(record: Record) -> Iterator[Line]:
    if (index := findings.weak_class(record)) is None:
        return
    noun = "label" if record.multilabel else "type" if record.policy.entities else "class"
    score = "recall" if record.layout.size == 2 and not record.multilabel else "f1"
    values = record.score(score, None)
    others = np.nanmean(np.delete(values, index))
    is_worst = score == "recall" or index == record.worst_classes(1)[0]
    lead = f"The worst {noun} is {_name(record, index)}." if is_worst else f"The {noun} {_name(record, index)} is weak."
    detail = f"Its {score} is {number(values[index])}, against {number(others)} for the rest."
    yield _line(lead, detail, {"class": record.name(index)})


def _confusion(record: Record) -> Iterator[Line]:
    if (place := findings.large_confusion(record)) is None:
        return
    counts = record.counts
    actual, predicted, count = int(counts.actual[place]), int(counts.predicted[place]), counts.values[place].item()
    view = {"actual": record.name(actual), "predicted": record.name(predicted)}
    if record.multilabel:
        label = int(counts.label[place])
        view = {"actual": record.name(label), "predicted": "false negatives" if actual else "false positives"}
        lead = f"The commonest error is a false {'negative' if actual else 'positive'} of {_name(record, label)}."
    elif record.policy.entities and predicted == record.policy.ignored:
        lead = f"The commonest error is a {_name(record, actual)} that is missed or has a wrong boundary."
    elif record.policy.entities and actual == record.policy.ignored:
        lead = f"The commonest error is a {_name(record, predicted)} that is spurious or has a wrong boundary."
    else:
        lead = f"The largest confusion is {_name(record, actual)} taken for {_name(record, predicted)}."
    errors = counts.errors.sum().item()
    share = (
        f"{count / errors:.0%} of the errors by weight" if record.weighted else f"{count:,} of the {errors:,} errors"
    )
    yield _line(lead, f"That is {share}.", view)


def _groups(record: Record) -> Iterator[Line]:
    for grouping in record.scored_groupings:
        if found := findings.weak_group(record, grouping):
            (place, name), groups = found, ByGroup.of(record, grouping)
            key, values = str(groups.keys[place]), groups.each(name)
            others, held = np.delete(values, place), ~np.isnan(np.delete(values, place))
            rest = np.average(
                others[held], weights=None if record.wide_rows else np.delete(groups.sizes, place)[held] + 1e-9
            )
            detail = f"Its {name.text} is {number(values[place])}, against {number(rest)} for the rest."
            yield _line(f"It does worse on {grouping} “{key}”.", detail, {"grouping": grouping, "group": key})


def _threshold(record: Record) -> Iterator[Line]:
    if record.layout.kind == "multiclass" or Curves not in record.parts:
        return
    if found := findings.better_threshold(record):
        label, whose = record.name(found.label), f" for {_name(record, found.label)}" * record.multilabel
        view = {"class": label, f"threshold:{label}": found.threshold} if whose else {"threshold": found.threshold}
        detail = (
            f"It takes {found.name.base} from {number(found.before)} to {number(found.after)}. It was chosen on this "
            "data, so check it on other data."
        )
        yield _line(f"A threshold of {found.threshold:.6g}{whose} would do better.", detail, view, "threshold")


def _confidence(record: Record) -> Iterator[Line]:
    with contextlib.suppress(NotKept):
        if (found := findings.confidence(record)).verdict:
            yield _line(*confidence_in_words(record, None, found), {}, "curves")


def confidence_in_words(record: Record, of: int | None, found: findings.Confidence) -> tuple[str, str]:
    """The verdict, and its figures."""
    least, most = (f"{each:.1%}" for each in found.stated)
    stated, came_true = least if least == most else f"{least} to {most}", f"{found.came_true:.1%}"
    if not found.of_yes:
        how = f"{found.verdict}-" if found.verdict else "not clearly over- or under-"
        return f"The model is {how}confident.", f"It is {stated} sure on average, and right {came_true} of the time."
    how = {"over": "too high", "under": "too low", None: "not clearly too high or too low"}[found.verdict]
    if record.multilabel and of is None:
        return f"The labels' probabilities are {how}.", f"Their mean is {stated}, and {came_true} are true."
    name = _name(record, 1 if of is None else of)
    return f"The probabilities of {name} are {how}.", f"Their mean is {stated}, and it is true {came_true} of the time."
