"""Adds to a table on an accelerator, where the adds to one address take turns.

In a real mask nearly every pixel falls in one slot, so a large batch is first spread over many addresses.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_confmat._common import devices

LANES = 256
FEWEST_LANES = 104  # so that no address gets 1% of the adds
LARGE = 1 << 16
_MOST_PER_LANE = 2**31 - 1


def add(table: Tensor, slots: Tensor, amounts: Tensor) -> None:
    """Adds `amounts` at `slots`. There is one amount for each slot, or a lone 1 of the table's dtype."""
    slots, amounts = slots.reshape(-1), amounts.reshape(-1) if amounts.ndim else amounts
    if table.dtype == torch.int64 and devices.is_mps(table.device):
        _add_on_mps(table, slots, amounts)
    elif len(slots) < LARGE or devices.is_host(table.device):
        table.scatter_add_(0, slots, amounts.expand(slots.shape))
    elif fits_lanes(len(table), len(slots)):
        table += sum_in_lanes(len(table), slots, amounts if amounts.ndim else None)
    else:
        _add_by_leaders(table, slots, amounts)


def add_from_host(table: Tensor, slots: np.ndarray, amounts: np.ndarray) -> None:
    """Adds sums that were counted elsewhere."""
    places, sums = torch.tensor(slots, device="cpu").long(), torch.tensor(amounts, device="cpu").to(table.dtype)
    if devices.is_mps(table.device):  # its scatter may pass int64 through int32
        table += devices.send(torch.zeros_like(table, device="cpu").scatter_add_(0, places, sums), table.device)
    else:
        table.scatter_add_(0, devices.send(places, table.device), devices.send(sums, table.device))


def fits_lanes(size: int, positions: int) -> bool:
    """Whether the scratch is no larger than the batch."""
    return max(LARGE, FEWEST_LANES * size) <= positions <= _MOST_PER_LANE


def sum_in_lanes(size: int, slots: Tensor, amounts: Tensor | None) -> Tensor:
    """Neighbouring positions add to different columns of a scratch, which are then summed."""
    lanes = min(LANES, len(slots) // size)
    if amounts is None:
        amounts = torch.ones((), dtype=torch.int32, device=slots.device).expand(slots.shape)
    scratch, whole = torch.zeros(size, lanes, dtype=amounts.dtype, device=slots.device), len(slots) // lanes * lanes
    scratch.scatter_add_(0, slots[:whole].view(-1, lanes), amounts[:whole].view(-1, lanes))
    if whole < len(slots):
        scratch.scatter_add_(0, slots[None, whole:], amounts[None, whole:])
    return scratch.sum(1, dtype=scratch.dtype)


def _add_by_leaders(table: Tensor, slots: Tensor, amounts: Tensor) -> None:
    """Adds to a large table. In each block, the first position adds for all those that share its slot."""
    spare = (0, -len(slots) % LANES)
    slots, amounts = (pad(values, spare).view(-1, LANES) for values in (slots, amounts.expand(slots.shape)))
    follows = slots == slots[:, :1]
    table.scatter_add_(0, slots[:, 0], (amounts * follows).sum(1))
    # No shape may depend on a value, so the followers still add: nothing, each to an address of its own.
    elsewhere = torch.arange(LANES, device=slots.device) % len(table)
    table.scatter_add_(0, torch.where(follows, elsewhere, slots).view(-1), amounts.masked_fill(follows, 0).view(-1))


def _add_on_mps(table: Tensor, slots: Tensor, amounts: Tensor) -> None:
    """Adds one batch apart first, because MPS's `scatter_add` may pass int64 through int32."""
    if amounts.ndim:
        table.copy_(table.cpu().scatter_add_(0, slots.cpu(), amounts.cpu()))
    else:
        table += torch.zeros_like(table, dtype=torch.int32).scatter_add_(0, slots, amounts.int().expand(slots.shape))
