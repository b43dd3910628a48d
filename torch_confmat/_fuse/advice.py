"""The core's messages in the terms of `fuse`, whose members take only `preds` and `target`."""

import re

_ONE_SCORE = "For one score per sample, use torchmetrics' binary classes."
# The part of a message that a fused member could not follow, and what it can.
_INSTEAD = {
    r"If NaN stands for a missing label, pass mask=~target\.isnan\(\)\.": (
        "If NaN stands for a missing label, pass target.nan_to_num(-100), and give the members ignore_index=-100."
    ),
    r"padding, leave them out with mask or ignore_index\.": (
        "padding, give them the target that is the members' ignore_index. fuse(..., on_invalid='warn') leaves them out."
    ),
    r"Leave them out with mask or ignore_index\.": "Give them the target that is the members' ignore_index.",
    r", or leave it out with mask": "",
    r"`metric\.on_invalid = 'warn'` scores": "`metrics = fuse(metrics, on_invalid='warn')` scores",
    r" With soft_targets='argmax', a target above 0\.5 is positive\.": " Or pass target > 0.5.",
    r"Construct the metric with soft_targets='argmax', or pass target": "Pass target",
    r"Construct the metric with soft_targets='argmax', or for several": "Pass the argmax of each, or for several",
    r"use MultilabelConfusionMetrics": "use torchmetrics' multilabel classes",
    r"For one score per (sample|position), use BinaryConfusionMetrics\(from_logits=\.\.\.\)\.": _ONE_SCORE,
    r"([Uu]se) ConfusionMetrics": r"\1 torchmetrics' multiclass classes",
    r" For distances, margins and the like, pass raw_scores=True( instead)?\.": "",
    r" at class_dim;": " at axis 1;",
    r"Check num_labels and class_dim\.": "Check num_labels, and move the labels to axis 1.",
    r"Construct the metric with class_dim=-1 for .*": "Pass one score for each position of the target.",
    r"Set it to the class axis\.": "Give preds an axis for the rows and one for the classes.",
    r"class_dim=1, but the batch": "The classes must be on axis 1, but the batch",
    r"with mask= or ignore_index\. If the repeats are out already.*": "with ignore_index.",
    r"Construct the metric alike on every rank": "Make and fuse the members alike on every rank",
}


def for_members(message: str) -> str:
    for pattern, instead in _INSTEAD.items():
        message = re.sub(pattern, instead, message)
    return message


def reword(error: Exception) -> None:
    error.args = (for_members(str(error)),)
