"""What a metric refuses or warns of, beyond the form and the values of a batch."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from torch_confmat._inputs import dataframes, labels
from torch_confmat._inputs.batch import Batch
from torch_confmat._metric.settings import Settings
from torch_confmat._steps.padding import DROPS_TAIL
from torch_confmat._steps.step import Stage, Step

_EPOCH_END = {"train": "on_train_epoch_end", "test": "on_test_epoch_end", "predict": "on_predict_epoch_end"}
IDS_FOR_SOME = (
    "Some batches came with `ids`, and some took theirs from the loader. Give `ids` with every batch or with none."
)


def no_free_ids(why: str) -> str:
    return (
        f"This metric keeps rows by their ids, and the loader cannot supply them, because {why}. It needs `ids`: an "
        "integer or a string for each row, such as its dataset index."
    )


def check_arguments(settings: Settings, preds: Any, target: Any, ids: Any, groups: Any) -> None:
    if ids is not None and not settings.takes_ids:
        raise ValueError(
            "`ids` was given to a metric that has no use for them. Construct it with keep_mistakes=k, "
            "keep_samples=True or group_by='sample'."
        )
    if groups is not None and not settings.takes_groups:
        raise ValueError("`groups` was given to a metric that has no use for them. Name the grouping in group_by.")
    if settings.integers_are_ambiguous and (_holds_numbers(target) or _holds_numbers(preds, floats=False)):
        raise ValueError(
            "Integer labels could be indices into class_names, or the names themselves, which are the same "
            "integers in another order. If the labels are names, pass them as strings. If they are indices, give "
            "class_names as a mapping, such as class_to_idx or dict(enumerate(names))."
        )


def _holds_numbers(given: Any, floats: bool = True) -> bool:
    if isinstance(given, Tensor):
        return floats or not given.is_floating_point()
    return dataframes.columns_of(given) is None and labels.as_array("target", given).dtype.kind in "biu" + "f" * floats


def check_run(metric: Metric, step: Step, batch: Batch) -> None:
    """Refuses a Trainer whose scores could not be right."""
    assert step.pass_ is not None and step.pass_.ranks is not None
    run, ranks = step.pass_.run, step.pass_.ranks.size
    if ranks > 1 and metric.sync_on_compute and not metric.distributed_available_fn():
        raise RuntimeError(
            f"The Trainer runs {ranks} processes without torch.distributed, as on XLA, so each would "
            "score only its own share. Pass dist_sync_fn and distributed_available_fn, or sync_on_compute=False."
        )
    rounded = batch.weight is not None and batch.weight.dtype in (torch.float16, torch.bfloat16)
    if rounded and run.precision.endswith("16-true"):
        raise ValueError(
            f"precision={run.precision!r} casts the whole batch, so `weight` has been rounded to about three digits. "
            "Look the weights up in the step, by id, or use mixed precision. To count the rounded ones, pass "
            "weight.float()."
        )


def doubts_of_loaders(step: Step) -> list[str]:
    """Why the rows of the loaders at hand may not be all the data, once each."""
    if step.is_training and step.phase == "after a step":  # these may be a probe's
        return []
    # In training, the last rows are dropped on purpose.
    doubtful = [shard for shard in step.shards if shard.doubt or (shard.drops_tail and not step.is_training)]
    return [shard.doubt or DROPS_TAIL for shard in doubtful]


def read_after_reset(stage: Stage) -> str:
    hook = _EPOCH_END.get(stage, "on_validation_epoch_end")
    return (
        "Nothing has been counted since the metric was reset, so every score is NaN. Lightning reads a logged metric "
        f"after {hook}, and then resets it. So read it in {hook}, and do not reset a logged metric yourself."
    )
