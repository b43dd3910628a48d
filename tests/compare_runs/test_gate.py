"""The gate fails closed. benchmarks/runs.py measures its false alarms and its power."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats
from sklearn.model_selection import RepeatedKFold

from tests.support import seeded
from torch_confmat import compare_runs, evaluate

pytestmark = pytest.mark.filterwarnings("error")
TARGET = np.arange(600) % 3


def run(right, target=TARGET, **more):
    return evaluate(preds=np.where(right, target, (target + 1) % 3), target=target, num_classes=3, **more)


def at(accuracy, seed=0, **more):
    return run(np.random.default_rng(seed).permutation(600) < round(600 * accuracy), **more)


def found(old, new, tolerance=0.0, **options):
    runs = compare_runs({"old": old, "new": new}, "accuracy", **options)
    return {(each.where, each.key) for each in runs.worse("new", tolerance=tolerance)}


@hypothesis.settings(seeded, max_examples=150)
@hypothesis.given(
    st.integers(0, 9999),
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from(["plain", "ids", "weights", "weights and ids", "pixels", "folds"]),
    st.sampled_from([0.0, 0.02]),
)
def test_making_a_new_run_worse_never_removes_a_finding(seed, old_runs, new_runs, kind, tolerance):
    random = np.random.default_rng(seed)
    more = {"ids": range(600)} if "ids" in kind else {}
    more |= {"weight": random.uniform(0.5, 1.5, 600)} if "weights" in kind else {}
    more |= {"group_by": "sample"} if kind == "pixels" else {"groups": {"site": np.arange(600) // 150}}
    shape = (30, 20) if kind == "pixels" else (600,)
    old_runs, new_runs = (1, 1) if kind == "folds" else (max(old_runs, 2 * (kind == "weights")), new_runs)

    def model(rights):
        runs = [run(right.reshape(shape), TARGET.reshape(shape), **more) for right in rights]
        return runs[0].by("site") if kind == "folds" else runs

    old = model(random.random((old_runs, 600)) < 0.9)
    rights, before = random.random((new_runs, 600)) < random.uniform(0.6, 0.92, 3)[TARGET], set()
    for _ in range(4):
        now = found(old, model(rights), tolerance, over="folds" if kind == "folds" else "seeds")
        assert before <= now
        start, before = random.integers(600), now
        rights[random.integers(new_runs), start : start + random.integers(400)] = False


def test_a_collapsed_seed_hides_nothing():
    old = [at(0.9, seed) for seed in range(3)]
    steady = found(old, [at(0.8, seed) for seed in range(3, 6)])
    assert len(steady) == 4
    assert found(old, [at(0.8, 3), at(0.8, 4), at(0.33, 5)]) == steady


@pytest.mark.parametrize("old", [(0.941, 0.963, 0.963), (0.99, 0.92), (0.956,)])
def test_a_large_overall_fall_is_always_listed(old):
    assert ("overall", None) in found([at(each, seed) for seed, each in enumerate(old)], at(0.891, 9), 0.01)


@pytest.mark.parametrize("weight", [1, 100, 0.001])
def test_equal_weights_change_nothing(weight):
    def findings(**more):
        return found(*([at(each, seed, **more) for seed in range(5)] for each in (0.9, 0.5)))

    assert findings(weight=np.full(600, float(weight))) == findings() != set()


def test_an_equal_model_with_weights_is_seldom_flagged():
    random = np.random.default_rng(0)
    weight = random.uniform(0.5, 1.5, 600)
    runs = [run(random.random(600) < 0.9, weight=weight) for _ in range(6 * 100)]
    assert sum(bool(found(runs[at : at + 5], runs[at + 5])) for at in range(0, 600, 6)) <= 5


def test_a_class_that_one_fold_lacks_is_checked():
    target = np.r_[np.zeros(100, int), 1 + np.arange(4900) % 2]
    fold = np.r_[np.arange(100) % 4, np.arange(4900) % 5]
    old, new = (run(right, target, groups={"fold": fold}).by("fold") for right in (target >= 0, target > 0))
    assert ("class", "0") in found(old, new, over="folds")


def test_a_check_that_cannot_be_made_is_refused():
    sites = {"groups": {"site": np.arange(600) % 2}}
    with pytest.raises(ValueError, match="group_by='site'"):
        found([at(0.9, seed, **sites) for seed in range(2)], at(0.9, 2))
    with pytest.raises(ValueError, match="keep_samples=True"):
        found(*(at(0.9, seed, weight=np.linspace(0.5, 1, 600)) for seed in range(2)))


def test_repeated_folds_in_one_grouping_take_their_share_from_the_ids():
    tests = [test for _, test in RepeatedKFold(n_splits=5, n_repeats=10, random_state=0).split(TARGET)]
    ids, fold, random = np.concatenate(tests), np.repeat(range(50), 120), np.random.default_rng(0)
    rights = [random.random(6000) < accuracy for accuracy in (0.8, 0.83)]
    old, new = (run(right, TARGET[ids], ids=ids, groups={"fold": fold}).by("fold") for right in rights)
    gains = (1.0 * rights[1] - rights[0]).reshape(50, 120).mean(1)
    t = gains.mean() / np.sqrt(gains.var(ddof=1) * (1 / 50 + 1 / 4))
    runs = compare_runs({"old": old, "new": new}, "accuracy", over="folds")
    assert runs.difference("new", "accuracy").p_value == pytest.approx(2 * stats.t.sf(abs(t), 49))
    assert "test 20.0% of the rows" in str(runs)


def test_a_run_that_lost_invalid_rows_is_named_as_that():
    scores = np.eye(3)[TARGET]
    scores[:5] = np.nan
    with pytest.warns(UserWarning, match="left out"):
        broken = evaluate(preds=scores, target=TARGET, on_invalid="warn")
    with pytest.raises(ValueError, match=r"Invalid rows were left out of run 1 of 'new' \(NaN score at 5"):
        found(at(0.9), broken)


def test_markdown_needs_no_backslash_before_a_sign():
    text = compare_runs(
        {"old": [at(0.5, s) for s in range(3)], "a<b": [at(0.9, s) for s in range(3)]}, "accuracy"
    ).to_markdown()
    assert ("&lt;0.001" in text, "a&lt;b" in text, "\\" in text) == (True, True, False)


def test_a_light_class_is_checked_beside_heavy_ones_without_ids():
    random, target = np.random.default_rng(0), np.arange(2000) % 10
    weight = random.uniform(0.5, 1.5, 2000) * (1 + target) ** 3

    def model(right):
        preds = np.where(random.random(2000) < right, target, random.integers(10, size=2000))
        return evaluate(preds=preds, target=target, weight=weight)

    assert ("class", "0") in found([model(0.9) for _ in range(4)], model(np.where(target, 0.9, 0.4)))
