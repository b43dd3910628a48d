"""The report, in real Chromium."""

import csv
import re

import numpy as np
import pytest
import torch
from sklearn import metrics

from tests.report.pages import cells, column
from tests.support import ODD_NAMES, PETS, noisy_scores, shared_result
from torch_confmat import ConfusionMatrix, ConfusionMetrics, EntityConfusionMetrics, evaluate
from torch_confmat._report.data import pictures

expect = pytest.importorskip("playwright.sync_api").expect
MARKUP = ["</script><img src=x onerror=\"document.title='ran'\">", "<!--<script>", "{{ 1 + 1 }}", "&amp;"]


def with_mistakes(names, ids):
    metric = ConfusionMetrics(class_names=names, keep_mistakes=9)
    metric.update(np.eye(len(names))[[1, 1, 0, 0]] * [[4], [3], [2], [1]], [0, 0, 1, 0], ids=ids)
    return metric.result()


def test_headline_hover_and_scales(visit):
    page = visit(ConfusionMatrix(*PETS))
    expect(page.locator("#headline .card").first).to_have_text(
        "accuracy0.800095%: 0.6087 to 0.9114"
    )  # Wilson, 20 of 25
    page.mouse.move(1, 1)
    page.locator("#cell-1").hover()
    expect(page.locator("#matrix .readout")).to_have_text("dog → cat: 2, 25.0% of actual, 22.2% of predicted")
    for scale, text in (("row", "25.0%"), ("column", "22.2%"), ("counts", "2")):
        page.locator("#choose-scale").select_option(scale)
        expect(page.locator("#cell-1")).to_have_text(text)
    assert [section.get_attribute("id") for section in page.locator("section:visible").all()] == [
        "headline",
        "findings",
        "matrix",
        "classes",
        "selection",
    ]


def test_the_headline_is_what_was_asked_for(visit):
    scores, target = noisy_scores(100, 3)
    page = visit(evaluate(preds=scores, target=target, scores={"J": "iou", "mcc": "mcc"}, average="weighted"))
    wanted = (
        metrics.jaccard_score(target, scores.argmax(1), average="weighted"),
        metrics.matthews_corrcoef(target, scores.argmax(1)),
    )
    assert page.locator(".big").all_text_contents() == [f"{value:.4f}" for value in wanted]
    expect(page.locator("#headline .card").first).to_contain_text("J iou weighted")


def test_the_view_is_in_the_url(visit):
    page = visit(with_mistakes(["a", "b"], [2**62 + 1, 11, 12, 13]))
    page.locator("#choose-scale").select_option("row")
    page.locator("#cell-2").click()
    page.reload()
    assert column(page, "mistakes") == ["12"]
    page.go_back()
    expect(page.locator("#mistakes tbody tr")).to_have_count(3)
    assert column(page, "mistakes") == [str(2**62 + 1), "11", "12"]
    page.go_back()
    expect(page.locator("#choose-scale")).to_have_value("counts")


def test_the_keyboard_alone_is_enough_with_the_mouse_resting_on_the_map(visit):
    page = visit(with_mistakes(["a", "b"], [10, 11, 12, 13]))
    page.locator("#cell-1").hover()
    page.locator("#choose-order").focus()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#matrix .readout")).to_contain_text("b → a: 1")
    assert column(page, "mistakes") == ["12"]
    page.keyboard.press("Escape")
    assert len(column(page, "mistakes")) == 3
    expect(page.locator("#cell-2")).to_be_focused()


