"""The whole `update` on a GPU, timed with CUDA events beside torchmetrics (no checks) and a hand-written bincount."""

from collections.abc import Callable
from importlib.metadata import version

import torch

from benchmarks import contenders
from benchmarks.contenders import VOID, Case
from benchmarks.measure import duration, race, table

SEGMENTATION = Case("scores", (8, 19, 1024, 1024), 19, VOID)
# The case, its dtype, whether its pixels come in regions, and the speed-up that Triton has to reach.
RUNS = [
    (Case("scores", (256, 1000), 1000), torch.float32, False, 3),
    (SEGMENTATION, torch.float32, False, 5),
    (SEGMENTATION, torch.float32, True, 5),
    (SEGMENTATION, torch.bfloat16, True, None),
    (Case("labels", (8, 1024, 1024), 19, VOID), torch.float32, False, None),
    (Case("binary", (8, 1, 1024, 1024), 2), torch.float32, False, None),
]


def device_seconds(call: Callable[[], object], times: int = 1) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    start.record()
    for _ in range(times):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / times


def row(
    case: Case, dtype: torch.dtype, regions: bool, wanted: int | None, device: str, clock: Callable[..., float]
) -> list[object]:
    preds, target = case.batch(dtype, device)
    if regions:  # as in real images, where most pixels fall in a few cells
        target = target[:, ::64, ::64].repeat_interleave(64, 1).repeat_interleave(64, 2)
        preds.scatter_(1, target.clamp(max=case.classes - 1)[:, None], 2.5)
    peers = {"torchmetrics": contenders.torchmetrics(case, False, device), "by hand": contenders.by_hand(case, device)}
    ours = {name: contenders.ours(case, name, device) for name in ("triton", "bincount")}
    copy = torch.empty_like(preds)
    times = race(contenders.agreeing(peers | ours, preds, target) | {"copy": lambda: copy.copy_(preds)}, clock=clock)

    best = min(times[name] for name in peers)
    share = (preds.nbytes + target.nbytes) / times["triton"] / (2 * preds.nbytes / times["copy"])
    large = preds.nbytes > 2**28  # a smaller batch would measure the cache, or the launch
    met = wanted and best / times["triton"] >= wanted and (share >= 0.5 or not large)
    return [
        f"{case}, {str(dtype).removeprefix('torch.')}{', in regions' if regions else ''}",
        *(duration(times[name]) for name in peers),
        *(f"{duration(times[name])}, {best / times[name]:.1f}x" for name in ours),
        f"{share:.0%}" if large else "-",
        f"{wanted}x{' and 50%' if large else ''}: {'met' if met else 'MISSED'}" if wanted else "-",
    ]


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device, and torch sees none.")
    title = ", ".join([torch.cuda.get_device_name(), *(f"{name} {version(name)}" for name in ("torch", "triton"))])
    head = ["Batch", "torchmetrics", "By hand", "triton", "bincount", "Of a copy's bandwidth", "Target"]
    table(title, head, (row(*run, "cuda", device_seconds) for run in RUNS))
