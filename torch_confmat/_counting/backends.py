"""Chooses a back end, and runs it over a batch in parts.

A back end is two functions, `locate` (a slot for each position) and `accumulate` (add the batch to a table). The exact
ones, `bincount` and `triton`, work on tensors and tally every fault. The CPU shortcuts, NumPy and Numba, only notice
that there is a fault; the exact back end then recounts the batch, so what is invalid is defined in one place.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.torch_version import TorchVersion

from torch_confmat._counting import bincount, numpy_kernels
from torch_confmat._counting.batch import Batch, Rules
from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._extras import require

BACKENDS = ("auto", "bincount", "numba", "triton")

# Below this many input values a thread costs more to start than it saves.
_VALUES_PER_THREAD = 1 << 20


class Backend(NamedTuple):
    exact: ModuleType
    shortcut: ModuleType | None


class Counted(NamedTuple):
    """A batch on the host: `values` added to `slots`. No slots means a whole table; no values means ones."""

    slots: np.ndarray | None
    values: Any
    faults: Sequence[int] = ()


def check_installed(name: str) -> None:
    if name not in BACKENDS:
        raise ValueError(f"Unknown backend {name!r}. Choose from: {', '.join(BACKENDS)}.")
    if name == "numba":
        require("numba", "fast")
    # Older CUDA builds of torch bring an older Triton with them.
    if name == "triton" and TorchVersion(found := require("triton", "triton").__version__) < "3.6":
        raise ImportError(f"backend='triton' needs Triton 3.6, not {found}. Upgrade torch, or use backend='auto'.")


@functools.cache
def choose(name: str, device: torch.device) -> Backend:
    on_cpu = device.type == "cpu"
    if name == "triton":
        from torch_confmat._counting import triton_backend

        triton_backend.check_device(device)
        return Backend(triton_backend, None)
    if name == "numba" and not on_cpu:
        raise ValueError(f"backend='numba' counts on the CPU, but the metric is on {device}. Use backend='auto'.")
    if on_cpu and name != "bincount":
        try:
            from torch_confmat._counting import numba_kernels
        except ImportError:
            if name == "numba":
                raise
        else:
            return Backend(bincount, numba_kernels)
    return Backend(bincount, numpy_kernels if on_cpu else None)


def count(backend: Backend, batch: Batch, rules: Rules, listed: bool) -> Counted:
    """Counts a batch apart from any state, so that it can still be refused. Waits for the device."""
    # Listing the slots keeps the cost of a batch that is smaller than the matrix independent of the matrix.
    listed = listed or rules.layout.sparse or (rules.multiclass and batch.target.numel() < rules.slots)
    if backend.shortcut is not None:
        counted = _count_valid(backend.shortcut, batch, rules, listed)
        if counted is not None:
            return counted
    parts = _split(numpy_kernels, batch, rules) if backend.shortcut else [batch]
    if listed:
        slots = torch.cat([backend.exact.locate(part, rules) for part in parts])
        values = None if batch.weight is None else bincount.amounts(slots, batch.weight).cpu().numpy()
        found = slots.cpu().numpy()
        return Counted(found, values, np.bincount(found[found < FIRST_CELL], minlength=FIRST_CELL)[1:].tolist())
    table = batch.target.new_zeros(rules.slots, dtype=torch.float64 if rules.weighted else torch.int64)
    for part in parts:
        backend.exact.accumulate(part, rules, table)
    values = table.cpu().numpy()
    return Counted(None, values, values[1:FIRST_CELL].astype(np.int64).tolist())


def is_one_part(kernels: ModuleType, batch: Batch) -> bool:
    return batch.target.numel() <= kernels.PART_POSITIONS and batch.preds.numel() <= kernels.PART_SCORES


def _split(kernels: ModuleType, batch: Batch, rules: Rules) -> list[Batch]:
    scores_each = batch.preds.numel() // batch.target.numel()
    return list(batch.split(max(1, min(kernels.PART_POSITIONS, kernels.PART_SCORES // scores_each)), rules))


def _count_valid(kernels: ModuleType, batch: Batch, rules: Rules, listed: bool) -> Counted | None:
    parts = _split(kernels, batch, rules)
    threads = 1
    if len(parts) > 1:
        # Each thread fills a table of its own, so a large table also limits their number.
        most = len(parts) if listed else min(len(parts), batch.target.numel() // rules.slots)
        threads = min(torch.get_num_threads(), most, batch.preds.numel() // _VALUES_PER_THREAD)
    if threads <= 1:
        return _count_parts(kernels, parts, rules, listed)

    # The threads end with the call, so a DataLoader never forks a process that holds them.
    shares = [parts[len(parts) * i // threads : len(parts) * (i + 1) // threads] for i in range(threads)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(_count_parts, kernels, share, rules, listed) for share in shares[1:]]
        results = [_count_parts(kernels, shares[0], rules, listed), *(other.result() for other in others)]
    valid = [result for result in results if result is not None]
    if len(valid) < threads:
        return None
    return _join(valid) if listed else Counted(None, np.sum([result.values for result in valid], 0))


def _count_parts(kernels: ModuleType, parts: list[Batch], rules: Rules, listed: bool) -> Counted | None:
    table = None if listed else np.zeros(rules.slots, rules.dtype)
    pieces = []
    for part in parts:
        if table is not None and part.weight is None:
            if not kernels.accumulate(part, rules, table):
                return None
            continue
        slots, values = kernels.locate(part, rules), None
        if slots is None:
            return None
        if part.weight is not None:
            values = np.where(slots < FIRST_CELL, 1.0, part.weight.double().numpy().ravel())
            if not (values.min() >= 0 and values.max() < np.inf):
                return None
            if table is not None:
                np.add.at(table, slots, values)
                continue
        pieces.append(Counted(slots, values))
    return _join(pieces) if listed else Counted(None, table)


def _join(pieces: list[Counted]) -> Counted:
    if len(pieces) == 1:
        return pieces[0]
    slots, values, _ = zip(*pieces, strict=True)
    return Counted(np.concatenate(slots), None if values[0] is None else np.concatenate(values))
