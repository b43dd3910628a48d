"""What a page opens with, and what it shows of a change."""

import numpy as np
import pytest

from tests.report.pages import column, figures
from tests.support import noisy_labels, noisy_scores
from torch_confmat import ConfusionMatrix, Score, evaluate
from torch_confmat._report.data import findings_panel

expect = pytest.importorskip("playwright.sync_api").expect
mcnemar = pytest.importorskip("statsmodels.stats.contingency_tables").mcnemar


def leads(result):
    return [line["lead"] for line in findings_panel.data(result._record)["lines"]]


def calibrated(random, rows, sharper=1.0, **more):
    """Yes or no, with as many of each, so that 0.5 is the best threshold for MCC."""
    logits = random.normal(0, 2, rows)
    target = random.random(rows) < 1 / (1 + np.exp(-logits))
    settings = {"task": "binary", "from_logits": True, "curves": True, "scores": "mcc"}
    return evaluate(preds=sharper * logits, target=target, **settings | more)


def evenly_wrong(random, rows, classes, **more):
    preds, target = noisy_labels(rows, classes, 0.85, random.integers(2**31))
    return evaluate(preds=preds, target=target, groups={"site": random.integers(12, size=rows)}, **more)


def pixels(random):
    """Each image has its own level of errors, and its own weakest class."""
    target = random.integers(3, size=(30, 2000))
    right = np.take_along_axis(random.uniform(0.8, 1, (30, 3)), target, 1)
    wrong = (target + random.integers(1, 3, (30, 1))) % 3
    return evaluate(
        preds=np.where(random.random(target.shape) < right, target, wrong), target=target, group_by="sample"
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda random: evenly_wrong(random, 60, 4),
        lambda random: evenly_wrong(random, 5000, 50),
        lambda random: evenly_wrong(random, 2000, 5, weight=random.lognormal(3, 1, 2000), ids=range(2000)),
        lambda random: calibrated(random, 300),
        pixels,
    ],
)
def test_what_chance_explains_is_seldom_said(make):
    random = np.random.default_rng(0)
    assert sum(bool(leads(make(random))) for _ in range(40)) <= 4


def test_each_finding_is_a_link_to_what_shows_it(visit):
    scores, target = noisy_scores(6000, 4, lift=3)
    site = np.array(["north", "south", "west"])[np.arange(6000) % 3]
    scores[:, 1] += 2 * (target == 2)
    scores -= 2 * np.eye(4, dtype=np.float32)[target] * (site == "west")[:, None]
    settings = {"class_names": ["ant", "bee", "cow", "dog"], "from_logits": True, "curves": True}
    page = visit(evaluate(preds=9 * scores, target=target, groups={"site": site}, **settings))
    links = page.locator("#findings a")
    assert links.all_text_contents() == [
        "The worst class is “cow”.",
        "The largest confusion is “cow” taken for “bee”.",
        "It does worse on site “west”.",
        "The model is over-confident.",
    ]
    assert links.last.bounding_box()["y"] < 500
    links.nth(1).click()
    assert figures(page, "of-cell")["count"] == str(((target == 2) & (scores.argmax(1) == 1)).sum())
    links.nth(2).click()
    assert page.locator(".chip").all_text_contents() == ["site: west ×"]


def test_a_better_threshold_is_found_and_gives_what_it_promises(visit):
    result = calibrated(np.random.default_rng(0), 4000, threshold=0.95)
    page = visit(result)
    page.get_by_text("would do better").click()
    threshold = float(page.locator("#typed").input_value())
    assert 0.3 < threshold < 0.7
    expect(page.locator("#findings")).to_contain_text(f"to {result.at_threshold(threshold).score('mcc'):.4f}")
    expect(page.locator(".big")).to_have_text(f"{result.at_threshold(threshold).score('mcc'):.4f}")
    assert leads(calibrated(np.random.default_rng(0), 4000, 0.4)) == ["The model is under-confident."]


def test_what_changed_has_intervals_and_the_samples_fixed_and_broken(visit, tmp_path):
    (was, target), now = noisy_scores(400, 3), noisy_scores(400, 3, lift=2.5)[0]
    now[:40] = -now[:40]
    scores = {"accuracy": "accuracy", "loss": "log_loss", "cost": Score(lambda c: c[0, 1], higher_is_better=False)}
    old, new = (evaluate(preds=x, target=target, ids=range(400), from_logits=True, scores=scores) for x in (was, now))
    page = visit(new, before=ConfusionMatrix.load(old.save(tmp_path / "old.json")), show="sample {}".format)
    right_before, right_now = was.argmax(1) == target, now.argmax(1) == target
    fixed, broken = np.flatnonzero(right_now & ~right_before), np.flatnonzero(right_before & ~right_now)
    assert column(page, "changed-scores", 4)[0] == f"+{(len(fixed) - len(broken)) / 400:.4f}"
    assert column(page, "changed-scores", 6)[0] == f"{mcnemar([[0, len(fixed)], [len(broken), 0]]).pvalue:.3f}"
    assert all(" to " in text for text in column(page, "changed-scores", 5))
    assert [text.split()[0] for text in page.locator("#changes h3").all_text_contents()] == [
        f"{len(broken)}",
        f"{len(fixed)}",
    ]
    page.locator("#classes").get_by_role("button", name="2", exact=True).click()
    while (more := page.locator("#broken-tiles .controls button")).count():
        more.last.click()
    wanted = {f"sample {at}" for at in broken if 2 in (target[at], now[at].argmax())}
    assert set(page.locator("#broken-tiles blockquote").all_text_contents()) == wanted


def test_results_that_cannot_be_paired_get_newcombes_interval_and_say_so(visit):
    # Example (a) of Newcombe (1998): 56 of 70 against 48 of 80.
    page = visit(ConfusionMatrix([[28, 7], [7, 28]]), before=ConfusionMatrix([[24, 16], [16, 24]]))
    assert column(page, "changed-scores", 5)[0] == "+0.0524 to +0.3339"
    expect(page.locator("#changes")).to_contain_text("cannot be paired")
    expect(page.locator("#finding-0")).to_have_text("Its accuracy is better than before.")
