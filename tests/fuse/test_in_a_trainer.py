"""A fused collection in a real Trainer: on two ranks with an uneven set, and on the shadowed device."""

import pytest
import torch
import torch.distributed as dist
from sklearn import metrics
from torchmetrics import MetricCollection
from torchmetrics import classification as tm

from tests.processes import on_ranks
from tests.support import noisy_scores
from tests.trainers import logging_module
from tests.trainers.devices import NO_WAITS, fit_on_device, of_rank_one, padded
from tests.trainers.echo import pl
from tests.trainers.hooked import Hooked, feed, outcome, rows, runner, validated
from tests.trainers.logging_module import Logs
from torch_confmat import fuse
from torch_confmat._metric.state import State

pytestmark = pytest.mark.slow
SCORES, TARGET = noisy_scores(27, 4)


def fused(**more):
    four = {"accuracy": tm.MulticlassAccuracy(4, average="micro"), "f1": tm.MulticlassF1Score(4)}
    four |= {"precision": tm.MulticlassPrecision(4), "recall": tm.MulticlassRecall(4)}
    return fuse(MetricCollection(four | more), from_logits=True)


def sklearns(size=27, suffix=""):
    return logging_module.sklearn_scores(TARGET[:size], SCORES[:size].argmax(1), suffix=suffix)


def data(size=27):
    return rows(SCORES[:size], TARGET[:size], 4)


def log_whole(module, preds, target, loader):
    module.metric(preds, target)
    module.log_dict(module.metric, on_step=False, on_epoch=True)


def log_in_a_loop(module, preds, target, loader):
    for key, member in module.metric.items():
        member(preds, target)
        module.log(key, member, on_step=False, on_epoch=True)


def log_one(module, preds, target, loader):
    module.metric.update(preds, target)
    module.log("f1", module.metric["f1"], on_step=False, on_epoch=True)


def read_and_reset_in_turn(module):
    for key, member in module.metric.items():
        module.log(key, member.compute(), sync_dist=True)
        member.reset()


def after_a_fit(module):
    (fit := runner(max_epochs=2)).fit(module, data(), data())
    return {key: value.item() for key, value in fit.callback_metrics.items()}


def with_a_rank_that_has_no_rows():
    def step(module, preds, target, loader):
        preds, target = (module.all_gather(each).flatten(0, 1) for each in (preds, target))
        if module.global_rank == 0:
            module.metric.update(preds, target)

    return validated(Hooked(step, fused(), val_end=read_and_reset_in_turn), data(26))


def with_a_member_for_each_stage():
    def train_step(module, preds, target, loader):
        module.metric["train_acc"].update(preds, target)

    def step(module, preds, target, loader):
        module.metric["val_acc"].update(preds, target)

    def read(module):
        module.seen = {key: value.item() for key, value in module.metric.compute().items()}

    by_stage = fuse({stage: tm.MulticlassAccuracy(4, average="micro") for stage in ("train_acc", "val_acc")})
    runner().fit(module := Hooked(step, by_stage, train_step, train_end=read), data(), data(9))
    return module.seen


def with_a_member_that_is_never_logged():
    module = Hooked(log_one, fused(matrix=tm.MulticlassConfusionMatrix(4)))
    for _ in range(2):
        runner().test(module, data(9), verbose=False)
    return {"rows": module.metric["matrix"].compute().sum().item()}


def with_a_rank_that_skips_the_second_epoch():
    def step(module, preds, target, loader):
        if module.current_epoch == 0 or module.global_rank == 0:
            module.metric.update(preds, target)

    def read(module):
        module.seen = {key: value.item() for key, value in module.metric.compute().items()}

    runner(max_epochs=2).fit(module := Hooked(step, fused(), val_end=read), data(), data(26))
    return module.seen


def with_a_second_read_on_one_rank():
    def read(module):
        module.seen = {key: value.item() for key, value in module.metric.compute().items()}

    def again(module):
        if module.global_rank == 0:
            read(module)

    runner().fit(module := Hooked(feed, fused(), val_end=read, after_val=again, train_end=again), data(), data())
    again(module)
    return module.seen


def with_one_metric():
    def step(module, preds, target, loader):
        module.metric(preds, target)
        module.log("f1", module.metric)

    return validated(Hooked(step, fuse(tm.MulticlassF1Score(4))), data())


def all_reduces():
    sizes, all_reduce = [], dist.all_reduce
    dist.all_reduce = lambda tensor, **options: sizes.append(tensor.numel()) or all_reduce(tensor, **options)
    validated(Hooked(log_whole, fused()), data())
    dist.all_reduce = all_reduce
    return {"larger than one number": sum(size > 1 for size in sizes)}


