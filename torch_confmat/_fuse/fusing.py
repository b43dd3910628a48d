"""`fuse`: finds the metrics in what it is given, and turns those that it can into members."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, overload

from torch.nn import Module
from torchmetrics import Metric, MetricCollection
from torchmetrics.wrappers import ClasswiseWrapper, MultitaskWrapper

from torch_confmat._fuse.classes import FUSED
from torch_confmat._fuse.collection import FusedCollection, has_hooks, rewrap, unwrapped
from torch_confmat._fuse.member import Member
from torch_confmat._fuse.siblings import Siblings
from torch_confmat._fuse.torchmetrics_states import holds_rows
from torch_confmat._fuse.translation import CLASSES, CannotFuse, Counting, MemberScore, translated
from torch_confmat._inputs.class_names import Classes, ClassNames
from torch_confmat._metric.lifecycle import CountingMetric
from torch_confmat._metric.settings import OnInvalid

AnyModule = TypeVar("AnyModule", bound=Module)
Members = Sequence[Metric | MetricCollection] | Mapping[str, Metric | MetricCollection]
_MOST_REASONS = 5


@overload
def fuse(
    metrics: MetricCollection | Members,
    *,
    from_logits: bool | None = None,
    class_names: ClassNames | None = None,
    on_invalid: OnInvalid = "raise",
) -> FusedCollection: ...
@overload
def fuse(
    metrics: AnyModule,
    *,
    from_logits: bool | None = None,
    class_names: ClassNames | None = None,
    on_invalid: OnInvalid = "raise",
) -> AnyModule: ...
def fuse(
    metrics: Module | Members,
    *,
    from_logits: bool | None = None,
    class_names: ClassNames | None = None,
    on_invalid: OnInvalid = "raise",
) -> Module:
    """Makes torchmetrics' classification metrics count each batch once, and gives them a `result()` with the report.

    Their keys, shapes and dtypes stay as they were. Metrics that cannot be fused stay as they are, and printing shows
    which are fused.

    >>> import torch
    >>> from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score
    >>> metrics = fuse({"acc": MulticlassAccuracy(3, average="micro"), "f1": MulticlassF1Score(3)})
    >>> metrics.update(torch.tensor([0, 1, 1, 2]), torch.tensor([0, 0, 1, 2]))
    >>> metrics.compute()
    {'acc': tensor(0.7500), 'f1': tensor(0.7778)}

    Args:
        metrics: One metric gives a fused copy of it. A collection, a list or a dict gives a new `MetricCollection`, and
            a subclass of the collection gives one of that class. Any other module, such as a model, is changed in
            place and returned.
        from_logits: Whether float scores are logits or probabilities. It is needed wherever torchmetrics would guess:
            for binary and multilabel scores, and for AUROC, average precision and the calibration error.
        class_names: The names in class order, or a mapping between names and indices, for the result. By default they
            are the labels of a `ClasswiseWrapper`, if there is one.
        on_invalid: "raise" refuses a batch with an invalid value, such as a NaN score. "warn" leaves those rows out.
    """
    if from_logits not in (True, False, None):
        raise TypeError(f"from_logits must be True or False, but is {from_logits!r}.")
    if on_invalid not in ("raise", "warn"):
        raise ValueError(f"Unknown on_invalid {on_invalid!r}. Choose from: 'raise', 'warn'.")
    names = None if class_names is None else Classes.named(class_names).names
    target = _own_copy(metrics)

    fusion = _Fusion(None if from_logits is None else bool(from_logits), names, on_invalid)
    for path, module in _metrics_in(target, type(target).__name__):
        fusion.plan(path, module)
    fusion.carry_out()
    return target


def _own_copy(given: Any) -> Module:
    """What may be changed in place. Members that will not be fused stay the given ones."""
    if isinstance(given, Mapping | Sequence) and not isinstance(given, Module):
        given = MetricCollection(dict(given) if isinstance(given, Mapping) else given)
    if not isinstance(given, Module):
        raise TypeError(f"fuse takes a metric, a collection, a list or dict of metrics, or a model, but got {given!r}.")
    if isinstance(given, Metric) and not isinstance(given, MultitaskWrapper):
        members = [given]
    elif isinstance(given, MetricCollection | MultitaskWrapper):
        members = [each for _, found in _metrics_in(given, "") for each in _members_of(found).values()]
    else:
        return given
    kept: dict[int, Any] = {id(each): each for each in members if not _can_fuse(each)}
    for each in members:
        group = unwrapped(each).process_group
        kept[id(group)] = group  # it cannot be copied
    return copy.deepcopy(given, kept)


def _metrics_in(module: Module, path: str) -> Iterator[tuple[str, Metric | MetricCollection]]:
    """Each collection, and each metric that is in none. What is inside another wrapper is that wrapper's business."""
    if isinstance(module, Metric | MetricCollection) and not isinstance(module, MultitaskWrapper):
        yield path, module
        return
    for name, child in module.named_children():
        yield from _metrics_in(child, f"{path}.{name}")


def _members_of(found: Metric | MetricCollection) -> dict[str, Metric]:
    return dict(found._modules) if isinstance(found, MetricCollection) else {"": found}


