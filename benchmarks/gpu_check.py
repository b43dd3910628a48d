"""Runs the GPU benchmark, which prints the table for docs/gpu.md, and then the tests marked for CUDA."""

import subprocess
import sys

import torch

if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This check needs a CUDA device, and torch sees none. Nothing was run.")
    # Only the files that hold CUDA tests, so that the others' dependencies are not needed.
    files = [
        "tests/test_cuda.py",
        "tests/count",
        "tests/inputs",
        "tests/metric/test_lifecycle.py",
        "tests/metric/test_entities.py",
        "tests/scores/test_scores.py",
        "tests/tallies",
        "tests/trainers/test_on_device.py",
    ]
    benchmark = subprocess.run([sys.executable, "-m", "benchmarks.gpu"], check=False)
    tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "cuda", *files], check=False)
    sys.exit(tests.returncode or benchmark.returncode)
