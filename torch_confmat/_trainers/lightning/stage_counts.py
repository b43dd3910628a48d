"""The callback's metrics: one for each stage, whose `Book` keeps the loaders apart."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.tasks import metric_with
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._steps.step import Step
from torch_confmat._trainers.lightning.loader_ids import LoaderIds, without_ids
from torch_confmat._trainers.lightning.outputs import Given
from torch_confmat._trainers.lightning.tuning import keep_curves
from torch_confmat._trainers.shared import templates

OurMetric = BaseConfusionMetrics[Any]


class Source(NamedTuple):
    """A submodule that is heard, and how its batches are counted."""

    name: str
    settings: Settings | None  # None if the callback has a template
    why_no_ids: str | None = None  # if the settings keep no mistakes for that reason

    def __reduce__(self) -> tuple[Any, ...]:
        return _source_of, (self.name, self.settings and self.settings.as_dict(), self.why_no_ids)


def _source_of(name: str, settings: dict[str, Any] | None, why_no_ids: str | None) -> Source:
    return Source(name, None if settings is None else Settings(**settings), why_no_ids)


class Series(NamedTuple):
    """What one loader has given in a pass, on all ranks."""

    suffix: str
    result: ConfusionMatrix
    own_scores: dict[str, float]  # from a subclass's `compute`


@dataclass
class _Fed:
    metric: OurMetric
    source: Source | None
    ids: LoaderIds
    arguments: list[str]  # that the metric takes beside preds, target and ids


class StageCounts:
    def __init__(self, template: OurMetric | None, stages: list[str], tuned_by: Any) -> None:
        """Without a template, each stage's metric is made for what is heard. `tuned_by` is a threshold's score."""
        self._template, self.stages, self._tuned_by = template, stages, tuned_by
        self._metrics: dict[str, list[tuple[Source | None, OurMetric]]] = {stage: [] for stage in stages}
        self._fed: dict[str, dict[int | None, _Fed]] = {stage: {} for stage in stages}  # in the latest pass, by loader
        self._to_resume: dict[str, Any] | None = None  # the training counts of a checkpoint
        self.test_threshold: Any = None

    def start(self, stage: str) -> None:
        """Begins a pass from nothing."""
        if stage in self.stages:
            self._fed[stage] = {}
            self._to_resume = None if stage == "train" else self._to_resume
            for _, metric in self._metrics[stage]:
                metric._forget_all()

    def resume_training(self, counts: dict[str, Any] | None, trainer: Any) -> None:
        """Without a template, the counts wait until a batch has shown which metric they belong to."""
        self.start("train")
        self._to_resume = counts
        if counts and self._template is not None:
            self._begin("train", None, None, trainer)

    def holds_training_rows(self) -> bool:
        return bool(self._to_resume) or any(fed.metric.update_count for fed in self._fed.get("train", {}).values())

    def feed(self, stage: str, step: Step, given: Given, batch: Any, source: Source | None, trainer: Any) -> None:
        fed = self._fed[stage].get(step.loader) or self._begin(stage, step.loader, source, trainer)
        metric, target = fed.metric, given["target"]
        more = {name: given.get(name) for name in fed.arguments}
        if metric._settings.takes_ids:
            more["ids"] = fed.ids.of_batch(metric._settings, step, batch, target, given.get("ids"))
        templates.update_with_given(metric, given["preds"], target, **more)

    def _begin(self, stage: str, loader: int | None, source: Source | None, trainer: Any) -> _Fed:
        metric = self._metric_for(stage, source).to(trainer.lightning_module.device)
        if self._template is not None:
            metric.on_invalid = self._template.on_invalid  # an error's advice is to change this
        if stage == "test" and self.test_threshold is not None:
            metric.threshold = self.test_threshold
        # A step may serve other callbacks too, so what this metric has no use for is not an error.
        arguments = ["mask", "weight", *["groups"] * metric._settings.takes_groups, *templates.own_arguments(metric)]
        fed = self._fed[stage][loader] = _Fed(metric, source, LoaderIds(trainer.global_rank), arguments)
        if stage == "train" and self._to_resume:
            counts, self._to_resume = self._to_resume, None
            with contextlib.suppress(RuntimeError):  # counts of a metric with other settings are no reason to stop
                metric.load_state_dict(counts)
        return fed

    def _metric_for(self, stage: str, source: Source | None) -> OurMetric:
        """Loaders that feed unlike metrics, as those of several tasks do, cannot share one."""
        settings = source.settings if source else None
        for known, metric in self._metrics[stage]:
            if (known and known.settings) == settings:
                return metric
        if self._template is not None:
            metric = self._template._empty_copy()
        else:
            assert settings is not None
            metric = metric_with(settings)
        if stage == "val" and self._tuned_by is not None:
            keep_curves(metric, self._tuned_by)
        self._metrics[stage].append((source, metric))
        return metric

    def raise_waiting_faults(self, stage: str) -> None:
        for fed in self._fed.get(stage, {}).values():
            fed.metric._counter.raise_waiting_faults()

    # Every rank must call these

    def is_fed_anywhere(self, stage: str, trainer: Any) -> bool:
        return stage in self.stages and trainer.strategy.reduce_boolean_decision(bool(self._fed[stage]), all=False)

    def training_metric(self, trainer: Any) -> OurMetric | None:
        fed = self._of_all_ranks("train", None, trainer) if self.is_fed_anywhere("train", trainer) else None
        return None if fed is None else fed.metric

    def series(self, stage: str, loaders: int, trainer: Any, even_if_empty: bool) -> Iterator[Series]:
        """Reads each loader's count. Only a batch tells whether several loaders are run one by one, or combined."""
        if stage not in self.stages:
            return
        are_apart = loaders > 1 and trainer.strategy.reduce_boolean_decision(None not in self._fed[stage])
        for loader in range(loaders) if are_apart else [None]:
            fed = self._of_all_ranks(stage, loader, trainer)
            if fed is None and even_if_empty:
                fed = self._begin(stage, loader, None, trainer)
            if fed is not None:
                yield self._read(fed, loader, trainer)

    def _of_all_ranks(self, stage: str, loader: int | None, trainer: Any) -> _Fed | None:
        """A rank that has had no batch learns from another what was heard."""
        fed, strategy = self._fed[stage].get(loader), trainer.strategy
        if strategy.reduce_boolean_decision(fed is not None):
            return fed
        told = _first_of_any_rank(None if fed is None else [fed.source], trainer)
        return fed if fed is not None or told is None else self._begin(stage, loader, told[0], trainer)

    def _read(self, fed: _Fed, loader: int | None, trainer: Any) -> Series:
        record, own_scores = templates.read_loader(fed.metric, loader)
        why_no_ids = fed.source.why_no_ids if fed.source else None
        if fed.metric._settings.takes_ids:
            why_no_ids = _first_of_any_rank(fed.ids.why_none(), trainer)
        if fed.source is not None:
            record = record.remarking(f"These are the rows that the module's {fed.source.name} was fed.")
        if why_no_ids is not None:
            record = without_ids(record, why_no_ids)
        return Series("" if loader is None else f"/dataloader_idx_{loader}", ConfusionMatrix._of(record), own_scores)


def _first_of_any_rank(own: Any, trainer: Any) -> Any:
    """The value of the lowest rank whose value is not None."""
    if trainer.strategy.reduce_boolean_decision(own is not None, all=False):
        for rank in range(trainer.world_size):
            if (found := trainer.strategy.broadcast(own, rank)) is not None:
                return found
    return None
