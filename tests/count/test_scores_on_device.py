"""What `forward`, `compute` and `result` wait for and copy, on a device whose values lie in a shadow."""

import math

import numpy as np
import pytest
import torch.distributed as dist
from scipy import special
from sklearn import metrics

from tests.count.shadowed import Shadowed
from tests.processes import on_ranks
from tests.support import expected, noisy_labels, noisy_scores
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, EntityConfusionMetrics, MultilabelConfusionMetrics

OF_SKLEARN = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
    "iou": metrics.jaccard_score,
}
RATIOS = ["specificity", "npv", "fpr", "fnr", "fbeta", "selection_rate", "positive_likelihood_ratio"]


def forward_without_waiting(metric, *batch, **more):
    with Shadowed() as device:
        metric.to("meta")
        for _ in range(2):
            scores = metric(*batch, **more)
        assert device.waits == 0
        assert all(each.is_meta for each in scores.values())
        return {key: each.item() for key, each in scores.items()}


@pytest.mark.parametrize("classes", [7, 300, 5000])
@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
@pytest.mark.parametrize("weighted", [False, True])
def test_forward_scores_a_batch_on_the_device(classes, average, weighted):
    preds, target = noisy_labels(60, 6)
    preds[preds == 2], target[:3], weight = 4, -100, np.arange(60) % 3 + 0.5 if weighted else None
    settings = {"ignore_index": -100, "exclude_from_average": [1], "weighted": weighted, "average": average}
    metric = ConfusionMetrics(classes, scores=["accuracy", *OF_SKLEARN], **settings)
    pairs, options = (target[3:], preds[3:]), {"sample_weight": weight[3:] if weighted else None}
    wanted = {"accuracy": metrics.accuracy_score(*pairs, **options)}
    options |= {"labels": [0, 2, 3, 4, 5], "average": average, "zero_division": 0}
    wanted |= {name: score(*pairs, **options) for name, score in OF_SKLEARN.items()}
    assert forward_without_waiting(metric, preds, target, weight=weight) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
@pytest.mark.parametrize("zero_division", [0.0, 1.0, math.nan])
@pytest.mark.parametrize("task", ["multiclass", "binary", "multilabel", "entities", "nothing counted"])
def test_every_ratio_of_every_task_is_the_cpus(task, zero_division, average):
    """Other tests hold the CPU's to scikit-learn."""
    (preds, target), more = noisy_labels(24, 3), {"mask": np.zeros(24, bool)} if task == "nothing counted" else {}
    preds[preds == 2] = 3
    settings = {"scores": ["accuracy", *OF_SKLEARN, *RATIOS], "average": average, "zero_division": zero_division}
    if task == "binary":
        metric, preds, target = BinaryConfusionMetrics(**settings), preds == 9, target == 1
    elif task == "multilabel":
        metric, preds, target = (
            MultilabelConfusionMetrics(5, **settings),
            np.eye(5, dtype=int)[preds],
            np.eye(5)[target],
        )
    elif task == "entities":
        metric = EntityConfusionMetrics(["O", "B-A", "I-A", "B-B", "B-C"], **settings | {"scores": [*OF_SKLEARN]})
        preds, target = preds.reshape(4, 6), target.reshape(4, 6)
    else:
        metric = ConfusionMetrics(5, ignore_index=0, **settings)
    wanted = {key: each.item() for key, each in metric.clone()(preds, target, **more).items()}
    assert forward_without_waiting(metric, preds, target, **more) == pytest.approx(wanted, rel=1e-5, nan_ok=True)


def test_forward_leaves_faults_for_compute_and_feeds_the_tallies():
    with Shadowed() as device:
        metric = ConfusionMetrics(3, keep_mistakes=5).to("meta")
        scores = metric([[0, 1.0, 0], [math.nan, 0, 0], [2, 0, 0]], [1, 0, 2], ids=[4, 5, 6])
        assert (device.waits, scores["accuracy"].item()) == (0, 0.5)
        with pytest.raises(ValueError, match="NaN score at 1 position"):
            metric.compute()
        metric.on_invalid = "warn"
        with pytest.warns(UserWarning, match="left out"):
            assert [each.id for each in metric.result().mistakes()] == [6]


