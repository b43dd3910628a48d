"""The Lightning callback. It works with both `lightning` and `pytorch_lightning`."""

import contextlib
import importlib
import math
import os
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_confmat._adapters import loggers, padding
from torch_confmat._adapters.run_report import RunReport
from torch_confmat._counting.inputs import to_tensor
from torch_confmat._extras import missing, require
from torch_confmat._metrics.base import BaseConfusionMetrics, as_tensors, check_class_keys, check_metric
from torch_confmat._result.matrix import NO_DATA, ConfusionMatrix

__all__ = ["ConfusionMatrixCallback"]


def _callback_classes() -> tuple[type, ...]:
    """Each package's Trainer takes only subclasses of its own Callback."""
    found = []
    for package in ("lightning.pytorch", "pytorch_lightning"):
        with contextlib.suppress(ImportError):
            found.append(importlib.import_module(package).Callback)
    if not found:
        raise missing("lightning", "lightning")
    return tuple(dict.fromkeys(found))


if TYPE_CHECKING:
    from lightning.pytorch import Callback as _Callback
else:
    _Callback = type("_Callback", _callback_classes(), {"__module__": __name__})

_STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step"}
_CHECKPOINT_VERSION = 1


@dataclass
class _Stream:
    """One dataloader of one stage."""

    metric: BaseConfusionMetrics
    suffix: str
    plan: padding.Plan = padding.Plan()  # noqa: RUF009 (immutable)
    batches: int = 0  # since the loader last started
    fed: bool = False


