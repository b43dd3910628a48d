"""The metric inside a LightningModule, on one process. test_in_module_ddp.py has the ranks."""

import copy
import pickle
import signal

import numpy as np
import pytest
import torch
import torchmetrics
from sklearn import metrics
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.wrappers import ClasswiseWrapper

from tests.processes import run
from tests.support import ODD_NAMES
from tests.trainers.echo import Echo, loader, pl, trainer
from tests.trainers.logging_module import PREDS, TARGET, Logs, floats, log_whole, of_rows, sklearn_scores, thirteen_rows
from torch_confmat import BinaryConfusionMetrics, ConfusionMatrix, ConfusionMetrics, Score, evaluate, real_rows
from torch_confmat._common import devices
from torch_confmat._metric import scoring
from torch_confmat.lightning import ConfusionMatrixCallback

no_warning_of_ours = pytest.mark.filterwarnings("error:The (counts|scores|module):UserWarning")


@no_warning_of_ours
def test_log_dict_gives_each_epochs_scores_with_one_compute_and_resets(tmp_path, monkeypatch):
    computes, scores_of = [], scoring.scores_of
    monkeypatch.setattr(
        scoring, "scores_of", lambda total, settings: computes.append(settings.prefix) or scores_of(total, settings)
    )
    saver = pl.callbacks.ModelCheckpoint(tmp_path, monitor="val_f1", mode="max")
    module, fit = Logs(), trainer(saver, pl.callbacks.EarlyStopping("val_f1", mode="max"), max_epochs=2)
    fit.fit(module, thirteen_rows(), thirteen_rows())
    assert floats(fit.callback_metrics) == pytest.approx(
        sklearn_scores(TARGET, PREDS, "train_") | sklearn_scores(TARGET, PREDS, "val_")
    )
    assert saver.best_model_score.item() == pytest.approx(0.6127, abs=1e-4)
    assert computes == ["val_", "val_", "train_", "val_", "train_"]  # the first is the sanity check's
    assert (module.val_scores.update_count, module.fit_scores.result().total) == (0, 0)
    assert list(torch.load(saver.best_model_path)["state_dict"]) == ["scale"]

    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert trainer().validate(twin, thirteen_rows(), verbose=False) == [
            pytest.approx(sklearn_scores(TARGET, PREDS, "val_"))
        ]


def test_step_and_epoch_values_and_one_key_with_options_of_its_own(tmp_path):
    def step(module, metric, preds, target):
        metric(preds, target)
        module.log_dict(metric, on_step=True, on_epoch=True)
        module.log("f1", metric["f1"], prog_bar=True, on_step=False, on_epoch=True)

    logger = pl.loggers.CSVLogger(tmp_path)
    (fit := trainer(logger=logger, limit_val_batches=0)).fit(Logs(step=step), thirteen_rows())
    logged = np.genfromtxt(f"{logger.log_dir}/metrics.csv", delimiter=",", names=True)
    by_batch = [sklearn_scores(TARGET[at : at + 4], PREDS[at : at + 4])["f1"] for at in range(0, 13, 4)]
    assert logged["train_f1_step"][:4].tolist() == pytest.approx(by_batch)
    assert [logged["train_f1_epoch"][-1], logged["f1"][-1]] == pytest.approx([0.6127] * 2, abs=1e-4)
    assert list(fit.progress_bar_metrics) == ["f1"]


def test_step_values_that_update_cannot_give_are_warned_of():
    module = Logs(step=lambda module, metric, *batch: (metric.update(*batch), module.log_dict(metric)))
    with pytest.warns(UserWarning, match="nothing was logged"):
        trainer(limit_val_batches=0).fit(module, thirteen_rows())


