"""A result claims no more than its data holds."""

import json
import math
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from tests.migrations.stored import STORED
from tests.support import noisy_scores, seeded
from torch_confmat import ConfusionMatrix, ConfusionMetrics, evaluate
from torch_confmat._tallies import per_group, samples
from torch_confmat._uncertainty import student


def binary(scores, target, **more):
    settings = {"task": "binary", "from_logits": False, "curves": True, "ids": range(len(target))}
    return evaluate(preds=np.array(scores, float), target=target, **settings | more)


@pytest.mark.parametrize("df", [1, 1.5, 2, 4.3, 30, 5000])
def test_students_t_is_scipys(df):
    for t in (0, 0.3, 2, 6):
        assert student.p_value(t, df) == pytest.approx(2 * stats.t.sf(t, df), rel=1e-5)
    assert student.critical(0.95, df) == pytest.approx(stats.t.ppf(0.975, df), rel=1e-5)


def test_a_threshold_that_no_probability_can_hold_is_refused():
    with pytest.raises(ValueError, match="Count the scores minus 45"):
        binary([40, 41, 42, 45, 46, 47], [0, 0, 0, 1, 1, 1], from_logits=True).best_threshold()


def test_the_ends_of_the_range():
    for scores in ([0.6, 0.7, 0.8, 0.9], [0.6, 0.7, 0.8, 1]):
        result = binary(scores, [0] * 4)
        assert result.at_threshold(result.best_threshold("accuracy")).score("accuracy") == 1


def test_no_certainty_from_nothing():
    negatives = np.linspace(0, 1, 200).tolist()
    pairs = [[binary([*negatives, score], [0] * 200 + [1]) for score in (0.8, 0.7)]]
    pairs += [[binary(scores, [0, 0, 1, 1]) for scores in ([0.1, 0.2, 0.8, 0.9], [0.5] * 4)]]
    for new, old in pairs:
        for score in ("auroc", "average_precision"):
            test = new.paired_test(old, score)
            assert test.p_value > 0.05
            assert test.low <= 0 <= test.high


@st.composite
def tiny(draw):
    rows = draw(st.integers(2, 12))

    def column(*values):
        return draw(st.lists(st.sampled_from(values), min_size=rows, max_size=rows) | st.just([values[-1]] * rows))

    target, sites = [0, 1, *column(0, 1)[2:]], ["a", "b", *column("a", "b", "c")[2:]]
    weight = draw(st.sampled_from([None, 1 + np.arange(rows) % 2]))
    return [binary(column(0.1, 0.4, 0.6, 0.9), target, groups={"site": sites}, weight=weight) for _ in range(2)]


@pytest.mark.parametrize("cluster", [None, "site"])
@pytest.mark.parametrize("score", ["accuracy", "f1", "mcc", "auroc", "average_precision", "ece"])
@hypothesis.settings(seeded, max_examples=12)
@hypothesis.given(tiny(), st.sampled_from([0.8, 0.95]))
def test_on_tiny_data_an_interval_is_wide_and_agrees_with_its_p_value(score, cluster, pair, level):
    hypothesis.assume(score not in ("auroc", "average_precision") or cluster or pair[0].counts.dtype == torch.int64)
    test = pair[0].paired_test(pair[1], score, cluster=cluster, level=level)
    units = len(pair[0].by("site")) if cluster else len(pair[0].to_pandas("samples"))
    assert test.p_value >= 2.0 ** (1 - units)  # what a coin would do
    assert (test.p_value <= 1 - level) == (not test.low <= 0 <= test.high)
    assert test.low <= test.difference <= test.high > test.low
    low, high = pair[0].interval(score, level=level, cluster=cluster)
    assert low <= pair[0].score(score) <= high > low + 0.01


def test_a_small_ece_of_few_rows_is_uncertain():
    wilsons_lowest_share = 0.6226  # of 10 in 11
    low, high = binary([0.9] * 11, [0] + [1] * 10).interval("ece")
    assert low == 0 and high > (0.9 - wilsons_lowest_share) / 2


def test_three_clusters_prove_nothing():
    target, sites = [0, 1] * 3, {"site": list("aabbcc")}
    new, old = (evaluate(preds=preds, target=target, groups=sites) for preds in (target, target[::-1]))
    test = new.paired_test(old, cluster="site")
    assert (test.p_value, test.low < 0, test.high) == (pytest.approx(0.25, abs=0.04), True, 1)


def test_few_positives_are_covered():
    random, target, held = np.random.default_rng(0), np.arange(300) < 10, []
    for _ in range(200):
        low, high = binary(random.normal(1.5 * target), target, from_logits=True, ids=None).interval("auroc")
        held.append(low <= stats.norm.cdf(1.5 / math.sqrt(2)) <= high)
    assert np.mean(held) >= 0.93
    # Five of five right still allow a recall of 0.57, by Wilson's interval.
    assert ConfusionMatrix([[900, 100], [0, 5]]).interval("recall")[0] < (0.9 + 0.57) / 2


def test_classes_are_aligned_in_their_order():
    target = [1, 2, 4, 5] * 5
    preds = [*target[:16], 2, 1, 5, 4], [*target[:16], 3, 3, 3, 3]
    new, old = (evaluate(preds=each, target=target, ids=range(20)) for each in preds)
    kappas = [metrics.cohen_kappa_score(target, each, labels=range(1, 6), weights="quadratic") for each in preds]
    assert new.paired_test(old, "kappa_quadratic").difference == pytest.approx(kappas[0] - kappas[1])
    assert old.paired_test(new, "kappa_quadratic").difference == pytest.approx(kappas[1] - kappas[0])
    assert "fixed=<0 ids>" in repr(new.paired_test(old))