class ConfusionMatrixCallback(_Callback):
    """Counts what each step returns, and logs the scores at the end of every epoch.

    A step returns a dict with `preds` and `target`, and optionally `mask`, `weight` and `ids`. Under DDP the
    sampler's padding is left out, so the counts are those of one process.

    >>> from torch_confmat import ConfusionMetrics
    >>> callback = ConfusionMatrixCallback(ConfusionMetrics(class_names=["dog", "cat"]), per_class=True)
    >>> callback.results
    {}

    Args:
        metric: A template. Each stage and dataloader gets an empty copy, and this one is left as it is.
        extract: Called as `extract(outputs, batch)` in place of reading the step's dict. It returns such a dict, a
            `(preds, target)` pair, or None for a training batch that is not to be counted.
        per_class: Also log each class's scores, as `val_f1/<class>`.
        name: Sets apart several callbacks: keys become `val_<name>_f1`.
        prog_bar: Show the overall scores in the progress bar.
        figures: Log a figure each epoch to TensorBoard, Weights & Biases and MLflow.
        verbose: Print the table after `validate` and `test`.
        report_dir: Keep `report.html` in this folder, with score curves and a slider over the epochs.

    Attributes:
        results: The last `ConfusionMatrix` under "train", "val" and "test", on every rank. With several dataloaders
            the keys have Lightning's suffix, as in "val/dataloader_idx_0".
    """

    def __init__(
        self,
        metric: BaseConfusionMetrics,
        extract: Callable[[Any, Any], Any] | None = None,
        *,
        per_class: bool = False,
        name: str = "",
        prog_bar: bool = True,
        figures: bool = True,
        verbose: bool = True,
        report_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        check_metric(metric)
        if not re.fullmatch(r"[\w-]*", name, re.ASCII):
            raise ValueError(f"name goes into log keys, so it may hold only letters, digits, _ and -, but is {name!r}.")
        if per_class:
            check_class_keys(metric._rules.layout)
        self.results: dict[str, ConfusionMatrix] = {}
        self._template, self._extract = metric, extract
        self._per_class, self._prog_bar, self._figures, self._verbose = per_class, prog_bar, figures, verbose
        self._prefix = f"{name}_" if name else ""
        self._report = None
        if report_dir is not None:
            require("jinja2", "report")
            self._report = RunReport(Path(report_dir) / f"{self._prefix}report.html")
        self._streams: dict[str, list[_Stream]] = {}
        self._restored: dict[str, Any] | None = None
        self._failed = self._start_lost = False
        self._warned: set[str] = set()

    @property
    def state_key(self) -> str:
        return f"ConfusionMatrixCallback[{self._prefix[:-1]}]"

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._failed = False
        if sum(getattr(callback, "state_key", None) == self.state_key for callback in trainer.callbacks) > 1:
            raise ValueError("Two ConfusionMatrixCallbacks would log the same keys. Give each its own name=.")
        if self._figures and loggers.image_writers(trainer.loggers):
            require("matplotlib", "plot")
        if self._report is not None and stage != "fit" and trainer.is_global_zero:
            self._report.resume(math.inf)  # a later test adds to the run's page

    # Training. Lightning skips on_train_epoch_start in some resumed epochs, so an epoch starts at its batch 0.

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        [stream] = self._open("train", 1, pl_module)
        restored, self._restored, stream.batches = self._restored, None, 0
        if self._report is not None and trainer.is_global_zero and (restored or self._report.has_epochs):
            self._report.resume(trainer.global_step)
        if restored is not None:
            stream.metric.reset()
            stream.fed = False
            # Counts from a metric with other settings are no reason to stop. If they are missed, a warning follows.
            with contextlib.suppress(ValueError):
                stream.metric._restore(restored["train"] or {})
                stream.fed = True

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        [stream] = self._streams["train"]
        if batch_idx == 0:
            stream.metric.reset()
            stream.batches, stream.fed = 0, False
        if stream.batches == 0:
            loaders = trainer.fit_loop._combined_loader.flattened
            stream.plan = self._plan(loaders)._replace(drops_tail=False)  # in training that is done on purpose
            # A resumed loader starts over, whatever batch_idx says, unless it saved its own state.
            stream.batches = batch_idx if hasattr(loaders[0], "load_state_dict") else 0
            self._start_lost = batch_idx > 0 and not stream.fed

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        [stream] = self._streams["train"]
        self._feed("train", stream, outputs, batch)
        if stream.fed and self._start_lost:
            self._warn(
                "Training resumed mid-epoch without its counts, so this epoch's train scores cover only the rest."
            )

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.strategy.reduce_boolean_decision(self._streams["train"][0].fed, all=False):
            self._close("train", trainer, pl_module)

    # Validation and testing

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_evaluation("val", trainer, pl_module)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_evaluation("test", trainer, pl_module)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._feed("val", self._streams["val"][dataloader_idx], outputs, batch)

    def on_test_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._feed("test", self._streams["test"][dataloader_idx], outputs, batch)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._close("val", trainer, pl_module)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._close("test", trainer, pl_module)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Prints once the progress bar has closed."""
        finished = {"validate": "val", "test": "test"}.get(stage)
        if finished and self._verbose and trainer.is_global_zero:
            for stream in self._streams.get(finished, []):
                if (key := finished + stream.suffix) in self.results:
                    print(f"\n{self._prefix}{key}\n{self.results[key]}\n")

    def _start_evaluation(self, stage: str, trainer: Any, pl_module: Any) -> None:
        loop = trainer._active_loop
        loaders = loop._combined_loader.flattened
        groups = [[loader] for loader in loaders] if loop._combined_loader._mode == "sequential" else [loaders]
        for stream, group in zip(self._open(stage, len(groups), pl_module), groups, strict=True):
            stream.metric.reset()
            stream.plan, stream.batches = self._plan(group), 0
        if loop.restarting and loop.batch_progress.current.ready and not trainer.sanity_checking:
            self._warn("Lightning resumed in the middle of validation, so this epoch's scores cover only some batches.")

    # Shared by all stages

    def _open(self, stage: str, count: int, pl_module: Any) -> list[_Stream]:
        if len(self._streams.get(stage, ())) != count:
            suffixes = [f"/dataloader_idx_{index}" for index in range(count)] if count > 1 else [""]
            self._streams[stage] = [_Stream(self._template.clone(), suffix) for suffix in suffixes]  # type: ignore[arg-type]
        for stream in self._streams[stage]:
            stream.metric.to(pl_module.device)
        return self._streams[stage]

    def _plan(self, loaders: list[Any]) -> padding.Plan:
        if len(loaders) == 1:
            return padding.plan(loaders[0])
        several = padding.inexact("each batch combines several dataloaders")
        return padding.Plan(doubt=several if padding.world_size() > 1 else None)

    def _feed(self, stage: str, stream: _Stream, outputs: Any, batch: Any) -> None:
        position, plan = stream.batches, stream.plan
        stream.batches += 1
        given = outputs if self._extract is None else self._extract(outputs, batch)
        if self._extract is not None and isinstance(given, tuple | list) and len(given) == 2:
            given = dict(zip(("preds", "target"), given, strict=True))
        found = [key for key in ("preds", "target") if isinstance(given, Mapping) and key in given]
        if len(found) < 2:
            if stage == "train" and not found:
                return
            source = _STEPS[stage] if self._extract is None else "extract"
            what = f"the keys {list(given)}" if isinstance(given, Mapping) else type(given).__name__
            raise ValueError(
                f'ConfusionMatrixCallback needs "preds" and "target", but {source} returned {what}. End '
                f'{_STEPS[stage]} with `return {{"preds": logits, "target": y}}`, or give the callback '
                "`extract=lambda outputs, batch: (preds, target)`."
            )
        metric, target, mask = stream.metric, given["target"], given.get("mask")
        if plan.doubt or plan.drops_tail:
            self._warn(plan.doubt or padding.DROPS_TAIL)
        if plan.padded_anywhere and plan.holds_last_sample(position):
            mask = self._without_padding(plan, position, target, mask)
        # A step may serve other callbacks too, so what this metric has no use for is not an error.
        ids = given.get("ids") if metric._keep_mistakes else None
        metric.update(given["preds"], target, mask=mask, weight=given.get("weight"), ids=ids)
        stream.fed = True

    def _without_padding(self, plan: padding.Plan, position: int, target: Any, mask: Any) -> Any:
        real = plan.mask(position)
        rows = (*to_tensor("target", target).shape, 1)[0]
        if rows != len(real):
            self._warn(padding.inexact("the step's rows are flattened or filtered, and no longer one for each sample"))
            return mask
        if mask is None:
            return real
        mask = to_tensor("mask", mask)
        if mask.ndim == 0:
            mask = mask.expand(rows)
        if len(mask) != rows:
            return mask  # for update to refuse
        return mask.masked_fill(~real.to(mask.device, non_blocking=True).reshape(-1, *[1] * (mask.ndim - 1)), False)

    def _close(self, stage: str, trainer: Any, pl_module: Any) -> None:
        for key in [key for key in self.results if key.partition("/")[0] == stage]:
            del self.results[key]
        for stream in self._streams[stage]:
            result = self.results[stage + stream.suffix] = stream.metric.result()
            if result.total == 0:
                warnings.warn(f"{stage}{stream.suffix}: {NO_DATA}", stacklevel=2)
            self._log_scores(stage, stream, result, trainer, pl_module)
            if not trainer.is_global_zero or trainer.fast_dev_run:
                continue
            if self._figures and (writers := loggers.image_writers(trainer.loggers)):
                from torch_confmat._views.figure import pixels

                image = pixels(result._record)
                for logger, write in writers:
                    write(logger, f"{stage}_{self._prefix}confusion_matrix{stream.suffix}", image, trainer.global_step)
            if self._report is not None:
                self._report.add(stage + stream.suffix, trainer.current_epoch, trainer.global_step, result._record)
                self._report.write()

    def _log_scores(self, stage: str, stream: _Stream, result: ConfusionMatrix, trainer: Any, pl_module: Any) -> None:
        metric, scorer = stream.metric, result._record.scorer
        scores = overall = metric._named_scores(scorer, metric._average or "macro", None)
        if self._per_class or metric._average is None:
            scores = (
                metric._named_scores(scorer, None, loggers.class_keys(result.class_names, trainer.loggers)) | overall
            )
        for key, value in as_tensors(scores, metric.device).items():
            # Every rank holds the same value. Without sync_dist Lightning warns, and unlike a mean, max cannot round.
            pl_module.log(
                f"{stage}_{self._prefix}{key}{stream.suffix}",
                value,
                prog_bar=self._prog_bar and key in overall,
                sync_dist=True,
                reduce_fx="max",
                add_dataloader_idx=False,
            )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=2)

    # Checkpoints

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._failed = True

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Saves the training counts of all ranks together. Lightning calls this on every rank."""
        counts = None
        # After a failure the other ranks may never get here, so nothing may wait for them.
        if "train" in self._streams and not (self._failed and trainer.world_size > 1):
            [stream] = self._streams["train"]
            if trainer.strategy.reduce_boolean_decision(stream.fed, all=False):
                with stream.metric.sync_context(should_sync=stream.metric.sync_on_compute):
                    counts = stream.metric.metric_state
        if "callbacks" in checkpoint:
            checkpoint["callbacks"][self.state_key] = {"version": _CHECKPOINT_VERSION, "train": counts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict
