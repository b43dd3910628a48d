"""The `ConfusionMatrix` of fused members, which has their scores under their keys."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from torch_confmat._fuse.member_values import share_of
from torch_confmat._fuse.translation import AREAS, SHARES, Counting, MemberScore
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._scores.averaging import Policy, Scorer
from torch_confmat._scores.custom import OwnRow
from torch_confmat._scores.record import Asked, Record
from torch_confmat._scores.score_rows import ClassRatio
from torch_confmat._tallies.top_k import TopKByClass

_NOTHING_COUNTED = (
    "Nothing has been counted, so the result is empty. Call result() after update and before reset. Lightning resets "
    "what it has logged when the epoch ends."
)


class Readable(Protocol):
    """A fused member."""

    _counting: Counting
    _score: MemberScore

    def _record(self) -> Record: ...

    def compute(self) -> Tensor: ...


def of_members(members: Mapping[str, Readable], key: str | None) -> ConfusionMatrix:
    """The counts of the member with this key, or those that all have. Each member whose counts they are adds its score.

    Which members are read depends only on their settings, so all ranks sync alike.
    """
    with_matrix = {name: each for name, each in members.items() if not each._counting.by_whole_rows}
    known = ", ".join(map(repr, with_matrix))
    if not with_matrix:
        raise ValueError(
            "No fused member has a confusion matrix. Add one that has, such as an accuracy or an F1 score."
        )
    if key is not None and key not in with_matrix:
        raise ValueError(f"{key!r} is no member with a confusion matrix. Those that have one: {known}.")
    name_one = f"The members do not share one count. Name one, as in result(key), from: {known}."
    counting = with_matrix[key or next(iter(with_matrix))]._counting
    alike = {name: each for name, each in with_matrix.items() if each._counting == counting}
    if key is None and len(alike) < len(with_matrix):
        raise ValueError(name_one)

    records = {name: each._record() for name, each in alike.items()}
    chosen = (
        records[key] if key else next((each for each in records.values() if each.total), records[next(iter(alike))])
    )
    same = {name: each for name, each in records.items() if each.counts.same_as(chosen.counts)}
    if key is None and any(each.total for name, each in records.items() if name not in same):
        raise ValueError(name_one)
    if not chosen.total:
        warnings.warn(_NOTHING_COUNTED, stacklevel=4)

    record = _with_scores(replace(chosen, parts=_parts_of(same.values())), {name: alike[name]._score for name in same})
    whole_rows = counting._replace(by_whole_rows=True)
    exact_matches = {name: each for name, each in members.items() if each._counting == whole_rows}
    return ConfusionMatrix._of(_with_values(record, exact_matches) if chosen.total else record)


def _parts_of(records: Any) -> dict[Any, Any]:
    """Every tally that any has, and of the top-k counts the longest."""
    parts = {kind: part for record in records for kind, part in record.parts.items()}
    if TopKByClass in parts:
        ranks = (record.parts[TopKByClass] for record in records if TopKByClass in record.parts)
        parts[TopKByClass] = max(ranks, key=lambda part: len(part.sums))
    return parts


@dataclass(frozen=True)
class _MemberRow(OwnRow):
    """A member's score that no name of ours gives. Its `function` takes a `Scorer`."""

    def value(self, scorer: Scorer, average: str | None) -> np.ndarray:
        function: Any = self.function
        return function(scorer)


def _with_scores(record: Record, scores: Mapping[str, MemberScore]) -> Record:
    """A result has one `zero_division` and one `beta`: those of the first member that sets each."""
    scores = {key: each for key, each in scores.items() if each.name != "matrix"}
    zero_division = next((each.zero_division for each in scores.values() if each.zero_division), 0.0)
    beta = next((each.beta for each in scores.values() if each.beta != 1), 1.0)
    record = replace(record, policy=replace(record.policy, zero_division=zero_division, beta=beta))
    names, own = {}, {}
    for key, score in scores.items():
        if (name := _our_name(score, record.layout.kind, record.policy)) is not None:
            names[key] = name
        elif score.average is not None:
            text = names[key] = f"{key} as in torchmetrics"
            own[text] = _own_row(text, score, record)
    asked = Asked(tuple(names.items()), own=tuple(own.items())) if names else Asked()
    return replace(record, asked=asked._replace(made_by="fuse"))


def _our_name(score: MemberScore, kind: str, policy: Policy) -> str | None:
    """The name under which a result with this policy gives the member's value. None if there is none."""
    name, average = score.name, score.average
    suffix = "" if kind == "binary" else "_per_class" if average is None else f"_{average}"
    if score.top_k > 1:
        return f"top{score.top_k}_recall{suffix}"
    if name not in SHARES:
        pooled = name == "mcc" and kind == "multilabel"
        return name + (suffix if name in AREAS else "_micro" * pooled)
    if name == "accuracy" and average == "micro":
        return name
    # In torchmetrics, a micro average also pools the classes that are ignored or were not seen.
    pools_more = policy.ignored is not None or (kind == "multiclass" and name in ("specificity", "npv"))
    if name == "hamming" or (name == "accuracy" and kind != "multiclass"):
        return None
    if (average == "micro" and pools_more and name != "iou") or score.zero_division != policy.zero_division:
        return None
    if name == "fbeta":
        return "f1" + suffix if score.beta == 1 else name + suffix if score.beta == policy.beta else None
    return ("recall" if name == "accuracy" else name) + suffix


def _own_row(text: str, score: MemberScore, record: Record) -> OwnRow:
    share = share_of(score, record.layout, record.policy.ignored)

    def value(scorer: Any) -> np.ndarray:
        return ClassRatio(share.ratio).value(Scorer(scorer.counts, share.policy), share.average)

    return _MemberRow(text, value, low=0.0, high=1.0, higher_is_better=score.name != "hamming")


def _with_values(record: Record, members: Mapping[str, Readable]) -> Record:
    """Adds scores that do not follow from the matrix, and so hold only for these very counts."""
    asked = record.asked
    for key, member in members.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a member that is empty
            value = member.compute().item() if member._record().total else math.nan
        text = f"{key} as in torchmetrics"
        own = (text, OwnRow(text, None, value, record.counts))
        asked = asked._replace(scores=(*asked.scores, (key, text)), own=(*asked.own, own))
    return replace(record, asked=asked)
