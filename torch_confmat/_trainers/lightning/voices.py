"""The submodules of a LightningModule that the callback can hear."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torch.nn import Module
from torchmetrics import Metric, MetricCollection

from torch_confmat._fuse.translation import TASKS, Task
from torch_confmat._metric.lifecycle import CountingMetric
from torch_confmat._metric.metric import BaseConfusionMetrics

# These pass each batch on as it is. Others resample it, cut it into columns or change it.
_WRAPPERS_THAT_PASS_ON = (
    "ClasswiseWrapper",
    "CompositionalMetric",
    "MetricTracker",
    "MinMaxMetric",
    "MultitaskWrapper",
    "Running",
)
_MOST_NAMES = 12


@dataclass(frozen=True, eq=False)
class Voice:
    name: str
    module: Module
    wrappers: tuple[Metric, ...] = ()  # the metrics that hold it

    @cached_property
    def task(self) -> Task | None:
        return _task_of(self.module)

    @cached_property
    def is_ours(self) -> bool:
        return isinstance(self.module, BaseConfusionMetrics)

    @cached_property
    def is_understood(self) -> bool:
        """Whether its first two arguments are known to be the predictions and the targets."""
        if isinstance(self.module, CountingMetric) or not isinstance(self.module, Metric):
            return True
        return type(self.module).update.__module__.startswith("torchmetrics.")


def _task_of(metric: Module) -> Task | None:
    """For torchmetrics' classification metrics and their subclasses."""
    for kind in type(metric).__mro__:
        if kind.__module__.startswith("torchmetrics.classification."):
            return next((task for task in TASKS if kind.__name__.startswith(task.capitalize())), None)
    return None


def classification_metrics(module: Module, name: str = "", wrappers: tuple[Metric, ...] = ()) -> Iterator[Voice]:
    if isinstance(module, CountingMetric) or _task_of(module) is not None:
        yield Voice(name, module, wrappers)
    elif not isinstance(module, Metric) or type(module).__name__ in _WRAPPERS_THAT_PASS_ON:
        wrappers = (*wrappers, module) if isinstance(module, Metric) else wrappers
        for child_name, child in module.named_children():
            yield from classification_metrics(child, f"{name}.{child_name}".removeprefix("."), wrappers)


def voices_of(pl_module: Module, name: str | None) -> list[Voice]:
    """The classification metrics in or under a named submodule, or else that submodule itself."""
    try:
        named = pl_module.get_submodule(name or "")
    except AttributeError:
        raise ValueError(f"watch names {name!r}, but the module has no such submodule. {advice(pl_module)}") from None
    found = {id(each.module): each for each in reversed(list(classification_metrics(named, name or "")))}
    if name is None:
        return list(found.values())
    return [*found.values()] or [Voice(name, named)]


def collection_around(pl_module: Module, name: str) -> MetricCollection | None:
    parent = pl_module.get_submodule(name.rpartition(".")[0])
    return parent if isinstance(parent, MetricCollection) else None


def leader_of(collection: MetricCollection, key: str) -> str:
    """A collection's `update` reaches only the first member of each compute group."""
    return next((group[0] for group in collection.compute_groups.values() if key in group), key)


def advice(pl_module: Module) -> str:
    """Lists the names that could be watched."""
    metrics = {name for name, each in pl_module.named_modules() if isinstance(each, Metric | MetricCollection)}
    losses = [name for name, each in pl_module.named_modules() if "loss" in type(each).__name__.lower() and name]
    names = sorted({name for name in metrics if name.rpartition(".")[0] not in metrics}.union(losses))
    returning = 'pass a metric, and end the step with `return {"preds": logits, "target": y}`.'
    if not names:
        return f"The module holds no metric and no loss that could be watched. So {returning}"
    listed = ", ".join(map(repr, names[:_MOST_NAMES])) + ", ..." * (len(names) > _MOST_NAMES)
    return f"These could be watched: {listed}. Pass one, as in watch={(losses or names)[0]!r}. Or {returning}"
