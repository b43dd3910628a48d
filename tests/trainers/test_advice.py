"""The trainers' errors that name a fix. Each case makes the slip and follows the advice, for an accuracy of 3 in 4."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from tests.trainers.echo import Echo, pl, trainer
from torch_confmat import ConfusionMetrics, real_rows
from torch_confmat.lightning import ConfusionMatrixCallback

PREDS, TARGET = [0, 1, 2, 2], [0, 1, 2, 1]
DATA = DataLoader(TensorDataset(torch.eye(3)[PREDS], torch.tensor(TARGET), torch.arange(4)), 2)
WEIGHTED = DataLoader(TensorDataset(*DATA.dataset.tensors, torch.full((4,), 1.003)), 2)


def fit(*others, module=None, scores=("accuracy",), **options):
    callback = ConfusionMatrixCallback(ConfusionMetrics(3, scores=list(scores)), **options)
    trainer(callback, *others).fit(module or Echo(), DATA, DATA)
    return callback.results["val"].score("accuracy")


def second(**options):
    return ConfusionMatrixCallback(ConfusionMetrics(3), **options)


def saver(mode):
    return pl.callbacks.ModelCheckpoint(".", monitor="val_accuracy", mode=mode)


def with_soft_training_targets():
    return Echo(lambda module, outputs: outputs | ({"target": outputs["preds"] / 2} if module.training else {}))


def logged(step):
    class Logging(Echo):
        def validation_step(self, batch, batch_idx):
            step(self, batch, batch_idx)

    module = Logging()
    module.metric = ConfusionMetrics(3)
    return trainer().validate(module, DATA, verbose=False)[0]["accuracy"]


def counting(log, mask=lambda batch_idx: None):
    def step(module, batch, batch_idx):
        module.metric.update(*batch[:2], mask=mask(batch_idx))
        log(module, module.metric)

    return lambda: logged(step)


def whole(module, metric):
    module.log_dict(metric)


def weighted(weight, precision="bf16-true"):
    def extract(outputs, batch):
        return outputs | {"weight": weight(batch)}

    callback = ConfusionMatrixCallback(ConfusionMetrics(3, weighted=True), extract, verbose=False)
    return trainer(callback, precision=precision).validate(Echo(), WEIGHTED, verbose=False)[0]["val_accuracy"]


LIGHTNING = {
    "Add it to scores=": [lambda: fit(best="mcc"), lambda: fit(best="mcc", scores=["mcc"])],
    "Add 'val' to stages": [
        lambda: fit(best="accuracy", stages=["test"]),
        lambda: fit(best="accuracy", stages=["val", "test"]),
    ],
    "its own name=": [lambda: fit(second()), lambda: fit(second(name="other"))],
    "Pass mode='max'": [lambda: fit(saver("min")), lambda: fit(saver("max"))],
    r"pass stages=\('val', 'test'\)": [
        lambda: fit(module=with_soft_training_targets()),
        lambda: fit(module=with_soft_training_targets(), stages=("val", "test")),
    ],
    r"Use self\.log_dict\(metric\)": [
        counting(lambda module, metric: module.log("accuracy", metric)),
        counting(whole),
        counting(lambda module, metric: module.log("accuracy", metric["accuracy"])),
    ],
    "real_rows got None": [
        counting(whole, lambda batch_idx: real_rows(None, batch_idx)),
        counting(whole, lambda batch_idx: real_rows(DATA, batch_idx)),
        counting(whole),
    ],
    "has been rounded": [
        lambda: weighted(lambda batch: batch[3]),
        lambda: weighted(lambda batch: WEIGHTED.dataset.tensors[3][batch[2]]),
        lambda: weighted(lambda batch: batch[3], "bf16-mixed"),
        lambda: weighted(lambda batch: batch[3].float()),
    ],
}


class WithoutMask(ConfusionMetrics):
    def update(self, preds, target):
        super().update(preds, target)


class WithKeywords(ConfusionMetrics):
    def update(self, preds, target, **kwargs):
        super().update(preds, target, **kwargs)


def evaluated(metric, *data_sets, columns=None, later=None, **options):
    """Evaluates each in turn, and gives the last one's accuracy. `later` are the columns for all but the first."""
    pytest.importorskip("transformers")
    from tests.trainers.hugging_face import rows_of, trainer_of
    from torch_confmat.huggingface import compute_metrics

    score = compute_metrics(metric, **columns or {})
    run = trainer_of(".", score, **options)
    for preds, target in data_sets or [(PREDS, TARGET)]:
        run.evaluate(rows_of(preds, target))
        if later:
            score.use(**later)
    return score.result.score("accuracy")


def keeping():
    return ConfusionMetrics(4, keep_samples=True)


IDS, PADDED = {"ids": list("abcd")}, ([*PREDS, 0], [*TARGET, -100])
OTHER_LABELS, LONGER = (PREDS[::-1], TARGET[::-1]), (PREDS * 2, TARGET * 2)
HUGGING_FACE = {
    "`ids` has no use here": [
        lambda: evaluated(ConfusionMetrics(4), columns=IDS),
        lambda: evaluated(keeping(), columns=IDS),
    ],
    "The labels differ from the last": [
        lambda: evaluated(keeping(), (PREDS, TARGET), OTHER_LABELS, columns=IDS),
        lambda: evaluated(keeping(), (PREDS, TARGET), OTHER_LABELS, columns=IDS, later=IDS),
    ],
    "has 4 entries": [
        lambda: evaluated(keeping(), (PREDS, TARGET), LONGER, columns=IDS),
        lambda: evaluated(keeping(), (PREDS, TARGET), LONGER, columns=IDS, later={"ids": list("abcdefgh")}),
    ],
    "Pass greater_is_better=True": [
        lambda: evaluated(ConfusionMetrics(4), metric_for_best_model="f1", greater_is_better=False, save_strategy="no"),
        lambda: evaluated(ConfusionMetrics(4), metric_for_best_model="f1", greater_is_better=True, save_strategy="no"),
    ],
    r"Give it \*\*kwargs": [lambda: evaluated(WithoutMask(4), PADDED), lambda: evaluated(WithKeywords(4), PADDED)],
}


@pytest.mark.parametrize("advice", LIGHTNING | HUGGING_FACE)
def test_following_the_advice_gives_the_right_accuracy(advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slip, *fixes = (LIGHTNING | HUGGING_FACE)[advice]
    with pytest.raises((TypeError, ValueError), match=advice):
        slip()
    assert [fix() for fix in fixes] == pytest.approx([3 / 4] * len(fixes))
