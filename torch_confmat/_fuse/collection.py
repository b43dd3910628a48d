"""`fuse`, and the `MetricCollection` that it gives."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection
from torchmetrics.wrappers import ClasswiseWrapper

from torch_confmat._common.torch_internals import eager
from torch_confmat._fuse.member import Fused
from torch_confmat._fuse.shared_count import SharedCount, WholeRows
from torch_confmat._fuse.translation import Counting, Wanted, holds_rows, translated
from torch_confmat._result.matrix import ConfusionMatrix

Metrics = MetricCollection | Metric | Sequence[Metric | MetricCollection] | Mapping[str, Metric | MetricCollection]


def fuse(metrics: Metrics, *, from_logits: bool | None = None) -> "FusedCollection":
    """A torchmetrics collection, list or dict of metrics, as a `MetricCollection` that counts each batch once.

    Its keys, shapes and dtypes stay as they were. Members that cannot be fused stay as they are, and printing the
    collection shows which. docs/migrating.md lists the numbers that change.

    >>> import torch
    >>> from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score
    >>> metrics = fuse({"acc": MulticlassAccuracy(3, average="micro"), "f1": MulticlassF1Score(3)})
    >>> metrics.update(torch.tensor([0, 1, 1, 2]), torch.tensor([0, 0, 1, 2]))
    >>> metrics.compute()
    {'acc': tensor(0.7500), 'f1': tensor(0.7778)}

    Args:
        metrics: They are left as they are. Those that are not fused are members of both collections.
        from_logits: Whether float scores are logits or probabilities. It is needed wherever torchmetrics would guess:
            for binary and multilabel scores, and for AUROC, average precision and the calibration error.
    """
    if from_logits not in (True, False, None):
        raise TypeError(f"from_logits must be True or False, but is {from_logits!r}.")
    if not isinstance(metrics, MetricCollection):
        metrics = MetricCollection(dict(metrics) if isinstance(metrics, Mapping) else metrics)
    members = {name: _unfused(member) for name, member in metrics.items(keep_base=True)}
    fused = _fused_members(members, from_logits)
    groups = metrics._enable_compute_groups
    if isinstance(groups, list):
        unfused = ([name for name in group if name not in fused] for group in groups)
        groups = [*filter(None, unfused), *([name] for name in fused)]
    collection = FusedCollection({}, prefix=metrics.prefix, postfix=metrics.postfix)
    collection._enable_compute_groups = groups
    for name, member in (members | fused).items():  # one by one, since a collection sorts a dict
        collection[name] = member
    collection.add_metrics({})
    return collection


def _inner(member: Any) -> Any:
    return member.metric if type(member) is ClasswiseWrapper else member


def _with_inner(member: Any, inner: Metric, original: Metric) -> Metric:
    """A member like this one, round another metric. A wrapper's keys start with its original's class by default."""
    made = inner
    if type(member) is ClasswiseWrapper:
        prefix = member._prefix if member._prefix or member._postfix else f"{type(original).__name__.lower()}_"
        made = ClasswiseWrapper(inner, member.labels, prefix, member._postfix)
    for name in ("prefix", "postfix", "_from_collection"):  # which the members of a nested collection carry
        if name in vars(member):
            setattr(made, name, getattr(member, name))
    return made


def _unfused(member: Any) -> Any:
    """Fusing again starts from the originals, unless rows would be lost."""
    inner = _inner(member)
    if isinstance(inner, Fused) and not inner.update_count:
        return _with_inner(member, copy.deepcopy(inner.original).to(inner.device), inner.original)
    return member


def _fused_members(members: Mapping[str, Metric], from_logits: bool | None) -> dict[str, Metric]:
    found = {name: each for name, member in members.items() if (each := translated(_inner(member))) is not None}
    alike: dict[Counting, dict[str, Wanted]] = {}
    for name, (counting, wanted) in found.items():
        if counting.threshold is None:  # so it joins the first count that has one
            fitting = (each for each, _ in found.values() if each._replace(threshold=None) == counting)
            counting = next((each for each in fitting if each.threshold is not None), counting)
        alike.setdefault(counting, {})[name] = wanted

    fused: dict[str, Metric] = {}
    for counting, wanted_by_name in alike.items():
        originals = {name: _inner(members[name]) for name in wanted_by_name}
        owner = (WholeRows if counting.by_whole_rows else SharedCount)(counting, wanted_by_name, from_logits)
        owner.to(next(iter(originals.values())).device)
        owner.persistent(any(any(each._persistent.values()) for each in originals.values()))
        for name, original in originals.items():
            kept = copy.deepcopy(original).cpu() if original.process_group is None else copy.copy(original)
            fused[name] = _with_inner(members[name], Fused(owner, name, kept), original)
    return fused


class FusedCollection(MetricCollection):
    """Feeds each shared count directly while all its members are fused and in step. Otherwise it loops over them."""

    def _owners(self) -> list[SharedCount]:
        inner = map(_inner, self._modules.values())
        return list({id(each.owner): each.owner for each in inner if isinstance(each, Fused)}.values())

    def _owners_in_step(self) -> list[SharedCount] | None:
        """The shared counts, if feeding them is all there is to do."""
        owners: dict[int, SharedCount] = {}
        for member in self._modules.values():
            if type(member) is not Fused:
                return None
            owners[id(member.owner)] = member.owner
        names = {member.name_in_count for member in self._modules.values()}
        # Members may have been removed, or brought in from another collection.
        if not sum(len(owner.members) for owner in owners.values()) == len(names) == len(self._modules):
            return None
        counts = (owner.count_to_feed() for owner in owners.values())
        return None if any(count.missed or count.reset_by for count in counts) else list(owners.values())

    def _try_out(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """With several counts, each tries a batch first, so that one that is refused is in none of them."""
        for owner in self._owners()[1:]:
            owner.try_out(*_batch(*args, **kwargs))

    @eager
    def update(self, *args: Any, **kwargs: Any) -> None:
        owners = self._owners_in_step()
        if owners is None or len(owners) > 1:
            self._try_out(args, kwargs)
        if owners is None:
            return super().update(*args, **kwargs)
        for owner in owners:
            owner.update(*_batch(*args, **kwargs))

    @torch.jit.unused
    @eager
    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        owners = self._owners_in_step()
        if owners is None or len(owners) > 1:
            self._try_out(args, kwargs)
        if owners is None:
            return super().forward(*args, **kwargs)
        scores: dict[str, Tensor] = {}
        for owner in owners:
            scores |= owner.forward(*_batch(*args, **kwargs))
        members: Any = self._modules
        return {self._set_name(name): scores[member.name_in_count] for name, member in members.items()}

    @eager
    def compute(self) -> dict[str, Any]:
        """Syncs each shared count once."""
        owners = self._owners()
        try:
            for owner in owners:
                owner.held_scores = owner.compute()
            return super().compute()
        finally:
            for owner in owners:
                owner.held_scores = None

    def result(self, key: str | None = None) -> ConfusionMatrix:
        """The counts of all ranks, and so the report. If the members count in several ways, name one of them.

        >>> import torch
        >>> from torchmetrics.classification import BinaryF1Score
        >>> metrics = fuse([BinaryF1Score()], from_logits=False)
        >>> metrics.update(torch.tensor([0.9, 0.2, 0.6]), torch.tensor([1, 0, 0]))
        >>> metrics.result().counts.tolist()
        [[1, 1], [0, 1]]
        """
        inner = {name: _inner(member) for name, member in self._modules.items()}
        fused = {name: each for name, each in inner.items() if type(getattr(each, "owner", None)) is SharedCount}
        known = ", ".join(map(repr, fused)) or "none"
        if key is not None:
            name = key if key in inner else key.removeprefix(self.prefix or "").removesuffix(self.postfix or "")
            if name not in fused:
                raise ValueError(f"{key!r} is no member with a confusion matrix. Those that have one: {known}.")
            return fused[name].result()
        if len({id(each.owner) for each in fused.values()}) != 1:
            raise ValueError(f"The members do not share one count. Name one, as in result(key), from: {known}.")
        members = list(fused.values())
        return next((each for each in members if each.update_called), members[0]).result()

    def persistent(self, mode: bool = True) -> None:
        super().persistent(mode)
        for owner in self._owners():  # a wrapper does not pass it on
            owner.persistent(mode)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """A checkpoint of the unfused model may hold torchmetrics' states, from which no shared count can be made."""
        for name, member in list(self._modules.items()):
            if not isinstance(inner := _inner(member), Fused):
                continue
            keys = [key for state in inner.original._defaults if (key := f"{prefix}{name}.{state}") in state_dict]
            if holds_rows(state_dict[key] for key in keys):
                self._unfuse(name, inner)
            else:
                for key in keys:
                    del state_dict[key]
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _unfuse(self, name: str, inner: Fused) -> None:
        warnings.warn(
            "The checkpoint holds rows that torchmetrics has counted, so those members are not fused any more. To fuse "
            "them, reset the collection and pass it to fuse again.",
            stacklevel=2,
        )
        original = copy.deepcopy(inner.original).to(inner.device)
        original.persistent(True)
        inner.owner.drop(inner.name_in_count)
        self[name] = _with_inner(self._modules[name], original, original)


def _batch(preds: Any, target: Any, **for_other_members: Any) -> tuple[Any, Any]:
    return preds, target
