import contextlib
import csv
import io
import os
import re
import runpy
import sys
from itertools import accumulate

import pytest

from tests.processes import torchrun
from tests.support import ROOT

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"


def in_this_process(name, folder, *arguments):
    """Gives what it printed. A new process would spend longer on its imports than on the example."""
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as output:
        patch.chdir(folder)
        patch.syspath_prepend(EXAMPLES)
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        patch.setattr(os, "environ", dict(os.environ))
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return output.getvalue()


def assert_learned_the_digits(output):
    [accuracy] = re.findall(r"10 classes, 397 samples, accuracy (\S+)", output)
    assert float(accuracy) > 0.85


def test_the_demo(tmp_path):
    output = in_this_process("train_digits", tmp_path)
    assert_learned_the_digits(output)
    assert len(re.findall(r"accuracy \S+  precision \S+  recall \S+  f1 \S+", output)) == 8
    [report] = tmp_path.glob("reports/*.html")
    assert f"Report: {report.resolve()}" in output
    assert report.read_text(encoding="utf-8").count("data:image/webp") > 20


def test_lightning(tmp_path):
    pytest.importorskip("lightning")
    assert_learned_the_digits(in_this_process("lightning_digits", tmp_path))
    assert {path.name for path in (tmp_path / "reports").iterdir()} == {"report.html", "digits.png", "results"}


def test_a_fused_collection_logs_what_the_original_does(tmp_path):
    pytest.importorskip("lightning")
    rows = re.findall(r"^val_\w+ +(\S+) +(\S+)$", in_this_process("fused_collection", tmp_path), re.MULTILINE)
    assert len(rows) == 5
    assert all(theirs == ours and float(ours) > 0.7 for theirs, ours in rows)
    page = (tmp_path / "reports" / "fused.html").read_text(encoding="utf-8")
    assert '"seven"' in page and '"key":"val_mcc"' in page


def test_a_module_that_knows_nothing_of_us_gets_the_report(tmp_path):
    pytest.importorskip("lightning")
    output = in_this_process("their_module", tmp_path)
    assert_learned_the_digits(output)
    assert re.findall(r"397 samples, accuracy (\S+)", output) == re.findall(r"own accuracy: (\S+)", output)
    assert (tmp_path / "reports/their_module/report.html").read_text(encoding="utf-8").count("data:image/webp") > 20


def test_the_anomaly_detectors_threshold_is_a_distance(tmp_path):
    pytest.importorskip("lightning")
    output = in_this_process("anomaly_detector", tmp_path)
    assert float(re.findall(r"a distance above (\S+)", output)[0]) > 5
    assert min(map(float, re.findall(r"recall (\S+), precision (\S+)", output)[0])) > 0.7
    assert (tmp_path / "reports" / "anomalies.html").exists()


def test_torchrun(tmp_path):
    assert_learned_the_digits(torchrun(2, EXAMPLES / "torchrun_digits.py", cwd=tmp_path, fresh=True))


def test_token_classification(tmp_path):
    pytest.importorskip("transformers")
    output = in_this_process("token_classification", tmp_path)
    assert float(re.findall(r"entities, F1 (\S+)", output)[0]) > 0.6
    assert len(list(tmp_path.glob("reports/entities/results/*.json"))) == 3
    assert "wrong boundary" in (tmp_path / "reports/entities/report.html").read_text(encoding="utf-8")


def test_segmentation(tmp_path):
    output = in_this_process("segmentation", tmp_path)
    worst = [float(value) for value in re.findall(r"scene_\d+.png  Dice (\S+)", output)]
    assert len(worst) == 5
    assert worst == sorted(worst)
    assert float(re.findall(r"p = (\S+)", output)[0]) < 0.05


def test_tuning_gains_on_a_rare_class(tmp_path):
    pytest.importorskip("lightning")
    fixed, tuned = map(float, re.findall(r"Test F1 at .*: (\S+)", in_this_process("rare_class", tmp_path)))
    assert tuned > fixed + 0.1


def test_a_template_project_set_from_yaml(tmp_path):
    for package in ("lightning", "jsonargparse"):
        pytest.importorskip(package)
    in_this_process("template_project", tmp_path, "fit", "--config", EXAMPLES / "template_project.yaml")
    [log], [checkpoint] = tmp_path.rglob("metrics.csv"), tmp_path.rglob("*.ckpt")
    rows = list(csv.DictReader(log.read_text().splitlines()))
    values, bests = ([float(row[key]) for row in rows if row[key]] for key in ("val/acc", "val/acc_best"))
    assert bests == list(accumulate(values, max))
    assert checkpoint.name == f"epoch_{values.index(bests[-1])}_{bests[-1]:.3f}.ckpt"
    assert min(bests[-1], float(rows[-1]["train/acc"])) > 0.85


def test_cross_validation_ends_in_a_table(tmp_path):
    output = in_this_process("cross_validation", tmp_path)
    means = dict(re.findall(r"^(\w+) +5  (\S+) ±", output, re.MULTILINE))
    assert float(means["wide"]) > float(means["linear"]) > 0.85
    assert {path.suffix for path in (tmp_path / "reports").iterdir()} == {".tex", ".png"}
