"""An exact, fast confusion matrix for PyTorch that shows what to fix."""

import importlib.metadata as _metadata
import typing as _typing

from torch_confmat._compare_runs.runs import Runs, compare_runs
from torch_confmat._fuse.fusing import fuse
from torch_confmat._metric.binary_and_multilabel import BinaryConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._metric.entities import EntityConfusionMetrics
from torch_confmat._metric.evaluate import evaluate
from torch_confmat._metric.multiclass import ConfusionMetrics
from torch_confmat._migrations import moved_modules as _moved_modules
from torch_confmat._result.groups import Groups
from torch_confmat._result.matrix import Comparison, ConfusionMatrix, Mistake
from torch_confmat._scores.changes import PairedTest
from torch_confmat._scores.custom import Score
from torch_confmat._scores.record import Confusion
from torch_confmat._steps.real_rows import real_rows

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
    "fuse",
    "real_rows",
]

_moved_modules.register()

if _typing.TYPE_CHECKING:  # which would accept any name if it saw `__getattr__`
    __version__: str
else:

    def __getattr__(name: str) -> str:
        """Reads the version when it is asked for, so that a copy that is not installed still imports."""
        if name != "__version__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _metadata.version("torch_confmat")
