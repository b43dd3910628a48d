"""Errors of tables, limits, results, intervals and runs that name a fix. Each fix must give a score of 3 in 4."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAccuracy

from tests.inputs.small_batches import ACTUAL, LOGITS, NAMES, ONE_HOT, PREDICTED, WORDS, YES, YES_LOGITS, result, table
from tests.inputs.tables import pandas
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMatrix,
    ConfusionMetrics,
    EntityConfusionMetrics,
    MultilabelConfusionMetrics,
    Score,
    compare_runs,
    evaluate,
    fuse,
    real_rows,
)
from torch_confmat._metric import settings as metric_settings
from torch_confmat._tallies import per_group, samples
from torch_confmat._uncertainty import bootstrap

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ACCURACY = Score(lambda counts: counts.trace() / counts.sum(), higher_is_better=True)
SIZES = pandas.Categorical(["S", "M", "L", "M"], ["S", "M", "L"], ordered=True)


def accuracy(**given):
    return evaluate(**{"preds": PREDICTED, "target": ACTUAL} | given).score("accuracy")


def many(**given):
    """Forty rows."""
    return evaluate(**{"preds": PREDICTED.repeat(10), "target": ACTUAL.repeat(10)} | given)


def masks(**settings):
    return result(ConfusionMetrics(3, **settings), PREDICTED.repeat(10, 1), ACTUAL.repeat(10, 1))


def mean(models, scores="accuracy", **options):
    return compare_runs(models, scores, **options).summary(next(iter(models)), "accuracy").mean


def folds(count, **given):
    return {fold: many(**given) for fold in range(count)}


def gated(baseline, new):
    """The new run's accuracy, once the gate has passed it."""
    runs = compare_runs({"baseline": baseline, "new": new}, "accuracy")
    assert not runs.worse("new")
    return runs.summary("new", "accuracy").mean


def weighted(**given):
    return many(weight=(1.1 + np.arange(10) / 7).repeat(4), **given)


def paired(after, before):
    return before.score("accuracy") + after.paired_test(before).difference


def inside(found, *name, **options):
    """The accuracy, once its interval is seen to hold it."""
    low, high = found.interval(*name, **options)
    assert low - 1e-9 <= 3 / 4 <= high + 1e-9
    return found.score("accuracy")


