import io
import sys

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch.utils.data import DataLoader, TensorDataset, default_collate

from tests.support import noisy_scores
from tests.trainers.callbacks import callback, counts, expected_f1
from tests.trainers.echo import Echo, dataset, loader, pl, trainer, truth
from tests.trainers.run_folders import by_epoch
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback

pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers")


def test_key_and_stages():
    fit = trainer(
        ConfusionMatrixCallback(
            ConfusionMetrics(4, scores={"F": "f1_weighted"}), key="{stage}/{score}", stages="val", per_class=True
        )
    )
    fit.fit(Echo(), loader(8), loader(25))
    assert list(fit.callback_metrics) == ["val/F/0", "val/F/1", "val/F/2", "val/F/3", "val/F"]
    assert fit.callback_metrics["val/F"].item() == expected_f1(25, "weighted")
    assert fit.test(Echo(lambda *_: None), loader(4)) == [{}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "{score}"}, "must hold {stage}"),
        ({"stages": ["validation"]}, "stages must be"),
        ({"best": "mcc"}, "not among the metric's scores"),
        ({"best": "f1", "stages": ["test"]}, "Add 'val'"),
        ({"tune_threshold": "f1"}, "with a threshold"),
        ({"show": str}, "needs report_dir"),
        ({"report_dir": "memory://reports"}, "is a URL"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        callback(**options)


@pytest.mark.parametrize(
    ("score", "values"), [("accuracy", [0.25, 0.75, 0.75, 0.75]), ("fnr_micro", [0.75, 0.25, 0.25, 0.25])]
)
def test_the_best_and_the_history_survive_a_resume_and_a_test(score, values, tmp_path):
    def fit(epochs, **resume):
        counter = ConfusionMatrixCallback(ConfusionMetrics(4, scores={"s": score}), best="s", stages=["val", "test"])
        watch = pl.callbacks.LambdaCallback(
            on_train_epoch_end=lambda run, _: logged.append(run.callback_metrics["val_s_best"].item())
        )
        run = trainer(
            counter, watch, pl.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1), max_epochs=epochs
        )
        run.fit(Echo(by_epoch), loader(8), loader(4), **resume)
        return counter, run

    logged = []
    fit(3)
    counter, run = fit(4, ckpt_path=tmp_path / "epoch=2.ckpt")
    assert logged == values
    run.test(Echo(), loader(4), ckpt_path=tmp_path / "epoch=0.ckpt")
    assert counter.results["val_best"].score("accuracy") == 0.75
    assert [(row["stage"], row["epoch"], row["step"]) for row in counter.history] == [
        *(("val", n, 2 * n + 2) for n in range(4)),
        ("test", 0, 2),
    ]
    assert counter.history[1] == {"stage": "val", "epoch": 1, "step": 4, "s": values[1]}
    trainer(counter).fit(Echo(by_epoch), loader(8), loader(4))
    assert (len(counter.history), counter.results["val_best"].score("accuracy")) == (1, 0.25)


@pytest.mark.parametrize("labels", [1, 3])
def test_the_threshold_is_tuned_on_validation_and_applied_in_test(labels, tmp_path):
    def tuning():
        metric = (
            BinaryConfusionMetrics(from_logits=True) if labels == 1 else MultilabelConfusionMetrics(3, from_logits=True)
        )
        return ConfusionMatrixCallback(metric, tune_threshold="f1")

    def data(seed):
        scores, target = noisy_scores(200, 3, seed)
        return torch.tensor(scores[:, :labels] - 3), torch.eye(3)[target][:, :labels], torch.arange(200)

    def mean_f1(seed, cuts):
        scores, target, _ = data(seed)
        return np.mean([metrics.f1_score(target[:, n], scores[:, n].sigmoid() > cut) for n, cut in enumerate(cuts)])

    val, test = (DataLoader(TensorDataset(*data(seed)), 64) for seed in (0, 1))
    fit = trainer(tuning(), pl.callbacks.ModelCheckpoint(tmp_path, "last"))
    fit.fit(Echo(), val, val)
    cuts = [value.item() for key, value in fit.callback_metrics.items() if key.startswith("val_threshold")]
    assert fit.callback_metrics["val_f1"].item() == pytest.approx(mean_f1(0, [0.5] * labels))
    assert mean_f1(0, cuts) >= max(mean_f1(0, [cut] * labels) for cut in np.linspace(0, 0.5, 25))
    for run, options in ((fit, {}), (trainer(tuning()), {"ckpt_path": tmp_path / "last.ckpt"})):
        assert run.test(Echo(), test, **options)[0]["test_f1"] == pytest.approx(mean_f1(1, cuts))
    with pytest.raises(ValueError, match="No threshold has been tuned"):
        trainer(tuning()).test(Echo(), test)


