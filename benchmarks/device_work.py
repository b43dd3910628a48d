"""The launches and bytes of an update on an accelerator, counted on meta tensors, so that it needs no GPU."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.everything import everything_on
from benchmarks.measure import table
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics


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


def work_of(call: Callable[[], object], times: int) -> Work:
    call()  # the first also sends the constants
    with Work() as work:
        for _ in range(times):
            call()
    return work


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def updates() -> Iterator[tuple[str, Any, tuple[Tensor, Tensor], dict[str, Tensor]]]:
    rows, masks = (empty(256, 10), empty(256, dtype=torch.int64)), empty(4, 512, 512, dtype=torch.int64)
    yield "256 x 10", ConfusionMetrics(10), rows, {}
    yield (
        "with `ignore_index` and a mask",
        ConfusionMetrics(10, ignore_index=-100),
        rows,
        {"mask": empty(256, dtype=torch.bool)},
    )
    yield "with kept mistakes", ConfusionMetrics(10, keep_mistakes=50), rows, {"ids": rows[1]}
    yield "with top-5", ConfusionMetrics(10, scores="top5_accuracy"), rows, {}
    yield "with everything on", everything_on(10), rows, {"ids": rows[1], "groups": rows[1]}
    yield "scores 4 x 19 x 512 x 512", ConfusionMetrics(19, ignore_index=255), (empty(4, 19, 512, 512), masks), {}
    yield "labels 4 x 512 x 512", ConfusionMetrics(19, ignore_index=255), (masks, masks), {}
    yield "binary 4 x 512 x 512", BinaryConfusionMetrics(from_logits=True), (empty(4, 512, 512), masks), {}


def measured() -> dict[str, tuple[float, float, float]]:
    """For each update: its launches, and the bytes that it moves and is given for each position.

    Small batches are gathered and worked on together, so theirs are the mean of many updates.
    """
    found = {}
    for title, metric, batch, more in updates():
        metric.to("meta")
        positions, times = batch[1].numel(), 820 if "ids" in more else 1
        work = work_of(lambda m=metric, batch=batch, more=more: m.update(*batch, **more), times)
        given = sum(each.nbytes for each in batch) / positions
        found[title] = len(work.launches) / times, work.bytes / times / positions, given
    return found


if __name__ == "__main__":
    lines = (
        [title, f"{launches:.3g}", f"{moved:.0f}", f"{given:.0f}"]
        for title, (launches, moved, given) in measured().items()
    )
    table("One update of the default back end", ["Batch", "Launches", "Bytes moved a position", "Of input"], lines)