@pytest.mark.parametrize("cluster", [None, "site"])
def test_unlike_weights_are_refused(cluster):
    given = {"preds": [0, 1, 1, 1], "target": [0, 1, 0, 0], "ids": range(4), "groups": {"site": list("aabb")}}
    with pytest.raises(ValueError, match=r"different .*weights"):
        evaluate(**given).paired_test(evaluate(**given, weight=[3, 3, 1, 1]), cluster=cluster)


def test_a_group_with_no_positive_lacks_only_the_ratios_that_are_0_over_0():
    scores, sites = np.array([0.1, 0.1, 0.9, 0.1]), {"site": list("aabb")}
    one = binary(scores, [0] * 4, groups=sites).by("site")
    many = binary(scores[:, None], [[0]] * 4, groups=sites, task="multilabel").by("site")
    for each in (one, many):
        assert [each.score(name) for name in ("specificity", "fpr", "dice")] == [0.75, 0.25, 0]
        assert each.score("ece") == pytest.approx((0.1 + 0.5) / 2)
        assert math.isnan(each.score("recall"))


def test_ids_that_repeat_across_ranks_are_refused():
    first, second = (ConfusionMetrics(2, group_by="sample", scores="accuracy_mean_sample") for _ in range(2))
    first.update([1, 1], [0, 0], ids=[0, 1])
    second.update([0], [0], ids=[0])
    first.merge_state(second)
    with pytest.raises(ValueError, match="an id of its own, but 1 repeat"):
        first.compute()


def test_sorted_keys_open_and_edited_counts_do_not(tmp_path):
    scores, target = noisy_scores(30, 3)
    new = evaluate(preds=scores, target=target, from_logits=True, curves=True, ids=range(30)).save(tmp_path / "new")
    released = [Path(STORED.extract(name, tmp_path)) for name in STORED.namelist() if name.endswith(".result.json")]
    assert len(released) == 6
    for path in [new, *released]:
        document, copy = json.loads(path.read_text()), tmp_path / "copy.json"
        copy.write_text(json.dumps(document, sort_keys=True, indent=1))
        assert ConfusionMatrix.load(copy) == ConfusionMatrix.load(path)
        if {"samples", "groups", "ranks"} & document["parts"].keys():
            document["counts"][0] += 1
            copy.write_text(json.dumps(document))
            with pytest.raises(ValueError, match="damaged"):
                ConfusionMatrix.load(copy)


def test_kept_mistakes_are_kept_or_their_loss_is_noted():
    def wrong(keep, rows):
        metric = ConfusionMetrics(3, keep_mistakes=keep)
        metric.update(torch.eye(3)[[1] * rows], [0] * rows, ids=range(rows) if keep else None)
        return metric

    metric = ConfusionMetrics(3, keep_mistakes=100)
    for other in (wrong(1, 0), wrong(2, 1), wrong(100, 5)):
        metric.merge_state(other)
    assert (len(metric.result().mistakes()), metric.result().notes) == (6, [])
    metric.merge_state(wrong(2, 3))
    assert "keep_mistakes=2" in metric.result().notes[0]
    metric.merge_state(wrong(0, 1))
    with pytest.raises(ValueError, match="a metric that kept none"):
        metric.result().mistakes()
    assert "made 2 of the kept mistakes right" in str(wrong(2, 3).result().merge_classes({"both": [0, 1]}))


def test_what_weighs_nothing_is_no_mistake():
    given = {"preds": [[1, 1]], "target": [[1, 0]], "weight": [[2.0, 0.0]], "task": "multilabel", "ids": [7]}
    result = evaluate(**given, scores="exact_match")
    assert (result.score("exact_match"), result.mistakes()) == (1, [])
    for keeping in ({"keep_samples": True}, {"keep_samples": False, "keep_mistakes": 1}):
        result = evaluate(preds=[[0.0, 9], [0, 1]], target=[0, 0], weight=[0, 1], ids=["a", "b"], **keeping)
        assert [mistake.id for mistake in result.mistakes()] == ["b"]


def test_notes_stay_and_errors_name_the_true_cause():
    twice = binary([0.1, 0.9], [0, 1], ids=None, groups={"site": ["a", "b"]}).at_threshold(0.3).at_threshold(0.4)
    assert twice.notes[-1] == "Left out, since they were counted at another threshold: groups."
    scores, target = noisy_scores(30, 3)
    merged = evaluate(preds=scores, target=target, from_logits=True, curves=True).merge_classes({"both": [0, 1]})
    with pytest.raises(ValueError, match=r"no curves\. Left out, since classes were merged"):
        merged.score("auroc")


def test_limits_hold_after_a_clone_and_known_keys_are_not_merged_again(monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLES", 1000)
    monkeypatch.setattr(per_group, "MAX_GROUPS", 1000)
    labels = torch.zeros(990, dtype=torch.int64)
    metric = ConfusionMetrics(2, keep_samples=True)
    metric.update(labels, labels, ids=range(990))
    with pytest.raises(ValueError, match="1,010 kept samples"):
        metric.clone().update(labels[:20], labels[:20], ids=range(20))

    metric, merge, sizes = ConfusionMetrics(2, group_by="site"), per_group.Grouping.merge, []
    metric.update(labels, labels, groups=range(990))
    monkeypatch.setattr(per_group.Grouping, "merge", lambda a, *rest: sizes.append(len(a.keys)) or merge(a, *rest))
    for _ in range(6):
        metric.update(labels[:20], labels[:20], groups=range(20))
    assert max(sizes) == 20
