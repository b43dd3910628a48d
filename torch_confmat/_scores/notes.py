"""What to bear in mind when reading a result's scores."""

import warnings
from collections.abc import Mapping

import numpy as np

from torch_confmat._count import fault_messages
from torch_confmat._inputs.class_names import listing
from torch_confmat._inputs.ids import SAMPLE
from torch_confmat._scores.group_scores import over_folds, value, value_or_nan
from torch_confmat._scores.operating_points import unmet
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.ranking import LOOSE_BOUND
from torch_confmat._scores.record import Record
from torch_confmat._scores.score_rows import Ranking
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import NotKept


def notes_on(record: Record) -> list[str]:
    notes, policy = list[str | None](), record.policy
    if record.invalid:
        notes.append(f"Left out as invalid: {fault_messages.summarize(record.invalid)}.")
    if policy.entities:
        notes.append("(none) stands for no entity with the same boundaries, and is in no average.")
    elif record.has_none_class:
        notes.append("(none) holds the answers that are no class. Each is a miss, and (none) is in no average.")
    elif policy.ignored is not None:
        notes.append(f"Ignored as a target: {record.name(policy.ignored)}.")
    if record.layout.kind == "binary":
        notes.append(f"Precision, recall and F1 are those of the positive class, {record.name(1)}.")
    elif policy.excluded:
        notes.append(f"Counted, but left out of the averages: {', '.join(map(record.name, policy.excluded))}.")
    if record.multilabel:
        notes.append("Accuracy is the share of right decisions, over all labels.")
    notes.append(repeated_ids(record))
    if Curves in record.parts:
        ranked = [name for name in record.asked_names().values() if name.row.needs is Curves]
        for name in ranked or [record.parse("auroc")]:
            notes += [loose_bound(record, name), _unmet_floor(record, name), _pooled_over_folds(record, name)]
    return [*filter(None, notes), *(remark.text for remark in record.remarks)]


def repeated_ids(record: Record) -> str | None:
    if record.samples is not None and len(repeated := record.samples.repeated):
        return (
            f"Repeated ids: {len(repeated):,}, such as {repeated[:1].tolist()[0]!r}. Each repeat is counted, and "
            "an interval takes the rows of one id together."
        )
    if SAMPLE in record.groupings and (repeats := record.part(Groupings).by_name[SAMPLE].repeats):
        return (
            f"Repeated ids: {repeats:,}. With group_by='sample', each row needs an id of its own, across ranks "
            "too, so there are no scores by sample."
        )
    return None


def loose_bound(record: Record, name: Name) -> str | None:
    """What to say of a score that buckets leave too uncertain."""
    if not isinstance(name.row, Ranking) or name.grouping or record.part(Curves).exact:
        return None
    bound = name.row.value_and_bound(record.scorer, name.average)[1].max()
    if bound <= LOOSE_BOUND:
        return None
    return f"There were too many scores to keep, so they are in buckets: {name.text} may be off by up to {bound:.2g}."


def _unmet_floor(record: Record, name: Name) -> str | None:
    if name.grouping or not (classes := unmet(name.row, record.scorer, name.average)):
        return None
    named = [record.name(index) for index in classes if index is not None]
    whose = f" for {listing(named)}" if named else ""
    return f"No threshold meets the floor of {name.base}{whose}, so that score has its worst value."


def _pooled_over_folds(record: Record, name: Name) -> str | None:
    if not (mean := over_folds(record, name)):
        return None
    pooled = f"{name.text} is {value(record, name):.4f} with the scores of all folds pooled"
    try:
        return f"{pooled}, and {value(record, mean):.4f} as the mean over the folds ({mean.text})."
    except NotKept:
        return f"{pooled}. That is not the mean over the folds, which needs keep_samples=True."


def warn_if_approximate(record: Record, name: Name) -> None:
    if name.row.needs and (bound := loose_bound(record, name)):
        warnings.warn(bound, stacklevel=3)


def checked_values(record: Record, names: Mapping[str, Name]) -> dict[str, np.ndarray]:
    """Scores a record for a run: a `Score` that fails is NaN, and a loose error bound is warned of."""
    values = {key: value_or_nan(record, name) for key, name in names.items()}
    for name in names.values():
        warn_if_approximate(record, name)
    return values
