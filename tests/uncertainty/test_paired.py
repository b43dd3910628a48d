import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from tests.support import noisy_scores
from torch_confmat import ConfusionMatrix, evaluate

NOISE, TARGET = noisy_scores(400, 3, lift=0)
OLD = NOISE + 1.2 * np.eye(3)[TARGET]
NEW = OLD + 0.25 * np.eye(3)[TARGET] + 0.5 * noisy_scores(400, 3, seed=1, lift=0)[0]
IDS = np.array([f"{row}.png" for row in range(400)])


def result(preds, rows=slice(None), target=TARGET, **settings):
    return evaluate(preds=preds[rows], target=target[rows], ids=IDS[rows], **settings)


def test_accuracy_gets_mcnemars_exact_test_in_any_order_and_after_saving(tmp_path):
    tables = pytest.importorskip("statsmodels.stats.contingency_tables")
    before = ConfusionMatrix.load(result(OLD, slice(None, None, -1)).save(tmp_path / "old.json"))
    test, new, old = result(NEW).paired_test(before), NEW.argmax(1) == TARGET, OLD.argmax(1) == TARGET
    assert (test.method, test.difference) == ("mcnemar", pytest.approx(new.mean() - old.mean()))
    assert test.p_value == pytest.approx(tables.mcnemar(metrics.confusion_matrix(old, new)).pvalue)
    assert (set(test.fixed), set(test.broken)) == (set(IDS[new & ~old]), set(IDS[old & ~new]))
    assert (test.low, test.high) == pytest.approx(
        stats.norm.interval(0.95, test.difference, stats.sem(1 * new - old)), abs=0.002
    )


def test_binary_auroc_gets_delongs_test():
    truth, settings = TARGET == 0, {"task": "binary", "from_logits": True, "scores": "auroc"}
    test = result(NEW[:, 0], target=truth, **settings).paired_test(result(OLD[:, 0], target=truth, **settings), "auroc")
    new, old = (1.0 * (scores[truth, :1] > scores[~truth, 0]) for scores in (NEW, OLD))
    error = np.hypot(stats.sem((new - old).mean(0)), stats.sem((new - old).mean(1)))
    assert (test.method, test.difference) == ("delong", pytest.approx((new - old).mean()))
    assert test.p_value == pytest.approx(2 * stats.norm.sf(abs(test.difference) / error))


def test_any_other_score_is_resampled_with_a_seed():
    def macro_f1(pred):
        hits = [
            2 * ((pred == c) & (c == TARGET)).sum(-1) / ((pred == c).sum(-1) + (c == TARGET).sum()) for c in range(3)
        ]
        return np.mean(hits, 0)

    labels = NEW.argmax(1), OLD.argmax(1)
    theirs = stats.permutation_test(
        labels, lambda a, b, axis: macro_f1(a) - macro_f1(b), permutation_type="samples", random_state=0
    )
    new, old = result(NEW), result(OLD)
    test = new.paired_test(old, "f1")
    assert (test.difference, test.p_value) == (pytest.approx(theirs.statistic), pytest.approx(theirs.pvalue, abs=0.02))
    assert test == new.paired_test(old, "f1") != new.paired_test(old, "f1", seed=1)
    assert new.paired_test(new, "f1").p_value == 1


def test_groups_are_paired_with_cluster():
    new, old = (
        evaluate(preds=each.argmax(1).reshape(40, 10), target=TARGET.reshape(40, 10), group_by="sample")
        for each in (NEW, OLD)
    )
    gain = (1 * (NEW.argmax(1) == TARGET) - (OLD.argmax(1) == TARGET)).reshape(40, 10).mean(1)
    theirs, test = stats.ttest_1samp(gain, 0), new.paired_test(old, cluster="sample")
    assert (test.low, test.high) == pytest.approx(tuple(theirs.confidence_interval()), abs=0.006)
    flips = stats.permutation_test([gain.round(1) * 10], np.mean, permutation_type="samples", random_state=0)
    assert test.p_value == pytest.approx(flips.pvalue, abs=0.04)
    assert test.fixed == np.flatnonzero(gain > 0).tolist()


def test_labels_that_only_one_model_predicts_do_not_stop_the_test():
    new, old = (evaluate(preds=preds, target=[1, 3], ids=[0, 1]) for preds in ([1, 3], [2, 3]))
    assert new.paired_test(old).fixed == [0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: result(OLD, slice(3, None)), r"different ids: 3 only in this result, such as '0\.png'"),
        (
            lambda: result(OLD, target=np.where(IDS == "7.png", 2 - TARGET // 2 * 2, TARGET)),
            r"targets for 1 ids, such as '7\.png'",
        ),
        (lambda: result(OLD, [0, *range(400)]), "repeat"),
        (lambda: evaluate(preds=OLD, target=TARGET), "keep_samples=True"),
    ],
)
def test_other_samples_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        result(NEW).paired_test(other())


def test_compare_prints_the_test_and_not_the_ordinal_kappas():
    change = result(NEW).compare(result(OLD))
    assert "Paired test of accuracy (mcnemar)" in str(change)
    assert change.scores["kappa_linear"].after == result(NEW).score("kappa_linear")
    assert "kappa_linear" not in str(change)
