"""A run has one best: the checkpoint, the callback, the folder and the page agree on it."""

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, recall_score
from torch.utils.data import DataLoader, TensorDataset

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
