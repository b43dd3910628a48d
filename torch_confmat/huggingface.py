"""The adapter for the Hugging Face `Trainer`."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.nn.functional import interpolate

from torch_confmat._inputs.batch import at_least_float32
from torch_confmat._inputs.tensors import to_tensor
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._result.matrix import ConfusionMatrix
from torch_confmat._scores.arguments import NO_DATA
from torch_confmat._trainers.huggingface import dataset_columns, transformers_internals
from torch_confmat._trainers.huggingface.dataset_columns import Columns
from torch_confmat._trainers.huggingface.transformers_internals import Loop
from torch_confmat._trainers.shared import logged_values, loggers
from torch_confmat._trainers.shared.monitors import monitor_of_hugging_face
from torch_confmat._trainers.shared.reporting import Show
from torch_confmat._trainers.shared.templates import check_metric, own_scores, update_with_given

__all__ = ["compute_metrics"]

_PADDING = -100  # what tokenizers, collators and the Trainer itself pad labels with
_MOST_ENLARGED = 1 << 26  # scores at a time
_REORDERED = (
    "group_by_length reorders the evaluation's rows, so ids, groups and weights cannot be matched with them. Override "
    "the Trainer's _get_eval_sampler to keep the order, or leave group_by_length out."
)


def compute_metrics(
    metric: BaseConfusionMetrics[Any],
    *,
    ids: Any = None,
    groups: Any = None,
    weight: Any = None,
    shift_labels: bool | None = None,
) -> "_ComputeMetrics":
    """A function for `Trainer(compute_metrics=...)`, with or without `batch_eval_metrics`.

    Labels of -100 are left out, and scores of three axes are (batch, tokens, classes) unless `class_dim` says
    otherwise. The function's `results` holds each evaluation's `ConfusionMatrix`, and `result` the last.

    >>> from torch_confmat import ConfusionMetrics
    >>> score = compute_metrics(ConfusionMetrics(2, scores="accuracy"))
    >>> score(([[[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]]], [[0, 0, -100]]))
    {'accuracy': 0.5}

    Args:
        metric: A template, which is left as it is.
        ids: A column in the data set's order. A metric that keeps samples or mistakes gets row numbers without it.
        groups: Such a column, or a mapping from each grouping to one.
        weight: Such a column. For a dict of evaluation sets, each of the three is a mapping from the sets' names.
        shift_labels: True scores each token against the next label, as a causal model's loss does. Such a model must
            say True or False.
    """
    score = _ComputeMetrics(metric, shift_labels)
    score.use(ids=ids, groups=groups, weight=weight)
    return score


class _ComputeMetrics:
    def __init__(self, metric: BaseConfusionMetrics[Any], shift_labels: bool | None) -> None:
        check_metric(metric)
        if shift_labels not in (True, False, None):
            raise TypeError(f"shift_labels must be True or False, but is {shift_labels!r}.")
        self._shift_labels = shift_labels
        self.results: list[ConfusionMatrix] = []
        self._metric: Any = metric._empty_copy()
        self._class_dim_unset = metric.class_dim is None
        # The Trainer has already gathered every process's samples and removed the padding.
        self._metric.sync_on_compute = False
        # Of the evaluation under way.
        self._loader: Any = None
        self._columns_in_use: Columns | None = None
        self._rows = 0

    @property
    def result(self) -> ConfusionMatrix | None:
        return self.results[-1] if self.results else None

    def use(self, *, ids: Any = None, groups: Any = None, weight: Any = None) -> None:
        """Takes the columns of another data set, for the evaluations from now on.

        Args:
            ids: A column in the data set's order.
            groups: Such a column, or a mapping from each grouping to one.
            weight: Such a column.
        """
        self._columns = dataset_columns.by_data_set(self._metric, {"ids": ids, "groups": groups, "weight": weight})

    def attach(
        self,
        trainer: Any,
        *,
        figures: bool = True,
        report_dir: str | os.PathLike[str] | None = None,
        show: Show | None = None,
    ) -> None:
        """Also logs a figure of each evaluation and keeps the run's report, as the Lightning callback does.

        Args:
            trainer: The Trainer that was given this function.
            figures: Log a figure to its TensorBoard, Weights & Biases or MLflow.
            report_dir: Keep each evaluation's result in this folder, and `report.html` for the whole run.
            show: Gives a picture or a text for an id. It may be a mapping with one for each data set.
        """
        from torch_confmat._trainers.huggingface.trainer_callback import Reporting

        self._check(trainer)
        trainer.add_callback(Reporting(trainer, self._metric, self.results, figures, report_dir, show))

    def _check(self, trainer: Any) -> None:
        if transformers_internals.reorders_rows(trainer) and any(each.matter for each in self._columns.values()):
            raise ValueError(_REORDERED)
        if self._shift_labels is None and transformers_internals.predicts_next_token(trainer):
            raise ValueError(
                "A causal model predicts the next token. Pass compute_metrics(metric, shift_labels=True) if the labels "
                "are the input ids, as its loss takes them, or False if they and the predictions already line up."
            )
        monitor_of_hugging_face(self._metric, trainer.args, transformers_internals.loggers(trainer))

    def __call__(self, eval_pred: Any, compute_result: bool = True) -> dict[str, float]:
        loop, finished = transformers_internals.running_loop(), True
        if loop.loader is not self._loader or self._columns_in_use is None:  # or the last evaluation failed halfway
            self._forget()
            self._loader, self._columns_in_use = loop.loader, dataset_columns.of_evaluation(self._columns, loop)
        columns = self._columns_in_use
        if loop.trainer is not None and not self._metric.update_count:
            self._check(loop.trainer)
        try:
            preds, labels = (
                (eval_pred.predictions, eval_pred.label_ids) if hasattr(eval_pred, "label_ids") else eval_pred
            )
            # With eval_do_concat_batches=False these are lists of batches.
            batched = isinstance(labels, list) and all(getattr(batch, "ndim", 0) for batch in labels)
            for batch in zip(preds, labels, strict=True) if batched else [(preds, labels)]:
                self._update(*batch, columns=columns)
            finished = compute_result
            return self._finish(columns, loop) if compute_result else {}
        finally:
            if finished:  # or failed: either way the next evaluation starts empty
                self._forget()

    def _forget(self) -> None:
        self._metric._forget_all()
        self._loader, self._columns_in_use, self._rows = None, None, 0
        for columns in self._columns.values():
            columns.rewind()

    def _update(self, preds: Any, labels: Any, *, columns: Columns) -> None:
        if isinstance(labels, tuple):
            raise ValueError(
                "The Trainer passed several label columns. Set label_names to the one that is to be counted."
            )
        # After the logits, models may return hidden states and attentions.
        preds = to_tensor("predictions", preds[0] if isinstance(preds, tuple) else preds)
        labels = to_tensor("labels", labels)
        self._metric.to(preds.device)
        if self._shift_labels:
            preds, labels = _shifted(preds, labels)
        for part in _at_the_labels_size(preds, labels):
            self._count(*part, columns)

    def _count(self, preds: Tensor, labels: Tensor, columns: Columns) -> None:
        metric = self._metric
        class_dim = -1 if preds.ndim == 3 else 1 if preds.ndim > 3 else None
        if self._class_dim_unset and class_dim != metric.class_dim:
            metric.class_dim = class_dim
        mask = labels != _PADDING if labels.dtype.is_signed else None
        if (
            mask is not None
            and metric.soft_targets
            and labels.shape == preds.shape
            and not metric._settings.has_threshold
        ):
            mask = mask.all(metric.class_dim or -1) if preds.is_floating_point() else mask
        more = columns.next_rows(len(labels), labels[labels != _PADDING]) if columns.matter else {}
        if mask is not None and not metric._filter_kwargs(mask=None):
            if not mask.all():
                raise TypeError(
                    f"Labels of -100 are left out by a mask, which {type(metric).__name__}.update does not take. Give "
                    "it **kwargs, and pass them on to super().update."
                )
            mask = None
        update_with_given(metric, preds, labels, mask=mask, **more)
        self._rows += len(labels)

    def _finish(self, columns: Columns, loop: Loop) -> dict[str, float]:
        trainer = loop.trainer
        # Persistent workers keep one loader, so there a new evaluation shows only in its number of rows.
        if loop.rows and trainer.args.dataloader_persistent_workers and self._rows > loop.rows:
            raise RuntimeError("The batches of an evaluation that failed halfway were still counted. Evaluate again.")
        columns.finish(labels_vary=getattr(getattr(trainer, "data_collator", None), "mlm", False))
        self.results.append(result := self._metric.result())
        if result.total == 0:
            warnings.warn(NO_DATA, stacklevel=3)
        scores = logged_values.overall_scores(result)
        scores |= loggers.class_scores(result, (), "", transformers_internals.loggers(trainer))
        scores |= own_scores(self._metric)
        return {f"{self._metric.prefix}{key}{self._metric.postfix}": value for key, value in scores.items()}


def _shifted(preds: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    if labels.ndim != 2 or preds.shape[:2] != labels.shape:
        raise ValueError(
            f"shift_labels needs labels of (batch, tokens) and a prediction for each, but they have shapes "
            f"{tuple(labels.shape)} and {tuple(preds.shape)}."
        )
    return preds[:, :-1], labels[:, 1:]


def _at_the_labels_size(preds: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Scores that are smaller than their masks, as SegFormer's are, are enlarged as in its loss, a few at a time."""
    images = preds.is_floating_point() and (preds.ndim, labels.ndim) == (4, 3) and len(preds) == len(labels)
    size = labels.shape[1:]
    if not (images and preds.shape[:3] != labels.shape and preds.shape[2] < size[0] and preds.shape[3] < size[1]):
        yield preds, labels
        return
    step = max(1, _MOST_ENLARGED // (preds.shape[1] * size.numel()))
    for scores, masks in zip(preds.split(step), labels.split(step), strict=True):
        yield interpolate(at_least_float32(scores), size, mode="bilinear", align_corners=False), masks
