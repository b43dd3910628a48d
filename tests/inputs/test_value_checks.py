"""Both error rates of each check that judges by values. `pytest -s` prints them.

The right programs are those nearest to each trigger: weak, untrained and collapsed models, tiny and sorted data, and
rare classes. None may be refused.
"""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.metrics import accuracy_score, confusion_matrix

from tests.count.shadowed import Shadowed
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMatrix,
    ConfusionMetrics,
    MultilabelConfusionMetrics,
    evaluate,
)
from torch_confmat._inputs.batch import Batch
from torch_confmat._metric.first_rows import FirstRows

RIGHT, SLIPS = 1000, 200
DIABETES = load_diabetes()


def labels(random, rows, classes):
    """Even or with rare classes, and shuffled or sorted."""
    target = random.choice(classes, rows, p=random.dirichlet(np.full(classes, random.choice([0.3, 1, 100]))))
    return np.sort(target) if random.random() < 0.3 else target


def answers(random, target, classes):
    """Of a collapsed, an untrained, a weak or a perfect model."""
    if random.random() < 0.25:
        return np.full_like(target, random.integers(classes))
    guesses = labels(random, target.size, classes).reshape(target.shape)
    return np.where(random.random(target.shape) < random.choice([0, 0.3, 1]), target, guesses)


def features(random, rows):
    kind = random.integers(5)
    if kind == 0:  # age and sex
        return DIABETES.data[random.choice(442, rows), :2] * 21
    draws = [random.normal, random.random, random.exponential, lambda size: 1.0 * random.integers(2, size=size)]
    return draws[kind - 1](size=(rows, random.choice([1, 2, 8])))


def small_logits(random, rows, width):
    """Of an untrained layer, or of a weak model whose logits have drifted into [0, 1]."""
    inputs = features(random, rows)
    bound = inputs.shape[1] ** -0.5
    logits = inputs @ random.uniform(-bound, bound, (inputs.shape[1], width)) + random.uniform(-bound, bound, width)
    if random.random() < 0.6:
        spread = random.choice([0, random.uniform(0, 0.25)], p=[0.1, 0.9])
        logits = random.uniform(0.2, 0.8) + spread * (logits - logits.mean(0)) / (logits.std(0) + 1e-9)
    return logits.astype(np.float32)


def feed(metric, preds, target, random):
    size = random.choice([1, 4, 32, 256], p=[0.05, 0.15, 0.4, 0.4])
    for start in range(0, min(len(target), 32 * size), size):
        metric.update(preds[start : start + size], target[start : start + size])


def binary_logits(random):
    logits = small_logits(random, random.choice([4, 16, 64, 256]), 1)[:, 0]
    target = random.random(len(logits)) < expit(logits) if random.random() < 0.5 else labels(random, len(logits), 2)
    feed(BinaryConfusionMetrics(from_logits=True), logits, target, random)


