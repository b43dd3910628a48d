"""A label means the same class at every door."""

import datetime
import enum
import unicodedata

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from sklearn import metrics

from tests.inputs.tables import TABLES, pandas, polars, pyarrow
from tests.support import seeded, shared
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMatrix,
    ConfusionMetrics,
    EntityConfusionMetrics,
    MultilabelConfusionMetrics,
    evaluate,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # ordinary, right use gets no warning

CONTAINERS = [list, np.array, pandas.Series, pandas.Categorical, polars.Series, pyarrow.array]
WORDS = ["ant", "bee", "café", "dog"]
# Each family holds the ways to write the same classes.
SPELLINGS = {
    "indices": [int, float, str, lambda at: f"{at}.0"],
    "from nine": [lambda at: at + 9, lambda at: at + 9.0, lambda at: str(at + 9)],
    "words": [WORDS.__getitem__, lambda at: WORDS[at].encode(), lambda at: unicodedata.normalize("NFD", WORDS[at])],
    "bools": [bool, int, float],
}


@st.composite
def predictions(draw):
    family = draw(st.sampled_from(list(SPELLINGS)))
    size = 2 if family == "bools" else draw(st.integers(2, 4))
    pairs = draw(st.lists(st.tuples(*[st.integers(0, size - 1)] * 2), max_size=12))
    target, preds = zip(*pairs, *((at, (at + 1) % size) for at in range(size)), strict=True)

    def written(labels):
        return draw(st.sampled_from(CONTAINERS))([*map(draw(st.sampled_from(SPELLINGS[family])), labels)])

    names = [SPELLINGS[family][0](at) for at in range(size)]
    heads = draw(st.permutations(range(size)))
    table = draw(st.sampled_from(list(TABLES.values())))({names[at]: np.eye(size)[list(preds), at] for at in heads})
    return family, names, written(preds), table, written(target), metrics.confusion_matrix(target, preds).tolist()


@hypothesis.settings(seeded, max_examples=150)
@hypothesis.given(predictions())
def test_every_form_gives_one_matrix_through_every_door(drawn):
    family, names, preds, table, target, wanted = drawn
    found = evaluate(preds=preds, target=target, ids=range(len(target)))
    assert found.counts.tolist() == wanted
    headed = evaluate(preds=table, target=target, ids=range(len(target)))
    assert headed.paired_test(found).difference == 0
    assert headed.compare(found).grew == headed.compare(found).only_after == []
    for given in (preds, table):
        named = evaluate(preds=given, target=target, class_names=names)
        assert (named + found).counts.tolist() == (2 * np.array(wanted)).tolist()
    crosstab = pandas.crosstab(*(np.array(np.asarray(each).tolist(), object) for each in (target, preds)))
    assert ConfusionMatrix(crosstab).counts.tolist() == wanted

    metric = ConfusionMetrics(class_names=names)
    if family == "from nine" and not isinstance(np.asarray(target).tolist()[0], str):
        with pytest.raises(ValueError, match="classes run from 0"):  # to `update`, an integer is an index
            metric.update(table, target)
    else:
        metric.update(table, target)
        assert metric.result().counts.tolist() == wanted


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("heads", [[1, 0], [1, 2, 3], [3, 1, 2], [2, 0, 1]], ids=str)
def test_heads_that_name_the_classes_decide(table, heads):
    target = sorted(heads) * 2
    scores = table({head: np.equal(target, head) * 1.0 for head in heads})
    assert evaluate(preds=scores, target=target).score("accuracy") == 1


def test_heads_of_labels():
    target = pandas.DataFrame({"cat": [1, 0], "dog": [0, 1]})
    preds = target[["dog", "cat"]].rename(columns=str.title)
    assert MultilabelConfusionMetrics(2)(preds, target)["accuracy"] == 1
    for heads in (["Dog", "Cat"], ["p_dog", "p_cat"], ["dog (%)", "cat (%)"]):
        for given in (target, target.add_prefix("y_")):
            assert evaluate(preds=preds.set_axis(heads, axis=1), target=given, task="multilabel").score("accuracy") == 1
    with pytest.raises(ValueError, match="headed 'dog', 'kitty', but the classes are 'cat', 'dog'"):
        evaluate(preds=preds.set_axis(["dog", "kitty"], axis=1), target=target, task="multilabel")


def test_unnamed_columns_that_could_be_in_two_orders_are_refused():
    with pytest.raises(ValueError, match="class_names"):
        evaluate(preds=np.eye(11), target=[*map(str, range(11))])


def test_numbers_against_names_need_class_names():
    with pytest.raises(ValueError, match="class_names"):
        evaluate(preds=[0, 1, 0], target=["cat", "dog", "cat"])
    assert evaluate(preds=[0, 1, 0], target=["cat", "dog", "cat"], class_names=["cat", "dog"]).score("accuracy") == 1
    assert evaluate(preds=[3, 4], target=["1", "2"]).score("accuracy") == 0


