import warnings

import numpy as np
import pytest
import torch

from tests.processes import run
from tests.trainers.callbacks import Logging, callback, counts, expected_f1
from tests.trainers.echo import Echo, Resumable, dataset, loader, pl, trainer, truth
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback

pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers")
KEYS = ["accuracy", "precision", "recall", "f1"]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true"])
def test_each_stage_and_epoch_is_counted_apart(precision):
    counter = callback()
    fit = trainer(counter, max_epochs=2, precision=precision)
    fit.validate(Echo(), loader(9, seed=3))
    fit.fit(Echo(), loader(30, shuffle=True), loader(25, seed=1))
    assert set(fit.callback_metrics) == {f"{stage}_{key}" for stage in ("train", "val") for key in KEYS}
    assert fit.callback_metrics["val_f1"].item() == expected_f1(25, seed=1)
    assert fit.test(Echo(), loader(13, seed=2))[0]["test_f1"] == expected_f1(13, seed=2)
    assert counts(counter) == {"train": truth(30), "val": truth(25, seed=1), "test": truth(13, seed=2)}


def test_the_sanity_check_leaks_nothing():
    counter, seen = callback(), []
    watch = pl.callbacks.LambdaCallback(
        on_train_start=lambda fit, _: seen.append((counts(counter), dict(fit.callback_metrics)))
    )
    trainer(counter, watch).fit(Echo(), loader(8), loader(25))
    assert seen == [({}, {})]


def test_fast_dev_run():
    counter = callback()
    trainer(counter, fast_dev_run=True).fit(Echo(), loader(30), loader(25))
    assert counts(counter) == {"train": truth(30, rows=slice(4)), "val": truth(25, rows=slice(4))}


def test_the_table_is_printed_once_after_validate_and_test_but_not_in_fit(capsys):
    fit, printed = trainer(callback()), []
    for call in (
        lambda: fit.fit(Echo(), loader(8), loader(8)),
        lambda: fit.validate(Echo(), loader(8)),
        lambda: fit.test(Echo(), loader(8)),
    ):
        call()
        printed.append(capsys.readouterr().out.count("actual \\ predicted"))
    assert printed == [0, 1, 1]


def test_several_loaders_and_per_class_keys():
    counter = ConfusionMatrixCallback(ConfusionMetrics(class_names=list("abcd"), scores="f1"), per_class=True)
    fit = trainer(counter)
    fit.validate(Echo(), {"one": loader(25), "two": loader(30, seed=1)})
    assert counts(counter) == {"val/dataloader_idx_0": truth(25), "val/dataloader_idx_1": truth(30, seed=1)}
    assert fit.callback_metrics["val_f1/dataloader_idx_1"].item() == expected_f1(30, seed=1)
    assert np.array([fit.callback_metrics[f"val_f1/{name}/dataloader_idx_0"] for name in "abcd"]) == expected_f1(
        25, None
    )
    fit.validate(Echo(), loader(9))
    assert counts(counter) == {"val": truth(9)}


@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_every_monitor_sees_this_validations_value(interval, tmp_path):
    def edit(module, outputs):
        """Accuracy is 1/4 at the first validation, then 2/4, 3/4, 2/4."""
        right = [1, 2, 3, 2, 1][max(0, round(module.global_step / (4 * interval)) - 1)]
        return {"preds": (outputs["target"] + (torch.arange(4) >= right)) % 4, "target": outputs["target"]}

    class Scheduled(Echo):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max")
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_accuracy"}}

        def lr_scheduler_step(self, scheduler, metric):
            scheduled.append(float(metric))

        def on_validation_end(self):
            bars.append(self.trainer.progress_bar_metrics["val_accuracy"])

    scheduled, bars, watched = [], [], {"monitor": "val_accuracy", "mode": "max"}
    best = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", **watched)
    stop = pl.callbacks.EarlyStopping(patience=1, **watched)
    options = {"max_epochs": 5, "val_check_interval": interval, "num_sanity_val_steps": 0, "enable_progress_bar": True}
    trainer(stop, best, callback(), **options).fit(Scheduled(edit), loader(16), loader(4))
    assert bars == [0.25, 0.5, 0.75, 0.5]
    assert scheduled == (bars if interval == 1 else bars[1::2])
    assert (best.best_model_score, stop.best_score) == (0.75, 0.75)
    assert best.best_model_path.endswith(f"step={int(12 * interval)}.ckpt")


@pytest.mark.parametrize("returned", [None, {"preds": 1}, {"logits": 1, "labels": 2}])
def test_a_step_that_returns_the_wrong_thing_is_shown_the_fix(returned):
    with pytest.raises(ValueError, match=r'End test_step with `return \{"preds": logits, "target": y\}`'):
        trainer(callback()).test(Echo(lambda *_: returned), loader(4))


def test_training_is_counted_only_if_its_step_returns_predictions():
    counter = callback()
    fit = trainer(counter)
    fit.fit(Echo(lambda module, outputs: None if module.training else outputs), loader(8), loader(9))
    assert counts(counter) == {"val": truth(9)}
    assert "train_f1" not in fit.callback_metrics


