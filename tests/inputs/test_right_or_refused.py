"""Each input gives the one right answer or a refusal, and never a warning."""

import io

import hypothesis
import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import strategies as st
from sklearn import metrics
from torch.nn.functional import one_hot

from tests.inputs.tables import TABLES, pandas, polars, pyarrow
from tests.processes import on_ranks
from tests.support import expected, noisy_labels, noisy_scores, seeded
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMatrix,
    ConfusionMetrics,
    EntityConfusionMetrics,
    MultilabelConfusionMetrics,
    evaluate,
)
from torch_confmat._common import devices

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
EVERY_TABLE = TABLES | {
    "batch": lambda columns: pyarrow.record_batch({str(head): values for head, values in columns.items()}),
    "records": lambda columns: np.rec.fromarrays(list(columns.values()), names=[*map(str, columns)]),
}
WORDS = ["sea lion", "cat", "cow", "polar bear", "lion", "mid", "low", "high", "toxic", "severe toxic", "x1", "x10"]
TYPED = [str, str.upper, str.title, " {} ".format]
HEADS = [
    "{}".format,
    "p_{}".format,
    "{} score".format,
    lambda n: f"prob{str(n).title()}",
    lambda n: f"p_{n}".replace(" ", "_"),
]


@st.composite
def tables(draw):
    """Scores under heads, labels as typed, a target, and for each pair of true names how many rows there are."""
    size, words = draw(st.integers(2, 12)), draw(st.booleans())
    names = draw(st.permutations(WORDS))[:size] if words else list(range(size))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    target, preds = (random.permutation(np.r_[:size, random.integers(size, size=9)]) for _ in range(2))
    head, order = draw(st.sampled_from(HEADS)), draw(st.permutations(range(size)))
    columns = {head(names[at]): np.where(preds == at, 0.6, 0.4 / (size - 1)) for at in order}
    stray = draw(st.sampled_from([None, None, "id", "Unnamed: 0", "loss", "file"]))
    if stray:
        values = {"loss": random.random(len(preds)) + 0.5, "file": np.array([f"{n}.png" for n in range(len(preds))])}
        columns = {stray: values.get(stray, np.arange(len(preds)))} | columns
    typed = [draw(st.sampled_from(TYPED))(names[at]) if words else names[at] for at in preds]
    levels, labels = draw(st.permutations(names)), [names[at] for at in target]
    holders = [list, pandas.Series, lambda each: pandas.Series(pandas.Categorical(each, levels, ordered=True))]
    holder = draw(st.sampled_from(holders + [lambda each: polars.Series(each, dtype=polars.Enum(levels))] * words))
    table = draw(st.sampled_from(list(EVERY_TABLE.values())))(columns)
    order = levels if holder not in holders[:2] else None
    return table, stray, typed, holder(labels), names, order, metrics.confusion_matrix(target, preds)


@hypothesis.settings(seeded, max_examples=300)
@hypothesis.given(tables())
def test_any_order_spelling_and_table_gives_the_right_matrix_and_a_stray_column_is_named(drawn):
    table, stray, typed, target, names, levels, wanted = drawn
    texts = [*map(str, names)]

    def check(result):
        places = [result.class_names.index(name) for name in texts]
        assert result.counts.numpy()[np.ix_(places, places)].tolist() == wanted.tolist()

    doors = [
        lambda preds: evaluate(preds=preds, target=target),
        lambda preds: evaluate(preds=preds, target=target, class_names=names),
    ]
    doors.append(
        lambda preds: ((metric := ConfusionMetrics(class_names=names)).update(preds, target), metric.result())[1]
    )
    for door in doors:
        check(door(typed))
        if stray is None:
            check(door(table))
        else:
            with pytest.raises(ValueError, match=f"'{stray}'"):
                door(table)
    if levels is not None:
        assert evaluate(preds=typed, target=target).class_names == tuple(map(str, levels))


SAVED = {
    "with its index": (lambda table: table.to_csv(), {"index_col": 0}),
    "semicolons and decimal commas": (
        lambda table: table.to_csv(sep=";", decimal=",", index=False),
        {"sep": ";", "decimal": ","},
    ),
    "a space after each comma": (lambda table: table.to_csv(index=False).replace(",", ", "), {}),
    "Windows, with a byte-order mark": (lambda table: "\ufeff" + table.to_csv(index=False, lineterminator="\r\n"), {}),
    "quoted": (lambda table: table.to_csv(index=False, quoting=1), {}),
    "in capitals": (lambda table: table.rename(columns=str.upper).to_csv(index=False), {}),
    "rounded to whole numbers": (lambda table: table.to_csv(index=False, float_format="%.0f"), {}),
}


