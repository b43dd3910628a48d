"""The back end for CUDA: one launch counts a batch, and one more adds each tally that reads a fact of its scores."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor
from triton.compiler import CompiledKernel

from torch_confmat._common.layout import CONFIDENCE_EDGES, FIRST_CELL
from torch_confmat._count import reference, score_facts, triton_checks, triton_kernels, triton_tallies
from torch_confmat._count.plain_torch import NARROW_SLOTS, Backend, Count, Found, Job, Refuse
from torch_confmat._count.triton_arguments import MAX_BINS, Arguments
from torch_confmat._inputs.batch import Batch, Rules, rounded_down

_NO_OUTPUTS = (None,) * (1 + len(score_facts.NAMES))
_INTERPRETED = not isinstance(triton_kernels.count, triton.JITFunction)
_HERE = contextlib.nullcontext()


def launch(kernel: Any, grid: tuple[int, int, int], device: int | None, *arguments: Any) -> Any:
    """Launches a kernel, and gives its compiled form if there is one.

    Passing that form next time spares Triton's search by every argument, which takes longer than a small batch's count.
    """
    # Triton launches on the current device.
    with _HERE if device is None or device == torch.cuda.current_device() else torch.cuda.device(device):
        if isinstance(kernel, CompiledKernel):
            kernel[grid](*arguments)
            return kernel
        compiled = kernel[grid](*arguments, enable_fp_fusion=False)  # so that it rounds as plain torch does
        return compiled if isinstance(compiled, CompiledKernel) else None


class TritonBackend(Backend):
    def check_device(self, device: torch.device) -> None:
        if device.type != "cuda" and not _INTERPRETED:
            raise ValueError(
                f"backend='triton' counts on a CUDA device, but the metric is on {device}. Move it with .to('cuda'), "
                "or use backend='auto'."
            )

    def prepare(self, batch: Batch, rules: Rules, job: Job) -> Count:
        return _KernelCounter(batch, rules, job).count

    def add_values(
        self, how: str, table: Tensor, values: Tensor, slots: Any, rules: Rules, plainly: Callable[[Tensor], None]
    ) -> None:
        if values.dtype == torch.float64 or len(table) > MAX_BINS:
            return plainly(table)
        device, bins = table.device, max(32, triton.next_power_of_2(len(table))) * (how == "ranks")
        edges = rules.constant("bins", device, lambda: rounded_down(CONFIDENCE_EDGES), torch.float32)
        grid = triton.cdiv(len(values), triton_tallies.BLOCK.value), 1, 1
        constants = how, rules.layout.side, bins

        def add_to(table: Tensor) -> None:
            launch(triton_tallies.add_values, grid, device.index, table, values, slots, edges, len(values), *constants)

        def agrees() -> bool:
            add_to(ours := torch.zeros_like(table))
            plainly(theirs := torch.zeros_like(table))
            return ours[1:].equal(theirs[1:])

        (add_to if triton_checks.passes((constants, slots.dtype), device, agrees) else plainly)(table)


def _has_storage(tensor: Tensor | None) -> bool:
    """A kernel that is handed address 0 ends the job. Meta tensors are for counting launches, and reach no device."""
    return tensor is None or tensor.data_ptr() != 0 or tensor.is_meta


class _KernelCounter:
    def __init__(self, batch: Batch, rules: Rules, job: Job) -> None:
        self._rules, self._device = rules, batch.target.device
        # Torch adds the weights: it honours deterministic mode when it adds floats.
        self._job = job = job._replace(slots=job.slots or rules.weighted)
        self._arguments = Arguments(batch, rules, job)
        self._plain = Backend().prepare(batch, rules, job)
        self._kernel = triton_kernels.count
        self._passed = [False, False]  # the kernel's loop for any strides, and its loop for packed batches

        narrow = job.facts and not (rules.weighted or rules.layout.sparse)
        self._slots = NARROW_SLOTS if narrow else "slots"
        floats = torch.promote_types(batch.preds.dtype, torch.float32)
        dtypes = {"rivals": torch.int32, "loss": floats, "confidence": floats, "margins": torch.float32}
        self._outputs = {self._slots: torch.int32 if narrow else torch.int64} if job.slots else {}
        self._outputs |= {name: dtypes[name] for name in score_facts.NAMES if name in job.facts}

    def count(self, batch: Batch, table: Tensor | None, refuse: Refuse) -> Found:
        inputs, packed = self._arguments.of(batch)
        if not all(map(_has_storage, inputs)):
            return self._plain(batch, table, refuse)
        if not self._passed[packed]:
            variant = self._arguments.variant, *self._outputs.items(), packed
            self._passed[packed] = triton_checks.passes(
                variant, self._device, lambda: self._agrees(batch, table, refuse)
            )
            if not self._passed[packed]:
                return self._plain(batch, table, refuse)
        return self._launch(batch, inputs, packed, table)

    def _launch(self, batch: Batch, inputs: tuple[Any, ...], packed: int, table: Tensor | None) -> Found:
        given, device, weight = self._arguments, self._device, batch.weight
        found: Found = {}
        outputs: Any = _NO_OUTPUTS
        if self._outputs:
            size = batch.target.numel()
            found = {name: torch.empty(size, dtype=dtype, device=device) for name, dtype in self._outputs.items()}
            outputs = [found.get(name) for name in (self._slots, *score_facts.NAMES)]
        counts = table if weight is None else None
        compiled = launch(self._kernel, given.grid, device.index, *inputs, counts, *outputs, packed, *given.fixed)
        self._kernel = compiled or self._kernel
        if weight is not None:
            reference.refuse_bad_weights(found["slots"].view(weight.shape), weight)
            if table is not None:
                reference.add_slots(table, found["slots"], weight, self._rules)
        return found

    def _agrees(self, batch: Batch, table: Tensor | None, refuse: Refuse) -> bool:
        ours, theirs = (None if table is None or self._rules.weighted else torch.zeros_like(table) for _ in range(2))
        found, wanted = self._launch(batch, *self._arguments.of(batch), ours), self._plain(batch, theirs, refuse)
        if ours is not None and theirs is not None and not ours[..., 1:].equal(theirs[..., 1:]):
            return False
        if self._job.slots and not found[self._slots].long().equal(wanted["slots"]):
            return False
        for name in self._job.facts:
            tolerance = 0 if name == "rivals" else 1e-4  # the two add a row's exponentials in different orders
            close = found[name].isclose(wanted[name], rtol=tolerance, atol=tolerance)
            if not (close | (wanted["slots"] < FIRST_CELL)).all():
                return False
        return True
