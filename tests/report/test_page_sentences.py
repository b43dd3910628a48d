"""Every figure in a sentence is of all the data, however little of it the page lists."""

import re
import sys

import numpy as np
import pytest
from sklearn.metrics import f1_score

from tests.report.pages import figures
from tests.support import noisy_scores
from torch_confmat import ConfusionMetrics, EntityConfusionMetrics, evaluate
from torch_confmat._report.data import changes_panel, mistakes_panel, places, threshold_panel

ROWS, NAMES = 600, list("abcdef")
SAID = """view => {
    go({ ...NO_SELECTION, ...view });
    const text = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
    const [changed, listed] = [text("#changes h3"), text("#mistakes h2")];
    return { changed, listed, changes: text("#changes")[0], groups: text("#groups p").join(" ") };
}"""


def whole(text):
    return int(text.replace(",", ""))


def answers(random, target, multilabel):
    guesses = random.random(target.shape) < 0.5 if multilabel else random.integers(6, size=ROWS)
    return np.where(random.random(target.shape) < 0.5, target, guesses)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("cut", [False, True])
def test_counts_under_every_filter(visit, monkeypatch, multilabel, cut):
    if cut:
        monkeypatch.setattr(changes_panel, "MAX_LISTED", 4)
        monkeypatch.setattr(mistakes_panel, "MAX_MISTAKES", 9)
        monkeypatch.setattr(sys.modules["torch_confmat._report.data.frame"], "MAX_CELLS", 8)
    random = np.random.default_rng(0)
    target = random.random((ROWS, 6)) < 0.4 if multilabel else random.integers(6, size=ROWS)
    site, task = random.choice(["n", "s"], ROWS), "multilabel" if multilabel else "multiclass"
    was, now = (answers(random, target, multilabel) for _ in range(2))
    given = {"target": target, "ids": range(ROWS), "groups": {"site": site}, "class_names": NAMES, "task": task}
    page = visit(evaluate(preds=now, **given), before=evaluate(preds=was, **given))
    outcomes = ["true negatives", "false positives", "false negatives", "true positives"]

    for _ in range(40):
        row, column, kind = random.integers(6), random.integers(4 if multilabel else 6), random.integers(3)
        cell = {"actual": NAMES[row], "predicted": (outcomes if multilabel else NAMES)[column]}
        view, is_right = [{}, {"class": NAMES[row]}, cell][kind], column in (0, 3) if multilabel else row == column
        in_group = np.ones(ROWS, bool) if random.random() < 0.5 else site == "n"
        view |= {} if in_group.all() else {"grouping": "site", "group": "n"}
        wrong = []
        for preds in (now, was):
            if multilabel:
                own = np.arange(6) == row
                chosen = [True, own, own & (target == column // 2)][kind] & in_group[:, None]
            else:
                of_cell = (target == row) & (is_right | (preds == column))
                chosen = [True, (target == row) | (preds == row), of_cell][kind] & in_group
            wrong.append(chosen & (preds != target))

        said = page.evaluate(SAID, view)
        broken, fixed = (wrong[0] & (was == target)).sum(), (wrong[1] & (now == target)).sum()
        assert [whole(each.split()[0]) for each in said["changed"]] == [broken, fixed], view
        assert all(whole(n) < whole(of) for n, of in re.findall(r"lists (\d+) of ([\d,]+)", said["changes"]))
        assert not (cut and re.search(r"Confusions that \w+( in the selection)?: none\.", said["changes"]))
        if not (kind == 2 and (is_right or (cut and "listed of" in said["listed"][0]))):
            assert whole(re.search(r"([\d,]+) mistake", said["listed"][0])[1]) == wrong[0].sum(), view
        if kind == 1 and not multilabel:
            each = [f1_score(target[site == key], now[site == key], average=None)[row] for key in "ns"]
            recalls = [np.mean(now[(site == key) & (target == row)] == row) for key in "ns"]
            assert f"is {np.mean(each if 'f1 of' in said['groups'] else recalls):.4f}" in said["groups"]


def test_a_cut_list_has_some_from_each_cell(visit, monkeypatch):
    monkeypatch.setattr(changes_panel, "MAX_LISTED", 5)
    target = np.r_[np.zeros(400, int), 1:5]
    before, after = (evaluate(preds=preds, target=target, ids=range(404)) for preds in (target, (target + 1) % 5))
    assert visit(after, before=before).locator("#broken td:nth-child(2)").all_text_contents() == [
        f"{actual} → {(actual + 1) % 5}" for actual in range(5)
    ]


@pytest.mark.parametrize("kept", [{"curves": True}, {"scores": "ece"}])
def test_confidence_is_held_against_the_accuracy(visit, kept):
    random = np.random.default_rng(0)
    target = random.random(4000) < 0.5
    says_yes = target ^ (random.random(4000) < 0.1)
    scores = 0.5 + np.where(says_yes, 1, -1) * random.uniform(0.001, 0.06, 4000)
    said = visit(evaluate(preds=scores, target=target, task="binary", from_logits=False, **kept)).inner_text(
        "#findings"
    )
    assert "under-confident" in said
    assert f"right {np.mean(says_yes == target):.1%} of the time" in said
    stated = [*map(float, re.findall(r"([\d.]+)%", re.search("It is (.*) sure", said)[1]))]
    assert stated[0] - 0.05 <= 100 * np.maximum(scores, 1 - scores).mean() <= stated[-1] + 0.05


def test_a_rare_positives_probabilities_are_too_high(visit):
    random = np.random.default_rng(0)
    scores, target = random.uniform(0.1, 0.4, 4000), random.random(4000) < 0.02
    page = visit(evaluate(preds=scores, target=target, task="binary", from_logits=False, curves=True))
    wanted = f"of “1” are too high. Their mean is {scores.mean():.1%}, and it is true {target.mean():.1%}"
    assert wanted in page.inner_text("#findings") and wanted in page.inner_text("#curves")


def test_a_score_over_groups_stays_that_of_all_groups(visit):
    given = {"preds": [0, 1, 1, 1], "target": [0, 1, 0, 0], "groups": {"site": list("aabb")}}
    page = visit(evaluate(**given, scores=["accuracy", "accuracy_mean_site"]), hash="grouping=site&group=a")
    assert page.locator(".big").all_text_contents() == ["1.0000", "0.5000"]
    assert page.locator("#headline .caveat").all_text_contents() == ["for all groups"]


@pytest.mark.parametrize("width", [1280, 390])
def test_the_worst_images_are_shown_and_follow_the_class(visit, monkeypatch, width):
    monkeypatch.setattr(places, "MAX_GROUPS", 3)
    target = np.tile(np.arange(4).repeat(25), (40, 1))
    preds = target.copy()
    preds[:10, 25:50], preds[17, 75:80] = 2, 0
    metric = ConfusionMetrics(class_names=list("abcd"), group_by="sample", scores="dice")
    metric.update(preds, target, ids=[f"{row:02}.png" for row in range(40)])
    page = visit(metric.result(), width, show=lambda name: np.full((30, 90), int(name[:2]), np.uint8))
    tile = page.locator("#groups li").first
    assert tile.text_content() == f"00.png: dice {(1 + 0 + 2 / 3 + 1) / 4:.4f}Worst class: b. b → c: 25"
    page.click("#class-3")
    assert tile.text_content() == f"17.png: dice {40 / 45:.4f}d → a: 5"
    assert tile.locator("img").get_attribute("alt") == "Sample 17.png"
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_worst_sentences_and_a_types_errors(visit):
    metric = EntityConfusionMetrics(["O", "B-A", "I-A"], group_by="sample")
    metric.update([[1, 2, 0], [1, 0, 0]], [[1, 2, 0], [1, 2, 0]], ids=[7, 8])
    page = visit(metric.result(), show="<b>sentence {}".format, hash="class=A")
    assert page.locator("#groups blockquote").all_text_contents() == ["<b>sentence 8", "<b>sentence 7"]
    assert "Actual: 0 wrong type, 1 wrong boundary, 0 missed." in page.inner_text("#of-class")


def test_the_worst_type_is_the_one_that_is_taken_for_another(visit):
    metric = EntityConfusionMetrics(["O", "B-ORG", "B-PER", "B-LOC"], group_by="sample")
    metric.update([[1] * 10, *[[3] * 10] * 9], [[2] * 10, *[[3] * 10] * 9], ids=range(10))
    page = visit(metric.result(), show=str)
    assert "The worst type is “PER”" in page.inner_text("#findings")
    assert "Worst type: PER. PER → ORG: 10" in page.locator("#groups li").first.text_content()


def test_a_type_that_is_never_a_target_in_a_sentence_is_not_its_worst(visit):
    metric = EntityConfusionMetrics(["O", "B-ORG", "B-PER"], group_by="sample")
    metric.update([[1] * 9 + [2]], [[2] * 10], ids=[0])
    assert "Worst type: PER. PER → ORG: 9" in visit(metric.result(), show=str).text_content("#groups li")


@pytest.mark.parametrize("settings", [{}, {"group_by": "sample"}])
def test_show_with_nothing_to_show_is_refused(settings, tmp_path):
    with pytest.raises(ValueError, match="show has no ids"):
        evaluate(preds=[[0, 1]], target=[[1, 1]], **settings).to_html(tmp_path / "report.html", show=str)


def test_multilabel_margins_and_shares_and_why_mistakes_stay(visit, monkeypatch):
    monkeypatch.setattr(threshold_panel, "MAX_SCORES", 100)
    scores, target = noisy_scores(200, 3)
    given = {"task": "multilabel", "from_logits": True, "curves": True, "ids": range(200)}
    result = evaluate(preds=scores, target=np.eye(3, dtype=int)[target], **given)
    page = visit(result, hash="actual=0&predicted=false positives")
    assert figures(page, "of-cell")["of the negatives"] == f"{np.mean(scores[target != 0, 0] > 0):.1%}"
    assert "from the threshold, in logits" in page.inner_text("#mistakes")
    assert "only up to 100 scores" in visit(result, hash="threshold=0.2").inner_text("#mistakes")


def test_a_notebook_that_strips_frames_and_styles_shows_the_table(visit, tmp_path):
    html = evaluate(preds=["<a>", "b"], target=["b", "<a>"])._repr_html_()
    (tmp_path / "trusted.html").write_text(html, encoding="utf-8")
    (tmp_path / "not.html").write_text(re.sub(r"(?s)<(style|iframe)\b.*?</\1>", "", html), encoding="utf-8")
    assert not visit(tmp_path / "trusted.html").locator("pre").is_visible()
    assert re.search(r"<a> +0 +1", visit(tmp_path / "not.html").inner_text("pre"))
