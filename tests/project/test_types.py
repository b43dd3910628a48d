"""What a user's type checker sees."""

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


def test_results_have_types_and_a_misspelt_name_is_caught(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    (tmp_path / "program.py").write_text(PROGRAM)
    report, errors, status = mypy.run(["--warn-unused-ignores", str(tmp_path / "program.py")])
    assert status == 0, report + errors
