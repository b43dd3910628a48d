"""Real processes for the tests. Importing torch takes seconds, so most are forked from a server that has done it."""

import gc
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["torch_confmat", "torch._dynamo", "sklearn.metrics", "lightning.pytorch", "pytest"])


def _be_python(arguments, cwd, env, log, fresh):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    if fresh:
        os.execv(sys.executable, [sys.executable, *arguments])
    gc.freeze()  # a collection would touch, and so copy, every page that it shares with the server
    multiprocessing.set_start_method(None, force=True)
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {"__name__": "__main__"})
    elif arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[:0] = arguments, [str(Path(arguments[0]).parent)]
        runpy.run_path(arguments[0], run_name="__main__")


def run(*arguments, cwd=ROOT, env=None, check=True, timeout=400, fresh=False):
    """Runs Python. Only with `fresh` do its imports see `env`. A hang fails the test, and ends its children too."""
    variables = {k: v for k, v in (os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})).items() if v is not None}
    with tempfile.NamedTemporaryFile("r") as log:
        job = list(map(str, arguments)), cwd, variables, log.name, fresh
        process = _FORKS.Process(target=_be_python, args=job)
        process.start()
        process.join(timeout)
        if process.is_alive():
            os.killpg(process.pid, signal.SIGTERM)
            pytest.fail(f"{arguments} hung:\n{log.read()[-4000:]}")
        output = log.read()
    assert (process.exitcode == 0) == check, output[-6000:]
    return output


def torchrun(processes, script, *arguments, **options):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    forked = [] if options.get("fresh") else ["--run-path", "--start-method=fork"]
    launcher = ["-m", "torch.distributed.run", *rendezvous, *forked, f"--nproc-per-node={processes}"]
    return run(*launcher, script, *arguments, **options)


def on_ranks(processes, module, folder, **options):
    """Runs a module's `main(folder)` on real processes, and gives what each rank returned."""
    torchrun(processes, ROOT / "tests" / "rank_main.py", module, folder, **options)
    return rank_outputs(processes, folder)


def rank_outputs(processes, folder):
    return [torch.load(folder / f"rank{rank}.pt", weights_only=False) for rank in range(processes)]
