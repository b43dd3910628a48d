"""The adapter for the Hugging Face `Trainer`."""

import os
import warnings
import zlib
from typing import Any

import numpy as np
from torch import Tensor

from torch_confmat._adapters.reporting import Show
from torch_confmat._counting import tables
from torch_confmat._counting.arrays import to_tensor
from torch_confmat._counting.labels import listed
from torch_confmat._metrics.base import BaseConfusionMetrics, check_metric, takes_groups, takes_ids
from torch_confmat._result import for_trainers
from torch_confmat._result.arguments import NO_DATA
from torch_confmat._result.matrix import ConfusionMatrix

__all__ = ["compute_metrics"]

_PADDING = -100  # what tokenizers, collators and the Trainer itself pad labels with


def compute_metrics(
    metric: BaseConfusionMetrics, *, ids: Any = None, groups: Any = None, weight: Any = None
) -> "_ComputeMetrics":
    """A function for `Trainer(compute_metrics=...)`, with or without `batch_eval_metrics`.

    Labels of -100 are left out, and scores of three axes are (batch, tokens, classes) unless `class_dim` says
    otherwise. The function's `results` holds each evaluation's `ConfusionMatrix`, and `result` the last.

    >>> from torch_confmat import ConfusionMetrics
    >>> score = compute_metrics(ConfusionMetrics(2, scores="accuracy"))
    >>> score(([[[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]]], [[0, 0, -100]]))
    {'accuracy': 0.5}

    Args:
        metric: A template, which is left as it is.
        ids: A column in the data set's order. A metric that keeps samples or mistakes gets row numbers without it.
        groups: Such a column, or a mapping from each grouping to one.
        weight: Such a column.
    """
    score = _ComputeMetrics(metric)
    score.use(ids=ids, groups=groups, weight=weight)
    return score


class _ComputeMetrics:
    def __init__(self, metric: BaseConfusionMetrics) -> None:
        check_metric(metric)
        self.results: list[ConfusionMatrix] = []
        self._metric: Any = metric.clone()
        self._metric.reset()
        self._class_dim_unset = metric.class_dim is None
        # The Trainer has already gathered every process's samples and removed the padding.
        self._metric.sync_on_compute = False
        self._rows = self._labels_seen = 0

    @property
    def result(self) -> ConfusionMatrix | None:
        return self.results[-1] if self.results else None

    def use(self, *, ids: Any = None, groups: Any = None, weight: Any = None) -> None:
        """Takes the columns of another data set, for the evaluations from now on."""
        metric = self._metric
        if ids is not None and not takes_ids(metric):
            raise ValueError("`ids` has no use here. Construct the metric with keep_samples=True or keep_mistakes=k.")
        for name, given, wanted in (("weight", weight, metric.weighted), ("groups", groups, takes_groups(metric))):
            if (given is not None) != wanted:
                raise ValueError(
                    f"The Trainer passes on no {name}, so they come as a column: compute_metrics(metric, {name}=...) "
                    f"goes with a metric that has {'weighted=True' if name == 'weight' else 'group_by'}."
                )
        several = tables.named_columns(groups)
        columns = {"ids": ids, "weight": weight}
        columns |= {"groups": groups} if several is None else {f"by {name}": several[name] for name in several}
        self._columns = {name: _sliceable(column) for name, column in columns.items() if column is not None}
        self._labels_of_columns: int | None = None

    def attach(
        self,
        trainer: Any,
        *,
        figures: bool = True,
        report_dir: str | os.PathLike[str] | None = None,
        show: Show | None = None,
    ) -> None:
        """Also logs a figure of each evaluation and keeps the run's report, as the Lightning callback does."""
        from torch_confmat._adapters.trainer_callback import Reporting

        by_length = getattr(trainer.args, "train_sampling_strategy", "") == "group_by_length"
        if self._columns and (by_length or getattr(trainer.args, "group_by_length", False)):
            raise ValueError("group_by_length reorders the evaluation's rows, so columns cannot be matched with them.")
        trainer.add_callback(Reporting(trainer, self._metric, self.results, figures, report_dir, show))

    def __call__(self, eval_pred: Any, compute_result: bool = True) -> dict[str, float]:
        finished = True
        try:
            preds, labels = (
                (eval_pred.predictions, eval_pred.label_ids) if hasattr(eval_pred, "label_ids") else eval_pred
            )
            # With eval_do_concat_batches=False these are lists of batches.
            batched = isinstance(labels, list) and all(getattr(batch, "ndim", 0) for batch in labels)
            for batch in zip(preds, labels, strict=True) if batched else [(preds, labels)]:
                self._update(*batch)
            finished = compute_result
            return self._finish() if compute_result else {}
        finally:
            if finished:  # or failed: either way the next evaluation starts empty
                self._metric.reset()
                self._rows = self._labels_seen = 0

    def _update(self, preds: Any, labels: Any) -> None:
        if isinstance(labels, tuple):
            raise ValueError(
                "The Trainer passed several label columns. Set label_names to the one that is to be counted."
            )
        # After the logits, models may return hidden states and attentions.
        preds = to_tensor("predictions", preds[0] if isinstance(preds, tuple) else preds)
        labels, metric = to_tensor("labels", labels), self._metric.to(preds.device)
        class_dim = -1 if preds.ndim == 3 else 1 if preds.ndim > 3 else None
        if self._class_dim_unset and class_dim != metric.class_dim:
            metric.class_dim = class_dim
        mask = labels != _PADDING if labels.dtype.is_signed else None
        if mask is not None and metric.soft_targets and labels.shape == preds.shape and metric.threshold is None:
            mask = mask.all(metric.class_dim or -1) if preds.is_floating_point() else mask
        metric.update(preds, labels, mask=mask, **self._next_rows(labels))

    def _next_rows(self, labels: Tensor) -> dict[str, Any]:
        rows = slice(self._rows, self._rows + len(labels))
        self._rows = rows.stop
        self._check_lengths(finished=False)
        if self._columns:
            counted = labels[labels != _PADDING].cpu().double().numpy()
            self._labels_seen = zlib.crc32(counted.tobytes(), self._labels_seen)
        given = {name: column[rows] for name, column in self._columns.items()}
        groups = {name[3:]: given.pop(name) for name in self._columns if name.startswith("by ")}
        numbered = {"ids": np.arange(rows.start, rows.stop)} if takes_ids(self._metric) else {}
        return numbered | given | ({"groups": groups} if groups else {})

    def _check_lengths(self, finished: bool) -> None:
        for name, column in self._columns.items():
            if len(column) < self._rows or (finished and len(column) > self._rows):
                raise ValueError(
                    f"The column {name.replace('by ', 'of groups ', 1)} has {len(column):,} entries, but the "
                    f"evaluation has {'' if finished else 'at least '}{self._rows:,} rows. For another data set, first "
                    "give its columns to this function's use()."
                )

    def _finish(self) -> dict[str, float]:
        self._check_lengths(finished=True)
        if self._columns and self._labels_of_columns not in (None, self._labels_seen):
            warnings.warn(
                "The labels differ from the last evaluation's, but ids, groups and weight are the same columns. If "
                "this is another data set, first give its columns to this function's use().",
                stacklevel=3,
            )
        self._labels_of_columns = self._labels_seen
        self.results.append(result := self._metric.result())
        if result.total == 0:
            warnings.warn(NO_DATA, stacklevel=3)
        return for_trainers.overall_scores(result) | for_trainers.class_scores(result)


def _sliceable(column: Any) -> Any:
    """By position, whatever a pandas index says."""
    return column if isinstance(column, Tensor | np.ndarray) else listed(column, "A column")
