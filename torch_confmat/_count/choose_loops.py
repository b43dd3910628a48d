"""The CPU's choice between NumPy's loops and Numba's."""

import functools
import math
import warnings
from collections.abc import Callable, Hashable
from time import perf_counter
from types import ModuleType
from typing import Any, TypeVar

from torch_confmat._count import numpy_loops

T = TypeVar("T")

# Use NumPy until it has taken as long as compiling would. Then compile.
COMPILE_SECONDS = 2.0
_NUMPY_SECONDS_A_VALUE = 2e-9
_spent: dict[Hashable, float] = {}  # in NumPy, on each kind of job, by all the metrics of this process


def with_loops(backend: str, work: Callable[..., T], job: Hashable, values: int, *arguments: Any) -> T:
    """Calls `work` with a module of loops and `arguments`. Numba compiles once for each `job`; `values` is its size."""
    if backend != "auto":
        return work(_numba_backend() if backend == "numba" else numpy_loops, *arguments)
    spent = _spent.get(job, 0.0)
    if spent + values * _NUMPY_SECONDS_A_VALUE >= COMPILE_SECONDS:
        try:
            return work(_numba_backend(), *arguments)
        except MemoryError:
            raise
        except Exception as error:  # loops are compiled or loaded before they write, so nothing has been counted
            _give_up_numba(error)
    start = perf_counter()
    answer = work(numpy_loops, *arguments)
    _spent[job] = spent + perf_counter() - start
    return answer


@functools.cache
def _numba_backend() -> ModuleType:
    from torch_confmat._count import numba_launch

    return numba_launch


def _give_up_numba(error: Exception) -> None:
    global COMPILE_SECONDS
    COMPILE_SECONDS = math.inf
    if not (isinstance(error, ModuleNotFoundError) and error.name == "numba"):
        warnings.warn(
            f"Numba cannot run ({type(error).__name__}: {error}), so counting goes on without it: more slowly, with "
            "the same results. If its cache is damaged, delete the .nbi and .nbc files. backend='bincount' never tries "
            "Numba.",
            stacklevel=2,
        )
