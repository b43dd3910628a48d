import re

import pytest

from tests.support import ROOT, run, torchrun

EXAMPLES = ROOT / "examples"


def assert_learned_the_digits(output):
    [accuracy] = re.findall(r"10 classes, 397 samples, accuracy (\S+)", output)
    assert float(accuracy) > 0.85


def test_the_demo(tmp_path):
    output = run(EXAMPLES / "train_digits.py", cwd=tmp_path)
    assert_learned_the_digits(output)
    assert len(re.findall(r"accuracy \S+  precision \S+  recall \S+  f1 \S+", output)) == 8
    [report] = tmp_path.glob("reports/*.html")
    assert f"Report: {report.resolve()}" in output


def test_lightning(tmp_path):
    pytest.importorskip("lightning")
    assert_learned_the_digits(run(EXAMPLES / "lightning_digits.py", cwd=tmp_path))
    assert {path.name for path in (tmp_path / "reports").iterdir()} == {"report.html", "digits.png"}


def test_torchrun(tmp_path):
    assert_learned_the_digits(torchrun(2, EXAMPLES / "torchrun_digits.py", cwd=tmp_path))


def test_token_classification(tmp_path):
    pytest.importorskip("transformers")
    output = run(EXAMPLES / "token_classification.py", cwd=tmp_path)
    assert float(re.findall(r"macro avg +\S+ +\S+ +(\S+)", output)[0]) > 0.6
    assert "left out of the averages: O." in output


def test_segmentation(tmp_path):
    output = run(EXAMPLES / "segmentation.py", cwd=tmp_path)
    means = [float(value) for value in re.findall(r"mean IoU (\S+)", output)]
    _, *shapes = [tuple(map(float, pair)) for pair in re.findall(r"IoU (\S+)  Dice (\S+)", output)]
    assert means[-1] > means[-2] == pytest.approx(sum(iou for iou, _ in shapes) / 3, abs=2e-4)
    assert means[-2] > 0.6
    assert all(dice == pytest.approx(2 * iou / (1 + iou), abs=2e-4) for iou, dice in shapes)
