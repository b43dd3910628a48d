"""A batch as the tallies read it: named columns, each worked out when it is first asked for.

A column has an entry for each position, row after row; only ids and keys have one for each row. For yes-or-no counts
an entry is a vector, with a value for each label.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._count import score_facts
from torch_confmat._count.plain_torch import NARROW_SLOTS, Backend
from torch_confmat._inputs.batch import Batch, Rules, at_least_float32
from torch_confmat._inputs.ids import is_key_column

Columns = dict[str, Any]  # tensors, or arrays for what stays on the host
Fact = Callable[["Rows"], Any]

VECTOR = 16  # float32 values
_LONG = 1 << 16
_FROM_COUNTING = ("slots", NARROW_SLOTS, *score_facts.NAMES)


class NotKept(ValueError):
    """The result lacks what a question needs."""


@dataclass(frozen=True)
class Request:
    """What a metric's settings ask to have kept."""

    rules: Rules
    kinds: tuple[Any, ...] = ()  # classes of `Part`
    top_k: int = 0
    keep_mistakes: int = 0
    group_by: tuple[str, ...] = ()
    by_group: tuple[Any, ...] = ()  # the additive kinds that each group keeps for itself


@dataclass
class Rows:
    request: Request
    count: int
    columns: Columns
    batch: Batch | None = None  # while the user's tensors are at hand, the first facts come from them
    backend: Backend = Backend()  # noqa: RUF009 (immutable)
    all_counted: bool = False  # if it is known that no position is left out

    @classmethod
    def none(cls, request: Request) -> "Rows":
        rules, keys = request.rules, np.empty(0, np.int64)
        shape = (0,) if rules.multiclass else (0, rules.layout.matrices)
        columns = {"slots": np.empty(shape, np.int64), "scores": np.empty((0, rules.scores_a_position), np.float32)}
        columns |= {"weights": np.empty(shape)} if rules.weighted else {}
        tensors = {name: torch.from_numpy(column) for name, column in columns.items()}
        return cls(request, 0, tensors | {"ids": keys} | {f"by {name}": keys for name in request.group_by})

    @property
    def rules(self) -> Rules:
        return self.request.rules

    @property
    def positions(self) -> int:
        if self.batch is None:
            return len(slots(self))
        return self.batch.target.numel() // self.rules.layout.matrices

    @property
    def has_scores(self) -> bool:
        return "scores" in self.columns or (self.batch is not None and self.batch.preds.is_floating_point())

    def source(self) -> Batch:
        if self.batch is None:
            raise NotKept("These rows were kept without all that they held.")
        return self.batch

    def by_position(self, values: Tensor) -> Tensor:
        """Reshapes values from the target's shape to a column's."""
        if self.rules.layout.kind == "multilabel":
            return _classes_last(values)
        if self.rules.multiclass:
            return values if values.ndim == 1 else values.reshape(-1)
        return values.reshape(-1, 1)

    def keys(self) -> Columns:
        return {name: column for name, column in self.columns.items() if is_key_column(name)}

    def take(self, facts: Iterable[Fact]) -> Columns:
        """Works out these columns. For hard labels, those that need scores are left out."""
        wanted = [each for each in facts if self.has_scores or each.__name__ in self.columns or each in _OF_LABELS]
        return {each.__name__: column for each in wanted if (column := each(self)) is not None}

    def are_at_most(self, scores: int) -> bool:
        return self.batch is None or self.batch.preds.numel() <= scores

    def pieces(self, most_scores: int) -> Iterator["Rows"]:
        """Runs of positions, without their keys, whose facts take a bounded amount of scratch memory."""
        if self.batch is None or self.are_at_most(most_scores):
            yield self
            return
        known, start = {name: self.columns[name] for name in _FROM_COUNTING if name in self.columns}, 0
        for part in self.batch.split(self.batch.positions_for(most_scores), self.rules):
            piece = Rows(self.request, len(part.target), {}, part, self.backend, self.all_counted)
            piece.columns = {name: column[start : start + piece.positions] for name, column in known.items()}
            start += piece.positions
            yield piece

    def need_scores(self, what: str) -> None:
        if not self.has_scores:
            raise TypeError(f"{what} needs scores, but preds holds labels. Pass the scores.")

    def need_one_prediction_and_id(self, what: str) -> None:
        if self.positions != self.count:
            raise ValueError(
                f"{what} needs one prediction per row, but target has shape {tuple(self.source().target.shape)}. "
                "Flatten the batch and give each position an id, or for a matrix of each row use group_by='sample'."
            )
        if "ids" not in self.columns:
            raise ValueError(f"{what} needs `ids`: an integer or a string for each row, such as its dataset index.")


def _classes_last(values: Tensor) -> Tensor:
    return values if values.ndim == 2 else values.movedim(1, -1).reshape(-1, values.shape[1])


def as_array(column: Any) -> np.ndarray:
    """Converts a column to NumPy. This waits for the device."""
    return column.cpu().numpy() if isinstance(column, Tensor) else column