def test_names_ids_and_texts_stay_text_and_fit_a_phone(visit):
    names = [*MARKUP, *ODD_NAMES, *(f"a long start that they share, {end}" for end in ("one", "two")), "__proto__"]
    page = visit(
        with_mistakes(names, ["constructor", *MARKUP[:3]]),
        390,
        title=MARKUP[0],
        show=lambda key: key if "<" in key else None,
    )
    assert sorted(column(page, "classes")) == sorted(names)
    assert (page.locator("blockquote").all_text_contents(), column(page, "mistakes")) == (MARKUP[:2], ["constructor"])
    assert (page.title(), page.locator("img, b").count()) == (MARKUP[0], 0)
    heads = page.locator(".map thead th").all_text_contents()
    assert len(set(heads)) == len(names)
    assert [head[-3:] for head in heads[-3:-1]] == ["one", "two"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_no_rounded_figure_looks_exact(visit):
    page = visit(ConfusionMatrix([[355.08, 0.0004], [1 / 3, 104_999]]))
    assert cells(page) == ["355.08", "0.0004", "≈0.33333", "104,999"]
    page.locator("#choose-scale").select_option("row")
    assert cells(page) == [">99.9%", "<0.1%", "<0.1%", ">99.9%"]
    expect(page.locator(".big").first).to_have_text(">0.9999")


def test_imagenet_opens_on_the_worst_and_a_class_has_all_its_confusions(visit):
    result = shared_result("imagenet")
    page, counts, names = visit(result), result.counts.numpy(), result.class_names
    worst = names[result.score("f1", None).argmin()]
    assert worst in page.locator("#finding-0").text_content()
    assert page.locator("#search").bounding_box()["y"] < 900
    page.locator("#choose-order").select_option("worst")
    assert page.locator(".map tbody th").all_text_contents()[:2] == column(page, "classes")[:2]
    assert column(page, "classes")[0] == worst
    assert sum(int(text or 0) for text in page.locator(".map tbody tr").first.locator("td").all_text_contents()) == 50
    page.get_by_label("Search").fill("Tiger_cat ")
    page.locator("#classes tbody button").click()
    place = names.index("tiger cat")
    while (more := page.locator("#of-class .controls button")).count():
        more.last.click()
    for table, line in zip(page.locator("#of-class table").all(), (counts[place], counts[:, place]), strict=True):
        wanted = sorted((int(n) for at, n in enumerate(line) if n and at != place), reverse=True)
        assert [int(text) for text in table.locator("td:nth-child(2)").all_text_contents()] == wanted


@pytest.mark.parametrize("classes", [5000, 1_000_000])
def test_very_many_classes_show_the_same_worst_as_the_table(visit, classes):
    random, target = np.random.default_rng(0), np.arange(60_000) % min(classes, 15_000)
    result = evaluate(
        preds=np.where(random.random(60_000) < 0.7, target, target[::-1]), target=target, num_classes=classes
    )
    printed = re.findall(r"^(\d+) ", str(result).split("Worst classes")[1], re.MULTILINE)[:8]
    assert column(visit(result), "classes") == printed


def test_every_mistake_of_a_cell_can_be_seen_and_downloaded(visit):
    ids = ["=1+1", 'a "b", c', *map(str, range(1762))]
    page = visit(evaluate(preds=["-1"] * 1765, target=["é"] * 1764 + ["-1"], ids=[*ids, "right"]), hash="class=é")
    page.locator("#listed-all").click()
    pages = [column(page, "mistakes")]
    while page.get_attribute("#listed-next", "aria-disabled") == "false":
        page.click("#listed-next")
        pages.append(column(page, "mistakes"))
    assert [len(each) for each in pages] == [200] * 8 + [164]
    assert sorted(name for each in pages for name in each) == sorted(ids)
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    rows = list(csv.reader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert (len(rows), rows[-2:]) == (1765, [["'=1+1", "é", "-1", ""], ['a "b", c', "é", "-1", ""]])
    assert download.value.suggested_filename == "mistakes_é.csv"


def test_pictures_of_every_kind_and_one_that_fails(visit):
    image = pytest.importorskip("PIL.Image")
    ramp = torch.linspace(-2, 2, 8).expand(3, 4, 8)
    given = [
        ramp,
        ramp.movedim(0, -1).numpy(),
        ramp[:1].bfloat16(),
        image.new("P", (1000, 500)),
        image.new("I;16", (8, 4)),
        np.ones(5),
    ]
    with pytest.warns(UserWarning, match="no picture for 2 of the samples"):
        page = visit(evaluate(preds=[1] * 7, target=[0] * 7, ids=range(7)), show=given.__getitem__)
    sizes = page.locator("img").evaluate_all("all => all.map(image => [image.naturalWidth, image.naturalHeight])")
    assert (sizes, column(page, "mistakes"), given[3].size) == (
        [[8, 4]] * 3 + [[112, 56], [8, 4]],
        ["5", "6"],
        (1000, 500),
    )
    ends = """image => {
        const canvas = new OffscreenCanvas(8, 4).getContext("2d", { willReadFrequently: true });
        canvas.drawImage(image, 0, 0);
        return [0, 7].map(x => canvas.getImageData(x, 0, 1, 1).data[0]);
    }"""
    assert page.locator("img").first.evaluate(ends) == [0, 255]


def test_show_is_called_within_its_limit_and_spread_over_the_cells(tmp_path):
    preds, called = np.repeat([1, 2, 3], [5000, 100, 1]), []
    evaluate(preds=preds, target=0 * preds, ids=range(5101)).to_html(
        tmp_path / "page.html", show=lambda key: called.append(key) or "text"
    )
    assert len(called) == pictures.MAX_PICTURES
    assert (np.bincount(preds[called])[1:] >= [300, 50, 1]).all()


def test_multilabel_speaks_of_false_positives_and_sorts_by_errors(visit):
    page = visit(ConfusionMatrix([[[5, 1], [2, 6]], [[90, 3], [1, 30]]], ["a", "b"]))
    assert column(page, "selection")[:2] == ["a: false negatives", "a: false positives"]  # the label with the lower F1
    page.get_by_role("button", name="errors", exact=True).click()
    assert column(page, "classes") == ["b", "a"]
    page.locator("#cell-1").click()
    assert not re.search("keep_mistakes|average=|Rows are actual|→", page.locator("main").inner_text())


def test_the_headline_of_pixels_resamples_their_groups(visit):
    right = np.random.default_rng(0).random((30, 500)) < np.linspace(0.2, 1, 30)[:, None]
    page = visit(evaluate(preds=right, target=np.ones_like(right), task="binary", group_by="sample"))
    low, high = map(float, re.findall(r"(\S+) to (\S+)", page.locator("#headline .card").first.text_content())[0])
    assert high - low == pytest.approx(2 * 2.045 * right.mean(1).std(ddof=1) / 30**0.5, rel=0.1)  # Student's t


def test_entity_errors_add_up_by_type_and_by_group(visit):
    metric = EntityConfusionMetrics(["O", "B-A", "I-A", "B-B"], group_by="site")
    preds, target = [[1, 1, 0, 0], [1, 0, 1, 0], [0, 3, 0, 3]], [[1, 2, 0, 3], [1, 0, 3, 0], [0, 0, 0, 0]]
    metric.update(preds, target, groups=["split", "half", "none"])
    page = visit(metric.result())

    def lines(side):
        return [row.locator("td").all_text_contents() for row in page.locator(f"#{side}-entities tbody tr").all()]

    # Right, wrong type, wrong boundary, missed or spurious, all.
    assert lines("actual") == [["all types", *"11114"], ["A", *"10102"], ["B", *"01012"]]
    assert lines("predicted") == [["all types", *"11226"], ["A", *"11204"], ["B", *"00022"]]
    assert (column(page, "groups"), column(page, "groups", 2)) == (
        ["split", "none", "half"],
        ["0.0000"] * 2 + ["0.5000"],
    )
    page.locator("#groups").get_by_text("split").click()
    assert lines("actual")[0] == ["all types", *"0022"]
    merged = visit(metric.result().merge_classes({"AB": ["A", "B"]}))
    assert merged.locator("#actual-entities tbody tr").last.locator("td").all_text_contents() == ["AB", *"20114"]


def test_dashes_are_explained_and_the_theme_follows_the_system(visit):
    expect(visit(ConfusionMetrics(3).result()).locator("main")).to_contain_text("Nothing has been counted")
    page = visit(ConfusionMatrix([[1, 0], [0, 0]]))
    expect(page.locator("#classes")).to_contain_text("– Not seen")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 23)")


def test_a_run_opens_on_its_best_epoch_and_follows_a_cell(visit, tmp_path):
    from tests.trainers.echo import Echo, loader, trainer
    from tests.trainers.run_folders import by_epoch
    from torch_confmat.lightning import ConfusionMatrixCallback

    def scored(module, outputs):
        return outputs | {"preds": torch.eye(4)[by_epoch(module, outputs)["preds"]]}

    callback = ConfusionMatrixCallback(
        ConfusionMetrics(4, keep_mistakes=9), best="accuracy", report_dir=tmp_path, show={"val": "sample {}".format}
    )
    trainer(callback, max_epochs=4).fit(Echo(scored), loader(8), loader(4))
    page = visit(tmp_path / "report.html")
    expect(page.locator("#description")).to_contain_text("val: epoch 1, step 4 (best)")
    expect(page.locator("blockquote")).to_have_text("sample 3")
    first = page.locator("#run circle.line-0").first.bounding_box()
    page.mouse.click(first["x"] + 3, first["y"] + 3)
    expect(page.locator("#description")).to_contain_text("epoch 0")
    expect(page.locator(".big").first).to_have_text("0.2500")
    page.mouse.move(first["x"] + 4, first["y"] + 3)
    expect(page.locator("#run .readout").first).to_have_text("train: epoch 0, step 2: 0.2500")
    page.locator("#choose-stage").select_option(label="val")
    page.locator("#selection tbody button").first.click()
    chosen = page.locator("#of-cell h2").text_content()
    expect(page.locator("#run figure")).to_have_count(2)
    page.locator("#choose-stage").select_option(label="train")
    expect(page.locator("#description")).to_contain_text("train: epoch 0")
    expect(page.locator("#of-cell h2")).to_have_text(chosen)

    page.locator("#choose-at").select_option("latest")
    page.reload()
    expect(page.locator("#description")).to_contain_text("train: epoch 3")
    page.locator("#choose-stage").select_option(label="val")
    page.locator("#choose-score").select_option("precision")
    page.locator("#classes tbody button").first.click()
    expect(page.locator("#selection-chart")).to_have_attribute("aria-label", re.compile("precision against epoch"))
    assert page.locator('#run-chart text[dy="17"]').all_text_contents() == list("0123")
    page.locator("#run-chart").focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#description")).to_contain_text("val: epoch 2")


def test_an_executed_and_exported_notebook_always_shows_both_results_whole(browser, tmp_path):
    nbformat, nbconvert = pytest.importorskip("nbformat"), pytest.importorskip("nbconvert")
    pytest.importorskip("ipykernel")
    sources = [f"from torch_confmat import ConfusionMatrix\nConfusionMatrix([[1] * {n}] * {n})" for n in (3, 5)]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    nbconvert.preprocessors.ExecutePreprocessor().preprocess(notebook)
    (tmp_path / "notebook.html").write_text(nbconvert.HTMLExporter().from_notebook_node(notebook)[0], encoding="utf-8")
    page = browser.new_context(offline=True, color_scheme="null").new_page()
    for _ in range(5):
        page.goto((tmp_path / "notebook.html").as_uri())
        assert [frame.locator(".map td button").count() for frame in page.frames[1:]] == [9, 25]
    page.frames[1].locator("#cell-1").click()
    expect(page.frames[1].locator("#matrix .readout")).to_contain_text("0 → 1")
    page.evaluate("document.body.dataset.jpThemeLight = false")
    expect(page.frames[1].locator("body")).to_have_css("background-color", "rgb(17, 20, 23)")
