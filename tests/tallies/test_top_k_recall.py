"""`top<k>_recall`, against scikit-learn's top-k accuracy on each class's rows."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score
from torchmetrics.classification import MulticlassAccuracy

from tests.support import noisy_scores
from torch_confmat import ConfusionMatrix, ConfusionMetrics, MultilabelConfusionMetrics, evaluate

SCORES, TARGET = noisy_scores(90, 6, lift=0.7)
TARGET = np.minimum(TARGET, 4)  # so that the last class has no rows, and the one before it twice as many
WEIGHT = np.arange(90) % 4 + 0.5


def by_class(k, rows=slice(None), weight=np.ones(90)):  # noqa: B008
    scores, target, weight = SCORES[rows], TARGET[rows], weight[rows]
    return [
        top_k_accuracy_score(target[of], scores[of], k=k, labels=range(6), sample_weight=weight[of])
        if of.any()
        else np.nan
        for of in (target == index for index in range(6))
    ]


def test_each_class_and_every_average(make):
    metric = make(6, scores=["top3_recall", "top2_recall_weighted", "top2_recall_micro", "top2_recall_per_class"])
    make.count(metric, SCORES[:50], TARGET[:50])
    make.count(metric, SCORES[50:], TARGET[50:])
    overall = top_k_accuracy_score(TARGET, SCORES, labels=range(6))
    found = [value.item() for value in metric.compute().values()]
    assert found == pytest.approx([np.nanmean(by_class(3)), overall, overall, *by_class(2)], nan_ok=True)


def test_a_batch_alone_with_weights_and_a_mask(make):
    metric, kept = make(6, scores="top2_recall", weighted=True), np.arange(90) % 7 > 0
    found = metric(SCORES, TARGET, weight=WEIGHT, mask=kept)
    assert found.item() == pytest.approx(np.nanmean(by_class(2, kept, WEIGHT)))


def test_it_is_what_torchmetrics_means_by_top_k_accuracy():
    scores, target = map(torch.tensor, noisy_scores(90, 6))
    assert ConfusionMetrics(6, scores="top2_recall")(scores, target).item() == pytest.approx(
        MulticlassAccuracy(6, top_k=2)(scores, target).item()
    )


def test_ignored_and_excluded_classes_stay_out_of_the_average():
    result = evaluate(preds=SCORES, target=TARGET, scores="top2_recall", ignore_index=0, exclude_from_average=1)
    assert result.score("top2_recall") == pytest.approx(np.nanmean(by_class(2)[2:]))
    assert result.score("top2_recall", of=1) == pytest.approx(by_class(2)[1])


def test_it_is_saved_added_and_shown(tmp_path):
    halves = [
        evaluate(preds=SCORES[rows], target=TARGET[rows], scores="top2_recall") for rows in np.split(np.arange(90), 2)
    ]
    total = ConfusionMatrix.load(halves[0].save(tmp_path / "half.json")) + pickle.loads(pickle.dumps(halves[1]))
    wanted = np.nanmean(by_class(2))
    assert total.to_dict()["scores"]["top2_recall"] == pytest.approx(wanted)
    assert f"{wanted:.4f}" in str(total)
    assert "top2_recall" in total.to_html(tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("ids", [None, range(90)], ids=["from each group's sums", "from kept samples"])
def test_each_group_has_its_own(ids):
    site = np.arange(90) % 2
    result = evaluate(preds=SCORES, target=TARGET, scores="top2_recall_mean_site", groups={"site": site}, ids=ids)
    each = [np.nanmean(by_class(2, site == key)) for key in range(2)]
    assert result.by("site")[1].score("top2_recall") == pytest.approx(each[1])
    assert result.score("top2_recall_mean_site") == pytest.approx(np.mean(each))


def test_kept_samples_give_an_interval_and_a_paired_test():
    result = evaluate(preds=SCORES, target=TARGET, scores="top2_recall", ids=range(90))
    low, high = result.interval("top2_recall")
    assert 0.3 < low < np.nanmean(by_class(2)) < high < 0.9
    worse = evaluate(preds=-SCORES, target=TARGET, scores="top2_recall", ids=range(90))
    assert result.paired_test(worse, "top2_recall").p_value < 0.01


@pytest.mark.parametrize("name", ["top1_accuracy", "top3_accuracy", "top2_recall"])
def test_multilabel_has_no_top_k(name):
    with pytest.raises(ValueError, match="is for multiclass counts"):
        MultilabelConfusionMetrics(4, from_logits=False, scores=name)
