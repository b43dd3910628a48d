"""A page that holds a part of a list gives the true start of it, or says in orange that it cannot."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, recall_score

from tests.report.pages import column
from torch_confmat import ConfusionMetrics, EntityConfusionMetrics, evaluate
from torch_confmat._report.data import places

GROUPS, ROWS = 300, 6000


def groups_panel(page, view):
    """The heading, the orange lines, and each listed group's key and score, as text."""
    page.evaluate("view => go({ ...noFilters(getView()), ...view })", view)
    if page.locator("#groups-0-all").count():
        page.click("#groups-0-all")
    orange = " ".join(page.locator("#groups .caveat").all_text_contents())
    return page.text_content("#groups h2"), orange, column(page, "groups", 1), column(page, "groups", 2)


@pytest.mark.parametrize("count", [GROUPS, 150], ids=["some groups", "all groups"])
def test_groups_under_random_thresholds_and_classes(visit, count):
    random = np.random.default_rng(0)
    target, site = random.random(ROWS) < 0.4, random.permutation(ROWS) % count
    scores = (random.random(ROWS) * 0.7 + 0.3 * target).astype(np.float32)
    given = {"task": "binary", "from_logits": False, "curves": True, "scores": ["accuracy"], "ids": range(ROWS)}
    page = visit(evaluate(preds=scores, target=target, groups={"site": site}, **given))
    for threshold in [None] * 3 + random.uniform(0.1, 0.9, 6).round(3).tolist():
        name = [None, "0", "1"][random.integers(3)]
        heading, orange, keys, values = groups_panel(page, {"threshold": threshold, "class": name})
        preds = scores > (threshold or 0.5)

        def score(rows, name=name, preds=preds):
            if name is None:
                return accuracy_score(target[rows], preds[rows])
            return recall_score(target[rows], preds[rows], pos_label=int(name), zero_division=0)

        true = np.array([score(site == key) for key in range(count)])
        assert values == [f"{true[int(key)]:.4f}" for key in keys]
        if threshold and count == GROUPS:
            assert "worst first" not in heading
            assert "of 300 groups, chosen at threshold 0.5. The worst may be missing." in orange
        else:
            assert heading.endswith("worst first") and not orange
            assert values == [f"{each:.4f}" for each in np.sort(true)[: len(values)]] != []


def test_groups_of_a_class_that_they_were_not_chosen_for(visit, monkeypatch):
    monkeypatch.setattr(places, "_CLASSES_WITH_GROUPS", 3)
    random = np.random.default_rng(1)
    target, site = np.arange(ROWS) % 5, np.arange(ROWS) // 20
    preds = np.where(random.random(ROWS) < 0.6, target, random.integers(5, size=ROWS))
    page = visit(evaluate(preds=preds, target=target, groups={"site": site}, scores=["f1"]))
    true = np.array([f1_score(target[site == key], preds[site == key], average=None) for key in range(GROUPS)])
    for rank, index in enumerate(f1_score(target, preds, average=None).argsort()):
        heading, orange, _, values = groups_panel(page, {"class": str(index)})
        if rank < 3:
            assert values == [f"{each:.4f}" for each in np.sort(true[:, index])[:6]] and not orange
        else:
            assert "worst first" not in heading and "chosen for other classes" in orange


@pytest.mark.parametrize("sentences", [60, 900])
def test_sentences_follow_a_selected_error(visit, sentences):
    random = np.random.default_rng(0)
    target = random.integers(3, size=(sentences, 12))
    preds = np.where(random.random(target.shape) < 0.7, target, random.integers(3, size=target.shape))
    metric = EntityConfusionMetrics(["O", "B-ORG", "B-PER"], group_by="sample")
    metric.update(preds, target, ids=range(sentences))
    page, names = visit(metric.result(), show="sentence {}".format), ["(none)", "ORG", "PER"]
    for actual, predicted in ((0, 2), (2, 0), (2, 1)):
        page.evaluate("go", {"actual": names[actual], "predicted": names[predicted]})
        errors = ((target == actual) & (preds == predicted)).sum(1)
        listed = [int(text.split()[1]) for text in page.locator("#groups blockquote").all_text_contents()]
        assert errors[listed].tolist() == sorted(errors, reverse=True)[: len(listed)] != []
        said = page.locator("#groups li .quiet").all_text_contents()
        assert said == [f"{names[actual]} → {names[predicted]}: {errors[row]}" for row in listed]


def test_larger_groups_say_that_they_go_by_the_class_and_not_the_cell(visit):
    result = evaluate(preds=[0, 1, 1, 2], target=[0, 0, 1, 2], groups={"site": list("aabb")})
    assert visit(result, hash="actual=0&predicted=1").text_content("#groups .caveat") == (
        "This is not only for the selected cell."
    )


def test_a_search_or_another_order_of_some_classes_says_that_they_are_some(visit, monkeypatch):
    monkeypatch.setattr(places, "MAX_CLASSES", 12)
    metric = ConfusionMetrics(40)
    metric.update([*range(1, 7), *range(6, 40)], range(40))
    page = visit(metric.result())
    assert page.locator("#classes .caveat").count() == 0
    assert "12 of 40 classes. Only the first 6 are surely the worst." in page.text_content("#classes")
    page.fill("#search", "39")
    assert "none among those that this page holds" in page.text_content("#classes")
    assert "only 12 of 40 classes" in page.text_content("#classes .caveat")
