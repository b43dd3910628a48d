"""A run has one best: the checkpoint, the callback, the folder and the page agree on it."""

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, recall_score
from torch.utils.data import DataLoader, TensorDataset

from tests.support import expected
from tests.trainers.echo import Echo, pl, trainer
from tests.trainers.run_folders import points, saved
from torch_confmat import ConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback

pytestmark = pytest.mark.filterwarnings("error:::torch_confmat", "ignore:.*is now in")

NAMES, EPOCHS = ["cat", "dog", "sea/lion"], 6
TARGET = np.arange(30) % 3
PREDS = np.random.default_rng(0).integers(3, size=(2, EPOCHS, 30))  # by loader and epoch


class Scripted(Echo):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", -float(self.current_epoch))
        preds = torch.tensor(PREDS[dataloader_idx, self.current_epoch])
        return {"preds": preds[batch[0]], "target": batch[1], "ids": batch[0]}

    def training_step(self, batch, batch_idx):
        return {"loss": 0 * self.scale, "preds": batch[1], "target": batch[1], "ids": batch[0]}


def by_epoch(score, loader, name=None):
    each = np.array([score(TARGET, preds, average=None) for preds in PREDS[loader]])
    return each.mean(1) if name is None else each[:, NAMES.index(name)]


def fit(folder, best, monitor, loaders=2, epochs=EPOCHS, resume=None, mode="max"):
    metric = ConfusionMetrics(class_names=NAMES, keep_samples=True)
    callback = ConfusionMatrixCallback(metric, best=best, per_class=True, report_dir=folder / "run")
    saver = pl.callbacks.ModelCheckpoint(folder, "{epoch}", monitor, mode=mode, save_top_k=-1)
    data = DataLoader(TensorDataset(torch.arange(30), torch.tensor(TARGET)), 15)
    run = trainer(callback, saver, max_epochs=epochs, num_sanity_val_steps=0)
    run.fit(Scripted(), data, [data] * loaders, ckpt_path=resume and folder / resume)
    return run, callback


def best_on_page(folder):
    return {point["epoch"] for point in points(folder) if point["best"]}


CASES = [
    ("f1", None, by_epoch(f1_score, 0)),
    (None, None, by_epoch(f1_score, 0)),
    ("f1", "val_f1/dataloader_idx_1", by_epoch(f1_score, 1)),
    ("recall", "val_loss/dataloader_idx_1", by_epoch(recall_score, 1)),
    (None, "val_f1/dog/dataloader_idx_1", by_epoch(f1_score, 1, "dog")),
    ("f1", "val_f1/dog/dataloader_idx_0", by_epoch(f1_score, 0, "dog")),
    (None, "val_recall/sea_lion_2/dataloader_idx_0", by_epoch(recall_score, 0, "sea/lion")),
]


def test_the_data_tells_the_rules_apart():
    overall, second, dog = (CASES[index][2].argmax() for index in (0, 2, 5))
    assert overall not in (second, dog) and second != CASES[4][2].argmax()


@pytest.mark.parametrize(("best", "monitor", "values"), CASES)
def test_all_go_by_the_same_score_loader_and_class(best, monitor, values, tmp_path):
    run, callback = fit(tmp_path, best, monitor)
    epoch = int(values.argmax())
    assert best_on_page(tmp_path) == {epoch}
    whole = [result for point, result in zip(points(tmp_path), saved(tmp_path), strict=True) if point["best"]]
    for loader in range(2):
        result = callback.results[f"val_best/dataloader_idx_{loader}"]
        assert result == whole[loader]
        assert result.to_pandas("samples")["predicted"].tolist() == [NAMES[each] for each in PREDS[loader, epoch]]
        if best:
            wanted = by_epoch({"f1": f1_score, "recall": recall_score}[best], loader)[epoch]
            assert run.callback_metrics[f"val_{best}_best/dataloader_idx_{loader}"].item() == pytest.approx(wanted)
    if monitor and "loss" not in monitor:
        assert run.checkpoint_callback.best_model_path.endswith(f"epoch={epoch}.ckpt")


def test_a_class_best_survives_a_resume(tmp_path):
    values = by_epoch(f1_score, 0, "dog")
    epoch = int(values.argmax())
    assert epoch < EPOCHS - 1
    fit(tmp_path, None, "val_f1/dog", loaders=1, epochs=epoch + 1)
    _, callback = fit(tmp_path, None, "val_f1/dog", loaders=1, resume=f"epoch={epoch}.ckpt")
    assert best_on_page(tmp_path) == {epoch}
    assert callback.results["val_best"].score("f1", of="dog") == pytest.approx(values.max())


def test_a_later_process_finds_a_class_best_in_the_checkpoint(tmp_path):
    fit(tmp_path, "f1", "val_f1/dog", loaders=1)
    callback = ConfusionMatrixCallback(ConfusionMetrics(class_names=NAMES), best="f1", verbose=False)
    data = DataLoader(TensorDataset(torch.arange(30), torch.tensor(TARGET)), 15)
    trainer(callback).test(Scripted(), data, ckpt_path=tmp_path / f"epoch={EPOCHS - 1}.ckpt", verbose=False)
    assert callback.results["val_best"].score("f1", of="dog") == pytest.approx(by_epoch(f1_score, 0, "dog").max())


LOSSES = [5.0, 4.0, 1.0, 3.0, 0.5, 2.0]


class WithLosses(Scripted):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        preds = torch.tensor(PREDS[1 - dataloader_idx, self.current_epoch])
        return {"preds": preds[batch[0]], "target": batch[1], "ids": batch[0]}

    def on_validation_epoch_end(self):
        self.log("val_loss", LOSSES[self.current_epoch])

    def on_train_epoch_end(self):
        self.log("train_loss", LOSSES[self.current_epoch - 1])