SHARES = torch.tensor(SCORES).double().softmax(1)
PROGRAMS = {
    "log_dict": (lambda: after_a_fit(Hooked(log_whole, fused())), sklearns()),
    "in training": (lambda: after_a_fit(Hooked(None, fused(), log_whole)), sklearns()),
    "a loop": (lambda: after_a_fit(Hooked(log_in_a_loop, fused())), sklearns()),
    "one member": (lambda: after_a_fit(Hooked(log_one, fused(), feed)), {"f1": sklearns()["f1"]}),
    "read and reset in turn": (lambda: after_a_fit(Hooked(feed, fused(), val_end=read_and_reset_in_turn)), sklearns()),
    "a rank with no rows": (with_a_rank_that_has_no_rows, sklearns(26)),
    "two loaders": (
        lambda: validated(Hooked(log_whole, fused()), [data(), data(9)]),
        sklearns(27, "/dataloader_idx_0") | sklearns(9, "/dataloader_idx_1"),
    ),
    "more than ratios": (
        lambda: validated(
            Hooked(
                log_whole,
                fused(
                    auroc=tm.MulticlassAUROC(4),
                    top2=tm.MulticlassAccuracy(4, top_k=2, average="micro"),
                    exact=tm.MulticlassExactMatch(4),
                ),
            ),
            data(),
        ),
        sklearns()
        | {"auroc": metrics.roc_auc_score(TARGET, SHARES, multi_class="ovr"), "exact": sklearns()["accuracy"]}
        | {"top2": metrics.top_k_accuracy_score(TARGET, SCORES)},
    ),
    "a member for each stage": (
        with_a_member_for_each_stage,
        {"train_acc": sklearns()["accuracy"], "val_acc": sklearns(9)["accuracy"]},
    ),
    "a member that is never logged": (with_a_member_that_is_never_logged, {"rows": 18}),
    "a rank that skips an epoch": (
        with_a_rank_that_skips_the_second_epoch,
        logging_module.sklearn_scores(TARGET[:26:2], SCORES[:26:2].argmax(1)),
    ),
    "a second read on one rank": (with_a_second_read_on_one_rank, sklearns()),
    "one metric": (with_one_metric, {"f1": sklearns()["f1"]}),
    "one collection for both stages": (lambda: after_a_fit(Hooked(log_whole, fused(), feed)), sklearns()),
    "one sync": (all_reduces, {"larger than one number": 1}),
}


def main(folder):
    return {name: outcome(program) for name, (program, _) in PROGRAMS.items()}


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return on_ranks(2, __name__, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_on_two_ranks_the_scores_are_those_of_one_process(two_ranks, name):
    assert [each[name] for each in two_ranks] == [(pytest.approx(PROGRAMS[name][1]), [])] * 2


def test_the_second_epoch_still_counts_each_batch_once(monkeypatch):
    counted, add = [], State.add
    monkeypatch.setattr(State, "add", lambda *given: counted.append(1) or add(*given))
    runner(max_epochs=3, num_sanity_val_steps=0).fit(Hooked(log_whole, fused()), data(), data())
    assert len(counted) == 3 * len(data())


def test_a_module_that_has_logged_can_be_exported():
    class Exported(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.metric = fused()

        def forward(self, scores: torch.Tensor) -> torch.Tensor:
            return scores.softmax(1)

        def validation_step(self, batch, batch_idx):
            log_whole(self, *batch, 0)

    validated(module := Exported(), data())
    assert module.to_torchscript()(torch.tensor(SCORES)).equal(torch.tensor(SCORES).softmax(1))


def test_each_step_is_logged_too():
    def step(module, preds, target, loader):
        module.metric(preds, target)
        module.log_dict(module.metric, on_step=True, on_epoch=True)

    note = lambda module: module.seen.append(module.trainer.callback_metrics.get("accuracy_step"))  # noqa: E731
    logged = after_a_fit(module := Hooked(None, fused(), step, train_batch_end=note))
    by_batch = [metrics.accuracy_score(TARGET[at : at + 4], SCORES[at : at + 4].argmax(1)) for at in range(0, 27, 4)]
    assert [each.item() for each in module.seen[:7]] == pytest.approx(by_batch)
    assert logged["f1_epoch"] == pytest.approx(sklearns()["f1"])


def call_the_collection(module, collection, preds, target):
    collection(preds, target)
    module.log_dict({key: each for key, each in collection.items() if "matrix" not in key}, on_step=True, on_epoch=True)


def call_each_member(module, collection, preds, target):
    for key, member in collection.items():
        member(preds, target)
        if "matrix" not in key:
            module.log(key, member, on_step=True, on_epoch=True)


@pytest.mark.parametrize("step", [call_the_collection, call_each_member])
def test_no_step_waits_for_the_device(step):
    more = {"matrix": tm.MulticlassConfusionMatrix(4, normalize="true"), "top2": tm.MulticlassAccuracy(4, top_k=2)}
    more |= {"exact": tm.MulticlassExactMatch(4), "npv": tm.MulticlassNegativePredictiveValue(4, average="weighted")}
    waits, logged = fit_on_device(lambda: Logs(fused(**more), step), padded(31), padded(23))
    wanted = of_rank_one(31, "train_") | of_rank_one(23, "val_")
    assert waits == NO_WAITS
    assert {key: logged[f"{key}_epoch"] for key in wanted} == pytest.approx(wanted)