def weak_training_run(random):
    """Logistic regression on weak features, by gradient descent from logits that all lie in [0, 1]."""
    rows, size = random.choice([8, 64, 256]), random.choice([32, 256])
    inputs = features(random, rows)
    inputs = (inputs - inputs.min(0)) / (np.ptp(inputs, axis=0) + 1e-9) / inputs.shape[1]  # so a row sums to 0 to 1
    truth = random.uniform(-0.5, 0.5) + random.choice([0, 0.5, 1, 3]) * inputs.sum(1)
    target = random.random(rows) < expit(truth)
    weights = np.full(inputs.shape[1], random.uniform(0, 0.9))
    bias, rate = random.uniform(0, 1 - weights[0]), random.choice([0.003, 0.03, 0.3])
    metric = BinaryConfusionMetrics(from_logits=True, scores="accuracy")
    for _ in range(8):
        for batch in np.array_split(random.permutation(rows), -(-rows // size)):
            logits = inputs[batch] @ weights + bias
            metric.update(logits, target[batch])
            errors = expit(logits) - target[batch]
            weights, bias = weights - rate * errors @ inputs[batch] / len(batch), bias - rate * errors.mean()
        metric.compute()
        metric.reset()


def binary_probabilities(random):
    target = random.random(256) < random.choice([0.05, 0.3, 0.5])
    logits = 2.5 * (2 * target - 1) + random.normal(0, 2, 256)
    feed(BinaryConfusionMetrics(from_logits=True), expit(logits), target, random)


def multilabel_logits(random):
    logits = small_logits(random, random.choice([4, 16, 64]), 4)
    feed(MultilabelConfusionMetrics(4, from_logits=True), logits, random.random(logits.shape) < expit(logits), random)


def multilabel_probabilities(random):
    target = random.random((64, 4)) < 0.2
    logits = 2.5 * (2 * target - 1) + random.normal(0, 2, target.shape)
    feed(MultilabelConfusionMetrics(4, from_logits=True), expit(logits), target, random)


def multiclass_logits(random):
    classes = random.choice([2, 2, 3, 10])
    logits = small_logits(random, random.choice([4, 16, 64]), classes)
    feed(ConfusionMetrics(classes, from_logits=True), logits, labels(random, len(logits), classes), random)


def multiclass_probabilities(random):
    classes = random.choice([2, 3, 10])
    shares = softmax(random.normal(0, random.choice([0.1, 1, 4]), (64, classes)), 1).astype(np.float32)
    feed(ConfusionMetrics(classes, from_logits=True), shares, labels(random, 64, classes), random)


def short_rows_of_labels(random):
    """Each row has as many positions as there are classes."""
    classes, rows = random.choice([2, 3, 4]), random.choice([1, 2, 4, 8, 16, 64])
    target = labels(random, rows * classes, random.choice([2, classes])).reshape(rows, classes)
    feed(ConfusionMetrics(classes), answers(random, target, 2), target, random)


def one_hot_rows(random):
    classes = random.choice([2, 3, 10])
    target, hot = random.integers(classes, size=64), np.eye(classes, dtype=int)
    feed(ConfusionMetrics(classes), hot[answers(random, target, classes)], hot[target], random)


def few_of_many_classes(random):
    """255 is a class, and it is there far more often than by chance."""
    classes, rows = random.choice([256, 300, 1000]), random.choice([2, 4, 16, 64])
    target = labels(random, rows, classes)
    target[0] = 255 if random.random() < 0.1 else target[0]
    preds = answers(random, target, classes)
    if len({*target, *preds}) > 1:
        evaluate(preds=preds, target=target)


def mask_of_255(random):
    target = random.integers(2, size=(8, 8))
    evaluate(preds=target ^ (random.random((8, 8)) < 0.2), target=255 * target)


def padding_of_255(random):
    classes = random.choice([2, 19, 150])
    target = random.integers(classes, size=500)
    evaluate(preds=answers(random, target, classes), target=np.where(random.random(500) < 0.1, 255, target))


def classes_on_one_side(random):
    classes = random.choice([2, 3, 4])
    target = labels(random, random.choice([10, 40, 200]), classes)
    preds = answers(random, target, classes)
    if len({*target, *preds}) > 1:
        evaluate(preds=preds, target=target)


def targets_from_one(random):
    classes = random.choice([2, 3, 10])
    target = random.integers(classes, size=400)
    evaluate(preds=np.where(random.random(400) < 0.7, target, random.integers(classes, size=400)), target=target + 1)


def small_counts(random):
    classes = random.choice([3, 3, 4])
    target = labels(random, random.choice([4, 8, 12, 16, 40]), classes)
    ConfusionMatrix(confusion_matrix(target, answers(random, target, classes), labels=range(classes)))


def counts_with_totals(random):
    classes = random.choice([2, 3, 10])
    counts = random.integers(1, 20, (classes, classes))
    counts = np.vstack([counts, counts.sum(0)])
    ConfusionMatrix(np.column_stack([counts, counts.sum(1)]))


def take_for_copies(shares, classes):
    """Raises if two ranks with these rows would be counted once."""
    fingerprints = []
    for preds, target in shares:
        (first_rows := FirstRows()).add(Batch(torch.tensor(preds), torch.tensor(target), None, None))
        counts = confusion_matrix(target, preds.argmax(1) if preds.ndim > 1 else preds, labels=range(classes))
        hits = counts.diagonal()
        fingerprints.append(first_rows.fingerprint(np.array([hits, counts.sum(0) - hits, counts.sum(1) - hits]), False))
    if fingerprints[0] == fingerprints[1] is not None:
        raise ValueError("taken for copies")


def two_shares(random):
    classes, rows = random.choice([2, 3, 20]), random.choice([2, 8, 64, 400])
    target = labels(random, rows, classes)
    if random.random() < 0.5:  # sorted classes of even sizes give both ranks the same labels
        target = np.repeat(np.sort(target[::2]), 2)
    collapsed = np.tile(random.normal(size=classes), (rows, 1))
    preds = collapsed if random.random() < 0.3 else answers(random, target, classes)
    take_for_copies([(preds[rank::2], target[rank::2]) for rank in range(2)], classes)


def gathered_rows(random):
    classes = random.choice([2, 3, 20])
    target = random.integers(classes, size=200)
    scores = random.normal(size=(200, classes)) + np.eye(classes)[target]
    take_for_copies([(scores if random.random() < 0.5 else scores.argmax(1), target)] * 2, classes)


def refused(program, times):
    """The seeds at which it is."""
    seeds = []
    for seed in range(times):
        try:
            program(np.random.default_rng(seed))
        except ValueError:
            seeds.append(seed)
    print(f"\n{program.__name__}: {len(seeds)} of {times} refused")
    return seeds


RIGHT_PROGRAMS = [
    *(binary_logits, multilabel_logits, multiclass_logits, short_rows_of_labels, few_of_many_classes),
    *(classes_on_one_side, small_counts, two_shares, weak_training_run),
]
PLAIN_SLIPS = [
    *(binary_probabilities, multilabel_probabilities, multiclass_probabilities, one_hot_rows, mask_of_255),
    *(padding_of_255, targets_from_one, counts_with_totals, gathered_rows),
]


@pytest.mark.parametrize("program", RIGHT_PROGRAMS, ids=lambda program: program.__name__)
def test_no_right_program_is_refused(program):
    assert refused(program, RIGHT) == []


@pytest.mark.parametrize("program", PLAIN_SLIPS, ids=lambda program: program.__name__)
def test_the_plain_slip_is_caught(program):
    assert len(refused(program, SLIPS)) >= 0.95 * SLIPS


@pytest.mark.parametrize("seed", range(20))
def test_a_weak_network_whose_logits_drift_into_the_unit_interval_trains(seed):
    torch.manual_seed(seed)
    inputs = torch.tensor(DIABETES.data[:, :2] * 21, dtype=torch.float32)
    target = torch.tensor(DIABETES.target > np.quantile(DIABETES.target, 0.38))
    net = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1), torch.nn.Flatten(0))
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    kept = BinaryConfusionMetrics(from_logits=True)
    for _ in range(30):
        logits = net(inputs)
        kept.reset()
        for metric in (kept, BinaryConfusionMetrics(from_logits=True)):  # no earlier epoch has settled a new one
            metric.update(logits, target)
            assert metric.result().counts.tolist() == confusion_matrix(target, logits > 0).tolist()
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, target.float()).backward()
        optimizer.step()


