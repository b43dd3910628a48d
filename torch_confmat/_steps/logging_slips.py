"""Slips in how a metric is logged, found in what the module has logged."""

from typing import Any

from torchmetrics import Metric

from torch_confmat._common.once import Once
from torch_confmat._steps import lightning_internals
from torch_confmat._steps.batch_scores import BatchScores
from torch_confmat._steps.lightning_internals import LoggedValue

_AVERAGED = (
    "{key!r} is logged as the mean of each batch's score, which is not the epoch's score. Log the metric itself, and "
    "Lightning reads it once all batches are in: call metric.update(preds, target), then self.log_dict(metric)."
)
_BLANK = (
    "The scores were logged only on_step, but update gives none for a step, so nothing was logged. Call "
    "metric(preds, target), or log with on_step=False, on_epoch=True."
)
_HIDDEN = (
    "This release of Lightning does not show what was logged, so torch_confmat cannot warn of slips in logging. The "
    "scores are not affected. Upgrade torch_confmat."
)


class LoggingSlips:
    """Those of one run."""

    def __init__(self, once: Once) -> None:
        self._once = once
        self.batch_scores: dict[int, BatchScores] = {}  # of the latest evaluation, by the id of their metric
        self._averaged: list[tuple[str, BatchScores]] = []  # logged keys, each with the scores that it is a mean of

    def _logged(self, trainer: Any) -> list[LoggedValue]:
        found = lightning_internals.logged_values(trainer)
        if found is None:
            self._once.warn(_HIDDEN)
        return found or []

    def warn_of_blank_steps(self, trainer: Any) -> None:
        if any(is_ours(each.metric) and each.is_blank and not each.on_epoch for each in self._logged(trainer)):
            self._once.warn(_BLANK)

    def find_averages(self, trainer: Any) -> None:
        """For the end of an evaluation's batches, before any hook has reset a metric."""
        for logged in self._logged(trainer) if self.batch_scores else ():
            if logged.sum_and_rows is None:
                continue
            total, rows = logged.sum_and_rows
            for scores in self.batch_scores.values():
                if scores.is_misleading_mean(logged.key, float(total / rows), trainer.world_size > 1, logged.is_synced):
                    self._averaged.append((logged.key, scores))

    def warn_of_averages(self) -> None:
        """One warning, however many keys there are.

        This waits for the next pass, so that any hook may still read the last one's own score.
        """
        keys = [key for key, scores in self._averaged if not scores.pass_was_read]
        self.batch_scores, self._averaged = {}, []
        if keys:
            self._once.warn(_AVERAGED.format(key=keys[0]), topic=_AVERAGED)


def is_ours(logged: Any) -> bool:
    """Whether a logged value is one of these metrics, or one of their keys."""
    kinds = type(logged).__mro__
    return isinstance(logged, Metric) and any(kind.__module__.startswith("torch_confmat.") for kind in kinds)


def refuse_several_under_one_key(trainer: Any, metric: Metric) -> None:
    if any(each.metric is metric for each in lightning_internals.logged_values(trainer) or ()):
        raise ValueError(
            "This metric has several scores, so it cannot be logged under one key or inside a MetricCollection. "
            "Use self.log_dict(metric), or self.log(key, metric[key])."
        )
