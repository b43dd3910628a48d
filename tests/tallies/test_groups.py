import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

from tests.support import expected, fed, noisy_labels, noisy_scores, shared
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, evaluate
from torch_confmat._tallies import per_group, samples

PRED, TARGET = noisy_labels(300, 3)
SITE = np.arange(300) % 6


@pytest.mark.parametrize(
    "keys", [torch.tensor(SITE), SITE, [f"site {key}" for key in SITE]], ids=["tensor", "array", "strings"]
)
def test_groups_span_batches_under_several_groupings(make, keys):
    metric = make(3, group_by=["site", "half"], scores=["f1_mean_site", "accuracy_worst_site", "fpr_worst_half"])
    for rows in (slice(100), slice(100, None)):
        result = make.count(metric, PRED[rows], TARGET[rows], groups={"site": keys[rows], "half": SITE[rows] < 3})
    pairs = [(TARGET[key == SITE], PRED[key == SITE]) for key in range(6)]
    assert [each.counts.tolist() for each in result.by("site").values()] == [expected(*pair, 3) for pair in pairs]
    scores = metric.compute()
    assert scores["f1_mean_site"].item() == pytest.approx(
        np.mean([metrics.f1_score(*pair, average="macro") for pair in pairs])
    )
    assert scores["accuracy_worst_site"].item() == pytest.approx(min(metrics.accuracy_score(*pair) for pair in pairs))
    assert scores["fpr_worst_half"].item() == pytest.approx(
        max(each.score("fpr") for each in result.by("half").values())
    )


@pytest.mark.parametrize("side", [6, 160])
def test_dice_by_image_is_monais(side):
    monai = pytest.importorskip("monai.metrics")
    preds, target = (torch.tensor(each).reshape(5, 1, side, side) for each in noisy_labels(5 * side * side, 4))
    target[0] %= 2
    preds[1], target[1] = preds[1] % 3, target[1] % 3
    theirs = monai.DiceMetric(num_classes=4)
    theirs(preds, target)
    ours = fed(ConfusionMetrics(4, group_by="sample"), preds, target).result().by("sample")
    assert ours.score("dice", ignore_empty=True) == pytest.approx(theirs.aggregate().item())
    np.testing.assert_allclose(ours.score("dice", None, ignore_empty=True), theirs.aggregate("mean_batch"), atol=1e-6)
    assert ours.score("dice") < ours.score("dice", ignore_empty=True)


def test_empty_cases():
    metric = BinaryConfusionMetrics(group_by="sample")
    metric.update([[0, 0], [1, 0], [1, 1]], [[0, 0], [0, 0], [1, 0]], ids=["empty", "false alarm", "half"])
    images = metric.result().by("sample")
    assert np.isnan(images["empty"].score("dice"))
    assert (images.score("dice"), images.score("dice", ignore_empty=True)) == (1 / 3, 2 / 3)
    assert images.worst(5, "dice") == [("false alarm", 0, 2), ("half", 2 / 3, 2)]


def test_each_fold_of_hpc_cv():
    data = shared("hpc_cv.npz")
    folds = evaluate(
        preds=data["probs"],
        target=data["target"],
        groups={"fold": data["fold"]},
        ids=range(3467),
        from_logits=False,
        curves=True,
    ).by("fold")
    assert len(folds) == 10
    for key, fold in folds.items():
        target, pred, probs = (data[name][data["fold"] == key] for name in ("target", "pred", "probs"))
        assert fold.counts.tolist() == expected(target, pred, 4)
        assert fold.score("auroc") == pytest.approx(metrics.roc_auc_score(np.eye(4)[target], probs))


def test_groups_print_and_plot_worst_first_with_size_and_interval():
    result = evaluate(preds=[0] * 22, target=[1, 0] + [0] * 16 + [1] * 4, groups={"site": ["=tiny"] * 2 + ["big"] * 20})
    rows = [line.split() for line in str(result.by("site")).splitlines()[3:5]]
    assert rows == [
        ["=tiny", "2", "0.5000", "0.0945", "to", "0.9055"],
        ["big", "20", "0.8000", "0.5840", "to", "0.9193"],
    ]
    pytest.importorskip("pandas")
    assert result.by("site").to_pandas(escape_formulas=True)["accuracy"].to_dict() == {"'=tiny": 0.5, "big": 0.8}
    pyplot = pytest.importorskip("matplotlib.pyplot")
    assert [label.get_text() for label in result.by("site").plot()[1].get_yticklabels()] == ["=tiny (2)", "big (20)"]
    pyplot.close("all")
    with pytest.raises(ValueError, match="keep_samples=True"):
        result.by("site").score("auroc")