def by_site(**given):
    return many(groups={"site": np.arange(40) // 4}, **given)


def limited(module, name, limit, work):
    def run():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(module, name, limit)
            return work()

    return run


def two_thresholds():
    metrics = fuse({"low": BinaryAccuracy(0.5), "high": BinaryAccuracy(0.99)}, from_logits=True)
    metrics.update(YES_LOGITS, YES)
    return metrics


def masked_tensor():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls them a prototype
        return torch.masked.masked_tensor(torch.tensor([0, 1, 2, 2, 0]), torch.arange(5) < 4)


def unmasked():
    given = masked_tensor()
    return result(ConfusionMetrics(3), given.get_data(), torch.tensor([0, 1, 2, 1, 2]), mask=given.get_mask()).score(
        "accuracy"
    )


def many_classes():
    return result(ConfusionMetrics(10_001))


def share_right(frame):
    return (frame["recall"] * frame["support"]).sum() / frame["support"].sum()


def by_pattern(pattern):
    many().save("seed_0.json")
    return mean({"a": Path().glob(pattern)})


def plus_its_gain(model, **options):
    """A model without mistakes, plus what the weaker one gains on it."""
    runs = compare_runs({"weaker": many(), "perfect": many(preds=ACTUAL.repeat(10))}, "accuracy", **options)
    gain = runs.difference(model, "accuracy").difference
    return 1 + gain if model == "weaker" else 1 - gain


def with_threshold(resets):
    metrics = fuse({"accuracy": BinaryAccuracy(0.99)}, from_logits=True)
    batch = torch.tensor([2.0, 1, -1, 3]), torch.tensor([1, 1, 0, 0])
    metrics.update(*batch)
    if resets:
        metrics.reset()
    metrics["accuracy"].threshold = 0.5
    return metrics(*batch)["accuracy"].item()


def headed(head, scores):
    return pandas.Series(scores.sigmoid().numpy(), name=head)


def spam(preds, positive):
    return accuracy(
        preds=preds, target=["spam", "ham", "ham", "ham"], task="binary", positive=positive, from_logits=False
    )


def in_two_batches(second_ids):
    metric = ConfusionMetrics(3, group_by="sample")
    metric.update(PREDICTED[:2], ACTUAL[:2], ids=[0, 1])
    return result(metric, PREDICTED[2:], ACTUAL[2:], ids=second_ids).score("accuracy")


def over_two_epochs(restart_the_index):
    loader, metric = DataLoader(TensorDataset(PREDICTED, ACTUAL), 2), ConfusionMetrics(3)
    for step, batch in enumerate([*loader, *loader]):
        metric.update(*batch, mask=real_rows(loader, step % len(loader) if restart_the_index else step))
    return metric.result().score("accuracy")


def binary(**settings):
    return result(
        BinaryConfusionMetrics(from_logits=True, keep_samples=True, **settings), YES_LOGITS, YES, ids=range(4)
    )


def without_positives():
    return result(BinaryConfusionMetrics(from_logits=True, curves=True), [-2.0, -1, 0.5, -3], [0] * 4)


def share_of_hits(curve):
    return np.average(curve.frequency, weights=curve.count)


ADVICE = {
    # Tables
    "Rename the columns": [
        lambda: accuracy(preds=table().set_axis(list("xyz"), axis=1), target=WORDS["target"], class_names=NAMES),
        lambda: accuracy(preds=table(), target=WORDS["target"], class_names=NAMES),
        lambda: accuracy(preds=table().to_numpy(), target=WORDS["target"], class_names=NAMES),
    ],
    "Drop it, or read it as numbers": [
        lambda: accuracy(preds=table(fox=["0,5", "0,5", "1,5", "1,5"]), target=WORDS["target"]),
        lambda: accuracy(preds=table(fox=[0.5, 0.5, 1.5, 1.5]), target=WORDS["target"]),
    ],
    "in the order of the scores": [
        lambda: accuracy(preds=LOGITS, target=pandas.Series(SIZES)),
        lambda: accuracy(preds=LOGITS, target=pandas.Series(SIZES), class_names=["S", "M", "L"]),
    ],
    "has a missing label": [
        lambda: accuracy(preds=[*WORDS["preds"], "cat"], target=[*WORDS["target"], None]),
        lambda: accuracy(**WORDS),
    ],
    "has a missing id": [lambda: accuracy(ids=["a", "b", None, "d"]), lambda: accuracy(ids=list("abcd"))],
    "holds fractions": [
        lambda: accuracy(preds=YES_LOGITS, target=YES),
        lambda: accuracy(preds=YES_LOGITS, target=YES, task="binary", from_logits=True),
    ],
    "both as its names and as its indices": [
        lambda: accuracy(class_names=list("201")),
        lambda: accuracy(class_names=dict(enumerate("201"))),
        lambda: accuracy(preds=list("0122"), target=list("0121"), class_names=list("201")),
    ],
    "is a MaskedTensor": [lambda: result(ConfusionMetrics(3), masked_tensor(), torch.arange(5) % 3), unmasked],
    "share no label": [
        lambda: ConfusionMatrix(pandas.DataFrame([[2, 1], [0, 1]], list("ab"), list("xy"))),
        lambda: ConfusionMatrix(pandas.DataFrame([[2, 1], [0, 1]], list("ab"), list("ab"))).score("accuracy"),
        lambda: ConfusionMatrix(pandas.DataFrame([[2, 1], [0, 1]], list("ab"), list("xy")).to_numpy()).score(
            "accuracy"
        ),
    ],
    "Pass that class's score": [
        lambda: spam(headed("p_ham", -YES_LOGITS), "spam"),
        lambda: spam(headed("p_spam", YES_LOGITS), "spam"),
        lambda: spam(headed("p_ham", -YES_LOGITS), "ham"),
        lambda: spam(headed("p_ham", YES_LOGITS).to_numpy(), "spam"),
    ],
    # Metrics
    r"Changing threshold .* Call reset": [lambda: with_threshold(False), lambda: with_threshold(True)],
    "with every batch": [lambda: in_two_batches(None), lambda: in_two_batches([2, 3])],
    "Count from 0 each epoch": [lambda: over_two_epochs(False), lambda: over_two_epochs(True)],
    "Give one number, or one per label": [
        lambda: MultilabelConfusionMetrics(3, threshold=[0.5, 0.5]),
        lambda: result(
            MultilabelConfusionMetrics(3, threshold=[0.5] * 3, from_logits=True, scores="exact_match"), LOGITS, ONE_HOT
        ).score("exact_match"),
    ],
    "only reads a score": [
        lambda: ConfusionMetrics(3)["f1"].update(PREDICTED, ACTUAL),
        lambda: result(ConfusionMetrics(3)).score("accuracy"),
    ],
    "has no meaning for entities": [
        lambda: EntityConfusionMetrics(["O", "B-A"], keep_samples=True),
        lambda: result(EntityConfusionMetrics(["O", "B-A"], group_by="sample"), [[1, 1, 1, 0]], [[1, 1, 1, 1]]).score(
            "recall"
        ),
    ],
    r"as in result\(key\)": [
        lambda: two_thresholds().result(),
        lambda: two_thresholds().result("low").score("accuracy"),
    ],
    # Limits
    "Use coarser groups\\.": [
        limited(per_group, "MAX_GROUPS", 3, lambda: accuracy(groups={"site": range(4)})),
        limited(per_group, "MAX_GROUPS", 3, lambda: accuracy(groups={"site": [0, 0, 1, 1]})),
    ],
    "evaluate the data in parts": [
        limited(
            samples, "MAX_SAMPLES", 3, lambda: result(ConfusionMetrics(3, keep_samples=True), LOGITS, ids=range(4))
        ),
        limited(
            samples,
            "MAX_SAMPLES",
            3,
            lambda: result(ConfusionMetrics(3, keep_mistakes=2), LOGITS, ids=range(4)).score("accuracy"),
        ),
    ],
    "coarser groups with cluster=": [
        limited(bootstrap, "MAX_ENTRIES", 20, lambda: by_site().interval("accuracy", cluster="site")),
        limited(
            bootstrap,
            "MAX_ENTRIES",
            20,
            lambda: inside(many(groups={"site": np.arange(40) // 8}), "accuracy", cluster="site"),
        ),
    ],
    "past the limit of 1 GB. Leave that score out": [
        limited(
            metric_settings,
            "_MOST_TALLY_BYTES",
            100,
            lambda: MultilabelConfusionMetrics(1, from_logits=True, scores=["accuracy", "ece"]),
        ),
        limited(
            metric_settings,
            "_MOST_TALLY_BYTES",
            100,
            lambda: MultilabelConfusionMetrics(1, from_logits=True, scores="accuracy")(
                YES_LOGITS[:, None], YES[:, None]
            ),
        ),
    ],
    "A dense table of": [lambda: many_classes().to_pandas(), lambda: share_right(many_classes().to_pandas("classes"))],
    # Results
    "only local paths": [
        lambda: many().save("s3://bucket/result.json"),
        lambda: ConfusionMatrix.load(many().save("result.json")).score("accuracy"),
    ],
    "are of different kinds": [
        lambda: paired(binary(), result(ConfusionMetrics(2, keep_samples=True), YES_LOGITS > 0, YES, ids=range(4))),
        lambda: paired(binary(), binary()),
    ],
    "and the same positive class": [
        lambda: paired(binary(class_names=["no", "yes"]), binary(class_names=["ham", "spam"])),
        lambda: paired(binary(class_names=["no", "yes"]), binary(class_names=["no", "yes"])),
    ],
    "Merge the targets and predictions before update": [
        lambda: result(MultilabelConfusionMetrics(3), LOGITS > 0, ONE_HOT).merge_classes({"either": [0, 1]}),
        lambda: result(
            MultilabelConfusionMetrics(1), (LOGITS > 0)[:, :2].any(1, True), ONE_HOT[:, :2].any(1, True)
        ).score("accuracy"),
    ],
    "Name an average": [
        lambda: many(ids=range(40)).paired_test(many(ids=range(40)), "recall", average=None),
        lambda: (
            1
            + many(ids=range(40))
            .paired_test(many(ids=range(40), preds=ACTUAL.repeat(10)), "recall", average="micro")
            .difference
        ),
    ],
    "Leave `of` out": [
        lambda: result(ConfusionMetrics(3, from_logits=True, scores="ece"), LOGITS).curve("calibration", of=1),
        lambda: share_of_hits(result(ConfusionMetrics(3, from_logits=True, scores="ece"), LOGITS).curve("calibration")),
    ],
    "same names, in the same order": [
        lambda: result(ConfusionMetrics(class_names=NAMES)) + result(ConfusionMetrics(class_names=list("xyz"))),
        lambda: (result(ConfusionMetrics(class_names=NAMES)) + result(ConfusionMetrics(class_names=NAMES))).score(
            "accuracy"
        ),
    ],
    "share no class name": [
        lambda: result(ConfusionMetrics(class_names=NAMES)).compare(result(ConfusionMetrics(3))),
        lambda: (
            result(ConfusionMetrics(class_names=NAMES))
            .compare(result(ConfusionMetrics(class_names=NAMES)))
            .scores["accuracy"]
            .before
        ),
    ],
    "Keep them apart": [
        lambda: result(ConfusionMetrics(class_names=[*NAMES, "bg"], exclude_from_average="bg")).merge_classes(
            {"bg": "cat"}
        ),
        lambda: (
            result(ConfusionMetrics(class_names=[*NAMES, "bg"], exclude_from_average="bg"))
            .merge_classes({"cat": "pet"})
            .score("accuracy")
        ),
    ],
    "counted up to different k": [
        lambda: (
            result(ConfusionMetrics(3, scores="top2_recall"), LOGITS)
            + result(ConfusionMetrics(3, scores="top3_recall"), LOGITS)
        ),
        lambda: sum(result(ConfusionMetrics(3, scores="top2_recall"), LOGITS) for _ in range(2)).score("accuracy"),
    ],
    "Pass the Score itself": [
        lambda: ConfusionMatrix.load(result(ConfusionMetrics(3, scores={"own": ACCURACY})).save("saved.json")).interval(
            "own"
        ),
        lambda: inside(ConfusionMatrix.load("saved.json"), ACCURACY),
    ],
    # Intervals and paired tests
    "The worst group is picked": [
        lambda: by_site().interval("accuracy_worst_site"),
        lambda: inside(by_site(), "accuracy_mean_site"),
        lambda: inside(by_site().by("site")[0], "accuracy"),
    ],
    "Leave cluster out": [
        lambda: many(groups={"a": np.arange(40) // 4, "b": np.arange(40) // 8}).interval(
            "accuracy_mean_a", cluster="b"
        ),
        lambda: inside(by_site(), "accuracy_mean_site"),
    ],
    "resample whole rows": [lambda: masks().interval("accuracy"), lambda: inside(masks(group_by="sample"), "accuracy")],
    "Evaluate both on the same samples": [
        lambda: paired(many(ids=range(40)), many(ids=range(1, 41))),
        lambda: paired(many(ids=range(40)), many(ids=range(40), preds=ACTUAL.repeat(10))),
    ],
    "each id stays with its sample": [
        lambda: paired(many(ids=range(40)), many(ids=range(39, -1, -1))),
        lambda: paired(
            many(ids=range(40)),
            many(ids=range(39, -1, -1), preds=PREDICTED.flip(0).repeat(10), target=ACTUAL.flip(0).repeat(10)),
        ),
    ],
    "Samples are paired by id": [
        lambda: paired(many(ids=[0] * 40), many(ids=[0] * 40)),
        lambda: paired(many(ids=range(40)), many(ids=range(40))),
    ],
    # Runs
    "check that it matches any": [lambda: by_pattern("run_*.json"), lambda: by_pattern("seed_*.json")],
    "Rename one": [lambda: mean({1: many(), "1": many()}), lambda: mean({1: many(), "one": many()})],
    "is the baseline": [
        lambda: plus_its_gain("weaker"),
        lambda: plus_its_gain("perfect"),
        lambda: plus_its_gain("weaker", baseline="perfect"),
    ],
    "Leave that score out, or check": [
        lambda: mean({"a": without_positives()}, ["accuracy", "auroc"]),
        lambda: mean({"a": without_positives()}),
    ],
    "has 2 folds, but": [
        lambda: mean({"a": list(folds(3).values()), "b": list(folds(2).values())}, over="folds"),
        lambda: mean({"a": list(folds(3).values()), "b": list(folds(3).values())}, over="folds"),
    ],
    r"such as metric\.result\(\), or the path": [
        lambda: mean({"a": [0.75]}),
        lambda: mean({"a": [many()]}),
        lambda: mean({"a": [many().save("run.json")]}),
    ],
    "Give each run once": [lambda: mean({"a": [many()] * 2}), lambda: mean({"a": [many(), many()]})],
    "Give every run the same class_names": [
        lambda: mean({"a": [evaluate(**WORDS), evaluate(**WORDS, class_names=[*NAMES, "owl"])]}),
        lambda: mean({"a": [evaluate(**WORDS, class_names=[*NAMES, "owl"]) for _ in range(2)]}),
    ],
    "Count both alike": [lambda: mean({"a": [many(), weighted()]}), lambda: mean({"a": [weighted(), weighted()]})],
    r"result\.by\('fold'\)": [
        lambda: mean({"a": many(groups={"fold": np.arange(40) // 8})}, over="folds"),
        lambda: mean({"a": many(groups={"fold": np.arange(40) // 8}).by("fold")}, over="folds"),
    ],
    "Use the same folds": [
        lambda: mean({"a": folds(3), "b": folds(2)}, over="folds"),
        lambda: mean({"a": folds(3), "b": folds(3)}, over="folds"),
    ],
    "holds the same samples": [
        lambda: mean({"a": folds(3, ids=range(40))}, over="folds"),
        lambda: mean({"a": folds(3, ids=range(40))}, over="seeds"),
        lambda: mean({"a": [many(ids=range(start, start + 40)) for start in (0, 40, 80)]}, over="folds"),
    ],
    "weighted counts do not tell": [
        lambda: gated(weighted(), weighted()),
        lambda: gated([weighted(), weighted()], weighted()),
        lambda: gated(weighted(ids=range(40)), weighted(ids=range(40))),
    ],
    "how much pixels or tokens vary": [
        lambda: gated(masks(), masks()),
        lambda: gated([masks(), masks()], masks()),
        lambda: gated(masks(group_by="sample"), masks(group_by="sample")),
    ],
    "Count the new runs with group_by": [lambda: gated(by_site(), many()), lambda: gated(by_site(), by_site())],
}


@pytest.mark.parametrize("advice", ADVICE)
def test_following_the_advice_gives_the_right_accuracy(advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slip, *fixes = ADVICE[advice]
    with pytest.raises((AttributeError, IndexError, TypeError, ValueError, RuntimeError), match=advice):
        slip()
    assert [fix() for fix in fixes] == pytest.approx([3 / 4] * len(fixes))
