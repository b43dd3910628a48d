"""What a back end does, and how plain torch does it on any device without waiting for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_confmat._count import reference, score_facts
from torch_confmat._inputs import tags
from torch_confmat._inputs.batch import Batch, Rules
from torch_confmat._inputs.tags import Tagging

# What counting found out, with a value for each position in the target's order: "slots", and the job's facts. Where
# slots are only needed to tell what was counted, they may come as int32 under NARROW_SLOTS instead.
Found = dict[str, Any]
NARROW_SLOTS = "narrow slots"
# Called with a batch and its number of each fault, before anything is added. Only the CPU knows them in time.
Refuse = Callable[[Batch, Sequence[int]], None]
# Adds a batch to a table, if it is given one, in a single step.
Count = Callable[[Batch, Tensor | None, Refuse], Found]

# A batch is cut into parts of at most these sizes, which bounds the scratch memory.
_MOST_POSITIONS, _MOST_SCORES = 1 << 21, 1 << 25


class Job(NamedTuple):
    """What is wanted of a batch."""

    table: bool = True  # whether there is one to add to
    slots: bool = False
    by_row: bool = False  # the table has a line for each row of the batch
    facts: frozenset[str] = frozenset()  # some of `score_facts.NAMES`; these need `slots` too
    top_k: int = 0


class Backend:
    on_host = False  # whether it reads each batch's values, and so can refuse them at once
    at_once = 1 << 20  # scores that the tallies work on at a time
    most_listed = _MOST_POSITIONS  # up to this many positions, the tallies get all their slots from the counting
    fewest_for_a_table = 1  # positions in a row, for it to be counted in a table of its own

    def check_device(self, device: torch.device) -> None:
        """Raises if it cannot count there."""

    def prepare(self, batch: Batch, rules: Rules, job: Job) -> Count:
        """The function that counts batches of this one's shapes, strides and dtypes."""
        return partial(_count, rules, job)

    def locate(self, batch: Batch, rules: Rules) -> Tensor:
        """The slot of every position, flat."""
        return reference.locate(batch, rules)

    def rivals(self, scores: Tensor, actual: Tensor, most: int) -> Tensor:
        return score_facts.rivals(scores, actual[:, None], most)

    def read_entities(self, tokens: Tensor, tagging: Tagging, rules: Rules) -> tuple[Tensor, Tensor]:
        return tags.read(tokens, tagging, rules)

    def add_values(
        self, how: str, table: Tensor, values: Tensor, slots: Any, rules: Rules, plainly: Callable[[Tensor], None]
    ) -> None:
        """Adds a fact of unweighted multiclass positions to its tally's table, as "ranks", "digits" or "confidences".

        `slots` may be None if every position was counted. `plainly` does the same to a table in plain torch.
        """
        plainly(table)


def _count(rules: Rules, job: Job, batch: Batch, table: Any, refuse: Refuse) -> Found:
    most = min(_MOST_POSITIONS, batch.positions_for(_MOST_SCORES)) if job.facts else _MOST_POSITIONS
    parts = list(batch.split(most, rules))
    if not (job.slots or job.by_row):
        own = table if len(parts) == 1 else torch.zeros_like(table)
        for part in parts:
            reference.accumulate(part, rules, own)
        if own is not table:
            table += own
        return {}
    if rules.layout.kind == "multilabel":  # its parts need not be runs of the target's order
        parts = [batch]
    each = [_locate_with_facts(part, rules, job) for part in parts]
    found = each[0] if len(each) == 1 else {name: torch.cat([part[name] for part in each]) for name in each[0]}
    if table is not None:
        reference.add_slots(table, found["slots"], batch.weight, rules)
    return found


def _locate_with_facts(batch: Batch, rules: Rules, job: Job) -> Found:
    slots = reference.locate(batch, rules)
    return {"slots": slots} | (score_facts.of(batch, slots, rules, job.facts, job.top_k) if job.facts else {})
