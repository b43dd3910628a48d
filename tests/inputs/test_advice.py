"""Errors that name a fix. Each case makes the slip, follows the advice, and must then get the right number.

Unless a case says otherwise, that is an accuracy of 3 in 4. See also test_advice_of_results.py, and
tests/trainers/test_advice.py.
"""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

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
    real_rows,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GAPS = torch.tensor([1, 0, torch.nan, 0, 0])
TWELVE = torch.arange(12) % 3


def loaded(into, source):
    source.update(LOGITS, ACTUAL)
    into.merge_state(source)
    return into.result()


def assigned(metric, reset):
    metric.update(YES_LOGITS, 1 - YES)
    if reset:
        metric.reset()
    metric.threshold = 0.4
    return result(metric, YES_LOGITS, YES)


def both(slip, fix, **settings):
    """The slip and its fix, where they differ only in a `ConfusionMetrics`' settings."""
    return [lambda each=each: result(ConfusionMetrics(3, **each), LOGITS, **settings) for each in (slip, fix)]


# By what the message says: the slip, and then each way of following the advice.
ADVICE = {
    # Values
    r"mask=~target\.isnan\(\)": [
        lambda: result(BinaryConfusionMetrics(from_logits=True), torch.tensor([2.0, -1, 9, 0.5, -3]), GAPS),
        lambda: result(
            BinaryConfusionMetrics(from_logits=True), torch.tensor([2.0, -1, 9, 0.5, -3]), GAPS, mask=~GAPS.isnan()
        ),
    ],
    r"^target holds NaN.*mask=~target\.isnan": [
        lambda: result(ConfusionMetrics(2), [1, 0, 1, 1, 0], GAPS),
        lambda: result(ConfusionMetrics(2), [1, 0, 1, 1, 0], GAPS, mask=~GAPS.isnan()),
    ],
    "subtract 1": [
        lambda: result(ConfusionMetrics(3), PREDICTED, ACTUAL + 1),
        lambda: result(ConfusionMetrics(3), PREDICTED, ACTUAL + 1 - 1),
    ],
    "ignore_index=-100": [
        lambda: result(ConfusionMetrics(3), [*PREDICTED, 0], [*ACTUAL, torch.tensor(-100)]),
        lambda: result(
            ConfusionMetrics(3, ignore_index=-100), torch.tensor([*PREDICTED, 0]), torch.tensor([*ACTUAL, -100])
        ),
    ],
    "pass target > 0": [
        lambda: result(BinaryConfusionMetrics(), YES_LOGITS > 0, 255 * YES),
        lambda: result(BinaryConfusionMetrics(), YES_LOGITS > 0, 255 * YES > 0),
    ],
    r"\(target \* 255\)\.round": [
        lambda: result(ConfusionMetrics(3), PREDICTED, ACTUAL / 255),
        lambda: result(ConfusionMetrics(3), PREDICTED, (ACTUAL / 255 * 255).round()),
    ],
    "a target above 0.5 is positive": [
        lambda: result(BinaryConfusionMetrics(from_logits=True), YES_LOGITS, 0.1 + 0.8 * YES),
        lambda: result(BinaryConfusionMetrics(from_logits=True, soft_targets="argmax"), YES_LOGITS, 0.1 + 0.8 * YES),
    ],
    "pass from_logits=True": [
        lambda: result(BinaryConfusionMetrics(from_logits=False), YES_LOGITS, YES),
        lambda: result(BinaryConfusionMetrics(from_logits=True), YES_LOGITS, YES),
    ],
    "leave them out with mask": [
        lambda: result(ConfusionMetrics(3), torch.cat([LOGITS, LOGITS[:1] * torch.nan]), [*ACTUAL.tolist(), 0]),
        lambda: result(
            ConfusionMetrics(3),
            torch.cat([LOGITS, LOGITS[:1] * torch.nan]),
            [*ACTUAL.tolist(), 0],
            mask=np.arange(5) < 4,
        ),
    ],
    "pass from_logits=False": [
        lambda: result(ConfusionMetrics(3, from_logits=True), LOGITS.softmax(1)),
        lambda: result(ConfusionMetrics(3, from_logits=False), LOGITS.softmax(1)),
    ],
    "look like one-hot rows": [
        lambda: result(ConfusionMetrics(3), torch.eye(3).long()[PREDICTED.repeat(4)], ONE_HOT.long().repeat(4, 1)),
        lambda: result(
            ConfusionMetrics(3, soft_targets="argmax"),
            torch.eye(3).long()[PREDICTED.repeat(4)],
            ONE_HOT.long().repeat(4, 1),
        ),
    ],
    # Shapes and dtypes
    "soft_targets='argmax', or pass target.argmax": [
        lambda: result(ConfusionMetrics(3), LOGITS, ONE_HOT),
        lambda: result(ConfusionMetrics(3, soft_targets="argmax"), LOGITS, ONE_HOT),
        lambda: result(ConfusionMetrics(3), LOGITS, ONE_HOT.argmax(1)),
    ],
    "one-hot or soft, pass its argmax": [
        lambda: result(ConfusionMetrics(3), PREDICTED, ONE_HOT),
        lambda: result(ConfusionMetrics(3), PREDICTED, ONE_HOT.argmax(1)),
    ],
    r"pass preds\.long": [
        lambda: result(ConfusionMetrics(3), PREDICTED.float()),
        lambda: result(ConfusionMetrics(3), PREDICTED.float().long()),
    ],
    "use BinaryConfusionMetrics.from_logits": [
        lambda: result(ConfusionMetrics(2), YES_LOGITS, YES),
        lambda: result(BinaryConfusionMetrics(from_logits=True), YES_LOGITS, YES),
    ],
    "For one output, use Binary": [
        lambda: ConfusionMetrics(1),
        lambda: result(BinaryConfusionMetrics(from_logits=True), YES_LOGITS, YES),
    ],
    "Check num_classes": [lambda: result(ConfusionMetrics(4), LOGITS), lambda: result(ConfusionMetrics(3), LOGITS)],
    r"class_dim=-1 for \(batch, \.\.\., classes": [
        lambda: result(ConfusionMetrics(3), LOGITS[None], ACTUAL[None]),
        lambda: result(ConfusionMetrics(3, class_dim=-1), LOGITS[None], ACTUAL[None]),
    ],
    r"class_dim=-1 for \(batch, \.\.\., labels": [
        lambda: result(MultilabelConfusionMetrics(2), (YES_LOGITS > 0).view(1, 2, 2), YES.view(1, 2, 2)),
        lambda: result(MultilabelConfusionMetrics(2, class_dim=-1), (YES_LOGITS > 0).view(1, 2, 2), YES.view(1, 2, 2)),
    ],
    "Set it to the class axis": both({"class_dim": 2}, {"class_dim": 1}),
    "For a head, construct the metric with class_dim=1": [
        lambda: result(
            BinaryConfusionMetrics(from_logits=True, soft_targets="argmax"),
            torch.stack([-YES_LOGITS, YES_LOGITS], 1),
            torch.eye(2)[YES],
        ),
        lambda: result(
            BinaryConfusionMetrics(from_logits=True, soft_targets="argmax", class_dim=1),
            torch.stack([-YES_LOGITS, YES_LOGITS], 1),
            torch.eye(2)[YES],
        ),
    ],
    "from_logits=True or from_logits=False": [
        lambda: result(BinaryConfusionMetrics(), YES_LOGITS, YES),
        lambda: result(BinaryConfusionMetrics(from_logits=True), YES_LOGITS, YES),
    ],
    "class index as target, use ConfusionMetrics": [
        lambda: result(MultilabelConfusionMetrics(3, from_logits=True), LOGITS),
        lambda: result(ConfusionMetrics(3), LOGITS),
    ],
    r"mask\.bool": [
        lambda: result(ConfusionMetrics(3), mask=torch.ones(4)),
        lambda: result(ConfusionMetrics(3), mask=torch.ones(4).bool()),
    ],
    "pass it unflattened": [
        lambda: result(ConfusionMetrics(3), mask=torch.ones(2).bool()),
        lambda: result(ConfusionMetrics(3), PREDICTED.view(2, 2), ACTUAL.view(2, 2), mask=torch.ones(2).bool()),
    ],
    "Pass ones": [
        lambda: result(ConfusionMetrics(3, weighted=True)),
        lambda: result(ConfusionMetrics(3, weighted=True), weight=torch.ones(4)),
    ],
    "Construct it with weighted=True": both({}, {"weighted": True}, weight=[2, 2, 2, 2]),
    r"target\.filled\(0\)": [
        lambda: result(ConfusionMetrics(3), [*PREDICTED.tolist(), 0], np.ma.masked_equal([*ACTUAL.tolist(), 9], 9)),
        lambda: result(
            ConfusionMetrics(3),
            [*PREDICTED.tolist(), 0],
            (t := np.ma.masked_equal([*ACTUAL.tolist(), 9], 9)).filled(0),
            mask=~t.mask,
        ),
    ],
    "Pass a dense one": [
        lambda: result(ConfusionMetrics(3), LOGITS.to_sparse()),
        lambda: result(ConfusionMetrics(3), LOGITS.to_sparse().to_dense()),
    ],
    "Convert it to a bool": [
        lambda: result(ConfusionMetrics(3), LOGITS.cfloat()),
        lambda: result(ConfusionMetrics(3), LOGITS.cfloat().real),
    ],
    "Take the tensor out": [
        lambda: result(ConfusionMetrics(3), {"logits": LOGITS}.values()),
        lambda: result(ConfusionMetrics(3), LOGITS),
    ],
    # Classes and names
    "Construct the metric with class_names": [
        lambda: result(ConfusionMetrics(3), **WORDS),
        lambda: result(ConfusionMetrics(class_names=NAMES), **WORDS),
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
    "needs `ids`": [
        lambda: result(ConfusionMetrics(3, keep_samples=True)),
        lambda: result(ConfusionMetrics(3, keep_samples=True), ids=range(4)),
    ],
    "Give one id per row": [
        lambda ids=ids: result(ConfusionMetrics(3, keep_samples=True), ids=ids) for ids in (range(3), range(4))
    ],
    "Convert them with int or str": [
        lambda ids=ids: result(ConfusionMetrics(3, keep_samples=True), ids=ids)
        for ids in ([0.5, 1, 2, 3], ["0.5", "1", "2", "3"])
    ],
    "Pass an index": [
        lambda ids=ids: result(ConfusionMetrics(3, keep_samples=True), ids=ids) for ids in (["x" * 2000] * 4, range(4))
    ],
    r"Pass groups=\{'site'": [
        lambda groups=groups: result(ConfusionMetrics(3, group_by="site"), groups=groups)
        for groups in (None, {"site": list("aabb")})
    ],
    "for a matrix of each row use group_by='sample'": [
        lambda more=more: result(ConfusionMetrics(3, **more), PREDICTED.view(2, 2), ACTUAL.view(2, 2), ids=[0, 1])
        for more in ({"keep_samples": True}, {"group_by": "sample"})
    ],
    "Pass group_by='sample'": both({"scores": "f1_mean_sample"}, {"scores": "f1_mean_sample", "group_by": "sample"}),
    "Pass group_by, such as": both({"ignore_empty": True}, {"ignore_empty": True, "group_by": "sample"}),
    "For multilabel, use keep_samples=True": [
        lambda more=more: result(
            MultilabelConfusionMetrics(1, **more), (YES_LOGITS > 0)[:, None], YES[:, None], ids=range(4)
        )
        for more in ({"keep_mistakes": 2}, {"keep_samples": True})
    ],
    # Settings and states
    "Curves, calibration and losses need to know": both({"scores": "auroc"}, {"scores": "auroc", "from_logits": True}),
    "Pass the scores": [
        lambda preds=preds: result(ConfusionMetrics(3, scores="top2_accuracy"), preds) for preds in (PREDICTED, LOGITS)
    ],
    "Give them as a mapping from key to score": both(
        {"scores": [Score(lambda counts: 1), Score(lambda counts: 2)]},
        {"scores": {"one": Score(lambda counts: 1), "two": Score(lambda counts: 2)}},
    ),
    r"Call reset\(\) first": [
        lambda reset=reset: assigned(BinaryConfusionMetrics(from_logits=True), reset) for reset in (False, True)
    ],
    "Construct both alike": [lambda size=size: loaded(ConfusionMetrics(size), ConfusionMetrics(3)) for size in (4, 3)],
    "Construct both with the largest k": [
        lambda more=more: loaded(ConfusionMetrics(3, scores="top2_accuracy"), ConfusionMetrics(3, **more))
        for more in ({}, {"scores": "top2_accuracy"})
    ],
    "pass the one that this batch came from": [
        lambda wrap=wrap: result(ConfusionMetrics(3), mask=real_rows(wrap(torch.utils.data.DataLoader(range(4), 4)), 0))
        for wrap in (lambda loader: [loader], lambda loader: loader)
    ],
    # evaluate
    "Drop it, or if it is a class's": [
        lambda: evaluate(preds=table(id=range(4)), target=WORDS["target"]),
        lambda: evaluate(preds=table(id=range(4)).drop(columns="id"), target=WORDS["target"]),
    ],
    "If the numbers are indices, give class_names": [
        lambda more=more: evaluate(preds=PREDICTED, target=WORDS["target"], **more)
        for more in ({}, {"class_names": NAMES})
    ],
    "are needed. Give class_names, in the order of the scores": [
        lambda more=more: evaluate(preds=LOGITS, target=WORDS["target"], **more)
        for more in ({"num_classes": 4}, {"class_names": NAMES})
    ],
    "unknown='wrong'": [
        lambda more=more: evaluate(preds=[*WORDS["preds"][:3], "no idea"], target=WORDS["target"], **more)
        for more in ({}, {"unknown": "wrong"})
    ],
    "If 255 is the positive class, pass target > 0": [
        lambda target=target: evaluate(preds=1 * (YES_LOGITS > 0), target=target)
        for target in (255 * YES, 255 * YES > 0)
    ],
    "If it marks padding, pass ignore_index=255": [
        lambda more=more: evaluate(preds=[*PREDICTED.tolist(), 0], target=[*ACTUAL.tolist(), 255], **more)
        for more in ({}, {"ignore_index": 255})
    ],
    "Renumber one": [
        lambda shift=shift: evaluate(preds=PREDICTED.repeat(20), target=ACTUAL.repeat(20) + shift) for shift in (1, 0)
    ],
    "with one of them if they are one class": [
        lambda more=more: evaluate(preds=WORDS["preds"], target=[*WORDS["target"][:3], "Dog"], **more)
        for more in ({}, {"class_names": NAMES})
    ],
    "Name it with positive=": [
        lambda more=more: evaluate(preds=list("abab"), target=list("abbb"), task="binary", **more)
        for more in ({}, {"positive": "a"})
    ],
    r"preds\.loc\[target\.index\]": [
        lambda order=order: evaluate(
            preds=pandas.Series(PREDICTED.numpy())[::-1].loc[order], target=pandas.Series(ACTUAL.numpy())
        )
        for order in ([3, 2, 1, 0], [0, 1, 2, 3])
    ],
    "would do nothing here. Leave it out": [
        lambda more=more: evaluate(preds=PREDICTED, target=ACTUAL, **more) for more in ({"prefix": "val_"}, {})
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
        lambda size=size: result(ConfusionMetrics(3)) + result(ConfusionMetrics(size)) for size in (4, 3)
    ],
    "Give both the same names": [
        lambda names=names: result(ConfusionMetrics(class_names=NAMES)) + result(ConfusionMetrics(class_names=names))
        for names in (list("abc"), NAMES)
    ],
    "Use one from_logits for both": [
        lambda logits=logits: (
            result(BinaryConfusionMetrics(from_logits=True, curves=True), YES_LOGITS, YES)
            + result(
                BinaryConfusionMetrics(from_logits=logits, curves=True),
                YES_LOGITS if logits else YES_LOGITS.sigmoid(),
                YES,
            )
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
AP = metrics.average_precision_score(YES, YES_LOGITS)
TAGS = ["O", "B-A"]

# The same for other scores: the slip, the fix, and its right value.
OTHER_SCORES = {
    "ask for 'top2_recall'": (
        lambda: ConfusionMetrics(3, scores="top2_accuracy", average="macro"),
        lambda: ConfusionMetrics(3, scores="top2_recall", average="macro")(*TOP),
        0.5,
    ),
    "and their mean, ask for top2_recall": (
        lambda: ConfusionMetrics(3, scores="top2_accuracy_macro"),
        lambda: ConfusionMetrics(3, scores="top2_recall")(*TOP),
        0.5,
    ),
    "ask for 'balanced_accuracy'": (
        lambda: ConfusionMetrics(3, scores="accuracy", average="macro"),
        lambda: ConfusionMetrics(3, scores="balanced_accuracy")(PREDICTED, ACTUAL),
        5 / 6,
    ),
    "For right decisions, use 'accuracy'": (
        lambda: MultilabelConfusionMetrics(4, scores="top1_accuracy"),
        lambda: MultilabelConfusionMetrics(4, scores="accuracy")((YES_LOGITS > 0)[None], YES[None]),
        3 / 4,
    ),
    "'top5_accuracy' and 'top5_recall' also": (
        lambda: ConfusionMetrics(5000, from_logits=True, scores="auroc"),
        lambda: ConfusionMetrics(5000, scores="top5_accuracy")(torch.arange(5000.0).expand(2, -1), [4995, 4994]),
        0.5,
    ),
    "in blocks of up to 4,096": (
        lambda: MultilabelConfusionMetrics(5000, from_logits=True, scores="average_precision"),
        lambda: MultilabelConfusionMetrics(4096, from_logits=True, scores="average_precision")(
            *(each[:, None].expand(-1, 4096) for each in (YES_LOGITS, YES))
        ),
        AP,
    ),
    "name it: specificity_macro": (
        lambda: ConfusionMetrics(2, scores="specificity"),
        lambda: ConfusionMetrics(2, scores="specificity_macro")(YES_LOGITS > 0, YES),
        5 / 6,
    ),
    "Try 'recall' or 'f1'": (
        lambda: result(ConfusionMetrics(3)).score("mcc", of=1),
        lambda: result(ConfusionMetrics(3)).score("recall", of=1),
        0.5,
    ),
    "Put 'top3_accuracy' among": (
        lambda: result(ConfusionMetrics(3, scores="top2_accuracy"), *TOP).score("top3_accuracy"),
        lambda: result(ConfusionMetrics(3, scores="top3_accuracy"), *TOP).score("top3_accuracy"),
        1,
    ),
    "Put 'top3_recall' among": (
        lambda: result(ConfusionMetrics(3, scores="top2_recall"), *TOP).score("top3_recall"),
        lambda: result(ConfusionMetrics(3, scores="top3_recall"), *TOP).score("top3_recall"),
        1,
    ),
    "Construct the metric with curves=True": (
        lambda: result(BinaryConfusionMetrics(from_logits=True), YES_LOGITS, YES).score("average_precision"),
        lambda: result(BinaryConfusionMetrics(from_logits=True, curves=True), YES_LOGITS, YES).score(
            "average_precision"
        ),
        AP,
    ),
    "Pass keep_samples=True, and give `ids`": (
        lambda: BinaryConfusionMetrics(from_logits=True, scores="auroc_mean_site", group_by="site"),
        lambda: BinaryConfusionMetrics(from_logits=True, scores="auroc_mean_site", group_by="site", keep_samples=True)(
            YES_LOGITS, YES, groups=0, ids=range(4)
        ),
        1,
    ),
    "count with BinaryConfusionMetrics, which also takes a head": (
        lambda: result(
            ConfusionMetrics(2, from_logits=True, curves=True), torch.stack([-YES_LOGITS, YES_LOGITS], 1), YES
        ).best_threshold(),
        lambda: (
            (
                head := result(
                    BinaryConfusionMetrics(from_logits=True, curves=True),
                    torch.stack([-YES_LOGITS, YES_LOGITS], 1),
                    YES,
                )
            )
            .at_threshold(head.best_threshold())
            .score("f1")
        ),
        1,
    ),
    "Count logits, or scores that are clipped": (
        lambda: result(
            BinaryConfusionMetrics(from_logits=False, curves=True), [0.0, 0, 0, 1], [1, 1, 0, 1]
        ).best_threshold(),
        lambda: (
            (
                clipped := result(
                    BinaryConfusionMetrics(from_logits=False, curves=True), [0.01, 0.01, 0.01, 1], [1, 1, 0, 1]
                )
            )
            .at_threshold(clipped.best_threshold())
            .score("f1")
        ),
        6 / 7,
    ),
    "Pass the batch padded and unflattened": (
        lambda: EntityConfusionMetrics(TAGS)([1, 0, 1], [1, 0, 0]),
        lambda: EntityConfusionMetrics(TAGS, scores="precision")([[1, 0, 1]], [[1, 0, 0]]),
        0.5,
    ),
    "For scores by token, use ConfusionMetrics": (
        lambda: EntityConfusionMetrics(TAGS, scores="accuracy"),
        lambda: ConfusionMetrics(class_names=TAGS, scores="accuracy")([[1, 0, 1]], [[1, 0, 0]]),
        2 / 3,
    ),
    "give the ids as `groups`, under another name": (
        lambda: ConfusionMetrics(3, group_by="sample", scores="accuracy_mean_sample")(
            PREDICTED, ACTUAL, ids=[0, 0, 0, 1]
        ),
        lambda: ConfusionMetrics(3, group_by="patient", scores="accuracy_mean_patient")(
            PREDICTED, ACTUAL, groups=[0, 0, 0, 1]
        ),
        0.5,
    ),
    "A paired test needs each sample": (
        lambda: result(ConfusionMetrics(3)).paired_test(result(ConfusionMetrics(3), ACTUAL)),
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
        lambda: evaluate(preds=PREDICTED + 1, target=ACTUAL + 1).score("recall", of=2),
        lambda: evaluate(preds=PREDICTED + 1, target=ACTUAL + 1).score("recall", of="2"),
        0.5,
    ),
    "Give the class's name as a string": (
        lambda: evaluate(preds=PREDICTED + 1, target=ACTUAL + 1, exclude_from_average=2),
        lambda: evaluate(preds=PREDICTED + 1, target=ACTUAL + 1, exclude_from_average="2").score("recall"),
        1,
    ),
    "of each row, which the result lacks": (
        lambda: result(
            BinaryConfusionMetrics(from_logits=True, curves=True, group_by="site"), YES_LOGITS, YES, groups=0
        ).score("auroc_mean_site"),
        lambda: result(
            BinaryConfusionMetrics(from_logits=True, curves=True, group_by="site", keep_samples=True),
            YES_LOGITS,
            YES,
            groups=0,
            ids=range(4),
        ).score("auroc_mean_site"),
        1,
    ),
    "Put each class in one group": (
        lambda: result(ConfusionMetrics(class_names=NAMES)).merge_classes(
            {"pet": ["cat", "dog"], "wild": ["dog", "fox"]}
        ),
        lambda: (
            result(ConfusionMetrics(class_names=NAMES))
            .merge_classes({"cat": ["cat"], "canine": ["dog", "fox"]})
            .score("accuracy")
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
        BinaryConfusionMetrics(from_logits=True, scores=name)


SWAPPED = {
    "multiclass": (lambda: ConfusionMetrics(3), LOGITS, ACTUAL),
    "float labels": (lambda: ConfusionMetrics(3), LOGITS, ACTUAL.float()),
    "pixels": (lambda: ConfusionMetrics(3), LOGITS.T.reshape(1, 3, 2, 2) * 9, ACTUAL.view(1, 2, 2)),
    "tokens": (lambda: ConfusionMetrics(3, class_dim=-1), LOGITS[None], ACTUAL[None]),
    "binary": (lambda: BinaryConfusionMetrics(from_logits=True), YES_LOGITS, YES),
    "whole logits": (lambda: BinaryConfusionMetrics(from_logits=True), torch.tensor([2.0, 0, 2, 0]), YES),
    "probabilities": (lambda: BinaryConfusionMetrics(from_logits=False), YES_LOGITS.sigmoid(), YES.float()),
    "a head of two": (lambda: BinaryConfusionMetrics(from_logits=True), torch.stack([-YES_LOGITS, YES_LOGITS], 1), YES),
    "multilabel": (lambda: MultilabelConfusionMetrics(2, from_logits=True), YES_LOGITS.view(2, 2), YES.view(2, 2)),
}


@pytest.mark.parametrize("task", SWAPPED)
def test_swapped_arguments_are_named_first(task):
    new, scores, labels = SWAPPED[task]
    with pytest.raises(ValueError, match=r"^Predictions come first"):
        new()(labels, scores)
    assert new()(scores, labels)["accuracy"] == 3 / 4


def test_a_device_gives_the_same_advice(make):
    with pytest.raises(ValueError, match=r"^Predictions come first"):
        make.count(make(kind=BinaryConfusionMetrics, from_logits=True), YES, YES_LOGITS + 0.25)
    with pytest.raises(ValueError, match=r"mask=~target\.isnan"):
        make.count(make(2), torch.tensor([1, 0, 1, 1, 0]), GAPS)
    assert make.count(make(2), torch.tensor([1, 0, 1, 1, 0]), GAPS, mask=~GAPS.isnan()).score("accuracy") == 3 / 4


def test_a_curve_that_is_asked_for_in_the_place_of_the_axes():
    pytest.importorskip("matplotlib")
    found = result(BinaryConfusionMetrics(from_logits=True, curves=True), YES_LOGITS, [1, 1, 0, 0])
    with pytest.raises(TypeError, match="pass kind='roc'"):
        found.plot("roc")
    _, axes = found.plot(kind="roc")
    assert metrics.auc(*axes.lines[0].get_data()) == pytest.approx(metrics.roc_auc_score([1, 1, 0, 0], YES_LOGITS))


def test_a_label_for_the_matrix():
    pytest.importorskip("matplotlib")
    with pytest.raises(ValueError, match="For the matrix, pass title"):
        result(ConfusionMetrics(3)).plot(label="Pets")
    _, axes = result(ConfusionMetrics(3)).plot(title="Pets")
    assert "Pets" in axes.get_title() + axes.get_title("left")


@pytest.mark.parametrize("spread", [0.001, 1])
def test_distances_that_are_given_as_logits(spread):
    random = np.random.default_rng(0)
    target = random.integers(2, size=200)
    scores = (42 + spread * (random.normal(size=200) + target)).astype(np.float32)
    with pytest.raises(ValueError, match="Count the scores minus") as error:
        result(BinaryConfusionMetrics(from_logits=True, curves=True), scores, target).best_threshold()
    moved = result(
        BinaryConfusionMetrics(from_logits=True, curves=True),
        scores - float(str(error.value).split("minus ")[1].split()[0]),
        target,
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
