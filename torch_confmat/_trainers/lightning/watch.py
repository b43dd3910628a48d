"""Hears what the module's metric or loss is fed in each step, and hands that to the callback's counts."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from torchmetrics import Metric, MetricCollection

from torch_confmat._fuse.batches import whole_floats_as_labels
from torch_confmat._steps.step import Step
from torch_confmat._steps.tracker import tracker_of
from torch_confmat._trainers.lightning import ears, voices
from torch_confmat._trainers.lightning.heard_settings import Told
from torch_confmat._trainers.lightning.outputs import (
    OF_A_BATCH,
    STEPS,
    Extract,
    Given,
    advise_on_training,
    check_stages,
    read_outputs,
)
from torch_confmat._trainers.lightning.stage_counts import Source, StageCounts
from torch_confmat._trainers.lightning.voices import Voice

Watched = bool | str | Mapping[str, str] | None


def names_by_stage(watch: Watched) -> dict[str, str | None]:
    """None stands for the first classification metric that is fed."""
    if watch is False:
        raise ValueError("With watch=False the callback reads what the steps return, and needs a metric for that.")
    if isinstance(watch, Mapping):
        check_stages("The keys of watch", list(watch))
    names = (
        dict(watch) if isinstance(watch, Mapping) else dict.fromkeys(STEPS, None if watch in (None, True) else watch)
    )
    if not names or not all(name is None or (isinstance(name, str) and name) for name in names.values()):
        raise TypeError(f"watch must be True, a submodule's name, or a name for each stage, but is {watch!r}.")
    return names  # type: ignore[return-value]


class Watch:
    def __init__(
        self, names: dict[str, str | None], counts: StageCounts, told: Told | None, extract: Extract | None
    ) -> None:
        """`told` is None if the callback has a metric of its own."""
        self._names, self._counts, self._told, self._extract = names, counts, told, extract
        self.start_run()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, (self._names, self._counts, self._told, self._extract)

    def start_run(self) -> None:
        self._stage: str | None = None  # whose pass it listens to
        self._tracker: Any = None
        self._before_counting: Callable[[Any], None] | None = None
        self._of_pass, self._of_step = contextlib.ExitStack(), contextlib.ExitStack()
        self._loss_ear = ears.LossEar()
        self._heard: dict[int | None, tuple[Voice, Source]] = {}  # in this pass, by loader
        self._has_heard = False
        self._silent: set[str] = set()  # the stages that have had a step, and fed nothing

    def begin_step(self, stage: str, trainer: Any, before_counting: Callable[[Any], None] | None) -> None:
        """It looks for the metrics at a pass's first batch, since the module may make them as the pass starts."""
        if stage != self._stage and stage in self._counts.stages:
            self._stage, self._tracker, self._before_counting = stage, tracker_of(trainer), before_counting
            self._listen(stage, trainer.lightning_module)
        if self._loss_ear.loss is not None:
            self._of_step.enter_context(self._loss_ear.during_a_step())

    def _listen(self, stage: str, module: Any) -> None:
        name = self._names[stage]
        if not (found := voices.voices_of(module, name)):
            raise ValueError(f"ConfusionMatrixCallback finds no classification metric to hear. {voices.advice(module)}")
        for voice in found:
            ear = functools.partial(self._hear, stage, voice)
            if not isinstance(voice.module, Metric):
                self._loss_ear.loss, self._loss_ear.ear = voice.module, ear
            elif voice.name == name and (collection := voices.collection_around(module, name)) is not None:
                self._listen_to_member(collection, name.rpartition(".")[2], ear)
            else:
                self._of_pass.enter_context(ears.hearing_metric(voice.module, voice.wrappers, ear))

    def _listen_to_member(self, collection: MetricCollection, key: str, ear: ears.Ear) -> None:
        def if_it_leads(member_key: str, *args: Any, **kwargs: Any) -> None:
            if voices.leader_of(collection, key) == member_key:
                ear(*args, **kwargs)

        for member_key, member in collection.items(keep_base=True, copy_state=False):
            self._of_pass.enter_context(ears.hearing_metric(member, (), functools.partial(if_it_leads, member_key)))

    def end_step(self, stage: str) -> None:
        if self._loss_ear.loss is not None:
            self._of_step.close()
        if not self._has_heard and stage == self._stage:
            self._note_silence(stage)

    def _note_silence(self, stage: str) -> None:
        """A module may feed its metric from a hook after this one, so each stage gets until its second batch."""
        trainer, step = self._tracker.trainer, self._tracker.step_now()
        lengths = trainer.num_test_batches if stage == "test" else trainer.num_val_batches
        if step.position > 0 and step.loader in (None, len(lengths) - 1):
            self._silent.add(stage)
        awaited = {"train", *["val"] * trainer.enable_validation} if trainer.state.fn == "fit" else {stage}
        if self._silent >= awaited.intersection(self._counts.stages):
            self._warn_of_silence(trainer)

    def end_evaluation(self, was_heard: bool, trainer: Any) -> None:
        """`was_heard` is of all ranks. A pass may be over before its second batch."""
        self._has_heard |= was_heard
        if not self._has_heard:
            self._warn_of_silence(trainer)

    @staticmethod
    def _warn_of_silence(trainer: Any) -> None:
        def message() -> str:
            advice = voices.advice(trainer.lightning_module)
            return f"No step has fed what ConfusionMatrixCallback watches, so it has counted nothing. {advice}"

        tracker_of(trainer).once.warn(message, topic="silence")

    def stop(self) -> None:
        """Leaves nothing on the module."""
        self._of_step.close()
        self._of_pass.close()
        self._stage, self._heard, self._tracker, self._before_counting = None, {}, None, None
        self._loss_ear.loss = self._loss_ear.ear = None

    def _hear(self, stage: str, voice: Voice, /, *args: Any, **kwargs: Any) -> None:
        step = self._tracker.step_now()
        heard = self._heard.get(step.loader)
        if (heard is not None and heard[0] is not voice) or step.phase not in ("in a step", "after a step"):
            return
        self._has_heard = True
        if self._before_counting is not None:
            self._before_counting(self._tracker.trainer)
        try:
            if (given := self._read(stage, voice, args, kwargs)) is not None:
                self._count(stage, step, voice, given)
        except OF_A_BATCH as error:
            advise_on_training(stage, error)
            raise

    def _read(self, stage: str, voice: Voice, args: Any, kwargs: dict[str, Any]) -> Given | None:
        arguments = args if voice.is_ours or not kwargs else ears.in_order(voice.module, args, kwargs)
        if self._extract is not None:
            return read_outputs(stage, arguments, self._tracker.batch, self._extract)
        if not voice.is_understood or len(arguments) < 2:
            kind = type(voice.module)
            raise ValueError(
                f"The module's {voice.name} is a {kind.__module__}.{kind.__name__}, which has its own way to read its "
                "arguments. Say which of them to count, as in "
                "ConfusionMatrixCallback(extract=lambda arguments, batch: (arguments[0], arguments[1]))."
            )
        return {"preds": arguments[0], "target": arguments[1], **(kwargs if voice.is_ours else {})}

    def _count(self, stage: str, step: Step, voice: Voice, given: Given) -> None:
        if step.loader not in self._heard:
            source = Source(voice.name, None) if self._told is None else self._told.source(voice, given, step.order)
            self._heard[step.loader] = voice, source
        source, preds, target = self._heard[step.loader][1], given["preds"], given["target"]
        # torchmetrics takes such floats for labels.
        if voice.task == "multiclass" and self._extract is None and preds.shape == target.shape:
            given = {**given, "preds": whole_floats_as_labels(preds)}
        self._counts.feed(stage, step, given, self._tracker.batch, source, self._tracker.trainer)
