"""A fused collection leads to the report, and each error gives advice that its user can follow."""

import math
import re

import pytest
import torch
from sklearn import metrics
from torchmetrics import MetricCollection
from torchmetrics import classification as tm
from torchmetrics.wrappers import ClasswiseWrapper

from tests.count.shadowed import Shadowed
from tests.fuse.drawn_cases import Case
from tests.support import noisy_scores
from torch_confmat import ConfusionMatrix, ConfusionMetrics, evaluate, fuse

SCORES, TARGET = map(torch.tensor, noisy_scores(60, 4))
NAMES = ["dog", "cat", "snake", "owl"]
OF_OUR_METRICS = r"mask=|with mask|soft_targets|class_dim|ConfusionMetrics|metric\.on_invalid|Construct the metric"


def accuracy(**options):
    return fuse([tm.MulticlassAccuracy(4, average="micro", ignore_index=-100)], **options)


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100)], ids=str)
@pytest.mark.filterwarnings("ignore")
def test_a_result_has_the_members_scores_under_their_keys(seeds, tmp_path):
    compared = 0
    for case in map(Case, seeds):
        theirs = case.collection_that_is_not_empty()
        ours = fuse(theirs, from_logits=case.from_logits)
        case.complete = True
        for batch in (case.batch(), case.batch()):
            ours.update(*batch)
            theirs.update(*batch)
        for key, value in theirs.compute().items():
            if key in theirs.keys() and value.ndim == 0 and "ExactMatch" not in type(theirs[key]).__name__:  # noqa: SIM118
                result = ours.result(key)
                loaded = ConfusionMatrix.load(result.save(tmp_path / "result.json"))
                found = [each.to_dict()["scores"][key] for each in (result, loaded)]
                assert found == pytest.approx([value.item()] * 2, abs=2e-5), (key, theirs[key], vars(case))
                compared += 1
    assert compared > 150


def test_zero_division_and_a_micro_average():
    members = {"precision": tm.MulticlassPrecision(2, zero_division=1), "f1": tm.MulticlassF1Score(2, average="micro")}
    ours = fuse(MetricCollection(members | {"exact": tm.MulticlassExactMatch(2)}, prefix="val_"))
    ours.update(torch.tensor([0, 0, 0, 0]), torch.tensor([0, 0, 0, 1]))
    result = ours.result()
    assert result.to_dict()["scores"] == {"val_f1": 0.75, "val_precision": 0.875, "val_exact": 0.75}
    assert (result.score("precision"), result.score("val_f1")) == (0.875, 0.75)


def test_class_names_are_given_or_come_from_a_wrapper():
    wrapped = {"acc": tm.MulticlassAccuracy(4), "by": ClasswiseWrapper(tm.MulticlassRecall(4, average=None), NAMES)}
    named = evaluate(preds=SCORES, target=TARGET, class_names=NAMES)
    for ours in (accuracy(class_names=NAMES), accuracy(class_names=dict(enumerate(NAMES))), fuse(wrapped)):
        ours.update(SCORES, TARGET)
        assert ours.result() == named


def test_names_that_are_numbers_leave_the_labels_indices():
    (ours := accuracy(class_names=["3", "2", "1", "0"])).update(SCORES, TARGET)
    assert ours.result().counts.tolist() == metrics.confusion_matrix(TARGET, SCORES.argmax(1)).tolist()


def test_members_that_were_fed_one_by_one_need_no_key_while_their_counts_are_equal():
    ours = fuse({"acc": tm.MulticlassAccuracy(4), "auroc": tm.MulticlassAUROC(4)}, from_logits=True)
    for member in ours.values():
        member.update(SCORES, TARGET)
    wanted = metrics.roc_auc_score(TARGET, SCORES.double().softmax(1), multi_class="ovr")
    assert ours.result().to_dict()["scores"]["auroc"] == pytest.approx(wanted)
    ours["acc"].update(SCORES, TARGET)
    with pytest.raises(ValueError, match=r"as in result\(key\)"):
        ours.result()
    assert (ours.result("acc").total, list(ours.result("acc").to_dict()["scores"])) == (120, ["acc"])


def test_an_ignored_class_that_is_predicted_is_warned_of_once():
    members = {"f1": tm.MulticlassF1Score(4, ignore_index=0), "recall": tm.MulticlassRecall(4, ignore_index=0)}
    (ours := fuse(members)).update(SCORES, TARGET)
    with pytest.warns(UserWarning, match="Class 0 is the ignore_index, but it was predicted") as caught:
        found = [ours.compute() for _ in range(2)]
    kept = TARGET != 0
    assert len(caught) == 1
    assert found[0]["f1"] == pytest.approx(
        metrics.f1_score(TARGET[kept], SCORES[kept].argmax(1), labels=[1, 2, 3], average="macro")
    )