@pytest.mark.filterwarnings("ignore:train_dataloader yielded None")
def test_an_epoch_whose_first_batch_is_none():
    counter, data = (
        callback(),
        DataLoader(dataset(24), 4, collate_fn=lambda rows: default_collate(rows) if rows[0][2] else None),
    )
    trainer(counter, max_epochs=3).fit(Echo(), data)
    assert counts(counter) == {"train": truth(24, rows=slice(4, None))}


@pytest.mark.filterwarnings("ignore:.*dataloader_iter")
def test_steps_that_fetch_their_own_batches():
    class Fetching(Echo):
        def validation_step(self, dataloader_iter):
            return Echo.validation_step(self, next(dataloader_iter)[0], 0)

        def training_step(self, dataloader_iter):
            return {"loss": 0 * self.scale} | self.validation_step(dataloader_iter)

    counter = callback()
    trainer(counter, max_epochs=2).fit(Fetching(), loader(24), loader(9))
    assert counts(counter) == {"train": truth(24), "val": truth(9)}


@pytest.mark.parametrize("hook", ["on_validation_batch_end", "on_validation_epoch_end"])
def test_a_key_that_the_module_logs_too_keeps_the_modules_value(hook):
    module = type("Own", (Echo,), {hook: lambda self, *_: self.log("val_f1", -1.0, batch_size=1)})()
    fit = trainer(callback(), max_epochs=1)
    with pytest.warns(UserWarning, match="also logs val_f1.*name= or another key="):
        fit.fit(module, loader(8), loader(8))
    assert fit.callback_metrics["val_f1"] == -1


def test_a_side_job_that_fails_does_not_end_the_run(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    counter = ConfusionMatrixCallback(
        ConfusionMetrics(class_names=["café", *"bcd"]), per_class=True, report_dir=tmp_path / "file" / "under"
    )
    monkeypatch.setattr(sys, "stdout", ascii_only := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    with pytest.warns(UserWarning, match="Could not write the report"):
        trainer(counter, pl.callbacks.ModelCheckpoint(tmp_path, "last")).fit(Echo(), loader(8), loader(8))
    with pytest.warns(UserWarning, match="Could not (print the table|write the report)"):
        assert trainer(counter).test(Echo(), loader(25), verbose=False)[0]["test_f1"] == expected_f1(25)
    assert (tmp_path / "last.ckpt").exists()
    assert ascii_only.errors == "strict"


@pytest.mark.parametrize("options", [{"extract": lambda outputs, batch: outputs | {"preds": outputs["logits"]}}, {}])
def test_training_that_is_counted_by_accident_names_the_stage(options):
    def edit(module, outputs):
        return (
            outputs | {"target": outputs["target"] / 3} if module.training else outputs | {"logits": outputs["preds"]}
        )

    with pytest.raises(ValueError, match=r"train stage.*stages=\('val', 'test'\)"):
        trainer(ConfusionMatrixCallback(ConfusionMetrics(4, keep_mistakes=3), **options)).fit(
            Echo(edit), loader(8), loader(8)
        )
