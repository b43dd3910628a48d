"""What a click or a tap opens, thresholds in the scores' own units, and the first line of a run's page."""

import numpy as np
import pytest
from sklearn import metrics

from tests.report.reading import view
from tests.support import noisy_labels, noisy_scores
from torch_confmat import ConfusionMatrix, EntityConfusionMetrics, evaluate
from torch_confmat._run_folder import history
from torch_confmat._run_folder.best import Monitor
from torch_confmat._run_folder.evaluations import Evaluation

expect = pytest.importorskip("playwright.sync_api").expect

RANDOM = np.random.default_rng(0)
TARGET = (RANDOM.random(300) < 0.4).astype(int)
MARGINS = RANDOM.normal(size=300) + 1.5 * TARGET - 1


def binary(preds, **settings):
    return evaluate(preds=preds, target=TARGET, task="binary", curves=True, ids=range(300), **settings)


def enter(page, box, text):
    page.fill(box, text)
    page.press(box, "Enter")


def errors_at(scores, threshold):
    _, alarms, misses, _ = metrics.confusion_matrix(TARGET, scores > threshold).ravel()
    return f"{alarms} false positives, {misses} false negatives"


@pytest.mark.parametrize(("scores", "typed"), [(MARGINS, "−0.25"), (875 + 5 * MARGINS, "872.5")])
def test_raw_scores_move_in_their_own_units(visit, scores, typed):
    page = visit(binary(scores, raw_scores=True))
    low, high = (float(page.get_attribute("#slider", end)) for end in ("min", "max"))
    assert scores.min() - np.ptp(scores) / 20 < low < scores.min() and scores.max() < high
    enter(page, "#typed", typed)
    assert errors_at(scores, float(typed.replace("−", "-"))) in page.inner_text("#threshold output")
    page.press("#slider", "ArrowRight")
    assert errors_at(scores, float(view(page)["threshold"])) in page.inner_text("#threshold output")
    enter(page, "#floor", "0.9")
    assert 0.9 <= metrics.recall_score(TARGET, scores > float(view(page)["threshold"])) < 0.91
    assert "not on this page" not in page.inner_text("#filters")
    assert page.locator("#calibration").count() == 0


def test_a_few_huge_distances_do_not_squeeze_the_slider(visit):
    distances = np.where((TARGET == 1) & (MARGINS > 2), 1e6, 20 + 5 * MARGINS)
    page = visit(binary(distances, raw_scores=True))
    assert distances[TARGET == 0].max() < float(page.get_attribute("#slider", "max")) < 100


@pytest.mark.parametrize(
    ("scores", "from_logits"),
    [((MARGINS / 4 + 0.8).clip(0, 1) + 1e-5 * RANDOM.random(300), False), (MARGINS * 12 + 30, True)],
)
@pytest.mark.parametrize("floor", [0.05, 0.3])
def test_a_floor_gives_the_nearest_threshold_that_meets_it(visit, scores, from_logits, floor):
    result = binary(scores, from_logits=from_logits)
    enter(page := visit(result), "#floor", str(floor))
    threshold = float(view(page)["threshold"])
    assert floor <= result.at_threshold(threshold).score("recall") < result.score("recall")
    assert page.input_value("#typed") == view(page)["threshold"]


def test_a_click_after_typing_opens_the_row_that_was_clicked(visit):
    page = visit(binary(MARGINS, from_logits=True))
    clicked = page.inner_text("#mistake-0")
    page.fill("#typed", "0.99" if clicked.startswith("0") else "0.01")
    page.click("#mistake-0", delay=50)
    assert f"{view(page)['actual']} → {view(page)['predicted']}" == clicked
    assert "threshold" in view(page)


def test_a_picture_opens_what_its_caption_does(visit):
    page = visit(binary(MARGINS, from_logits=True), show=lambda index: np.full((4, 4), index / 300))
    clicked = page.inner_text("#mistake-0")
    page.locator(".tiles img").first.click()
    assert f"{view(page)['actual']} → {view(page)['predicted']}" == clicked


def test_a_list_starts_again_in_another_order(visit):
    preds, target = noisy_labels(9000, 1000)
    names = [f"kind {999 - index}" for index in range(1000)]
    page = visit(evaluate(preds=preds, target=target, class_names=dict(enumerate(names))))
    page.click("#class-list-all")
    page.click("#class-list-next")
    assert page.inner_text("#class-list > p") == "201 to 400 of 1,000"
    page.click("#sort-0")
    assert page.inner_text("#class-list > p") == "1 to 200 of 1,000"
    assert page.locator("#class-table tbody td:first-child").all_inner_texts()[:11] == names[::-1][:11]
    page.click("#class-list-next")
    page.fill("#search", "kind")
    assert page.inner_text("#class-list > p") == "1 to 200 of 1,000"


