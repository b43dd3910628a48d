"""Timing, memory and tables for the benchmarks."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def seconds(call: Callable[[], object], times: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(times):
        call()
    return (time.perf_counter() - start) / times


def race(
    calls: dict[str, Callable[[], object]], rounds: int = 15, clock: Callable[..., float] = seconds
) -> dict[str, float]:
    """Median seconds a call. The contenders take turns, so a noisy moment falls on all of them."""
    times = {}
    for name, call in calls.items():
        clock(call, 2)  # the first batch takes another way than the rest, and each may have to compile
        times[name] = max(1, int(0.02 / clock(call)))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            samples[name].append(clock(call, times[name]))
    return {name: statistics.median(values) for name, values in samples.items()}


def resident_bytes(field: str) -> int:
    """Of this process: "VmRSS" now, or "VmHWM" at the peak. Linux only."""
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def extra_bytes(call: Callable[[], object]) -> int:
    """How far the process's resident memory rises during a call."""
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    call()
    return resident_bytes("VmHWM") - before


# Freed blocks go back to the system at once, so that a later peak cannot hide in them.
HONEST_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "65536"}


def in_fresh_process(module: str, function: str, *args: Any, env: dict[str, str] | None = None) -> Any:
    code = f"import json, {module} as m; print(json.dumps(m.{function}(*{args!r})))"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | (env or {}), stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def duration(value: float) -> str:
    scale, unit = (1e6, "us") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
    return f"{value * scale:.3g} {unit}"


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(head)} |\n|{'---|' * len(head)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
