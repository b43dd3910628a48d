"""A real Trainer around a model whose logits are its inputs."""

import numpy as np
import pytest
from sklearn import metrics
from torch.utils.data import DataLoader

from tests.processes import on_ranks
from tests.support import expected, noisy_scores
from tests.trainers.hugging_face import MODES, PRED, TARGET, rows_of, trainer_of, transformers
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMatrix,
    ConfusionMetrics,
    EntityConfusionMetrics,
    MultilabelConfusionMetrics,
    real_rows,
)
from torch_confmat.huggingface import compute_metrics

accelerate = pytest.importorskip("accelerate")

# Four tokens and four classes make a shape that would fit either class axis.
LENGTHS = [4, 4, 4, 4, *np.random.default_rng(0).integers(1, 7, 21)]
TOKENS = np.concatenate([np.arange(6 * row + 1, 6 * row + length) for row, length in enumerate(LENGTHS)])
SITE, WEIGHT = np.arange(25) % 3, np.arange(25) / 4 + 1


def main(folder):
    rows = [{"input_ids": PRED[row], "labels": TARGET[row]} for row in range(25)]
    tokens = [
        {"input_ids": PRED[6 * row :][:length], "labels": [-100, *TARGET[6 * row :][1:length]]}
        for row, length in enumerate(LENGTHS)
    ]
    out = {}
    for mode, options in MODES.items():
        score = compute_metrics(ConfusionMetrics(4))
        trainer = trainer_of(folder, score, **options)
        for name, data in (("rows", rows), ("tokens", tokens)):
            out[mode, name] = trainer.evaluate(data)["eval_f1"], score.result.counts.tolist()
    metric = ConfusionMetrics(4, keep_samples=True, group_by="site", weighted=True)
    for mode, options in MODES.items():
        score = compute_metrics(metric, ids=[f"{row}.txt" for row in range(25)], groups=SITE, weight=WEIGHT)
        trainer_of(folder, score, **options).evaluate(rows)
        out[mode, "columns"] = score.result
    loader, metric = accelerate.Accelerator(cpu=True).prepare(DataLoader(rows[:11], 4)), ConfusionMetrics(4)
    for batch_idx, batch in enumerate(loader):
        metric.update(batch["input_ids"], batch["labels"], mask=real_rows(loader, batch_idx))
    out["accelerate"] = metric.result().counts.tolist()
    return out | {"processes": trainer.args.world_size}


@pytest.fixture(scope="module", params=[1, 2])
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return [main(folder)] if request.param == 1 else on_ranks(2, __name__, folder)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "counted"), [("rows", np.arange(25)), ("tokens", TOKENS)])
def test_each_sample_is_counted_once(ranks, mode, name, counted):
    target, pred = TARGET[counted], PRED[counted]
    for out in ranks:
        assert out["processes"] == len(ranks)
        assert out[mode, name] == (
            pytest.approx(metrics.f1_score(target, pred, average="macro")),
            expected(target, pred, 4),
        )


@pytest.mark.parametrize("mode", MODES)
def test_columns_stay_with_their_rows(ranks, mode):
    for out in ranks:
        result = out[mode, "columns"]
        for site, each in result.by("site").items():
            assert each.counts.tolist() == expected(
                TARGET[:25][site == SITE], PRED[:25][site == SITE], 4, WEIGHT[site == SITE]
            )
        assert {each.id for each in result.mistakes()} == {
            f"{row}.txt" for row in np.flatnonzero(PRED[:25] != TARGET[:25])
        }


def test_real_rows_on_accelerates_loader(ranks):
    assert [out["accelerate"] for out in ranks] == [expected(TARGET[:11], PRED[:11], 4)] * len(ranks)


@pytest.mark.parametrize("mode", MODES)
def test_every_kind_of_metric(mode, tmp_path):
    def evaluated(metric, preds, target):
        return trainer_of(tmp_path, compute_metrics(metric), **MODES[mode]).evaluate(rows_of(preds, target))

    scores, target = noisy_scores(25, 4)
    hot = np.eye(4, dtype=np.float32)[target]
    for head in (scores[:, :1], scores[:, :2] * np.float32([0, 1])):
        logged = evaluated(BinaryConfusionMetrics(from_logits=True, scores="auroc"), head, 1 * (target == 0))
        assert logged["eval_auroc"] == pytest.approx(metrics.roc_auc_score(target == 0, head[:, -1]))
    logged = evaluated(
        MultilabelConfusionMetrics(4, from_logits=True, scores=["exact_match", "average_precision"]), scores, hot
    )
    assert logged["eval_exact_match"] == metrics.accuracy_score(hot, scores > 0)
    assert logged["eval_average_precision"] == pytest.approx(metrics.average_precision_score(hot, scores))
    logged = evaluated(
        ConfusionMetrics(4, scores=["top2_accuracy", "f1"], average=None, soft_targets="argmax"), scores, hot
    )
    assert logged["eval_top2_accuracy"] == metrics.top_k_accuracy_score(target, scores)
    assert logged["eval_f1"] == pytest.approx(np.mean([logged[f"eval_f1/{index}"] for index in range(4)]))
    preds, tags = [[1, 2, 0], [3, 0, 0, 1, 2]] * 3, [[1, 2, 3], [3, -100, 0, 1, 0]] * 3
    logged = evaluated(EntityConfusionMetrics(["O", "B-A", "I-A", "B-B"]), preds, tags)
    assert (logged["eval_precision"], logged["eval_recall"]) == (2 / 3, 2 / 4)


