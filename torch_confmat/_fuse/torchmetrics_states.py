"""The states that a member would hold in torchmetrics, such as `tp` and `confmat`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from torch_confmat._fuse.translation import MemberScore
from torch_confmat._scores.record import Record

_OUTCOMES = ("tp", "fp", "tn", "fn")


class StateForm(NamedTuple):
    """All of these states start as zeros, or as an empty list, whose `shape` is None."""

    shape: tuple[int, ...] | None
    dtype: torch.dtype | None
    reduction: Any

    def empty(self, device: torch.device) -> Any:
        return [] if self.shape is None else torch.zeros(self.shape, dtype=self.dtype, device=device)


def forms_of(metric: Metric) -> dict[str, StateForm]:
    def form(name: str, default: Any) -> StateForm:
        is_tensor = isinstance(default, Tensor)
        shape, dtype = (tuple(default.shape), default.dtype) if is_tensor else (None, None)
        return StateForm(shape, dtype, metric._reductions[name])

    return {name: form(name, default) for name, default in metric._defaults.items()}


def holds_rows(states: Iterable[Any]) -> bool:
    """Whether a torchmetrics metric with these states has counted anything."""
    tensors_and_lists = (each for each in states if not getattr(each, "is_meta", False))
    return any(bool(each.any() if isinstance(each, Tensor) else each) for each in tensors_and_lists)


def follow_from_matrix(score: MemberScore) -> bool:
    """Those of the other scores hold each row, or what only torchmetrics counts."""
    return score.tally is None


def of_matrix(record: Record, forms: dict[str, StateForm], device: torch.device) -> dict[str, Tensor]:
    if "confmat" in forms:
        return {"confmat": record.counts.tensor(record.counts.values).to_dense().to(device)}
    states = {}
    for name in _OUTCOMES:
        by_class = torch.from_numpy(getattr(record.scorer.classes, name)).long()
        if record.layout.kind == "binary":
            by_class = by_class[1:]
        states[name] = (by_class.sum(0, keepdim=True) if forms[name].shape == (1,) else by_class).to(device)
    return states
