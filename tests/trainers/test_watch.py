"""The callback hears what a module's own metric or loss is fed."""

import copy
import importlib
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanMetric, MetricCollection, wrappers
from torchmetrics import classification as tm

from tests.support import expected
from tests.trainers.echo import Resumable, pl, trainer
from tests.trainers.theirs import (
    NAMES,
    SCORES,
    TARGET,
    Theirs,
    collection,
    forward,
    ids_of,
    matrix_of,
    rows,
    update,
    wrong_among,
)
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, fuse
from torch_confmat.lightning import ConfusionMatrixCallback

pytestmark = pytest.mark.filterwarnings("error:::torch_confmat")


class FullState(tm.MulticlassAccuracy):
    full_state_update = True


class OursWithAnUpdate(ConfusionMetrics):
    full_state_update = True

    def update(self, preds, target):
        super().update(preds.softmax(1), target)


def accuracy():
    return tm.MulticlassAccuracy(4)


METRICS = {
    "one metric": accuracy,
    "a collection": collection,
    "curves": lambda: tm.MulticlassAUROC(4),
    "a full state": lambda: FullState(4),
    "sync on each step": lambda: tm.MulticlassRecall(4, dist_sync_on_step=True),
    "classwise": lambda: wrappers.ClasswiseWrapper(tm.MulticlassRecall(4, average=None)),
    "extremes": lambda: wrappers.MinMaxMetric(accuracy()),
    "a window": lambda: wrappers.Running(accuracy(), window=2),
    "after a bootstrap": lambda: MetricCollection({"a": wrappers.BootStrapper(accuracy(), 2), "b": accuracy()}),
    "fused": lambda: fuse(collection()),
    "one fused": lambda: fuse(accuracy()),
    "a fused exact match": lambda: fuse(tm.MulticlassExactMatch(4)),
    "ours": lambda: ConfusionMetrics(4),
    "ours, subclassed": lambda: OursWithAnUpdate(4),
}


def watching(module, function="validate", data=None, **arguments):
    callback = ConfusionMatrixCallback(verbose=False, **arguments)
    getattr(trainer(callback), function)(module, rows() if data is None else data, verbose=False)
    return callback.results


@pytest.mark.parametrize("feed", [update, forward])
@pytest.mark.parametrize("name", METRICS)
def test_every_stage_is_counted_once(name, feed):
    callback, module = ConfusionMatrixCallback(class_names=NAMES, verbose=False), Theirs(METRICS[name], feed)
    run = trainer(callback, max_epochs=2)
    run.fit(module, rows(30, shuffle=True), rows())
    run.test(module, rows(9), verbose=False)
    found = {stage: result.counts.tolist() for stage, result in callback.results.items()}
    assert found == {"train": matrix_of(slice(30)), "val": matrix_of(), "test": matrix_of(slice(9))}
    assert list(callback.results["val"].class_names) == NAMES
    assert ids_of(callback.results["val"]) == wrong_among(range(23))
    assert "the module's val_metric" in str(callback.results["val"])
    with pytest.raises(ValueError, match="because the loader shuffles"):
        callback.results["train"].mistakes()


def test_a_step_that_feeds_twice_is_counted_twice():
    def twice(module, metric, preds, target):
        metric(preds, target)
        metric(preds, target)

    assert watching(Theirs(lambda: FullState(4), twice))["val"].counts.tolist() == (2 * np.array(matrix_of())).tolist()


def test_a_batch_that_is_edited_after_it_was_fed():
    def then_edit(module, metric, preds, target):
        metric.update(target=target, preds=preds)
        preds.neg_()

    assert watching(Theirs(feed=then_edit))["val"].counts.tolist() == matrix_of()


@pytest.mark.parametrize("name", ["val_metric", "val_metric.f1", "val_metric.matrix", {"val": "val_metric"}, True])
def test_by_name(name):
    """`f1` follows `acc` in a compute group, and so is not called after the first batch."""
    assert watching(Theirs(), watch=name)["val"].counts.tolist() == matrix_of()


def test_with_a_metric_of_its_own():
    metric = ConfusionMetrics(4, scores="mcc", keep_samples=True)
    result = watching(Theirs(), metric=metric, watch=True)["val"]
    assert result.to_dict()["scores"]["mcc"] == pytest.approx(
        metrics.matthews_corrcoef(TARGET[:23], SCORES[:23].argmax(1))
    )
    assert ids_of(result) == wrong_among(range(23))