def end_to_end(columns: Sequence[Any]) -> Any:
    """A copy. Tensors stay on their device, unless they are mixed with others."""
    if any(type(column) is np.ndarray or column.device != columns[0].device for column in columns):
        return np.concatenate([*map(as_array, columns)])
    if columns[0].is_cpu and columns[0].numel() >= _LONG:  # NumPy asks for huge pages, which fill several times faster
        return torch.from_numpy(np.concatenate([*map(as_array, columns)]))
    return torch.cat(list(columns))


def joined(pieces: Sequence[Columns]) -> Columns:
    return {name: end_to_end([piece[name] for piece in pieces]) for name in pieces[0]}


def fact(function: Fact) -> Fact:
    """Makes a function of rows into a column of its name, which is worked out only if the rows lack it."""
    name = function.__name__

    @functools.wraps(function)
    def column(rows: Rows) -> Any:
        if name not in rows.columns:
            rows.columns[name] = function(rows)
        return rows.columns[name]

    return column


@fact
def scores(rows: Rows) -> Tensor:
    """(positions, classes), or a column for each label. It may be the user's own memory."""
    preds = at_least_float32(rows.source().preds)
    return _classes_last(preds) if rows.rules.multiclass else rows.by_position(preds)


@fact
def slots(rows: Rows) -> Tensor:
    """Each position's slot, which also tells whether it was masked, ignored or invalid."""
    if NARROW_SLOTS in rows.columns:
        return rows.columns[NARROW_SLOTS].long()
    batch = rows.source()
    return rows.by_position(rows.backend.locate(batch, rows.rules).view(batch.target.shape))


@fact
def counted(rows: Rows) -> Tensor | None:
    """Whether each position was counted, or None if all were."""
    if rows.all_counted:
        return None
    return rows.columns["truth"] >= 0 if "truth" in rows.columns else slots(rows) >= FIRST_CELL


@fact
def actual(rows: Rows) -> Tensor:
    """The class, or for yes or no a 0 or a 1. Where nothing was counted, it is 0."""
    if rows.batch is not None:
        target, mask = rows.by_position(rows.batch.target).long(), None if rows.all_counted else counted(rows)
        return target if mask is None else target * mask
    if "truth" in rows.columns:
        return rows.columns["truth"].clamp(min=0).long()
    cells = (slots(rows) - FIRST_CELL).clamp_(min=0)
    return cells // rows.rules.layout.side if rows.rules.multiclass else cells >> 1 & 1


@fact
def truth(rows: Rows) -> Tensor:
    """`actual` and `counted` in one narrow column, for the curves to keep. It is -1 where nothing was counted."""
    classes, mask = actual(rows).to(torch.int16 if rows.rules.multiclass else torch.int8), counted(rows)
    return classes if mask is None else classes.where(mask, -1)


@fact
def predicted(rows: Rows) -> Tensor:
    """The class of a multiclass position. It has no meaning where nothing was counted."""
    if "slots" not in rows.columns and NARROW_SLOTS not in rows.columns:
        return scores(rows).argmax(1)
    return (slots(rows) - FIRST_CELL) % rows.rules.layout.side


@fact
def weights(rows: Rows) -> Tensor | None:
    """Each position's weight, which is 0 where it was not counted. None without weights."""
    if rows.batch is None or rows.batch.weight is None:
        return None
    given, mask = rows.by_position(rows.batch.weight), counted(rows)
    return given.to(torch.float64, copy=True) if mask is None else given.double().where(mask, 0)


@fact
def probabilities(rows: Rows) -> Tensor:
    given = scores(rows)
    if not rows.rules.from_logits:
        return given
    if not rows.rules.multiclass:
        # In float32, the CPU rounds the end of a tensor otherwise than the rest, so the batch split would show.
        return (given.double() if given.is_cpu else given).sigmoid().to(given.dtype)
    given = given.contiguous()  # a row must round the same in any layout
    if given.is_cpu and not math.isnan((shares := _softmax(given)).numpy()[:, 0].sum()):
        return shares
    return _softmax(given.clamp(max=torch.finfo(given.dtype).max))  # infinite scores share all the probability


def _softmax(logits: Tensor) -> Tensor:
    """Takes the softmax over the classes.

    On the CPU, torch takes three times as long for a row that is shorter than one vector.
    """
    classes = logits.shape[1]
    if not logits.is_cpu or classes >= VECTOR:
        return logits.softmax(1)
    return torch.nn.functional.pad(logits, (0, VECTOR - classes), value=-np.inf).softmax(1)[:, :classes]


@fact
def margins(rows: Rows) -> Tensor:
    """How far the prediction beat the actual class, or the threshold. NaN for a hard label."""
    if not rows.has_scores:
        return torch.full_like(slots(rows), torch.nan, dtype=torch.float32)
    given = scores(rows)
    if rows.rules.multiclass:
        gaps = given.gather(1, predicted(rows)[:, None]).sub_(given.gather(1, actual(rows)[:, None]))[:, 0]
    else:
        cuts = rows.rules.cuts_for(given)
        gaps = (given - (cuts if rows.rules.from_logits else cuts.clamp(max=1))).abs_()
    return gaps.float().nan_to_num_(0, torch.inf)  # two infinite scores tie


_OF_LABELS = (slots, weights, margins)
