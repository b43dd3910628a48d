"""Errors that name a fix. Each case makes the slip, follows the advice, and must then get the right number.

Unless a case says otherwise, that is an accuracy of 3 in 4. See also test_advice_of_results.py, and
tests/trainers/test_advice.py.
"""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

from tests.inputs.test_labels import pandas
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMatrix,
    ConfusionMetrics,
    EntityConfusionMetrics,
    MultilabelConfusionMetrics,
    Score,
    compare_runs,
    evaluate,
    real_rows,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
C, B, M, E = ConfusionMetrics, BinaryConfusionMetrics, MultilabelConfusionMetrics, EntityConfusionMetrics
P, T = torch.tensor([0, 1, 2, 2]), torch.tensor([0, 1, 2, 1])  # predicted and true labels of three classes
S, HOT = torch.eye(3)[P] * 2 - 0.5, torch.eye(3)[T]  # logits, and the target as one-hot rows
Z, Y = torch.tensor([2.0, -1.0, 0.5, -3.0]), torch.tensor([1, 0, 0, 0])  # binary logits, and their target
NAMES = ["cat", "dog", "fox"]
WORDS = {"preds": [NAMES[each] for each in P], "target": [NAMES[each] for each in T]}
GAPS = torch.tensor([1, 0, torch.nan, 0, 0])
TWELVE = torch.arange(12) % 3


def result(metric, preds=P, target=T, **more):
    metric.update(preds, target, **more)
    return metric.result()


def table(**more):
    return pandas.DataFrame(dict(zip(NAMES, S.T.numpy(), strict=True)) | more)


def loaded(into, source):
    source.update(S, T)
    into.merge_state(source)
    return into.result()


def assigned(metric, reset):
    metric.update(Z, 1 - Y)
    if reset:
        metric.reset()
    metric.threshold = 0.4
    return result(metric, Z, Y)


def both(slip, fix, **settings):
    """The slip and its fix, where they differ only in a `ConfusionMetrics`' settings."""
    return [lambda each=each: result(C(3, **each), S, **settings) for each in (slip, fix)]