@pytest.mark.parametrize("way", ["whole", "one score", "in a collection"])
def test_each_of_several_loaders_has_its_own_scores_and_the_metric_keeps_them_all(way):
    class Pooling(Logs):
        def on_validation_epoch_end(self):
            self.total = (self.val_scores["f1"] if way == "in a collection" else self.val_scores).result().total

    def log_one(module, metric, *batch):
        metric.update(*batch)
        module.log("val_f1", metric)

    metric = ConfusionMetrics(4) if way == "whole" else ConfusionMetrics(4, scores="f1")
    metric = torchmetrics.MetricCollection({"f1": metric}) if way == "in a collection" else metric
    module = Pooling(metric, log_one if way == "one score" else log_whole)
    for _ in range(2):
        logged = trainer().validate(module, [loader(9 + index, seed=index) for index in range(3)], verbose=False)
        assert module.total == 30
        for index, own in enumerate(logged):
            assert own[f"val_f1/dataloader_idx_{index}"] == pytest.approx(
                sklearn_scores(*of_rows(9 + index, index))["f1"]
            )


@pytest.mark.parametrize("scores", ["recall", "recall_per_class"])
@pytest.mark.parametrize("kind", ["CSVLogger", "TensorBoardLogger", "MLFlowLogger"])
def test_real_loggers_take_the_keys_of_any_class_names(kind, scores, tmp_path):
    pytest.importorskip({"MLFlowLogger": "mlflow", "TensorBoardLogger": "tensorboard"}.get(kind, "csv"))
    mlflow = {"tracking_uri": f"sqlite:///{tmp_path}/runs.db", "artifact_location": str(tmp_path)}
    logger = getattr(pl.loggers, kind)(**mlflow if kind == "MLFlowLogger" else {"save_dir": tmp_path})
    metric = ConfusionMetrics(class_names=["猫", "犬", ".", ODD_NAMES[3]], scores=scores, average="none")
    [logged] = trainer(logger=logger).validate(Logs(metric), loader(40), verbose=False)
    assert list(logged.values()) == pytest.approx(metrics.recall_score(*of_rows(40), average=None).tolist())
    cats = "__0" if kind == "MLFlowLogger" else "猫"
    assert {f"val_{scores}/{cats}", f"val_{scores}/a_b_3"} < logged.keys()
    if kind == "MLFlowLogger":
        assert logger.experiment.get_run(logger.run_id).data.metrics == pytest.approx(logged | {"epoch": 0})


def test_the_old_package_name_works_too():
    validated = "t.trainer().validate(t.Logs(), t.thirteen_rows())"
    code = f"import {__name__} as t; print({validated}[0]['val_f1'], t.pl.__name__)"
    pytest.importorskip("pytorch_lightning")
    f1, package = run("-c", code, env={"LIGHTNING_PACKAGE": "pytorch_lightning"}, fresh=True).split()[-2:]
    assert (float(f1), package) == (pytest.approx(0.6127, abs=1e-4), "pytorch_lightning")


def test_a_compiled_module_logs_it():
    module = torch.compile(Logs(), backend="eager")
    assert trainer().validate(module, thirteen_rows(), verbose=False) == [
        pytest.approx(sklearn_scores(TARGET, PREDS, "val_"))
    ]


def test_several_scores_under_one_key_are_refused_with_the_fix():
    module = Logs(step=lambda module, metric, *batch: (metric.update(*batch), module.log("all", metric)))
    with pytest.raises(ValueError, match=r"Use self.log_dict\(metric\)"):
        trainer().validate(module, thirteen_rows())


@pytest.mark.parametrize("queued", [False, True], ids=["on the CPU", "as on a device"])
def test_nan_is_left_out_of_training_but_ends_validation(queued, monkeypatch):
    monkeypatch.setattr(devices, "is_host", lambda device: not queued)
    data = thirteen_rows()
    data.dataset.tensors[0][4:8] = torch.nan
    fit = trainer(limit_val_batches=0, precision="bf16-mixed")
    with pytest.warns(UserWarning, match="NaN score at 4 positions.*left out"):
        fit.fit(Logs(), data)
    kept = [0, 1, 2, 3, 8, 9, 10, 11, 12]
    assert floats(fit.callback_metrics) == pytest.approx(
        sklearn_scores(np.take(TARGET, kept), np.take(PREDS, kept), "train_")
    )
    with pytest.raises(ValueError, match="NaN score"):
        trainer().validate(Logs(), data)