def predictions():
    scores = {"p_dog": [0.8, 0.1, 0.7, 0.2], "p_cat": [0.1, 0.8, 0.2, 0.1], "p_fox": [0.1, 0.1, 0.1, 0.7]}
    return pandas.DataFrame(scores | {"label": ["dog", "cat", "cat", "fox"]})


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(form):
    write, options = SAVED[form]
    table = pandas.read_csv(io.BytesIO(write(predictions()).encode()), **options)
    result = evaluate(preds=table.iloc[:, :3], target=table.iloc[:, 3])
    assert result.counts.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (predictions().to_csv(), {}, "'Unnamed: 0'"),
        (predictions().to_csv(sep=";", decimal=",", index=False), {"sep": ";"}, "decimal comma"),
        (predictions().to_csv(index=False) + ",,,\n", {}, "missing label in row 4"),
    ],
)
def test_a_table_that_was_read_wrongly_is_refused_with_the_cause(text, options, cause):
    table = pandas.read_csv(io.StringIO(text), **options)
    with pytest.raises(ValueError, match=cause):
        evaluate(preds=table.drop(columns="label"), target=table.label)


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_a_declared_order_of_levels_is_kept(kind):
    levels, target = ["low", "mid", "high"], ["high", "low", "mid", "low", "mid", "high"]
    perfect = np.eye(3)[[*map(levels.index, target)]]
    column = polars.Series(target, dtype=polars.Enum(levels))
    column = pandas.Series(pandas.Categorical(target, levels, ordered=True)) if kind == "pandas" else column
    result = evaluate(preds=["mid", "low", "high", "mid", "mid", "high"], target=column)
    assert result.score("kappa_quadratic") == pytest.approx(4 / 7)
    assert evaluate(preds=perfect, target=column).score("accuracy") == 1
    for rows in (4, 6):  # as predict_proba has them
        with pytest.raises(ValueError, match=r"predict_proba.*class_names"):
            evaluate(preds=perfect[:rows, [2, 0, 1]], target=column[:rows])
    assert evaluate(preds=perfect[:, [2, 0, 1]], target=column, class_names=sorted(levels)).score("accuracy") == 1


@pytest.mark.parametrize("head", ["normal", "p_normal", "probNormal"])
def test_a_lone_score_of_the_negative_class_is_refused(head):
    table, target = pandas.DataFrame({head: [0.1, 0.9]}), ["cancer", "normal"]
    metric = BinaryConfusionMetrics(from_logits=False, class_names=target, positive="cancer")
    for preds in (table, table[head]):
        with pytest.raises(ValueError, match="positive class, 'cancer'"):
            evaluate(preds=preds, target=target, positive="cancer", from_logits=False)
        with pytest.raises(ValueError, match="positive class, 'cancer'"):
            metric.update(preds, target)
        assert evaluate(preds=preds, target=target, positive="normal", from_logits=False).score("accuracy") == 1


def test_loose_labels_fit_one_class_or_are_refused():
    given = {"preds": ["Cat", "dog ", "cat"], "target": ["cat", "dog", "cat"]}
    for more in ({}, {"class_names": ["cat", "dog"]}, {"unknown": "wrong"}):
        assert evaluate(**given, **more).score("accuracy") == 1
    with pytest.raises(ValueError, match="differ only by case"):
        evaluate(preds=["a", "b"], target=["a", "A"])
    assert evaluate(preds=["a", "a"], target=["a", "A"], class_names=["a", "A"]).counts.tolist() == [[1, 0], [1, 0]]
    codes = ["250.0", "250.00"]
    assert evaluate(preds=codes[::-1], target=codes).counts.tolist() == [[0, 1], [1, 0]]
    for more in ({}, {"unknown": "wrong"}):
        with pytest.raises(ValueError, match=r"fits '250\.0', '250\.00' alike"):
            evaluate(preds=["250", "250.0"], target=codes, **more)


