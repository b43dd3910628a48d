"""From what a metric has counted to its scores, by the cheapest way that those scores allow."""

from typing import Any, NamedTuple

import numpy as np

from torch_confmat._common import devices
from torch_confmat._common.layout import faults_by_name
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import ClassSums, State
from torch_confmat._result.outside_counts import check_values
from torch_confmat._scores import areas_on_device
from torch_confmat._scores.notes import checked_values
from torch_confmat._scores.of_sums import ScoresOfSums
from torch_confmat._scores.record import Record
from torch_confmat._scores.shares import Shares
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import Rows
from torch_confmat._tallies.snapshot import Snapshot


class Total(NamedTuple):
    """What was counted, on the host: a whole record, or only the class sums where the scores need no more."""

    record: Record | None
    sums: np.ndarray | None
    areas: dict[Any, np.ndarray]  # that a device has worked out, beside the sums
    invalid: dict[str, int]
    is_empty: bool


def total_of(state: State, settings: Settings, whole: bool) -> Total:
    """Copies from the device what the scores need, or with `whole` everything."""
    if not (whole or settings.scores_need_cells):
        return total_of_sums(state.class_sums(), settings, {})
    if not whole and "more" not in settings.scores_read and _sorts_on_device(state, settings):
        areas = _areas(state.scores_on_device(), settings)
        if areas:
            return total_of_sums(state.class_sums(), settings, areas)
    return total_of_snapshot(state.snapshot(), state, settings)


def total_of_sums(counted: ClassSums, settings: Settings, areas: dict[Any, np.ndarray]) -> Total:
    if settings.weighted:
        check_values(counted.sums[::2])
    invalid = faults_by_name(counted.faults) if counted.faults.any() else {}
    return Total(None, counted.sums, areas, invalid, not counted.sums.any())


def total_of_snapshot(snapshot: Snapshot, state: State, settings: Settings) -> Total:
    """`state` is this rank's, whose device may sort the scores."""
    record = settings.empty.holding(snapshot)
    if settings.weighted:
        check_values(record.counts.values)
    if _sorts_on_device(state, settings) and record.part(Curves).exact:
        rows = record.part(Curves).rows()
        rows.columns = {name: devices.send(column, state.device) for name, column in rows.columns.items()}
        record.memo.update(_areas(rows, settings))
    return Total(_noting_lost_mistakes(record, settings.keep_mistakes), None, {}, record.invalid, record.total == 0)


def scores_of(total: Total, settings: Settings) -> dict[str, Any]:
    if total.record is None:
        return settings.scores_of_sums.of_sums(total.sums, total.areas)
    return checked_values(total.record, settings.names)


def scores_of_batch(state: State, rows: Rows | None) -> dict[str, Any]:
    """For accuracy and the ratios of a class's counts, this does not wait for the device."""
    settings = state.settings
    if rows is None or not settings.scores_stay_on_device:
        return checked_values(settings.empty.holding(state.snapshot_of(rows)), settings.names)
    return of_one_batch(settings.scores_of_sums, state, rows)


def of_one_batch(scores: ScoresOfSums | Shares, state: State, rows: Rows) -> dict[str, Any]:
    """From the batch's own table where that is quicker, and else from its class sums."""
    if scores.take_tables and (table := state.table_of(rows)) is not None:
        return scores.of_table(table)
    return scores.of_sums(state.sums_of(rows))


def _sorts_on_device(state: State, settings: Settings) -> bool:
    return "areas" in settings.scores_read and not state.on_host and not devices.is_mps(state.device)


def _areas(rows: Rows | None, settings: Settings) -> dict[Any, np.ndarray]:
    return areas_on_device.memo(rows, settings.names.values(), settings.layout.kind, settings.policy)


def _noting_lost_mistakes(record: Record, wanted: int) -> Record:
    """Adds a note if counts that were loaded or merged came with fewer kept mistakes, or with none."""
    if wanted and Mistakes not in record.parts:
        return record.lacking([Mistakes], "some counts came from a metric that kept none")
    if wanted and (limit := record.part(Mistakes).limit) < wanted:
        return record.remarking(f"Some counts came from a metric with keep_mistakes={limit}, so no more are kept.")
    return record