@no_warning_of_ours
def test_the_callback_can_draw_for_a_module_that_logs_the_same_keys():
    class Both(Logs):
        def validation_step(self, batch, batch_idx):
            super().validation_step(batch, batch_idx)
            return {"preds": batch[0], "target": batch[1]}

    callback = ConfusionMatrixCallback((module := Both()).val_scores, verbose=False)
    assert trainer(callback).validate(module, thirteen_rows(), verbose=False) == [
        pytest.approx(sklearn_scores(TARGET, PREDS, "val_"))
    ]
    assert callback.results["val"].total == 13


@pytest.mark.parametrize("in_callback", [False, True])
def test_a_score_that_fails_in_one_epoch_is_nan_there(in_callback):
    metric = ConfusionMetrics(3, scores={"odds": Score(lambda counts: 1 / int(counts[1, 2])), "f1": "f1"})
    module = Echo(lambda module, outputs: outputs) if in_callback else Logs(metric)
    data = DataLoader(TensorDataset(*thirteen_rows().dataset.tensors, torch.arange(13)), 4)
    fit = trainer(*[ConfusionMatrixCallback(metric, best="f1")] * in_callback)
    with pytest.warns(UserWarning, match="ZeroDivisionError.*NaN"):
        fit.fit(module, data, data)
    assert fit.callback_metrics["val_odds"].isnan()
    assert fit.callback_metrics["val_f1"].item() == pytest.approx(0.6127, abs=1e-4)


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs signals")
def test_a_checkpoint_from_a_signal_within_an_update_is_saved(tmp_path, monkeypatch):
    from torch_confmat._tallies.row_buffer import RowBuffer

    (metric := ConfusionMetrics(3, group_by="sample")).persistent(True)
    fit, add, signals = trainer(limit_val_batches=0), RowBuffer.add, [signal.SIGUSR1]
    monkeypatch.setattr(RowBuffer, "add", lambda *given: (signals and signal.raise_signal(signals.pop()), add(*given)))
    before = signal.signal(signal.SIGUSR1, lambda *_: fit.save_checkpoint(tmp_path / "requeue.ckpt"))
    with pytest.warns(UserWarning, match="saved without its counts"):
        fit.fit(Logs(metric), thirteen_rows())
    signal.signal(signal.SIGUSR1, before)
    assert fit.callback_metrics["train_f1"].item() == pytest.approx(0.6127, abs=1e-4)
    (resumed := Logs(metric)).load_state_dict(torch.load(tmp_path / "requeue.ckpt")["state_dict"])
    assert resumed.fit_scores.update_count == 0


# Without a Trainer


def test_prefixes_and_keys():
    metric = ConfusionMetrics(
        class_names=["a", "b", "c"], scores=["accuracy", "f1_per_class"], prefix="val/", postfix="@1"
    )
    metric.update(PREDS, TARGET)
    assert list(metric.compute()) == ["val/accuracy@1", *(f"val/f1_per_class/{name}@1" for name in "abc")]
    assert metric["accuracy"] is metric["val/accuracy@1"]
    assert metric["f1_per_class/c"].compute().item() == pytest.approx(metrics.f1_score(TARGET, PREDS, average=None)[2])
    twin = metric.clone(postfix="")
    assert (twin.compute()["val/accuracy"].item(), metric.postfix, metric.state_dict()) == (8 / 13, "@1", {})
    assert pickle.loads(pickle.dumps(metric["accuracy"])).compute().item() == 8 / 13
    metric.scores = ["mcc"]
    assert [key for key, _ in metric.items()] == ["val/mcc@1"]
    with pytest.raises(KeyError, match="It has mcc"):
        metric["f1"]
    with pytest.raises(TypeError, match="only reads"):
        metric["mcc"].update(PREDS, TARGET)
    with pytest.raises(ValueError, match="would do nothing"):
        evaluate(preds=PREDS, target=TARGET, prefix="val_")


