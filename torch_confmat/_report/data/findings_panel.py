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
from torch_confmat._tallies.span_errors import SpanErrors

Line = dict[str, Any]
_LEAST_LOWERING = 0.005  # of the macro F1


def data(record: Record) -> dict[str, Any]:
    lines: list[Line] = []
    if record.total:
        kinds = _class, _never_a_target, _confusion, _groups, _threshold, _confidence
        lines = [line for kind in kinds for line in kind(record)]
    if not record.wide_rows or clustering([record]):
        return {"lines": lines, "doubt": None}
    if record.groupings:
        why = "There are too few groups to hold them against chance."
    else:
        how = record.asked.how_to_keep("group_by='sample'")
        why = record.why_left_out(Groupings) or f"Holding them against chance takes each row's own counts. {how}"
    return {"lines": lines, "doubt": f"These take each pixel or token as independent. {why}"}


def _line(lead: str, detail: str, view: dict[str, Any], panel: str | None = None) -> Line:
    return {"lead": lead, "detail": detail, "view": view, "panel": panel}


def _name(record: Record, index: int) -> str:
    return f"“{record.name(index)}”"


def _class(record: Record) -> Iterator[Line]:
    if (index := findings.weak_class(record)) is None:
        return
    noun = "label" if record.multilabel else "type" if record.policy.entities else "class"
    score = findings.score_of_classes(record)
    values, others = record.score(score, None), findings.occurring(record)
    others[index] = False
    is_worst = not ((values < values[index]).any() or (values[others] == values[index]).any())
    lead = f"The worst {noun} is {_name(record, index)}." if is_worst else f"The {noun} {_name(record, index)} is weak."
    rest = "the rest" if others.sum() == (~np.isnan(values)).sum() - 1 else "the others that occur and are averaged"
    detail = f"Its {score} is {number(values[index])}, against {number(values[others].mean())} for {rest}."
    yield _line(lead, detail, {"class": record.name(index)})


def _never_a_target(record: Record) -> Iterator[Line]:
    """Such a class scores 0 however good the model is at the others, and so lowers a macro average."""
    asked = record.asked_names().values()
    if record.layout.kind == "binary" or not any(
        name.average == "macro" and name.row.by_class(record.layout.kind) for name in asked
    ):
        return
    values, occur = record.score("f1", None), findings.occurring(record)
    absent = np.flatnonzero(record.scorer.averaged & ~occur & (values == 0))
    macro = float(record.score("f1", "macro"))
    if not len(absent) or not occur.any() or values[occur].mean() - macro < _LEAST_LOWERING:
        return
    nouns = "labels" if record.multilabel else "types" if record.policy.entities else "classes"
    subject = f"{_name(record, absent[0])} is" if len(absent) == 1 else f"{len(absent):,} {nouns} are"
    detail = f"The macro f1 is {number(macro)}, and {number(values[occur].mean())} over the {nouns} that occur."
    lead = f"The macro scores are lower because {subject} never a target here."
    yield _line(lead, detail, {"class": record.name(absent[0])})


def _kinds_of_entity_error(record: Record, index: int, alone: str, count: float) -> str:
    """Names only those that occur. `count` entities of this type have no match with the same boundaries."""
    both = f"is {alone} or has a wrong boundary"
    by_class = record.part(SpanErrors).by_class if SpanErrors in record.parts else None
    if by_class is None or by_class[-1].any():  # the last row holds errors whose type was not recorded
        return both
    unmatched = by_class[index, 1 if alone == "missed" else 2]
    return f"is {alone}" if np.isclose(unmatched, count) else both if unmatched else "has a wrong boundary"


def _confusion(record: Record) -> Iterator[Line]:
    if (place := findings.large_confusion(record)) is None:
        return
    counts = record.counts
    actual, predicted, count = int(counts.actual[place]), int(counts.predicted[place]), counts.values[place].item()
    view = {"actual": record.name(actual), "predicted": record.name(predicted)}
    ties = int((counts.errors == count).sum())
    opening = "The commonest error is" if ties == 1 else f"One of the {ties:,} commonest errors is"
    if record.multilabel:
        label = int(counts.label[place])
        view = {"actual": record.name(label), "predicted": "false negatives" if actual else "false positives"}
        lead = f"{opening} a false {'negative' if actual else 'positive'} of {_name(record, label)}."
    elif record.policy.entities and record.policy.ignored in (actual, predicted):
        index, alone = (actual, "missed") if predicted == record.policy.ignored else (predicted, "spurious")
        lead = f"{opening} a {_name(record, index)} that {_kinds_of_entity_error(record, index, alone, count)}."
    else:
        opening = "The largest confusion is" if ties == 1 else f"One of the {ties:,} largest confusions is"
        lead = f"{opening} {_name(record, actual)} taken for {_name(record, predicted)}."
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
            is_pooled = name.text == "accuracy" and not record.wide_rows  # then this mean is the others' own score
            rest = np.average(others[held], weights=np.delete(groups.sizes, place)[held] + 1e-9 if is_pooled else None)
            if (values[place] < rest) == name.higher_is_better:
                whose = "for the rest" if is_pooled else "on average for the others"
                detail = f"Its {name.text} is {number(values[place])}, against {number(rest)} {whose}."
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
        shown = (
            f"{found.threshold:.15g}"
            if record.asked.raw_scores and record.part(Curves).exact
            else f"{found.threshold:.6g}"
        )
        yield _line(f"A threshold of {shown}{whose} would do better.", detail, view, "threshold")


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
