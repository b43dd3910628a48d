import sys
from collections import Counter

import numpy as np
import pytest
import torch
from sklearn import metrics

from tests.processes import run
from tests.support import noisy_labels
from torch_confmat import ConfusionMetrics


def cells(result):
    counts = result.counts
    return dict(zip(map(tuple, counts.indices().T.tolist()), counts.values().tolist(), strict=True))


def test_the_store_turns_sparse_above_4096_classes():
    assert [ConfusionMetrics(classes).result().counts.is_sparse for classes in (4096, 4097)] == [False, True]


@pytest.mark.parametrize("weighted", [False, True])
def test_counts_are_exact_across_compactions(make, weighted):
    pred, target = noisy_labels(150_000, 1_000_000)
    weight = np.arange(len(pred)) % 3 / 2 if weighted else np.ones(len(pred))
    metric = make(1_000_000, weighted=weighted)
    for part in np.split(np.arange(len(pred)), [1, 500, 140_000]):
        metric.update(pred[part], target[part], weight=weight[part] if weighted else None)
    wanted = Counter()
    for cell, amount in zip(zip(target.tolist(), pred.tolist(), strict=True), weight.tolist(), strict=True):
        wanted[cell] += amount
    assert cells(metric.result()) == +wanted


def test_scores_of_a_million_classes_agree_with_scikit_learn():
    pred, target = noisy_labels(3000, 300)
    metric = ConfusionMetrics(1_000_000)
    scores = metric(3333 * pred, 3333 * target)
    assert scores["f1"].item() == pytest.approx(metrics.f1_score(target, pred, average="macro"))
    result = metric.result()
    assert result.score("mcc") == pytest.approx(metrics.matthews_corrcoef(target, pred))
    for name in ("linear", "quadratic"):
        wanted = metrics.cohen_kappa_score(target, pred, labels=range(300), weights=name)
        assert result.score(f"kappa_{name}") == pytest.approx(wanted)


def test_the_sparse_state_checkpoints_merges_and_refuses_a_bad_batch():
    metric, restored = ConfusionMetrics(50_000), ConfusionMetrics(50_000)
    metric.persistent(True)
    metric.update([49_999, 7, 7], [49_999, 8, 8])
    with pytest.raises(ValueError, match="1-based"):
        metric.update([1, 1], [1, 50_000])
    restored.load_state_dict(metric.state_dict())
    restored.merge_state(metric.clone())
    assert cells(restored.result()) == {(8, 7): 4, (49_999, 49_999): 2}


def test_memory_does_not_grow_with_the_samples():
    metric, labels = ConfusionMetrics(50_000), torch.arange(50_000)

    def held():
        arrays = [value for value in vars(metric._counter.peek().state.store).values() if hasattr(value, "nbytes")]
        return sum(array.nbytes for array in arrays)

    for _ in range(3):
        metric.update(labels, labels)
    early = held()
    for _ in range(60):
        metric.update(labels, labels)
    assert 0 < held() == early
    assert metric.result().total == 63 * 50_000


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.slow
def test_under_a_memory_cap_everything_works_or_is_refused_with_its_size(tmp_path):
    pytest.importorskip("pandas")
    pytest.importorskip("matplotlib")
    code = """
import re, resource, sys, pandas, pytest, torch, matplotlib.pyplot
from torch_confmat import ConfusionMatrix, ConfusionMetrics
torch.set_num_threads(1)
metric = ConfusionMetrics(1_000_000)
metric.update([5, 999_999, 3], [5, 999_999, 4])
used = int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_AS, (used + 10**9,) * 2)
with pytest.raises((MemoryError, RuntimeError)):
    torch.zeros(20_000, 20_000, dtype=torch.int64)
result = metric.result()
for name in ("f1", "specificity", "mcc", "kappa_linear", "kappa_quadratic"):
    result.score(name)
result.plot()[0].savefig(sys.argv[1] + "/figure.png")
result.to_html(sys.argv[1] + "/page.html")
assert ConfusionMatrix.load(result.save(sys.argv[1] + "/saved.json")) == ConfusionMatrix(result.counts)
assert result.normalized("true").is_sparse and "Top confusions" in str(result + result)
assert len(result.to_pandas("confusions")) == 1
with pytest.raises(ValueError, match="8,000.0 GB"):
    result.to_pandas()
with pytest.raises(ValueError, match="limit of 10,000,000.*80.0 GB"):
    ConfusionMetrics(10**9)
with pytest.raises(ValueError, match="1,000,000 keys"):
    ConfusionMetrics(10**6, average=None)
with pytest.raises(ValueError, match="resample 3 cells of 1,000,000 classes"):
    result.interval("precision")
print("all within the cap")
"""
    assert "all within the cap" in run("-c", code, tmp_path)
