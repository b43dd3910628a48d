"""`BinaryConfusionMetrics` and `MultilabelConfusionMetrics`: yes or no, by a threshold."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch_confmat._counting.inputs import to_tensor
from torch_confmat._counting.layout import Layout
from torch_confmat._metrics.base import BackendName, BaseConfusionMetrics, OnInvalid
from torch_confmat._result.classes import ClassNames, ClassRef, check_names, size_and_names
from torch_confmat._result.matrix import Average
from torch_confmat._statistics.scores import HEADLINE


class BinaryConfusionMetrics(BaseConfusionMetrics):
    """One score per position. Precision, recall and F1 are those of the positive class.

    >>> metric = BinaryConfusionMetrics(from_logits=True)
    >>> metric.update([2.0, -1.0, 0.3, -0.2], [1, 0, 0, 0])
    >>> metric.compute()["precision"].item()
    0.5

    Args:
        from_logits: Whether float `preds` are logits or probabilities. Integer and bool `preds` do not need it.
        threshold: A probability, even with logits. Positive means strictly greater.
        class_names: The negative class's name, then the positive's.
        average: None gives a key for each of the two classes. Every other average is the positive class's score.

    The other arguments are those of `ConfusionMetrics`.
    """

    def __init__(
        self,
        *,
        from_logits: bool | None = None,
        threshold: float = 0.5,
        class_names: ClassNames | None = None,
        scores: str | Sequence[str] = HEADLINE,
        average: Average | None = "macro",
        ignore_index: int | None = None,
        zero_division: float = 0.0,
        on_invalid: OnInvalid = "raise",
        backend: BackendName = "auto",
        beta: float = 1.0,
        weighted: bool = False,
        keep_mistakes: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            Layout("binary", 2),
            check_names(class_names, 2, "the number of classes"),
            scores,
            average,
            ignore_index,
            None,
            zero_division,
            on_invalid,
            backend,
            beta,
            weighted,
            0,  # an average without the negative class is the positive class's score
            keep_mistakes,
            from_logits,
            _thresholds(threshold, 1, from_logits),
            kwargs,
        )


class MultilabelConfusionMetrics(BaseConfusionMetrics):
    """A yes or no for each label. Counts have shape (labels, 2, 2), each label's being [[TN, FP], [FN, TP]].

    `accuracy` is the share of right decisions (1 - Hamming loss), not the share of rows that are wholly right.

    >>> metric = MultilabelConfusionMetrics(2, from_logits=False, threshold=[0.5, 0.9])
    >>> metric.update([[0.8, 0.8], [0.1, 0.95]], [[1, 1], [0, 1]])
    >>> metric.result().counts.tolist()
    [[[1, 0], [0, 1]], [[0, 0], [1, 1]]]

    Args:
        num_labels: May be left out if `class_names` is given.
        from_logits: Whether float `preds` are logits or probabilities. Integer and bool `preds` do not need it.
        threshold: A probability for all labels, or one for each. Positive means strictly greater.
        class_names: The names of the labels.
        class_dim: The label axis of `preds` and `target`.

    The other arguments are those of `ConfusionMetrics`.
    """

    def __init__(
        self,
        num_labels: int | None = None,
        *,
        from_logits: bool | None = None,
        threshold: float | Sequence[float] | Any = 0.5,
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
        **kwargs: Any,
    ) -> None:
        size, names = size_and_names(num_labels, class_names, "num_labels")
        if size < 1:
            raise ValueError(f"num_labels must be at least 1, but is {size}.")
        if "keep_mistakes" in kwargs:
            raise ValueError("keep_mistakes needs one prediction per row. Use a BinaryConfusionMetrics for the label.")
        super().__init__(
            Layout("multilabel", size),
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
            0,
            from_logits,
            _thresholds(threshold, size, from_logits),
            kwargs,
        )


def _thresholds(given: Any, labels: int, from_logits: bool | None) -> tuple[float, ...]:
    if from_logits not in (None, True, False):
        raise TypeError(f"from_logits must be True or False, but is {from_logits!r}.")
    values = to_tensor("threshold", given).cpu().double()
    if values.shape not in ((), (labels,)):
        raise ValueError(f"threshold has shape {tuple(values.shape)}. Give one number, or one per label ({labels}).")
    outside = values[~((values >= 0) & (values <= 1))]
    if len(outside):
        raise ValueError(
            f"threshold is a probability in [0, 1], even with from_logits=True, but is {outside[0].item()}."
        )
    return tuple(values.reshape(-1).tolist())
