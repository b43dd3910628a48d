"""The ids of the rows that the callback counts from one loader in one pass."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from torch_confmat._inputs.ids import SAMPLE
from torch_confmat._metric.settings import Settings
from torch_confmat._scores.record import Record
from torch_confmat._steps.free_ids import NOT_THE_BATCH, free_ids, rows_of
from torch_confmat._steps.step import Step
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.samples import Samples

_STAND_INS_OF_A_RANK = 1 << 40
_MIXED = "Some batches of this loader came with `ids`, and some without. Give `ids` with every batch or with none."


class LoaderIds:
    """A run must not end for want of ids. So rows that have none get stand-ins, and the result then shows no ids."""

    def __init__(self, rank: int) -> None:
        self._next_stand_in = (rank + 1) * _STAND_INS_OF_A_RANK
        self._were_given: bool | None = None
        self._position: int | None = None  # of the latest batch
        self._hold: Tensor | None = None
        self._why_none: str | None = None

    def of_batch(self, settings: Settings, step: Step, batch: Any, target: Any, given: Any) -> Any:
        if self._were_given not in (None, given is not None):
            raise ValueError(_MIXED)
        self._were_given = given is not None
        if given is not None:
            return given
        if step.position == self._position and (settings.keep_samples or SAMPLE in settings.group_by):
            self._why_none = self._why_none or "a step feeds its rows in several parts, or more than once"
        self._position = step.position
        if self._why_none is None:
            found = free_ids(step, batch, target)
            if found.hold is not None:
                self._hold = found.hold if self._hold is None else self._hold & found.hold
            if found.ids is not None:
                return found.ids
            self._why_none = found.why_none
        first, self._next_stand_in = self._next_stand_in, self._next_stand_in + rows_of(target)
        return np.arange(first, self._next_stand_in)

    def why_none(self) -> str | None:
        """This waits for the device."""
        return self._why_none or (NOT_THE_BATCH if self._hold is not None and not self._hold.cpu() else None)


def without_ids(record: Record, why: str) -> Record:
    """Drops all that names a row by its id. Rows that are groups go by their order instead."""
    parts = {kind: part for kind, part in record.parts.items() if kind not in (Mistakes, Samples)}
    if SAMPLE in record.groupings:
        by_name = record.part(Groupings).by_name
        count = len(by_name[SAMPLE].keys)
        parts[Groupings] = Groupings(
            by_name | {SAMPLE: replace(by_name[SAMPLE], keys=np.arange(count), numbered=count)}
        )
    note = f"The rows have no ids, because {why}. To see the mistakes, give `ids` beside preds and target."
    return replace(record, parts=parts).remarking(note, Mistakes.name, Samples.name)
