"""The `MetricCollection` that `fuse` gives. It counts a batch once for all members that have had the same history."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection
from torchmetrics.wrappers import ClasswiseWrapper

from torch_confmat._common.torch_internals import eager
from torch_confmat._fuse import results
from torch_confmat._fuse.member import Member
from torch_confmat._fuse.member_counter import AlreadyFed, Team, teams_of
from torch_confmat._migrations import fused_state_dict
from torch_confmat._result.matrix import ConfusionMatrix


def unwrapped(member: Any) -> Any:
    return member.metric if type(member) is ClasswiseWrapper else member


def rewrap(wrapper: Any) -> None:
    """A `ClasswiseWrapper` shares the registered states of its metric, which are new after fusing or copying."""
    if type(wrapper) is ClasswiseWrapper and isinstance(wrapper.metric, Member):
        wrapper.metric = wrapper.metric
        wrapper.metric._defaults.is_wrapped_classwise = True


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


class FusedCollection(MetricCollection):
    def _fused(self) -> dict[str, Member]:
        """By their keys, and without their wrappers."""
        inner = {self._set_name(name): unwrapped(member) for name, member in self._modules.items()}
        return {key: each for key, each in inner.items() if isinstance(each, Member)}

    def _sharing(self) -> tuple[list[Metric], bool]:
        """The members that it may count for, and whether nothing else is in it."""
        sharing: dict[int, Metric] = {}
        are_all = True
        for member in self._modules.values():
            if type(member) is ClasswiseWrapper and not has_hooks(member):
                member, are_all = member.metric, False
            if isinstance(member, Member) and member._can_share:
                if id(member) in sharing:  # under two keys, so torchmetrics would give it each batch twice
                    return [], False
                sharing[id(member)] = member
            else:
                are_all = False
        return list(sharing.values()), are_all

    @staticmethod
    def _teams(members: list[Metric], preds: Any, target: Any) -> list[Team]:
        """With several counts, the later ones try the batch first, so that one that is refused is in none of them."""
        teams = teams_of(members)
        for team in teams[1:]:
            team.try_out(preds, target)
        return teams

    @contextlib.contextmanager
    def _fed(self, members: list[Metric], alone: bool, preds: Any, target: Any) -> Iterator[None]:
        """Counts for these members. Within the block, torchmetrics' own loop over all members finds that done."""
        with contextlib.ExitStack() as stack:
            for team in self._teams(members, preds, target):
                batch = team.feed(alone, preds, target)
                for member in team.members:
                    stack.enter_context(member._counting_with(AlreadyFed(member._counter, batch)))
            yield

    @eager
    def update(self, *args: Any, **kwargs: Any) -> None:
        members, are_all = self._sharing()
        if not members:
            return super().update(*args, **kwargs)
        preds, target = _batch(*args, **kwargs)
        if not are_all:
            with self._fed(members, False, preds, target):
                return super().update(*args, **kwargs)
        for team in self._teams(members, preds, target):
            team.feed(False, preds, target)

    @torch.jit.unused
    @eager
    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        members, are_all = self._sharing()
        if not members:
            return super().forward(*args, **kwargs)
        preds, target = _batch(*args, **kwargs)
        if not are_all or any(each.dist_sync_on_step for each in members):
            with self._fed(members, True, preds, target):
                return super().forward(*args, **kwargs)
        values: dict[int, Tensor] = {}
        for team in self._teams(members, preds, target):
            first = team.members[0]
            counted = first._counted(team.feed(True, preds, target))
            scores = tuple([each._score for each in team.members])
            found = first._siblings.values(first._counting, scores, counted, first._device)
            values |= {id(each): each._give_to_step(value) for each, value in zip(team.members, found, strict=True)}
        return {self._set_name(name): values[id(member)] for name, member in self._modules.items()}

    @eager
    def result(self, key: str | None = None) -> ConfusionMatrix:
        """The counts of all ranks, with the members' scores, and so the report. Every rank must call it.

        >>> import torch
        >>> from torchmetrics.classification import BinaryF1Score
        >>> from torch_confmat import fuse
        >>> metrics = fuse([BinaryF1Score()], from_logits=False)
        >>> metrics.update(torch.tensor([0.9, 0.2, 0.6]), torch.tensor([1, 0, 0]))
        >>> metrics.result().counts.tolist()
        [[1, 1], [0, 1]]

        Args:
            key: A member's key. It is needed only if the members count in several ways, or have had different rows.
        """
        members = self._fused()
        if key is not None and key not in members and self._set_name(key) in members:
            key = self._set_name(key)
        return results.of_members(members, key)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        countings = {
            f"{prefix}{name}." + "metric." * (member is not unwrapped(member)): unwrapped(member)._counting
            for name, member in self._modules.items()
            if isinstance(unwrapped(member), Member)
        }
        fused_state_dict.give_each_member_its_count(state_dict, countings)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for member in self._modules.values():
            rewrap(member)


def _batch(preds: Any, target: Any, **for_other_members: Any) -> tuple[Any, Any]:
    return preds, target
