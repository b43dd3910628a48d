"""The way from `update` to `compute`, shared by the three metrics."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from torch_confmat._counting import backends, faults, inputs
from torch_confmat._counting.backends import Backend, Counted
from torch_confmat._counting.batch import Batch, Rules
from torch_confmat._counting.layout import FIRST_CELL, Layout, coalesce
from torch_confmat._counting.mistakes import MAX_MISTAKES, Ids, check_ids
from torch_confmat._counting.stores import occupied
from torch_confmat._metrics.eager import eager
from torch_confmat._metrics.lifecycle import SYNCED, Lifecycle
from torch_confmat._metrics.state import Snapshot
from torch_confmat._result.classes import ClassRef, find_excluded, integer
from torch_confmat._result.matrix import NO_DATA, Average, ConfusionMatrix
from torch_confmat._statistics.counts import Counts
from torch_confmat._statistics.record import Record
from torch_confmat._statistics.scores import Policy, Scorer, check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OnInvalid = Literal["raise", "warn"]
BackendName = Literal["auto", "bincount", "numba", "triton"]
MAX_CLASS_KEYS = 100_000


class BaseConfusionMetrics(Lifecycle):
    def __init__(
        self,
        layout: Layout,
        names: tuple[str, ...] | None,
        scores: str | Sequence[str],
        average: Average | None,
        ignore_index: int | None,
        class_dim: int | None,
        zero_division: float,
        on_invalid: OnInvalid,
        backend: BackendName,
        beta: float,
        weighted: bool,
        exclude_from_average: ClassRef | Iterable[ClassRef],
        keep_mistakes: int,
        from_logits: bool | None,
        thresholds: tuple[float, ...],
        kwargs: dict[str, Any],
    ) -> None:
        wanted = (scores,) if isinstance(scores, str) else tuple(dict.fromkeys(scores))
        for name in wanted or ("",):
            check_choice(name, average)
        if average is None:
            check_class_keys(layout)
        if on_invalid not in ("raise", "warn"):
            raise ValueError(f"Unknown on_invalid {on_invalid!r}. Choose from: 'raise', 'warn'.")
        backends.check_installed(backend)
        if not 0 <= integer("keep_mistakes", keep_mistakes) <= MAX_MISTAKES:
            raise ValueError(f"keep_mistakes must be from 0 to {MAX_MISTAKES:,}, but is {keep_mistakes:,}.")
        ignore_index = None if ignore_index is None else integer("ignore_index", ignore_index)
        if abs(ignore_index or 0) >= 2**53:
            raise ValueError(f"ignore_index must be smaller than 2**53 in size, but is {ignore_index}.")
        class_dim = None if class_dim is None else integer("class_dim", class_dim)
        ignored = layout.kind == "multiclass" and ignore_index is not None and 0 <= ignore_index < layout.size
        excluded = find_excluded(exclude_from_average, names, layout)
        policy = Policy(zero_division, beta, ignore_index if ignored else None, excluded)

        rules = Rules(layout, ignore_index, class_dim, bool(weighted), from_logits, thresholds)
        super().__init__(rules, names, int(keep_mistakes), **kwargs)
        self._scores, self._single, self._average = wanted, isinstance(scores, str), average
        self._policy, self._backend = policy, backend
        self.on_invalid = on_invalid

    @eager
    def update(self, preds: Any, target: Any, *, mask: Any = None, weight: Any = None, ids: Any = None) -> None:
        """Counts a batch. A batch that is refused changes nothing. On an accelerator this never waits for the device.

        Args:
            preds: Scores, or integer labels.
            target: The actual labels.
            mask: Bool, one per row or per position. False is left out.
            weight: One per row or per position. Needs `weighted=True`.
            ids: An integer or a string for each row. Needs `keep_mistakes=k`.
        """
        self._count(preds, target, mask, weight, ids, False)

    def _count(self, preds: Any, target: Any, mask: Any, weight: Any, ids: Any, read: bool) -> Counted | None:
        if self._is_synced:
            raise TorchMetricsUserError(SYNCED)
        rules, state = self._rules, self._state
        batch = inputs.check(rules, state.device, preds, target, mask, weight)
        keeping = self._keep_mistakes > 0
        if ids is not None and not keeping:
            raise ValueError("`ids` was given to a metric that keeps no mistakes. Construct it with keep_mistakes=k.")
        counted = None
        if positions := batch.target.numel():
            backend = backends.choose(self._backend, state.device)
            if read or keeping or not state.store.add_if_simple(backend, batch, rules):
                counted = self._add(backend, batch, check_ids(ids, batch) if keeping else None, read)
            if batch.target.ndim > 1 and positions > batch.target.shape[0] * rules.layout.matrices:
                state.grouped = True
        self.__dict__["_update_count"] += 1  # `Module.__setattr__` takes a tenth of a small update
        return counted

    def _add(self, backend: Backend, batch: Batch, ids: Ids | None, read: bool) -> Counted | None:
        """Counts the batch on the host, where it can be refused, or else queues it on the device."""
        rules, state = self._rules, self._state
        if not (read or batch.target.is_cpu):
            slots = None
            if ids is not None:
                slots = backend.exact.locate(batch, rules)
                state.keeper.offer(batch, rules, slots, ids)
            state.store.enqueue(backend, batch, rules, slots)
            return None
        counted = backends.count(backend, batch, rules, listed=ids is not None)
        if any(counted.faults):
            self._object(lambda: faults.explain(batch, rules, counted.faults))
        if ids is not None:
            state.keeper.offer(batch, rules, inputs.send(torch.from_numpy(counted.slots), state.device), ids)
        state.store.add(counted)
        return counted

    def _object(self, explain: Callable[[], str]) -> None:
        """Raises or warns about invalid values. The message is costly, and only made if it will be shown."""
        if self.on_invalid != "warn":
            raise ValueError(explain())
        if not self._warned:
            # Without a registry, Python does not hide the same message in a later epoch.
            warnings.warn_explicit(f"{explain()} Invalid positions are left out.", UserWarning, "torch_confmat", 0)
            self._warned = True

    @eager
    def forward(self, preds: Any, target: Any, *, mask: Any = None, weight: Any = None, ids: Any = None) -> Any:
        """Counts a batch as `update` does, and returns the scores of this batch alone. This waits for the device."""
        rules = self._rules
        counted = self._count(preds, target, mask, weight, ids, True)
        if counted is None:
            slots, sums = np.empty(0, np.int64), np.empty(0, rules.dtype)
        elif counted.slots is None:
            slots, sums = occupied(counted.values)
        else:
            slots, sums = coalesce(counted.slots, counted.values)
        if self.dist_sync_on_step and self.distributed_available_fn():
            slots, sums, *_ = self._ranks().gather(Snapshot(slots[slots > 0], sums[slots > 0]), self._state.device, 0)
        scores = self.__dict__["_forward_cache"] = self._present(Scorer(self._cells(slots, sums), self._policy))
        return scores

    @eager
    def result(self) -> ConfusionMatrix:
        """The counts of all ranks, as an immutable `ConfusionMatrix` on the CPU. Every rank must call it."""
        slots, sums, grouped, mistakes = self._total()
        tallies = np.zeros(FIRST_CELL, np.int64)
        end = slots.searchsorted(FIRST_CELL)
        tallies[slots[:end]] = sums[:end]
        invalid = faults.by_name(tallies[1:].tolist())
        if invalid:
            self._object(
                lambda: (
                    f"Invalid values since the last reset: {faults.summarize(invalid)}. Classes run from 0 to "
                    f"{self._rules.layout.side - 1}; padding such as -100 or 255 needs ignore_index. The same batch on "
                    "the CPU gives an example value, and `metric.on_invalid = 'warn'` scores the rest."
                )
            )
        counts = self._cells(slots, sums)
        return ConfusionMatrix._of(
            Record(counts, self._names, self._policy, invalid, grouped, self._keep_mistakes, mistakes)
        )

    @eager
    def compute(self) -> Any:
        """The scores since the last reset, over all ranks: a dict of scalar tensors, or one for `scores="f1"`."""
        record = self.result()._record
        if record.total == 0:
            warnings.warn(NO_DATA, stacklevel=3)
        return self._present(record.scorer)

    def plot(self, val: Any = None, ax: "Axes | None" = None) -> "tuple[Figure, Any]":
        """`result().plot(ax)`. Given `val`, what `compute` returned, it plots those scores as torchmetrics does."""
        return self.result().plot(ax) if val is None else self._plot(val, ax)

    def _cells(self, slots: np.ndarray, sums: np.ndarray) -> Counts:
        start = slots.searchsorted(FIRST_CELL)
        return Counts(self._rules.layout, slots[start:] - FIRST_CELL, sums[start:])

    def _named_scores(self, scorer: Scorer, average: str | None, names: Sequence[str] | None) -> dict[str, float]:
        scores = {}
        for score in self._scores:
            value = scorer.score(score, average)
            if value.ndim == 0:
                scores[score] = float(value)
            else:
                classes = zip(names or range(len(value)), value.tolist(), strict=True)
                scores |= {
                    f"{score}/{name}": each for i, (name, each) in enumerate(classes) if i != self._policy.ignored
                }
        return scores

    def _present(self, scorer: Scorer) -> Any:
        scores = self._named_scores(scorer, self._average, self._names)
        tensors = as_tensors(scores, self._state.device)
        return tensors.get(self._scores[0], tensors) if self._single else tensors

    def extra_repr(self) -> str:
        return f"shape={self._rules.layout.shape}, scores={self._scores}, average={self._average!r}"


def as_tensors(scores: dict[str, float], device: torch.device) -> dict[str, Tensor]:
    """On the metric's device, where loggers reduce them. Float64, unless the device may lack it."""
    if device.type == "cpu":
        return {name: torch.from_numpy(np.array(value)) for name, value in scores.items()}
    values = torch.tensor(
        list(scores.values()), dtype=torch.float64 if device.type == "cuda" else torch.float32, device="cpu"
    )
    return dict(zip(scores, inputs.send(values, device).unbind(), strict=True))


def check_metric(metric: object) -> None:
    if not isinstance(metric, BaseConfusionMetrics):
        raise TypeError(f"metric must be a torch_confmat metric, such as ConfusionMetrics(3), not {metric!r}.")


def check_class_keys(layout: Layout) -> None:
    if layout.size > MAX_CLASS_KEYS:
        raise ValueError(
            f"Per-class scores would make {layout.size:,} keys for each score, past the limit of {MAX_CLASS_KEYS:,}. "
            "Read them as one tensor with result().score(name, average=None)."
        )
