"""The `triton` back end: lays a batch out as rows of positions for the kernel, and launches it once."""

from typing import Any

import torch
import triton
from torch import Tensor

from torch_confmat._counting.backends import reference, triton_kernels
from torch_confmat._counting.batch import Batch, Rules

_TILE = 4096  # scores of wide rows that a program holds at once
_NARROW = 32  # up to this many classes, one lane reads all the scores of a position
_THREADS = 128
_MAX_BINS = 1024
_MAX_PROGRAMS = 2048  # enough to fill a card; beyond that each takes several blocks and still adds its histogram once
_ALIGNMENT = 16


def check_device(device: torch.device) -> None:
    if device.type != "cuda" and isinstance(triton_kernels.count, triton.JITFunction):  # that is, not interpreted
        raise ValueError(
            f"backend='triton' counts on a CUDA device, but the metric is on {device}. Move it with .to('cuda'), or "
            "use backend='auto'."
        )


def locate(batch: Batch, rules: Rules) -> Tensor:
    slots = batch.target.new_empty(batch.target.shape, dtype=torch.int64)
    _launch(batch, rules, slots, listed=True)
    if batch.weight is not None:
        reference.refuse_bad_weights(slots, batch.weight)
    return slots.view(-1)


def accumulate(batch: Batch, rules: Rules, table: Tensor) -> None:
    if batch.weight is None:
        _launch(batch, rules, table, listed=False)
    else:  # by torch, which honours deterministic mode when it adds floats
        reference.add_slots(table, locate(batch, rules), batch.weight, rules)


def _launch(batch: Batch, rules: Rules, out: Tensor, listed: bool) -> None:
    grid, given = arguments(batch, rules, out, listed)
    with torch.cuda.device(out.device.index if out.is_cuda else -1):
        triton_kernels.count[grid](**given)


def _as_rows(values: Tensor, rows: int, classes: int) -> Tensor:
    """(rows, classes, positions), in place if a position's scores or a class's positions are adjacent."""
    if classes == 1:
        values = (values.view(torch.uint8) if values.dtype == torch.bool else values).reshape(rows, 1, -1)
        return values if values.stride(2) <= 1 else values.contiguous()
    values = values.movedim(1, 0).reshape(classes, rows, -1).movedim(0, 1)
    return values if 1 in values.stride()[1:] else values.contiguous()


def arguments(batch: Batch, rules: Rules, out: Tensor, listed: bool) -> tuple[tuple[int, int], dict[str, Any]]:
    """The grid, and the kernel's arguments. Those in capitals are compiled in, and take few values over a run."""
    layout, positions = rules.layout, batch.target.numel()
    # A lane's share of a block is one load of 128 bits, or of four positions.
    block = _THREADS * max(4, 16 // max(2, batch.preds.itemsize))
    rows = len(batch.target) * layout.matrices
    across_labels = layout.matrices > 1 and rows == positions
    if across_labels or (layout.matrices == 1 and positions < rows * block):
        rows = 1
    inner, classes = positions // rows, layout.size if batch.has_class_axis else 1
    preds, target = _as_rows(batch.preds, rows, classes), _as_rows(batch.target, rows, 1)
    mask = None if batch.mask is None else _as_rows(batch.mask, rows, 1)

    width, cuts, adjacent = 1, None, classes > 1 and preds.stride(1) == 1
    if not preds.is_floating_point():
        source = "labels"
    elif not rules.multiclass:
        source, cuts = "logits" if rules.from_logits else "probabilities", rules.cuts_for(preds)
    elif adjacent and classes > _NARROW:
        source, width = "wide rows", min(triton.next_power_of_2(classes), _TILE // 2)
        block = _TILE // width
    else:
        source, block = "planes", _THREADS if adjacent else block

    given: dict[str, Any] = {"preds": preds, "target": target, "mask": mask, "cuts": cuts, "out": out}
    lengths = {"inner": inner, "preds_class": 0 if adjacent or classes == 1 else preds.stride(1)}
    for name, tensor in (("preds", preds), ("target", target), ("mask", mask)):
        lengths[f"{name}_row"] = 0 if tensor is None or rows == 1 else tensor.stride(0)
        given[f"{name.upper()}_STEP"] = 0 if tensor is None else tensor.stride(2) if inner > 1 else 1
    unit = 1 if any(length % _ALIGNMENT for length in lengths.values()) else _ALIGNMENT
    blocks = triton.cdiv(triton.cdiv(inner, block), max(1, _MAX_PROGRAMS // rows))
    slots = rules.slots if across_labels or layout.matrices == 1 else triton_kernels.SLOTS_OF_A_LABEL
    given |= {name: length // unit for name, length in lengths.items()} | {"UNIT": unit, "blocks": blocks}
    given |= {"ignore": rules.ignore_index or 0, "IGNORING": rules.ignore_index is not None, "LISTED": listed}
    given |= {"SOURCE": source, "CLASSES": layout.side, "LABELS": layout.matrices, "ACROSS_LABELS": across_labels}
    given |= {"BINS": max(32, triton.next_power_of_2(slots)) if slots <= _MAX_BINS and not listed else 0}
    given |= {"BLOCK": block, "WIDTH": width, "ADJACENT": adjacent}
    given |= {"BOOL_PREDS": batch.preds.dtype == torch.bool, "BOOL_TARGET": batch.target.dtype == torch.bool}
    return (rows, triton.cdiv(inner, block * blocks)), given
