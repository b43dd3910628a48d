"""What the members of one call of `fuse` have in common, and their copies too."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor

from torch_confmat._common.once import Once
from torch_confmat._fuse import batches
from torch_confmat._fuse.counted import Counted
from torch_confmat._fuse.member_values import MemberValues
from torch_confmat._fuse.translation import Counting, MemberScore
from torch_confmat._metric.settings import Settings


class Siblings:
    """Members meet anew in each epoch, so what takes time to prepare for them is kept here."""

    def __init__(self) -> None:
        self.once = Once()
        self._settings = functools.cache(Counting.settings)
        self._values = functools.cache(MemberValues)
        self.rules_of_positions = functools.cache(batches.rules_of_positions)

    def settings(self, counting: Counting, scores: Iterable[MemberScore]) -> Settings:
        """For a count that serves these scores."""
        return self._settings(counting, tuple(sorted({each.tally for each in scores if each.tally})))

    def values(
        self, counting: Counting, scores: tuple[MemberScore, ...], counted: Counted, device: torch.device
    ) -> list[Tensor]:
        """One for each of these scores."""
        if counting.by_whole_rows:
            return self._values((MemberScore("accuracy", "micro"),) * len(scores), "binary", 2, None)(counted, device)
        return self._values(scores, counting.task, counting.size, counting.ignore_index)(counted, device)
