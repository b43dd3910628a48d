"""Ids, groups and weights for Hugging Face's `Trainer`, which passes on none: columns in a data set's order."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from torch_confmat._inputs import dataframes
from torch_confmat._inputs.labels import listed
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._trainers.huggingface.transformers_internals import Loop

_USE = "first give its columns to this function's use(), or give each column as a mapping from the data sets' names."


class Columns:
    """Those of one data set, dealt out batch by batch."""

    def __init__(
        self, metric: BaseConfusionMetrics[Any], ids: Any = None, groups: Any = None, weight: Any = None
    ) -> None:
        takes_ids, takes_groups = metric._settings.takes_ids, metric._settings.takes_groups
        if ids is not None and not takes_ids:
            raise ValueError("`ids` has no use here. Construct the metric with keep_samples=True or keep_mistakes=k.")
        for name, given, wanted in (("weight", weight, metric.weighted), ("groups", groups, takes_groups)):
            if (given is not None) != wanted:
                raise ValueError(
                    f"The Trainer passes on no {name}, so they come as a column: compute_metrics(metric, {name}=...) "
                    f"goes with a metric that has {'weighted=True' if name == 'weight' else 'group_by'}."
                )
        several = dataframes.named_columns(groups)
        columns = {"ids": ids, "weight": weight}
        columns |= {"groups": groups} if several is None else {f"by {name}": several[name] for name in several}
        self._columns = {name: _sliceable(column) for name, column in columns.items() if column is not None}
        self._numbered, self.matter = takes_ids, takes_ids or bool(self._columns)
        self._earlier_labels: int | None = None
        self.rewind()

    @property
    def length(self) -> int | None:
        return next(map(len, self._columns.values()), None)

    def rewind(self) -> None:
        self._rows = self._labels = 0

    def next_rows(self, count: int, labels: Tensor) -> dict[str, Any]:
        """Gives the next rows as arguments of `update`. The labels show whether the data set is still the same."""
        rows = slice(self._rows, self._rows + count)
        self._rows = rows.stop
        self._check_lengths(finished=False)
        if self._columns:
            self._labels = zlib.crc32(labels.cpu().double().numpy().tobytes(), self._labels)
        given = {name: column[rows] for name, column in self._columns.items()}
        groups = {name[3:]: given.pop(name) for name in self._columns if name.startswith("by ")}
        numbered = {"ids": np.arange(rows.start, rows.stop)} if self._numbered else {}
        return numbered | given | ({"groups": groups} if groups else {})

    def finish(self, labels_vary: bool) -> None:
        """Ends an evaluation. `labels_vary` if the data set gets other labels each time, as under random masking."""
        self._check_lengths(finished=True)
        if self._columns and not labels_vary and self._earlier_labels not in (None, self._labels):
            raise ValueError(
                "The labels differ from the last evaluation's, but ids, groups and weight are the same columns. For "
                f"another data set, {_USE} If only the labels have changed, give use() the same columns again."
            )
        self._earlier_labels = self._labels

    def _check_lengths(self, finished: bool) -> None:
        for name, column in self._columns.items():
            if len(column) < self._rows or (finished and len(column) > self._rows):
                raise ValueError(
                    f"The column {name.replace('by ', 'of groups ', 1)} has {len(column):,} entries, but the "
                    f"evaluation has {'' if finished else 'at least '}{self._rows:,} rows. For another data set, {_USE}"
                )


def by_data_set(metric: BaseConfusionMetrics[Any], given: Mapping[str, Any]) -> dict[str | None, Columns]:
    """Under None if the columns are not given by data set."""

    def names_data_sets(column: Any) -> bool:
        return isinstance(column, Mapping) and not set(column) & set(metric.group_by)

    names = dict.fromkeys(name for column in given.values() if names_data_sets(column) for name in column)
    return {
        name: Columns(metric, **{key: each.get(name) if names_data_sets(each) else each for key, each in given.items()})
        for name in names or [None]
    }


def of_evaluation(columns: Mapping[str | None, Columns], loop: Loop) -> Columns:
    """The Trainer passes on no name. Its own sets are known by their data, and any other by its length."""
    if None in columns:
        return columns[None]
    sets = loop.own_sets()
    own = [name for name, dataset in sets.items() if loop.reads(dataset)]
    others = [name for name, each in columns.items() if name not in sets and each.length == loop.rows]
    fitting = [name for name in own if name in columns] if own else others
    if len(fitting) == 1:
        return columns[fitting[0]]
    names = ", ".join(map(repr, fitting or columns))
    if own and not fitting:
        raise ValueError(f"There are columns for {names}, but this evaluation is {own[0]!r}. Add its columns.")
    raise ValueError(
        f"There are columns for {names}, but the Trainer does not say which data set this is, and its length does not "
        "tell. First give this one's columns to this function's use()."
    )


def _sliceable(column: Any) -> Any:
    """Converts a column so that it is sliced by position, whatever a pandas index says."""
    return column if isinstance(column, Tensor | np.ndarray) else listed(column, "A column")
