"""A run's history: its saved evaluations, and the one page that is made from them."""

import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch_confmat._compat import page as released_page
from torch_confmat._result import saved
from torch_confmat._result.evaluations import Evaluation, Folder, Lineage, thinned
from torch_confmat._result.files import write_atomically
from torch_confmat._result.matrix import ConfusionMatrix, record_of
from torch_confmat._statistics.record import Record
from torch_confmat._views import page
from torch_confmat._views.page.frame import frame
from torch_confmat._views.page.pictures import Gallery

MAX_BYTES = 4_000_000  # of the frames that may be dropped; the curves keep every epoch
_TESTS_ALWAYS_OPEN = 10


class History:
    def __init__(self, root: Path, prefix: str, show: Callable[[str], Callable[[Any], Any] | None]) -> None:
        """`show` gives, for a series, the function that shows its samples."""
        self._folder, self._show = Folder(root, prefix), show
        self._evaluations: dict[str, Evaluation] | None = None  # by name, in order
        self._frames: dict[str, str] = {}
        self._galleries: dict[str, Gallery] = {}

    def start(self, lineage: Lineage) -> None:
        """For a fit. From now on the folder holds only the run that these weights come from."""
        self._open(lineage)
        if self._evaluations:
            self._write_page()

    def add(self, evaluation: Evaluation, result: ConfusionMatrix) -> None:
        """An evaluation with no stretch is taken for one of the epoch that has its step, if there is such."""
        if self._evaluations is None:
            self._open()
        known, record, whole = self._known, record_of(result), self._whole()
        when = evaluation.epoch, evaluation.step
        same = [name for name, old in known.items() if old.training and (old.epoch, old.step) == when]
        evaluation = evaluation._replace(stretch=evaluation.stretch or (known[same[0]].stretch if same else "unknown"))
        name = self._folder.write(evaluation, record, known)
        for old in same:  # a resumed run can end the same epoch twice
            if (
                evaluation.training
                and known[old].series == evaluation.series
                and known[old].stretch != evaluation.stretch
            ):
                self._folder.set_aside(self._folder.path(old))
                del known[old]
                self._frames.pop(old, None)
        known[name], self._folder.aside = evaluation, None
        self._frames[name] = self._frame(name, record, True)
        for old in (whole & known.keys()) - self._whole():
            self._thin(old)
        droppable = [name for name in self._by_rank() if name in self._frames]
        while sum(len(self._frames[name]) for name in droppable) > MAX_BYTES:
            del self._frames[droppable.pop()]
        self._write_page()

    @property
    def _known(self) -> dict[str, Evaluation]:
        assert self._evaluations is not None
        return self._evaluations

    def _take_in_released_page(self) -> None:
        folder = self._folder
        if folder.page.exists() and not folder.names():
            names: list[str] = []
            for evaluation, record in released_page.read(folder.page):
                names.append(folder.write(evaluation, record, names[-1:]))
            folder.set_aside(folder.page)

    def _say_what_was_set_aside(self) -> None:
        if (aside := self._folder.aside) is not None:
            self._folder.aside = None
            warnings.warn(
                f"{self._folder.root} was in use. What this run has no use for is now in {aside}.", stacklevel=2
            )

    def _open(self, only: Lineage | None = None) -> None:
        self._take_in_released_page()
        if only is not None:
            self._folder.keep_only(only)
        self._say_what_was_set_aside()
        self._evaluations, self._frames, room = self._folder.read_all(), {}, MAX_BYTES
        droppable, whole = self._by_rank(), self._whole()
        for name in [*(self._known.keys() - droppable), *droppable]:
            if self._known[name].has_matrix and room > 0:
                self._frames[name] = self._frame(name, saved.load(self._folder.path(name)), name in whole)
                room -= len(self._frames[name]) * (name in droppable)

    def _frame(self, name: str, record: Record, pictured: bool) -> str:
        evaluation, gallery = self._known[name], None
        if pictured and (show := self._show(evaluation.series)) is not None:
            gallery = self._galleries.setdefault(evaluation.series, Gallery(show))
        return page.as_script(frame(record, gallery, evaluation.training, evaluation.scores))

    def _thin(self, name: str) -> None:
        evaluation = self._known[name]
        if not evaluation.has_matrix:
            return
        record = saved.load(self._folder.path(name))
        if (lighter := thinned(record)) is not record:
            self._folder.rewrite(name, evaluation, lighter)
        if lighter is not record or self._show(evaluation.series):
            self._frames[name] = self._frame(name, lighter, False)

    # Which evaluations matter most

    def _series(self) -> list[list[str]]:
        found: dict[str, list[str]] = {}
        for name, evaluation in self._known.items():
            if evaluation.training:
                found.setdefault(evaluation.series, []).append(name)
        return list(found.values())

    def _best(self) -> dict[str, str]:
        """The best evaluation of each series that is judged, with the score that says so."""
        found = {}
        for names in self._series():
            if judge := self._known[names[-1]].judge:
                key, higher = judge
                values = {name: value for name in names if (value := self._known[name].scores.get(key)) is not None}
                if values:
                    found[(max if higher else min)(values, key=values.__getitem__)] = key
        return found

    def _whole(self) -> set[str]:
        tests = (name for name, evaluation in self._known.items() if not evaluation.training)
        return {*self._best(), *(names[-1] for names in self._series()), *tests}

    def _by_rank(self) -> list[str]:
        """Those whose frames may be dropped. Any start of this list is spread evenly over the run."""
        tests, whole = [name for name, each in self._known.items() if not each.training], self._whole()
        ranks = {name: index & -index or len(names) for names in self._series() for index, name in enumerate(names)}
        epochs = sorted((name for name in reversed(ranks) if name not in whole), key=lambda name: -ranks[name])
        return tests[-_TESTS_ALWAYS_OPEN - 1 :: -1] + epochs

    def _write_page(self) -> None:
        best, repeats, points = self._best(), Counter[Any](), []
        reached = {each.stretch: each.step for each in self._known.values() if each.training}
        trained = {each.series for each in self._known.values() if each.training}
        for name, each in self._known.items():
            going_on = not reached or each.stretch == next(reversed(reached))
            foreign = each.epoch is None or not (going_on or each.step <= reached.get(each.stretch, -1))
            series = f"{each.series} (separate)" if not each.training and each.series in trained else each.series
            point = {field: getattr(each, field) for field in ("epoch", "step", "training", "scores")}
            flags = {"best": name in best, "held": name in self._frames, "foreign": foreign}
            points.append(point | flags | {"id": name, "series": series, "repeat": repeats[series, each.step]})
            repeats[series, each.step] += 1
        judged_by = next(iter(best.values()), "")
        write_atomically(self._folder.page, page.render(self._frames, "Confusion matrix by epoch", points, judged_by))
