"""An exact, fast confusion matrix for PyTorch that shows what to fix."""

from importlib import metadata as _metadata

from torch_confmat._compat.pickles import stand_in_for_moved_modules as _stand_in_for_moved_modules
from torch_confmat._metrics.entities import EntityConfusionMetrics
from torch_confmat._metrics.evaluate import evaluate
from torch_confmat._metrics.multiclass import ConfusionMetrics
from torch_confmat._metrics.thresholded import BinaryConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._result.groups import Groups
from torch_confmat._result.matrix import Comparison, ConfusionMatrix, Mistake
from torch_confmat._result.runs import Runs, compare_runs
from torch_confmat._statistics.own_scores import Score
from torch_confmat._statistics.paired import PairedTest
from torch_confmat._statistics.record import Confusion
from torch_confmat._steps.padding import real_rows

__all__ = [
    "BinaryConfusionMetrics",
    "Comparison",
    "Confusion",
    "ConfusionMatrix",
    "ConfusionMetrics",
    "EntityConfusionMetrics",
    "Groups",
    "Mistake",
    "MultilabelConfusionMetrics",
    "PairedTest",
    "Runs",
    "Score",
    "compare_runs",
    "evaluate",
    "real_rows",
]

_stand_in_for_moved_modules()


def __getattr__(name: str) -> str:
    if name == "__version__":  # read when it is asked for, so that a copy that is not installed still imports
        return _metadata.version("torch_confmat")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