def test_intervals_resample_whole_groups():
    random = np.random.default_rng(0)
    right = random.random((60, 200)) < random.beta(5, 2, (60, 1))
    result = evaluate(preds=right, target=np.ones_like(right), task="binary", group_by="sample")
    theirs = stats.t.interval(0.95, 59, right.mean(), stats.sem(right.mean(1)))
    assert result.by("sample").interval("accuracy") == pytest.approx(theirs, abs=0.005)
    assert result.interval("accuracy", cluster="sample") == pytest.approx(theirs, abs=0.005)
    assert result.interval("accuracy") == pytest.approx(theirs, abs=0.005)


def test_memory_follows_the_cells_seen():
    metric, labels = ConfusionMetrics(1000, group_by="sample"), torch.arange(1_000_000) % 1000
    metric.update(labels, labels)
    assert len(metric.result().by("sample")) == 1_000_000
    assert sum(tensor.nbytes for tensor in metric.metric_state.values()) < 30e6


@pytest.mark.parametrize(
    ("module", "limit", "settings"),
    [(per_group, "MAX_GROUPS", {"group_by": "sample"}), (samples, "MAX_SAMPLES", {"keep_samples": True})],
)
def test_past_the_limit_a_batch_is_refused_before_it_is_counted(module, limit, settings, monkeypatch):
    monkeypatch.setattr(module, limit, 3)
    metric = ConfusionMetrics(2, **settings)
    metric.update([0, 1], [0, 1], ids=[0, 1])
    with pytest.raises(ValueError, match="limit of 3"):
        metric.update([0, 1], [0, 1], ids=[2, 3])
    assert metric.result().total == 2


def test_kept_samples_hold_every_row_and_every_mistake():
    pytest.importorskip("pandas")
    scores, target = noisy_scores(200, 4)
    result = evaluate(preds=scores, target=target, ids=range(200), class_names=list("abcd"))
    rows, names = result.to_pandas("samples"), np.array(list("abcd"))
    assert rows[["id", "actual", "predicted"]].to_numpy().T.tolist() == [
        list(range(200)),
        list(names[target]),
        list(names[scores.argmax(1)]),
    ]
    margins = scores.max(1) - scores[range(200), target]
    np.testing.assert_allclose(rows.margin, margins)
    assert result.to_pandas("mistakes").id.tolist() == np.argsort(-margins)[: np.count_nonzero(margins)].tolist()
    assert all(len(result.mistakes(*each[:2])) == each.count for each in result.top_confusions())


def test_hard_labels_multilabel_rows_and_repeated_ids():
    result = evaluate(preds=["a", "b", "b"], target=["a", "a", "a"], ids=["x", "y", "y"], class_names=["a", "b"])
    assert [each[:3] for each in result.mistakes()] == [("y", "a", "b")] * 2
    assert "Repeated ids: 1, such as 'y'" in str(result)
    labels = evaluate(
        preds=[[1, 1], [0, 0]], target=[[1, 0], [1, 0]], task="multilabel", ids=[7, 8], class_names=["a", "b"]
    )
    assert [each[:3] for each in labels.mistakes()] == [(7, "not b", "b"), (8, "a", "not a")]


def test_kept_rows_give_multilabel_averages_an_interval():
    scores, target = noisy_scores(400, 3)
    preds, target = (scores > 0.5) * 1, np.eye(3, dtype=int)[target]
    draws = np.random.default_rng(0).integers(400, size=(2000, 400))
    f1 = (2 * (preds * target)[draws].sum(1) / (preds + target)[draws].sum(1)).mean(1)
    ours = evaluate(preds=preds, target=target, task="multilabel", ids=range(400)).interval("f1")
    assert ours == pytest.approx(tuple(np.quantile(f1, [0.025, 0.975])), abs=0.005)


def test_a_million_kept_rows_take_under_50_mb_beyond_their_ids():
    metric = fed(ConfusionMetrics(4, keep_samples=True), *noisy_scores(10**6, 4), 20, ids=np.arange(10**6))
    assert sum(tensor.nbytes for tensor in metric.metric_state.values()) < 58e6
