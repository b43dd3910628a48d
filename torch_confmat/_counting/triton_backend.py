"""The `triton` back end: describes a batch to the kernel by its strides, and launches it once."""

from typing import Any

import torch
import triton
from torch import Tensor

from torch_confmat._counting import bincount, triton_kernels
from torch_confmat._counting.batch import Batch, Rules
from torch_confmat._counting.layout import BAD_WEIGHT, FIRST_CELL

_TILE = 4096  # scores that a program holds at once
_MAX_BINS = 1024
_MAX_PROGRAMS = 2048  # enough to fill a card; beyond that each takes several blocks and still adds its histogram once


def check_device(device: torch.device) -> None:
    if device.type != "cuda" and isinstance(triton_kernels.count, triton.JITFunction):  # that is, not interpreted
        raise ValueError(
            f"backend='triton' counts on a CUDA device, but the metric is on {device}. Move it with .to('cuda'), or "
            "use backend='auto'."
        )


def locate(batch: Batch, rules: Rules) -> Tensor:
    slots = batch.target.new_empty(batch.target.numel(), dtype=torch.int64)
    _launch(batch, rules, slots, listed=True)
    if batch.weight is not None:
        slots.masked_fill_((slots >= FIRST_CELL) & bincount.bad_weights(batch.weight).reshape(-1), BAD_WEIGHT)
    return slots


def accumulate(batch: Batch, rules: Rules, table: Tensor) -> None:
    if batch.weight is None:
        _launch(batch, rules, table, listed=False)
    else:  # by torch, which honours deterministic mode when it adds floats
        bincount.scatter(table, locate(batch, rules), batch.weight)


def _launch(batch: Batch, rules: Rules, out: Tensor, listed: bool) -> None:
    programs, given = arguments(batch, rules, out, listed)
    with torch.cuda.device(out.device.index if out.is_cuda else -1):
        triton_kernels.count[(programs,)](**given)


def arguments(batch: Batch, rules: Rules, out: Tensor, listed: bool) -> tuple[int, dict[str, Any]]:
    """The number of programs, and the kernel's arguments. Those in capitals never depend on the batch's size."""
    layout, rows, positions = rules.layout, len(batch.target), batch.target.numel()
    inner = positions // (rows * layout.matrices)
    given: dict[str, Any] = {"out": out, "positions": positions, "inner": inner, "ignore": rules.ignore_index or 0}
    for name, tensor in (("preds", batch.preds), ("target", batch.target), ("mask", batch.mask)):
        if tensor is not None:
            tensor = (tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor).reshape(rows, -1, inner)
        steps = (0, 0, 0) if tensor is None else tensor.stride()
        given |= {name: tensor, f"{name}_row": steps[0], f"{name}_class": steps[1], f"{name}_inner": steps[2]}

    block, width, cuts = 1024, 1, None
    if not batch.preds.is_floating_point():
        source = "labels"
    elif not rules.multiclass:
        source, cuts = "logits" if rules.from_logits else "probabilities", rules.cuts_for(batch.preds)
    elif given["preds_class"] == 1:
        source, width = "rows", min(triton.next_power_of_2(layout.size), _TILE // 2)
        block = min(_TILE // width, 1024)
    else:
        source = "planes"
    bins = max(32, triton.next_power_of_2(rules.slots)) if rules.slots <= _MAX_BINS and not listed else 0
    per_program = block * triton.cdiv(positions, block * _MAX_PROGRAMS)
    given |= {"cuts": cuts, "per_program": per_program, "SOURCE": source, "CLASSES": layout.side}
    given |= {"LABELS": layout.matrices, "IGNORING": rules.ignore_index is not None, "LISTED": listed}
    return triton.cdiv(positions, per_program), given | {"BINS": bins, "BLOCK": block, "WIDTH": width}
