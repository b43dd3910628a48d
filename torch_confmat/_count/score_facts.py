"""What top-k, the loss, ECE and margins need of each position's scores, in a few operations of plain torch.

The scores are read as they lie, with the classes on axis 1. A fact has no meaning where nothing was counted.
"""

from collections.abc import Set

import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._inputs.batch import Batch, Rules, at_least_float32

NAMES = ("rivals", "loss", "confidence", "margins")


def of(batch: Batch, slots: Tensor, rules: Rules, wanted: Set[str], top_k: int) -> dict[str, Tensor]:
    scores, side = batch.preds, rules.layout.side
    cells = (slots - FIRST_CELL).clamp_(min=0).view(batch.target.shape).unsqueeze(1)
    actual = cells // side
    found = {"rivals": rivals(scores, actual, top_k)} if "rivals" in wanted else {}
    if wanted - {"rivals"}:
        own, top = (at_least_float32(scores.gather(1, each)) for each in (actual, cells % side))
        behind = (top - own).nan_to_num_(0, torch.inf)  # two infinite scores tie
        found["margins"] = behind.float()
        if rules.from_logits and wanted & {"loss", "confidence"}:
            spread = (scores - top).nan_to_num_(0).exp_().sum(1, keepdim=True)
            found |= {"loss": behind + spread.log(), "confidence": spread.reciprocal()}
        elif wanted & {"loss", "confidence"}:
            found |= {"loss": -rules.clipped(own, scores.dtype).log(), "confidence": top}
    return {name: found[name].reshape(-1) for name in wanted}


def rivals(scores: Tensor, actual: Tensor, most: int) -> Tensor:
    """How many classes come before the actual one, up to `most`. Ties go to the lower index, as in argmax."""
    own, count = scores.gather(1, actual), scores.shape[1]
    classes = torch.arange(count, device=scores.device).view(-1, *[1] * (scores.ndim - 2))
    ahead = torch.where(classes < actual, scores >= own, scores > own).view(torch.uint8)
    # A sum in a wider dtype would first copy all the flags to it.
    return ahead.sum(1, dtype=torch.uint8 if count < 256 else torch.int32).int().clamp_(max=most)
