import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from tests.support import OF_COUNTS, PETS, expected, noisy_labels, published
from torch_confmat import BinaryConfusionMetrics, ConfusionMatrix, ConfusionMetrics
from torch_confmat._scores.score_rows import OfMatrix
from torch_confmat._scores.score_table import SCORES

pytestmark = pytest.mark.filterwarnings("error")


def wilson(hits, trials, level=0.95):
    return pytest.approx(tuple(stats.binomtest(hits, trials).proportion_ci(level, method="wilson")))


def test_proportions_get_wilsons_interval():
    result = ConfusionMatrix(*PETS)
    assert result.interval("accuracy", level=0.9) == wilson(20, 25, 0.9)
    assert result.interval("f1", "micro") == wilson(20, 25)
    for name, index, hits, trials in [
        ("recall", 1, 6, 7),
        ("precision", 2, 8, 8),
        ("fpr", 2, 0, 15),
        ("iou", 0, 6, 10),
    ]:
        assert tuple(end[index].item() for end in result.interval(name, None)) == wilson(hits, trials)


def test_a_binary_score_gets_the_positive_classs_interval():
    metric = BinaryConfusionMetrics()
    metric.update([1] * 9 + [0] * 3, [1] * 7 + [0] * 4 + [1])
    assert metric.result().interval("precision") == wilson(7, 9)
    assert tuple(f1 / (2 - f1) for f1 in metric.result().interval("f1")) == wilson(7, 10)


def test_macro_f1_reproduces_takahashi():
    entry = published("takahashi2022_table1")
    low, high = ConfusionMatrix(entry["matrix"]).interval("f1")
    assert [round(low, 3), round(high, 3)] == entry["published"]["f1_macro_ci95"]
    assert round((high - low) / 2 / stats.norm.ppf(0.975), 3) == entry["published"]["f1_macro_se"]


def test_macro_f1_is_corrected_for_its_bias_over_many_small_classes():
    # Each class is right 7 times in 10 and otherwise taken for the next, so the true F1 is 0.7.
    hits, misses = np.random.default_rng(0).poisson([[14], [6]], (2, 4000))
    result = ConfusionMatrix(np.diag(hits) + np.roll(np.diag(misses), 1, axis=1))
    low, high = result.interval("f1")
    assert low < 0.7 < high
    assert result.score("f1") + (high - low) / 2 < 0.7


def test_resampling_cells_matches_resampling_samples():
    pred, target = noisy_labels(1500, 4)
    theirs = stats.bootstrap(
        (target, pred), metrics.matthews_corrcoef, n_resamples=800, paired=True, method="percentile", random_state=0
    )
    result = ConfusionMatrix(expected(target, pred, 4))
    assert result.interval("mcc") == pytest.approx(tuple(theirs.confidence_interval), abs=0.005)
    assert result.interval("mcc") == result.interval("mcc") != result.interval("mcc", seed=1)


@pytest.mark.parametrize("name", OF_COUNTS)
def test_every_interval_is_as_wide_as_new_test_sets_scatter(name):
    shares, random = np.array(PETS[0]).ravel() / 25, np.random.default_rng(0)
    others = [ConfusionMatrix(counts.reshape(3, 3)) for counts in random.multinomial(2500, shares, 600)]
    for average in ("auto", "micro", "weighted"):
        low, high = np.quantile([other.score(name, average) for other in others], [0.025, 0.975])
        ours = ConfusionMatrix(100 * np.array(PETS[0])).interval(name, average)
        assert ours == pytest.approx((low, high), abs=0.12 * (high - low)), average


@pytest.mark.parametrize("name", ["precision", "f1", "iou", "mcc"])
def test_a_perfect_matrix_allows_for_a_few_errors(name):
    low, high = ConfusionMatrix(np.eye(3) * 20).interval(name)
    assert 0.85 < low < 0.96  # near Wilson's 60 / (60 + 1.96^2) = 0.94
    assert high == 1


def test_resampled_intervals_are_corrected_for_bias():
    # Each class is right 7 times in 10 and otherwise taken for the next, so the true F-beta is 0.7.
    hits, misses = np.random.default_rng(0).poisson([[7], [3]], (2, 3000))
    result = ConfusionMatrix(np.diag(hits) + np.roll(np.diag(misses), 1, axis=1))
    low, high = result.interval("fbeta")
    assert low < 0.7 < high
    assert result.score("fbeta") + (high - low) / 2 < 0.7  # which an interval around the score would miss


def test_a_new_score_that_ranges_above_one_gets_a_true_interval(monkeypatch):
    def distances(cells):
        return cells.row, cells.values * np.abs(cells.actual - cells.predicted)

    def distance(counts, policy):
        return counts.by_class(distances).sum(-1) / counts.sums.support.sum(-1)

    monkeypatch.setitem(SCORES, "distance", OfMatrix(distance, high=np.inf, higher_is_better=False))
    pred, target = noisy_labels(2000, 12, right=0.2)
    metric = ConfusionMetrics(12, scores="distance")
    assert metric(pred, target).item() == pytest.approx(np.abs(pred - target).mean())
    theirs = stats.norm.interval(0.95, np.abs(pred - target).mean(), stats.sem(np.abs(pred - target)))
    assert theirs[0] > 2
    assert metric.result().interval("distance") == pytest.approx(theirs, abs=0.02)
    assert metric.higher_is_better is False


def test_a_class_that_was_never_seen_has_no_interval():
    result = ConfusionMatrix([[5, 1, 0], [1, 5, 0], [0, 0, 0]])
    for name in ("specificity", "fbeta"):
        assert result.interval(name, None)[0].isnan().tolist() == [False, False, True]


def test_counts_that_cannot_support_an_interval_are_refused():
    with pytest.raises(ValueError, match="Weighted counts"):
        ConfusionMatrix([[1.5, 0], [1, 2]]).interval("accuracy")
    multilabel = ConfusionMatrix([[[5, 1], [2, 6]], [[9, 1], [1, 3]]])
    for name, average in (("f1", "macro"), ("f1", "micro"), ("accuracy", None)):
        with pytest.raises(ValueError, match="average=None"):
            multilabel.interval(name, average)
    assert tuple(end[0].item() for end in multilabel.interval("recall", None)) == wilson(6, 8)
    low, high = multilabel.interval("mcc", None)
    assert ((low < multilabel.score("mcc", None)) & (multilabel.score("mcc", None) < high)).all()
    with pytest.raises(ValueError, match=r"such as 0\.95"):
        ConfusionMatrix(*PETS).interval("f1", level=95)


def test_once_rows_hold_many_positions_an_interval_needs_groups():
    metric = ConfusionMetrics(2)
    metric.update([[0], [1]], [[0], [1]])
    assert metric.result().interval("accuracy")[1] == 1
    metric.update([[0, 1]], [[0, 0]])
    with pytest.raises(ValueError, match="group_by='sample'"):
        metric.result().interval("accuracy")
