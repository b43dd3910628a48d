"""`ConfusionMetrics`: one class out of several."""

from collections.abc import Iterable, Sequence
from typing import Literal

from typing_extensions import Unpack

from torch_confmat._inputs.class_names import ClassNames, ClassRef
from torch_confmat._metric.metric import BaseConfusionMetrics, ScoresType
from torch_confmat._metric.options import MetricOptions
from torch_confmat._metric.settings import BackendName, OnInvalid
from torch_confmat._scores.arguments import Average
from torch_confmat._scores.score_table import HEADLINE


class ConfusionMetrics(BaseConfusionMetrics[ScoresType]):
    """Accumulates a confusion matrix (rows actual, columns predicted) and scores it.

    >>> metric = ConfusionMetrics(class_names=["dog", "cat", "snake"])
    >>> metric.update([0, 1, 1, 2], [0, 0, 1, 2])
    >>> metric.compute()["accuracy"].item()
    0.75
    >>> metric.result().counts.tolist()
    [[1, 1, 0], [0, 1, 0], [0, 0, 1]]

    Args:
        num_classes: May be left out if `class_names` is given.
        class_names: Distinct names in class order, or a mapping between names and indices.
        scores: What `compute` returns: one tensor for a name, and a dict for a list of names or for a mapping
            from each key to a name. A `Score` goes wherever a name goes. By default they are accuracy, precision,
            recall and f1.
        average: "macro" (which "auto" means), "micro", "weighted", or None for a key per class such as `f1/cat`.
        ignore_index: Positions with this target are left out.
        class_dim: The class axis of scores. Left unset it is axis 1, unless the last axis would fit too.
        zero_division: The score of a class that was seen but whose ratio is 0/0. NaN leaves it out of the averages.
        on_invalid: "raise", or "warn" to leave invalid positions out, with one warning an epoch and a note.
        backend: "auto", "bincount", "numba" or "triton". All give the same counts.
        beta: For the score "fbeta".
        weighted: Whether `update` takes a `weight`. Counts are then float64.
        exclude_from_average: Classes, such as a background, that count and are scored but not averaged.
        keep_mistakes: How many of the most confident mistakes to keep, with the `ids` given to `update`.
        from_logits: Whether scores are logits or probabilities. Curves, calibration and losses need it.
        soft_targets: "argmax" counts one-hot and mixup targets by their largest class, or as yes above 0.5. Losses are
            then refused.
        curves: Keep what curves, thresholds, `auroc`, `average_precision` and `ece` need.
        group_by: One or several groupings, such as "patient", whose keys `update` takes as `groups`. The grouping
            "sample" needs none: each row is a group.
        keep_samples: Keep every row, with the `ids` given to `update`.
        ignore_empty: In a score over groups, leave out a class that a group's target lacks, as MONAI's Dice does.
        drop_padding: In a Lightning Trainer, leave out the sampler's repeats. False is for a step that reorders rows.
        prefix: Goes before each key of `compute` and `log_dict`.
        postfix: Goes after each.
        **kwargs: Passed on to `torchmetrics.Metric`. `compute_with_cache` and `compute_on_cpu` do nothing.
    """

    def __init__(
        self,
        num_classes: int | None = None,
        *,
        class_names: ClassNames | None = None,
        scores: ScoresType = HEADLINE,  # type: ignore[assignment]
        average: Average | None = "auto",
        ignore_index: int | None = None,
        class_dim: int | None = None,
        zero_division: float = 0.0,
        on_invalid: OnInvalid = "raise",
        backend: BackendName = "auto",
        beta: float = 1.0,
        weighted: bool = False,
        exclude_from_average: ClassRef | Iterable[ClassRef] = (),
        keep_mistakes: int = 0,
        from_logits: bool | None = None,
        soft_targets: Literal["argmax"] | None = None,
        curves: bool = False,
        group_by: str | Sequence[str] = (),
        keep_samples: bool = False,
        ignore_empty: bool = False,
        drop_padding: bool = True,
        prefix: str = "",
        postfix: str = "",
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        super().__init__("multiclass", locals())