LOOKS_LIKE_PROBABILITIES = np.linspace(0.001, 0.999, 200), np.arange(200) >= 100


def test_one_score_outside_the_unit_interval_settles_it(make):
    metric = make(kind=BinaryConfusionMetrics, from_logits=True)
    make.count(metric, [-0.5], [0])
    assert make.count(metric, *LOOKS_LIKE_PROBABILITIES).total == 201


def test_logits_stay_settled_after_a_reset_and_in_a_copy(make):
    metric = make(kind=BinaryConfusionMetrics, from_logits=True)
    for score in [0.5] * 300 + [-0.5] + [0.5] * 300:
        metric.update([score], [0])
    metric.compute()
    metric.reset()
    assert make.count(metric.clone(), *LOOKS_LIKE_PROBABILITIES).total == 200
    assert make.count(metric, *LOOKS_LIKE_PROBABILITIES).total == 200


def test_probabilities_are_refused_in_a_later_pass_too(make):
    metric = make(kind=BinaryConfusionMetrics, from_logits=True)
    make.count(metric, np.full(300, 0.5), np.arange(300) % 2)
    metric.reset()
    with pytest.raises(ValueError, match="from_logits=False"):
        make.count(metric, *LOOKS_LIKE_PROBABILITIES)


def test_one_hot_rows_are_looked_for_only_in_the_first_pass(make):
    metric, hot = make(3), np.eye(3, dtype=int)[np.arange(30) % 3]
    make.count(metric, [[0, 2, 1]], [[0, 2, 1]])
    metric.reset()
    assert make.count(metric, hot, hot).total == 90


def train_with_a_sigmoid(metric, device):
    """Gives the accuracy of the last epoch, as the metric and scikit-learn have it."""
    torch.manual_seed(0)
    inputs, target = map(torch.tensor, load_breast_cancer(return_X_y=True))
    inputs = ((inputs - inputs.mean(0)) / inputs.std(0)).float()
    net = torch.nn.Sequential(torch.nn.Linear(30, 1), torch.nn.Flatten(0), torch.nn.Sigmoid())
    torch.nn.init.zeros_(net[0].weight)
    optimizer = torch.optim.Adam(net.parameters())
    for _ in range(10):
        metric.reset()
        answers = []
        for rows in torch.arange(len(target)).split(32):
            answers.append(shares := net(inputs[rows]))
            metric.update(shares.to(device), target[rows].to(device))
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy(shares, target[rows].float()).backward()
            optimizer.step()
        accuracy = metric.compute()["accuracy"].item()
    return accuracy, accuracy_score(target, torch.cat(answers) > 0.5)


def test_a_model_that_ends_in_a_sigmoid_is_refused_once_its_scores_show_it(make):
    with pytest.raises(ValueError, match="If they have been through a sigmoid or a softmax, pass from_logits=False"):
        train_with_a_sigmoid(make(kind=BinaryConfusionMetrics, from_logits=True), make.device)
    ours, theirs = train_with_a_sigmoid(make(kind=BinaryConfusionMetrics, from_logits=False), make.device)
    assert ours == pytest.approx(theirs)
    assert ours > 0.9


def test_the_check_of_logits_never_waits_for_a_device():
    with Shadowed() as device:
        metric = BinaryConfusionMetrics(from_logits=True).to("meta")
        for _ in range(300):
            metric.update(*LOOKS_LIKE_PROBABILITIES)
        assert device.waits == 0
        with pytest.raises(ValueError, match="from_logits=False"):
            metric.compute()


def test_a_reset_before_any_batch_does_not_end_the_first_pass(make):
    (metric := make(kind=BinaryConfusionMetrics, from_logits=True)).reset()
    with pytest.raises(ValueError, match="from_logits=False"):
        make.count(metric, *LOOKS_LIKE_PROBABILITIES)
