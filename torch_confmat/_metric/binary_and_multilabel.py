"""`BinaryConfusionMetrics` and `MultilabelConfusionMetrics`: yes or no, by a threshold."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from typing_extensions import Unpack

from torch_confmat._inputs.class_names import ClassNames, ClassRef
from torch_confmat._metric.metric import BaseConfusionMetrics, ScoresType
from torch_confmat._metric.options import MetricOptions
from torch_confmat._metric.settings import BackendName, OnInvalid
from torch_confmat._scores.arguments import Average
from torch_confmat._scores.score_table import HEADLINE


class BinaryConfusionMetrics(BaseConfusionMetrics[ScoresType]):
    """One score per position, or a head of two. Precision, recall and F1 are those of the positive class.

    >>> metric = BinaryConfusionMetrics(from_logits=True)
    >>> metric.update([2.0, -1.0, 0.3, -0.2], [1, 0, 0, 0])
    >>> metric.compute()["precision"].item()
    0.5

    Args:
        from_logits: Whether float `preds` are logits or probabilities. Integer and bool `preds` do not need it.
        raw_scores: For scores that are neither, such as distances and margins. Higher means positive.
        threshold: A probability, even with logits, and by default 0.5. Positive means strictly greater. With
            `raw_scores` it is in their units. Without one, raw scores give only ranking scores, by default `auroc` and
            `average_precision`, and the result stands at the threshold of the best F1.
        class_names: The names of classes 0 and 1.
        positive: The positive class, by name or index, if it is not class 1. A lone score is that class's, and a head
            of two stays in class order. A result lists the negative class first.
        average: None gives a key for each of the two classes. Every other average is the positive class's score.
        class_dim: The axis of a head of two classes, or of size 1.

    The other arguments are those of `ConfusionMetrics`.
    """

    def __init__(
        self,
        *,
        from_logits: bool | None = None,
        raw_scores: bool = False,
        threshold: float | None = None,
        class_names: ClassNames | None = None,
        positive: ClassRef | None = None,
        scores: ScoresType = HEADLINE,  # type: ignore[assignment]
        average: Average | None = "auto",
        ignore_index: int | None = None,
        zero_division: float = 0.0,
        on_invalid: OnInvalid = "raise",
        backend: BackendName = "auto",
        beta: float = 1.0,
        weighted: bool = False,
        keep_mistakes: int = 0,
        class_dim: int | None = None,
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
        super().__init__("binary", locals())


class MultilabelConfusionMetrics(BaseConfusionMetrics[ScoresType]):
    """A yes or no for each label. Counts have shape (labels, 2, 2), each label's being [[TN, FP], [FN, TP]].

    `accuracy` is the share of right decisions (1 - Hamming loss), and `exact_match` that of wholly right rows.

    >>> metric = MultilabelConfusionMetrics(2, from_logits=False, threshold=[0.5, 0.9])
    >>> metric.update([[0.8, 0.8], [0.1, 0.95]], [[1, 1], [0, 1]])
    >>> metric.result().counts.tolist()
    [[[1, 0], [0, 1]], [[0, 0], [1, 1]]]

    Args:
        num_labels: May be left out if `class_names` is given.
        from_logits: Whether float `preds` are logits or probabilities. Integer and bool `preds` do not need it.
        raw_scores: For scores that are neither, such as distances and margins. Higher means positive.
        threshold: One for all labels, or one for each. It is read as in `BinaryConfusionMetrics`.
        class_names: The names of the labels.
        class_dim: The label axis of `preds` and `target`.

    The other arguments are those of `ConfusionMetrics`.
    """

    def __init__(
        self,
        num_labels: int | None = None,
        *,
        from_logits: bool | None = None,
        raw_scores: bool = False,
        threshold: float | Sequence[float] | Any = None,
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
        super().__init__("multilabel", locals())
