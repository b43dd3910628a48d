"""A run's history: its saved evaluations, and the one page that is made from them."""

import contextlib
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch_confmat._common.files import write_atomically
from torch_confmat._migrations import history_in_page, pictures_in_page
from torch_confmat._report import page
from torch_confmat._report.data.frame import class_sums, frame
from torch_confmat._report.data.pictures import Gallery, Pictures, has_ids, nothing_to_show
from torch_confmat._result import json_format
from torch_confmat._result.matrix import ConfusionMatrix, record_of
from torch_confmat._run_folder.best import Moment
from torch_confmat._run_folder.evaluations import Evaluation, Folder, Lineage, thinned
from torch_confmat._run_folder.run_order import RunOrder, as_moment
from torch_confmat._scores.record import Record

MAX_BYTES = 4_000_000  # of the frames that may be dropped
MAX_BYTES_OF_SUMS = 32_000_000
_THINNED_IN_FOLDER = "only the tests, the last epoch and the validations that were once the best stay whole"
_THINNED_ON_PAGE = "the page holds only the best epoch, the last and the tests whole (this one's file has them)"
_MARK_OF_A_RUN = '<meta name="generator" content="torch_confmat run 2">'


class History:
    def __init__(self, root: Path, prefix: str, show: Callable[[str], Callable[[Any], Any] | None]) -> None:
        """`show` gives, for a series, the function that shows its samples."""
        self._folder, self._show = Folder(root, prefix), show
        self._known: dict[str, Evaluation] = {}  # by name, in order
        self._damaged: set[str] = set()
        self._frames: dict[str, str] = {}  # these four are as the page holds them
        self._sums: dict[str, tuple[str, str]] = {}  # with the key of their names
        self._names: dict[str, str] = {}
        self._points: dict[str, tuple[dict[str, Any], str]] = {}
        self._open_whole: set[str] = set()  # those whose frames have pictures, samples and curves
        self._galleries: dict[str, Gallery] = {}
        self._migrated = False

    def start(self, lineage: Lineage) -> None:
        """Begins a fit. From now on the folder holds no other fit than the one that these weights come from."""
        self._migrate()
        self._catch_up()
        fits = (each for each in self._known.values() if each.training)
        self._folder.start_fit(lineage, {stretch for each in fits for stretch in (each.stretch, *(each.lineage or ()))})
        pictures_in_page.restore_former_bests(self._folder)
        self.evaluations()
        self._write_page(RunOrder(self._known))

    def evaluations(self) -> list[Evaluation]:
        self._migrate()
        self._say_what_was_set_aside()
        self._catch_up()
        return list(self._known.values())

    def add(self, evaluation: Evaluation, result: ConfusionMatrix) -> None:
        """Saves an evaluation with its pictures, and rewrites the page. It is saved even if drawing fails."""
        self.evaluations()
        record, drawn = record_of(result), {}
        latest = {each.series: name for name, each in self._known.items() if each.training}
        try:
            drawn = frame(record, self._gallery(evaluation.series, record), evaluation.training, evaluation.scores)
        finally:
            name = self._folder.write(evaluation, record, drawn.get("pictures"))
        for old in [old for old, other in self._known.items() if _is_redone(other, evaluation)]:
            self._folder.set_aside(self._folder.path(old))
            self._forget(old)
        self._known[name], self._folder.aside = evaluation, None
        self._frames[name] = page.as_script(drawn)
        self._open_whole.add(name)
        self._keep_sums(name, record)
        order = RunOrder(self._known)
        for old in (set(latest.values()) & self._known.keys()) - order.kept_whole:
            self._thin(old)
        self._write_page(order)

    def mark(self, best: Moment | None, saved: Moment | None) -> None:
        """A checkpoint callback picks its best only after the validation has been added."""
        self.evaluations()
        name = RunOrder(self._known).latest_validation
        if name is None or best is None:
            return
        old = self._known[name]
        if (as_moment(old.best), as_moment(old.saved)) != (best, saved) and (record := self._load(name)) is not None:
            self._known[name] = old._replace(best=best, saved=saved)
            self._folder.rewrite(name, self._known[name], record, self._folder.pictures(name))
            self._write_page(RunOrder(self._known))

    def _gallery(self, series: str, record: Record) -> Gallery | None:
        if (show := self._show(series)) is None:
            return None
        if not has_ids(record):
            if series != "train":  # whose loader shuffles as a rule
                warnings.warn(f"{series}: {nothing_to_show(record)}", stacklevel=2)
            return None
        return self._galleries.setdefault(series, Gallery(show))

    def _catch_up(self) -> None:
        """Another process may use the folder too, as a test does while the fit runs."""
        names = [name for name in self._folder.names() if name not in self._damaged]
        if names == list(self._known):
            return
        for name in self._known.keys() - names:
            self._forget(name)
        for name in names:
            with self._unless_damaged(name):
                self._known[name] = self._known.pop(name) if name in self._known else self._folder.read(name)

    def _forget(self, name: str) -> None:
        for held in (self._known, self._frames, self._sums, self._points):
            held.pop(name, None)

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
            return json_format.load(self._folder.path(name))
        return None

    def _migrate(self) -> None:
        """Takes in what only the page of an earlier release holds. Any other page of that name is set aside."""
        folder, done, self._migrated = self._folder, self._migrated, True
        if done or not folder.page.exists():
            return
        text = folder.page.read_text(encoding="utf-8", errors="replace")
        if _MARK_OF_A_RUN in text:
            return
        if folder.names():
            pictures_in_page.restore_former_bests(folder)
            pictures_in_page.save_pictures(folder, text)
            return
        for evaluation, record in history_in_page.read(folder.page):
            folder.write(evaluation, record)
        folder.set_aside(folder.page)

    def _say_what_was_set_aside(self) -> None:
        if (aside := self._folder.aside) is not None:
            self._folder.aside = None
            warnings.warn(
                f"{self._folder.root} was in use. What this run has no use for is now in {aside}.", stacklevel=2
            )

    def _thin(self, name: str) -> None:
        record = self._load(name) if self._known[name].has_matrix else None
        if record is None:
            return
        lighter = thinned(record, _THINNED_IN_FOLDER)
        if self._folder.pictures(name):
            lighter = lighter.remarking(f"Left out, since {_THINNED_IN_FOLDER}: the pictures.")
        if lighter is not record:
            self._folder.rewrite(name, self._known[name], lighter)
        else:  # its frame holds nothing bulky, so it need not be drawn again
            self._open_whole.discard(name)

    def _keep_sums(self, name: str, record: Record | None) -> None:
        self._sums[name] = "", ""
        if record and (found := class_sums(record)):
            names = page.as_script(found[0])
            self._names[key := f"{zlib.crc32(names.encode()):x}"] = names
            self._sums[name] = key, page.as_script(found[1] | {"names": key})

    def _draw(self, name: str, whole: bool) -> None:
        """Makes an evaluation's data for the page, from its saved file alone."""
        evaluation, record = self._known[name], self._load(name)
        if record is None:
            return
        pictures: Pictures = self._folder.pictures(name)
        if not whole:
            record = thinned(record, _THINNED_ON_PAGE)
            if pictures:
                record, pictures = record.remarking(f"Left out, since {_THINNED_ON_PAGE}: the pictures."), {}
        self._frames[name] = page.as_script(frame(record, pictures, evaluation.training, evaluation.scores))

    def _choose_frames(self, order: RunOrder, ranked: list[str], droppable: set[str]) -> None:
        """The page holds those that matter most, until it is full."""
        for name in self._open_whole ^ order.open_whole:
            self._frames.pop(name, None)
        self._open_whole, room = set(order.open_whole), MAX_BYTES
        for name in ranked:
            if room <= 0 or not self._known[name].has_matrix:
                self._frames.pop(name, None)
                continue
            if name not in self._frames:
                self._draw(name, name in order.open_whole)
            room -= len(self._frames.get(name, "")) * (name in droppable)

    def _scripts_of_sums(self, ranked: list[str]) -> dict[str, str]:
        """Gives the class sums of the evaluations that the page has no room for."""
        scripts, room = {}, MAX_BYTES_OF_SUMS
        for name in ranked:
            if name in self._frames or name not in self._known or not self._known[name].has_matrix or room <= 0:
                continue
            if name not in self._sums:
                self._keep_sums(name, self._load(name))
            key, sums = self._sums[name]
            if key:
                scripts[f"names-{key}"], scripts[f"sums-{name}"] = self._names[key], sums
                room -= len(sums)
        return scripts

    def _write_page(self, order: RunOrder) -> None:
        droppable = [name for name in order.droppable() if name in self._known]
        ranked = [*(self._known.keys() - droppable), *droppable]
        self._choose_frames(order, ranked, set(droppable))
        scripts = {f"frame-{name}": each for name, each in self._frames.items()} | self._scripts_of_sums(ranked)
        for name, point in order.points().items():
            point["held"] = name in self._frames
            if name not in self._points or self._points[name][0] != point:
                self._points[name] = point, page.as_script(point)
        points = ",".join(self._points[name][1] for name in self._known)
        best = page.as_script(order.monitor and order.monitor._asdict() | {"column": order.monitor.column})
        run = f'{{"isRun":true,"best":{best},"points":[{points}]}}'
        write_atomically(self._folder.page, *page.render(scripts, "Confusion matrix by epoch", run))


def _is_redone(old: Evaluation, new: Evaluation) -> bool:
    """Whether a resumed run has ended the same epoch a second time."""
    same = old.step == new.step and old.epoch == new.epoch and old.series == new.series
    return same and old.training and new.training and old.stretch != new.stretch