def test_numbers_as_text_are_in_their_own_order():
    target, preds = [*range(1, 13)] * 2, [*range(1, 13), *range(2, 13), 12]
    wanted = metrics.cohen_kappa_score(target, preds, weights="quadratic")
    result = evaluate(preds=[*map(str, preds)], target=[*map(str, target)])
    assert result.score("kappa_quadratic") == pytest.approx(wanted) == pytest.approx(0.9808, abs=5e-5)
    assert evaluate(preds=[1.0, 2.0], target=[1.0, 2.0], class_names=[1.0, 2.0]).score("accuracy") == 1


def test_an_integer_that_fits_as_a_name_and_as_an_index_is_refused():
    names = ["2", "1", "0"]
    for door in (ConfusionMetrics(class_names=names).update, lambda **given: evaluate(**given, class_names=names)):
        with pytest.raises(ValueError, match="as a mapping"):
            door(preds=[0], target=[0])
        door(preds=["0"], target=["0"])
    ConfusionMetrics(class_names=dict(enumerate(names)), exclude_from_average=0).clone().update([0], [0])
    assert evaluate(preds=[0], target=[0], class_names=dict(enumerate(names))).counts[0, 0] == 1
    with pytest.raises(ValueError, match="name as a string"):
        evaluate(preds=[2, 3, 5], target=[2, 3, 5], exclude_from_average=1)
    assert evaluate(preds=[2, 3, 2], target=[2, 3, 5], exclude_from_average=5).score("recall") == 1
    with pytest.raises(ValueError, match="as a string"):
        evaluate(preds=[1, 2, 3], target=[1, 2, 3]).score("recall", of=1)
    metric = ConfusionMetrics(class_names=["1", "2", "3"], exclude_from_average="2")
    metric.on_invalid = "warn"  # its settings are made again, from the index that "2" became
    assert metric.exclude_from_average == (1,)


def test_the_positive_class_is_named_or_else_refused():
    screen = {"preds": ["cancer", "normal", "normal", "normal"], "target": ["cancer", "cancer", "normal", "normal"]}
    with pytest.raises(ValueError, match="positive="):
        evaluate(**screen, task="binary")
    assert evaluate(**screen, positive="cancer").score("sensitivity") == 0.5
    assert evaluate(preds=["no", "yes"], target=["yes", "yes"], task="binary").score("recall") == 0.5
    with pytest.raises(ValueError, match="3 classes"):
        evaluate(**screen, positive="Cancer!")
    assert evaluate(preds=[0.2], target=["ok"], positive="ill", from_logits=False).counts.tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize(("positive", "negative"), [("fraud", "normal"), ("yes", "no"), (0, 1), (1, 2), (False, True)])
def test_one_score_is_the_positive_classs_with_curves_groups_and_saving(positive, negative, tmp_path):
    random = np.random.default_rng(0)
    ill = random.random(200) < 0.3
    scores, sites = (0.3 * ill + 0.7 * random.random(200)), np.arange(200) % 2
    target = [positive if each else negative for each in ill]
    more = {"from_logits": False, "curves": True, "ids": range(200), "groups": {"site": sites}}
    result = ConfusionMatrix.load(evaluate(preds=scores, target=target, positive=positive, **more).save(tmp_path / "r"))
    assert result.score("auroc") == pytest.approx(metrics.roc_auc_score(ill, scores))
    moved = result.at_threshold(0.4).by("site")[1]
    assert moved.score("f1") == pytest.approx(metrics.f1_score(ill[1::2], scores[1::2] > 0.4))
    assert f"positive class, {int(positive) if positive is False else positive}." in str(result)


def test_a_metric_whose_class_0_is_positive(make):
    target, logits = torch.tensor([0, 0, 0, 1, 1, 9]), torch.tensor([-2.0, -1, 1, 3, -1, 0])
    wanted = metrics.confusion_matrix(target[:5] == 0, logits[:5] < 0).tolist()
    for preds in (torch.stack([0 * logits, logits], 1), -logits, (logits > 0).long(), logits > 0):
        settings = {"class_names": ["ill", "well"], "positive": "ill", "from_logits": True, "ignore_index": 9}
        metric = make(kind=BinaryConfusionMetrics, **settings)
        result = make.count(metric.clone(), preds, target)
        assert (result.counts.tolist(), result.class_names) == (wanted, ("well", "ill"))
    with pytest.raises(ValueError, match="positive"):
        BinaryConfusionMetrics().merge_state(BinaryConfusionMetrics(positive=0))


def test_a_clinical_score_averaged_over_two_classes_is_refused():
    given = {"target": [1] * 10 + [0] * 10, "preds": [1] * 6 + [0] * 13 + [1]}
    with pytest.raises(ValueError, match="positive="):
        evaluate(**given).score("sensitivity")
    with pytest.raises(ValueError, match="specificity_macro"):
        ConfusionMetrics(2, scores=["specificity"])
    for settings in ({"scores": "specificity_macro"}, {"scores": "specificity", "average": "macro"}):
        assert ConfusionMetrics(2, **settings)(**given) == 0.75
    assert evaluate(**given).score("specificity", "macro") == evaluate(**given).score("recall") == 0.75
    assert [evaluate(**given, positive=1).score(name) for name in ("sensitivity", "specificity")] == [0.6, 0.9]


