"""`EntityConfusionMetrics`: named entities, read from tags."""

from collections.abc import Iterable, Sequence
from typing import Literal

from typing_extensions import Unpack

from torch_confmat._inputs.class_names import ClassNames, ClassRef
from torch_confmat._metric.metric import BaseConfusionMetrics, ScoresType
from torch_confmat._metric.options import MetricOptions
from torch_confmat._metric.settings import BackendName, OnInvalid
from torch_confmat._scores.arguments import Average


class EntityConfusionMetrics(BaseConfusionMetrics[ScoresType]):
    """A confusion matrix of entities, from token scores (rows, tokens, tags) or tags (rows, tokens).

    Its classes are the entity types, sorted, and then "(none)" for an entity that has no partner with the same
    boundaries. Sentences may also be lists of tags, of any lengths. Tokens that are ignored or masked drop out before
    the entities are read.

    >>> metric = EntityConfusionMetrics(["O", "B-PER", "I-PER", "B-LOC"])
    >>> metric.update([[1, 2, 0, 1]], [[1, 2, 0, 3]])
    >>> metric.result().top_confusions()
    [Confusion(actual='LOC', predicted='PER', count=1, rate=1.0)]

    Args:
        tag_names: The tags in the order of their indices, or a mapping such as `id2label`.
        scheme: "IOB1", "IOB2", "IOE2", "IOBES" or "BILOU".
        strict: Count only entities that are well formed in the scheme. Otherwise they are read as conlleval does.
        scores: What `compute` returns, by default precision, recall and f1. Those that need true negatives are refused.
        average: "micro" by default, "macro", "weighted", or None for a key per type.
        ignore_index: Tokens with this target are left out. It is -100 by default.
        class_dim: The axis of the tags in scores, by default the last.

    The other arguments are those of `ConfusionMetrics`. A weight is one for each row.
    """

    def __init__(
        self,
        tag_names: ClassNames,
        *,
        scheme: Literal["IOB1", "IOB2", "IOE2", "IOBES", "BILOU"] = "IOB2",
        strict: bool = False,
        scores: ScoresType = ("precision", "recall", "f1"),  # type: ignore[assignment]
        average: Average | None = "micro",
        ignore_index: int | None = -100,
        class_dim: int = -1,
        zero_division: float = 0.0,
        on_invalid: OnInvalid = "raise",
        backend: BackendName = "auto",
        beta: float = 1.0,
        weighted: bool = False,
        exclude_from_average: ClassRef | Iterable[ClassRef] = (),
        group_by: str | Sequence[str] = (),
        ignore_empty: bool = False,
        drop_padding: bool = True,
        prefix: str = "",
        postfix: str = "",
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        if refused := {"keep_mistakes", "keep_samples", "curves"} & kwargs.keys():
            raise ValueError(
                f"{min(refused)} has no meaning for entities, since a row holds any number of them. For the worst rows "
                "and for paired tests, use group_by='sample'."
            )
        super().__init__("entities", locals())
