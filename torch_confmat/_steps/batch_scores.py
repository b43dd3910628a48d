"""The scores that a metric gave the steps of an evaluation, to find out whether their mean was logged."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_confmat._steps.step import Pass

_MOST_SCORES = 32  # of a step, so that a key for each of many classes does not fill the memory

# Given a loader, the scores of all its rows on this rank. With several ranks, only those that are means over rows.
ScoresOfPass = Callable[[int | None], Mapping[str, float]]


class BatchScores:
    def __init__(self, pass_: Pass, of_pass: ScoresOfPass) -> None:
        self.pass_, self.pass_was_read = pass_, False
        self._of_pass = of_pass
        self._by_loader: dict[int | None, list[tuple[int, dict[str, Tensor]]]] = {}

    def add(self, loader: int | None, rows: int, scores: Mapping[str, Any]) -> None:
        """Keeps the scores where they are, so a device is not waited for."""
        numbers = ((key, each) for key, each in scores.items() if isinstance(each, Tensor) and each.ndim == 0)
        self._by_loader.setdefault(loader, []).append((rows, dict(islice(numbers, _MOST_SCORES))))

    def is_misleading_mean(self, key: str, logged: float, other_ranks: bool, synced: bool) -> bool:
        """Whether a logged value is the mean of one of the scores, and yet not the score of the pass."""
        matches = list(self._with_the_mean(key, logged, other_ranks))
        if other_ranks and not synced:  # it is then only this rank's
            return bool(matches)
        of_pass = [self._of_pass(loader).get(name, np.nan) for loader, name in matches]
        return bool(matches) and not _is_among(logged, np.array(of_pass)).any()

    def _with_the_mean(self, key: str, logged: float, other_ranks: bool) -> Iterator[tuple[int | None, str]]:
        """Each loader and score whose mean this is, by rows or by batches.

        A score that is the same for every batch may be matched by chance, and its mean does no harm unless other ranks'
        batches differ. So it counts only there, and under its own name.
        """
        for loader, steps in self._by_loader.items():
            rows, scores = zip(*steps, strict=True)
            names = [name for name in scores[0] if all(name in each for each in scores)]
            if len(steps) < 2 or not names or not any(rows):
                continue
            table = torch.stack([each[name] for each in scores for name in names]).detach().cpu().double().numpy()
            table = table.reshape(len(steps), len(names))
            telling = (np.ptp(table, axis=0) > 0) | [other_ranks and name in key for name in names]
            fitting = _is_among(logged, table.mean(0)) | _is_among(logged, np.average(table, 0, rows))
            yield from ((loader, names[index]) for index in np.flatnonzero(telling & fitting))


def _is_among(logged: float, values: np.ndarray) -> np.ndarray:
    """For each value, whether it is the logged one, as it is or in percent."""
    return np.asarray(np.isclose(logged, [values, 100 * values], rtol=1e-5, atol=0).any(0))
