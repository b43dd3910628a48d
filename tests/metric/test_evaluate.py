import json

import numpy as np
import pytest
import torch
from sklearn import metrics

from tests.support import PETS, noisy_scores
from torch_confmat import ConfusionMatrix, evaluate

pandas = pytest.importorskip("pandas")
PREDS, TARGET = ["dog", "cat", "cat", "dog"], ["dog", "snake", "cat", "cat"]


@pytest.mark.parametrize("dtype", [object, "string", "category", None])
def test_columns_of_names(dtype):
    preds, target = (np.array(each) if dtype is None else pandas.Series(each, dtype=dtype) for each in (PREDS, TARGET))
    result = evaluate(preds=preds, target=target)
    assert result.class_names == ("cat", "dog", "snake")
    assert result.counts.tolist() == metrics.confusion_matrix(TARGET, PREDS).tolist()


@pytest.mark.parametrize("dtype", ["Int64", "float64", object, "category", "uint8"])
def test_columns_of_numbers_sort_as_numbers(dtype):
    preds, target = [10, 2, 2, 30], [10, 10, 2, 2]
    result = evaluate(preds=pandas.Series(preds, dtype=dtype), target=torch.tensor(target))
    assert result.class_names == ("2", "10", "30")
    assert result.counts.tolist() == metrics.confusion_matrix(target, preds).tolist()


def test_scores_bring_their_width_and_a_table_its_names():
    scores, target = noisy_scores(50, 4)
    wanted = metrics.confusion_matrix(target % 3, scores.argmax(1), labels=range(4)).tolist()
    assert evaluate(preds=scores, target=target % 3).counts.tolist() == wanted
    named = evaluate(preds=pandas.DataFrame(scores, columns=list("dcba")), target=np.array(list("dcba"))[target % 3])
    assert (named.class_names, named.counts.tolist()) == (tuple("dcba"), wanted)


def test_binary_and_multilabel():
    table = pandas.DataFrame({"p": [0.9, 0.2, 0.7], "y": pandas.array([True, False, False], "boolean")})
    assert evaluate(preds=table.p, target=table.y, task="binary", from_logits=False).score("precision") == 0.5
    target = pandas.DataFrame({"a": [1, 0], "b": [1, 1]})
    result = evaluate(preds=target[["b", "a"]], target=target, task="multilabel")
    assert (result.class_names, result.score("accuracy")) == (("a", "b"), 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"target": pandas.Series(["dog", "cat", None, "cat"], dtype="string")}, "missing label .* row 2"),
        ({"preds": pandas.Series([0, 1, None, 1], dtype="Int64"), "target": [0, 1, 1, 0]}, "missing label .* row 2"),
        ({"class_names": ["dog", "cat"]}, "unknown label 'snake' in row 1"),
        ({"class_names": ["dog", "cat", "Snake", "SNAKE"]}, "'snake'"),
        ({"preds": pandas.Series(PREDS)[::-1], "target": pandas.Series(TARGET)}, "another order"),
        ({"preds": [0.3, 0.2, 0.1, 0.9], "target": [0, 1, 1, 0]}, "task='binary'"),
    ],
)
def test_what_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**{"preds": PREDS, "target": TARGET} | given)


def test_a_crosstab_is_matched_by_name():
    pets = pandas.Series(["dog", "dog", "dog", "cat"])
    for margins in (False, True):
        result = ConfusionMatrix(pandas.crosstab(pets, pets, margins=margins), ["dog", "cat"])
        assert result.counts.tolist() == [[3, 0], [0, 1]]
    ragged = ConfusionMatrix(pandas.crosstab(pandas.Series(TARGET), pandas.Series(PREDS)))
    assert ragged.counts.tolist() == metrics.confusion_matrix(TARGET, PREDS).tolist()


def test_one_classs_score_and_the_table_as_json():
    result = ConfusionMatrix(*PETS)
    assert [result.score("recall", of="cat"), result.score("dice", of=2)] == [6 / 7, 16 / 18]
    figures = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (figures["accuracy"], figures["matrix"], figures["classes"]["dog"]["precision"]) == (0.8, PETS[0], 0.75)
    assert ConfusionMatrix([[1, 0], [0, 0]]).to_dict()["classes"]["1"]["f1"] is None


@pytest.mark.parametrize("scale", [1e-90, 1e80, 1e-200, 1e200])
@pytest.mark.parametrize(
    "name", ["mcc", "kappa_quadratic", "fbeta", "specificity", "auroc", "average_precision", "ece"]
)
def test_the_scale_of_the_weights_does_not_matter(name, scale):
    scores, target = noisy_scores(60, 3)
    plain, scaled = (
        evaluate(preds=scores, target=target, from_logits=True, curves=True, weight=weight)
        for weight in (None, np.full(60, scale))
    )
    assert scaled.score(name) == pytest.approx(plain.score(name))