def test_answers_that_are_no_class(tmp_path):
    target = ["pos", "neg", "pos", "neg"]
    with pytest.raises(ValueError, match=r"unknown=.*class_names"):
        evaluate(preds=["pos", "neg", "I think pos", "n/a"], target=target)
    for last in ("n/a", None, float("nan")):
        given = {"preds": ["pos", "neg", "I think pos", last], "target": target, "unknown": "wrong"}
        result = evaluate(**given, ids=range(4), groups={"site": list("aabb")})
        result = ConfusionMatrix.load(result.save(tmp_path / "r"))
        assert (result.class_names, result.counts[:, 2].tolist()) == (("neg", "pos", "(none)"), [1, 1, 0])
        assert (result.score("f1"), result.score("accuracy")) == (pytest.approx(2 / 3), 0.5)
        assert (result.by("site")["b"].score("recall"), len(result.mistakes())) == (0, 2)
        assert evaluate(**given, positive="pos").counts.tolist() == [[1, 1], [1, 1]]
    numbers = evaluate(preds=[0, 7, np.nan, 1], target=[0, 1, 1, -1], unknown="wrong", ignore_index=-1)
    assert numbers.counts.tolist() == [[1, 0, 0], [0, 0, 2], [0, 0, 0]]


def test_unreadable_answers_on_real_predictions():
    data = shared("20news.npz")
    target, preds = (data["class_names"][data[name]].astype(object) for name in ("target", "pred"))
    preds[::50] = [f"answer {n}" for n in range(len(preds[::50]))]
    wanted = metrics.f1_score(target, preds, labels=data["class_names"], average="macro")
    assert evaluate(preds=preds, target=target, unknown="wrong").score("f1") == pytest.approx(wanted)


def test_keys_as_pandas_makes_them():
    Site, days = enum.Enum("Site", "NORTH SOUTH"), pandas.to_datetime(["2024-01-01", "2024-01-02"])
    given = {"preds": [0, 1], "target": [0, 0]}
    for column, keys in [
        (pandas.cut(pandas.Series([5, 50]), [0, 18, 99]), ["(0, 18]", "(18, 99]"]),
        ([Site.NORTH, Site.SOUTH], ["NORTH", "SOUTH"]),
        *((each, ["2024-01-01", "2024-01-02"]) for each in (days, days.to_numpy(), days.date, polars.Series(days))),
    ]:
        groups = evaluate(**given, groups={"key": column}).by("key")
        assert (list(groups), groups[list(column)[1]].score("accuracy")) == (keys, 0)
    assert datetime.date(2024, 1, 2) in groups
    for ids in ([1.0, 2.0], pandas.Series([1.0, 2.0]), torch.tensor([1.0, 2.0])):
        assert evaluate(**given, ids=ids).mistakes()[0].id == 2
    with pytest.raises(TypeError, match="integers or strings"):
        evaluate(**given, ids=torch.tensor([1.0, 2.0**24]))
    for table in TABLES.values():
        assert list(evaluate(**given, groups=table({"a": ["x", "y"], "b": [1, 1]})).by("a")) == ["x", "y"]
    metric = ConfusionMetrics(2, group_by="site")
    for key in (3, torch.tensor(3), "north"):
        metric.update(*given.values(), groups=key)
    assert {key: each.total for key, each in metric.result().by("site").items()} == {3: 4, "north": 2}


def test_sentences_of_unequal_length():
    seqeval = pytest.importorskip("seqeval.metrics")
    tags = ["O", "B-PER", "I-PER", "B-LOC"]
    target = [["B-PER", "I-PER", "O", "B-LOC"], ["B-LOC"], [], ["O", "B-PER"]]
    preds = [["B-PER", "O", "O", "B-LOC"], ["B-LOC"], [], ["B-PER", "B-PER"]]
    scores = [torch.eye(4)[[*map(tags.index, row)]] for row in preds]
    for given in (preds, pandas.Series(preds), scores):
        assert EntityConfusionMetrics(tags)(given, target)["f1"] == pytest.approx(seqeval.f1_score(target, preds))
    with pytest.raises(ValueError, match="Sentence 0 has 1 tokens in preds, but 4"):
        EntityConfusionMetrics(tags).update([["O"], *preds[1:]], target)


@pytest.mark.parametrize(("name", "task"), [("imdb.npz", "binary"), ("cifar10.npz", "multiclass")])
def test_probabilities_called_logits_are_refused(name, task):
    data = shared(name)
    for rows in (32, None):
        with pytest.raises(ValueError, match="from_logits=False"):
            evaluate(preds=data["probs"][:rows], target=data["target"][:rows], task=task, from_logits=True)


def test_an_untrained_networks_small_logits_are_not():
    torch.manual_seed(0)
    for width in (1, 4, 16, 64) * 25:
        inputs, target = torch.rand(32, width), torch.arange(32) % 2
        BinaryConfusionMetrics(from_logits=True).update(torch.nn.Linear(width, 1)(inputs), target)
        ConfusionMetrics(2, from_logits=True).update(torch.nn.Linear(width, 2)(inputs), target)