def fit_with_losses(folder, saver, best=None, epochs=EPOCHS, resume=None, report="run", loaders=1):
    metric = ConfusionMetrics(class_names=NAMES, keep_samples=True)
    callback = ConfusionMatrixCallback(metric, best=best, report_dir=folder / report)
    data = DataLoader(TensorDataset(torch.arange(30), torch.tensor(TARGET)), 15)
    run = trainer(callback, *saver, max_epochs=epochs, num_sanity_val_steps=0)
    run.fit(WithLosses(), data, [data] * loaders, ckpt_path=resume and folder / resume)
    return run, callback


def matrix_at(epoch):
    return expected(TARGET, PREDS[1, epoch], 3)


@pytest.mark.parametrize(
    ("options", "epoch"),
    [
        ({"monitor": "val_loss"}, 4),
        ({"monitor": "val_loss", "save_weights_only": True, "save_top_k": 3}, 4),
        ({"monitor": "val_loss", "every_n_epochs": 2}, 5),
        ({"monitor": "val_loss", "mode": "max", "save_on_train_epoch_end": False}, 0),
        ({"monitor": "train_loss"}, 5),
    ],
)
def test_the_best_is_the_epoch_that_is_saved(options, epoch, tmp_path):
    latest = pl.callbacks.ModelCheckpoint(tmp_path / "latest", monitor="step", mode="max")
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{epoch}", **options)
    _, callback = fit_with_losses(tmp_path, [latest, saver])
    assert saver.best_model_path.endswith(f"epoch={epoch}.ckpt")
    assert best_on_page(tmp_path) == {epoch}
    assert callback.results["val_best"].counts.tolist() == matrix_at(epoch)
    [kept] = [result for point, result in zip(points(tmp_path), saved(tmp_path), strict=True) if point["best"]]
    assert len(kept.mistakes()) == (PREDS[1, epoch] != TARGET).sum()


def test_best_overrides_the_checkpoint_and_the_page_marks_both(tmp_path):
    fit_with_losses(tmp_path, [pl.callbacks.ModelCheckpoint(tmp_path, monitor="train_loss")], best="f1")
    assert best_on_page(tmp_path) == {by_epoch(f1_score, 1).argmax()} != {5}
    assert [point["epoch"] for point in points(tmp_path) if point["saved"]] == [5]


@pytest.mark.parametrize("monitor", [None, "val_loss"])
def test_a_resume_into_a_new_folder_keeps_the_best(monitor, tmp_path):
    def savers():
        return [pl.callbacks.ModelCheckpoint(tmp_path, "{epoch}", monitor, save_top_k=-1)]

    fit_with_losses(tmp_path, savers(), epochs=5, report="first")
    _, callback = fit_with_losses(tmp_path, savers(), resume="epoch=4.ckpt")
    epoch = 4 if monitor else by_epoch(f1_score, 1).argmax()
    assert best_on_page(tmp_path) == {epoch} != {5}
    assert callback.results["val_best"].counts.tolist() == saved(tmp_path)[0].counts.tolist() == matrix_at(epoch)


def test_a_further_fit_with_another_loader_has_a_best_of_its_own(tmp_path):
    run, callback = fit_with_losses(tmp_path, [], best="f1", epochs=3)
    run.fit_loop.max_epochs, data = EPOCHS, run.train_dataloader
    run.fit(run.lightning_module, data, [data, data])
    values = by_epoch(f1_score, 1)[3:]
    assert run.callback_metrics["val_f1_best/dataloader_idx_0"].item() == pytest.approx(values.max())
    assert best_on_page(tmp_path) == {3 + values.argmax()}
    assert "val_best" not in callback.results


def test_a_validation_that_a_resume_skips_is_nobodys_best(tmp_path):
    def savers():
        return [pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)]

    skipped = int(by_epoch(f1_score, 1).argmax())
    fit_with_losses(tmp_path, savers(), best="f1", epochs=skipped + 1)
    run, callback = fit_with_losses(tmp_path, savers(), best="f1", resume=f"step={2 * skipped + 2}.ckpt")
    [epoch] = best_on_page(tmp_path)
    assert run.callback_metrics["val_f1_best"].item() == pytest.approx(by_epoch(f1_score, 1)[epoch])
    assert callback.results["val_best"].counts.tolist() == matrix_at(epoch)


def test_the_wrong_mode_for_a_class_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"worst val_f1/dog\. Pass mode='max'"):
        fit(tmp_path, None, "val_f1/dog", loaders=1, mode="min")


def test_the_hugging_face_trainers_best_model_names_the_data_set_and_the_class(tmp_path):
    transformers = pytest.importorskip("transformers")
    from tests.trainers.hugging_face import rows_of, trainer_of
    from torch_confmat.huggingface import compute_metrics

    sets = {name: rows_of(PREDS[index, 0].tolist(), TARGET.tolist()) for index, name in enumerate(("news", "web"))}

    class NextEpoch(transformers.TrainerCallback):
        def on_epoch_end(self, args, state, control, **_):
            for index, rows in enumerate(sets.values()):
                rows[:] = rows_of(PREDS[index, round(state.epoch) - 1].tolist(), TARGET.tolist())

    score = compute_metrics(ConfusionMetrics(class_names=[*NAMES, "none"], scores=["f1"], average=None))
    each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": EPOCHS}
    run = trainer_of(tmp_path, score, [sets["news"], sets], metric_for_best_model="web_f1/dog", **each_epoch)
    run.add_callback(NextEpoch())
    score.attach(run, report_dir=tmp_path / "run")
    run.train()
    values = by_epoch(f1_score, 1, "dog")
    assert (best_on_page(tmp_path), run.state.best_metric) == ({values.argmax() + 1}, pytest.approx(values.max()))
