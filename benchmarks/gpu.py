"""The whole `update` on a GPU, timed with CUDA events beside torchmetrics (no checks) and a hand-written bincount."""

from collections.abc import Callable
from importlib.metadata import version

import torch
from torch import Tensor

from benchmarks import contenders, tallies
from benchmarks.contenders import VOID, Case
from benchmarks.measure import duration, race, table

SEGMENTATION = Case("scores", (8, 19, 1024, 1024), 19, VOID)
LABELS, BINARY = Case("labels", (8, 1024, 1024), 19, VOID), Case("binary", (8, 1, 1024, 1024), 2)
# The case, its dtype, how its pixels are distributed, and whether torch is in deterministic mode.
RUNS = [
    (Case("scores", (256, 10), 10), torch.float32, "even", False),
    (Case("scores", (256, 1000), 1000), torch.float32, "even", False),
    *((SEGMENTATION, torch.float32, pixels, False) for pixels in ("even", "in regions", "95% background")),
    (SEGMENTATION, torch.bfloat16, "95% background", False),
    (SEGMENTATION, torch.float32, "95% background", True),
    *((case, torch.float32, pixels, False) for case in (LABELS, BINARY) for pixels in ("even", "95% background")),
]
WANTED_SHARE = 0.8  # of a device-to-device copy's bandwidth, for Triton on a large batch


def device_seconds(call: Callable[[], object], times: int = 1) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    start.record()
    for _ in range(times):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / times


def batch(case: Case, dtype: torch.dtype, pixels: str, device: str) -> tuple[Tensor, Tensor]:
    """Unless they are even, most pixels fall in a few cells, as in real images."""
    preds, target = case.batch(dtype, device)
    if pixels == "even":
        return preds, target
    coarse = target[..., ::64, ::64]
    if pixels == "95% background":
        coarse = coarse * (torch.rand(coarse.shape, device=device) < 0.05)
    target = coarse.repeat_interleave(64, -2).repeat_interleave(64, -1)
    likely = target.clamp(max=case.classes - 1)
    if case.kind == "scores":
        return preds.scatter_(1, likely[:, None], 4.0), target
    return torch.where(torch.rand(target.shape, device=device) < 0.97, likely.to(preds.dtype), preds), target


def row(
    case: Case, dtype: torch.dtype, pixels: str, deterministic: bool, device: str, clock: Callable[..., float]
) -> list[object]:
    preds, target = batch(case, dtype, pixels, device)
    peers = {"torchmetrics": contenders.torchmetrics(case, False, device), "by hand": contenders.by_hand(case, device)}
    ours = {name: contenders.ours(case, name, device) for name in ("triton", "bincount")}
    copy = torch.empty_like(preds)
    calls = contenders.agreeing(peers | ours, preds, target) | {"copy": lambda: copy.copy_(preds)}
    if deterministic:  # where torchmetrics compares every position with every cell, which would not fit in memory
        del calls["torchmetrics"]
    torch.use_deterministic_algorithms(deterministic)
    try:
        times = race(calls, rounds=5, clock=clock)
    finally:
        torch.use_deterministic_algorithms(False)

    best = min(times[name] for name in peers if name in times)
    share = (preds.nbytes + target.nbytes) / times["triton"] / (2 * preds.nbytes / times["copy"])
    large = preds.nbytes + target.nbytes > 2**26  # a smaller batch would measure the cache, or the launch
    return [
        f"{case}, {str(dtype).removeprefix('torch.')}, {pixels}{', deterministic' if deterministic else ''}",
        *(duration(times[name]) if name in times else "-" for name in peers),
        *(f"{duration(times[name])}, {best / times[name]:.1f}x" for name in ours),
        verdict(share) if large else "-",
    ]


def verdict(share: float) -> str:
    return f"{share:.0%}: {'met' if share >= WANTED_SHARE else 'MISSED'}"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device, and torch sees none.")
    title = ", ".join([torch.cuda.get_device_name(), *(f"{name} {version(name)}" for name in ("torch", "triton"))])
    head = ["Batch", "torchmetrics", "By hand", "triton", "bincount", f"Of a copy's bandwidth ({WANTED_SHARE:.0%})"]
    table(title, head, (row(*run, "cuda", device_seconds) for run in RUNS))
    tallies.against_peers("cuda", ("triton", "bincount"), device_seconds)
