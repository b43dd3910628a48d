"""The side jobs of both adapters: figures, the printed table and the run's report. None of them ends a run."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from torch_confmat._common.extras import require
from torch_confmat._common.files import local_path
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._report.data.pictures import NOTHING_TO_SHOW
from torch_confmat._result.json_format import as_json
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._run_folder.best import Moment
from torch_confmat._run_folder.evaluations import Evaluation, Lineage
from torch_confmat._run_folder.history import History
from torch_confmat._trainers.shared import logged_values, loggers

Show = Callable[[Any], Any] | Mapping[str, Callable[[Any], Any]]


@contextlib.contextmanager
def side_job(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warnings.warn(f"Could not {what} ({type(error).__name__}: {error}). The run goes on.", stacklevel=3)


class Reporter:
    def __init__(
        self,
        metric: BaseConfusionMetrics[Any] | None,
        figures: bool,
        report_dir: str | os.PathLike[str] | None,
        prefix: str,
        show: Show | None,
    ) -> None:
        if show is not None and not all(map(callable, show.values() if isinstance(show, Mapping) else [show])):
            raise TypeError("show must be a function from an id to a picture or a text, or one for each stage.")
        if show is not None and report_dir is None:
            raise ValueError("show puts pictures in the report, so it needs report_dir.")
        if show is not None and metric is not None and not metric._settings.takes_ids:
            raise ValueError(NOTHING_TO_SHOW)
        self._figures, self._prefix, self._show = figures, prefix, show
        self.folder = None if report_dir is None else local_path(report_dir)
        self._history: History | None = None

    def prepare(self, all_loggers: Iterable[Any]) -> None:
        """Opens the folder anew for a fit or a test, since another process may have written to it."""
        if self._figures and loggers.image_writers(all_loggers):
            require("matplotlib", "plot")
        self._history = None if self.folder is None else History(self.folder, self._prefix, self._show_for)

    def _show_for(self, series: str) -> Callable[[Any], Any] | None:
        show = self._show
        return show.get(series, show.get(series.partition("/")[0])) if isinstance(show, Mapping) else show

    def start(self, lineage: Lineage) -> None:
        if self._history is not None:
            with side_job(f"write the report in {self.folder}"):
                self._history.start(lineage)

    def mark(self, best: Moment | None, saved: Moment | None) -> None:
        if self._history is not None:
            with side_job(f"write the report in {self.folder}"):
                self._history.mark(best, saved)

    def saved(self) -> list[Evaluation]:
        """Lists the evaluations in the run's folder."""
        with side_job(f"read the report in {self.folder}"):
            return [] if self._history is None else self._history.evaluations()
        return []

    def draw(self, result: ConfusionMatrix, of: Evaluation, all_loggers: Iterable[Any], key: str, step: int) -> None:
        if self._figures and (writers := loggers.image_writers(all_loggers)):
            with side_job("log the figure"):
                image = logged_values.to_pixels(result, of.series + ("" if of.epoch is None else f", epoch {of.epoch}"))
                for write in writers:
                    write(key, image, step)

    def add(self, evaluation: Evaluation, result: ConfusionMatrix) -> None:
        if self._history is not None:
            scores = {key: as_json(value) for key, value in evaluation.scores.items()}
            with side_job(f"write the report in {self.folder}"):
                self._history.add(evaluation._replace(scores=scores), result)
