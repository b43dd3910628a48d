"""The ways to count, and the choice among them.

A back end is two functions, `locate` (a slot for each position) and `accumulate` (add the batch to a table). The exact
ones, `reference` and `triton_backend`, work on tensors and tally every fault. The CPU shortcuts, `numpy_backend` and
`numba_backend`, may decline a batch, and do so if it has a fault; the reference then counts it. So what is invalid is
defined in one place.
"""

import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.torch_version import TorchVersion

from torch_confmat._counting.backends import numpy_backend, reference
from torch_confmat._counting.batch import HIGHEST_PROBABILITY, LOWEST_PROBABILITY
from torch_confmat._extras import require

BACKENDS = ("auto", "bincount", "numba", "triton")
_NUMBA = f"{__name__}.numba_backend"


class Backend(NamedTuple):
    exact: ModuleType
    shortcut: Any

    def compiled(self, loop: str, *arguments: Any) -> Any:
        """Runs a loop that a shortcut may have. None means that plain torch must do the work."""
        found = getattr(self.shortcut, loop, None)
        return None if found is None else found(*arguments)

    def for_probabilities(self, preds: torch.Tensor) -> "Backend":
        """For multiclass scores that must all be probabilities, which only the reference checks."""
        if self.shortcut is not None:
            lowest, highest = preds.aminmax()
            if lowest.item() >= LOWEST_PROBABILITY and highest.item() <= HIGHEST_PROBABILITY:
                return self
        return Backend(reference, None)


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
        return Backend(triton_backend, None)
    if not on_host:
        if name == "numba":
            raise ValueError(f"backend='numba' counts on the CPU, but the metric is on {device}. Use backend='auto'.")
        return Backend(reference, None)
    if name == "numba":
        return Backend(reference, importlib.import_module(_NUMBA))
    return Backend(reference, _automatic() if name == "auto" else numpy_backend)


class _NumbaWhileItWorks:
    """`numba_backend`, until it first fails for whatever cause: then one warning, and `numpy_backend`.

    Loops are compiled or loaded before they write anything, so a failed call has counted nothing, and declines.
    """

    def __init__(self) -> None:
        self._working = True
        try:
            module = importlib.import_module(_NUMBA)
        except Exception as error:
            self._give_up(error)
        else:
            vars(self).update({name: self._guarded(getattr(module, name)) for name in module.__all__})

    def _guarded(self, member: Any) -> Any:
        def call(*arguments: Any) -> Any:
            try:
                return member(*arguments) if self._working else None
            except MemoryError:
                raise
            except Exception as error:
                return self._give_up(error)

        return call if isinstance(member, Callable) else member  # type: ignore[arg-type]

    def _give_up(self, error: Exception) -> None:
        vars(self).update({name: getattr(numpy_backend, name) for name in numpy_backend.__all__}, _working=False)
        if not (isinstance(error, ModuleNotFoundError) and error.name == "numba"):
            warnings.warn(
                f"Numba cannot run ({type(error).__name__}: {error}), so counting goes on without it: more slowly, "
                "with the same results. If its cache is damaged, delete the .nbi and .nbc files. backend='bincount' "
                "never tries Numba.",
                stacklevel=2,
            )


_automatic = functools.cache(_NumbaWhileItWorks)
