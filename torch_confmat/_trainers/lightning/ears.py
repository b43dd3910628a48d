"""Ways to hear what a submodule is fed. None of them changes what it does, or gets into a copy or a pickle of it."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.nn import Module
from torchmetrics import Metric

from torch_confmat._common.torch_internals import eager, forward_hook
from torch_confmat._metric.lifecycle import CountingMetric

Ear = Callable[..., None]  # it takes the arguments of `update`, or of a loss's `forward`


@contextlib.contextmanager
def hearing_metric(metric: Metric, wrappers: Sequence[Metric], ear: Ear) -> Iterator[None]:
    """`wrappers` are the metrics that hold this one."""
    ears = metric._counter.link.ears if isinstance(metric, CountingMetric) else _ears_of_update(metric, wrappers)
    ears.append(ear)
    try:
        yield
    finally:
        ears.remove(ear)
        update = vars(metric).get("update")
        if not ears and getattr(update, "ears", None) is ears:
            vars(metric)["update"] = update.__wrapped__  # type: ignore[union-attr]


def _ears_of_update(metric: Metric, wrappers: Sequence[Metric]) -> list[Ear]:
    """Each metric holds its own wrapper of `update`, which torchmetrics leaves out of pickles and copies."""
    update: Any = vars(metric)["update"]
    if hasattr(update, "ears"):  # another callback listens already
        return update.ears
    ears: list[Ear] = []
    twice = [each for each in (metric, *wrappers) if each.full_state_update is not False or each.dist_sync_on_step]

    @eager
    def tell(args: Any, kwargs: Any) -> None:
        for each in twice:
            if each._enable_grad:  # its `forward` is calling `update` a second time, for the batch's own score
                return
        for ear in ears:
            ear(*args, **kwargs)

    @functools.wraps(update)
    def update_and_tell(*args: Any, **kwargs: Any) -> None:
        update(*args, **kwargs)
        tell(args, kwargs)

    vars(update_and_tell)["ears"] = ears
    vars(metric)["update"] = update_and_tell
    return ears


class LossEar:
    """A forward hook would be copied and pickled with its module, so this one is there only during a step."""

    def __init__(self) -> None:
        self.loss: Module | None = None
        self.ear: Ear | None = None
        self._hook = eager(lambda module, args, kwargs, output: self.ear and self.ear(*args, **kwargs))

    def during_a_step(self) -> contextlib.AbstractContextManager[None]:
        assert self.loss is not None
        return forward_hook(self.loss, self._hook)


def in_order(submodule: Module, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments of a call in the order of its signature, whether or not they were passed by name."""
    method = type(submodule).update if isinstance(submodule, Metric) else type(submodule).forward
    bound = inspect.signature(method).bind(submodule, *args, **kwargs)
    return (*bound.args[1:], *bound.kwargs.values())
