"""Messages for invalid values: the kind, the number and, where the batch is at hand, an example and the likely fix."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_confmat._common import layout
from torch_confmat._count import reference
from torch_confmat._inputs.batch import Batch, Rules
from torch_confmat._inputs.check import SWAPPED

_PART_SCORES = 1 << 17
_MISSING = "If NaN stands for a missing label, pass mask=~target.isnan()."


def summarize(invalid: dict[str, int]) -> str:
    return ", ".join(f"{name} at {_positions(count)}" for name, count in invalid.items())


def explain_tallied(invalid: dict[str, int], rules: Rules) -> str:
    fractional = layout.FAULT_NAMES[layout.FRACTIONAL_TARGET - 1] in invalid
    return f"{SWAPPED} {_MISSING} " * fractional + (
        f"Invalid values since the last reset: {summarize(invalid)}. Classes run from 0 to {rules.layout.side - 1}; "
        + "a mask of 0 and 255 needs target > 0, and " * (rules.layout.side == 2)
        + "padding such as -100 or 255 needs ignore_index. The same batch on the CPU gives an example value, and "
        "`metric.on_invalid = 'warn'` scores the rest."
    )


def explain(batch: Batch, rules: Rules, faults: Sequence[int]) -> str:
    """Looks for examples part by part, so that an error takes little memory."""
    examples: dict[int, list[Tensor]] = {fault: [] for fault, count in enumerate(faults, start=1) if count}
    for part in batch.split(batch.positions_for(_PART_SCORES), rules):
        slots = reference.locate(part, rules).reshape(part.target.shape)
        for fault, found in examples.items():
            values = _culprit(fault, part)[slots == fault]
            found += [values[:1].clone(), values[values != values[:1]][:1].clone()]
    explained = [
        _explain(fault, torch.cat(found), _positions(faults[fault - 1]), rules) for fault, found in examples.items()
    ]
    return " ".join([SWAPPED] * _may_be_swapped(batch, rules, examples) + explained)


def _may_be_swapped(batch: Batch, rules: Rules, examples: dict[int, list[Tensor]]) -> bool:
    """Whether preds holds only labels, while the target holds floats that are neither labels nor missing."""
    in_target = [each for fault in (layout.BAD_TARGET, layout.FRACTIONAL_TARGET) for each in examples.get(fault, [])]
    if not (in_target and batch.target.is_floating_point()) or batch.has_class_axis:
        return False
    preds = batch.preds.double()
    are_labels = ((preds == preds.floor()) & (preds >= 0) & (preds < rules.layout.side)) | (
        preds == (rules.ignore_index or 0)
    )
    return bool(are_labels.all()) and not torch.cat(in_target).isnan().all()


def _culprit(fault: int, batch: Batch) -> Tensor:
    if fault == layout.BAD_WEIGHT and batch.weight is not None:
        return batch.weight
    if fault == layout.BAD_PROBABILITY and batch.has_class_axis:
        return reference.farthest_from_half(batch.preds)
    return batch.preds if fault in (layout.BAD_LABEL, layout.BAD_PROBABILITY) else batch.target


def _positions(count: int) -> str:
    return f"{count:,} position{'' if count == 1 else 's'}"


def _example(values: Tensor) -> str:
    first = values[0].item()
    text = str(int(first)) if float(first).is_integer() else repr(first) if values.itemsize == 8 else f"{first:.8g}"
    return text if bool(((values == values[0]) | values.isnan()).all()) else f"{text} and other such values"


def _explain(fault: int, values: Tensor, positions: str, rules: Rules) -> str:
    allowed = f"classes run from 0 to {rules.layout.side - 1}" if rules.multiclass else "only 0 and 1 are allowed"
    if fault == layout.BAD_TARGET and values[0].item() == layout.NO_CLASS:
        return (
            f"target has no largest class at {positions}: it is all zeros there, holds a NaN, or holds integers that "
            "are not one-hot. Leave padding out with mask, and map an RGB mask's colours to class indices."
        )
    if fault == layout.BAD_LABEL and values[0].item() == layout.NO_CLASS:
        return (
            f"preds holds no label at {positions}: a fraction, or a row that is not one-hot. For one score per "
            "position, use BinaryConfusionMetrics(from_logits=...)."
        )
    if fault == layout.FRACTIONAL_TARGET and values.isnan().any():
        return f"target holds NaN, or another value that is no label, at {positions}. {_MISSING}"
    if fault == layout.FRACTIONAL_TARGET and _are_255ths(values):
        return (
            f"target holds {_example(values)} at {positions}, which is a label divided by 255, as ToTensor leaves it. "
            "Read the mask as integers, or pass (target * 255).round()."
        )
    if fault == layout.BAD_TARGET:
        return f"target holds {_example(values)} at {positions}, but {allowed}. {_fix('target', values, rules)}"
    if fault == layout.BAD_LABEL:
        return f"preds holds {_example(values)} at {positions}, but {allowed}. {_fix('preds', values, rules)}"
    if fault == layout.FRACTIONAL_TARGET:
        return (
            f"target holds the fractional value {_example(values)} at {positions}. Soft or smoothed "
            "targets cannot be counted: pass the hard labels, and resize masks with nearest-neighbour interpolation."
            + ("" if rules.multiclass else " With soft_targets='argmax', a target above 0.5 is positive.")
        )
    if fault == layout.NAN_SCORE:
        return (
            f"preds holds a NaN score at {positions}. The model may have diverged or overflowed; if these are "
            "padding, leave them out with mask or ignore_index."
        )
    if fault == layout.NO_SCORE:
        return (
            f"All scores are -inf at {positions}, so no class is predicted. Leave them out with mask or ignore_index."
        )
    if fault == layout.BAD_PROBABILITY:
        return (
            f"preds holds {_example(values)} at {positions}, but a probability lies in [0, 1]. If these "
            "are logits, pass from_logits=True."
            + " For distances, margins and the like, pass raw_scores=True instead."
            * (not rules.multiclass)
        )
    return f"weight holds {_example(values)} at {positions}. Weights must be finite and not negative."


def _are_255ths(values: Tensor) -> bool:
    """And not also hundredths, as smoothed labels are."""
    off = [(values.double() * each - (values.double() * each).round()).abs().max() for each in (255, 100)]
    return bool(off[0] < 255 * torch.finfo(values.dtype).eps * values.max() + 1e-4 < off[1] and values.min() > 0)


def _fix(name: str, values: Tensor, rules: Rules) -> str:
    value, side = values[0].item(), rules.layout.side
    if side == 2 and value in (-1, 255):
        convert = f"If it stands for {'negative' if value < 0 else 'positive'}, pass {name} > 0."
        return convert if name == "preds" else f"{convert} If it marks padding, pass ignore_index={int(value)}."
    if value == side and not (name == "target" and value == 255):
        check = "; otherwise check num_classes" if rules.multiclass else ""
        return f"If the labels are 1-based, subtract 1{check}."
    if name == "target" and (value < 0 or value == 255) and abs(value) < 2**62:
        now = "" if rules.ignore_index is None else f" (it is {rules.ignore_index} now), or leave it out with mask"
        return f"If {int(value)} marks padding, pass ignore_index={int(value)}{now}."
    if name == "preds" and value == rules.ignore_index:
        return "ignore_index filters by target alone; check that preds and target are not swapped."
    return (
        "Check num_classes and the numbering of the labels." if rules.multiclass else "Use ConfusionMetrics for more."
    )
