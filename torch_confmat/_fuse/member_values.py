"""Each member's value, with the shape and the dtype that torchmetrics gives it."""

import functools
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.classification import BinaryMatthewsCorrCoef
from torchmetrics.functional import classification

from torch_confmat._common.devices import send
from torch_confmat._common.layout import Layout
from torch_confmat._fuse.counted import AllBatches, Counted
from torch_confmat._fuse.translation import AREAS, SHARES, Counting, MemberScore, Task
from torch_confmat._inputs.batch import Rules
from torch_confmat._scores.averaging import Policy, Ratio, decisions, divide
from torch_confmat._scores.record import Record
from torch_confmat._scores.score_rows import ClassRatio
from torch_confmat._scores.score_table import SCORES
from torch_confmat._scores.shares import Share, Shares
from torch_confmat._scores.sums import Sums, library_of
from torch_confmat._tallies.exact_match import ExactMatch
from torch_confmat._tallies.top_k import TopKByClass

_NORMALIZED_OVER = {"true": (-1,), "pred": (-2,), "all": (-2, -1)}


def share_of(score: MemberScore, layout: Layout, ignore_index: int | None) -> Share:
    """For one of `SHARES`: its ratio, and how torchmetrics averages that."""
    multiclass, binary = layout.kind == "multiclass", layout.kind == "binary"
    ratio: Any
    if score.name in ("accuracy", "hamming"):
        ratio = functools.partial(_share_of_decisions, multiclass, score.name == "accuracy")
    else:
        row = SCORES[score.name]
        assert isinstance(row, ClassRatio)
        ratio = row.ratio
    policy = Policy(
        1.0 if score.name == "hamming" else score.zero_division,  # it is one minus an accuracy, whose 0/0 is 0
        score.beta,
        ignore_index if multiclass and ignore_index in range(layout.size) else None,
        (0,) if binary else (),  # an average without the negative class is the positive class's score
        conventions="its Jaccard index" if score.name == "iou" else "torchmetrics",
    )
    return Share(ratio, "macro" if binary else score.average, policy)


def _share_of_decisions(multiclass: bool, of_right: bool, sums: Sums, beta: float) -> Ratio:
    """A class's accuracy is its recall, and a label's is its share of right decisions."""
    right, wrong = (sums.tp, sums.fn) if multiclass else (sums.tp + sums.tn, sums.fp + sums.fn)
    return right if of_right else wrong, right + wrong


class MemberValues:
    """Of members that count alike."""

    def __init__(self, scores: tuple[MemberScore, ...], task: Task, size: int, ignore_index: int | None) -> None:
        layout = self._layout = Layout(task, size)
        rules = Rules(layout)
        by_top_k: dict[int, dict[str, Share]] = {}
        for place, score in enumerate(scores):
            if score.name in SHARES:
                by_top_k.setdefault(score.top_k, {})[str(place)] = share_of(score, layout, ignore_index)
        self._shares = {top_k: Shares(shares, [], rules) for top_k, shares in by_top_k.items()}
        self._scores = {str(place): score for place, score in enumerate(scores)}

    def __call__(self, counted: Counted, device: torch.device) -> list[Tensor]:
        shares: dict[str, Any] = {}
        for top_k, each in self._shares.items():
            shares |= counted.shares(each) if top_k == 1 else each.of_sums(self._sums_of_top_k(counted, top_k))
        return [
            _as_float32(shares[place], device) if place in shares else _other(score, counted, device)
            for place, score in self._scores.items()
        ]

    def _sums_of_top_k(self, counted: Counted, k: int) -> Any:
        """The class sums, where a row is a hit if its class is among the first k. Only accuracy is asked of these."""
        by_rank = counted.tally(TopKByClass).reshape(-1, self._layout.size)
        hits, misses = by_rank[:k].sum(0), by_rank[k:].sum(0)
        return library_of(by_rank).stack([hits, 0 * hits, misses])


def _other(score: MemberScore, counted: Counted, device: torch.device) -> Tensor:
    if score.name == "matrix":
        return _normalized(counted.matrix(), score.normalize, device)
    if score.name == "exact_match":
        wrong, right = counted.tally(ExactMatch)
        return _as_float32(divide(right, right + wrong, 0), device)
    return _as_float32(_of_record(counted.record, score), device)


def why_it_differs(score: MemberScore, counting: Counting, counted: AllBatches) -> str | None:
    """What to warn of, if torchmetrics would have averaged in a class that has no such score."""
    if score.name in AREAS and score.average == "macro" and counted.record.total:
        undefined = np.isnan(counted.record.score(score.name, None))
        if undefined.any() and not undefined.all():
            return (
                f"The macro {score.name} leaves out each class for which it is undefined, such as class "
                f"{undefined.argmax()}, where torchmetrics averages in a 0. So it may be higher than before fuse."
            )
    ignored = counting.ignore_index
    is_macro = counting.task == "multiclass" and score.average == "macro" and score.needs_only_sums
    if is_macro and score.name != "iou" and ignored in range(counting.size) and counted.class_sums[1, ignored]:
        return (
            f"Class {ignored} is the ignore_index, but it was predicted. Those rows are misses of their own classes. "
            "torchmetrics also takes the ignored class into each macro average, mostly as a 0, and fuse does not. So "
            "these scores differ from those before fuse."
        )
    return None


def _as_float32(values: Any, device: torch.device) -> Tensor:
    if isinstance(values, Tensor):
        return values.float()
    tensor = torch.from_numpy(np.array(values, np.float32))
    return tensor if device.type == "cpu" else send(tensor, device)


def _normalized(matrix: Tensor, over: str | None, device: torch.device) -> Tensor:
    matrix = matrix if matrix.device == device else send(matrix, device)
    if over is None:
        return matrix
    counts = matrix.float()
    return counts.div_(counts.sum(_NORMALIZED_OVER[over], keepdim=True)).nan_to_num_(0)


def _of_record(record: Record, score: MemberScore) -> Any:
    if score.name == "mcc":
        return _mcc(record)
    if score.name not in AREAS:
        return record.score(score.name, "micro")
    # An area that is undefined stays out of an average. Anywhere else it has torchmetrics' value.
    found = record.score(score.name, score.average)
    only_class_0 = not record.counts.actual.any()
    return np.where(np.isnan(found), _undefined_area(score.name, record.layout.kind, only_class_0), found)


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
