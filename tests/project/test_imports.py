import ast
import graphlib

import pytest

import torch_confmat
from tests.processes import run
from tests.support import ROOT
from torch_confmat._migrations.moved_modules import MOVED

OPTIONAL = ["numba", "triton", "lightning", "pytorch_lightning", "matplotlib", "pandas", "transformers"]
LAYERS = [
    *("_common", "_inputs", "_count", "_steps", "_tallies", "_scores", "_uncertainty", "_display", "_report"),
    *(
        "_result",
        "_run_folder",
        "_compare_runs",
        "_metric",
        "_fuse",
        "_trainers",
        "lightning",
        "huggingface",
        "__init__",
    ),
]
PACKAGE = ROOT / "torch_confmat"
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imports_of(path):
    """The package's own modules, wherever in the file they are imported."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("torch_confmat"):
            for alias in node.names:
                choices = f"{node.module}.{alias.name}", node.module, f"{node.module}.__init__"
                yield next(name for name in choices if name in MODULES)


@pytest.mark.slow
def test_importing_the_package_loads_no_optional_dependency():
    code = f"""
import sys, torchmetrics
before = set(sys.modules)
import torch_confmat
print(sorted({{name.partition(".")[0] for name in sys.modules.keys() - before}} & set({OPTIONAL})))
"""
    assert run("-c", code, fresh=True).splitlines()[-1] == "[]"


@pytest.mark.slow
def test_without_extras_it_counts_and_each_extra_names_its_install_command():
    code = f"""
import sys, pytest, torchmetrics
for name in list(sys.modules) + {OPTIONAL}:
    if name.partition(".")[0] in {OPTIONAL}:
        sys.modules[name] = None
from torch_confmat import ConfusionMetrics
metric = ConfusionMetrics(2)
metric.update([0, 1], [0, 0])
result = metric.result()
for extra, call in dict(
    fast=lambda: ConfusionMetrics(2, backend="numba"),
    triton=lambda: ConfusionMetrics(2, backend="triton"),
    plot=result.plot,
    pandas=result.to_pandas,
    lightning=lambda: __import__("torch_confmat.lightning"),
).items():
    with pytest.raises(ImportError, match=rf'pip install "\\.\\[{{extra}}\\]"'):
        call()
assert result._repr_html_()
print(result.counts.tolist())
"""
    assert run("-c", code, fresh=True).splitlines()[-1] == "[[1, 1], [0, 0]]"


def test_imports_point_down_the_layers():
    assert {path.stem for path in PACKAGE.iterdir()} - {"__pycache__", "py", "_migrations"} == set(LAYERS)
    pairs = [(name.split(".")[1], each.split(".")[1]) for name, path in MODULES.items() for each in imports_of(path)]
    assert {
        pair for pair in pairs if "_migrations" not in pair and LAYERS.index(pair[0]) < LAYERS.index(pair[1])
    } == set()


def test_no_files_import_each_other_in_a_circle():
    graph = {name: set(imports_of(path)) for name, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_every_public_name_and_every_moved_module_can_be_found():
    assert all(getattr(torch_confmat, name).__name__ == name for name in torch_confmat.__all__)
    assert {f"torch_confmat.{now}" for now in MOVED.values() if now} <= MODULES.keys()
