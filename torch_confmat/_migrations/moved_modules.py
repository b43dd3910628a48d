"""Lets a pickle find its classes under the module names of earlier releases."""

import importlib
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

# Each module that a released pickle can name, and where its classes are now. With None they are gone, and open as
# plain holders of their fields.
MOVED = {
    "_adapters.keys": "_trainers.shared.monitors",
    "_adapters.logbook": "_trainers.lightning.logbook",
    "_adapters.origin": "_trainers.shared.origin",
    "_adapters.padding": "_steps.padding",
    "_adapters.reporting": "_trainers.shared.reporting",
    "_adapters.streams": "_migrations.callback_pickles",
    "_adapters.trainer_columns": "_trainers.huggingface.dataset_columns",
    "_adapters.training": "_migrations.callback_pickles",
    "_adapters.tuning": "_trainers.lightning.tuning",
    "_counting.batch": "_inputs.batch",
    "_counting.layout": "_common.layout",
    "_fuse.shared_count": "_migrations.fused_pickles",
    "_metric.in_lightning": "_metric.keys",
    "_metrics.entities": "_metric.entities",
    "_metrics.multiclass": "_metric.multiclass",
    "_metrics.thresholded": "_metric.binary_and_multilabel",
    "_metrics.sync": "_metric.sync",
    "_result.runs": "_compare_runs.runs",
    "_result.run_sets": "_compare_runs.load_runs",
    "_statistics.by_group": "_scores.group_scores",
    "_statistics.changes": "_scores.changes",
    "_statistics.counts": "_scores.cells",
    "_statistics.curves": "_scores.curve_points",
    "_statistics.names": "_scores.parse_name",
    "_statistics.operating_points": "_scores.operating_points",
    "_statistics.own_scores": "_scores.custom",
    "_statistics.paired": "_uncertainty.paired_tests",
    "_statistics.record": "_scores.record",
    "_statistics.regressions": "_compare_runs.gate",
    "_statistics.runs": "_compare_runs.run_statistics",
    "_statistics.scorer": "_scores.averaging",
    "_statistics.scores": "_scores.score_table",
    "_tallies.curves": "_tallies.roc_scores",
    "_tallies.groups": "_tallies.per_group",
    "_trainers.lightning.step_outputs": "_migrations.callback_pickles",
    "_trainers.lightning.train_stage": "_migrations.callback_pickles",
    "_statistics.grouped": None,
    "_tallies.ranks": None,
}
_RENAMED = {"Judge": "Monitor", "Plan": "Shard"}
# Names that have left a module that is still there, and where each is now.
_ROWS = ("ScoreRow", "ClassRatio", "OfMatrix", "Ranking", "OneClass")
MOVED_NAMES = {
    "_fuse.member.Fused": "_migrations.fused_pickles.Fused",
    "_fuse.translation.Wanted": "_fuse.translation.MemberScore",
    "_count.class_sums.Sums": "_scores.sums.Sums",
    "_scores.averaging.Share": "_scores.score_rows.Proportion",
    **{f"_scores.averaging.{name}": f"_scores.score_rows.{name}" for name in _ROWS},
}
_GONE_FOLDERS = ("_adapters", "_counting", "_metrics", "_statistics")


class _Moved(ModuleType):
    """Imports the new module when a pickle asks for one of its names."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # `inspect` asks every loaded module for these
            raise AttributeError(name)
        now = MOVED[self.__name__.removeprefix("torch_confmat.")]
        if now is not None:
            return getattr(importlib.import_module(f"torch_confmat.{now}"), _RENAMED.get(name, name))
        if name in ("Grouped", "Ranks"):
            return SimpleNamespace
        raise AttributeError(name)


def register() -> None:
    for old in (*_GONE_FOLDERS, *MOVED):
        name = f"torch_confmat.{old}"
        sys.modules[name] = _Moved(name) if old in MOVED else ModuleType(name)
    for before, now in MOVED_NAMES.items():
        (old_module, old_name), (module, name) = (f"torch_confmat.{each}".rsplit(".", 1) for each in (before, now))
        setattr(importlib.import_module(old_module), old_name, getattr(importlib.import_module(module), name))
