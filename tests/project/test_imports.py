import ast
import re
from pathlib import Path

from tests.processes import run
from tests.support import ROOT

OPTIONAL = ["numba", "triton", "lightning", "pytorch_lightning", "matplotlib", "pandas", "transformers"]
LAYERS = [
    *("_extras", "_compat", "_counting", "_steps", "_tallies", "_statistics", "_views", "_result", "_metrics"),
    *("_adapters", "lightning", "huggingface", "__init__"),
]


def test_importing_the_package_loads_nothing_beyond_torchmetrics():
    code = """
import sys, torchmetrics
before = {name.partition(".")[0] for name in sys.modules}
import torch_confmat
print({name.partition(".")[0] for name in sys.modules} - before - set(sys.stdlib_module_names))
"""
    assert run("-c", code, fresh=True).splitlines()[-1] == "{'torch_confmat'}"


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
    package, upward = ROOT / "torch_confmat", []
    assert {path.stem for path in package.iterdir()} - {"__pycache__", "py"} == set(LAYERS)
    for path in package.rglob("*.py"):
        if "_compat" in path.parts:  # it reads old forms for every layer
            continue
        level = LAYERS.index(Path(path.relative_to(package).parts[0]).stem)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), path
                names = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".") for alias in node.names]
                upward += [
                    (path, name) for name in names if name[0] == "torch_confmat" and name[1] not in LAYERS[: level + 1]
                ]
    assert upward == []


def test_the_adapters_touch_no_private_attribute_of_a_metric_or_a_result():
    package = ROOT / "torch_confmat"
    for path in [package / "lightning.py", package / "huggingface.py", *package.glob("_adapters/*.py")]:
        nodes = [
            node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, ast.Attribute)
        ]
        touched = {
            ast.unparse(node)
            for node in nodes
            if re.match("_(?!_|replace)", node.attr) and ast.unparse(node.value) != "self"
        }
        assert touched <= {"module._save_to_state_dict"}, path
