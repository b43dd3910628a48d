"""Scores at a floor, clinical ratios, spreads over groups, and a user's own score."""

import io
import math
import pickle

import numpy as np
import pytest
import torch
from scipy import optimize
from sklearn import metrics

from tests.support import noisy_scores, shared
from torch_confmat import BinaryConfusionMetrics, ConfusionMatrix, ConfusionMetrics, Score, evaluate
from torch_confmat._tallies import roc_scores

COST = Score(lambda counts: (counts[0, 1] + 8 * counts[1, 0]) / counts.sum(), higher_is_better=False)
SCORES, TARGET = noisy_scores(300, 3)
ILL, SITE = TARGET == 0, np.arange(300) % 4


def screen(shift=0.0, **more):
    settings = {"from_logits": True, "curves": True, "ids": range(300), "groups": {"site": SITE}, "task": "binary"}
    return evaluate(preds=SCORES[:, 0] + shift, target=ILL, **settings | more)


def cost(threshold, rows=slice(None), shift=0.0):
    (_, alarms), (misses, _) = metrics.confusion_matrix(
        ILL[rows], SCORES[rows, 0] + shift > math.log(threshold / (1 - threshold))
    )
    return (alarms + 8 * misses) / len(ILL[rows])


def test_the_published_values():
    imdb, folds = shared("imdb.npz"), shared("hpc_cv.npz")
    result = evaluate(preds=imdb["probs"], target=imdb["target"], task="binary", from_logits=False, curves=True)
    names = [
        "sensitivity_at_specificity_0.95",
        "recall_at_precision_0.95",
        "positive_likelihood_ratio",
        "negative_likelihood_ratio",
    ]
    assert [*map(result.score, names)] == pytest.approx([0.78912, 0.74048, 8.361607, 0.113123], abs=1e-6)
    result = evaluate(preds=folds["pred"], target=folds["target"], groups={"fold": folds["fold"]})
    found = [result.score(f"accuracy_{each}_fold") for each in ("mean", "median", "std", "gap")]
    assert found == pytest.approx([0.708646, 0.711816, 0.024693, 0.084515], abs=1e-6)


def test_each_class_against_the_rest():
    shares = torch.tensor(SCORES).softmax(1).numpy().round(2)
    result = evaluate(preds=shares, target=TARGET, from_logits=False, curves=True)
    for index in range(3):
        precision, recall, _ = metrics.precision_recall_curve(index == TARGET, shares[:, index])
        fpr, tpr, _ = metrics.roc_curve(index == TARGET, shares[:, index], drop_intermediate=False)
        crossing = optimize.brentq(lambda x, fpr=fpr, tpr=tpr: 1 - x - np.interp(x, fpr, tpr), 0, 1)
        names = ["recall_at_precision_0.9", "recall_at_fpr_0.1", "fpr_at_recall_0.8", "eer"]
        wanted = [recall[precision >= 0.9].max(), tpr[fpr <= 0.1].max(), fpr[tpr >= 0.8].min(), crossing]
        assert [result.score(name, of=index) for name in names] == pytest.approx(wanted)


@pytest.mark.filterwarnings("ignore:There were too many scores")
@pytest.mark.parametrize("name", ["recall_at_precision_0.9", "specificity_at_recall_0.9", "fnr_at_fpr_0.05", "eer"])
def test_in_buckets_the_bound_holds(name, monkeypatch):
    scores, target = noisy_scores(3000, 2)
    given = {
        "preds": 0.5 + 1e-3 * scores[:, 1],
        "target": target,
        "task": "binary",
        "from_logits": True,
        "scores": name,
    }
    exact = evaluate(**given)
    monkeypatch.setattr(roc_scores, "MAX_EXACT", 10)
    coarse = evaluate(**given)
    assert abs(coarse.score(name) - exact.score(name)) <= coarse.error_bound(name) < 0.1
    assert exact.error_bound(name) == 0 < coarse.error_bound(name)


def test_a_floor_that_nothing_meets_gives_the_worst_value_and_a_note():
    names = ["recall_at_precision_0.9", "fpr_at_precision_0.9"]
    result = evaluate(preds=[0.9, 0.8, 0.1], target=[0, 1, 0], task="binary", from_logits=False, scores=names)
    assert [*map(result.score, names)] == [0, 1]
    assert "No threshold meets the floor of recall_at_precision_0.9" in str(result)
    with pytest.raises(ValueError, match="from 0 to 1"):
        result.score("recall_at_precision_95")


def test_clinical_ratios_and_their_intervals():
    proportion = pytest.importorskip("statsmodels.stats.proportion")
    result = screen(scores=["ppv", "selection_rate"])
    (tn, fp), (fn, tp) = result.counts.tolist()
    assert result.to_dict()["scores"] == {"ppv": tp / (tp + fp), "selection_rate": (tp + fp) / 300}
    assert result.interval("selection_rate") == pytest.approx(
        proportion.proportion_confint(tp + fp, 300, method="wilson")
    )
    for name, (given, others) in {"positive": (tp, fp), "negative": (fn, tn)}.items():
        wanted = proportion.confint_proportions_2indep(given, tp + fn, others, fp + tn, "log", "ratio")
        assert result.interval(f"{name}_likelihood_ratio") == pytest.approx(wanted)
    perfect = evaluate(preds=[0, 1], target=[0, 1], positive=1)
    assert math.isnan(perfect.score("positive_likelihood_ratio"))  # as scikit-learn's
    assert perfect.interval("positive_likelihood_ratio")[1] == math.inf


