"""`ConfusionMetrics`: one class out of several."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch_confmat._counting.layout import Layout
from torch_confmat._metrics.base import BackendName, BaseConfusionMetrics, OnInvalid
from torch_confmat._result.classes import ClassNames, ClassRef, size_and_names
from torch_confmat._result.matrix import Average
from torch_confmat._statistics.scores import HEADLINE


class ConfusionMetrics(BaseConfusionMetrics):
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
        scores: What `compute` returns: a dict for a sequence of names, one tensor for a single name.
        average: "macro", "micro", "weighted", or None for a key per class such as `f1/cat`.
        ignore_index: Positions with this target are left out.
        class_dim: The class axis of scores. Left unset it is axis 1, unless the last axis would fit too.
        zero_division: The score of a class that was seen but whose ratio is 0/0.
        on_invalid: "raise", or "warn" to leave invalid positions out.
        backend: "auto", "bincount", "numba" or "triton". All give the same counts.
        beta: For the score "fbeta".
        weighted: Whether `update` takes a `weight`. Counts are then float64.
        exclude_from_average: Classes, such as a background, that count and are scored but not averaged.
        keep_mistakes: How many of the most confident mistakes to keep, with the `ids` given to `update`.
        **kwargs: Passed on to `torchmetrics.Metric`.
    """

    def __init__(
        self,
        num_classes: int | None = None,
        *,
        class_names: ClassNames | None = None,
        scores: str | Sequence[str] = HEADLINE,
        average: Average | None = "macro",
        ignore_index: int | None = None,
        class_dim: int | None = None,
        zero_division: float = 0.0,
        on_invalid: OnInvalid = "raise",
        backend: BackendName = "auto",
        beta: float = 1.0,
        weighted: bool = False,
        exclude_from_average: ClassRef | Iterable[ClassRef] = (),
        keep_mistakes: int = 0,
        **kwargs: Any,
    ) -> None:
        size, names = size_and_names(num_classes, class_names, "num_classes")
        if size < 2:
            raise ValueError(
                f"num_classes must be at least 2, but is {size}. For one output, use BinaryConfusionMetrics."
            )
        super().__init__(
            Layout("multiclass", size),
            names,
            scores,
            average,
            ignore_index,
            class_dim,
            zero_division,
            on_invalid,
            backend,
            beta,
            weighted,
            exclude_from_average,
            keep_mistakes,
            None,
            (),
            kwargs,
        )
