"""A control shows the view, and holds no state of its own."""

import random

import numpy as np
import pytest

from tests.report.reading import labels, view
from tests.support import noisy_scores
from torch_confmat import evaluate
from torch_confmat._run_folder import history
from torch_confmat._run_folder.evaluations import Evaluation

# Every control's value, and every panel's text but for a complaint about the last entry.
STATE = """async () => {
    document.activeElement.blur();
    await new Promise((done) => setTimeout(done, pendingUrl ? 130 : 0));
    const textOf = (panel) => {
        const copy = panel.cloneNode(true);
        copy.querySelector("[role=status]")?.remove();
        return [panel.id, copy.textContent];
    };
    const all = (selector) => [...document.querySelectorAll(selector)];
    return {
        panels: Object.fromEntries(all("section, nav").map(textOf)),
        values: Object.fromEntries(all("input, select").map((each) => [each.id, each.value])),
        pressed: all("[aria-pressed=true]").map((each) => each.id).sort(),
    };
}"""
CLICK = """([selector, share]) => {
    const found = [...document.querySelectorAll(selector)];
    const chosen = found[Math.floor(share * found.length)];
    chosen?.focus();
    chosen?.click();
}"""


def classes(seed=0):
    scores, target = noisy_scores(1500, 40, seed=seed)
    return evaluate(preds=scores, target=target, ids=range(1500), groups={"site": np.arange(1500) % 3})


def run(folder, epochs, every=1, result=labels, judge=("f1", True, "val/0")):
    """Its best epoch is the second."""
    kept = history.History(folder, "", lambda series: None)
    for epoch in epochs:
        for series in ("val/0", "val/1") * (epoch % every == 0) + ("train",):
            scores, own = {"f1": 1 - abs(epoch - 1) / 100}, None if series == "train" else judge
            kept.add(Evaluation(series, epoch, epoch, "a", True, scores, own), result(epoch))
    return folder / "report.html"


def move(page, draw):
    kind = draw.choice(["link", "link", "cell", "finding", "reset", "choose", "choose", "type", "type", "key", "back"])
    clicks = {"link": "button.link:not(#download), .chip", "cell": ".map td button", "finding": "#findings a"}
    if selector := (clicks | {"reset": "#reset"}).get(kind):
        page.evaluate(CLICK, [selector, draw.random()])
    elif kind == "choose":
        select = draw.choice(page.locator("select").all())
        select.select_option(index=draw.randrange(select.locator("option").count()))
    elif kind == "type" and (boxes := page.locator("input:not([type=range])").all()):
        (box := draw.choice(boxes)).fill(draw.choice(["0.9", "0.9", ".3", "95", "0,3", "1", ""]))
        box.press(draw.choice(["Enter", "Enter", "Escape", "Tab", "ArrowUp"]))
    elif kind == "back" and page.url.partition("#")[2]:
        page.evaluate("new Promise((done) => { onpopstate = () => setTimeout(done, 20); history.back(); })")
    else:
        page.keyboard.press("Escape")
    return kind


@pytest.mark.parametrize("source", ["labels", "classes", "run"])
def test_after_any_moves_the_page_is_as_a_fresh_load(visit, tmp_path, source):
    path = run(tmp_path, range(3)) if source == "run" else globals()[source]().to_html(tmp_path / "report.html")
    page, fresh, draw, moves = visit(path), visit(path), random.Random(0), []
    page.evaluate("go({})")  # a step to go back to
    for _ in range(50):
        moves.append(move(page, draw))
        state = page.evaluate(STATE)
        fresh.evaluate("url => history.replaceState(null, '', url)", page.url)
        fresh.reload()
        assert state == fresh.evaluate(STATE), (moves, page.url)


def enter(page, box, text, key="Enter"):
    page.fill(box, text)
    page.press(box, key)


