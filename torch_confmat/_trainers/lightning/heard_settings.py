"""How to count what a submodule is fed, when the callback has no metric: as that submodule reads it."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from torch_confmat._fuse.member import Member
from torch_confmat._fuse.translation import Task, as_compared
from torch_confmat._inputs.class_names import Classes
from torch_confmat._inputs.ids import SAMPLE
from torch_confmat._inputs.tensors import to_tensor
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._metric.multiclass import ConfusionMetrics
from torch_confmat._metric.settings import Settings
from torch_confmat._scores import parse_name
from torch_confmat._scores.score_table import HEADLINE
from torch_confmat._steps.row_order import RowOrder
from torch_confmat._tallies.buckets import MAX_COLUMNS
from torch_confmat._tallies.per_group import MAX_GROUPED_CLASSES, MAX_GROUPS
from torch_confmat._trainers.lightning.outputs import Given
from torch_confmat._trainers.lightning.stage_counts import Source
from torch_confmat._trainers.lightning.voices import Voice

MISTAKES_KEPT = 500
_MOST_DECISIONS_KEPT = 5_000_000  # of a multilabel task, which keeps every sample to find its mistakes


@dataclass(frozen=True)
class Told:
    """What the callback's own arguments add to what is heard."""

    class_names: Any
    from_logits: bool | None
    scores: dict[str, Any]

    @classmethod
    def of(cls, class_names: Any, from_logits: bool | None, best: Any) -> "Told":
        if class_names is not None:
            class_names = Classes.named(class_names).names
        return cls(class_names, from_logits, parse_name.by_key(list(dict.fromkeys([*HEADLINE, *[best] * bool(best)]))))

    def stand_in(self) -> BaseConfusionMetrics[Any]:
        """A metric with the scores that every heard one will have, to check the callback's other arguments by."""
        names = self.class_names if self.class_names and len(self.class_names) > 1 else None
        size = None if names else MAX_COLUMNS
        return ConfusionMetrics(size, class_names=names, scores=self.scores, from_logits=self.from_logits)

    def source(self, voice: Voice, given: Given, order: RowOrder) -> Source:
        """Goes by the first batch of a loader."""
        module, preds, target = voice.module, given["preds"], given["target"]
        if isinstance(module, BaseConfusionMetrics):
            settings = self._of_ours(module._settings)
        else:
            preds, target = to_tensor("preds", preds), to_tensor("target", target)
            settings = self._of_other(voice, preds, target)
        if settings.task == "entities" or not isinstance(preds, Tensor) or not isinstance(target, Tensor):
            return Source(voice.name, settings)
        has_scores = preds.is_floating_point() and (settings.task != "multiclass" or preds.ndim > target.ndim)
        if has_scores and settings.rules.from_logits is not None and settings.num_classes <= MAX_COLUMNS:
            settings = replace(settings, curves=True)
        if settings.takes_ids or target.ndim == 0:
            return Source(voice.name, settings)
        if given.get("ids") is None and order.why_unknown is not None:
            return Source(voice.name, settings, order.why_unknown)
        return Source(voice.name, _keeping_mistakes(settings, target, has_scores, order.dataset_size))

    def _of_ours(self, heard: Settings) -> Settings:
        scores = heard.scores if isinstance(heard.scores, dict) else dict.fromkeys(heard.names, heard.scores)
        more = {key: name for key, name in self.scores.items() if key != "accuracy" and key not in scores}
        more = {} if heard.lacks_threshold else more
        from_logits = self.from_logits if heard.rules.from_logits is None else heard.from_logits
        names = heard.class_names if self.class_names is None or heard.task == "entities" else self.class_names
        mapped = heard.names_were_mapped or names is not heard.class_names
        changes = {"scores": scores | more, "from_logits": from_logits, "class_names": names}
        return replace(heard, **changes, names_were_mapped=mapped, prefix="", postfix="")

    def _of_other(self, voice: Voice, preds: Tensor, target: Tensor) -> Settings:
        module = voice.module
        task = voice.task or _task_by_shape(voice, preds, target)
        names, from_logits = self.class_names, self.from_logits
        if isinstance(module, Member):
            names = module._counting.class_names if names is None else names
            from_logits = module._counting.from_logits if from_logits is None else from_logits
        if from_logits is None and isinstance(module, nn.CrossEntropyLoss | nn.NLLLoss | nn.BCEWithLogitsLoss):
            from_logits = True
        if from_logits is None and isinstance(module, nn.BCELoss):
            from_logits = False
        if from_logits is None and task != "multiclass" and preds.is_floating_point():
            raise ValueError(
                f"The module's {voice.name} is fed floats, which could be logits or probabilities. Their values "
                "cannot tell which. Pass ConfusionMatrixCallback(from_logits=True), or from_logits=False. For "
                "distances or margins, give it a metric with raw_scores=True, and watch=True."
            )
        size = getattr(module, "num_classes" if task == "multiclass" else "num_labels", None)
        if size is None and preds.ndim > 1 and (task == "multilabel" or preds.ndim > target.ndim):
            size = preds.shape[1]
        ignored = getattr(module, "ignore_index", None)
        return Settings(
            task=task,
            num_classes=2 if task == "binary" else size,
            class_names=names,
            names_were_mapped=True,  # the labels of a metric or a loss are always indices
            scores=self.scores,
            ignore_index=ignored,
            class_dim=None if task == "binary" else 1,
            on_invalid="warn",  # the module has accepted the batch, and the run is not ours to end
            from_logits=from_logits,
            threshold=None if task == "multiclass" else as_compared(getattr(module, "threshold", 0.5)),
        )


def _task_by_shape(voice: Voice, preds: Tensor, target: Tensor) -> Task:
    """For a loss, or a metric that derives from no classification metric."""
    has_class_axis = preds.ndim == target.ndim + 1 > 1 and preds.shape[1] > 1 and preds.shape[2:] == target.shape[1:]
    if isinstance(voice.module, nn.BCEWithLogitsLoss | nn.BCELoss):
        if preds.ndim == 1 or preds.shape[1] == 1:
            return "binary"
        if preds.ndim in (2, 4):  # with three axes, it could be masks or else labels along a sequence
            return "multilabel"
    elif preds.is_floating_point() and not target.is_floating_point() and has_class_axis:
        return "multiclass"
    raise ValueError(
        f"The module's {voice.name} is fed preds of shape {tuple(preds.shape)} and {target.dtype} targets of shape "
        f"{tuple(target.shape)}, which do not tell the task. Say it with a metric, as in "
        f"ConfusionMatrixCallback(BinaryConfusionMetrics(from_logits=True), watch={voice.name!r}), or for soft "
        "targets ConfusionMetrics(classes, soft_targets='argmax')."
    )


def _keeping_mistakes(settings: Settings, target: Tensor, has_scores: bool, samples: int) -> Settings:
    """In the way that suits the task, as far as its limits allow."""
    if target.shape[1:].numel() > settings.layout.matrices:
        fits = settings.num_classes <= MAX_GROUPED_CLASSES and samples <= MAX_GROUPS and not settings.lacks_threshold
        return replace(settings, group_by=(*settings.group_by, SAMPLE)) if fits else settings
    if settings.task != "multilabel" and has_scores and not settings.lacks_threshold:
        return replace(settings, keep_mistakes=MISTAKES_KEPT)
    return replace(settings, keep_samples=samples * settings.layout.matrices <= _MOST_DECISIONS_KEPT)
