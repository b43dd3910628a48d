"""What the callback does with a pass's results: it logs their scores, draws them, and adds them to the report."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch_confmat._metric.presenting import as_tensors
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._run_folder.evaluations import Evaluation, Lineage
from torch_confmat._scores.arguments import NO_DATA
from torch_confmat._steps import lightning_internals as internals
from torch_confmat._steps.logging_slips import is_ours
from torch_confmat._trainers.lightning.logbook import Logbook
from torch_confmat._trainers.lightning.stage_counts import Series
from torch_confmat._trainers.lightning.weights import Weights
from torch_confmat._trainers.shared import logged_values, loggers
from torch_confmat._trainers.shared.monitors import Keys
from torch_confmat._trainers.shared.reporting import Reporter, side_job

Scores = dict[str, float]


@dataclass
class Wishes:
    """Of the callback's arguments, those that say what to show."""

    per_class: list[str]
    prog_bar: bool
    drawn: list[str]  # the stages
    draw_every: int
    verbose: bool
    shares_keys: bool  # whether the module is expected to log scores of its own under the same keys


class Publisher:
    def __init__(self, keys: Keys, wishes: Wishes, logbook: Logbook, reporter: Reporter, weights: Weights) -> None:
        self._keys, self._wishes = keys, wishes
        self._logbook, self._reporter, self._weights = logbook, reporter, weights
        self.source = f"ConfusionMatrixCallback[{keys.prefix[:-1]}]"
        self._logged: dict[str, set[str]] = {}  # the keys of this run, by stage
        self._clashes: set[str] = set()  # that have been warned of

    def start_run(self, trainer: Any) -> None:
        self._logged = {}
        self._reporter.prepare(trainer.loggers)

    def start_report(self, lineage: Lineage, trainer: Any) -> None:
        """A fit that resumes into another folder takes its best epoch along."""
        if not self._writes(trainer):
            return
        self._reporter.start(lineage)
        book = self._logbook
        held = {(each.series, each.epoch, each.step) for each in self._reporter.saved() if each.training}
        for series, scores, result in book.evaluations_at_best():
            assert book.best_at is not None
            epoch, step = book.best_at
            stretch = next((name for name, last in lineage.items() if last >= step), None)
            if stretch is not None and (series, epoch, step) not in held:
                place = epoch, step, stretch
                self._reporter.add(Evaluation(series, *place, True, scores, book.monitor, lineage=lineage), result)
        self.mark_best(trainer)

    def mark_best(self, trainer: Any) -> None:
        if self._writes(trainer):
            self._reporter.mark(self._logbook.best_at, self._logbook.saved_at)

    @staticmethod
    def _writes(trainer: Any) -> bool:
        return trainer.is_global_zero and not trainer.fast_dev_run

    def publish(self, stage: str, loaders: Iterable[Series], trainer: Any) -> None:
        book, place, fitting = self._logbook, self._weights.place, trainer.state.fn == "fit"
        book.forget_results(stage)
        scores: dict[str, Scores] = {}  # both are by the loader's suffix
        details: dict[str, Scores] = {}
        for suffix, result, own_scores in loaders:
            if result.total == 0:
                warnings.warn(f"{stage}{suffix}: {NO_DATA}", stacklevel=2)
            scores[suffix] = book.enter(stage + suffix, place, fitting, result, own_scores)
            details[suffix] = self._tune(result, trainer) if stage == "val" and not details else {}
            details[suffix] |= loggers.class_scores(result, self._wishes.per_class, suffix, trainer.loggers)
        if stage == "val":
            book.update_best(scores, place, fitting)
        for suffix, own in scores.items() if self._writes(trainer) else ():
            self._report(stage, suffix, own, trainer)
        if stage == "val":
            scores = {suffix: own | book.best_score(suffix) for suffix, own in scores.items()}
        self._log(stage, scores, details, trainer)

    def _tune(self, result: ConfusionMatrix, trainer: Any) -> Scores:
        if (tuner := self._weights.tuner) is None or result.total == 0:
            return {}
        threshold = tuner.tune(result, self._weights.hashes, trainer.global_step)
        self._logbook.history[-1]["threshold"] = threshold
        return loggers.threshold_scores(threshold, result, trainer.loggers)

    def _report(self, stage: str, suffix: str, scores: Scores, trainer: Any) -> None:
        book, weights, fitting = self._logbook, self._weights, trainer.state.fn == "fit"
        result = book.results[stage + suffix]
        scores = scores | logged_values.deciding_score(result, book.monitor)
        evaluation = Evaluation(stage + suffix, *weights.place, fitting, scores, weights=weights.hashes.whole)
        if fitting:
            evaluation = evaluation._replace(lineage=dict(weights.origin.lineage))
        if stage == "val":
            evaluation = evaluation._replace(judge=book.monitor, best=book.best_at, saved=book.saved_at)
        if stage in self._wishes.drawn and not (fitting and (trainer.current_epoch + 1) % self._wishes.draw_every):
            key = self._keys(stage, "confusion_matrix", suffix)
            self._reporter.draw(result, evaluation, trainer.loggers, key, internals.logging_step(trainer, stage))
        self._reporter.add(evaluation, result)

    def _log(self, stage: str, scores: Mapping[str, Scores], details: Mapping[str, Scores], trainer: Any) -> None:
        """The details stay off the progress bar."""
        logged: dict[str, Any] = {}
        on_bar: set[str] = set()
        for suffix, overall in scores.items():
            named = {self._keys(stage, key, suffix): each for key, each in (details[suffix] | overall).items()}
            logged |= as_tensors(named, trainer.lightning_module.device)
            on_bar |= {self._keys(stage, key, suffix) for key in overall if self._wishes.prog_bar}
        self._logged[stage] = set(logged)
        taken = self._keys_taken(trainer, stage)
        internals.log(trainer, self.source, {key: logged[key] for key in logged if key not in taken}, on_bar)

    def _keys_taken(self, trainer: Any, stage: str) -> set[str]:
        others = internals.keys_of_others(trainer, self.source, stage)
        taken = self._logged[stage] & others.keys()
        clashing = sorted(key for key in taken - self._clashes if not is_ours(others[key]))
        if clashing and not self._wishes.shares_keys:
            self._clashes.update(clashing)
            warnings.warn(
                f"The module or another callback also logs {', '.join(clashing[:5])}, and its value stands. To "
                "log both, give ConfusionMatrixCallback a name= or another key=.",
                stacklevel=2,
            )
        return taken

    def end_run(self, function: str, trainer: Any) -> None:
        """Prints once the progress bar has closed."""
        for stage in self._logged:
            self._keys_taken(trainer, stage)
        finished = {"validate": "val", "test": "test"}.get(function)
        if finished in self._logged and self._wishes.verbose and trainer.is_global_zero:
            for series, result in self._logbook.results.items():
                if series.partition("/")[0] == finished:
                    with side_job("print the table"):
                        print(f"\n{self._keys.prefix}{series}\n{result}\n")
