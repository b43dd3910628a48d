"""The report's filters, and that a click moves nothing else. In real Chromium."""

import re

import numpy as np
import pytest
from sklearn import metrics

from tests.count.every_metric import EVERY_METRIC, build
from tests.report.pages import cells, column, figures, imdb
from tests.support import noisy_scores, shared, shared_result
from torch_confmat import ConfusionMetrics, Score, evaluate

expect = pytest.importorskip("playwright.sync_api").expect
COST = Score(lambda counts: counts[0, 1] + 8 * counts[1, 0], higher_is_better=False)


def counts(page):
    return [int(re.match(r"[\d,]+", text)[0].replace(",", "")) for text in cells(page)]


def in_sight(locator):
    return locator.evaluate("""element => {
        const box = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(box.x + 5, box.y + 5));
    }""")


def test_every_figure_follows_the_threshold_or_says_where_it_stands(visit):
    data, site = shared("imdb.npz"), np.arange(25_000) % 3
    scores = {"recall": "recall", "auroc": "auroc", "cost": COST}
    page = visit(imdb(ids=range(25_000), groups={"site": site}, scores=scores), hash="threshold=0.84")
    target, preds = data["target"], data["probs"].astype(float) > 0.84
    wanted = metrics.confusion_matrix(target, preds).ravel()
    assert counts(page) == wanted.tolist()
    assert page.locator(".big").all_text_contents()[:2] == [f"{metrics.recall_score(target, preds):.4f}", "0.9580"]
    assert page.locator(".cards .caveat").all_text_contents() == ["at threshold 0.5"]
    expect(page.locator("#mistakes h2")).to_contain_text(f"{wanted[1] + wanted[2]:,} mistakes")
    assert column(page, "groups", 2) == sorted(f"{preds[(site == at) & (target == 1)].mean():.4f}" for at in range(3))

    page.locator("#groups").get_by_role("button", name="1").click()
    page.locator("#cell-2").click()
    page.reload()
    wanted = metrics.confusion_matrix(target[site == 1], preds[site == 1]).ravel()
    assert counts(page) == wanted.tolist()
    expect(page.locator("#mistakes h2")).to_contain_text(f"{wanted[2]:,} mistakes")
    assert page.locator(".chip").all_text_contents() == ["threshold: 0.84 ×", "site: 1 ×", "positive → negative ×"]
    page.locator("#clear-threshold").click()
    assert counts(page) == metrics.confusion_matrix(target[site == 1], data["pred"][site == 1]).ravel().tolist()
    page.locator("#clear-all").click()
    assert counts(page) == [11_156, 1344, 1262, 11_238]


def test_without_samples_the_groups_and_mistakes_say_that_they_stay(visit):
    scores, target = noisy_scores(300, 2)
    settings = {"task": "binary", "from_logits": True, "curves": True, "keep_mistakes": 10, "keep_samples": False}
    result = evaluate(preds=scores[:, 1], target=target, ids=range(300), groups={"g": target}, **settings)
    page = visit(result, hash="threshold=0.9")
    assert page.locator("#groups .caveat, #mistakes .caveat").all_text_contents() == ["This is at threshold 0.5."] * 2
    page.locator("#groups tbody button").first.click()
    expect(page.locator("#matrix .caveat")).to_have_text("This is at threshold 0.5.")
    expect(page.locator("#mistakes .caveat")).to_have_text("This is for all groups, at threshold 0.5.")


def test_a_threshold_is_typed_or_found_by_a_floor_and_a_class_has_its_own_errors(visit):
    page = visit(imdb(), hash="class=negative")
    assert [figures(page, "of-class")[key] for key in ("missed", "false alarms")] == ["1,344", "1,262"]
    assert page.locator("figcaption strong").all_text_contents()[0] == "AUROC 0.9580"
    expect(page.locator("#curves")).to_contain_text("The model is over-confident")
    page.locator("#floor").fill("0.95")
    page.keyboard.press("Enter")
    assert counts(page) == [10_213, 2287, 625, 11_875]
    assert float(page.locator("#typed").input_value()) == pytest.approx(0.1904, abs=1e-4)
    page.locator("#typed").fill("0.5")
    page.keyboard.press("Enter")
    assert counts(page) == [11_156, 1344, 1262, 11_238]
    page.locator("#floor").fill("1.5")
    page.keyboard.press("Enter")
    expect(page.locator("#threshold")).to_contain_text("is no number from 0 to 1")


def test_the_slider_moves_only_the_selected_label_and_keeps_focus_and_opened_lists(visit):
    scores, target = noisy_scores(400, 3)
    hot, cuts = np.eye(3)[target], [0.4, 0.5, 0.6]
    settings = {"task": "multilabel", "from_logits": True, "curves": True, "threshold": cuts, "ids": range(400)}
    page = visit(evaluate(preds=scores, target=hot, **settings))
    expect(page.locator("#slider")).to_have_count(0)
    page.locator("#choose-label").select_option(label="1")
    page.locator("#listed-more").click()
    page.locator("#slider").focus()
    for _ in range(100):
        page.keyboard.press("ArrowRight")
    wanted = metrics.multilabel_confusion_matrix(hot, 1 / (1 + np.exp(-scores.astype(float))) > [0.4, 0.6, 0.6])
    assert counts(page) == wanted.reshape(3, 4)[:, ::-1].ravel().tolist()
    expect(page.locator("#slider")).to_be_focused()
    assert len(column(page, "listed")) == 50
    expect(page).to_have_url(re.compile(r"threshold%3A1=0\.6$"))


