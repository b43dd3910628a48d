"""What a user's type checker sees."""

import os

import pytest

from tests.support import ROOT

PROGRAM = """
from torch import Tensor
from typing_extensions import assert_type
import torch_confmat
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, evaluate

assert_type(ConfusionMetrics(3).compute(), dict[str, Tensor])
assert_type(ConfusionMetrics(3, scores=["f1"], sync_on_compute=False).clone().compute(), dict[str, Tensor])
assert_type(ConfusionMetrics(3, scores={"a": "f1"}).compute(), dict[str, Tensor])
assert_type(BinaryConfusionMetrics(scores="f1").compute(), Tensor)
result = ConfusionMetrics(3).result()
assert_type(result.score("f1"), float)
assert_type(result.score("f1", average=None), Tensor)
assert_type(result.interval("f1", of="cat"), tuple[float, float])
assert_type(result.by("site").interval("f1", None), tuple[Tensor, Tensor])
ConfusionMetrics(3, ignore_idx=0)  # type: ignore[call-arg]
evaluate(preds=[0], target=[0], class_name=["a"])  # type: ignore[call-arg]
torch_confmat.evalute  # type: ignore[attr-defined]
"""

# Torch and torchmetrics lead to these, which have no part in our types and take most of mypy's time.
CONFIG = """
[mypy]
warn_unused_ignores = True
[mypy-transformers.*,lightning.*,matplotlib.*,narwhals.*,numba.*,triton.*,sympy.*,scipy.*,pandas.*,PIL.*,rich.*]
follow_imports = skip
ignore_missing_imports = True
[mypy-torch._dynamo.*,torch._inductor.*,torch.fx.*,torch.onnx.*,torch.ao.*,torch.export.*,torch.testing.*]
follow_imports = skip
[mypy-torch_confmat.*]
follow_imports = silent
"""


@pytest.mark.slow
def test_results_have_types_and_a_misspelt_name_is_caught(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(CONFIG)
    options = ["--config-file", str(tmp_path / "mypy.ini"), "--cache-dir", os.devnull]
    report, errors, status = mypy.run([*options, str(tmp_path / "program.py")])
    assert status == 0, report + errors
