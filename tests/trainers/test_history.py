"""What a run keeps in `report_dir`."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import noisy_scores
from tests.trainers.echo import Drifting, Echo, loader, pl, trainer
from tests.trainers.run_folders import by_epoch, places, points, saved
from torch_confmat import ConfusionMetrics, evaluate
from torch_confmat._run_folder import history
from torch_confmat._run_folder.evaluations import Evaluation
from torch_confmat.lightning import ConfusionMatrixCallback

pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers", "ignore:.*is now in")


def reporting(folder, **options):
    return ConfusionMatrixCallback(
        ConfusionMetrics(4, scores=["accuracy", "mcc"]), stages=["val", "test"], report_dir=folder / "run", **options
    )


def fit(folder, epochs, resume=None, name="", **saving):
    saver = pl.callbacks.ModelCheckpoint(folder, name + "{epoch}", save_top_k=-1, **saving)
    run = trainer(reporting(folder), saver, max_epochs=epochs)
    run.fit(Echo(by_epoch), loader(8), loader(4), ckpt_path=resume and folder / f"{resume}.ckpt")
    return run


def curve(epochs):
    return [("val", epoch) for epoch in range(epochs)]


@pytest.mark.parametrize("weights_only", [False, True])
def test_later_evaluations_go_under_their_checkpoints_epoch(weights_only, tmp_path):
    fit(tmp_path, 4, save_weights_only=weights_only)
    for call, epoch, size in (("test", 3, 5), ("test", 1, 6), ("test", 1, 7), ("validate", 2, 8)):
        getattr(trainer(reporting(tmp_path)), call)(Echo(), loader(size), ckpt_path=tmp_path / f"epoch={epoch}.ckpt")
    trainer(reporting(tmp_path)).test(Echo(), loader(9))
    assert places(tmp_path) == [
        *curve(4),
        ("test", 3),
        ("test", 1),
        ("test", 1),
        ("val (separate)", 2),
        ("test", None, "foreign"),
    ]
    assert [result.total for result in saved(tmp_path)] == [4, 4, 4, 4, 5, 6, 7, 8, 9]
    assert [point["scores"]["accuracy"] for point in points(tmp_path)[:4]] == [0.25, 0.75, 0.5, 0.5]


def test_the_best_checkpoint_and_the_last_weights(tmp_path):
    run = fit(tmp_path, 4, monitor="val_accuracy", mode="max")
    run.test(run.lightning_module, loader(4))
    run.test(dataloaders=loader(4), ckpt_path="best")
    assert places(tmp_path)[4:] == [("test", 3), ("test", 1)]
    assert [point["epoch"] for point in points(tmp_path) if point["best"]] == [1]


def test_a_new_run_sets_the_old_aside_and_a_resume_brings_it_back(tmp_path):
    run = fit(tmp_path, 3)
    run.test(run.lightning_module, loader(5))
    run = trainer(reporting(tmp_path), pl.callbacks.ModelCheckpoint(tmp_path, "new"))
    run.validate(Echo(), loader(6))
    with pytest.warns(UserWarning, match="is now in .*earlier"):
        run.fit(Echo(), loader(8), loader(7))
    assert [result.total for result in saved(tmp_path)] == [6, 7]
    assert [result.total for result in saved(tmp_path, "earlier/*/results")] == [4, 4, 4, 5]
    fit(tmp_path, 4, "epoch=2")
    assert places(tmp_path) == [*curve(3), ("test", 2), ("val", 3)]
    trainer(reporting(tmp_path)).test(Echo(), loader(4), ckpt_path=tmp_path / "new.ckpt")
    assert places(tmp_path)[-1] == ("test", 0, "foreign")


@pytest.mark.filterwarnings("error:.*is now in")
@pytest.mark.parametrize("how", ["loaded by hand", "after Ctrl-C", "of another run"])
def test_a_test_of_weights_that_the_run_does_not_know_stays_through_a_resume(how, tmp_path):
    class Interrupted(Drifting):
        def on_train_batch_end(self, *_):
            if how == "after Ctrl-C" and self.global_step == 5:
                raise KeyboardInterrupt

    every = 2 if how == "after Ctrl-C" else 1
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=every)
    run, module = trainer(reporting(tmp_path), saver, max_steps=5, max_epochs=3), Interrupted()
    with contextlib.suppress(SystemExit):
        run.fit(module, loader(8), loader(4))
    if how == "after Ctrl-C":
        run.test(module, loader(5), verbose=False)
    elif how == "loaded by hand":
        mid_epoch = Drifting.load_from_checkpoint(tmp_path / "step=3.ckpt")
        trainer(reporting(tmp_path)).test(mid_epoch, loader(5), verbose=False)
    else:
        other = trainer(reporting(tmp_path / "other"), pl.callbacks.ModelCheckpoint(tmp_path, "other"))
        other.fit(Echo(), loader(8), loader(4))
        trainer(reporting(tmp_path)).test(Echo(), loader(5), ckpt_path=tmp_path / "other.ckpt", verbose=False)

    resumed = trainer(reporting(tmp_path), max_epochs=4)
    resumed.fit(Drifting(), loader(8), loader(4), ckpt_path=tmp_path / "step=4.ckpt")
    assert ("test", 0 if how == "of another run" else None, "foreign") in places(tmp_path)
    assert not (tmp_path / "run" / "earlier").exists()


def test_a_new_fit_sets_a_test_of_unknown_weights_aside(tmp_path):
    fit(tmp_path, 1)
    trainer(reporting(tmp_path)).test(Drifting(), loader(5), verbose=False)
    fit(tmp_path, 2, name="new")
    assert places(tmp_path) == curve(2)


def test_a_resume_sets_aside_the_tests_of_later_steps(tmp_path):
    fit(tmp_path, 3)
    for epoch in (0, 2):
        trainer(reporting(tmp_path)).test(Echo(), loader(5), ckpt_path=tmp_path / f"epoch={epoch}.ckpt", verbose=False)
    fit(tmp_path, 2, "epoch=0", name="branch")
    assert places(tmp_path) == [("val", 0), ("test", 0), ("val", 1)]


def test_two_branches_from_one_checkpoint_stay_apart(tmp_path):
    fit(tmp_path, 4)
    first = [point["id"] for point in points(tmp_path)]
    fit(tmp_path, 3, "epoch=0", name="branch")
    assert places(tmp_path) == curve(3)
    assert [point["id"] in first for point in points(tmp_path)] == [True, False, False]
    fit(tmp_path, 5, "epoch=3")
    assert [point["id"] for point in points(tmp_path)][:-1] == first


def test_the_page_can_always_be_made_again(tmp_path):
    fit(tmp_path, 3)
    (tmp_path / "run" / "report.html").write_text("<html>cut sho")
    next(tmp_path.glob("run/results/*epoch0*")).write_text("{")
    with pytest.warns(UserWarning, match="is damaged"):
        fit(tmp_path, 4, "epoch=2")
    assert places(tmp_path) == curve(4)[1:]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    trainer(ConfusionMatrixCallback(ConfusionMetrics(4), name="a", report_dir="~/reports")).validate(Echo(), loader(4))
    assert sorted(path.name for path in (tmp_path / "reports").iterdir()) == ["a_report.html", "a_results"]


def test_a_long_run_keeps_each_best_and_the_last_whole_and_the_rest_small(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 400_000)
    scores, target = noisy_scores(5000, 100)
    result = evaluate(preds=scores, target=target, ids=range(5000), from_logits=True, curves=True)
    run = history.History(tmp_path / "run", "", lambda series: None)
    for epoch in range(9):
        run.add(Evaluation("val", epoch, epoch, "a", True, {"auroc": -abs(epoch - 3)}, ("auroc", True)), result)
    large = [path.stat().st_size > 1e6 for path in sorted(tmp_path.glob("run/results/*"))]
    assert np.flatnonzero(large).tolist() == [0, 1, 2, 3, 8]
    held = [point["epoch"] for point in points(tmp_path) if point["held"]]
    assert {0, 3, 8} <= set(held) != set(range(9))
    whole, thin = saved(tmp_path)[3:5]
    assert (whole, thin.mistakes(), thin.counts.tolist()) == (result, result.mistakes(), result.counts.tolist())
    assert "curves" in thin.notes[-1] and "samples" in thin.notes[-1]


def texts_on_page(folder):
    page = (folder / "run" / "report.html").read_text(encoding="utf-8")
    frames = re.findall(r'id="frame-\d+_(\w+?)_step[^>]*>(.*?)</script>', page)
    return {name: {each["text"].split()[0] for each in json.loads(data)["pictures"].values()} for name, data in frames}


def showing(folder, show):
    metric = ConfusionMetrics(4, scores=["accuracy"], keep_samples=True)
    return ConfusionMatrixCallback(metric, stages=["val", "test"], report_dir=folder / "run", show=show)


@pytest.mark.parametrize("released", [None, "95ec0bf", "487d6c1"])
@pytest.mark.parametrize("show", ["test {}".format, None])
def test_each_evaluation_keeps_its_own_pictures_and_a_former_best_stays_whole(tmp_path, released, show):
    if released:
        shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / released / "pictured_run.zip", tmp_path)
    else:
        trainer(showing(tmp_path, "val {}".format), max_epochs=4).fit(Echo(by_epoch), loader(8), loader(4))
    for _ in range(2):
        trainer(showing(tmp_path, show)).test(Echo(), loader(40), verbose=False)
    texts = texts_on_page(tmp_path)
    assert (texts["val_epoch1"], texts["val_epoch3"]) == ({"val"}, {"val"})
    assert [each for name, each in texts.items() if name.startswith("test")] == [{"test"} if show else set()]
    assert len(saved(tmp_path)[0].to_pandas("samples")) == 4


def test_show_needs_something_to_show(tmp_path):
    with pytest.raises(ValueError, match="keep_mistakes"):
        reporting(tmp_path, show=str)


@pytest.mark.filterwarnings("error:.*is now in")
@pytest.mark.parametrize("interrupted", [False, True])
def test_a_fit_that_goes_on_in_the_same_trainer_is_the_same_run(tmp_path, interrupted):
    class Interrupting(Echo):
        def optimizer_step(self, *arguments):
            super().optimizer_step(*arguments)
            if interrupted and self.trainer.global_step == 7 and not hasattr(self, "stopped"):
                self.stopped = True
                raise KeyboardInterrupt

    saver, callback = pl.callbacks.ModelCheckpoint(tmp_path, monitor="val_accuracy", mode="max"), reporting(tmp_path)
    run, module = trainer(callback, saver, max_epochs=4), Interrupting(by_epoch)
    with contextlib.suppress(SystemExit):
        run.fit(module, loader(8), loader(4))
    run.test(module, loader(4), ckpt_path="best", verbose=False)
    run.fit_loop.max_epochs = 6
    run.fit(module, loader(8), loader(4))
    assert [place for place in places(tmp_path) if place[0] == "val"] == curve(6)
    assert [row["epoch"] for row in callback.history if row["stage"] == "val"] == list(range(6))
    assert ("test", 1) in places(tmp_path)
    accuracies = [point["scores"]["accuracy"] for point in points(tmp_path) if point["series"] == "val"]
    assert [point["epoch"] for point in points(tmp_path) if point["best"]] == [np.argmax(accuracies)]