@pytest.mark.parametrize("width", [1280, 390])
def test_a_bad_patient_opens_on_the_class_that_fails(visit, width):
    random = np.random.default_rng(0)
    target = random.integers(3, size=(30, 900))
    right = (random.random(target.shape) < 0.9) & ((np.arange(30) != 7)[:, None] | (target != 2))
    metric = ConfusionMetrics(class_names=["air", "liver", "tumour"], group_by="patient", scores="dice_mean_patient")
    metric.update(preds := np.where(right, target, 0), target, groups=[f"p{at}" for at in range(30)])
    page = visit(metric.result(), width)
    page.get_by_text("It does worse on patient “p7”").click()
    assert (column(page, "of-group")[0], in_sight(page.locator("#of-group h2"))) == ("tumour", True)
    page.locator("#classes").get_by_text("liver").click()
    dice = [metrics.f1_score(*(each == 1 for each in pair)) for pair in zip(target, preds, strict=True)]
    assert column(page, "groups", 2)[0] == f"{min(dice):.4f}"
    assert (figures(page, "of-class")["f1"], in_sight(page.locator("#of-class h2"))) == (f"{dice[7]:.4f}", True)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [1280, 390])
def test_a_click_shows_its_answer_and_moves_nothing(visit, width):
    data = shared("cifar100.npz")
    names = dict(enumerate(data["class_names"].tolist()))
    page = visit(evaluate(preds=data["pred"], target=data["target"], class_names=names, ids=range(10_000)), width)
    page.locator("#class-list-all").click()
    expect(page.locator("#classes tbody tr").nth(8)).to_be_focused()
    for target, answer in (("#class-52", "#of-class h2"), (".map .wrong button >> nth=0", "#mistakes h2")):
        page.locator(target).evaluate("e => { e.scrollIntoView(); scrollBy(0, -100) }")
        place, heads = page.locator(target).bounding_box(), page.locator(".map tbody th").all_text_contents()
        page.locator(target).click()
        assert page.locator(target).bounding_box()["y"] == pytest.approx(place["y"], abs=1)
        assert in_sight(page.locator(answer))
    assert page.locator(".map tbody th").all_text_contents() == heads
    assert (heads[0], len(column(page, "classes"))) == (names[52], 100)
    page.locator("#to-mistakes").press("Enter")
    expect(page.locator("#mistakes")).to_be_focused()


def test_an_order_keeps_the_trees_together_and_a_scale_has_one_unit(visit):
    page = visit(shared_result("cifar100"), hash="scale=row")
    while not (
        trees := [at for at, name in enumerate(page.locator(".map tbody th").all_text_contents()) if "tree" in name]
    )[1:]:
        page.locator("#next").click()
    assert len(trees) >= 4
    assert trees[3] - trees[0] <= 4
    assert all(text.endswith("%") for text in page.locator(".map tbody td").all_text_contents() if text)


@pytest.mark.parametrize("width", [390, 1000, 1280, 1920])
def test_a_table_is_whole_or_says_that_it_scrolls(visit, width):
    page = visit(shared_result("20news"), width)
    hidden = "box => box.firstChild.scrollWidth > box.firstChild.clientWidth + 1"
    for box in page.locator(".sideways").all():
        assert box.evaluate(hidden) == ("scroll" in box.evaluate("box => getComputedStyle(box, '::after').content"))
    assert page.locator("#map").evaluate(hidden) == (width < 1280)


def test_tab_goes_down_the_page_and_then_to_the_selection(visit):
    page, places = visit(imdb(ids=range(25_000), groups={"site": np.arange(25_000) % 3})), []
    where = """() => {
        const panel = document.activeElement.closest("section");
        return panel && [Boolean(panel.closest("aside")), panel.offsetTop];
    }"""
    while (page.keyboard.press("Tab") or (place := page.evaluate(where))) and len(places) < 200:
        places.append(place)
    assert len({tuple(place) for place in places}) >= 8
    assert places == sorted(places)


@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_result_takes_every_filter(visit, monkeypatch):
    """`visit` fails on any error in the scripts."""
    for module in ("paired_tests", "intervals"):
        monkeypatch.setattr(f"torch_confmat._uncertainty.{module}.RESAMPLES", 16)
    for name in EVERY_METRIC:
        metric, batch, extra = build(name, "cpu", "bincount")
        metric.update(*batch, **extra)
        page = visit(result := metric.result(), before=result, hash="threshold=0.3&order=worst&scale=column")
        for target in ("#groups tbody button", "#classes tbody button", ".map td button >> nth=1"):
            page.locator(target).evaluate_all("all => all[0]?.click()")
            assert not re.search(
                r"NaN|undefined|null|\[object", page.locator("main").text_content().replace("or undefined", "")
            )
        assert page.locator(".chip").count() >= 2, name
        page.close()