def with_a_nan():
    return torch.cat([SCORES, torch.full((1, 4), math.nan)]), torch.cat([TARGET, TARGET[:1]])


ONE_HOT = torch.eye(4).long()[TARGET]
BAD_BATCHES = {
    "a NaN row": with_a_nan(),
    "no finite score": (torch.full((2, 4), -math.inf), TARGET[:2]),
    "a NaN target": (SCORES[:1], torch.tensor([math.nan])),
    "a soft target": (SCORES[:1], torch.tensor([0.5])),
    "padding": (SCORES[:1], torch.tensor([255])),
    "one-hot on both sides": (ONE_HOT.roll(1, 0), ONE_HOT),
    "a score for each row": (SCORES[:, :1], TARGET),
    "fractions as labels": (SCORES[:, 0], TARGET),
    "a label for each score": (SCORES[:, 0].long(), ONE_HOT),
    "classes on the last axis": (SCORES.view(6, 10, 4), TARGET.view(6, 10)),
    "one-hot targets": (SCORES, ONE_HOT),
    "swapped": (TARGET, SCORES),
    "no rows": (SCORES[0], TARGET[0]),
    "a label of 2": (SCORES[:, 0], TARGET),
    "a soft label": (SCORES, ONE_HOT / 2),
}
MAKERS = [
    lambda: tm.MulticlassAccuracy(4, ignore_index=-100),
    lambda: tm.MulticlassAccuracy(2),
    lambda: tm.MulticlassExactMatch(4),
    lambda: tm.BinaryAccuracy(),
    lambda: tm.MultilabelAccuracy(4),
]


@pytest.mark.parametrize("name", BAD_BATCHES)
def test_no_error_advises_what_only_our_own_metrics_take(name):
    messages = []
    for make in MAKERS:
        try:
            fuse(make(), from_logits=True).update(*BAD_BATCHES[name])
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert [each for each in messages if re.search(OF_OUR_METRICS, each)] == []


def test_the_advice_for_a_nan_row():
    (scores, target), wanted = with_a_nan(), pytest.approx(metrics.accuracy_score(TARGET, SCORES.argmax(1)))
    with pytest.raises(ValueError, match=r"the members' ignore_index\. fuse\(\.\.\., on_invalid='warn'\)"):
        accuracy().update(scores, target)
    assert accuracy()(scores, target.where(~scores[:, 0].isnan(), -100))["MulticlassAccuracy"] == wanted
    lenient = fuse([tm.MulticlassAccuracy(4, average="micro"), tm.MulticlassRecall(4)], on_invalid="warn")
    with pytest.warns(UserWarning, match="left out") as caught:
        lenient.update(scores, target)
        assert lenient.compute()["MulticlassAccuracy"] == wanted
    assert len(caught) == 1


def test_the_advice_for_one_hot_targets():
    with pytest.raises(ValueError, match=r"Pass target\.argmax\(1\)"):
        accuracy().update(SCORES, ONE_HOT)
    assert accuracy()(SCORES, ONE_HOT.argmax(1))["MulticlassAccuracy"] == pytest.approx(
        metrics.accuracy_score(TARGET, SCORES.argmax(1))
    )


def test_the_advice_for_faults_that_a_device_has_tallied():
    (ours := accuracy()).update(SCORES, TARGET)
    with Shadowed():
        ours = ours.to("meta")
        ours.update(SCORES[:1].to("meta"), torch.tensor([9]).to("meta"))
        with pytest.raises(ValueError, match=r"metrics = fuse\(metrics, on_invalid='warn'\)"):
            ours.compute()
        fuse(torch.nn.Sequential(ours), on_invalid="warn")  # in place, since a copy of meta tensors is empty
        with pytest.warns(UserWarning, match="left out"):
            found = ours.compute()["MulticlassAccuracy"].item()
    assert found == pytest.approx(metrics.accuracy_score(TARGET, SCORES.argmax(1)))


def test_fusing_again_keeps_the_rows():
    (ours := accuracy()).update(SCORES, TARGET)
    assert fuse(ours, on_invalid="warn").result().total == 60


def test_the_advice_for_what_a_fused_result_lacks():
    (ours := accuracy()).update(SCORES, TARGET)
    with pytest.raises(ValueError, match=r"Fused members do not keep that\. Count with ConfusionMetrics"):
        ours.result().mistakes()
    (metric := ConfusionMetrics(4, keep_mistakes=99)).update(SCORES, TARGET, ids=range(60))
    assert len(metric.result().mistakes()) == (SCORES.argmax(1) != TARGET).sum()
