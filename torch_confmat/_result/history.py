"""A run's history: its saved evaluations, and the one page that is made from them."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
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
        self._known: dict[str, Evaluation] = {}  # by name, in order
        self._damaged: set[str] = set()
        self._frames: dict[str, str] = {}
        self._galleries: dict[str, Gallery] = {}
        self._checkpoints_kept = 1.0

    def start(self, lineage: Lineage, checkpoints_kept: float = 1) -> None:
        """For a fit. From now on the folder holds only the run that these weights come from."""
        self._checkpoints_kept = checkpoints_kept
        self._take_in_released_page()
        self._folder.keep_only(lineage)
        self._say_what_was_set_aside()
        self._catch_up()
        for name in self._best():
            if self._folder.bring_back_best(name):
                self._frames.pop(name, None)
        if self._known:
            self._write_page()

    def evaluations(self) -> list[Evaluation]:
        self._take_in_released_page()
        self._say_what_was_set_aside()
        self._catch_up()
        return list(self._known.values())

    def add(self, evaluation: Evaluation, result: ConfusionMatrix) -> None:
        self.evaluations()
        record, whole, bests = record_of(result), self._whole(), self._best()
        name = self._folder.write(evaluation, record)
        for old, other in list(self._known.items()):  # a resumed run can end the same epoch twice
            same = (other.series, other.epoch, other.step) == (evaluation.series, evaluation.epoch, evaluation.step)
            if same and other.training and evaluation.training and other.stretch != evaluation.stretch:
                self._folder.set_aside(self._folder.path(old))
                self._forget(old)
        self._known[name], self._folder.aside = evaluation, None
        self._frames[name] = self._frame(name, record, True)
        for old in (whole & self._known.keys()) - self._whole():
            self._thin(old, was_best=old in bests)
        self._write_page()

    def _catch_up(self) -> None:
        """Another process may use the folder too, as a test does while the fit runs."""
        names = [name for name in self._folder.names() if name not in self._damaged]
        for name in self._known.keys() - names:
            self._forget(name)
        for name in names:
            with self._unless_damaged(name):
                self._known[name] = self._known.pop(name) if name in self._known else self._folder.read(name)

    def _forget(self, name: str) -> None:
        self._known.pop(name, None)
        self._frames.pop(name, None)

    @contextlib.contextmanager
    def _unless_damaged(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError):
            warnings.warn(f"{self._folder.path(name)} is damaged, and is left out of the report.", stacklevel=2)
            self._damaged.add(name)
            self._forget(name)

    def _load(self, name: str) -> Record | None:
        with self._unless_damaged(name):
            return saved.load(self._folder.path(name))
        return None

    def _take_in_released_page(self) -> None:
        folder = self._folder
        if folder.page.exists() and not folder.names():
            for evaluation, record in released_page.read(folder.page):
                folder.write(evaluation, record)
            folder.set_aside(folder.page)

    def _say_what_was_set_aside(self) -> None:
        if (aside := self._folder.aside) is not None:
            self._folder.aside = None
            warnings.warn(
                f"{self._folder.root} was in use. What this run has no use for is now in {aside}.", stacklevel=2
            )

    def _choose_frames(self) -> None:
        """The page holds those that matter most, until it is full."""
        droppable, whole, room = self._by_rank(), self._whole(), MAX_BYTES
        for name in [*(self._known.keys() - droppable), *droppable]:
            wanted = self._known[name].has_matrix and room > 0
            if wanted and name not in self._frames and (record := self._load(name)):
                self._frames[name] = self._frame(name, record, name in whole)
            if wanted:
                room -= len(self._frames.get(name, "")) * (name in droppable)
            else:
                self._frames.pop(name, None)

    def _frame(self, name: str, record: Record, pictured: bool) -> str:
        evaluation, gallery = self._known[name], None
        if pictured and (show := self._show(evaluation.series)) is not None:
            gallery = self._galleries.setdefault(evaluation.series, Gallery(show))
        return page.as_script(frame(record, gallery, evaluation.training, evaluation.scores))

    def _thin(self, name: str, was_best: bool) -> None:
        evaluation = self._known[name]
        if not evaluation.has_matrix or (record := self._load(name)) is None:
            return
        if (lighter := thinned(record)) is not record:
            if was_best and self._checkpoints_kept > 1:
                self._folder.keep_former_best(name, self._checkpoints_kept)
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
            if not (judge := self._known[names[-1]].judge):
                continue
            key, higher, deciding = judge[0], judge[1], judge[2] if len(judge) > 2 else None
            judged = [
                each for each in self._known.values() if each.series == (deciding or self._known[names[0]].series)
            ]
            by_step = {each.step: each.scores.get(key) for each in judged if each.training}
            values = {
                name: float(value) for name in names if (value := by_step.get(self._known[name].step)) is not None
            }
            if values:
                found[(max if higher else min)(values, key=values.__getitem__)] = key
        return found

    def _whole(self) -> set[str]:
        tests = (name for name, evaluation in self._known.items() if not evaluation.training)
        return {*self._best(), *(names[-1] for names in self._series()), *tests}

    def _by_rank(self) -> list[str]:
        """Those whose frames may be dropped. Validation comes first, and is spread evenly over the run."""
        tests, whole = [name for name, each in self._known.items() if not each.training], self._whole()
        ranks = {name: index & -index or len(names) for names in self._series() for index, name in enumerate(names)}
        epochs = sorted(
            (name for name in reversed(ranks) if name not in whole),
            key=lambda name: (self._known[name].series == "train", -ranks[name]),
        )
        return tests[-_TESTS_ALWAYS_OPEN - 1 :: -1] + epochs

    def _write_page(self) -> None:
        self._choose_frames()
        best, repeats, points = self._best(), Counter[Any](), []
        fits = [each for each in self._known.values() if each.training]
        reached = {
            stretch: step for each in fits for stretch, step in (each.lineage or {each.stretch: each.step}).items()
        }
        trained = {each.series for each in fits}
        for name, each in self._known.items():
            going_on = not fits or each.stretch == fits[-1].stretch
            foreign = each.epoch is None or not (going_on or each.step <= reached.get(each.stretch, -1))
            series = f"{each.series} (separate)" if not each.training and each.series in trained else each.series
            point = {field: getattr(each, field) for field in ("epoch", "step", "training", "scores")}
            flags = {"best": name in best, "held": name in self._frames, "foreign": foreign}
            points.append(point | flags | {"id": name, "series": series, "repeat": repeats[series, each.step]})
            repeats[series, each.step] += 1
        judged_by = next(iter(best.values()), "")
        write_atomically(self._folder.page, page.render(self._frames, "Confusion matrix by epoch", points, judged_by))
