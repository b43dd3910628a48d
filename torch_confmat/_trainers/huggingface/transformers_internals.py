"""What Hugging Face's `Trainer` knows of an evaluation but does not pass to `compute_metrics`."""

import warnings
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

from torch_confmat._common.trainer_search import running_trainer

_COMPARED_ROWS = 256


class Loop(NamedTuple):
    """The evaluation that is under way. Both are None if the function is called by hand."""

    trainer: Any = None
    loader: Any = None

    @property
    def rows(self) -> int | None:
        data = getattr(self.loader, "dataset", None)
        return len(data) if isinstance(data, Sized) and hasattr(data, "__getitem__") else None

    def own_sets(self) -> dict[str, Any]:
        """The Trainer's evaluation sets, by name."""
        sets = getattr(self.trainer, "eval_dataset", None)
        return dict(sets) if isinstance(sets, Mapping) else {} if sets is None else {"eval": sets}

    def reads(self, dataset: Any) -> bool:
        """Whether the loader is of this data set. The Trainer drops the unused columns of a `datasets.Dataset`."""
        ours: Any = getattr(self.loader, "dataset", None)
        if ours is dataset or getattr(ours, "dataset", None) is dataset:  # an iterable one is wrapped to be sharded
            return True
        if not all(hasattr(each, "with_format") and hasattr(each, "num_rows") for each in (ours, dataset)):
            return False
        if len(ours) != len(dataset) or not set(ours.column_names) <= set(dataset.column_names):
            return False
        first, second = (each.with_format("arrow")[:_COMPARED_ROWS] for each in (ours, dataset))
        return first.equals(second.select(first.column_names))


def running_loop() -> Loop:
    trainer = running_trainer("transformers.trainer")
    if trainer is None:
        return Loop()
    loader = getattr(trainer.callback_handler, "eval_dataloader", None)
    if loader is None and trainer.args.batch_eval_metrics:
        warnings.warn(
            "This Trainer does not show which loader it evaluates, so the batches of an evaluation that failed "
            "halfway would count in the next. After a failure, make the function anew with compute_metrics.",
            stacklevel=3,
        )
    return Loop(trainer, loader)


def reorders_rows(trainer: Any) -> bool:
    """Whether evaluation groups rows by length. A subclass with its own sampler is taken to keep the order."""
    args = getattr(trainer, "args", None)
    asked = getattr(args, "train_sampling_strategy", "") == "group_by_length" or getattr(args, "group_by_length", False)
    return bool(asked) and _owner(trainer, "_get_eval_sampler").__module__.startswith("transformers.")


def _owner(trainer: Any, method: str) -> type:
    return next((kind for kind in type(trainer).__mro__ if method in vars(kind)), type(trainer))


def predicts_next_token(trainer: Any) -> bool:
    """Whether its model is a causal language model, even under an adapter's or a compiler's wrapper."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    causal = set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())
    model = next((each for each in trainer.model.modules() if hasattr(type(each), "config_class")), None)
    names = [kind.__name__ for kind in type(model).__mro__]
    return any(name in causal or name.endswith("ForCausalLM") for name in names)


def loggers(trainer: Any) -> list[Any]:
    return [] if trainer is None else trainer.callback_handler.callbacks