@pytest.mark.parametrize(
    ("preds", "target", "fix"),
    [
        ([0, 0, 1, 1], [0, 0, 255, 255], "target > 0"),
        ([0, 1, 1], [0, 1, -100], "ignore_index=-100"),
        ([0, 1, -1], [0, 1, 1], "unknown="),
        ([0, 1, 2] * 10, [1, 2, 3] * 10, "number their classes differently"),
        ([0, 1] * 10, [-1, 1] * 10, "number their classes differently"),
        ([], [], "no rows"),
        (pandas.DataFrame({"id": [7, 8, 9], "prob_0": [0.9, 0.2, 0.1], "prob_1": [0.1, 0.8, 0.9]}), [0, 1, 1], "'id'"),
        (pandas.DataFrame({"z": [0.5, 3.0], "logit_0": [2.0, -1.0], "logit_1": [0.0, 1.0]}), [0, 1], "'z'"),
    ],
)
def test_refusals_name_the_fix(preds, target, fix):
    with pytest.raises(ValueError, match=fix):
        evaluate(preds=preds, target=target)


def test_misses():
    ignored = evaluate(preds=[1, 2, 0, 1], target=[1, 2, 1, 0], ignore_index=0, num_classes=3, unknown="wrong")
    assert ignored.score("f1") == pytest.approx(5 / 6)
    assert evaluate(preds=["no idea", "pass"], target=[0, 1], unknown="wrong").score("accuracy") == 0


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool])
def test_one_hot_integers(make, dtype):
    preds, target = (
        one_hot(torch.tensor([each])).movedim(-1, 1).to(dtype) for each in ([[0, 1], [2, 2]], [[0, 2], [1, 2]])
    )
    assert make.count(make(3, soft_targets="argmax"), preds, target).score("accuracy") == 0.5
    assert evaluate(preds=preds, target=target, soft_targets="argmax").score("accuracy") == 0.5
    with pytest.raises(ValueError, match="soft_targets='argmax'"):
        make.count(make(3), preds, target)
    with pytest.raises(ValueError, match=r"not one-hot|out of range"):
        make.count(make(3, soft_targets="argmax"), preds, torch.full((1, 3, 2, 2), 128))


def test_signs_add_up_over_batches_of_one_row(make):
    logits, target = noisy_scores(12, 3)
    for metric, rows, fix in (
        (make(3, from_logits=True), zip(torch.tensor(logits).softmax(1), target, strict=True), "from_logits=False"),
        (make(3), zip(np.eye(3, dtype=int)[target], np.eye(3, dtype=int)[target], strict=True), "one-hot"),
    ):
        with pytest.raises(ValueError, match=fix):
            for preds, label in rows:
                make.count(metric, preds[None], label[None])


def test_masks_as_others_give_them():
    preds, target = (torch.tensor(each).view(2, 1, 3, 4) for each in noisy_labels(24, 3))
    (metric := ConfusionMetrics(3)).update(preds.float(), target.float())
    assert metric.result().counts.tolist() == expected(target, preds, 3)
    scores, colours = torch.randn(2, 3, 5, 6), torch.full((2, 3, 5, 6), 128, dtype=torch.uint8)
    for metric, batch, cause in [
        (ConfusionMetrics(2), (preds / 4, target % 2), "BinaryConfusionMetrics"),
        (ConfusionMetrics(3), (scores, colours), "RGB mask"),
        (ConfusionMetrics(3), (scores.argmax(1), colours.movedim(1, -1)), "RGB mask"),
        (ConfusionMetrics(3), (preds, target / 255), "divided by 255"),
        (ConfusionMetrics(3), (preds, target * 0.4), "smoothed"),
        (ConfusionMetrics(2), ([0, 0, 1, 1], [0, 0, 255, 255]), r"target > 0.*ignore_index=255"),
    ]:
        with pytest.raises(ValueError, match=cause):
            metric.update(*batch)


def test_pixels_of_probabilities_called_logits_are_refused_and_leave_nothing():
    target, metric = torch.arange(4096).view(1, 64, 64) % 3 == 0, BinaryConfusionMetrics(from_logits=True)
    with pytest.raises(ValueError, match="from_logits=False"):
        metric.update(0.12 + 0.76 * target, target)
    metric.update(4.0 * target - 2, target)
    assert metric.result().total == 4096


def test_tables_of_counts():
    rows = polars.DataFrame({"actual": [2, 0, 1, 2, 0], "predicted": [0, 0, 1, 1, 0], "n": 1})
    pivot = rows.pivot("predicted", index="actual", values="n", aggregate_function="sum")
    for table in (pivot, pandas.read_csv(io.StringIO(pivot.write_csv()))):
        assert ConfusionMatrix(table).counts.tolist() == [[2, 0, 0], [0, 1, 0], [1, 1, 0]]
    with_totals = [[6, 2, 8], [1, 6, 7], [7, 8, 15]]
    with pytest.raises(ValueError, match="totals"):
        ConfusionMatrix(with_totals)
    assert ConfusionMatrix(with_totals, list("abc")).total == 60