def test_extract_feeds_other_kinds_of_metric_under_their_own_names():
    def one_hot(outputs, batch):
        return outputs["preds"], torch.eye(4)[batch[1]]

    def first_class(outputs, batch):
        return {"preds": outputs["preds"][:, 0], "target": batch[1] == 0, "weight": torch.full((len(batch[1]),), 0.5)}

    many = ConfusionMatrixCallback(MultilabelConfusionMetrics(4, from_logits=False), one_hot, name="tags")
    one = ConfusionMatrixCallback(BinaryConfusionMetrics(from_logits=False, weighted=True), first_class, name="first")
    [logged] = trainer(many, one).validate(Echo(), loader(25))
    assert logged["val_tags_f1"] == expected_f1(25)
    assert logged["val_first_f1"] == pytest.approx(expected_f1(25, None).expected[0])
    assert one.results["val"].total == 12.5
    with pytest.raises((ValueError, RuntimeError), match=r"name=|more than one"):
        trainer(callback(), callback()).validate(Echo(), loader(4))


def test_ids_from_the_step_reach_the_kept_mistakes():
    counter = ConfusionMatrixCallback(ConfusionMetrics(4, keep_mistakes=99))
    trainer(counter).validate(Echo(), loader(25))
    scores, target, ids = dataset(25).tensors
    assert [mistake.id for mistake in counter.results["val"].mistakes()] == ids[scores.argmax(1) != target].tolist()


@pytest.mark.parametrize("saved_at", [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": False}, {}])
def test_resuming_from_any_checkpoint_gives_whole_epochs(saved_at, tmp_path):
    class Record(pl.Callback):
        def on_train_epoch_end(self, *_):
            epochs.append(counts(counter).get("train"))

    options, epochs, counter = {"max_epochs": 2, "val_check_interval": 2 if saved_at else 1.0}, [], callback()
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saved_at)
    trainer(counter, saver, **options).fit(Echo(), Resumable(dataset(15), 4), loader(9))
    paths = sorted(tmp_path.glob("step=[1-6].ckpt"))
    assert paths
    for path in paths:
        assert "callbacks" in torch.load(path, weights_only=True)
        epochs, counter = [], callback()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            trainer(counter, Record(), **options).fit(Echo(), Resumable(dataset(15), 4), loader(9), ckpt_path=path)
        assert epochs in ([truth(15)], [truth(15)] * 2), path
        assert counts(counter)["val"] == truth(9)
        assert not [warning.message for warning in caught if "resumed" in str(warning.message)], path


def test_resuming_mid_epoch_from_a_checkpoint_without_counts_says_so(tmp_path):
    trainer(pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3)).fit(Echo(), loader(16))
    with pytest.warns(UserWarning, match="resumed mid-epoch without its counts"):
        trainer(callback()).fit(Echo(), loader(16), ckpt_path=tmp_path / "step=3.ckpt")


def test_a_run_resumes_with_a_metric_of_other_settings(tmp_path):
    trainer(callback(), pl.callbacks.ModelCheckpoint(tmp_path, "first")).fit(Echo(), loader(16))
    counter = ConfusionMatrixCallback(ConfusionMetrics(4, ignore_index=255))
    trainer(counter, max_epochs=2).fit(Echo(), loader(16), ckpt_path=tmp_path / "first.ckpt")
    assert counts(counter) == {"train": truth(16)}


def test_resuming_in_the_middle_of_validation_says_so(tmp_path):
    def interrupt(module, outputs):
        if not module.training and 12 in outputs["ids"]:
            raise OSError("preempted")
        return outputs

    saver = pl.callbacks.OnExceptionCheckpoint(tmp_path, "stop")
    fit = trainer(callback(), saver, enable_checkpointing=True, default_root_dir=tmp_path)
    with pytest.raises(OSError, match="preempted"):
        fit.fit(Echo(interrupt), loader(16), loader(25))
    counter = callback()
    with pytest.warns(UserWarning, match="middle of validation"):
        trainer(counter).fit(Echo(), loader(16), loader(25), ckpt_path=tmp_path / "stop.ckpt")
    assert counts(counter)["train"] == truth(16)


def test_a_module_can_log_the_metric_itself():
    fit = trainer(max_epochs=2)
    fit.fit(Logging(), loader(8), loader(25))
    assert [fit.callback_metrics["val_f1"].item(), fit.callback_metrics["f1"].item()] == [expected_f1(25)] * 2


def test_the_old_package_name_works_too():
    pytest.importorskip("pytorch_lightning")
    code = f"""
from {__name__} import *
test_each_stage_and_epoch_is_counted_apart("32-true")
print("ran with", pl.__name__)
"""
    assert "ran with pytorch_lightning" in run("-c", code, env={"LIGHTNING_PACKAGE": "pytorch_lightning"})