# By what the message says: the slip, and then each way of following the advice.
ADVICE = {
    # Values
    r"mask=~target\.isnan\(\)": [
        lambda: result(B(from_logits=True), torch.tensor([2.0, -1, 9, 0.5, -3]), GAPS),
        lambda: result(B(from_logits=True), torch.tensor([2.0, -1, 9, 0.5, -3]), GAPS, mask=~GAPS.isnan()),
    ],
    r"^target holds NaN.*mask=~target\.isnan": [
        lambda: result(C(2), [1, 0, 1, 1, 0], GAPS),
        lambda: result(C(2), [1, 0, 1, 1, 0], GAPS, mask=~GAPS.isnan()),
    ],
    "subtract 1": [lambda: result(C(3), P, T + 1), lambda: result(C(3), P, T + 1 - 1)],
    "ignore_index=-100": [
        lambda: result(C(3), [*P, 0], [*T, torch.tensor(-100)]),
        lambda: result(C(3, ignore_index=-100), torch.tensor([*P, 0]), torch.tensor([*T, -100])),
    ],
    "pass target > 0": [lambda: result(B(), Z > 0, 255 * Y), lambda: result(B(), Z > 0, 255 * Y > 0)],
    r"\(target \* 255\)\.round": [lambda: result(C(3), P, T / 255), lambda: result(C(3), P, (T / 255 * 255).round())],
    "a target above 0.5 is positive": [
        lambda: result(B(from_logits=True), Z, 0.1 + 0.8 * Y),
        lambda: result(B(from_logits=True, soft_targets="argmax"), Z, 0.1 + 0.8 * Y),
    ],
    "pass from_logits=True": [lambda: result(B(from_logits=False), Z, Y), lambda: result(B(from_logits=True), Z, Y)],
    "leave them out with mask": [
        lambda: result(C(3), torch.cat([S, S[:1] * torch.nan]), [*T.tolist(), 0]),
        lambda: result(C(3), torch.cat([S, S[:1] * torch.nan]), [*T.tolist(), 0], mask=np.arange(5) < 4),
    ],
    "pass from_logits=False": [
        lambda: result(C(3, from_logits=True), S.softmax(1)),
        lambda: result(C(3, from_logits=False), S.softmax(1)),
    ],
    "look like one-hot rows": [
        lambda: result(C(3), torch.eye(3).long()[P.repeat(4)], HOT.long().repeat(4, 1)),
        lambda: result(C(3, soft_targets="argmax"), torch.eye(3).long()[P.repeat(4)], HOT.long().repeat(4, 1)),
    ],
    # Shapes and dtypes
    "soft_targets='argmax', or pass target.argmax": [
        lambda: result(C(3), S, HOT),
        lambda: result(C(3, soft_targets="argmax"), S, HOT),
        lambda: result(C(3), S, HOT.argmax(1)),
    ],
    "one-hot or soft, pass its argmax": [lambda: result(C(3), P, HOT), lambda: result(C(3), P, HOT.argmax(1))],
    r"pass preds\.long": [lambda: result(C(3), P.float()), lambda: result(C(3), P.float().long())],
    "use BinaryConfusionMetrics.from_logits": [lambda: result(C(2), Z, Y), lambda: result(B(from_logits=True), Z, Y)],
    "For one output, use Binary": [lambda: C(1), lambda: result(B(from_logits=True), Z, Y)],
    "Check num_classes": [lambda: result(C(4), S), lambda: result(C(3), S)],
    r"class_dim=-1 for \(batch, \.\.\., classes": [
        lambda: result(C(3), S[None], T[None]),
        lambda: result(C(3, class_dim=-1), S[None], T[None]),
    ],
    r"class_dim=-1 for \(batch, \.\.\., labels": [
        lambda: result(M(2), (Z > 0).view(1, 2, 2), Y.view(1, 2, 2)),
        lambda: result(M(2, class_dim=-1), (Z > 0).view(1, 2, 2), Y.view(1, 2, 2)),
    ],
    "Set it to the class axis": both({"class_dim": 2}, {"class_dim": 1}),
    "For a head, construct the metric with class_dim=1": [
        lambda: result(B(from_logits=True, soft_targets="argmax"), torch.stack([-Z, Z], 1), torch.eye(2)[Y]),
        lambda: result(
            B(from_logits=True, soft_targets="argmax", class_dim=1), torch.stack([-Z, Z], 1), torch.eye(2)[Y]
        ),
    ],
    "from_logits=True or from_logits=False": [lambda: result(B(), Z, Y), lambda: result(B(from_logits=True), Z, Y)],
    "class index as target, use ConfusionMetrics": [lambda: result(M(3, from_logits=True), S), lambda: result(C(3), S)],
    r"mask\.bool": [lambda: result(C(3), mask=torch.ones(4)), lambda: result(C(3), mask=torch.ones(4).bool())],
    "pass it unflattened": [
        lambda: result(C(3), mask=torch.ones(2).bool()),
        lambda: result(C(3), P.view(2, 2), T.view(2, 2), mask=torch.ones(2).bool()),
    ],
    "Pass ones": [lambda: result(C(3, weighted=True)), lambda: result(C(3, weighted=True), weight=torch.ones(4))],
    "Construct it with weighted=True": both({}, {"weighted": True}, weight=[2, 2, 2, 2]),
    r"target\.filled\(0\)": [
        lambda: result(C(3), [*P.tolist(), 0], np.ma.masked_equal([*T.tolist(), 9], 9)),
        lambda: result(C(3), [*P.tolist(), 0], (t := np.ma.masked_equal([*T.tolist(), 9], 9)).filled(0), mask=~t.mask),
    ],
    "Pass a dense one": [lambda: result(C(3), S.to_sparse()), lambda: result(C(3), S.to_sparse().to_dense())],
    "Convert it to a bool": [lambda: result(C(3), S.cfloat()), lambda: result(C(3), S.cfloat().real)],
    "Take the tensor out": [lambda: result(C(3), {"logits": S}.values()), lambda: result(C(3), S)],
    # Classes and names
    "Construct the metric with class_names": [
        lambda: result(C(3), **WORDS),
        lambda: result(C(class_names=NAMES), **WORDS),
    ],
    "Give each class its own name": both({"class_names": ["a", "a", "b"]}, {"class_names": ["a 0", "a 1", "b"]}),
    "Give one name per class": both({"class_names": ["a", "b"]}, {"class_names": NAMES}),
    "Give a list of the names in class order": both({"class_names": {0: 1, 1: 2, 2: 0}}, {"class_names": NAMES}),
    "Give an index from 0 to 2": both({"exclude_from_average": 3}, {"exclude_from_average": 2}),
    "Leave at least one": both({"exclude_from_average": [0, 1, 2]}, {"exclude_from_average": [0, 1]}),
    r"dict\(enumerate\(names\)\)": both({"class_names": ["2", "0", "1"]}, {"class_names": dict(enumerate("201"))}),
    "with exclude_from_average": both({"ignore_index": [0, 1]}, {"exclude_from_average": [0, 1]}),
    # Ids and groups
    "keep_mistakes=k, keep_samples=True or": both({}, {"keep_mistakes": 2}, ids=range(4)),
    "Name the grouping in group_by": both({}, {"group_by": "site"}, groups=list("aabb")),
    "needs `ids`": [lambda: result(C(3, keep_samples=True)), lambda: result(C(3, keep_samples=True), ids=range(4))],
    "Give one id per row": [lambda ids=ids: result(C(3, keep_samples=True), ids=ids) for ids in (range(3), range(4))],
    "Convert them with int or str": [
        lambda ids=ids: result(C(3, keep_samples=True), ids=ids) for ids in ([0.5, 1, 2, 3], ["0.5", "1", "2", "3"])
    ],
    "Pass an index": [lambda ids=ids: result(C(3, keep_samples=True), ids=ids) for ids in (["x" * 2000] * 4, range(4))],
    r"Pass groups=\{'site'": [
        lambda groups=groups: result(C(3, group_by="site"), groups=groups) for groups in (None, {"site": list("aabb")})
    ],
    "for a matrix of each row use group_by='sample'": [
        lambda more=more: result(C(3, **more), P.view(2, 2), T.view(2, 2), ids=[0, 1])
        for more in ({"keep_samples": True}, {"group_by": "sample"})
    ],
    "Pass group_by='sample'": both({"scores": "f1_mean_sample"}, {"scores": "f1_mean_sample", "group_by": "sample"}),
    "Pass group_by, such as": both({"ignore_empty": True}, {"ignore_empty": True, "group_by": "sample"}),
    "For multilabel, use keep_samples=True": [
        lambda more=more: result(M(1, **more), (Z > 0)[:, None], Y[:, None], ids=range(4))
        for more in ({"keep_mistakes": 2}, {"keep_samples": True})
    ],
    # Settings and states
    "Curves, calibration and losses need to know": both({"scores": "auroc"}, {"scores": "auroc", "from_logits": True}),
    "Pass the scores": [lambda preds=preds: result(C(3, scores="top2_accuracy"), preds) for preds in (P, S)],
    "Give them as a mapping from key to score": both(
        {"scores": [Score(lambda counts: 1), Score(lambda counts: 2)]},
        {"scores": {"one": Score(lambda counts: 1), "two": Score(lambda counts: 2)}},
    ),
    r"Call reset\(\) first": [lambda reset=reset: assigned(B(from_logits=True), reset) for reset in (False, True)],
    "Construct both alike": [lambda size=size: loaded(C(size), C(3)) for size in (4, 3)],
    "Construct both with the largest k": [
        lambda more=more: loaded(C(3, scores="top2_accuracy"), C(3, **more))
        for more in ({}, {"scores": "top2_accuracy"})
    ],
    "pass the one that this batch came from": [
        lambda wrap=wrap: result(C(3), mask=real_rows(wrap(torch.utils.data.DataLoader(range(4), 4)), 0))
        for wrap in (lambda loader: [loader], lambda loader: loader)
    ],
    # evaluate
    "Drop it, or if it is a class's": [
        lambda: evaluate(preds=table(id=range(4)), target=WORDS["target"]),
        lambda: evaluate(preds=table(id=range(4)).drop(columns="id"), target=WORDS["target"]),
    ],
    "If the numbers are indices, give class_names": [
        lambda more=more: evaluate(preds=P, target=WORDS["target"], **more) for more in ({}, {"class_names": NAMES})
    ],
    "are needed. Give class_names, in the order of the scores": [
        lambda more=more: evaluate(preds=S, target=WORDS["target"], **more)
        for more in ({"num_classes": 4}, {"class_names": NAMES})
    ],
    "unknown='wrong'": [
        lambda more=more: evaluate(preds=[*WORDS["preds"][:3], "no idea"], target=WORDS["target"], **more)
        for more in ({}, {"unknown": "wrong"})
    ],
    "If 255 is the positive class, pass target > 0": [
        lambda target=target: evaluate(preds=1 * (Z > 0), target=target) for target in (255 * Y, 255 * Y > 0)
    ],
    "If it marks padding, pass ignore_index=255": [
        lambda more=more: evaluate(preds=[*P.tolist(), 0], target=[*T.tolist(), 255], **more)
        for more in ({}, {"ignore_index": 255})
    ],
    "Renumber one": [lambda shift=shift: evaluate(preds=P.repeat(20), target=T.repeat(20) + shift) for shift in (1, 0)],
    "with one of them if they are one class": [
        lambda more=more: evaluate(preds=WORDS["preds"], target=[*WORDS["target"][:3], "Dog"], **more)
        for more in ({}, {"class_names": NAMES})
    ],
    "Name it with positive=": [
        lambda more=more: evaluate(preds=list("abab"), target=list("abbb"), task="binary", **more)
        for more in ({}, {"positive": "a"})
    ],
    r"preds\.loc\[target\.index\]": [
        lambda order=order: evaluate(preds=pandas.Series(P.numpy())[::-1].loc[order], target=pandas.Series(T.numpy()))
        for order in ([3, 2, 1, 0], [0, 1, 2, 3])
    ],
    "would do nothing here. Leave it out": [
        lambda more=more: evaluate(preds=P, target=T, **more) for more in ({"prefix": "val_"}, {})
    ],
    # Results
    "Drop them, or if they are a class": [
        lambda end=end: ConfusionMatrix(np.array([[20, 10, 30], [0, 10, 10], [20, 20, 40]])[:end, :end])
        for end in (3, 2)
    ],
    r"pass counts\.to_numpy": [
        lambda read=read: ConfusionMatrix(read(pandas.DataFrame([[2, 1], [0, 1]], ["a", "b"], ["a", "b"])), ["x", "y"])
        for read in (lambda counts: counts, pandas.DataFrame.to_numpy)
    ],
    "Count both with the same kind of metric and the same classes": [
        lambda size=size: result(C(3)) + result(C(size)) for size in (4, 3)
    ],
    "Give both the same names": [
        lambda names=names: result(C(class_names=NAMES)) + result(C(class_names=names))
        for names in (list("abc"), NAMES)
    ],
    "Use one from_logits for both": [
        lambda logits=logits: (
            result(B(from_logits=True, curves=True), Z, Y)
            + result(B(from_logits=logits, curves=True), Z if logits else Z.sigmoid(), Y)
        )
        for logits in (False, True)
    ],
}