def test_compute_copies_class_sums_and_result_the_occupied_cells():
    preds, target = noisy_labels(500, 1000)
    with Shadowed() as device:
        metric = ConfusionMetrics(1000, scores=["f1", "mcc"]).to("meta")
        metric.update(preds, target)
        scores = metric.compute()
        assert (device.waits, device.copied) == (1, 8 * (7 + 3 * 1000))
        device.copied = 0
        assert metric.result().counts.tolist() == expected(target, preds, 1000)
        assert device.copied <= 16 * 500
        assert scores["f1"].item() == pytest.approx(metrics.f1_score(target, preds, average="macro"))
        assert scores["mcc"].item() == pytest.approx(metrics.matthews_corrcoef(target, preds))


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
@pytest.mark.parametrize("task", ["multiclass", "binary", "multilabel"])
@pytest.mark.parametrize("weighted", [False, True])
def test_areas_are_sorted_on_the_device(task, average, weighted):
    scores, target = noisy_scores(400, 4)
    scores, truth, mask = np.tile(scores[:200].round(1), (2, 1)), np.eye(4, dtype=int)[target], np.arange(400) % 9 > 0
    weight = np.arange(400) % 4 / 2 if weighted else None
    settings = {"from_logits": True, "scores": ["auroc", "average_precision", "f1"], "average": average}
    kind = {"multiclass": ConfusionMetrics, "binary": BinaryConfusionMetrics}.get(task, MultilabelConfusionMetrics)
    metric = kind(*[4] * (task != "binary"), weighted=weighted, **settings)
    ranked = special.softmax(scores.astype(float), 1) if task == "multiclass" else scores
    batch = {"multiclass": (scores, target), "binary": (scores[:, 0], truth[:, 0])}.get(task, (scores, truth))
    if task == "binary":
        ranked, truth = np.stack([-scores[:, 0], scores[:, 0]], 1), np.stack([1 - truth[:, 0], truth[:, 0]], 1)
        ranked, truth = (ranked, truth) if average is None else (ranked[:, 1], truth[:, 1])
    wanted = {}
    for name, score in {"auroc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}.items():
        found = score(truth[mask], ranked[mask], average=average, sample_weight=weight[mask] if weighted else None)
        wanted |= {name: found} if average else {f"{name}/{index}": each for index, each in enumerate(found)}

    batch[0][~mask] = math.nan
    with Shadowed() as device:
        metric.to("meta")
        for rows in np.array_split(np.arange(400), 3):
            metric.update(*(each[rows] for each in batch), mask=mask[rows], weight=weight[rows] if weighted else None)
        for folded in (False, True):
            found = metric.compute()
            assert folded or device.copied < 400
            assert {key: found[key].item() for key in wanted} == pytest.approx(wanted, rel=1e-6)
            metric.result()


def main(folder):
    dist.init_process_group("gloo")
    preds, target = (each[dist.get_rank() :: 2] for each in noisy_labels(400, 300))
    metric, reduced, all_reduce = ConfusionMetrics(300, scores="f1"), [], dist.all_reduce
    metric.update(preds, target)
    dist.all_reduce = lambda tensor, **options: reduced.append(len(tensor)) or all_reduce(tensor, **options)
    alike = metric.compute().item()
    return alike, metric.compute().item() if dist.get_rank() else metric.result().score("f1"), reduced


@pytest.mark.slow
def test_ranks_reduce_only_class_sums_unless_one_asks_for_the_result(tmp_path):
    preds, target = noisy_labels(400, 300)
    f1 = pytest.approx(metrics.f1_score(target, preds, average="macro"))
    assert on_ranks(2, __name__, tmp_path) == [(f1, f1, [7 + 3 * 300, 8 + 300 * 300])] * 2