def test_the_same_floor_applies_to_each_label_and_reset_takes_it_back(visit):
    page = visit(result := labels(), hash="class=0")
    for label in "01":
        page.select_option("#choose-label", label)
        enter(page, "#floor", "0.95")
        assert result.at_threshold(float(view(page)[f"threshold:{label}"])).score("recall", of=label) >= 0.95
    page.click("#reset")
    assert float(page.input_value("#floor")) == pytest.approx(result.score("recall", of="1"), abs=1e-4)


def test_typing_can_be_cancelled_stepped_and_corrected(visit):
    page = visit(labels(), hash="class=1&threshold:0=0.2")
    for text, key, said in (("0.9", "Escape", ""), ("95", "Enter", "0.95"), ("0,3", "Enter", "with a point")):
        enter(page, "#typed", text, key)
        assert said in page.text_content("[role=status]")
        assert (view(page), page.input_value("#typed")) == ({"class": "1", "threshold:0": "0.2"}, "0.5")
    page.press("#typed", "ArrowUp")
    page.click("#finding-0")
    assert view(page).items() >= {"threshold:1": "0.51", "threshold:0": "0.2"}.items()


def test_lists_fold_again_and_a_choice_stays_in_sight(visit):
    page = visit(classes())
    page.click("#top-all")
    page.locator("#top tbody button").nth(60).click()
    assert page.locator("#listed tbody tr").first.bounding_box()["y"] < 880
    for order in ("given", "worst", "together"):
        page.select_option("#choose-order", order)
        assert page.locator(".map [aria-pressed=true]").count() == 1
    page.evaluate("go(selectClass('3'))")
    page.keyboard.press("Escape")
    assert page.locator("#top tbody tr").count() == 6


def test_on_a_phone_the_sheet_covers_nothing_in_use(visit):
    for low, use in (("#cell-8", "click"), ("#choose-label", "choose")):
        page = visit(labels(), 390)
        page.locator(low).evaluate("element => { element.scrollIntoView({ block: 'end' }); element.focus(); }")
        page.click(low) if use == "click" else page.select_option(low, "1")
        box = page.locator(low if use == "click" else "#floor").bounding_box()
        assert 0 < box["y"] < page.locator("aside").bounding_box()["y"] - box["height"]


def test_the_best_and_the_latest_follow_the_watched_loader_and_then_the_stage(visit, tmp_path):
    def opened():
        page.reload()
        return page.inner_text("#description strong").partition(",")[0]

    page = visit(run(tmp_path, range(3)))
    assert opened() == "val/0: epoch 1"
    page.select_option("#choose-at", "latest")
    assert opened() == "val/0: epoch 2"
    history.History(tmp_path, "", lambda series: None).add(Evaluation("test", 2, 2, "a", False, {}), labels())
    assert opened() == "val/0: epoch 2"  # a test does not change the stage
    run(tmp_path, [3], every=5)
    assert opened() == "train: epoch 3"
    page.select_option("#choose-stage", "train")
    run(tmp_path, [5], every=5)
    assert opened() == "train: epoch 5"
    page.select_option("#choose-at", "best")
    assert opened() == "train: epoch 1"


def test_a_class_is_followed_through_epochs_that_the_page_has_no_room_for(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 1)
    page = visit(run(tmp_path, range(6), every=2, result=classes), hash="class=7&at=latest")
    assert page.evaluate("runData.points.filter((point) => !point.held).length") >= 4
    drawn = "runData.points.filter((each) => each.series === 'train').map(selectionLine(nowShown, 'f1').valueAt)"
    assert page.evaluate(drawn) == pytest.approx([classes(epoch).score("f1", of=7) for epoch in range(6)])


def test_a_run_that_has_just_begun_says_so(visit, tmp_path):
    path = run(tmp_path, [0])
    with pytest.warns(UserWarning, match="is now in"):
        history.History(tmp_path, "", lambda series: None).start({})
    assert "A run has begun" in visit(path).inner_text("main")
