import gc
import os

import pytest
import torch

from tests.support import BACKENDS, Maker

# Without a GPU the Triton kernel runs in Triton's interpreter, on CPU tensors.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ |= {
    "MPLBACKEND": "Agg",
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
if "PYTEST_XDIST_WORKER" in os.environ:  # the other workers have the other cores
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--two-hosts", action="store_true", help="also run DDP across two network namespaces (needs root)")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    """Marks whole kinds of test as slow. Without a GPU its cases are deselected, so that a skip stands out."""
    for item in items:
        if item.path.parent.name == "trainers" or "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    if not torch.cuda.is_available():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("cuda")])
        items[:] = [item for item in items if not item.get_closest_marker("cuda")]


def pytest_collection_finish():
    """The imports leave a million objects, which every full collection of garbage would go through again."""
    gc.freeze()


@pytest.fixture(params=BACKENDS)
def make(request, monkeypatch):
    """Builds metrics on each back end in turn."""
    return Maker(request.param, monkeypatch)
