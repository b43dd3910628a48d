"""The launches and bytes of a step on an accelerator, counted on meta tensors, so that it needs no GPU."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.everything import everything_on
from benchmarks.measure import duration, race, table
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics

THREE = ["top5_accuracy", "ece", "log_loss"]


@contextlib.contextmanager
def recorded_kernels() -> Iterator[list[tuple[Any, tuple[Any, ...]]]]:
    """Lists each Triton launch with its arguments in place of running it, as if its first check had passed."""
    from torch_confmat._count import triton_checks, triton_launch

    launches: list[tuple[Any, tuple[Any, ...]]] = []
    with (
        mock.patch.object(triton_launch, "launch", lambda kernel, _, __, *given: launches.append((kernel, given))),
        mock.patch.object(triton_launch, "_INTERPRETED", True),
        mock.patch.object(triton_checks, "passes", lambda *_: True),
    ):
        yield launches


def stored_bytes(tensor: Tensor) -> int:
    """An axis that is only broadcast takes no memory."""
    return (
        tensor.itemsize * torch.Size(n for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step).numel()
    )


class Work(TorchDispatchMode):
    """Each operation that is no view is one launch, which reads all its inputs and writes all its outputs once."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: list[str] = []
        self.bytes = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        inputs, outputs = (
            [x for x in tree_leaves(each) if isinstance(x, Tensor) and x.is_meta] for each in ((args, kwargs), result)
        )
        name = function.overloadpacket.__name__
        if outputs and not function.is_view and "empty" not in name and name != "_unsafe_view":
            self.launches.append(name)
            self.bytes += sum(map(stored_bytes, inputs + outputs))
        return result


class Scratch(TorchDispatchMode):
    """The most bytes that the tensors made in this mode hold at one time."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._held: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = function(*args, **(kwargs or {}))
        given = {each.untyped_storage()._cdata for each in tree_leaves(args) if isinstance(each, Tensor)}
        self._held = {storage: size for storage, size in self._held.items() if not storage.expired()}
        for storage in (each.untyped_storage() for each in tree_leaves(outputs) if isinstance(each, Tensor)):
            if storage._cdata not in given:
                self._held[StorageWeakRef(storage)] = storage.nbytes()
        self.peak = max(self.peak, sum(self._held.values()))
        return outputs


class Step(NamedTuple):
    metric: Any
    batch: tuple[Tensor, Tensor]
    more: dict[str, Tensor] = {}  # noqa: RUF012
    forward: bool = False


class Cost(NamedTuple):
    launches: float
    moved: float  # bytes, over those of the batch
    scratch: float  # likewise


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def rows_of(rows: int, classes: int) -> tuple[Tensor, Tensor]:
    return empty(rows, classes), empty(rows, dtype=torch.int64)


def steps() -> dict[str, Step]:
    rows, masks = rows_of(256, 10), empty(4, 512, 512, dtype=torch.int64)

    def pixels(**settings: Any) -> Step:
        return Step(
            ConfusionMetrics(19, ignore_index=255, from_logits=True, **settings), (empty(4, 19, 512, 512), masks)
        )

    return {
        "256 x 10": Step(ConfusionMetrics(10), rows),
        "with `ignore_index` and a mask": Step(
            ConfusionMetrics(10, ignore_index=-100), rows, {"mask": empty(256, dtype=torch.bool)}
        ),
        "with kept mistakes": Step(ConfusionMetrics(10, keep_mistakes=50), rows, {"ids": rows[1]}),
        "with everything on": Step(everything_on(10), rows, {"ids": rows[1], "groups": rows[1]}),
        "`forward`, 256 x 10": Step(ConfusionMetrics(10), rows, forward=True),
        "`forward`, 256 x 1,000": Step(ConfusionMetrics(1000), rows_of(256, 1000), forward=True),
        "binary `forward`, 256": Step(BinaryConfusionMetrics(from_logits=True), (empty(256), rows[1]), forward=True),
        "the loss of 4,096 x 4,000": Step(
            ConfusionMetrics(4000, from_logits=True, scores="log_loss"), rows_of(4096, 4000)
        ),
        "scores 4 x 19 x 512 x 512": pixels(),
        "with top-5": pixels(scores="top5_accuracy"),
        "with ECE": pixels(scores="ece"),
        "with the loss": pixels(scores="log_loss"),
        "with all three": pixels(scores=THREE),
        "with a table for each image": pixels(group_by="sample"),
        "labels 4 x 512 x 512": Step(ConfusionMetrics(19, ignore_index=255), (masks, masks)),
        "binary 4 x 512 x 512": Step(BinaryConfusionMetrics(from_logits=True), (empty(4, 512, 512), masks)),
    }


def cost_of(step: Step, kernels: list[Any]) -> Cost:
    """Small batches with ids are gathered and worked on together, so theirs is the mean of many updates."""
    metric, times = step.metric.to("meta"), 820 if "ids" in step.more else 1
    call: Callable[..., object] = metric if step.forward else metric.update
    call(*step.batch, **step.more)  # the first also sends the constants
    kernels.clear()
    with Scratch() as scratch, Work() as work:
        for _ in range(times):
            call(*step.batch, **step.more)
    given = sum(each.nbytes for each in step.batch)
    return Cost((len(work.launches) + len(kernels)) / times, work.bytes / times / given, scratch.peak / given)


def measured(backend: str) -> dict[str, Cost]:
    """The bytes that Triton's kernels move are not counted."""
    found = steps()
    for step in found.values():
        step.metric.backend = backend
    with recorded_kernels() if backend == "triton" else contextlib.nullcontext([]) as kernels:
        return {title: cost_of(step, kernels) for title, step in found.items()}


def python_before_the_launch() -> float:
    metric, batch = ConfusionMetrics(10, backend="triton").to("meta"), rows_of(256, 10)
    with recorded_kernels() as launches:
        return race({"update": lambda: (metric.update(*batch), launches.clear())})["update"]


if __name__ == "__main__":
    plain, kernel = measured("bincount"), measured("triton")
    head = ["Batch", "Launches with Triton", "In plain torch", "Its bytes moved, in batches", "Its scratch, in batches"]
    lines = ([title, *(f"{each:.3g}" for each in (kernel[title].launches, *cost))] for title, cost in plain.items())
    table("One step", head, lines)
    print(f"\nPython before the kernel's launch: {duration(python_before_the_launch())}")
