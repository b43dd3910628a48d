"""The adapter for the Hugging Face `Trainer`."""

from dataclasses import replace
from typing import Any

from torch_confmat._counting.inputs import to_tensor
from torch_confmat._metrics.base import BaseConfusionMetrics, check_metric
from torch_confmat._result.matrix import ConfusionMatrix

__all__ = ["compute_metrics"]

_PADDING = -100  # what tokenizers, collators and the Trainer itself pad labels with


def compute_metrics(metric: BaseConfusionMetrics) -> "_ComputeMetrics":
    """A function for `Trainer(compute_metrics=...)`, with or without `batch_eval_metrics`.

    Labels of -100 are left out, and scores of three axes are (batch, tokens, classes) unless `class_dim` says
    otherwise. The function's `result` attribute holds the last evaluation's `ConfusionMatrix`.

    >>> from types import SimpleNamespace
    >>> from torch_confmat import ConfusionMetrics
    >>> score = compute_metrics(ConfusionMetrics(2, scores="accuracy"))
    >>> score(SimpleNamespace(predictions=[[[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]]], label_ids=[[0, 0, -100]]))
    {'accuracy': 0.5}
    """
    return _ComputeMetrics(metric)


class _ComputeMetrics:
    def __init__(self, metric: BaseConfusionMetrics) -> None:
        check_metric(metric)
        if metric._rules.weighted or metric._keep_mistakes:
            raise ValueError(
                "The Trainer passes on no weights or ids. Construct the metric without weighted and keep_mistakes."
            )
        self.result: ConfusionMatrix | None = None
        self._metric: Any = metric.clone()
        self._metric.reset()
        self._class_dim_unset = metric._rules.class_dim is None
        # The Trainer has already gathered every process's samples and removed the padding.
        self._metric.sync_on_compute = False

    def __call__(self, eval_pred: Any, compute_result: bool = True) -> dict[str, float]:
        metric, finished = self._metric, True
        try:
            preds, labels = eval_pred.predictions, eval_pred.label_ids
            # With eval_do_concat_batches=False these are lists of batches.
            batched = isinstance(labels, list) and all(hasattr(batch, "shape") for batch in labels)
            for batch in zip(preds, labels, strict=True) if batched else [(preds, labels)]:
                self._update(*batch)
            finished = compute_result
            if not compute_result:
                return {}
            self.result = metric.result()
            record = self.result._ready("accuracy", None, None)
            return metric._named_scores(record.scorer, metric._average, metric._names)
        finally:
            if finished:  # or failed: either way the next evaluation starts empty
                metric.reset()

    def _update(self, preds: Any, labels: Any) -> None:
        if isinstance(labels, tuple):
            raise ValueError(
                "The Trainer passed several label columns. Set label_names to the one that is to be counted."
            )
        # After the logits, models may return hidden states and attentions.
        preds, labels = (
            to_tensor("predictions", preds[0] if isinstance(preds, tuple) else preds),
            to_tensor("labels", labels),
        )
        metric = self._metric.to(preds.device)
        if self._class_dim_unset:
            class_dim = -1 if preds.ndim == 3 else 1 if preds.ndim > 3 else None
            if class_dim != metric._rules.class_dim:
                metric._rules = replace(metric._rules, class_dim=class_dim)
        metric.update(preds, labels, mask=labels != _PADDING if labels.dtype.is_signed else None)
