"""What Hugging Face's `Trainer` knows of an evaluation but does not pass to `compute_metrics`."""

from typing import Any, NamedTuple

from torch_confmat._common import call_stack


class Loop(NamedTuple):
    trainer: Any = None
    prefix: str = ""  # of its keys, such as "eval_news"
    starting: bool = False  # whether this is its first batch


def calling_loop() -> Loop:
    """Reads the variables of the `evaluation_loop` that is calling, if any. A subclass may have its own."""
    frame = call_stack.caller_in(("",), "evaluation_loop")
    if frame is None:
        return Loop()
    trainer, prefix, step = call_stack.variables(frame, "self", "metric_key_prefix", "step")
    return Loop(trainer, prefix or "", step == 0)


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
