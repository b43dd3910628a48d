"""The counting kernel's grid and arguments for one form of batch, which it sees as rows of positions."""

from typing import Any

import torch
import triton
from torch import Tensor

from torch_confmat._count import triton_kernels
from torch_confmat._count.plain_torch import Job
from torch_confmat._inputs.batch import Batch, Rules, least_probability
from torch_confmat._inputs.plans import shares_memory

MAX_BINS = 1024
_TILE = 2048  # scores of wide rows that a program holds at once
_NARROW = 32  # up to this many classes, one lane reads all the scores of a position
_THREADS = 128
_MAX_PROGRAMS = 2048  # enough to fill a card; beyond that each takes several blocks and still adds its histogram once
_ALIGNMENT = triton_kernels.ALIGNMENT.value


def _as_rows(values: Tensor | None, rows: int, classes: int) -> Any:
    """(rows, classes, positions). It is a copy only where one stride cannot step through a row's positions."""
    if values is None:
        return None
    if classes == 1:
        return values.reshape(rows, 1, -1)
    return values.movedim(1, 0).reshape(classes, rows, -1).movedim(0, 1)


class Arguments:
    """`fixed` are those after `packed`. `variant` is all that the compiled code depends on."""

    def __init__(self, batch: Batch, rules: Rules, job: Job) -> None:
        layout, preds = rules.layout, batch.preds
        self._classes = layout.size if batch.has_class_axis else 1
        # With one position in a row, the strides cannot say where the classes would lie in a longer row.
        last = preds.ndim == 2 or batch.target[0].numel() > 1 or rules.class_dim not in (None, 1)
        adjacent = batch.has_class_axis and preds.stride(1) == 1 and last
        across_labels = layout.matrices > 1 and preds.ndim == 2

        width, block = 1, _THREADS * max(4, 16 // max(2, preds.itemsize))  # one load of 128 bits, or of four positions
        if adjacent:
            width = 1 if layout.size <= _NARROW else min(triton.next_power_of_2(layout.size), _TILE)
            block = _THREADS if width == 1 else _TILE // width
        rows = self._rows = len(batch.target) * layout.matrices
        short_rows = layout.matrices == 1 and not job.by_row and batch.target.numel() < rows * block
        if across_labels or (short_rows and self._are_views(batch, self._laid_out(batch, 1))):
            rows = self._rows = 1
        laid_out, inner = self._laid_out(batch, rows), batch.target.numel() // rows
        self._in_place = self._are_views(batch, laid_out)
        self._bools = [each is not None and each.dtype == torch.bool for each in laid_out]

        strides = [(0, 0, 0) if each is None else each.stride() for each in laid_out]
        by_row, steps = [each[0] * (rows > 1) for each in strides], [each[2] for each in strides]
        by_class = strides[0][1] if batch.has_class_axis else 0
        aligned = [by_row[0]] if adjacent else [inner, by_class, *by_row[:2]]
        self._can_be_packed = steps[:2] == [self._classes if adjacent else 1, 1] and not any(
            each % _ALIGNMENT for each in aligned
        )
        self._adjacent = adjacent
        blocks = triton.cdiv(triton.cdiv(inner, block), max(1, _MAX_PROGRAMS // rows))
        self.grid = rows, triton.cdiv(inner, block * blocks), 1

        source = "scores" if batch.has_class_axis else "decisions" if preds.is_floating_point() else "labels"
        probabilities = source != "labels" and rules.from_logits is False
        slots = rules.slots if across_labels or layout.matrices == 1 else triton_kernels.SLOTS_OF_A_LABEL
        binned = slots <= MAX_BINS and job.table and not rules.weighted
        values: dict[str, Any] = {
            "cuts": rules.cuts_for(preds) if source == "decisions" else None,
            "inner": inner,
            "blocks": blocks,
            "ignore": rules.ignore_index or 0,
            "top_k": job.top_k,
            "table_row": rules.slots * job.by_row,
            "preds_class": by_class,
        }
        for name, row, step in zip(("preds", "target", "mask"), by_row, steps, strict=True):
            values |= {f"{name}_row": row, f"{name}_step": step}
        compiled = {
            "SOURCE": source,
            "PROBABILITIES": probabilities,
            "LEAST_PROBABILITY": least_probability(preds.dtype) if probabilities else 0,
            "ADJACENT": adjacent,
            "BOOL_PREDS": self._bools[0],
            "BOOL_TARGET": self._bools[1],
            "CLASSES": layout.side,
            "LABELS": layout.matrices,
            "ACROSS_LABELS": across_labels,
            "IGNORING": rules.ignore_index is not None,
            "BINS": max(32, triton.next_power_of_2(slots)) if binned else 0,
            "BLOCK": block,
            "WIDTH": width,
        }
        names = triton_kernels.count.arg_names
        self.fixed = tuple((values | compiled)[name] for name in names[names.index("packed") + 1 :])
        self.variant = (
            *compiled.values(),
            preds.dtype,
            batch.target.dtype,
            batch.mask is None,
            job.table,
            rules.weighted,
        )

    def _laid_out(self, batch: Batch, rows: int) -> tuple[Any, ...]:
        return (
            _as_rows(batch.preds, rows, self._classes),
            _as_rows(batch.target, rows, 1),
            _as_rows(batch.mask, rows, 1),
        )

    @staticmethod
    def _are_views(batch: Batch, laid_out: tuple[Any, ...]) -> bool:
        return all(old is None or shares_memory(old, new) for old, new in zip(batch[:3], laid_out, strict=True))

    def of(self, batch: Batch) -> tuple[tuple[Any, ...], int]:
        """The kernel's three inputs, and 1 if they are packed. Of a view it needs only the address."""
        inputs: Any = batch[:3] if self._in_place else self._laid_out(batch, self._rows)
        if any(self._bools):
            inputs = [
                each.view(torch.uint8) if flags else each for each, flags in zip(inputs, self._bools, strict=True)
            ]
        addresses = inputs[0].data_ptr() | (0 if self._adjacent else inputs[1].data_ptr())
        return inputs, int(self._can_be_packed and addresses % _ALIGNMENT == 0)
