"""An exact, fast confusion matrix for PyTorch that shows what to fix."""

import importlib as _importlib
import typing as _typing

from torch_confmat._metric.multiclass import ConfusionMetrics
from torch_confmat._migrations import moved_modules as _moved_modules
from torch_confmat._scores.custom import Score
from torch_confmat._scores.record import Confusion

if _typing.TYPE_CHECKING:
    from torch_confmat._compare_runs.runs import Runs, compare_runs
    from torch_confmat._metric.binary_and_multilabel import BinaryConfusionMetrics, MultilabelConfusionMetrics
    from torch_confmat._metric.entities import EntityConfusionMetrics
    from torch_confmat._metric.evaluate import evaluate
    from torch_confmat._result.groups import Groups
    from torch_confmat._result.matrix import Comparison, ConfusionMatrix, Mistake
    from torch_confmat._scores.changes import PairedTest
    from torch_confmat._steps.padding import real_rows

    __version__: str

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

# These are imported when they are first asked for.
_ON_USE = {
    "BinaryConfusionMetrics": "_metric.binary_and_multilabel",
    "Comparison": "_result.matrix",
    "ConfusionMatrix": "_result.matrix",
    "EntityConfusionMetrics": "_metric.entities",
    "Groups": "_result.groups",
    "Mistake": "_result.matrix",
    "MultilabelConfusionMetrics": "_metric.binary_and_multilabel",
    "PairedTest": "_scores.changes",
    "Runs": "_compare_runs.runs",
    "compare_runs": "_compare_runs.runs",
    "evaluate": "_metric.evaluate",
    "real_rows": "_steps.padding",
}

_moved_modules.register()

if not _typing.TYPE_CHECKING:  # or else a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name == "__version__":  # read when it is asked for, so that a copy that is not installed still imports
            return _importlib.import_module("importlib.metadata").version("torch_confmat")
        if name not in _ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.{_ON_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
