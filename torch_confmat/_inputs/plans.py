"""A plan for each form of batch. Shapes, strides, dtypes and devices decide the checks and the way of counting."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from torch_confmat._inputs import check
from torch_confmat._inputs.batch import Batch, Rules

AnyPlan = TypeVar("AnyPlan")
View = Callable[[Tensor], Tensor]

MOST_FORMS = 1024  # sequence lengths vary
_new_tuple = tuple.__new__  # twice as quick as a named tuple's own constructor


def _form(tensor: Any) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_neg()


def shares_memory(first: Tensor, second: Tensor) -> bool:
    """Whether both start at one address and have one dtype, so that strides alone tell them apart."""
    same_start = (
        first.untyped_storage() is second.untyped_storage() and first.storage_offset() == second.storage_offset()
    )
    return same_start and first.dtype == second.dtype


class Plans(Generic[AnyPlan]):
    def __init__(self, rules: Rules, device: torch.device, given_on: torch.device) -> None:
        """Batches are counted on `device`. The two differ where that of the metric cannot count them."""
        self._rules, self._device, self._given_on = rules, device, given_on
        # By the form as it is given, where the checks only take views of it; and by the form that they leave.
        self._of_given: dict[Hashable, tuple[AnyPlan, list[View | None] | None]] = {}
        self._of_checked: dict[Hashable, AnyPlan] = {}

    def find(
        self, preds: Any, target: Any, mask: Any, weight: Any, alone: bool, make: Callable[[Batch, bool], AnyPlan]
    ) -> tuple[AnyPlan, Batch]:
        """The plan, and the checked batch. `make` gives the plan for a new form, and `alone` is passed on to it."""
        form: Any = None
        if type(preds) is type(target) is Tensor and not (preds.is_nested or target.is_nested):
            if preds.requires_grad or target.requires_grad:
                preds, target = preds.detach(), target.detach()
            if preds.layout is target.layout is torch.strided:
                # This is `_form` of each, spelt out: two calls would add a tenth to a small update. So would making
                # a device for tensors on the CPU.
                form = (
                    preds.shape, preds.stride(), preds.dtype, preds.is_cpu or preds.device, preds.is_neg(),
                    target.shape, target.stride(), target.dtype, target.is_cpu or target.device, target.is_neg(), alone,
                )  # fmt: skip
                if mask is not None or weight is not None:
                    form = _with_extras(form, mask, weight)
        known = self._of_given.get(form)
        if known is None:
            return self._check(form, (preds, target, mask, weight), alone, make)
        plan, views = known
        if views is None:
            return plan, _new_tuple(Batch, (preds, target, mask, weight))
        given = zip(views, (preds, target, mask, weight), strict=True)
        return plan, Batch(*[each if view is None else view(each) for view, each in given])

    def of_checked(self, batch: Batch, alone: bool, make: Callable[[Batch, bool], AnyPlan]) -> AnyPlan:
        form = (*(each if each is None else _form(each) for each in batch), alone)
        plan = self._of_checked.get(form)
        return _remember(self._of_checked, form, make(batch, alone)) if plan is None else plan

    def _check(
        self, form: Hashable, given: tuple[Any, ...], alone: bool, make: Callable[[Batch, bool], AnyPlan]
    ) -> tuple[AnyPlan, Batch]:
        if self._given_on != self._device:
            batch = check.check(self._rules, self._device, *map(_on_host, given))
            return self.of_checked(batch, alone, make), batch
        batch = check.check(self._rules, self._device, *given)
        plan, pairs = self.of_checked(batch, alone, make), list(zip(given, batch, strict=True))
        if form is not None and all(old is new or (new is not None and shares_memory(old, new)) for old, new in pairs):
            views = [None if old is new else _view_like(new) for old, new in pairs]
            _remember(self._of_given, form, (plan, views if any(views) else None))
        return plan, batch


def _on_host(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value


def _with_extras(form: Hashable, *extras: Any) -> Hashable:
    """Adds the mask and the weight to a form. Gives None unless each is absent or a plain tensor."""
    for each in extras:
        plain = type(each) is Tensor and each.layout is torch.strided and not (each.is_nested or each.requires_grad)
        if each is not None and not plain:
            return None
        form = form, each if each is None else _form(each)
    return form


def _view_like(tensor: Any) -> View:
    shape, strides = tensor.shape, tensor.stride()
    return lambda other: other.as_strided(shape, strides)


def _remember(cache: dict[Hashable, Any], form: Hashable, value: Any) -> Any:
    if len(cache) >= MOST_FORMS:
        del cache[next(iter(cache))]
    cache[form] = value
    return value