def test_two_callbacks_hear_one_metric():
    callbacks, module = [ConfusionMatrixCallback(name=name, verbose=False) for name in "ab"], Theirs(accuracy)
    before = vars(module.val_metric)["update"]
    trainer(*callbacks).validate(module, rows(), verbose=False)
    assert [each.results["val"].counts.tolist() for each in callbacks] == [matrix_of()] * 2
    assert vars(module.val_metric)["update"] is before


YES = (TARGET == 1).long()
LABELS = (SCORES + torch.randn(60, 4, generator=torch.Generator().manual_seed(0)) > 0.5).long()


def loader_of(preds, target):
    return DataLoader(TensorDataset(preds, target), 7)


def test_a_binary_metric_with_its_threshold():
    module, data = Theirs(lambda: tm.BinaryF1Score(0.3)), loader_of(SCORES[:, 1], YES)
    with pytest.raises(ValueError, match=r"Pass ConfusionMatrixCallback\(from_logits=True\)"):
        watching(module, data=data)
    result = watching(module, data=data, from_logits=True, class_names=["other", "dog"])["val"]
    assert result.counts.tolist() == expected(YES, SCORES[:, 1].sigmoid() > 0.3, 2)
    assert result.score("auroc") == pytest.approx(metrics.roc_auc_score(YES, SCORES[:, 1]))
    assert ids_of(result) == set(np.flatnonzero((SCORES[:, 1].sigmoid() > 0.3) != YES))


def test_hard_labels_need_no_word_on_logits():
    module = Theirs(tm.BinaryF1Score, lambda module, metric, preds, target: metric.update(preds > 0, target))
    result = watching(module, data=loader_of(SCORES[:, 1], YES))["val"]
    assert ids_of(result) == set(np.flatnonzero((SCORES[:, 1] > 0) != YES))
    result = watching(Theirs(accuracy), data=loader_of(SCORES.argmax(1), TARGET), from_logits=True)["val"]
    assert result.counts.tolist() == matrix_of(slice(60))


def test_a_multilabel_metric():
    module = Theirs(lambda: tm.MultilabelF1Score(4))
    result = watching(module, data=loader_of(SCORES.sigmoid(), LABELS), from_logits=False, class_names=NAMES)["val"]
    assert result.counts.tolist() == metrics.multilabel_confusion_matrix(LABELS, SCORES > 0).tolist()
    assert ids_of(result) == set(np.flatnonzero(((SCORES > 0) != LABELS).any(1)))


def test_pixels_with_an_ignored_value_and_their_pictures(tmp_path):
    scores, masks = SCORES.view(10, 2, 3, 4).movedim(-1, 1), TARGET.view(10, 2, 3).clone()
    masks[:, 0, 0] = 255
    module, shown = Theirs(lambda: tm.MulticlassJaccardIndex(4, ignore_index=255)), []
    report = {"report_dir": tmp_path, "show": lambda index: shown.append(index) or f"scene {index}"}
    result = watching(module, data=loader_of(scores, masks), **report)["val"]
    assert result.counts.tolist() == expected(masks[masks != 255], scores.argmax(1)[masks != 255], 4)
    assert set() < set(shown) <= set(range(10))


def to_loss(module, metric, preds, target):
    module.criterion(preds, target=target)


@pytest.mark.parametrize(
    ("loss", "preds", "target", "wanted"),
    [
        (nn.CrossEntropyLoss(ignore_index=0), SCORES, TARGET, matrix_of(TARGET != 0)),
        (nn.BCEWithLogitsLoss(), SCORES[:, 1:2], YES[:, None].float(), expected(YES, SCORES[:, 1] > 0, 2)),
        (nn.BCELoss(), SCORES.sigmoid(), LABELS.float(), metrics.multilabel_confusion_matrix(LABELS, SCORES > 0)),
    ],
)
def test_a_loss(loss, preds, target, wanted):
    module = Theirs(nn.Identity, to_loss)
    module.criterion = loss
    with pytest.raises(ValueError, match=r"finds no classification metric.* as in watch='criterion'"):
        watching(module, data=loader_of(preds, target))
    assert np.array_equal(watching(module, data=loader_of(preds, target), watch="criterion")["val"].counts, wanted)
    assert not loss._forward_hooks