def test_spreads_over_groups_have_a_direction_and_intervals():
    result, each = screen(), [metrics.f1_score(ILL[n == SITE], SCORES[n == SITE, 0] > 0) for n in range(4)]
    found = [result.score(f"dice_{across}_site") for across in ("median", "std", "gap", "worst")]
    assert found == pytest.approx([np.median(each), np.std(each, ddof=1), np.ptp(each), min(each)])
    for name, value in zip(("dice_median_site", "dice_std_site"), found, strict=False):
        low, high = result.interval(name)
        assert 0 <= low < value < high <= 1
    assert BinaryConfusionMetrics(group_by="site", scores="recall_gap_site").higher_is_better is False


def test_a_score_of_your_own_goes_wherever_a_name_goes(tmp_path):
    result = screen(scores={"cost": COST, "spread": "cost_gap_site"})
    each = [cost(0.5, n == SITE) for n in range(4)]
    assert result.score(COST) == result.score("cost") == pytest.approx(cost(0.5))
    assert result.to_dict()["scores"]["spread"] == pytest.approx(np.ptp(each))
    assert result.by("site").worst(1, COST)[0].key == np.argmax(each)
    low, high = result.interval(COST)
    by_row = np.where(ILL, 8 * (SCORES[:, 0] <= 0), SCORES[:, 0] > 0)
    assert (high - low) / 2 == pytest.approx(1.96 * by_row.std() / math.sqrt(300), rel=0.15)
    assert result.paired_test(screen(-2.0), COST).difference == pytest.approx(cost(0.5) - cost(0.5, shift=-2.0))
    assert cost(result.best_threshold(COST)) <= min(map(cost, np.linspace(0.01, 0.99, 99)))
    assert result.compare(screen(-2.0)).scores["cost"].before == pytest.approx(cost(0.5, shift=-2.0))
    assert "cost" in result.to_html(tmp_path / "page.html").read_text(encoding="utf-8")

    loaded = ConfusionMatrix.load(result.save(tmp_path / "saved.json"))
    assert (loaded == result, loaded.score("cost"), "lambda" in (tmp_path / "saved.json").read_text()) == (
        True,
        result.score("cost"),
        False,
    )
    with pytest.raises(ValueError, match="not its code"):
        loaded.at_threshold(0.2).score("cost")
    assert loaded.at_threshold(0.2).score(COST) == pytest.approx(cost(0.2))
    assert "cost" not in str(loaded + loaded) + str(loaded.by("site"))
    loaded.to_html(tmp_path / "page.html")


def test_a_multilabel_score_of_your_own_gets_one_threshold():
    errors = Score(lambda counts: counts[:, 0, 1].sum() + counts[:, 1, 0].sum(), higher_is_better=False)
    result = evaluate(preds=SCORES, target=np.eye(3)[TARGET], task="multilabel", from_logits=True, curves=True)
    fewest = min(((cut < SCORES) != np.eye(3)[TARGET]).sum() for cut in SCORES.ravel())
    assert result.at_threshold(result.best_threshold(errors)).score(errors) == fewest


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda c: c[5, 5], "'mine' raised IndexError"), (lambda c: c[0], "'mine' must return one number")],
)
def test_a_function_that_fails_is_named_and_loses_nothing(function, message, tmp_path):
    metric = ConfusionMetrics(2, scores={"vandal": Score(lambda counts: counts.zero_().sum()), "mine": Score(function)})
    metric.update([0, 1], [0, 0])
    with pytest.raises(ValueError, match=message):
        metric.result().score("mine")
    with pytest.warns(UserWarning, match=message):
        assert metric.compute()["mine"].isnan()
    with pytest.warns(UserWarning, match=message):
        assert ConfusionMatrix.load(metric.result().save(tmp_path / "r")).counts.tolist() == [[1, 1], [0, 0]]


def test_a_lambda_does_not_break_a_checkpoint():
    metric = ConfusionMetrics(2, scores={"cost": COST, "total": Score(torch.sum)})
    metric.update([0, 1], [0, 0])
    torch.save(metric, io.BytesIO())
    assert metric.clone().compute()["cost"] == 0.5
    with pytest.warns(UserWarning, match="'cost' could not be pickled"):
        assert pickle.loads(pickle.dumps(metric)).compute()["total"] == 2


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("macro_f1", "f1_macro"), ("AUC", "auroc"), ("precison", "precision"), ("top_5_acc", "top5_accuracy")],
)
def test_an_unknown_name_suggests_the_nearest(typed, meant):
    with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
        ConfusionMetrics(9, scores=typed)
