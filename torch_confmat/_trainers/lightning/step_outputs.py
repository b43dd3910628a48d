"""Counts an epoch, from what each step returns. The metric itself leaves out the sampler's padding."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch_confmat._inputs.labels import listed
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._trainers.shared import templates

STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step"}


def check_stages(name: str, given: Any) -> list[str]:
    """True stands for all."""
    stages = list(STEPS) * bool(given) if isinstance(given, int) else listed(given, name)
    if not set(stages) <= set(STEPS):
        raise ValueError(f"{name} must be some of 'train', 'val' and 'test', but is {stages}.")
    return stages


@dataclass
class Stream:
    """One dataloader of one stage."""

    metric: BaseConfusionMetrics[Any]
    suffix: str
    fed: bool = False

    def clear(self) -> None:
        self.metric._forget_all()
        self.fed = False


class Streams:
    def __init__(
        self,
        template: BaseConfusionMetrics[Any],
        by_stage: Mapping[str, BaseConfusionMetrics[Any]],
        extract: Callable[[Any, Any], Any] | None,
    ) -> None:
        """`by_stage` has the template as each stage needs it."""
        self._template, self._templates, self._extract = template, by_stage, extract
        self._streams: dict[str, list[Stream]] = {}
        self._warned: set[str] = set()

    def __getitem__(self, stage: str) -> list[Stream]:
        """Empty for a stage that is not counted, or has not begun."""
        return self._streams.get(stage, [])

    def counts(self, stage: str) -> bool:
        return stage in self._templates

    def open(self, stage: str, count: int, device: Any) -> list[Stream]:
        if self.counts(stage) and len(self[stage]) != count:
            suffixes = [f"/dataloader_idx_{index}" for index in range(count)] if count > 1 else [""]
            self._streams[stage] = [Stream(self._templates[stage]._empty_copy(), each) for each in suffixes]
        for stream in self[stage]:
            stream.metric.to(device)
            stream.metric.on_invalid = self._template.on_invalid  # an error's advice is to change this
        return self[stage]

    def feed(self, stage: str, stream: Stream, outputs: Any, batch: Any) -> None:
        """Counts what a step returned."""
        if batch is None and not outputs:  # a collate function's way to skip a batch
            return
        try:
            given = self._read(stage, outputs, batch)
            if given is not None:
                self._update(stream, given)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            if stage != "train":
                raise
            raise (TypeError if isinstance(error, TypeError) else ValueError)(
                f"ConfusionMatrixCallback could not count a batch of the train stage ({type(error).__name__}: "
                f"{error}). If training is not to be counted, pass stages=('val', 'test')."
            ) from error

    def _read(self, stage: str, outputs: Any, batch: Any) -> Mapping[str, Any] | None:
        given = outputs if self._extract is None else self._extract(outputs, batch)
        if self._extract is not None and isinstance(given, tuple | list) and len(given) == 2:
            given = dict(zip(("preds", "target"), given, strict=True))
        found = [key for key in ("preds", "target") if isinstance(given, Mapping) and key in given]
        if len(found) == 2:
            return given
        if stage == "train" and not found:
            return None
        source = STEPS[stage] if self._extract is None else "extract"
        what = f"the keys {list(given)}" if isinstance(given, Mapping) else type(given).__name__
        raise ValueError(
            f'ConfusionMatrixCallback needs "preds" and "target", but {source} returned {what}. End {STEPS[stage]} '
            'with `return {"preds": logits, "target": y}`, or give the callback `extract=lambda outputs, batch: '
            "(preds, target)`."
        )

    def _update(self, stream: Stream, given: Mapping[str, Any]) -> None:
        metric = stream.metric
        # A step may serve other callbacks too, so what this metric has no use for is not an error.
        names = ["mask", "weight", *["ids"] * metric._settings.takes_ids, *["groups"] * metric._settings.takes_groups]
        more = {name: given.get(name) for name in (*names, *templates.own_arguments(metric))}
        templates.update_with_given(metric, given["preds"], given["target"], **more)
        stream.fed = True

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=2)