def test_a_loss_whose_arguments_do_not_tell_the_task():
    module, data = Theirs(nn.Identity, to_loss), loader_of(SCORES, torch.eye(4)[TARGET] * 0.8 + 0.05)
    module.criterion = nn.CrossEntropyLoss()
    with pytest.raises(ValueError, match=r"ConfusionMetrics\(classes, soft_targets='argmax'\)"):
        watching(module, data=data, watch="criterion")
    result = watching(module, data=data, watch="criterion", metric=ConfusionMetrics(4, soft_targets="argmax"))["val"]
    assert result.counts.tolist() == matrix_of(slice(60))


class Masked(tm.MulticlassAccuracy):
    def update(self, preds, targets, mask):
        super().update(preds[mask], targets[mask])


def test_a_subclass_with_its_own_update_needs_extract():
    module = Theirs(lambda: Masked(4), lambda module, metric, preds, target: metric(preds, target, mask=target > 0))
    with pytest.raises(ValueError, match=r"extract=lambda arguments, batch: \(arguments\[0\], arguments\[1\]\)"):
        watching(module)
    found = watching(module, extract=lambda arguments, batch: (arguments[0], arguments[1]))
    assert found["val"].counts.tolist() == matrix_of()
    found = watching(module, extract=lambda given, batch: {"preds": given[0], "target": given[1], "mask": given[2]})
    assert found["val"].counts.tolist() == matrix_of(np.flatnonzero(TARGET[:23] > 0))


def test_loaders_that_feed_unlike_metrics():
    def by_loader(module, both, preds, target):
        both[module.loader].update(preds, target)

    module = Theirs(lambda: nn.ModuleList([accuracy(), tm.BinaryAccuracy()]), by_loader)
    found = watching(module, data=[rows(), loader_of(SCORES[:, 1], YES)], from_logits=True)
    assert found["val/dataloader_idx_0"].counts.tolist() == matrix_of()
    assert found["val/dataloader_idx_1"].counts.tolist() == expected(YES, SCORES[:, 1] > 0, 2)


def test_a_stage_that_feeds_nothing_is_not_counted():
    callback = ConfusionMatrixCallback()
    module = Theirs(feed=lambda module, metric, *batch: module.training or metric.update(*batch))
    trainer(callback, num_sanity_val_steps=0).fit(module, rows(), rows())
    assert list(callback.results) == ["val"]


def test_it_says_at_once_if_no_stage_feeds_anything():
    module = Theirs(feed=lambda *given: None)
    module.mean = MeanMetric()
    with pytest.raises(UserWarning, match="'mean', 'test_metric', 'train_metric', 'val_metric'"):
        trainer(ConfusionMatrixCallback()).fit(module, rows(), rows())
    assert module.global_step == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"watch": "val_metrics"}, "no such submodule. These could be watched: 'test_metric'"),
        ({"watch": {"valid": "val_metric"}}, "The keys of watch must be some of"),
        ({"watch": 3}, "watch must be True"),
        ({"watch": False}, "needs a metric"),
        ({"watch": {"val": "val_metric"}, "stages": "test"}, "watch has no name for it"),
        ({"metric": BinaryConfusionMetrics(), "from_logits": True}, "With a metric, pass them to it"),
        ({"class_names": ["cat", "dog"]}, "class_names"),
    ],
)
def test_arguments_that_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        watching(Theirs(), **arguments)


def log_all(module, metric, preds, target):
    metric(preds, target)
    stage = "train" if module.training else "val"
    module.log_dict({f"{stage}_{key}": metric[key] for key in ("acc", "f1")}, on_step=False, on_epoch=True)


def test_the_module_is_as_without_it(tmp_path):
    class Copies(pl.Callback):
        def on_validation_batch_start(self, trainer, module, *batch):
            self.pickled, self.copied = pickle.dumps(module.val_metric), copy.deepcopy(module.val_metric)

    def fit(*callbacks):
        module, copies = Theirs(feed=log_all), Copies()
        (run := trainer(*callbacks, copies, max_epochs=2)).fit(module, rows(30), rows())
        logged = {key: run.callback_metrics[key].item() for key in ("train_acc", "val_acc", "val_f1")}
        return logged, list(module.state_dict()), copies

    callback = ConfusionMatrixCallback()
    without, heard = fit(), fit(callback)
    assert heard[:2] == without[:2]
    assert b"torch_confmat" not in heard[2].pickled
    assert not hasattr(heard[2].copied["acc"].update, "ears")
    assert pickle.loads(pickle.dumps(callback.results))["val"].counts.tolist() == matrix_of()


