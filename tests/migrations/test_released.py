"""What 193c3c9 stored opens whole, and goes on counting. The expected values in cases.json are worked by hand."""

import json
import pickle
import re
import shutil

import numpy as np
import pytest
import torch

from tests.support import ROOT
from torch_confmat import BinaryConfusionMetrics, ConfusionMatrix, ConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._run_folder.history import History

FOLDER = ROOT / "tests" / "fixtures" / "193c3c9"
CASES = json.loads((FOLDER / "cases.json").read_text(encoding="utf-8"))
KINDS = {"multiclass": ConfusionMetrics, "binary": BinaryConfusionMetrics, "multilabel": MultilabelConfusionMetrics}
each_case = pytest.mark.parametrize("name", CASES)
pytestmark = pytest.mark.filterwarnings("ignore:.*Invalid positions are left out")


def unpickled(name):
    return pickle.loads((FOLDER / name).read_bytes())


def assert_whole(result, name, times=1):
    case = CASES[name]
    counts = result.counts.to_dense()[:2, :2] if name == "sparse" else result.counts
    assert counts.tolist() == (times * np.array(case["counts"])).tolist()
    assert result.invalid == {kind: times * count for kind, count in case.get("invalid", {}).items()}
    assert list(result.class_names[:3]) == case["settings"].get(
        "class_names", ["0", "1", "2"][: len(result.class_names)]
    )
    if "mistakes" in case:
        assert [list(each) for each in result.mistakes()] == [each for each in case["mistakes"] for _ in range(times)]


def assert_goes_on(metric, name, times):
    metric.update(**CASES[name]["batch"])
    assert_whole(metric.result(), name, times)
    assert {key: value.item() for key, value in metric.compute().items()} == pytest.approx(CASES[name]["scores"])


@each_case
def test_saved_and_pickled_results(name, tmp_path):
    metric = KINDS[CASES[name]["kind"]](**CASES[name]["settings"])
    metric.update(**CASES[name]["batch"])
    for result in (ConfusionMatrix.load(FOLDER / f"{name}.result.json"), unpickled(f"{name}.result.pickle")):
        assert_whole(result, name)
        assert_whole(result + metric.result(), name, 2)
        assert result == metric.result()
    old = json.loads((FOLDER / f"{name}.result.json").read_text())
    assert json.loads(metric.result().save(tmp_path / "new.json").read_text()).items() >= (old | {"version": 3}).items()


@each_case
def test_state_dicts(name):
    metric = KINDS[CASES[name]["kind"]](**CASES[name]["settings"])
    metric.load_state_dict(torch.load(FOLDER / f"{name}.state.pt", weights_only=True))
    assert_whole(metric.result(), name)
    assert_goes_on(metric, name, 2)
    metric.persistent(True)
    assert json.loads(bytes(metric.state_dict()["header"].tolist()))["version"] == 3


@each_case
def test_pickled_metrics(name):
    assert_goes_on(unpickled(f"{name}.metric.pickle"), name, 2)
    assert_goes_on(unpickled(f"{name}.unused.pickle"), name, 1)


def test_pickled_answers():
    mistakes, confusions, comparison = unpickled("answers.pickle")
    assert (mistakes[0].id, confusions[0].count, comparison.scores["accuracy"].change) == ("猫", 1, 0)
    assert "accuracy" in repr(comparison)


@pytest.mark.slow
def test_a_checkpoint_from_mid_epoch_with_its_runs_page(tmp_path):
    from tests.trainers.echo import Echo, Resumable, dataset, loader, trainer, truth
    from torch_confmat.lightning import ConfusionMatrixCallback

    checkpoint = torch.load(FOLDER / "mid_epoch.ckpt", weights_only=False)
    assert checkpoint["hyper_parameters"]["metric"]([0, 1], [0, 1]).item() == 1
    del checkpoint["hyper_parameters"]  # newer torch loads no such object unasked
    torch.save(checkpoint, tmp_path / "mid.ckpt")
    shutil.copy(FOLDER / "report.html", tmp_path)
    callback = ConfusionMatrixCallback(
        ConfusionMetrics(class_names=list("abcd"), keep_mistakes=99), report_dir=tmp_path
    )
    rest = Resumable(dataset(15), 4)
    rest.done = 2
    with pytest.warns(UserWarning, match="is now in"):
        trainer(callback, max_epochs=2).fit(Echo(), rest, loader(9, seed=1), ckpt_path=tmp_path / "mid.ckpt")
    assert callback.results["train"].counts.tolist() == truth(15)
    names = [path.name.split("_")[1:3] for path in sorted(tmp_path.glob("results/*"))]
    assert names == [[stage, f"epoch{epoch}"] for epoch in (0, 1) for stage in ("val", "train")]
    [aside] = tmp_path.glob("earlier/*")
    assert (aside / "report.html").read_bytes() == (FOLDER / "report.html").read_bytes()
    assert len(list(aside.glob("results/*"))) == 5


@pytest.mark.slow
def test_a_runs_page_is_taken_in_with_all_that_it_holds(tmp_path):
    from tests.trainers.echo import Echo, dataset, loader, trainer, truth
    from torch_confmat.lightning import ConfusionMatrixCallback

    shutil.copy(FOLDER / "report.html", tmp_path)
    with pytest.warns(UserWarning, match="is now in"):
        trainer(ConfusionMatrixCallback(ConfusionMetrics(4), report_dir=tmp_path)).test(Echo(), loader(5))
    results = [ConfusionMatrix.load(path) for path in sorted(tmp_path.glob("results/*"))]
    assert [each.counts.tolist() for each in results] == [truth(9, seed=1), truth(15)] * 3 + [
        truth(13, seed=2),
        truth(5),
    ]
    scores, target, ids = dataset(15).tensors
    assert [each.id for each in results[1].mistakes()] == ids[scores.argmax(1) != target].tolist()
    assert results[0].class_names == tuple("abcd")


def test_a_reformatted_page_with_an_epoch_that_had_only_its_scores(tmp_path):
    frames = json.loads(re.search(r'id="frames"[^>]*>(.*?)</script>', (FOLDER / "report.html").read_text("utf-8"))[1])
    frames[2] = {key: frames[2][key] for key in ("series", "label", "step", "scores")}
    page = f'<script\n type="application/json" id="frames"\n>\n{json.dumps(frames, indent=2)}\n</script>'
    (tmp_path / "report.html").write_text(page)
    with pytest.warns(UserWarning, match="is now in"):
        History(tmp_path, "", lambda series: None).start({"released": 99})
    saved = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("results/*"))]
    assert [each["evaluation"]["scores"] for each in saved] == [frame["scores"] for frame in frames]
    assert [sum(each["counts"]) for each in saved] == [9, 15, 0, 15, 9, 15, 13]
