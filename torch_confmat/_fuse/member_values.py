"""Each member's value, with the shape and the dtype that torchmetrics gives it."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.classification import BinaryMatthewsCorrCoef
from torchmetrics.functional import classification

from torch_confmat._common.devices import send
from torch_confmat._fuse.evidence import Evidence
from torch_confmat._fuse.ratios import RATIOS, Ratios, counts_by_class, counts_of_top_k
from torch_confmat._fuse.translation import Wanted
from torch_confmat._inputs.batch import Rules
from torch_confmat._scores.averaging import Policy, decisions, divide
from torch_confmat._scores.record import Record
from torch_confmat._scores.score_table import SCORES
from torch_confmat._tallies.exact_match import ExactMatch
from torch_confmat._tallies.top_k import TopKByClass

_NORMALIZED_OVER = {"true": (-1,), "pred": (-2,), "all": (-2, -1)}


class MemberValues:
    def __init__(self, members: Mapping[str, Wanted], rules: Rules) -> None:
        self._rules = rules
        alike: dict[tuple[int, str | None], dict[str, Wanted]] = {}
        for name, wanted in members.items():
            if wanted.score in RATIOS:
                alike.setdefault((wanted.top_k, wanted.average), {})[name] = wanted
        self._ratios = [(top_k, Ratios(each, average, rules)) for (top_k, average), each in alike.items()]
        self._others = {name: wanted for name, wanted in members.items() if wanted.score not in RATIOS}
        self.need_only_sums = not self._others and all(top_k == 1 for top_k, _ in self._ratios)

    def of_sums(self, sums: Any, device: torch.device, evidence: Evidence | None = None) -> dict[str, Tensor]:
        """The ratios. Only those of top-k need `evidence`."""
        values: dict[str, Tensor] = {}
        plain = counts_by_class(sums, self._rules)
        for top_k, ratios in self._ratios:
            counts = plain
            if top_k > 1 and evidence is not None:
                counts = counts_of_top_k(evidence.tally(TopKByClass).reshape(-1, self._rules.layout.size), top_k)
            values.update(zip(ratios.names, _each_as_float32(ratios.values(counts), device), strict=True))
        return values

    def of(self, evidence: Evidence, device: torch.device) -> dict[str, Tensor]:
        values = self.of_sums(evidence.class_sums(), device, evidence) if self._ratios else {}
        for name, wanted in self._others.items():
            if wanted.score == "matrix":
                values[name] = _normalized(evidence.matrix(), wanted.normalize, device)
            elif wanted.score == "exact_match":
                wrong, right = evidence.tally(ExactMatch)
                values[name] = _as_float32(divide(right, right + wrong, 0), device)
            else:
                values[name] = _as_float32(_of_record(evidence.record, wanted), device)
        return values


def _as_float32(values: Any, device: torch.device) -> Tensor:
    if isinstance(values, Tensor):
        return values.float()
    tensor = torch.from_numpy(np.array(values, np.float32))
    return tensor if device.type == "cpu" else send(tensor, device)


def _each_as_float32(lines: Any, device: torch.device) -> Sequence[Tensor]:
    if device.type == "cpu" and type(lines) is np.ndarray:  # which is quicker than `unbind`
        return [torch.from_numpy(np.array(line, np.float32)) for line in lines]
    return _as_float32(lines, device).unbind()


def _normalized(matrix: Tensor, over: str | None, device: torch.device) -> Tensor:
    matrix = matrix if matrix.device == device else send(matrix, device)
    if over is None:
        return matrix
    counts = matrix.float()
    return counts.div_(counts.sum(_NORMALIZED_OVER[over], keepdim=True)).nan_to_num_(0)


def _of_record(record: Record, wanted: Wanted) -> Any:
    if wanted.score == "mcc":
        return _mcc(record)
    if wanted.score not in ("auroc", "average_precision"):
        return record.score(wanted.score, "micro")
    # An area that is undefined stays out of an average. Anywhere else it has torchmetrics' value.
    found = record.score(wanted.score, wanted.average)
    only_class_0 = not record.counts.actual.any()
    return np.where(np.isnan(found), _undefined_area(wanted.score, record.layout.kind, only_class_0), found)


@functools.cache
def _undefined_area(score: str, task: str, only_class_0: bool) -> float:
    """What this release of torchmetrics gives a class with no positives. It depends on the other targets too."""
    scores, labels = torch.tensor([[0.5, 0.3, 0.2], [0.3, 0.5, 0.2]], device="cpu"), torch.arange(2, device="cpu")
    arguments = {
        "binary": (scores[:, 0], 0 * labels),
        "multiclass": (scores, 0 * labels if only_class_0 else labels, 3, None),
        "multilabel": (scores, (scores > 0.4).long(), 3, None),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(classification, f"{task}_{score}")(*arguments[task]).reshape(-1)[-1].item()


def _mcc(record: Record) -> Any:
    """Multilabel decisions are pooled. For a 2 x 2 matrix with an empty line, torchmetrics has its own rules."""
    if record.layout.side > 2:
        return np.nan_to_num(record.score("mcc", None))
    cells = record.counts.tensor(record.counts.values).view(-1, 2, 2).sum(0)
    if cells.sum(0).all() and cells.sum(1).all():
        return SCORES["mcc"].value(decisions(cells.numpy().reshape(1, 4), Policy()), None)[0]
    theirs = BinaryMatthewsCorrCoef().cpu()
    theirs.confmat = cells
    return BinaryMatthewsCorrCoef.compute(theirs).item()  # without its wrapper, which would sync
