"""Makes a metric from its settings."""

from typing import Any

from torch_confmat._metric.binary_and_multilabel import BinaryConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._metric.entities import EntityConfusionMetrics
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._metric.multiclass import ConfusionMetrics
from torch_confmat._metric.settings import Settings

OF_COLUMNS: dict[str, Any] = {  # the tasks that `evaluate` takes
    "multiclass": ConfusionMetrics,
    "binary": BinaryConfusionMetrics,
    "multilabel": MultilabelConfusionMetrics,
}
_CLASSES: dict[str, type[BaseConfusionMetrics[Any]]] = {**OF_COLUMNS, "entities": EntityConfusionMetrics}


def metric_with(settings: Settings) -> BaseConfusionMetrics[Any]:
    metric = object.__new__(_CLASSES[settings.task])
    metric._set_up(settings, {})
    return metric