@pytest.mark.parametrize("advice", ADVICE)
def test_following_the_advice_gives_the_right_accuracy(advice):
    slip, *fixes = ADVICE[advice]
    with pytest.raises((TypeError, ValueError), match=advice):
        slip()
    assert [fix().score("accuracy") for fix in fixes] == [3 / 4] * len(fixes)


TOP = torch.tensor([[2.0, 3, 1]] * 4), torch.tensor([0, 0, 0, 2])
AP = metrics.average_precision_score(Y, Z)
TAGS = ["O", "B-A"]

# The same for other scores: the slip, the fix, and its right value.
OTHER_SCORES = {
    "ask for 'top2_recall'": (
        lambda: C(3, scores="top2_accuracy", average="macro"),
        lambda: C(3, scores="top2_recall", average="macro")(*TOP),
        0.5,
    ),
    "and their mean, ask for top2_recall": (
        lambda: C(3, scores="top2_accuracy_macro"),
        lambda: C(3, scores="top2_recall")(*TOP),
        0.5,
    ),
    "ask for 'balanced_accuracy'": (
        lambda: C(3, scores="accuracy", average="macro"),
        lambda: C(3, scores="balanced_accuracy")(P, T),
        5 / 6,
    ),
    "For right decisions, use 'accuracy'": (
        lambda: M(4, scores="top1_accuracy"),
        lambda: M(4, scores="accuracy")((Z > 0)[None], Y[None]),
        3 / 4,
    ),
    "'top5_accuracy' and 'top5_recall' also": (
        lambda: C(5000, from_logits=True, scores="auroc"),
        lambda: C(5000, scores="top5_accuracy")(torch.arange(5000.0).expand(2, -1), [4995, 4994]),
        0.5,
    ),
    "in blocks of up to 4,096": (
        lambda: M(5000, from_logits=True, scores="average_precision"),
        lambda: M(4096, from_logits=True, scores="average_precision")(
            *(each[:, None].expand(-1, 4096) for each in (Z, Y))
        ),
        AP,
    ),
    "name it: specificity_macro": (
        lambda: C(2, scores="specificity"),
        lambda: C(2, scores="specificity_macro")(Z > 0, Y),
        5 / 6,
    ),
    "Try 'recall' or 'f1'": (lambda: result(C(3)).score("mcc", of=1), lambda: result(C(3)).score("recall", of=1), 0.5),
    "Put 'top3_accuracy' among": (
        lambda: result(C(3, scores="top2_accuracy"), *TOP).score("top3_accuracy"),
        lambda: result(C(3, scores="top3_accuracy"), *TOP).score("top3_accuracy"),
        1,
    ),
    "Put 'top3_recall' among": (
        lambda: result(C(3, scores="top2_recall"), *TOP).score("top3_recall"),
        lambda: result(C(3, scores="top3_recall"), *TOP).score("top3_recall"),
        1,
    ),
    "Construct the metric with curves=True": (
        lambda: result(B(from_logits=True), Z, Y).score("average_precision"),
        lambda: result(B(from_logits=True, curves=True), Z, Y).score("average_precision"),
        AP,
    ),
    "Pass keep_samples=True, and give `ids`": (
        lambda: B(from_logits=True, scores="auroc_mean_site", group_by="site"),
        lambda: B(from_logits=True, scores="auroc_mean_site", group_by="site", keep_samples=True)(
            Z, Y, groups=0, ids=range(4)
        ),
        1,
    ),
    "count with BinaryConfusionMetrics, which also takes a head": (
        lambda: result(C(2, from_logits=True, curves=True), torch.stack([-Z, Z], 1), Y).best_threshold(),
        lambda: (
            (head := result(B(from_logits=True, curves=True), torch.stack([-Z, Z], 1), Y))
            .at_threshold(head.best_threshold())
            .score("f1")
        ),
        1,
    ),
    "Count logits, or scores that are clipped": (
        lambda: result(B(from_logits=False, curves=True), [0.0, 0, 0, 1], [1, 1, 0, 1]).best_threshold(),
        lambda: (
            (clipped := result(B(from_logits=False, curves=True), [0.01, 0.01, 0.01, 1], [1, 1, 0, 1]))
            .at_threshold(clipped.best_threshold())
            .score("f1")
        ),
        6 / 7,
    ),
    "Pass the batch padded and unflattened": (
        lambda: E(TAGS)([1, 0, 1], [1, 0, 0]),
        lambda: E(TAGS, scores="precision")([[1, 0, 1]], [[1, 0, 0]]),
        0.5,
    ),
    "For scores by token, use ConfusionMetrics": (
        lambda: E(TAGS, scores="accuracy"),
        lambda: C(class_names=TAGS, scores="accuracy")([[1, 0, 1]], [[1, 0, 0]]),
        2 / 3,
    ),
    "give the ids as `groups`, under another name": (
        lambda: C(3, group_by="sample", scores="accuracy_mean_sample")(P, T, ids=[0, 0, 0, 1]),
        lambda: C(3, group_by="patient", scores="accuracy_mean_patient")(P, T, groups=[0, 0, 0, 1]),
        0.5,
    ),
    "A paired test needs each sample": (
        lambda: result(C(3)).paired_test(result(C(3), T)),
        lambda: (
            evaluate(preds=TWELVE, target=TWELVE, ids=range(12))
            .paired_test(evaluate(preds=(TWELVE + 1) % 3, target=TWELVE, ids=range(12)))
            .p_value
        ),
        2 * 0.5**12,
    ),
    "at least 2 are needed. Give class_names": (
        lambda: evaluate(preds=["cat"] * 4, target=["cat"] * 4),
        lambda: evaluate(preds=["cat"] * 4, target=["cat"] * 4, class_names=NAMES).score("accuracy"),
        1,
    ),
    "Pass the name that you mean, as a string": (
        lambda: evaluate(preds=P + 1, target=T + 1).score("recall", of=2),
        lambda: evaluate(preds=P + 1, target=T + 1).score("recall", of="2"),
        0.5,
    ),
    "Give the class's name as a string": (
        lambda: evaluate(preds=P + 1, target=T + 1, exclude_from_average=2),
        lambda: evaluate(preds=P + 1, target=T + 1, exclude_from_average="2").score("recall"),
        1,
    ),
    "of each row, which the result lacks": (
        lambda: result(B(from_logits=True, curves=True, group_by="site"), Z, Y, groups=0).score("auroc_mean_site"),
        lambda: result(
            B(from_logits=True, curves=True, group_by="site", keep_samples=True), Z, Y, groups=0, ids=range(4)
        ).score("auroc_mean_site"),
        1,
    ),
    "Put each class in one group": (
        lambda: result(C(class_names=NAMES)).merge_classes({"pet": ["cat", "dog"], "wild": ["dog", "fox"]}),
        lambda: (
            result(C(class_names=NAMES)).merge_classes({"cat": ["cat"], "canine": ["dog", "fox"]}).score("accuracy")
        ),
        1,
    ),
}


