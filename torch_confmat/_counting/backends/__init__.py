"""The ways to count, and the choice among them.

A back end is two functions, `locate` (a slot for each position) and `accumulate` (add the batch to a table). The exact
ones, `reference` and `triton_backend`, work on tensors and tally every fault. The CPU shortcuts, `numpy_backend` and
`numba_backend`, may decline a batch, and do so if it has a fault; the reference then counts it. So what is invalid is
defined in one place.
"""

import functools
import math
import warnings
from collections.abc import Callable, Hashable
from time import perf_counter
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import torch
from torch.torch_version import TorchVersion

from torch_confmat._counting.backends import numpy_backend, reference
from torch_confmat._counting.batch import HIGHEST_PROBABILITY, LOWEST_PROBABILITY
from torch_confmat._extras import require

BACKENDS = ("auto", "bincount", "numba", "triton")
T = TypeVar("T")

# Renting until the rent has reached the price is never much worse than knowing the length of the run.
COMPILE_SECONDS = 2.0
_NUMPY_SECONDS_A_VALUE = 2e-9
_spent: dict[Hashable, float] = {}  # in NumPy, on each kind of job, by all the metrics of this process


class Backend(NamedTuple):
    exact: ModuleType = reference
    shortcut: str | None = None  # "auto", "bincount" or "numba"; None off the CPU

    def run(self, work: Callable[[Any], T], job: Hashable, values: int) -> T:
        """Calls `work` with a shortcut's module. Numba compiles once for each `job`, and `values` is its size."""
        if self.shortcut != "auto":
            return work(_numba_backend() if self.shortcut == "numba" else numpy_backend)
        spent = _spent.get(job, 0.0)
        if spent + values * _NUMPY_SECONDS_A_VALUE >= COMPILE_SECONDS:
            try:
                return work(_numba_backend())
            except MemoryError:
                raise
            except Exception as error:  # loops are compiled or loaded before they write, so nothing has been counted
                _give_up_numba(error)
        start = perf_counter()
        answer = work(numpy_backend)
        _spent[job] = spent + perf_counter() - start
        return answer

    def for_probabilities(self, preds: torch.Tensor) -> "Backend":
        """For multiclass scores that must all be probabilities, which only the reference checks."""
        if self.shortcut is not None:
            lowest, highest = preds.aminmax()
            if lowest.item() >= LOWEST_PROBABILITY and highest.item() <= HIGHEST_PROBABILITY:
                return self
        return Backend()


@functools.cache
def _numba_backend() -> ModuleType:
    from torch_confmat._counting.backends import numba_backend

    return numba_backend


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


def check_installed(name: str) -> None:
    if name not in BACKENDS:
        raise ValueError(f"Unknown backend {name!r}. Choose from: {', '.join(BACKENDS)}.")
    if name == "numba":
        require("numba", "fast")
    # Older CUDA builds of torch bring an older Triton with them.
    if name == "triton" and TorchVersion(found := require("triton", "triton").__version__) < "3.6":
        raise ImportError(f"backend='triton' needs Triton 3.6, not {found}. Upgrade torch, or use backend='auto'.")


def choose(name: str, device: torch.device, on_host: bool) -> Backend:
    if name == "triton":
        from torch_confmat._counting.backends import triton_backend

        triton_backend.check_device(device)
        return Backend(triton_backend)
    if name == "numba" and not on_host:
        raise ValueError(f"backend='numba' counts on the CPU, but the metric is on {device}. Use backend='auto'.")
    return Backend(reference, name if on_host else None)
