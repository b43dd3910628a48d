"""What Hugging Face's `Trainer` knows of an evaluation but does not pass to `compute_metrics`."""

import inspect
from typing import Any, NamedTuple


class Loop(NamedTuple):
    prefix: str = ""  # of its keys, such as "eval_news"
    starting: bool = False  # whether this is its first batch
    reorders: bool = False


def reorders_rows(trainer: Any) -> bool:
    """A subclass that has its own sampler for evaluation is taken to keep the order."""
    args = getattr(trainer, "args", None)
    asked = getattr(args, "train_sampling_strategy", "") == "group_by_length" or getattr(args, "group_by_length", False)
    return bool(asked) and _owner(trainer, "_get_eval_sampler").__module__.startswith("transformers.")


def _owner(trainer: Any, method: str) -> type:
    return next((kind for kind in type(trainer).__mro__ if method in vars(kind)), type(trainer))


def calling_loop() -> Loop:
    """From the variables of the `evaluation_loop` that is calling, if there is one."""
    frame: Any = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "evaluation_loop":
        frame = frame.f_back
    if frame is None:
        return Loop()
    known = frame.f_locals
    return Loop(known.get("metric_key_prefix", ""), known.get("step") == 0, reorders_rows(known.get("self")))