@pytest.mark.parametrize("settings", [{"scores": "f1_per_class"}, {"scores": "f1", "average": None}])
def test_a_wrapper_is_copied_and_moved_as_a_wrapper_and_gives_numbers(settings):
    wrapper = torch.nn.Sequential(ClasswiseWrapper(ConfusionMetrics(3, **settings), prefix="f1_").clone()).double()[0]
    wanted = dict(zip(["f1_0", "f1_1", "f1_2"], metrics.f1_score(TARGET, PREDS, average=None), strict=True))
    assert type(wrapper) is ClasswiseWrapper
    assert floats(wrapper(PREDS, TARGET)) == pytest.approx(wanted) == floats(wrapper.compute())
    with pytest.raises(ValueError, match="one score for each class"):
        ClasswiseWrapper(ConfusionMetrics(3))(PREDS, TARGET)


def test_it_does_not_rest_on_torchmetrics_names_for_its_wrappers():
    code = """
import pathlib, torchmetrics.metric as theirs
exec(pathlib.Path(theirs.__file__).read_text().replace("_wrap_", "_enclose_"), renamed := dict(vars(theirs)))
import sys, torchmetrics
torchmetrics.Metric = renamed["Metric"]
for name in [name for name in sys.modules if name.startswith("torch_confmat")]:
    del sys.modules[name]
from torch_confmat import ConfusionMetrics
metric, seen = ConfusionMetrics(2, scores="accuracy"), []
for preds in ([0, 1], [0, 0]):
    metric(preds, [0, 1]), seen.append(metric.compute().item()), metric.reset()
print(hasattr(metric, "_enclose_compute"), seen)
"""
    assert run("-c", code).splitlines()[-1] == "True [1.0, 0.5]"


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ({"scores": "accuracy", "average": "macro"}, "balanced_accuracy"),
        ({"scores": ["top2_accuracy"], "average": "none"}, "top2_recall"),
        ({"task": "binary"}, "BinaryConfusionMetrics"),
        ({"top_k": 5}, "top5_accuracy"),
        ({"validate_args": False}, "always on"),
        ({"ignore_index": [0, 255]}, "exclude_from_average"),
        ({"ignore_empty": True}, "group_by"),
    ],
)
def test_torchmetrics_words_get_ours(arguments, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        ConfusionMetrics(3, **arguments)


def test_a_macro_accuracy_is_refused_by_a_result_too():
    with pytest.raises(ValueError, match="balanced_accuracy"):
        ConfusionMatrix([[3, 0], [1, 0]]).score("accuracy", "macro")


def test_real_rows_names_a_missing_loader():
    with pytest.raises(TypeError, match="leave the mask out"):
        real_rows(None, 0)


@pytest.mark.parametrize(("zero_division", "wanted"), [(0, 0.5), (1, 0.75)])
def test_an_empty_image_scores_a_zero_division_above_zero(zero_division, wanted):
    metric = BinaryConfusionMetrics(group_by="sample", scores="iou_mean_sample", zero_division=zero_division)
    assert metric([[0, 0], [1, 0]], [[0, 0], [1, 1]]).item() == metric.compute().item() == wanted


def test_ignore_empty_gives_monais_dice_everywhere(tmp_path):
    monai = pytest.importorskip("monai.metrics")
    target = torch.tensor([[[0, 0], [1, 1]], [[0, 2], [2, 1]], [[0, 0], [0, 2]]])
    preds = torch.tensor([[[0, 2], [1, 1]], [[0, 2], [1, 1]], [[1, 0], [0, 2]]])
    (theirs := monai.DiceMetric(num_classes=3))(preds[:, None], target[:, None])
    metric = ConfusionMetrics(3, group_by="sample", scores="dice_mean_sample", ignore_empty=True)
    wanted = pytest.approx(theirs.aggregate().item())
    assert metric(preds, target).item() == wanted
    result = ConfusionMatrix.load(metric.result().save(tmp_path / "result.json"))
    assert result.score("dice_mean_sample") == result.by("sample").score("dice") == wanted
    assert result.to_dict()["scores"]["dice_mean_sample"] == wanted
    assert result.by("sample").score("dice", ignore_empty=False) != wanted


def test_the_version_is_the_packages():
    import importlib.metadata

    import torch_confmat

    if not list(importlib.metadata.distributions(name="torch_confmat")):
        pytest.skip("the package is not installed")
    assert torch_confmat.__version__ == importlib.metadata.version("torch_confmat")