@pytest.mark.parametrize("watch", [None, "criterion"])
def test_nothing_stays_on_the_module_after_a_failure(watch):
    def fail(module, metric, preds, target):
        module.criterion(preds, target)
        metric.update(preds, target)
        raise RuntimeError("out of memory")

    for make in (accuracy, lambda: ConfusionMetrics(4)):
        module = Theirs(make, fail)
        module.criterion = nn.CrossEntropyLoss()
        before = vars(module.val_metric).get("update")
        with pytest.raises(RuntimeError, match="out of memory"):
            watching(module, watch=watch)
        assert vars(module.val_metric).get("update") is before
        assert not module.criterion._forward_hooks
    assert not module.val_metric._counter.link.ears


@pytest.mark.parametrize("watch", [None, "criterion"])
def test_a_compiled_module(watch):
    def both(module, metric, preds, target):
        module.criterion(preds, target)
        metric.update(preds, target)

    module, graphs = Theirs(accuracy, both), []
    module.criterion = nn.CrossEntropyLoss()
    compiled = torch.compile(module, backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    callback, sizes = ConfusionMatrixCallback(watch=watch), []
    counting = pl.callbacks.LambdaCallback(on_train_epoch_end=lambda *_: sizes.append(len(graphs)))
    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trainer(callback, counting, max_epochs=4).fit(compiled, rows(20), rows(20))
    assert callback.results["val"].counts.tolist() == callback.results["train"].counts.tolist() == matrix_of(slice(20))
    assert sizes[1] == sizes[-1] > 0


def test_a_resumed_epoch_keeps_its_counts(tmp_path):
    def data():
        return Resumable(TensorDataset(SCORES[:30], TARGET[:30]), 4)

    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, save_top_k=-1)
    trainer(ConfusionMatrixCallback(), saver).fit(Theirs(), data(), rows())
    trainer(callback := ConfusionMatrixCallback()).fit(Theirs(), data(), rows(), ckpt_path=tmp_path / "step=3.ckpt")
    assert callback.results["train"].counts.tolist() == matrix_of(slice(30))


def test_from_yaml_alone(tmp_path, monkeypatch):
    pytest.importorskip("jsonargparse")
    cli = importlib.import_module(f"{pl.__name__}.cli")

    class Configured(Theirs):
        def __init__(self):
            super().__init__()

        def val_dataloader(self):
            return rows()

    (tmp_path / "run.yaml").write_text(f"""
trainer:
  logger: false
  callbacks:
    - class_path: torch_confmat.lightning.ConfusionMatrixCallback
      init_args: {{class_names: [cat, dog, fox, owl], watch: {{val: val_metric}}, report_dir: {tmp_path / "reports"}}}
""")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py"])
    run = cli.LightningCLI(Configured, args=["validate", "--config", str(tmp_path / "run.yaml")]).trainer
    [result] = [each.results["val"] for each in run.callbacks if isinstance(each, ConfusionMatrixCallback)]
    assert (result.counts.tolist(), list(result.class_names)) == (matrix_of(), NAMES)
    assert (tmp_path / "reports" / "report.html").exists()


def test_a_tuned_threshold_and_a_best_score():
    callback = ConfusionMatrixCallback(from_logits=True, tune_threshold="f1", best="auroc", verbose=False)
    run, module, data = trainer(callback), Theirs(tm.BinaryF1Score), loader_of(SCORES[:, 1], YES)
    run.fit(module, data, data)
    assert run.callback_metrics["val_auroc_best"].item() == pytest.approx(metrics.roc_auc_score(YES, SCORES[:, 1]))
    run.test(module, data, verbose=False)
    precision, recall, _ = metrics.precision_recall_curve(YES, SCORES[:, 1])
    assert callback.results["test"].score("f1") == pytest.approx(np.nanmax(2 / (1 / precision + 1 / recall)))
