"""Reads entities from tags, with tensor operations whose shapes do not depend on the values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL
from torch_confmat._inputs.batch import Batch, Rules
from torch_confmat._inputs.class_names import NONE

MAX_TAGS = 2048

# The prefixes of each scheme, beside O. BILOU is IOBES under other letters.
SCHEMES = {"IOB1": "BI", "IOB2": "BI", "IOE2": "IE", "IOBES": "BIES", "BILOU": "BILU"}
STARTS, CONTINUES, CLOSES = 1, 2, 4


@dataclass(frozen=True)
class Tagging:
    tags: tuple[str, ...]
    scheme: str
    strict: bool

    def __post_init__(self) -> None:
        if self.scheme not in SCHEMES:
            raise ValueError(f"Unknown scheme {self.scheme!r}. Choose from: {', '.join(SCHEMES)}.")
        if len(self.tags) > MAX_TAGS:
            raise ValueError(f"{len(self.tags):,} tags is past the limit of {MAX_TAGS:,}. Group the entity types.")
        for tag in self.tags:
            if tag != "O" and not (tag[:1] in [*SCHEMES[self.scheme]] and tag[1:2] in ("", "-") and tag[2:] != NONE):
                others = [name for name, prefixes in SCHEMES.items() if tag[1:2] == "-" and tag[0] in prefixes]
                advice = f"It belongs to {' or '.join(others)}: set scheme." if others else "Rename it."
                raise ValueError(
                    f"The tag {tag!r} is outside the scheme {self.scheme}, which has O and "
                    f"{', '.join(f'{prefix}-<type>' for prefix in SCHEMES[self.scheme])}. {advice}"
                )
        if not self.types:
            raise ValueError("tag_names holds no entity tag, such as B-PER.")

    @cached_property
    def types(self) -> tuple[str, ...]:
        return tuple(sorted({_type(tag) for tag in self.tags if tag != "O"}))

    @property
    def restarts(self) -> bool:
        """Whether, after a B that starts nothing, an I starts the entity."""
        return self.strict and self.scheme == "IOB1"

    @cached_property
    def type_of_each_tag(self) -> np.ndarray:
        """With one more entry, for the O that stands before and after each row."""
        place = {name: index for index, name in enumerate(self.types)}
        return np.array([len(place) if tag == "O" else place[_type(tag)] for tag in (*self.tags, "O")])

    @cached_property
    def transitions(self) -> np.ndarray:
        """For each tag and the next: whether the next starts an entity, continues one, or lets one close before it."""
        after = np.array([{"L": "E", "U": "S"}.get(tag[0], tag[0]) for tag in (*self.tags, "O")])
        before, types = after[:, None], self.type_of_each_tag
        same = types[:, None] == types
        continues = same & np.isin(before, ["B", "I"]) & np.isin(after, ["I", "E"])
        starts, closes = ~continues & (after != "O"), np.ones_like(same)
        if self.strict and self.scheme == "IOB1":  # B only parts two entities of one type
            starts = (after == "I") & (~same | (before == "B")) | (after == "B") & same
            closes = ~((before == "B") & (after == "B") & ~same)
        elif self.strict:
            starts = starts if self.scheme == "IOE2" else np.isin(after, ["B", "S"])
            closes = closes if self.scheme == "IOB2" else np.isin(before, ["E", "S"])
        return STARTS * starts + CONTINUES * continues + CLOSES * closes


def _type(tag: str) -> str:
    return tag[2:] or "entity"


def check_rows(batch: Batch) -> None:
    if batch.target.ndim != 2:
        raise ValueError(
            f"target has shape {tuple(batch.target.shape)}, but entities need (rows, tokens), since none may cross "
            "from one row to the next. Pass the batch padded and unflattened."
        )
    if batch.weight is not None and batch.weight.stride(1) and batch.target.shape[1] > 1:
        raise ValueError("An entity spans several tokens, so `weight` must have one value for each row.")


def read(tokens: Tensor, tagging: Tagging, rules: Rules) -> tuple[Tensor, Tensor]:
    """From the (rows, tokens) slots of a matrix of tags to the (rows, 2 * tokens) slots of one of entities.

    Also gives, for each row and class, its numbers of entities with a wrong boundary, missed and spurious.
    """
    device, length, count, none = tokens.device, tokens.shape[1], len(tagging.tags), len(tagging.types)
    steps = torch.arange(length, device=device, dtype=torch.int32)

    # Counted tokens move to the front, in order. The others fill the row from its end, and read as O.
    counted = tokens >= FIRST_CELL
    seen = counted.cumsum(1)
    padded = tokens.new_zeros(len(tokens), length + 2, dtype=torch.int32)
    padded.scatter_(1, torch.where(counted, seen, seen + (length - steps)), tokens.int())

    def both_tags() -> np.ndarray:
        return np.pad(np.divmod(np.arange(count * count), count), ((0, 0), (FIRST_CELL, 0)), constant_values=count)

    tags = torch.stack([_look_up(side, padded) for side in rules.constant("tags", device, both_tags, torch.int32)])
    transitions = rules.constant("transitions", device, lambda: tagging.transitions.ravel(), torch.uint8)
    moves = _look_up(transitions, torch.add(tags[..., 1:], tags[..., :-1], alpha=count + 1))
    starts, linked, closes = ((moves & flag).bool() for flag in (STARTS, CONTINUES, CLOSES))
    if tagging.restarts:
        linked[..., 1:] &= ~starts[..., 1:] | starts[..., :-1] | linked[..., :-1]

    # Each token learns where its chain of linked tokens began, and whether that was a proper start.
    heads = ((2 * steps + starts[..., :-1]) * ~linked[..., :-1]).cummax(-1).values
    ends = (heads & 1).bool() & ~linked[..., 1:] & closes[..., 1:]
    matched = ends[0] & ends[1] & (heads[0] == heads[1])
    alone = ends & ~matched

    types = _look_up(rules.constant("types", device, lambda: tagging.type_of_each_tag, torch.int32), tags[..., 1:-1])
    actual = (FIRST_CELL + types[0] * (none + 1) + none + (types[1] - none) * matched) * ends[0]
    faults = padded[:, 1:-1] * (padded[:, 1:-1] < FIRST_CELL)
    slots = torch.cat([actual + faults, (FIRST_CELL + none * (none + 1) + types[1]) * alone[1]], 1)

    first = (heads >> 1).long()
    inside = torch.zeros_like(heads).scatter_add_(-1, first, ends.int()).gather(-1, first)
    apart = (inside * (steps + 1)).cummax(-1).values.flip(0) <= heads >> 1  # no entity of the other side overlaps it
    kinds, their_types = torch.stack([alone[0] & ~apart[0], *(alone & apart)], -1), torch.stack([types[0], *types], -1)
    errors = heads.new_zeros(len(tokens), none + 1, 3).scatter_add_(1, their_types.long(), kinds.int()).long()
    return slots.long(), errors.flatten(1)


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.reshape(-1)).view(index.shape)