def _translation(member: Metric) -> tuple[Counting, MemberScore]:
    """Raises `CannotFuse` with the reason."""
    metric = unwrapped(member)
    if isinstance(metric, Member):
        return metric._counting, metric._score
    if isinstance(metric, CountingMetric):
        raise CannotFuse("is one of torch_confmat's own metrics, which count once already")
    if type(metric) not in CLASSES:
        base = next((kind for kind in type(metric).__mro__ if kind in CLASSES), None)
        raise CannotFuse(f"is a subclass of {base.__name__}, and may count otherwise" if base else "is no served class")
    own_methods = (getattr(vars(metric)[name], "__wrapped__", None) for name in ("update", "compute"))
    if has_hooks(metric) or not all(getattr(each, "__self__", None) is metric for each in own_methods):
        raise CannotFuse("has hooks or replaced methods")
    if holds_rows(metric.metric_state.values()):
        raise CannotFuse("has counted rows already, so reset it first")
    return translated(metric, type(metric))


def _can_fuse(member: Metric) -> bool:
    try:
        _translation(member)
    except CannotFuse:
        return False
    return True


class _Planned(NamedTuple):
    metric: Metric
    counting: Counting
    score: MemberScore


class _Fusion:
    """Everything is checked before anything is changed."""

    def __init__(self, from_logits: bool | None, class_names: tuple[str, ...] | None, on_invalid: str) -> None:
        self._from_logits, self._class_names, self._on_invalid = from_logits, class_names, on_invalid
        self._planned: dict[int, _Planned] = {}
        self._holders: list[Metric | MetricCollection] = []
        self._reasons: list[str] = []
        self._siblings = Siblings()

    def plan(self, path: str, found: Metric | MetricCollection) -> None:
        translations: list[tuple[Metric, Counting, MemberScore]] = []
        for name, member in _members_of(found).items():
            try:
                translations.append((member, *_translation(member)))
            except CannotFuse as reason:
                called = f"{path}[{name!r}]" if name else path
                self._reasons.append(f"{called}, a {type(unwrapped(member)).__name__}, {reason}")
        self._holders.append(found)
        for member, counting, score in translations:
            peers = [(peer, theirs) for peer, theirs, _ in translations if theirs[:2] == counting[:2]]
            planned = _Planned(unwrapped(member), self._completed(counting, peers), score)
            self._planned.setdefault(id(planned.metric), planned)

    def _completed(self, counting: Counting, peers: list[tuple[Metric, Counting]]) -> Counting:
        """`peers` are the members of its collection that have the same task and size, itself among them."""
        threshold = counting.threshold
        if threshold is None:  # so it joins the first count that has one
            fitting = (
                each for _, each in peers if each.ignore_index == counting.ignore_index and not each.by_whole_rows
            )
            threshold = next((each.threshold for each in fitting if each.threshold is not None), None)
        if threshold is None and counting.task != "multiclass":
            threshold = 0.5
        labels = (peer.labels for peer, _ in peers if type(peer) is ClasswiseWrapper)
        choices = (self._class_names, counting.class_names, *labels)
        names = next((tuple(each) for each in choices if each and len(set(each)) == len(each) == counting.size), None)
        from_logits = counting.from_logits if self._from_logits is None else self._from_logits
        return counting._replace(
            threshold=threshold, from_logits=from_logits, class_names=names, on_invalid=self._on_invalid
        )

    def carry_out(self) -> None:
        if not self._planned:
            warnings.warn(f"Nothing could be fused, so nothing has changed. {self._why_nothing()}", stacklevel=3)
        self._check()
        for metric, counting, score in self._planned.values():
            if isinstance(metric, Member):
                metric._use("from_logits or class_names", counting, score)
            else:
                FUSED[type(metric)].take_over(metric, counting, score, self._siblings)
        for holder in self._holders:
            for member in _members_of(holder).values():
                rewrap(member)
            if isinstance(holder, MetricCollection):
                _regroup(holder)
            if type(holder) is MetricCollection:  # a subclass keeps its class, and so its methods
                holder.__class__ = FusedCollection

    def _check(self) -> None:
        names, planned = self._class_names, self._planned.values()
        if names is not None and planned and all(each.counting.class_names != names for each in planned):
            sizes = " or ".join(sorted({str(each.counting.size) for each in planned}))
            raise ValueError(f"class_names has {len(names)} names, but the metrics have {sizes} classes.")
        for each in planned:
            self._siblings.settings(each.counting, [each.score])

    def _why_nothing(self) -> str:
        if not self._reasons:
            return "It holds no metric. If a module makes its metrics in setup, call fuse there."
        more = len(self._reasons) - _MOST_REASONS
        return "; ".join(self._reasons[:_MOST_REASONS]) + (f"; and so on for {more} more." if more > 0 else ".")


def _regroup(collection: MetricCollection) -> None:
    """Takes the fused members out of the compute groups, since they share in their own way."""
    fused = [name for name, member in collection._modules.items() if isinstance(unwrapped(member), Member)]
    if not fused or not collection._enable_compute_groups:
        return

    def regrouped(groups: Any) -> list[list[str]]:
        others = ([name for name in group if name not in fused] for group in groups)
        return [*filter(None, others), *([name] for name in fused)]

    collection._groups = dict(enumerate(regrouped(collection._groups.values())))
    if isinstance(collection._enable_compute_groups, list):
        collection._enable_compute_groups = regrouped(collection._enable_compute_groups)
