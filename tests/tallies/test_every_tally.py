"""The rules that every tally keeps, with all of them on at once."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import fed, seeded
from tests.tallies.tasks import COLUMNS, SCORES, TARGET, TASKS, counted
from torch_confmat import ConfusionMatrix, ConfusionMetrics

each_task = pytest.mark.parametrize("task", TASKS)


@each_task
@settings(seeded, max_examples=10)
@given(order=st.permutations(range(60)), batches=st.integers(1, 9), cut=st.integers(0, 60))
def test_no_split_order_or_way_of_adding_changes_the_result(task, order, batches, cut):
    order, whole = np.array(order), counted(task).result()
    first, second = counted(task, order[:cut], batches), counted(task, order[cut:], batches)
    assert first.result() + second.result() == whole
    first.persistent(True)
    restored = TASKS[task][0]()
    restored.load_state_dict(first.state_dict())
    for resumed in (restored, pickle.loads(pickle.dumps(first)), first.clone()):
        assert counted(task, order[cut:], batches, resumed).result() == whole
    first.merge_state(second)
    assert first.result() == whole
    assert counted(task, order[1:]).result() != whole


@each_task
def test_masked_and_ignored_rows_are_in_no_part(task):
    build, preds, target = TASKS[task]
    kept = np.arange(60) % 3 > 0
    spoiled = np.where(kept, preds.T, np.nan).T.astype(np.float32)
    assert fed(build(), spoiled, target, mask=kept, **COLUMNS).result() == counted(task, kept).result()
    assert fed(build(), spoiled, np.where(kept, target.T, -100).T, **COLUMNS).result() == counted(task, kept).result()


@each_task
def test_a_whole_weight_counts_as_that_many_copies(task):
    build, preds, target = TASKS[task]
    weight = np.arange(60) % 3
    weighted, copied = (
        fed(build(weighted=True), preds, target, weight=weight, **COLUMNS),
        counted(task, np.repeat(range(60), weight)),
    )
    for name in ("auroc", "average_precision", "ece", "f1_mean_site", *([weighted.scores] if task != "binary" else [])):
        assert weighted.result().score(name) == pytest.approx(copied.result().score(name)), name


@each_task
def test_a_refused_batch_changes_no_part(task):
    metric, (_, preds, target) = counted(task), TASKS[task]
    for bad in ({"target": target + 9}, {"ids": None}, {"groups": None}, {"groups": [1]}, {"preds": target}):
        with pytest.raises((ValueError, TypeError)):
            metric.update(**{"preds": preds, "target": target} | COLUMNS | bad)
    assert metric.result() == counted(task).result()


@each_task
def test_save_reset_and_forward(task, tmp_path):
    metric, (_, preds, target) = counted(task), TASKS[task]
    result = metric.result()
    loaded = ConfusionMatrix.load(result.save(tmp_path / "result.json"))
    assert (loaded, loaded.score("auroc_mean_site"), loaded.mistakes()) == (
        result,
        result.score("auroc_mean_site"),
        result.mistakes(),
    )
    metric.reset()
    assert metric(preds, target, **COLUMNS) == counted(task).compute()
    assert metric.result() == result


def test_a_part_that_one_side_lacks_is_not_passed_off_as_whole():
    plain = fed(ConfusionMetrics(4, ignore_index=-100), SCORES, TARGET)
    with pytest.raises(ValueError, match="holds no curves"):
        (plain.result() + counted("multiclass").result()).score("auroc")
    with pytest.raises(ValueError, match="differs in its"):
        counted("multiclass").merge_state(plain)
