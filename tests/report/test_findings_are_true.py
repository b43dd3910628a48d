"""Draws results with absent, ignored, excluded and tied classes, and holds each finding to scikit-learn."""

import re
from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

from torch_confmat import ConfusionMatrix, EntityConfusionMetrics, evaluate
from torch_confmat._report.data import findings_panel

FIGURE = r"(\d\.\d{4})"


def sentences(result):
    return [f"{line['lead']} {line['detail']}" for line in findings_panel.data(result._record)["lines"]]


class Drawn:
    def __init__(self, seed):
        random = np.random.default_rng(seed)
        occurring, absent = int(random.integers(3, 7)), int(random.choice([0, 1, 50]))
        self.classes = occurring + absent
        target = np.repeat(np.arange(occurring), 300)
        wrong = np.tile(np.arange(300), occurring) < random.choice([10, 10, 10, 120], occurring)[target]
        preds = np.where(wrong, (target + 1) % occurring, target)
        if absent:
            preds[random.choice(len(preds), 60, replace=False)] = occurring + np.arange(60) % absent
        order = random.permutation(len(target))
        self.ignored, self.excluded = (int(each) if random.random() < 0.4 else None for each in (0, 1))
        settings = {"ignore_index": self.ignored, "exclude_from_average": [1] * (self.excluded is not None)}
        self.result = evaluate(preds=preds[order], target=target[order], num_classes=self.classes, **settings)
        self.target, self.preds = target[target != self.ignored], preds[target != self.ignored]
        self.f1 = metrics.f1_score(self.target, self.preds, labels=range(self.classes), average=None, zero_division=0)
        seen = np.union1d(self.target, self.preds).tolist()
        self.scored = [each for each in seen if each not in (self.ignored, self.excluded)]
        self.occurring = [each for each in self.scored if each < occurring]

    def check(self, sentence):
        """Gives the kind of the sentence."""
        if found := re.match(rf"The (worst )?class (?:is )?“(\d+)”.* f1 is {FIGURE}, against {FIGURE}", sentence):
            index = int(found[2])
            rest = np.mean([self.f1[each] for each in self.occurring if each != index])
            assert index in self.occurring and self.f1[index] < rest
            assert [float(found[3]), float(found[4])] == pytest.approx([self.f1[index], rest], abs=1e-4)
            is_alone = (self.f1[self.occurring] == self.f1[index]).sum() == 1
            assert not found[1] or (self.f1[index] == self.f1[self.scored].min() and is_alone)
            return "class"
        if found := re.search(rf"never a target here. The macro f1 is {FIGURE}, and {FIGURE}", sentence):
            wanted = [self.f1[self.scored].mean(), self.f1[self.occurring].mean()]
            assert [float(each) for each in found.groups()] == pytest.approx(wanted, abs=1e-4)
            return "macro"
        found = re.match(r"(?:The|One of the (\d+)) largest .* “(\d+)” taken for “(\d+)”. That is (\d+) of", sentence)
        errors = metrics.confusion_matrix(self.target, self.preds, labels=range(self.classes))
        np.fill_diagonal(errors, 0)
        assert errors[int(found[2]), int(found[3])] == int(found[4]) == errors.max()
        assert int(found[1] or 1) == (errors == errors.max()).sum()
        return "tie" if found[1] else "confusion"


def test_each_sentence_of_drawn_results():
    kinds = Counter()
    for seed in range(150):
        drawn = Drawn(seed)
        kinds.update((drawn.check(each), drawn.classes > 50) for each in sentences(drawn.result))
    assert min(kinds[kind, many] for kind in ("class", "macro", "confusion") for many in (False, True)) >= 10
    assert kinds["tie", False] >= 10


def test_a_label_that_never_occurs_is_not_in_the_rest():
    target = np.zeros((400, 4), int)
    target[:200, :3] = 1
    preds = target.copy()
    preds[:80, 0] = preds[:5, 1] = preds[:7, 2] = 0
    found = sentences(evaluate(preds=preds, target=target, task="multilabel"))
    f1 = metrics.f1_score(target, preds, average=None, zero_division=0)
    assert f"“0” is weak. Its f1 is {f1[0]:.4f}, against {f1[1:3].mean():.4f}" in found[0]
    assert "because “3” is never a target" in found[1]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ([["O", "O", "B-PER"]], "is spurious."),
        ([["B-PER", "I-PER", "O"]] * 2 + [["B-PER", "I-PER", "B-PER"]], "is spurious or has a wrong boundary."),
    ],
)
def test_only_the_kinds_of_entity_error_that_occur(wrong, words):
    metric = EntityConfusionMetrics(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"])
    preds = [["B-PER", *each[1:]] for each in wrong] * 40 + [["B-LOC", "O", "O"]] * 40
    metric.update(preds, [["B-PER", "O", "O"]] * (len(preds) - 40) + [["B-LOC", "O", "O"]] * 40)
    assert any(f"a “PER” that {words}" in each for each in sentences(metric.result()))


def test_a_comparison_lists_the_scores_that_were_asked_for():
    before, after = ConfusionMatrix([[2, 2], [0, 4]]), ConfusionMatrix([[4, 0], [0, 4]])
    comparison = after.compare(before)
    assert list(comparison.scores) == ["accuracy", "precision", "recall", "f1"]
    assert "mcc" not in str(comparison)
    assert comparison.scores["mcc"].before == pytest.approx(
        metrics.matthews_corrcoef([0] * 4 + [1] * 4, [0] * 2 + [1] * 6)
    )


def test_the_advice_for_a_score_that_evaluate_did_not_keep():
    given = {"preds": [0.1, 0.7, 0.4, 0.8], "target": [0, 0, 1, 1], "task": "binary", "from_logits": False}
    with pytest.raises(ValueError, match="Pass evaluate curves=True"):
        evaluate(**given).score("auroc")
    assert evaluate(**given, curves=True).score("auroc") == 0.75
