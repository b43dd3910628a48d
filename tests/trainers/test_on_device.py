"""A real Trainer on the shadowed device. Against the same run without a metric, no step may add a wait."""

import importlib
import os

import pytest
import torch
from sklearn import metrics
from torch.utils.data import DataLoader

from tests.support import ROOT
from tests.trainers.devices import (
    NO_WAITS,
    fit_on_device,
    of_rank_one,
    padded,
)
from tests.trainers.echo import Echo, trainer
from tests.trainers.logging_module import Logs, log_whole, of_rows, sklearn_scores
from torch_confmat import ConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback


def as_in_the_docs(module, metric, preds, target):
    if module.trainer.training:
        metric(preds, target)
        module.log_dict(metric, on_step=True, on_epoch=True)
    else:
        log_whole(module, metric, preds, target)
        module.log("f1", metric["f1"])


def test_a_run_without_a_metric_does_not_wait():
    assert fit_on_device(Echo, padded(31), padded(23))[0] == NO_WAITS


def test_the_count_of_waits_sees_one():
    module = lambda: Logs(ConfusionMetrics(4), lambda module, metric, preds, target: target.sum().item())  # noqa: E731
    assert fit_on_device(module, padded(31), padded(23))[0] == {"train": [1] * 8, "val": [1] * 6}


def test_the_module():
    waits, logged = fit_on_device(lambda: Logs(ConfusionMetrics(4), as_in_the_docs), padded(31), padded(23))
    wanted = of_rank_one(31, "train_") | of_rank_one(23, "val_")
    assert waits == NO_WAITS
    assert {key: logged[key] for key in wanted} == pytest.approx(wanted)


def test_a_step_with_many_classes():
    def step(module, metric, preds, target):
        as_in_the_docs(module, metric, torch.nn.functional.pad(preds, (0, 124), value=-1), target)

    waits, logged = fit_on_device(lambda: Logs(ConfusionMetrics(128), step), padded(31), padded(23))
    wanted = of_rank_one(31, "train_") | of_rank_one(23, "val_")
    assert waits == NO_WAITS
    assert {key: logged[key] for key in wanted} == pytest.approx(wanted)


def test_keys_for_each_class():
    settings = {"scores": ["f1", "recall"], "average": None}
    step = lambda module, metric, *batch: (metric(*batch), module.log_dict(metric, on_step=True, on_epoch=True))  # noqa: E731
    waits, logged = fit_on_device(lambda: Logs(ConfusionMetrics(4, **settings), step), padded(31), padded(23))
    wanted = metrics.recall_score(*(column[1::2] for column in of_rows(23)), average=None)
    assert waits == NO_WAITS
    assert [logged[f"val_recall/{index}"] for index in range(4)] == pytest.approx(wanted.tolist())


def test_the_callback():
    waits, logged = fit_on_device(Echo, padded(31), padded(23), lambda: [ConfusionMatrixCallback(ConfusionMetrics(4))])
    assert waits == NO_WAITS
    assert logged == pytest.approx(of_rank_one(31, "train_") | of_rank_one(23, "val_"))


@pytest.fixture
def digits(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = importlib.import_module("lightning_digits")
    train, val = example.datasets()
    return example, DataLoader(torch.utils.data.Subset(train, range(256)), 32), DataLoader(val, 128)


def test_the_digits_example_adds_no_wait(digits):
    example, train, val = digits

    class Quiet(example.Classifier):
        def log_dict(self, values, **options):
            super().log_dict(values, **options | {"prog_bar": False})  # Lightning reads what the bar shows

    callbacks = [ConfusionMatrixCallback(ConfusionMetrics(10, keep_mistakes=50), best="f1") for _ in range(2)]
    waits, _ = fit_on_device(Quiet, train, val, iter([[each] for each in callbacks]).__next__)
    assert waits == {"train": [0] * 16, "val": [0] * 8}
    assert [each.results["val"].total for each in callbacks] == [397, 397]


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_digits_example_with_the_triton_kernel_scores_as_scikit_learn(digits, accelerator, monkeypatch):
    pytest.importorskip("triton", minversion="3.6")
    if accelerator == "cpu" and not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("Triton's interpreter is off on a machine with a GPU")
    from torch_confmat._count import triton_launch

    launches, launch = [], triton_launch.launch
    monkeypatch.setattr(triton_launch, "launch", lambda *given: launches.append(1) or launch(*given))
    example, train, val = digits
    module = example.Classifier()
    module.train_scores.backend = module.val_scores.backend = "triton"
    (fit := trainer(accelerator=accelerator, devices=1, max_epochs=2)).fit(module, train, val)
    images, target = val.dataset[:][:2]
    wanted = sklearn_scores(target, module.network.eval()(images).argmax(1), "val_")
    assert {key: fit.callback_metrics[key].item() for key in wanted} == pytest.approx(wanted)
    assert len(launches) >= 2 * (len(train) + len(val))


def test_the_digits_example_with_numba_scores_as_scikit_learn(digits):
    pytest.importorskip("numba")
    example, train, val = digits
    module = example.Classifier()
    module.train_scores.backend = module.val_scores.backend = "numba"
    (fit := trainer(max_epochs=2)).fit(module, train, val)
    images, target = val.dataset[:][:2]
    wanted = sklearn_scores(target, module.network.eval()(images).argmax(1), "val_")
    assert {key: fit.callback_metrics[key].item() for key in wanted} == pytest.approx(wanted)