@pytest.mark.parametrize("advice", OTHER_SCORES)
def test_following_the_advice_gives_the_right_score(advice):
    slip, fix, wanted = OTHER_SCORES[advice]
    with pytest.raises((TypeError, ValueError), match=advice):
        slip()
    assert float(fix()) == pytest.approx(wanted)


@pytest.mark.parametrize("name", ["auprc", "aupr", "pr_auc", "PR-AUC", "AUPRC"])
def test_other_names_of_average_precision(name):
    with pytest.raises(ValueError, match="Did you mean 'average_precision'"):
        B(from_logits=True, scores=name)


SWAPPED = {
    "multiclass": (lambda: C(3), S, T),
    "float labels": (lambda: C(3), S, T.float()),
    "pixels": (lambda: C(3), S.T.reshape(1, 3, 2, 2) * 9, T.view(1, 2, 2)),
    "tokens": (lambda: C(3, class_dim=-1), S[None], T[None]),
    "binary": (lambda: B(from_logits=True), Z, Y),
    "whole logits": (lambda: B(from_logits=True), torch.tensor([2.0, 0, 2, 0]), Y),
    "probabilities": (lambda: B(from_logits=False), Z.sigmoid(), Y.float()),
    "a head of two": (lambda: B(from_logits=True), torch.stack([-Z, Z], 1), Y),
    "multilabel": (lambda: M(2, from_logits=True), Z.view(2, 2), Y.view(2, 2)),
}


