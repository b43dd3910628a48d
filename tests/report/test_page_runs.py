"""The page of a long run: what it holds, what it calls the best, and what it says of the rest."""

import functools

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support import noisy_scores
from torch_confmat import evaluate
from torch_confmat._run_folder import history
from torch_confmat._run_folder.best import Monitor
from torch_confmat._run_folder.evaluations import Evaluation

EPOCHS, BEST = 60, 21


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """It is validated in the middle and at the end of each epoch. The best is from the middle of one."""
    folder = tmp_path_factory.mktemp("run")
    scores, target = noisy_scores(300, 20)
    result, monitor = evaluate(preds=scores, target=target), Monitor("f1", True, None, "7")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "MAX_BYTES", 90_000)
        run = history.History(folder, "", lambda series: None)
        for epoch in range(EPOCHS):
            for series, step in (("val", 2 * epoch + 1), ("val", 2 * epoch + 2), ("train", 2 * epoch + 2)):
                logged = {"f1": step / 200, "f1/7": 1 - abs(step - 2 * BEST - 1) / 200}
                judge = monitor if series == "val" else None
                run.add(Evaluation(series, epoch, step, "a", True, logged, judge), result)
    return folder / "report.html"


def opened(page):
    return page.inner_text("#description strong")


def test_each_stage_gets_an_even_share_of_the_page_with_the_ends_of_epochs_first(visit, long_run):
    points = visit(long_run).evaluate("runData.points")
    assert sum(point["held"] for point in points) < EPOCHS
    for series in ("val", "train"):
        own = [point for point in points if point["series"] == series and point["held"] and not point["best"]]
        assert [point["step"] % 2 for point in own] == [0] * len(own)
        assert np.diff([-1, *(point["epoch"] for point in own)]).max() <= 8


def test_the_caption_names_the_best(visit, long_run):
    page = visit(long_run)
    assert opened(page) == f"val: epoch {BEST}, step {2 * BEST + 1} (best). "
    assert "The best epoch has the highest f1 of 7 on val." in page.inner_text("#run")


def test_train_stands_beside_a_best_from_the_middle_of_an_epoch(visit, long_run):
    page = visit(long_run, hash="stage=train")
    assert opened(page) == f"train: epoch {BEST}, step {2 * BEST + 2}. "
    assert page.text_content("#choose-at option:checked") == "beside the best"


def test_a_pinned_epoch_stays_as_the_stage_changes(visit, long_run):
    page = visit(long_run)
    page.select_option("#choose-at", label="val: epoch 32, step 66")
    page.select_option("#choose-stage", "train")
    assert opened(page).startswith("train: epoch 32,")


def test_a_pinned_epoch_that_has_left_the_page_gives_the_nearest_and_says_so(visit, long_run):
    page = visit(long_run, hash="at=00100_val_epoch33_step67_a")
    assert opened(page).startswith("val: epoch 32,")
    assert page.text_content("#run .caveat").startswith("This page has no room for val: epoch 33, step 67.")


def test_a_cells_chart_says_how_many_evaluations_it_lacks(visit, long_run):
    page = visit(long_run, hash="actual=0&predicted=0")
    lacking = page.evaluate("runData.points.filter((point) => !point.held).length")
    assert f"lacks the selection in {lacking} of the 180 evaluations" in page.text_content("#run .caveat")


@functools.cache
def folds(seed, with_ids):
    random = np.random.default_rng(seed)
    target, fold = random.random(300) < 0.4, np.arange(300) % 3
    scores = random.normal(size=300) + target * fold
    given = {"task": "binary", "from_logits": True, "scores": ["auroc"], "ids": range(300) if with_ids else None}
    result = evaluate(preds=scores, target=target, groups={"fold": fold}, **given)
    return result, roc_auc_score(target[fold == 0], scores[fold == 0])


def run_of_folds(folder, values, with_ids):
    run = history.History(folder, "", lambda series: "sample {}".format if with_ids else None)
    for epoch, value in enumerate(values):
        evaluation = Evaluation("val", epoch, epoch, "a", True, {"auroc": value}, ("auroc", True))
        run.add(evaluation, folds(epoch, with_ids)[0])
    return folder / "report.html"


def test_a_folds_chart_is_its_own_auroc(visit, tmp_path):
    page = visit(run_of_folds(tmp_path, [0.9, 0.8], True), hash="grouping=fold&group=0")
    drawn = page.evaluate("runData.points.map(selectionLine(nowShown, 'auroc').valueAt)")
    assert drawn == pytest.approx([folds(epoch, True)[1] for epoch in range(2)])
    assert page.text_content("#selection-chart-figure strong") == "auroc in fold 0"
    assert page.text_content("#roc-figure .caveat") == " for all groups"


def test_a_folds_chart_says_when_it_is_of_another_score(visit, tmp_path):
    page = visit(run_of_folds(tmp_path, [0.9, 0.8], False), hash="grouping=fold&group=0")
    assert "since the page has no auroc for it" in page.text_content("#run .caveat")


def test_the_notes_on_what_an_epoch_has_lost_are_true(visit, tmp_path):
    page = visit(run_of_folds(tmp_path, [0.5, 0.4, 0.9, 0.1], True))
    page.select_option("#choose-at", label="val: epoch 0, step 0")
    assert "this one's file has them): the pictures." in page.inner_text("#notes")
    assert "once the best" not in page.inner_text("#notes")
    assert "sample" in next(tmp_path.glob("results/*epoch0*")).read_text().partition('"pictures"')[2]
    page.select_option("#choose-at", label="val: epoch 1, step 1")
    assert "once the best stay whole: the pictures." in page.inner_text("#notes")


def test_a_point_with_only_scores_opens_the_nearest_that_is_kept(visit, long_run):
    page = visit(long_run)
    box = page.locator("#run-chart circle.faint").last.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    assert "This page has no room for" in page.inner_text("#run .caveat")
    assert abs(int(opened(page).split("epoch ")[1].split(",")[0]) - EPOCHS) <= 8
