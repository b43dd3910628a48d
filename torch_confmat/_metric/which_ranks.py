"""Which ranks a metric syncs with: those that the user names, or else the Trainer's, or else all."""

from collections.abc import Callable
from typing import Any

from torch_confmat._metric.sync import Offer, Ranks, own_share
from torch_confmat._steps.step import NO_STEP, DataParallel, Step
from torch_confmat._tallies.snapshot import Share


def _data_parallel(metric: Any, step: Step) -> DataParallel | None:
    """The ranks of the Trainer that is running, or that fed the metric last, unless the user says how to sync."""
    if metric.process_group is not None or metric.dist_sync_fn is not None:
        return None
    if step is not NO_STEP and metric._link.tracker is not None:
        return (step.run and step.run.ranks) or metric._link.tracker.ranks()
    pass_ = metric._book.latest.pass_
    return None if pass_ is None else pass_.run.ranks


def has_others(metric: Any, step: Step) -> bool:
    return metric.distributed_available_fn() and ((ranks := _data_parallel(metric, step)) is None or ranks.size > 1)


def _group(metric: Any, step: Step) -> Any:
    return ranks.group if (ranks := _data_parallel(metric, step)) else metric.process_group


def for_a_sync(metric: Any, step: Step, gather: Callable[..., Any] | None = None, group: Any = None) -> Ranks:
    return Ranks(group or _group(metric, step), gather or metric.dist_sync_fn, metric._settings, metric._book.device)


def for_a_step(metric: Any) -> Ranks | None:
    """The ranks that one batch's scores are synced over, if any are."""
    if not metric.dist_sync_on_step or not has_others(metric, step := metric._link.step()):
        return None
    ranks = for_a_sync(metric, step)
    ranks.agree(Offer())
    return ranks


def share_of(metric: Any) -> Share:
    """Whose counts the metric holds, for a checkpoint."""
    if metric.sync_on_compute and metric.distributed_available_fn():
        step = metric._link.step_of_reading()
        return own_share(_group(metric, step)) if has_others(metric, step) else Share()
    return Share()