@pytest.mark.parametrize("task", SWAPPED)
def test_swapped_arguments_are_named_first(task):
    new, scores, labels = SWAPPED[task]
    with pytest.raises(ValueError, match=r"^Predictions come first"):
        new()(labels, scores)
    assert new()(scores, labels)["accuracy"] == 3 / 4


def test_a_device_gives_the_same_advice(make):
    with pytest.raises(ValueError, match=r"^Predictions come first"):
        make.count(make(kind=B, from_logits=True), Y, Z + 0.25)
    with pytest.raises(ValueError, match=r"mask=~target\.isnan"):
        make.count(make(2), torch.tensor([1, 0, 1, 1, 0]), GAPS)
    assert make.count(make(2), torch.tensor([1, 0, 1, 1, 0]), GAPS, mask=~GAPS.isnan()).score("accuracy") == 3 / 4


def test_a_curve_that_is_asked_for_in_the_place_of_the_axes():
    pytest.importorskip("matplotlib")
    found = result(B(from_logits=True, curves=True), Z, [1, 1, 0, 0])
    with pytest.raises(TypeError, match="pass kind='roc'"):
        found.plot("roc")
    _, axes = found.plot(kind="roc")
    assert metrics.auc(*axes.lines[0].get_data()) == pytest.approx(metrics.roc_auc_score([1, 1, 0, 0], Z))


