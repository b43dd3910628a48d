"""Slips in how a metric is logged, found in what the module has logged."""

from typing import Any, NamedTuple

from torchmetrics import Metric

from torch_confmat._steps import lightning_internals
from torch_confmat._steps.batch_scores import AVERAGED, BatchScores
from torch_confmat._steps.lightning_internals import LoggedValue
from torch_confmat._steps.step import Pass, Run

_BLANK = (
    "The scores were logged only on_step, but update gives none for a step, so nothing was logged. Call "
    "metric(preds, target), or log with on_step=False, on_epoch=True."
)
_HIDDEN = (
    "This release of Lightning does not show what was logged, so torch_confmat cannot warn of slips in logging. The "
    "scores are not affected. Upgrade torch_confmat."
)


class Averaged(NamedTuple):
    """A logged value that is the mean of a metric's batch scores."""

    key: str
    scores: BatchScores


def _logged(trainer: Any, run: Run) -> list[LoggedValue]:
    found = lightning_internals.logged_values(trainer)
    if found is None:
        run.warn_once(_HIDDEN)
    return found or []


def is_ours(logged: Any) -> bool:
    """Whether a logged value is one of these metrics, or one of their keys."""
    kinds = type(logged).__mro__
    return isinstance(logged, Metric) and any(kind.__module__.startswith("torch_confmat.") for kind in kinds)


def warn_of_blank_steps(trainer: Any, run: Run) -> None:
    if any(is_ours(each.metric) and each.is_blank and not each.on_epoch for each in _logged(trainer, run)):
        run.warn_once(_BLANK)


def averaged(trainer: Any, pass_: Pass) -> list[Averaged]:
    unread = [scores for scores in pass_.batch_scores.values() if not scores.pass_was_read]
    sums = [(each.key, *each.sum_and_rows) for each in _logged(trainer, pass_.run) if unread and each.sum_and_rows]
    others = trainer.world_size > 1
    found = []
    for key, total, rows in sums:
        mean = float(total / rows)
        found += [Averaged(key, each) for each in unread if each.have_the_mean(key, mean, others)]
    for scores in pass_.batch_scores.values():
        scores.forget()
    return found


def warn_of_averages(found: list[Averaged], run: Run) -> None:
    """One warning, however many keys there are."""
    keys = [key for key, scores in found if not scores.pass_was_read]
    if keys:
        run.warn_once(AVERAGED.format(key=keys[0]), topic=AVERAGED)


def refuse_several_under_one_key(trainer: Any, metric: Metric) -> None:
    if any(each.metric is metric for each in lightning_internals.logged_values(trainer) or ()):
        raise ValueError(
            "This metric has several scores, so it cannot be logged under one key or inside a MetricCollection. "
            "Use self.log_dict(metric), or self.log(key, metric[key])."
        )
