"""What makes a subclass work as it would in torchmetrics, with its own `update`, `compute` and states."""

import contextlib
import functools
import warnings
from typing import Any

import torch

from torch_confmat._common.torch_internals import eager
from torch_confmat._metric import which_ranks
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.own_states import OwnStates
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.registered_states import MARKER
from torch_confmat._metric.state import State


def wrap(metric: Any) -> None:
    """Puts a subclass's `update` and `compute` in wrappers. A metric that is not subclassed needs none.

    The base class's wrappers cost more than a small update, and their cache lets a rank skip a sync.
    """
    for method in ("update", "compute"):
        metric.__dict__.pop(method, None)
    names, update, compute = [name for name in metric._defaults if name != MARKER], metric.update, metric.compute
    holder = next(reversed(metric._book.latest.loaders.values()), None)
    metric._own = own = OwnStates(metric, names, holder) if names else None
    metric._is_subclassed = own is not None or metric._overrides("update") or metric._overrides("compute")

    @functools.wraps(update)
    def update_own_states(*args: Any, **kwargs: Any) -> Any:
        assert own is not None
        if metric._batch_alone is None:
            own.switch_to(metric._to_feed()[2])
        with torch.no_grad():
            return update(*args, **kwargs)

    @functools.wraps(compute)
    def compute_one_reading(*args: Any, **kwargs: Any) -> Any:
        if metric._fixed is not None:
            return compute(*args, **kwargs)
        step = metric._link.step_of_reading()
        with metric._fixing(metric._read(step, step.logged_loader, cells=True)):
            scores = compute(*args, **kwargs)
        if step.phase == "in a step":
            metric._note_batch_scores(step, scores)
        return scores

    if own is not None:
        metric.__dict__["update"] = eager(update_own_states)
    if own is not None or metric._overrides("compute"):
        metric.__dict__["compute"] = eager(compute_one_reading)


def forward(metric: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls the subclass's `update`, and then its `compute` on this batch alone, as torchmetrics does.

    Meanwhile `_batch_alone` has a state for this batch, and whether the metric's own is to take the batch too.
    """
    own, twice = metric._own, metric.full_state_update
    if twice:  # its `update` reads what its states hold, so they cannot start from their defaults
        metric.update(*args, **kwargs)
    _, count, loader = metric._to_feed()
    batch = LoaderCount(State(metric._settings, metric._book.device))
    if own is not None:
        own.switch_to(loader)
    metric._batch_alone = batch.state, not twice
    try:
        with own.showing(own.defaults()) if own else contextlib.nullcontext():
            metric.update(*args, **kwargs)
            batch.own_states = None if own is None else own.current()
    finally:
        metric._batch_alone = None
    if own is not None and batch.own_states and not twice:
        own.show(own.merged(own.current(), batch.own_states, count.updates))
    reading = Reading(batch.state, None, [batch])
    reading.ranks = which_ranks.for_a_step(metric)
    with metric._fixing(reading):
        return metric.compute()


def trial_of_compute(metric: Any) -> Any:
    """What a subclass's `compute` gives for this rank's counts, to learn its keys. None if it needs more rows."""
    book = metric._book
    reading = Reading.of(book.own_choice(metric._link.step()), None, metric._settings, book.device)
    reading.count = None  # so that nothing is said of these counts
    with contextlib.suppress(Exception), warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        if metric._fixed is None:
            stack.enter_context(metric._fixing(reading))
        return metric.compute()
    return None