def test_a_column_of_another_length_or_data_set_is_not_passed_over():
    score = compute_metrics(ConfusionMetrics(2, group_by="site"), groups={"site": ["a", "b"]})
    for rows in (1, 3):
        with pytest.raises(ValueError, match=f"2 entries, but the evaluation has (at least )?{rows} rows"):
            score(([0] * rows, [0] * rows))
    score(([0, 0], [0, 1]))
    with pytest.raises(ValueError, match="another data set"):
        score(([0, 0], [1, 1]))
    score.use(groups=["c"])
    score(([0], [0]))
    assert [list(each.by("site")) for each in score.results] == [["a", "b"], ["c"]]


def test_the_figure_and_the_report_of_a_resumed_run_with_two_data_sets(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    sets = {"news": rows_of(PRED[:9], TARGET[:9]), "web": rows_of(PRED[9:20], TARGET[9:20])}
    each_epoch = {
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "report_to": ["tensorboard"],
        "num_train_epochs": 2,
    }
    for checkpoint in (None, str(tmp_path / "checkpoint-2")):
        score = compute_metrics(ConfusionMetrics(4))
        trainer = trainer_of(tmp_path, score, [sets["news"], sets], **each_epoch)
        score.attach(trainer, report_dir=tmp_path / "report")
        trainer.train(checkpoint)
    saved = sorted(tmp_path.glob("report/results/*"))
    assert [path.name.split("_")[1:3] for path in saved] == [
        [f"eval-{name}", f"epoch{epoch}"] for epoch in (1, 2) for name in sets
    ]
    assert [ConfusionMatrix.load(path) for path in saved[2:]] == score.results
    assert [each.total for each in score.results] == [9, 11]
    logs = [events.EventAccumulator(str(path)).Reload() for path in tmp_path.rglob("events.*")]
    for log in logs:
        assert [each.step for each in log.Images("eval/web_confusion_matrix")] == [
            each.step for each in log.Scalars("eval/web_f1")
        ]
    assert logs


def test_a_failed_evaluation_leaves_nothing_for_the_next():
    score, batch = compute_metrics(ConfusionMetrics(2)), transformers.EvalPrediction
    score(batch(np.array([0]), np.array([1])), compute_result=False)
    with pytest.raises(ValueError, match="target holds 5"):
        score(batch(np.array([0]), np.array([5])), compute_result=False)
    assert score(batch(np.array([1]), np.array([1])))["accuracy"] == 1


def test_a_model_that_raises_halfway_leaves_nothing_for_the_next(tmp_path):
    score, rows = compute_metrics(ConfusionMetrics(4)), rows_of(PRED[:20], TARGET[:20])
    trainer = trainer_of(tmp_path, score, batch_eval_metrics=True)
    with pytest.raises(IndexError):
        trainer.evaluate(rows + rows_of([9] * 8, [0] * 8))
    trainer.evaluate(rows)
    assert score.result.total == 20


def test_of_several_label_columns_one_must_be_named(tmp_path):
    score = compute_metrics(ConfusionMetrics(4))
    rows = rows_of([0, 1, 2, 2], [0, 1, 2, 1])
    with pytest.raises(ValueError, match="Set label_names"):
        trainer_of(tmp_path, score, label_names=["labels", "input_ids"]).evaluate(rows)
    assert trainer_of(tmp_path, score, label_names=["labels"]).evaluate(rows)["eval_accuracy"] == 3 / 4


def test_a_data_set_without_columns_is_refused_until_it_has_them(tmp_path):
    sets = {"news": rows_of([0, 1], [0, 0]), "blogs": rows_of([1, 0], [0, 0])}
    score = compute_metrics(ConfusionMetrics(4, keep_samples=True), ids={"news": ["a", "b"]})
    trainer = trainer_of(tmp_path, score, [None, sets])
    with pytest.raises(ValueError, match=r"this evaluation is 'blogs'\. Add its columns"):
        trainer.evaluate()
    score.use(ids={"news": ["a", "b"], "blogs": ["x", "y"]})
    trainer.evaluate()
    assert [each.mistakes()[0].id for each in score.results[-2:]] == ["b", "x"]


def test_each_of_several_data_sets_has_its_own_columns(tmp_path):
    sets = {"news": rows_of([0, 1], [0, 0]), "old_news": rows_of([1, 1, 0], [0, 1, 0])}
    ids, groups = {"news": ["a", "b"], "old_news": ["x", "y", "z"]}, {"news": [1, 2], "old_news": {"site": [3, 3, 4]}}
    score = compute_metrics(ConfusionMetrics(4, keep_samples=True, group_by="site"), ids=ids, groups=groups)
    trainer = trainer_of(tmp_path, score, [None, sets])
    trainer.evaluate()
    assert [(each.mistakes()[0].id, list(each.by("site"))) for each in score.results] == [("b", [1, 2]), ("x", [3, 4])]


def test_a_data_set_that_is_not_the_trainers_is_known_by_its_length_or_refused(tmp_path):
    ids = {"eval": ["a", "b"], "test": ["x", "y", "z"]}
    score = compute_metrics(ConfusionMetrics(4, keep_samples=True), ids=ids)
    trainer = trainer_of(tmp_path, score, [None, rows_of([0, 1], [0, 0])])
    trainer.evaluate()
    trainer.predict(rows_of([1, 1, 0], [0, 1, 0]))
    assert [each.mistakes()[0].id for each in score.results] == ["b", "x"]
    with pytest.raises(ValueError, match=r"does not say which data set this is.*use\(\)"):
        trainer.predict(rows_of([2, 0], [0, 0]))
    score.use(ids=["p", "q"])
    trainer.predict(rows_of([2, 0], [0, 0]))
    assert score.result.mistakes()[0].id == "p"


def test_data_sets_of_one_length_that_lose_a_column_keep_their_own_ids(tmp_path):
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_dict({"input_ids": [0, 1, 1, 0], "labels": [0, 0, 0, 0], "text": list("abcd")})
    sets = {"first": table.select([0, 1]), "second": table.select([2, 3])}
    score = compute_metrics(ConfusionMetrics(4, keep_samples=True), ids={name: sets[name]["text"] for name in sets})
    trainer_of(tmp_path, score, [None, sets]).evaluate()
    assert [each.mistakes()[0].id for each in score.results] == ["b", "c"]


def test_with_persistent_workers_a_failed_evaluation_does_not_reach_the_next(tmp_path):
    score, rows = compute_metrics(ConfusionMetrics(4)), rows_of(PRED[:20], TARGET[:20])
    workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    trainer = trainer_of(tmp_path, score, [None, rows], batch_eval_metrics=True, **workers)
    calls = iter(range(100))
    trainer.model.register_forward_pre_hook(lambda *_: 1 / (next(calls) - 3) and None)
    with pytest.raises(ZeroDivisionError):
        trainer.evaluate()
    if trainer.get_eval_dataloader() is trainer.get_eval_dataloader():  # some releases make a new one each time
        with pytest.raises(RuntimeError, match="Evaluate again"):
            trainer.evaluate()
    trainer.evaluate()
    assert [each.total for each in score.results] == [20]
    assert score.result.counts.tolist() == expected(TARGET[:20], PRED[:20], 4)


def test_reordered_rows_are_refused_and_a_wrong_direction_too(tmp_path):
    new = hasattr(transformers.TrainingArguments, "train_sampling_strategy")
    by_length = {"train_sampling_strategy": "group_by_length"} if new else {"group_by_length": True}
    rows = rows_of([[0], [1, 2], [3]], [[0], [1, 1], [3]])
    with pytest.raises(ValueError, match="group_by_length reorders"):
        trainer_of(tmp_path, compute_metrics(ConfusionMetrics(4, group_by="sample")), **by_length).evaluate(rows)
    assert (
        trainer_of(tmp_path, compute_metrics(ConfusionMetrics(4)), **by_length).evaluate(rows)["eval_accuracy"] == 0.75
    )
    score = compute_metrics(ConfusionMetrics(4, from_logits=True, scores="ece"))
    with pytest.raises(ValueError, match="greater_is_better=False"):
        score.attach(trainer_of(tmp_path, score, metric_for_best_model="ece"))
    with pytest.raises(ValueError, match="greater_is_better=False"):
        trainer_of(tmp_path, score, metric_for_best_model="ece").evaluate(rows_of([0, 1], [0, 0]))
