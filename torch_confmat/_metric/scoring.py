"""From what a metric has counted to its scores, by the cheapest way that those scores allow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from torch_confmat._common.devices import send
from torch_confmat._common.layout import faults_by_name
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.state import State
from torch_confmat._metric.sync import Ranks
from torch_confmat._result.outside_counts import check_values
from torch_confmat._scores import areas_on_device
from torch_confmat._scores.notes import checked_values
from torch_confmat._scores.record import Record
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import Rows

# Raises or warns, given how many invalid values of each kind were left out.
Object = Callable[[dict[str, int]], None]


def of_batch(state: State, rows: Rows | None, ranks: Ranks | None) -> dict[str, Any]:
    """For accuracy and the ratios of a class's counts, this does not wait for the device."""
    settings = state.settings
    if ranks is None and rows is not None and settings.scores_read == {"class sums on any device"}:
        return settings.scores_of_sums.of_batch(state.sums_of(rows))
    return checked_values(record_of_batch(state, rows, ranks), settings.names)


def record_of_batch(state: State, rows: Rows | None, ranks: Ranks | None) -> Record:
    snapshot = state.snapshot_of(rows)
    return state.settings.empty.holding(snapshot if ranks is None else ranks.total_of(snapshot))


def of_reading(reading: Reading, object_to: Object) -> tuple[dict[str, Any], float]:
    """The scores, and how much was counted."""
    state, settings = reading.state, reading.state.settings
    read, areas = settings.scores_read, {}
    if _sorts_on_device(state) and "more" not in read and reading.ranks is None:
        areas = _areas(state, state.scores_on_device())
    if "more" in read or ("areas" in read and not areas):
        record = record_of(reading, object_to)
        return checked_values(record, settings.names), record.total
    sums = class_sums_of(reading, object_to)
    return settings.scores_of_sums(sums, areas), sums[::2].sum()


def class_sums_of(reading: Reading, object_to: Object) -> np.ndarray:
    totals = reading.totals()
    if reading.state.settings.weighted:
        check_values(totals.sums[::2])
    object_to(faults_by_name(totals.faults) if totals.faults.any() else {})
    return totals.sums


def record_of(reading: Reading, object_to: Object) -> Record:
    state, settings = reading.state, reading.state.settings
    record = settings.empty.holding(reading.snapshot())
    if settings.weighted:
        check_values(record.counts.values)
    object_to(record.invalid)
    if _sorts_on_device(state) and record.part(Curves).exact:
        rows = record.part(Curves).rows()
        rows.columns = {name: send(column, state.device) for name, column in rows.columns.items()}
        record.memo.update(_areas(state, rows))
    return _noting_lost_mistakes(record, settings.keep_mistakes)


def _sorts_on_device(state: State) -> bool:
    return "areas" in state.settings.scores_read and not state.on_host and state.device.type != "mps"


def _areas(state: State, rows: Rows | None) -> dict[Any, np.ndarray]:
    settings = state.settings
    return areas_on_device.memo(rows, settings.names.values(), settings.layout.kind, settings.policy)


def _noting_lost_mistakes(record: Record, wanted: int) -> Record:
    """Adds a note if counts that were loaded or merged came with fewer kept mistakes, or with none."""
    if wanted and Mistakes not in record.parts:
        return record.lacking([Mistakes], "some counts came from a metric that kept none")
    if wanted and (limit := record.part(Mistakes).limit) < wanted:
        return record.remarking(f"Some counts came from a metric with keep_mistakes={limit}, so no more are kept.")
    return record