def test_a_label_for_the_matrix():
    pytest.importorskip("matplotlib")
    with pytest.raises(ValueError, match="For the matrix, pass title"):
        result(C(3)).plot(label="Pets")
    _, axes = result(C(3)).plot(title="Pets")
    assert "Pets" in axes.get_title() + axes.get_title("left")


@pytest.mark.parametrize("spread", [0.001, 1])
def test_distances_that_are_given_as_logits(spread):
    random = np.random.default_rng(0)
    target = random.integers(2, size=200)
    scores = (42 + spread * (random.normal(size=200) + target)).astype(np.float32)
    with pytest.raises(ValueError, match="Count the scores minus") as error:
        result(B(from_logits=True, curves=True), scores, target).best_threshold()
    moved = result(
        B(from_logits=True, curves=True), scores - float(str(error.value).split("minus ")[1].split()[0]), target
    )
    best = max(metrics.f1_score(target, scores >= cut) for cut in scores)
    assert moved.at_threshold(moved.best_threshold()).score("f1") == pytest.approx(best)


def test_a_flat_list_of_repeated_folds():
    random = np.random.default_rng(0)
    target = random.integers(2, size=90)
    splits = [rows for _ in range(2) for rows in np.split(random.permutation(90), 3)]
    answers = {name: target ^ (random.random(90) < wrong) for name, wrong in (("old", 0.3), ("new", 0.1))}
    folds = {
        name: [evaluate(preds=preds[rows], target=target[rows]) for rows in splits] for name, preds in answers.items()
    }
    with pytest.raises(ValueError, match=r"2 repeats of 3 folds.*a list of such mappings"):
        compare_runs(folds, "accuracy", over="folds")
    repeats = {name: [dict(enumerate(each[:3])), dict(enumerate(each[3:]))] for name, each in folds.items()}
    gains = [
        np.mean(answers["new"][rows] == target[rows]) - np.mean(answers["old"][rows] == target[rows]) for rows in splits
    ]
    t = np.mean(gains) / np.sqrt(np.var(gains, ddof=1) * (1 / 6 + 1 / 2))  # Nadeau and Bengio, for three splits
    found = compare_runs(repeats, "accuracy", over="folds").difference("new", "accuracy")
    assert found.p_value == pytest.approx(max(2 * stats.t.sf(t, 5), 2.0**-5))
