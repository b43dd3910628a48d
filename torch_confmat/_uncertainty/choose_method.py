"""Which method an interval or a paired test takes. This is the only place that chooses."""

from typing import Literal

import numpy as np

from torch_confmat._scores.group_scores import ByGroup, clustering
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record
from torch_confmat._scores.reweighting import Units
from torch_confmat._scores.score_rows import ClassRatio, Proportion
from torch_confmat._tallies.row_facts import NotKept

# The first five are closed forms. The others name the units that are resampled.
IntervalMethod = Literal["wilson", "wilson of accuracy", "log", "influence", "delta", "cells", "rows", "groups"]
TestMethod = Literal["mcnemar", "delong", "permutation", "bootstrap"]


def check_level(level: float) -> None:
    if not 0.5 <= level <= 0.999:
        raise ValueError(f"level must be from 0.5 to 0.999, such as 0.95, but is {level!r}.")


def grouping_of(name: Name, cluster: str | None) -> str | None:
    """The groups that are the units, if rows are not."""
    if name.grouping and cluster not in (None, name.grouping):
        raise ValueError(f"{name.text} goes by the groups of {name.grouping!r}. Leave cluster out.")
    return name.grouping or cluster


def units_of(record: Record, grouping: str | None) -> Units:
    return Units.rows(record) if grouping is None else ByGroup.of(record, grouping)


def cluster_for(record: Record, name: Name, cluster: str | None) -> str | None:
    """The groups to resample for an interval. Pixels, tokens and entities are never taken as independent."""
    if (grouping := grouping_of(name, cluster)) or not record.dependent:
        return grouping
    if not record.groupings:
        how = record.asked.how_to_keep("group_by='sample'")
        raise NotKept(
            "The pixels, tokens or entities of one row depend on each other, so an interval has to resample whole "
            f"rows. {how} A grouping by patient or document serves too. A single group has no interval."
        )
    return clustering([record]) or max(record.groupings, key=lambda each: ByGroup.of(record, each).count)


def needs_rows(record: Record, name: Name) -> str | None:
    """Why the counts alone cannot support an interval, if they cannot."""
    if record.weighted:
        return "Weighted counts cannot support an interval: they no longer say how many samples there were."
    if name.row.needs and name.row.interval == "resampled":
        return f"An interval of {name.base} resamples the rows, which the counts do not hold."
    if record.layout.matrices > 1 and not name.row.needs and not name.per_class("multilabel"):
        return "An interval across labels depends on how they go together in a sample, which the counts do not hold."
    return None


def for_interval(record: Record, name: Name, cluster: str | None) -> IntervalMethod:
    row, average, policy = name.row, name.average, record.policy
    if grouping_of(name, cluster):
        return "groups"
    if record.samples is not None and len(record.samples.repeated):  # rows that share an id are one unit
        return "rows"
    if reason := needs_rows(record, name):
        if record.samples is not None:
            return "rows"
        each = "" if record.weighted or row.needs else " Each label's own interval needs only average=None."
        how = record.asked.how_to_keep("keep_samples=True", with_ids=True)
        raise NotKept(f"{reason} {how} Or count with group_by and pass cluster=.{each}")
    if row.interval == "influence":
        return "influence"
    if isinstance(row, Proportion):
        return "wilson"
    if average in row.accuracy_when and not (policy.excluded or record.multilabel) and policy.ignored is None:
        return "wilson of accuracy"
    if isinstance(row, ClassRatio) and row.interval != "resampled":
        one_class = average is None or np.count_nonzero(record.scorer.averaged) == 1
        if one_class or (average == "micro" and row.pooled_trials):
            return "log" if row.interval == "log" else "wilson"
        if (row.interval, average) == ("f1", "macro"):
            return "delta"
    return "cells"


def for_test(after: Record, before: Record, name: Name, cluster: str | None) -> TestMethod:
    plain_rows = cluster is None and not (after.weighted or before.weighted)
    if plain_rows and isinstance(name.row, Proportion) and not (after.multilabel and name.base == "accuracy"):
        return "mcnemar"
    if plain_rows and name.base == "auroc" and after.layout.kind == "binary":
        return "delong"
    # Two models' scores are on scales of their own, so they cannot be swapped as their answers can.
    return "bootstrap" if name.row.needs and name.grouping is None else "permutation"
