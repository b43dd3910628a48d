"""Each number that `fuse` changes, against scikit-learn. The sampler's padding is in test_in_a_trainer.py."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from torchmetrics import classification as tm

from tests.support import noisy_scores
from torch_confmat import fuse

pytestmark = pytest.mark.filterwarnings("ignore:No (positive|negative) samples", "ignore:Average precision score")
SCORES, TARGET = map(torch.tensor, noisy_scores(60, 4))


def both(metric, batches, **options):
    """Our value and torchmetrics'."""
    ours = fuse({"score": metric.clone()}, **options)
    for batch in batches:
        ours.update(*batch)
        metric.update(*batch)
    return ours.compute()["score"].item(), metric.compute().item()


def assert_only_ours_is(wanted, found):
    ours, theirs = found
    assert ours == pytest.approx(wanted)
    assert theirs != pytest.approx(wanted)


def test_a_nan_score_is_refused_and_nothing_is_lost():
    (ours := fuse([tm.MulticlassAccuracy(4, average="micro")])).update(SCORES, TARGET)
    with pytest.raises(ValueError, match="NaN score"):
        ours.update(torch.full((2, 4), torch.nan), torch.tensor([0, 0]))
    assert ours.compute()["MulticlassAccuracy"].item() == pytest.approx(
        metrics.accuracy_score(TARGET, SCORES.argmax(1))
    )


def test_a_batch_of_logits_in_the_unit_interval_is_still_logits():
    batches = [(torch.tensor([2.0, -1.0]), torch.tensor([1, 0])), (torch.tensor([0.2, 0.4]), torch.tensor([1, 1]))]
    logits, target = map(torch.cat, zip(*batches, strict=True))
    assert_only_ours_is(
        metrics.accuracy_score(target, logits > 0), both(tm.BinaryAccuracy(), batches, from_logits=True)
    )


def test_logits_that_saturate_a_sigmoid_keep_their_order():
    logits, target = torch.tensor([20.0, 25, 30, 35]), torch.tensor([0, 0, 1, 1])
    assert_only_ours_is(
        metrics.roc_auc_score(target, logits), both(tm.BinaryAUROC(), [(logits, target)], from_logits=True)
    )


def test_an_ignored_class_is_not_averaged():
    kept = TARGET != 0
    wanted = metrics.f1_score(TARGET[kept], SCORES[kept].argmax(1), labels=[1, 2, 3], average="macro")
    assert_only_ours_is(wanted, both(tm.MulticlassF1Score(4, ignore_index=0), [(SCORES, TARGET)]))


def test_an_undefined_auroc_is_not_averaged():
    shares, target = SCORES.softmax(1), TARGET % 3
    wanted = np.mean([metrics.roc_auc_score(target == index, shares[:, index]) for index in range(3)])
    assert_only_ours_is(wanted, both(tm.MulticlassAUROC(4), [(shares, target)], from_logits=False))


def test_an_undefined_average_precision_is_not_averaged():
    target = torch.eye(4).long()[TARGET % 3]
    ours, _ = both(tm.MultilabelAveragePrecision(4), [(SCORES, target)], from_logits=True)
    assert ours == pytest.approx(metrics.average_precision_score(target[:, :3], SCORES[:, :3]))


@pytest.mark.parametrize(
    ("kind", "exact"),
    [(tm.BinaryAUROC, metrics.roc_auc_score), (tm.BinaryAveragePrecision, metrics.average_precision_score)],
)
def test_binned_curves_become_exact(kind, exact):
    batch = SCORES[:, 0].sigmoid(), 1 * (TARGET == 0)
    assert_only_ours_is(exact(batch[1], batch[0]), both(kind(thresholds=5), [batch], from_logits=False))


def test_a_confidence_of_one_is_in_the_last_of_the_fifteen_bins():
    batch = torch.tensor([1.0, 0.95, 0.95, 0.95]), torch.tensor([0, 1, 1, 1])
    assert_only_ours_is(abs(3 - 3.85) / 4, both(tm.BinaryCalibrationError(), [batch], from_logits=False))


def test_ties_in_top_k_go_to_the_lower_index():
    ours = fuse([tm.MulticlassAccuracy(4, top_k=2, average=None)])(torch.zeros(4, 4), torch.arange(4))
    wanted = [metrics.top_k_accuracy_score([3 - index], np.zeros((1, 4)), labels=range(4)) for index in range(4)]
    assert ours["MulticlassAccuracy"].tolist() == wanted  # scikit-learn's ties go to the higher index
