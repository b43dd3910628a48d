"""One checked batch as the tallies see it. Whatever several of them need is worked out once, if it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_confmat._counting import scatter
from torch_confmat._counting.backends import Backend, host
from torch_confmat._counting.batch import Batch, Rules, at_least_float32
from torch_confmat._counting.layout import FIRST_CELL
from torch_confmat._tallies.keys import Keys

# Parts bound the scratch memory. On the CPU they also stay in the cache.
_SCORES_ON_HOST, _SCORES_ON_DEVICE = 1 << 18, 1 << 24


@dataclass
class Step:
    batch: Batch
    rules: Rules
    backend: Backend
    on_host: bool
    ids: Keys | None = None
    groups: dict[str, Keys] = field(default_factory=dict)
    located: Tensor | None = None  # the slots, flat, if they are known already
    all_valid: bool = False  # if it is known that no position has a fault
    row_tables: np.ndarray | None = None  # each row's own table, if the rows were counted one by one
    span_errors: Tensor | None = None

    @property
    def rows(self) -> int:
        return self.batch.target.shape[0]

    @property
    def slots(self) -> Tensor:
        """In the target's shape. They bring the mask, `ignore_index` and validity with them."""
        if self.located is None and self.on_host:
            self.located = torch.from_numpy(host.count(self.backend, self.batch, self.rules, listed=True).slots)
        elif self.located is None:
            self.located = self.backend.exact.locate(self.batch, self.rules)
        return self.located.view(self.batch.target.shape)

    @cached_property
    def valid(self) -> Batch:
        """The batch with a mask of what was counted, or None if all was. Elsewhere the target and the weight are 0."""
        preds, target, mask, weight = self.batch
        weight = None if weight is None else weight.double()
        if self.all_valid and mask is None and self.rules.ignore_index is None:
            return Batch(preds, target.long(), None, weight)
        counted = self.slots >= FIRST_CELL
        return Batch(preds, target.long() * counted, counted, None if weight is None else weight.where(counted, 0))

    def positions(self) -> Iterator[Batch]:
        """`valid` in parts, with one axis of positions. Scores have a second, of classes or labels or size 1."""
        valid = self.valid
        for part in valid.split(
            valid.positions_for(_SCORES_ON_HOST if self.on_host else _SCORES_ON_DEVICE), self.rules
        ):
            preds = at_least_float32(part.preds)
            if self.rules.multiclass:
                yield Batch(_by_position(preds), *(None if t is None else t.reshape(-1) for t in part[1:]))  # type: ignore[arg-type]
            else:
                lay_out = _by_position if self.rules.layout.kind == "multilabel" else _as_column
                yield Batch(lay_out(preds), *(None if t is None else lay_out(t) for t in part[1:]))  # type: ignore[arg-type]

    @cached_property
    def ranks(self) -> Tensor:
        """`ranks_of` each position."""
        found = [ranks_of(part.preds, part.target, self.backend) for part in self.positions()]
        return found[0] if len(found) == 1 else torch.cat(found)

    @cached_property
    def margins(self) -> Tensor:
        """For one prediction per row: how far the prediction beat the actual class, or the threshold. Signed."""
        scores = self.batch.preds.reshape(self.rows, -1)
        if not self.rules.multiclass:
            scores = at_least_float32(scores)
            cuts = self.rules.cuts_for(scores)
            return (scores - (cuts if self.rules.from_logits else cuts.clamp(max=1))).float()
        side = self.rules.layout.side
        cells = (self.slots.reshape(-1, 1) - FIRST_CELL).clamp_(min=0)
        predicted, actual = (at_least_float32(scores.gather(1, at)) for at in (cells % side, cells // side))
        return (predicted - actual).float()

    def need_scores(self, what: str) -> None:
        if not self.batch.preds.is_floating_point():
            raise TypeError(f"{what} needs scores, but preds holds labels. Pass the scores.")

    def need_rows(self, what: str) -> None:
        """Refuses a batch without one prediction and one id for each row."""
        if self.batch.target.numel() != self.rows * self.rules.layout.matrices:
            raise ValueError(
                f"{what} needs one prediction per row, but target has shape {tuple(self.batch.target.shape)}. Flatten "
                f"the batch and give each position an id, or for a matrix of each row use group_by='sample'."
            )
        if self.ids is None:
            raise ValueError(f"{what} needs `ids`: an integer or a string for each row, such as its dataset index.")

    def add_to(self, table: Tensor, slots: Tensor, mask: Tensor | None, amounts: Tensor | None) -> None:
        """Adds `amounts`, or ones, to a tally's table. What `mask` leaves out goes to slot 0."""
        slots = (slots if mask is None else slots * mask).reshape(-1)
        amounts = self.rules.one(table.device) if amounts is None else amounts.reshape(-1)
        if self.on_host:
            table.scatter_add_(0, slots, amounts.expand(slots.shape))
        else:
            scatter.add(table, slots, amounts)


def ranks_of(scores: Tensor, actual: Tensor, backend: Backend) -> Tensor:
    """How many classes come before the actual one. Ties go to the lower index, as in argmax."""
    if (ranks := backend.compiled("ranks", scores, actual)) is not None:
        return ranks
    own, classes = scores.gather(1, actual[:, None]), torch.arange(scores.shape[1], device=scores.device)
    return ((scores > own) | (scores == own) & (classes < actual[:, None])).sum(1)


def _by_position(values: Tensor) -> Tensor:
    return values if values.ndim == 2 else values.movedim(1, -1).reshape(-1, values.shape[1])


def _as_column(values: Tensor) -> Tensor:
    return values.reshape(-1, 1)


def unsigned(margins: np.ndarray) -> np.ndarray:
    """`Step.margins` as they are kept. Two infinite scores tie."""
    return np.where(np.isnan(margins), np.float32(0), np.abs(margins))
