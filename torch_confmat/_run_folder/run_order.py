"""Which of a run's evaluations matter most, and where each stands in the run."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch_confmat._run_folder.evaluations import Evaluation

_TESTS_ALWAYS_OPEN = 10


class RunOrder:
    """`evaluations` go by name, in the order in which they were made."""

    def __init__(self, evaluations: Mapping[str, Evaluation]) -> None:
        self._all = dict(evaluations)
        self._tests = [name for name, each in evaluations.items() if not each.training]
        self._series: dict[str, list[str]] = {}  # of the fit
        for name, each in evaluations.items():
            if each.training:
                self._series.setdefault(each.series, []).append(name)
        self.judged_by = self.watched = ""  # the score that picks the best, and the series that the page opens on
        records = [found for names in self._series.values() if (found := self._each_best_so_far(names))]
        self.best = {names[-1] for names in records}
        self.open_whole = {*self.best, *(names[-1] for names in self._series.values()), *self._tests}
        # A resume from an earlier checkpoint can make any of these the best again.
        self.kept_whole = self.open_whole.union(*records)

    def _each_best_so_far(self, names: list[str]) -> list[str]:
        last = self._all[names[-1]]
        if not last.judge:
            return []
        key, higher, *deciding = last.judge
        series = deciding[0] if deciding and deciding[0] else last.series
        self.judged_by, self.watched = self.judged_by or key, self.watched or series
        by_step = {self._all[name].step: self._all[name].scores.get(key) for name in self._series.get(series, ())}
        found, best = [], None
        for name in names:
            if (value := by_step.get(self._all[name].step)) is not None:
                merit = float(value) if higher else -float(value)
                if best is None or merit > best:
                    found.append(name)
                    best = merit
        return found

    def droppable(self) -> list[str]:
        """Lists what a full page may leave out, the most wanted first: validation, spread evenly over the run."""
        best_steps = {self._all[name].step for name in self.best}
        ranks = {
            name: (series == "train", -(index & -index or len(names)), -index)
            for series, names in self._series.items()
            for index, name in enumerate(names)
            if name not in self.open_whole and self._all[name].step not in best_steps
        }
        return self._tests[-_TESTS_ALWAYS_OPEN - 1 :: -1] + sorted(ranks, key=ranks.__getitem__)

    def points(self) -> dict[str, dict[str, Any]]:
        """Describes each evaluation for the charts. A foreign one is of weights that this run never had."""
        fits = [each for each in self._all.values() if each.training]
        reached: dict[str, int] = {}
        for each in fits:
            reached.update(each.lineage or {each.stretch: each.step})
        repeats, points = Counter[Any](), {}
        for name, each in self._all.items():
            of_this_run = not fits or each.stretch == fits[-1].stretch or each.step <= reached.get(each.stretch, -1)
            series = f"{each.series} (separate)" if not each.training and each.series in self._series else each.series
            points[name] = {
                "id": name,
                "series": series,
                "epoch": each.epoch,
                "step": each.step,
                "training": each.training,
                "best": name in self.best,
                "foreign": each.epoch is None or not of_this_run,
                "untrained": each.epoch is None and of_this_run,
                "repeat": repeats[series, each.step],
                "scores": each.scores,
            }
            repeats[series, each.step] += 1
        return points
