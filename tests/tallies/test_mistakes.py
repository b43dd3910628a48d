import math
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import shared
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics


def test_the_most_confident_mistakes_of_a_real_model(make):
    data = shared("cifar10.npz")
    probs, target, names = data["probs"].astype(np.float32), data["target"], data["class_names"]
    margins = probs.max(1) - probs[np.arange(len(target)), target]
    wrong = sorted(np.flatnonzero(probs.argmax(1) != target), key=lambda i: (-margins[i], i))[:25]
    metric = make(class_names=names, keep_mistakes=25)
    for rows in np.array_split(np.arange(len(target)), 7):
        result = make.count(metric, data["probs"][rows], target[rows], ids=rows)
    assert result.mistakes() == [(i, names[target[i]], names[probs[i].argmax()], margins[i]) for i in wrong]


@pytest.mark.parametrize("name", [lambda i: 2**62 - 7 * i, lambda i: f"{'گ' * (i % 9)}/{i}.png"])
def test_what_is_kept_does_not_depend_on_the_split_or_the_order_even_with_ties(name):
    random = np.random.default_rng(0)
    scores, target = random.integers(3, size=(200, 4)).astype(float), random.integers(4, size=200)

    def kept(batches, metrics):
        for place, rows in enumerate(np.array_split(random.permutation(200), batches)):
            metrics[place % len(metrics)].update(scores[rows], target[rows], ids=[name(int(i)) for i in rows])
        for other in metrics[1:]:
            metrics[0].merge_state(other)
        return metrics[0].result().mistakes()

    runs = [kept(n, [ConfusionMetrics(4, keep_mistakes=9) for _ in range(m)]) for n, m in ((1, 1), (200, 1), (13, 3))]
    assert runs[0] == runs[1] == runs[2]
    assert [mistake.margin for mistake in runs[0]] == [2] * 9


def test_only_counted_mistakes_are_kept_and_they_filter_by_cell():
    metric = ConfusionMetrics(class_names=["a", "b", "c"], keep_mistakes=9, ignore_index=-100)
    scores = [[0, 1.0, 0], [0, 0, 2], [9, 0, 0], [9, 0, 0], [-math.inf, 0, 0], [math.inf, math.inf, 0], [5, 0, 0]]
    ids = [Path(f"{row}.png") for row in range(7)]
    metric.update(scores, [0, 0, -100, 1, 0, 1, 0], ids=ids, mask=[row != 3 for row in range(7)])
    result = metric.result()
    assert result.mistakes() == [
        ("4.png", "a", "b", math.inf),
        ("1.png", "a", "c", 2),
        ("0.png", "a", "b", 1),
        ("5.png", "b", "a", 0),
    ]
    assert [mistake.id for mistake in result.mistakes("a", 1)] == ["4.png", "0.png"]
    assert [mistake.id for mistake in result.mistakes(predicted="a")] == ["5.png"]
    assert result.merge_classes({"ab": ["a", "b"]}).mistakes() == [("1.png", "ab", "c", 2)]
    metric.reset()
    assert metric.result().mistakes() == []


def test_a_binary_margin_is_the_distance_from_the_threshold():
    metric = BinaryConfusionMetrics(from_logits=False, threshold=0.25, keep_mistakes=5)
    metric.update([[0.75], [0.125], [0.9]], [0, 1, 1], ids=[7, 8, 9])
    assert metric.result().mistakes() == [(7, "0", "1", 0.5), (8, "1", "0", 0.125)]


@pytest.mark.parametrize(
    ("preds", "target", "ids", "message"),
    [
        ([[1.0, 0]], [1], None, "needs `ids`"),
        ([[1.0, 0]], [1], [1, 2], "one id per row"),
        ([[1.0, 0]], [1], [0.5], "integers or strings"),
        ([[1.0, 0]], [1], ["x" * 2000], "past the limit"),
        ([[1.0, 0]], [5], [1], "target holds 5"),
        ([0], [1], [1], "Pass the scores"),
        (torch.zeros(1, 2, 5), torch.ones(1, 5), [1], "one prediction per row"),
    ],
)
def test_a_refused_batch_keeps_nothing(preds, target, ids, message):
    metric = ConfusionMetrics(2, keep_mistakes=3)
    with pytest.raises((ValueError, TypeError), match=message):
        metric.update(preds, target, ids=ids)
    assert (metric.result().total, metric.result().mistakes()) == (0, [])


def test_mistakes_that_were_never_kept_are_not_an_empty_list():
    with pytest.raises(ValueError, match="keep_mistakes=k"):
        ConfusionMetrics(2).result().mistakes()
    with pytest.raises(ValueError, match="one prediction per row"):
        MultilabelConfusionMetrics(2, keep_mistakes=3)
