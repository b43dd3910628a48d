"""Which of a run's evaluations matter most, and where each stands in the run."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch_confmat._run_folder.best import Moment, Monitor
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

        self._judged = {name: each for name, each in evaluations.items() if each.training and each.judge}
        self.latest_validation = next(reversed(self._judged), None)
        self.monitor = self._decided_monitor()
        bests = self._each_best_so_far()
        saved = [as_moment(each.saved) for each in self._judged.values()]
        self.best, self._saved = self._validated_at(bests[-1:]), self._validated_at(saved[-1:])
        # The best may be from the middle of an epoch, and training is scored only at its end.
        best_epochs = {self._all[name].epoch for name in self.best}
        self._beside_best = {name for name in self._series.get("train", ()) if self._all[name].epoch in best_epochs}
        self.open_whole = {*self.best, *self._saved, *(names[-1] for names in self._series.values()), *self._tests}
        # A resume from an earlier checkpoint can make any of these the best again.
        self.kept_whole = self.open_whole | self._validated_at(bests + saved)

    def _decided_monitor(self) -> Monitor | None:
        """That of the latest validation, with its loader spelled out."""
        if self.latest_validation is None:
            return None
        latest, judged = self._all[self.latest_validation], list(self._judged.values())
        if latest.best is not None:  # an earlier fit may have had other loaders
            judged = [each for each in judged if each.stretch == latest.stretch]
        monitor = Monitor(*latest.judge)
        return monitor._replace(series=monitor.deciding(dict.fromkeys(each.series for each in judged)))

    def _each_best_so_far(self) -> list[Moment | None]:
        """The last is the best. Where the validations do not name it, their scores decide."""
        if self.monitor is None:
            return []
        found: list[Moment | None] = []
        best = None
        for each in self._judged.values():
            value = each.scores.get(self.monitor.column) if each.series == self.monitor.series else None
            if each.best is not None:
                found.append(as_moment(each.best))
            elif value is not None and self.monitor.improves(float(value), best):
                found.append((each.epoch, each.step))
                best = float(value)
        return found

    def _validated_at(self, moments: list[Moment | None]) -> set[str]:
        """Each loader's validation at these."""
        wanted = set(moments)
        return {name for name, each in self._judged.items() if (each.epoch, each.step) in wanted}

    def droppable(self) -> list[str]:
        """Lists what a full page may leave out, the most wanted first. The stages take turns."""
        staying = self.open_whole | self._beside_best
        turns = {name: turn for names in self._series.values() for turn, name in enumerate(self._by_worth(names))}
        of_the_fit = sorted((name for name in turns if name not in staying), key=turns.__getitem__)
        return self._tests[-_TESTS_ALWAYS_OPEN - 1 :: -1] + of_the_fit

    def _by_worth(self, names: list[str]) -> list[str]:
        """The last of each epoch comes before those from its middle."""
        ends = {self._all[name].epoch: name for name in names}
        middles = [name for name in names if name != ends[self._all[name].epoch]]
        return _spread([*ends.values()]) + _spread(middles)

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
                "saved": name in self._saved - self.best,
                "foreign": each.epoch is None or not of_this_run,
                "untrained": each.epoch is None and of_this_run,
                "repeat": repeats[series, each.step],
                "scores": each.scores,
            }
            repeats[series, each.step] += 1
        return points


def as_moment(stored: Any) -> Moment | None:
    return None if stored is None else (stored[0], stored[1])


def _spread(names: list[str]) -> list[str]:
    """Orders them so that any first part is evenly spaced: the first, then every 64th, every 32nd, and so on."""

    def spacing(index: int) -> int:
        return index & -index or len(names)  # the largest power of two that divides it

    return [names[index] for index in sorted(range(len(names)), key=lambda index: (-spacing(index), -index))]
