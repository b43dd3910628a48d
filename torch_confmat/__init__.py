"""An exact, fast confusion matrix for PyTorch that shows what to fix."""

from torch_confmat._adapters.padding import real_rows
from torch_confmat._metrics.multiclass import ConfusionMetrics
from torch_confmat._metrics.thresholded import BinaryConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._result.matrix import ConfusionMatrix

__all__ = ["BinaryConfusionMetrics", "ConfusionMatrix", "ConfusionMetrics", "MultilabelConfusionMetrics", "real_rows"]
