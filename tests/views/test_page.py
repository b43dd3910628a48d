"""The report, in real Chromium."""

import shutil

import numpy as np
import pytest

from tests.support import ODD_NAMES, PETS, shared_result
from torch_confmat import ConfusionMatrix, ConfusionMetrics
from torch_confmat._adapters import run_report

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
MARKUP = ["</script><img src=x onerror=\"document.title='ran'\">", "<!--<script>", "{{ 1 + 1 }}", "&amp;"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result or a file offline. A script error or a request for anything else fails the test."""
    context, trouble = browser.new_context(offline=True), []

    def visit(source, width=1280):
        path = source.to_html(tmp_path / "report.html") if isinstance(source, ConfusionMatrix) else source
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert trouble == []


def cell(page, row, column):
    return page.locator(f'[data-cell="{row},{column}"]')


def column(page, table, index=1):
    return page.locator(f"#{table} tbody td:nth-child({index})").all_text_contents()


def with_mistakes(names, ids):
    metric = ConfusionMetrics(class_names=names, keep_mistakes=9)
    scores = np.eye(len(names))[[1, 1, 0, 0]] * [[4], [3], [2], [1]]
    metric.update(scores, [0, 0, 1, 0], ids=ids)
    return metric.result()


def test_headline_hover_and_the_scale_switch(visit):
    page = visit(ConfusionMatrix(*PETS))
    expect(page.locator("#headline .card").first).to_have_text(
        "Accuracy0.800095%: 0.6087 to 0.9114"
    )  # Wilson, 20 of 25
    expect(page.locator("#headline .card", has_text="95%")).to_have_count(4)
    cell(page, 0, 1).hover()
    expect(page.locator("#readout")).to_have_text("dog → cat: 2, 25.0% of the actual class, 22.2% of the predicted")
    for scale, text in (("(row)", "25%"), ("(column)", "22%"), ("Counts", "2")):
        page.get_by_label(scale).check()
        expect(cell(page, 0, 1)).to_have_text(text)


def test_the_class_table_sorts_and_searches(visit):
    page = visit(ConfusionMatrix(*PETS))
    for wanted in (["cat", "dog", "snake"], ["snake", "dog", "cat"]):
        page.get_by_role("button", name="Support").click()
        assert column(page, "classes") == wanted
    page.get_by_label("Search").fill("SN")
    assert page.locator("#classes tbody td").all_text_contents() == [
        "snake",
        "1.0000",
        "0.8000",
        "0.8889",
        "0.8000",
        "10",
    ]


def test_an_order_puts_confused_classes_together(visit):
    counts = np.eye(6) * 20
    counts[0, 5], counts[3, 1] = 4, 9
    page = visit(ConfusionMatrix(counts))
    page.get_by_label("Order").select_option("together")
    rows = page.locator("#map .row").all_text_contents()
    assert [set(rows[:2]), set(rows[2:4])] == [{"1", "3"}, {"0", "5"}]


def test_a_clicked_cell_lists_its_mistakes(visit):
    page = visit(with_mistakes(["a", "b"], [2**62 + 1, 11, 12, 13]))
    assert column(page, "mistakes") == [str(2**62 + 1), "11", "12"]
    cell(page, 1, 0).click()
    assert page.locator("#mistakes tbody td").all_text_contents() == ["12", "b", "a", "2"]
    page.locator("#confusions button").first.click()
    assert column(page, "mistakes", 4) == ["4", "3"]


def test_the_keyboard_alone_is_enough(visit):
    page = visit(with_mistakes(["a", "b"], [10, 11, 12, 13]))
    for key in ("Tab", "ArrowRight", "Tab", "Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(cell(page, 1, 0)).to_have_text("100%")
    expect(page.locator("#spoken")).to_contain_text("b → a: 1")
    assert column(page, "mistakes") == ["12"]
    page.keyboard.press("Escape")
    assert len(column(page, "mistakes")) == 3


def test_names_and_ids_stay_text_and_a_narrow_window_needs_no_sideways_scrolling(visit, tmp_path):
    names = MARKUP + ODD_NAMES
    page = visit(with_mistakes(names, MARKUP).to_html(tmp_path / "odd.html", title=MARKUP[0]), width=360)
    assert sorted(column(page, "classes")) == sorted(names)
    assert column(page, "mistakes") == MARKUP[:3]
    assert (page.title(), page.locator("img, b").count()) == (MARKUP[0], 0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_imagenet_is_small_and_can_be_navigated(visit, tmp_path):
    result = shared_result("imagenet")
    page = visit(result)
    assert (tmp_path / "report.html").stat().st_size < 3e6
    page.locator("#confusions button").nth(5).click()
    expect(page.locator(".selected")).to_have_text(str(result.top_confusions(6)[5].count))
    page.locator("#overview").click(position={"x": 146, "y": 146})
    expect(page.locator("#window")).to_contain_text("Rows 9")


def test_a_sparse_result_shows_its_most_confused_classes(visit):
    metric = ConfusionMetrics(1_000_000)
    metric.update([5, 999_999, 999_999], [5, 70_000, 70_000])
    page = visit(metric.result())
    page.locator("#confusions button").click()
    expect(page.locator("#readout")).to_contain_text("70000 → 999999: 2")


def test_multilabel_weighted_and_empty_results(visit):
    page = visit(ConfusionMatrix([[[5, 1], [2, 6]], [[9, 1], [1, 3]]], ["a", "b"]))
    cell(page, 0, 2).hover()
    expect(page.locator("#readout")).to_contain_text("a → not a: 2, 25.0% of the actual class, 28.6%")
    expect(visit(ConfusionMatrix([[1.5, 0], [1, 2]])).locator("#notes")).to_contain_text("Weighted counts cannot")
    expect(visit(ConfusionMetrics(3).result()).locator("#headline strong").first).to_have_text("–")


def test_a_notebook_gets_a_frame_for_each_result(visit, tmp_path):
    results = [ConfusionMatrix(*PETS), ConfusionMatrix(np.eye(4), MARKUP)]
    (tmp_path / "notebook.html").write_text("<meta charset=utf-8>" + "".join(r._repr_html_() for r in results), "utf-8")
    page = visit(tmp_path / "notebook.html")
    for index, accuracy in enumerate(["0.8000", "1.0000"]):
        expect(page.locator("iframe").nth(index).content_frame.locator("#headline strong").first).to_have_text(accuracy)


def test_the_callback_keeps_one_page_for_the_run_across_a_resume(visit, tmp_path):
    from tests.adapters.echo import Echo, loader, pl, trainer
    from torch_confmat.lightning import ConfusionMatrixCallback

    def improving(module, outputs):
        return outputs | {"preds": (outputs["target"] + (outputs["ids"] > module.current_epoch)) % 4}

    def fit(epochs, **resume):
        counter = ConfusionMatrixCallback(ConfusionMetrics(4), report_dir=tmp_path / "run")
        saver = pl.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
        trainer(counter, saver, max_epochs=epochs).fit(Echo(improving), loader(8), loader(4), **resume)

    fit(3)
    fit(4, ckpt_path=tmp_path / "epoch=1.ckpt")
    trainer(ConfusionMatrixCallback(ConfusionMetrics(4), report_dir=tmp_path / "run")).test(Echo(), loader(4))
    [path] = (tmp_path / "run").iterdir()
    page = visit(path)
    page.get_by_label("Stage").select_option("val")
    accuracy = page.locator("#headline strong").first
    page.locator("#epoch").focus()
    for wanted in ("1.0000", "0.7500", "0.5000", "0.2500"):
        expect(accuracy).to_have_text(wanted)
        page.keyboard.press("ArrowLeft")
    assert [len(line.get_attribute("points").split()) for line in page.locator("polyline").all()] == [4, 4, 1] * 4
    page.get_by_label("Stage").select_option("train")
    expect(accuracy).to_have_text("0.5000")


def test_a_long_run_thins_its_matrices_and_keeps_its_curves(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(run_report, "MAX_BYTES", 5000)
    report = run_report.RunReport(tmp_path / "run.html")
    for epoch in range(30):
        report.add("val", epoch, epoch, ConfusionMatrix([[epoch + 0.5, 1], [1, 1]])._record)
    report.write()
    page = visit(tmp_path / "run.html")
    assert len(page.locator("polyline").first.get_attribute("points").split()) == 30
    assert 2 <= int(page.locator("#epoch").get_attribute("max")) < 10
    expect(page.locator("#epoch-label")).to_have_text("epoch 29, step 29")
