import re

from tests.support import ROOT, run

OPTIONAL = ["numba", "triton", "lightning", "pytorch_lightning", "matplotlib", "pandas", "transformers"]
LAYERS = ["_extras", "_counting", "_statistics", "_views", "_result", "_metrics", "_adapters"]


def test_importing_the_package_loads_nothing_beyond_torchmetrics():
    code = """
import sys, torchmetrics
before = {name.partition(".")[0] for name in sys.modules}
import torch_confmat
print({name.partition(".")[0] for name in sys.modules} - before - set(sys.stdlib_module_names))
"""
    assert run("-c", code).splitlines()[-1] == "{'torch_confmat'}"


def test_without_extras_it_counts_and_each_extra_names_its_install_command():
    code = f"""
import sys, pytest, torchmetrics
for name in list(sys.modules) + {OPTIONAL} + ["jinja2"]:
    if name.partition(".")[0] in {OPTIONAL} + ["jinja2"]:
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
    report=lambda: result.to_html("unused.html"),
    lightning=lambda: __import__("torch_confmat.lightning"),
).items():
    with pytest.raises(ImportError, match=rf'pip install "\\.\\[{{extra}}\\]"'):
        call()
print(result.counts.tolist())
"""
    assert run("-c", code).splitlines()[-1] == "[[1, 1], [0, 0]]"


def test_imports_point_down_the_layers():
    upward = [
        (path.name, imported)
        for level, layer in enumerate(LAYERS)
        for path in (ROOT / "torch_confmat" / layer).glob("*.py")
        for imported in re.findall(r"from torch_confmat\.(\w+)", path.read_text(encoding="utf-8"))
        if imported not in LAYERS[: level + 1]
    ]
    assert upward == []
