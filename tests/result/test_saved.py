import json
import math
import sys

import pytest
import torch

from tests.count.every_metric import EVERY_METRIC, build
from tests.processes import run
from tests.support import ODD_NAMES, PETS, ROOT
from torch_confmat import ConfusionMatrix, ConfusionMetrics

FIXTURE = ROOT / "tests" / "fixtures" / "result_v1.json"


@pytest.mark.parametrize("name", EVERY_METRIC)
def test_every_kind_of_result_comes_back_whole(name, tmp_path):
    metric, batch, extra = build(name, "cpu")
    metric.update(*batch, **extra)
    result = metric.result()
    loaded = ConfusionMatrix.load(result.save(tmp_path / "new" / "result.json"))
    assert loaded == result
    assert (str(loaded), loaded.counts.dtype) == (str(result), result.counts.dtype)
    assert loaded.save(tmp_path / "again.json").read_text() == (tmp_path / "new" / "result.json").read_text()
    assert loaded.threshold == metric.threshold or metric.from_logits is None
    assert json.loads((tmp_path / "again.json").read_text())["version"] == 3


@pytest.mark.parametrize(
    "change",
    [
        {"keep_mistakes": 7},
        {"beta": 0.5},
        {"zero_division": 0.25},
        {"excluded": [0]},
        {"ignored": 0},
        {"invalid": {}},
        {"grouped": not json.loads(FIXTURE.read_text())["grouped"]},
        {"mistakes": []},
        {"class_names": ["a", "b", "c"]},
        {"remarks": ["A remark."]},
    ],
    ids=str,
)
def test_every_field_is_read_compared_and_written(change, tmp_path):
    (tmp_path / "other.json").write_bytes(changed(**change))
    other = ConfusionMatrix.load(tmp_path / "other.json")
    assert other != ConfusionMatrix.load(FIXTURE)
    again = json.loads(other.save(tmp_path / "again.json").read_text())
    assert again.items() >= json.loads(changed(**change, version=3)).items()


def test_a_changed_byte_in_a_part_is_noticed(tmp_path):
    metric, batch, extra = build("curves", "cpu")
    metric.update(*batch, **extra)
    document = json.loads(metric.result().save(tmp_path / "result.json").read_text())
    document["arrays"] = document["arrays"].swapcase()
    (tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="damaged"):
        ConfusionMatrix.load(tmp_path / "result.json")


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes and links")
def test_saving_over_a_file_keeps_its_mode_and_its_link(tmp_path):
    (real := tmp_path / "real.json").touch(0o600)
    (link := tmp_path / "link.json").symlink_to(real)
    ConfusionMatrix(*PETS).save(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert ConfusionMatrix.load(real).counts.tolist() == PETS[0]


def test_an_empty_result_with_odd_names_comes_back(tmp_path):
    result = ConfusionMetrics(class_names=ODD_NAMES, ignore_index=1, zero_division=math.nan).result()
    assert ConfusionMatrix.load(result.save(tmp_path / "result.json")) == result


def test_version_1_still_opens():
    result = ConfusionMatrix.load(FIXTURE)
    assert (result.counts.tolist(), list(result.class_names)) == PETS
    assert result.score("fbeta") == pytest.approx((30 / 40 + 30 / 37) / 2)
    assert result.invalid == {"NaN score": 4}
    assert result.mistakes() == [("17.png", "dog", "cat", math.inf), (42, "snake", "dog", 0.5)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_on_windows_opens(encoding, tmp_path):
    (tmp_path / "again.json").write_text(FIXTURE.read_text(), encoding=encoding, newline="\r\n")
    assert ConfusionMatrix.load(tmp_path / "again.json") == ConfusionMatrix.load(FIXTURE)


def changed(**fields):
    return json.dumps(json.loads(FIXTURE.read_text()) | fields).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FIXTURE.read_bytes()[:-20], "truncated"),
        (b"", "truncated"),
        (b"PK\x03\x04\xff\xfe\x80", "did not write it"),
        (b"[" * 100_000, "did not write it"),
        (b"[1, 2]", "not a saved result"),
        (b'{"matrix": [[1]]}', "not a saved result"),
        (changed(version=4), "version 4.*Upgrade"),
        (changed(version=2), "damaged"),
        (changed(size=10**15), "past the limit"),
        (changed(size=4), "3 names"),
        (changed(cells=[0, 1, 3, 4, 6, 7, 9]), "'cells'"),
        (changed(cells=[0, 1, 3, 4, 6, 7, 7]), "'cells'"),
        (changed(counts=[6, 2, 1, 6, 1, 1, 8.5]), "'counts'"),
        (changed(counts=[6, 2, 1, 6, 1, 1, -8]), "not negative"),
        (changed(counts=[6, 2, 1, 6, 1, 1, 10**30]), "damaged"),
        (changed(mistakes=[[1, 99, 0.5]]), "'mistakes'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_clear_error(content, message, tmp_path):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.json.*{message}"):
        ConfusionMatrix.load(tmp_path / "bad.json")


@pytest.mark.parametrize("field", list(json.loads(FIXTURE.read_text())))
def test_a_field_of_the_wrong_type_gets_a_clear_error(field, tmp_path):
    (tmp_path / "bad.json").write_bytes(changed(**{field: [{"a": 1}]}))
    with pytest.raises(ValueError, match=r"bad\.json"):
        ConfusionMatrix.load(tmp_path / "bad.json")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "model.ckpt").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(ValueError, match=r"2\.0 GiB"):
        ConfusionMatrix.load(tmp_path / "model.ckpt")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
@pytest.mark.slow
def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = ConfusionMatrix(*PETS).save(tmp_path / "result.json")
    code = """
import resource, sys, torch, torch_confmat
result, limits = torch_confmat.ConfusionMatrix(torch.ones(50, 50)), resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
try:
    result.save(sys.argv[1])
except OSError as error:
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)  # the limit would also cut this process's output
    print(error)
"""
    assert "File too large" in run("-c", code, path)
    assert ConfusionMatrix.load(path).counts.equal(torch.tensor(PETS[0]))
    assert list(tmp_path.iterdir()) == [path]
