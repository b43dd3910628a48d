"""The page works out scores for views that Python could not know of. Here the two meet, over random views."""

import math

import numpy as np
import pytest

from torch_confmat import evaluate
from torch_confmat._report.data import threshold_panel
from torch_confmat._report.data.formulas import IN_JAVASCRIPT
from torch_confmat._scores.score_rows import ClassRatio
from torch_confmat._scores.score_table import SCORES

OF_COUNTS = sorted(IN_JAVASCRIPT)
ROWS = 60
READ = """view => {
    const shown = derive(runData, view);
    return {
        cells: [...shown.counts.cells],
        headline: shown.headline.map(({ key, value, interval }) => [key, asNumber(value), interval]),
        columns: shown.columns.map(({ key, values }) => [key, values]),
        groups: shown.groupings[0].lines.map(({ key, value }) => [key, asNumber(value)]),
        mistakes: shown.mistakes.entries.map(({ id, cell }) => [Number(id), ...shown.result.answersOf(cell)]),
    };
}"""


def random_result(random, task):
    """Small, with rare labels and tiny groups, so that many ratios are 0/0."""
    shape = {"binary": (ROWS,), "multilabel": (ROWS, 3), "multiclass": (ROWS, 4)}[task]
    logits, from_logits = random.normal(size=shape).round(1).astype(np.float32), bool(random.integers(2))
    averages = ["", "_micro", "_weighted"] if task == "multilabel" else [""]
    settings = {
        "scores": ["f1", *(name + each for name in OF_COUNTS for each in averages[: 1 if name == "accuracy" else 3])],
        "zero_division": random.choice([0, 1, math.nan]),
        "beta": 2.0,
        "weight": random.choice([0, 0.3, 2.5], ROWS) if random.integers(2) else None,
        "groups": {"site": random.choice(list("abcd"), ROWS, p=[0.6, 0.3, 0.05, 0.05])},
        "class_names": dict(enumerate("wxyz"[: shape[1] if len(shape) > 1 else 2])),
    }
    if task == "multiclass":
        return evaluate(preds=logits, target=random.choice(3, ROWS, p=[0.6, 0.3, 0.1]), ids=range(ROWS), **settings)
    target = random.random(shape) < (0.3 if task == "binary" else [0.5, 0.1, 0.02])
    settings |= {"exclude_from_average": [1] * random.integers(2)} if task == "multilabel" else {}
    preds = logits if from_logits else 1 / (1 + np.exp(-logits))
    return evaluate(
        preds=preds, target=target, task=task, from_logits=from_logits, curves=True, ids=range(ROWS), **settings
    )


def random_view(random, result, task):
    """The view, and the result at its thresholds."""
    view, cuts = {}, np.full(3 if task == "multilabel" else 1, 0.5)
    if task != "multiclass" and random.random() < 0.7:
        cuts[:] = view["threshold"] = random.choice([0, 1, *random.random(6)])
    if task == "multilabel" and random.random() < 0.5:
        cuts[2] = view["threshold:y"] = random.random()
    if random.random() < 0.6:
        view |= {"grouping": "site", "group": random.choice(list(result.by("site")))}
    if random.random() < 0.4:
        view["class"] = random.choice(result.class_names)
    return {key: str(each) for key, each in view.items()}, result if task == "multiclass" else result.at_threshold(cuts)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["binary", "multilabel", "multiclass"])
def test_the_page_and_python_agree_on_any_view(visit, task, monkeypatch):
    monkeypatch.setattr("torch_confmat._report.data.scores_panel.RESAMPLED", 0)
    random = np.random.default_rng(0)

    def same(value):
        return pytest.approx(value, abs=1e-6, rel=1e-6, nan_ok=True)

    for _ in range(6):
        page = visit(result := random_result(random, task))
        for _ in range(12):
            view, moved = random_view(random, result, task)
            wanted, shown = moved.by("site")[view["group"]] if "group" in view else moved, page.evaluate(READ, view)
            counts = wanted.counts.ravel().tolist()
            assert [dict(shown["cells"]).get(cell, 0) for cell in range(len(counts))] == same(counts)
            for key, value, interval in shown["headline"]:
                assert value == same(wanted.score(key)), (key, view)
                assert interval is None or interval == same(wanted.interval(key)), (key, view)
            for key, values in shown["columns"]:
                if key in OF_COUNTS:
                    assert values == same(wanted.score(key, None).tolist()), (key, view)
            of = view.get("class")
            assert dict(shown["groups"]) == same(
                {key: each.score("f1", of=of) for key, each in moved.by("site").items()}
            )
            mistakes = [list(each[:3]) for each in wanted.mistakes() if of is None or of in each[1:3]]
            assert sorted(shown["mistakes"]) == sorted(mistakes)


@pytest.mark.parametrize(
    "limit", ["torch_confmat._tallies.roc_scores.MAX_EXACT", f"{threshold_panel.__name__}.MAX_SCORES"]
)
def test_with_too_many_scores_it_counts_exactly_at_the_nearest_threshold_that_it_holds(visit, limit, monkeypatch):
    monkeypatch.setattr(limit, 100)
    random = np.random.default_rng(0)
    target = random.random(3000) < 0.3
    scores = random.random(3000).astype(np.float32) ** np.where(target, 0.5, 2).astype(np.float32)
    page = visit(
        evaluate(preds=scores, target=target, task="binary", from_logits=False, curves=True), hash="threshold=.3"
    )
    [used], cells = page.evaluate("[nowShown.thresholds, [0, 1, 2, 3].map(cell => nowShown.counts.count(cell))]")
    assert used == pytest.approx(0.3, abs=0.02)
    assert cells == np.bincount(2 * target + (scores.astype(float) > used)).tolist()
    assert "counts at the nearest" in page.locator("#threshold").text_content()


def test_a_new_score_with_no_twin_says_that_it_stays_at_the_counted_threshold(visit, monkeypatch):
    monkeypatch.setitem(SCORES, "fdr", ClassRatio(lambda sums, beta: (sums.fp, sums.predicted)))
    given = {"task": "binary", "from_logits": False, "curves": True, "scores": ["fdr", "precision"]}
    page = visit(evaluate(preds=[0.2, 0.6, 0.9], target=[0, 0, 1], **given), hash="threshold=0.7")
    assert page.locator(".big").all_text_contents() == ["0.5000", "1.0000"]
    assert page.locator("#headline .caveat").all_text_contents() == ["at threshold 0.5"]
