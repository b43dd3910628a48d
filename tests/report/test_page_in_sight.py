"""Real presses, drags and keys, and what stays in sight on a small screen."""

import numpy as np
import pytest

from tests.report.reading import labels, view
from tests.support import noisy_scores
from torch_confmat import ConfusionMatrix, evaluate

# For each cell of a table's first row: whether it is in sight at its left and its right end.
IN_SIGHT = """selector => [...document.querySelector(`${selector} tbody tr`).children].map((cell) => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    const { left, right, top, bottom } = range.getBoundingClientRect();
    return [left + 1, right - 1].map((x) => cell.contains(document.elementFromPoint(x, (top + bottom) / 2)));
})"""


def rare():
    random = np.random.default_rng(0)
    target = random.permutation(600) < 36
    scores = random.normal(size=600) + 2 * target
    return evaluate(preds=scores, target=target, task="binary", from_logits=True, curves=True, groups={"site": target})


def slow_click(page, selector):
    """At the place where it is now, as a hand does."""
    box = page.locator(selector).bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 4, delay=60)


def test_a_typed_threshold_and_a_click_on_a_cell_both_take_effect(visit):
    page = visit(rare())
    page.set_viewport_size({"width": 1280, "height": 1400})
    page.fill("#typed", "0.8")
    slow_click(page, "#cell-2")
    assert view(page) == {"threshold": "0.8", "actual": "1", "predicted": "0"}


def test_reset_after_typing_takes_the_threshold_back(visit):
    page = visit(rare())
    page.fill("#typed", "0.8")
    slow_click(page, "#reset")
    assert (view(page), page.input_value("#typed")) == ({}, "0.5")


def test_a_typed_threshold_is_applied_when_a_press_ends_elsewhere(visit):
    page = visit(rare())
    page.fill("#typed", "0.8")
    page.mouse.move(3, 3)
    page.mouse.down()
    page.mouse.move(600, 300)
    page.mouse.up()
    page.wait_for_function("() => getView().threshold === '0.8'")
    assert view(page) == {"threshold": "0.8"}


def test_the_arrow_keys_step_a_floor_through_the_recalls_of_36_positives(visit):
    page = visit(rare(), hash="threshold=0.001")
    found = []
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.press("#floor", key)
        found.append(float(page.input_value("#floor")))
    assert found == pytest.approx([35 / 36, 34 / 36, 33 / 36, 34 / 36], abs=1e-4)


def test_back_undoes_one_drag_of_the_slider(visit):
    page, stops = visit(rare()), []
    box = page.locator("#slider").bounding_box()
    for share in (0.7, 0.2):
        page.mouse.move(box["x"] + box["width"] / 2, page.locator("#slider").bounding_box()["y"] + 8)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * share, box["y"] + 8, steps=5)
        page.mouse.up()
        stops.append(view(page)["threshold"])
        page.wait_for_url(f"**#threshold={stops[-1]}")
    for wanted in (stops[0], "0.5"):
        page.go_back()
        page.wait_for_function("wanted => document.getElementById('typed').value === wanted", arg=wanted)
    assert view(page) == {}


def test_escape_on_a_labels_slider_leaves_it_that_labels(visit):
    page = visit(labels(), hash="class=1")
    page.press("#slider", "Escape")
    page.keyboard.press("ArrowRight")
    assert view(page) == {"class": "1", "threshold:1": "0.501"}
    assert page.text_content("#threshold h2") == "Threshold of 1"


@pytest.mark.parametrize("pixels", [25, 70, 110, 1000])
def test_a_table_scrolled_sideways_keeps_its_names_and_shows_no_end_of_a_figure(visit, pixels):
    scores, target = noisy_scores(500, 5)
    page = visit(evaluate(preds=scores, target=target), 390)
    page.locator("#class-table").scroll_into_view_if_needed()
    page.evaluate("pixels => { document.querySelector('#class-table > div').scrollLeft = pixels; }", pixels)
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    names, *figures = page.evaluate(IN_SIGHT, "#class-table")
    assert names == [True, True]
    assert [False, True] not in figures and [True, True] in figures


def test_the_selected_cell_stays_in_sight_when_the_scale_widens_the_matrix(visit):
    page = visit(ConfusionMatrix(np.ones((10, 10), int)), 390)
    page.click("#cell-89")
    page.locator("#choose-scale").focus()
    page.select_option("#choose-scale", "row")
    box = page.locator("#cell-89").bounding_box()
    ends = [[box["x"] + offset, box["y"] + box["height"] - 2] for offset in (2, box["width"] - 2)]
    assert page.evaluate("ends => ends.map((at) => document.elementFromPoint(...at)?.id)", ends) == ["cell-89"] * 2


@pytest.mark.parametrize("width", [900, 600])
def test_in_a_notebook_the_selection_does_not_cover_the_matrix(visit, tmp_path, width):
    (path := tmp_path / "cell.html").write_text(ConfusionMatrix(np.ones((10, 10), int))._repr_html_(), encoding="utf-8")
    frame = visit(path, width).frames[1]
    frame.click("#cell-1")
    matrix, aside = (frame.locator(selector).bounding_box() for selector in ("#matrix", "aside"))
    is_beside = aside["x"] >= matrix["x"] + matrix["width"]
    assert is_beside or 0 <= aside["y"] - matrix["y"] - matrix["height"] < 20