def test_thirty_thousand_heads_are_matched_without_a_search_for_each():
    heads = np.random.default_rng(0).permutation(30_000)
    table = pyarrow.table({f"p_class {at}": [float(at == 7), float(at == 20_000)] for at in heads})
    result = evaluate(preds=table, target=["class 7", "class 20000"], class_names=[f"class {n}" for n in range(30_000)])
    assert result.score("accuracy") == 1


def test_a_groupings_name_is_escaped_too():
    groups = evaluate(preds=[0, 1], target=[0, 1], groups={"=g": ["a", "b"]}).by("=g")
    assert groups.to_pandas(escape_formulas=True).index.name == "'=g"


# Results


@pytest.mark.parametrize("entities", [False, True])
def test_pixels_and_entities_get_intervals_only_from_groups(entities):
    target = np.ones((20, 32, 32) if not entities else (20, 30), int)
    preds = target + (np.arange(20) < 4).reshape(-1, *[1] * (target.ndim - 1))
    new, score = (lambda **more: ConfusionMetrics(3, **more)), "accuracy"
    if entities:
        new, score = (lambda **more: EntityConfusionMetrics(["O", "B-A", "B-B"], **more)), "f1"
    (plain := new()).update(preds, target)
    (grouped := new(group_by="sample")).update(preds, target)
    assert grouped.result().interval(score) == pytest.approx((0.58, 0.97), abs=0.035)
    for result in (plain.result(), grouped.result().by("sample")[5]):
        with pytest.raises(ValueError, match="group_by='sample'"):
            result.interval(score)


def test_rows_that_share_an_id_are_one_unit_or_are_refused(tmp_path):
    preds, target = noisy_labels(400, 3)
    once = evaluate(preds=preds, target=target, ids=range(400))
    assert sum([once] * 5).interval("accuracy") == pytest.approx(once.interval("accuracy"), abs=0.01)
    metric = ConfusionMetrics(3, group_by="sample", scores="accuracy_mean_sample")
    metric.update(preds.reshape(4, 100), target.reshape(4, 100), ids=[0, 1, 0, 1])
    with pytest.raises(ValueError, match="an id of its own"):
        metric.compute()
    assert "no scores by sample" in str(metric.result())
    assert metric.result().to_html(tmp_path / "report.html").exists()


def test_a_threshold_out_of_reach_is_refused():
    result = evaluate(preds=[0.0, 0, 0, 1], target=[1, 1, 0, 1], task="binary", from_logits=False, curves=True)
    with pytest.raises(ValueError, match=r"would reach 0\.8571"):
        result.best_threshold()


def test_the_loss_of_soft_targets_is_refused():
    settings = {"from_logits": True, "soft_targets": "argmax"}
    with pytest.raises(ValueError, match="hard labels"):
        ConfusionMetrics(2, scores="log_loss", **settings)
    with pytest.raises(ValueError, match="hard labels"):
        evaluate(preds=[[2.0, 0]], target=[[0.7, 0.3]], ids=[0], **settings).score("log_loss")


def test_a_loss_of_too_many_labels_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"3\.8 GB"):
        MultilabelConfusionMetrics(10_000_000, from_logits=True, scores="log_loss")


def main(folder):
    dist.init_process_group("gloo")
    rank, found = dist.get_rank(), {}
    (scores, truth), (preds, target), in_order = noisy_scores(30, 4), noisy_labels(200, 4), np.arange(200) // 50
    batches = {"scores": (scores, truth), "labels": (preds, target), "sorted": (in_order[rank::2], in_order[rank::2])}
    batches["constant"] = np.zeros((100, 4)), in_order[rank::2]
    for name, batch in batches.items():
        for settings in ({}, {"group_by": "sample"}):
            (metric := ConfusionMetrics(4, **settings)).update(*batch)
            found.setdefault(name, set()).add(metric.result().total)
    devices.is_host = lambda device: False
    (metric := ConfusionMetrics(4, from_logits=True)).update(torch.tensor(scores).softmax(1) if rank else scores, truth)
    with pytest.raises(ValueError, match="from_logits=False"):  # on the rank that saw nothing wrong too
        metric.compute()
    return found


@pytest.mark.slow
def test_rows_that_every_rank_has_are_counted_once_where_chance_cannot_explain_it(tmp_path):
    assert (
        on_ranks(2, __name__, tmp_path) == [{"scores": {30}, "labels": {200}, "sorted": {200}, "constant": {200}}] * 2
    )