@pytest.mark.parametrize("hash", ["", "sort=errors&down=1"])
def test_the_sorted_column_is_in_sight_on_a_phone(visit, hash):
    scores, target = noisy_scores(300, 4)
    result = evaluate(preds=scores, target=target, class_names=dict(enumerate(f"a long name {n}" for n in range(4))))
    page = visit(result, width=390, hash=hash)
    column, table = (page.locator(each).bounding_box() for each in ("#class-table th[aria-sort]", "#class-table"))
    fade = 40 * (page.get_attribute("#class-table", "data-cut-off") is not None)
    assert table["x"] < column["x"] and column["x"] + column["width"] <= table["x"] + table["width"] - fade + 1


def test_a_tap_on_a_curve_reads_it_out(browser, tmp_path):
    phone = browser.new_context(offline=True, has_touch=True, viewport={"width": 390, "height": 800})
    page = phone.new_page()
    page.goto(binary(MARGINS, from_logits=True).to_html(tmp_path / "report.html").as_uri())
    page.tap("#roc")
    expect(page.locator("#roc-figure .readout")).to_contain_text("false positive rate")
    phone.close()


def test_a_sentence_with_errors_of_other_types_only(visit):
    metric = EntityConfusionMetrics(["O", "B-PER", "B-LOC"], group_by="sample")
    metric.update([["B-PER", "O"], ["O", "B-LOC"]], [["B-PER", "B-LOC"], ["B-PER", "B-LOC"]], ids=["a", "b"])
    page = visit(metric.result(), hash="class=PER", show=str)
    assert "No errors of this type." in page.inner_text("#groups")


@pytest.mark.parametrize("change", ["id", "label"])
def test_two_results_that_cannot_be_paired_get_the_true_cause(visit, change):
    ids, target = np.arange(300), TARGET.copy()
    before = evaluate(preds=TARGET[::-1], target=target, ids=ids)
    ids[7], target[7] = (999, target[7]) if change == "id" else (7, 1 - target[7])
    after = evaluate(preds=TARGET, target=target, ids=ids)
    with pytest.raises(ValueError, match="ids") as cause:
        after.paired_test(before, "accuracy")
    assert str(cause.value) in visit(after, before=before).inner_text("#changes")


def with_accuracy(accuracy, rows=1000):
    wrong = round(rows / 2 * (1 - accuracy))
    return ConfusionMatrix([[rows // 2 - wrong, wrong], [wrong, rows // 2 - wrong]])


def run_of(folder, train, val, test, rows=1000, loaders=("val",)):
    """Five epochs. The third is the best, and it is tested."""
    run = history.History(folder, "", lambda series: None)

    def add(series, epoch, accuracy):
        judge = Monitor("accuracy", True) if series in loaders else None
        scores = {"accuracy": accuracy}
        run.add(
            Evaluation(series, epoch, epoch + 1, "a", series != "test", scores, judge), with_accuracy(accuracy, rows)
        )

    for epoch in range(5):
        for series in loaders:
            add(series, epoch, val - 0.02 * abs(epoch - 2))
        add("train", epoch, train - 0.1 * abs(epoch - 2))
    add("test", 2, test)
    return folder / "report.html"


def test_a_gap_between_stages_comes_first(visit, tmp_path):
    page = visit(run_of(tmp_path, train=1.0, val=0.97, test=0.89))
    first, second = page.locator("#findings li").all_inner_texts()[:2]
    assert first.startswith(
        "Its accuracy is clearly worse on test than on val. At epoch 2 it is 0.8900, against 0.9700"
    )
    assert second.startswith("Its accuracy is clearly worse on val than on train. At epoch 2 it is 0.9700, against 1.0")
    assert page.inner_text("#headline .beside") == "test: 0.8900"
    page.click("#finding-0")
    assert page.inner_text("#description strong").startswith("test: epoch 2")


@pytest.mark.parametrize(("accuracies", "rows"), [((0.96, 0.92, 0.88), 50), ((0.9, 0.94, 0.98), 1000)])
def test_no_gap_that_chance_explains_or_that_goes_the_other_way(visit, tmp_path, accuracies, rows):
    assert "clearly worse" not in visit(run_of(tmp_path, *accuracies, rows)).inner_text("#findings")


def test_the_runs_chart(visit, tmp_path):
    page = visit(run_of(tmp_path, 0.902, 0.9, 0.7, loaders=("val/0", "val/1")), hash="stage=train")
    assert page.locator("#run-chart .tag").all_text_contents() == ["best"]
    box = page.locator("#run-chart .tag").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    assert page.inner_text("#description strong") == "val/0: epoch 2, step 3 (best). "
    page = visit(tmp_path / "report.html")
    page.select_option("#choose-at", "latest")
    assert page.inner_text("#description strong") == "val/0: epoch 4, step 5. "
