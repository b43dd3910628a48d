"""What the tracker leaves of a Trainer and a model, and what it needs of Lightning."""

import copy
import pickle

import pytest
import torch
import torchmetrics
from torch.utils.data import DataLoader, DistributedSampler

from tests.processes import run
from tests.trainers.echo import pl, trainer
from tests.trainers.hooked import Hooked, feed, feed_and_log, keep_total, outcome, right, rows, validated, wrong
from torch_confmat import ConfusionMetrics
from torch_confmat._steps.padding import Shard
from torch_confmat._steps.step import DataParallel, Pass, Step, TrainerRun
from torch_confmat._steps.tracing import Trace


def log_whole(module, preds, target, loader):
    module.metric.update(preds, target)
    module.log_dict(module.metric)


def test_a_trainer_with_none_of_our_metrics_is_untouched():
    ConfusionMetrics(2).update([0], [0])
    module = Hooked(None, torch.nn.Identity(), val_end=lambda module: module.seen.extend(module.trainer.callbacks))
    validated(module, right(4))
    assert module.seen == []


def test_the_callbacks_are_the_users_again_after_a_run():
    given = [pl.callbacks.Timer()]
    (fit := pl.Trainer(callbacks=given, logger=False, enable_checkpointing=False, max_epochs=1)).fit(
        Hooked(), right(4), right(4)
    )
    assert not [each for each in (*given, *fit.callbacks) if "torch_confmat" in type(each).__module__]
    assert fit.callbacks[0] is given[0]


def test_the_users_callbacks_keep_their_places_during_a_run(tmp_path):
    given = [pl.callbacks.Timer(), pl.callbacks.ModelCheckpoint(tmp_path)]
    module = Hooked(val_end=lambda module: module.seen.append(module.trainer.callbacks[:2]))
    trainer(*given).fit(module, right(4), right(4))
    assert module.seen == [given, given]


def test_a_read_in_the_modules_teardown_brings_no_tracker_back():
    class Reading(Hooked):
        def teardown(self, stage):
            keep_total(self)

    (check := trainer()).validate(module := Reading(), right(5), verbose=False)
    assert (module.seen, check.callbacks) == ([5], [])


def test_a_run_after_one_that_failed_in_a_hook():
    def fail(module):
        del module.hooks["val_end"]
        raise RuntimeError("in a hook")

    module = Hooked(feed_and_log, val_end=fail)
    with pytest.raises(RuntimeError, match="in a hook"):
        validated(module, right(4))
    assert validated(module, [right(3), wrong(3)]) == {"score/dataloader_idx_0": 1, "score/dataloader_idx_1": 0}


def test_another_metric_that_is_made_during_the_run_can_be_logged():
    class Late(Hooked):
        def on_test_epoch_start(self):
            self.late = torchmetrics.classification.BinaryAccuracy()

    def step(module, preds, target, loader):
        module.late.update(preds, target)
        module.log("late", module.late)

    (module := Late(step)).metric.keys()
    assert trainer().test(module, wrong(4), verbose=False) == [{"late": 0}]


def test_a_checkpoint_gains_no_key(tmp_path):
    def keys(module, name):
        saver = pl.callbacks.ModelCheckpoint(tmp_path / name)
        trainer(saver).fit(module, right(4), right(4))
        checkpoint = torch.load(saver.best_model_path, weights_only=False)
        return list(checkpoint), list(checkpoint["callbacks"]), list(checkpoint["state_dict"])

    assert keys(Hooked(log_whole), "ours") == keys(Hooked(None, torch.nn.Identity()), "none")


def test_a_running_trainer_can_be_pickled():
    module = Hooked(val_end=pickle_the_callbacks)
    validated(module, right(4))
    assert [type(each).__name__ for each in module.seen] == ["Tracker"]


def pickle_the_callbacks(module):
    module.seen = pickle.loads(pickle.dumps(module.trainer.callbacks))


def test_the_tree_of_modules_is_the_same_before_and_after_a_run_and_in_a_copy():
    def names(model):
        return [name for name, _ in model.named_modules()]

    module = Hooked(log_whole, ConfusionMetrics(2, average=None))
    validated(module, right(4))
    assert names(module) == names(copy.deepcopy(module)) == ["", "metric"]


class Scriptable(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.metric = torch.nn.Linear(2, 2), ConfusionMetrics(2)

    def forward(self, inputs):
        return self.net(inputs)

    def validation_step(self, batch, batch_idx):
        self.metric.update(self(batch[0]), batch[1])
        self.log_dict(self.metric)


def test_a_module_that_has_logged_can_be_scripted():
    validated(module := Scriptable(), rows(torch.eye(2), [0, 1]))
    assert torch.jit.script(module)(torch.eye(2)).equal(module(torch.eye(2)))
    assert module.to_torchscript()(torch.eye(2)).equal(module(torch.eye(2)))


def test_every_key_is_logged_at_every_step():
    class Counting(Hooked):
        def log(self, name, value, **options):
            self.seen.append(name)
            super().log(name, value, **options)

    validated(module := Counting(log_whole, ConfusionMetrics(2)), right(6))
    assert module.seen == ["accuracy", "precision", "recall", "f1"] * 3


def test_the_metric_unpacks_into_a_dict_that_is_logged():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)
        module.log_dict({"loss": 2.0, **module.metric})

    metric = ConfusionMetrics(class_names=["a/b", "c"], scores=["accuracy", "recall_per_class"], prefix="val_")
    assert validated(Hooked(step, metric), rows([0, 0, 1, 1], [0, 1, 1, 1])) == pytest.approx(
        {"loss": 2, "val_accuracy": 3 / 4, "val_recall_per_class/a_b_0": 1, "val_recall_per_class/c": 2 / 3}
    )


def test_keys_that_were_taken_before_the_run_can_be_logged():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)
        module.log_dict(module.kept)

    module = Hooked(step)
    module.kept = dict(module.metric.items())
    assert validated(module, right(4)) == {"accuracy": 1, "f1": 1}


@pytest.mark.parametrize("hook", ["val_start", "step"])
def test_a_metric_that_is_made_during_the_run(hook):
    def make(module, *batch):
        if not isinstance(module.metric, ConfusionMetrics):
            module.metric = ConfusionMetrics(2, scores=["accuracy"])
        if batch:
            feed_and_log(module, *batch)

    module = Hooked(make, torch.nn.Identity(), **{hook: make} if hook == "val_start" else {})
    assert validated(module, [right(3), wrong(3)]) == {"score/dataloader_idx_0": 1, "score/dataloader_idx_1": 0}


def test_the_learning_rate_finders_trial_reaches_no_score(tmp_path):
    module = Hooked(None, train_step=feed, train_end=keep_total)
    module.lr = 0.1
    fit = trainer(limit_val_batches=0, default_root_dir=tmp_path)
    module.hooks, hooks = {}, module.hooks
    assert len(pl.tuner.Tuner(fit).lr_find(module, right(60), num_training=25).results["lr"]) == 25
    assert fit.callbacks == []
    module.hooks = hooks
    fit.fit(module, right(60))
    assert module.seen == [60]


def test_barebones():
    module = Hooked(val_end=keep_total)
    pl.Trainer(barebones=True, max_epochs=2, accelerator="cpu").fit(module, right(4), right(7))
    assert module.seen == [7, 7]


def sharded(loader):
    """As rank 1 of 2 has it."""
    return DataLoader(loader.dataset, 2, sampler=DistributedSampler(loader.dataset, 2, 1, shuffle=False))


def test_lightnings_own_names_may_change():
    code = f"""
import importlib, inspect
from lightning.pytorch.loops import evaluation_loop
from lightning.pytorch.trainer.connectors.logger_connector import result
source = inspect.getsource(evaluation_loop._EvaluationLoop._evaluation_step).replace("    ", "", 1)
source = source.replace("batch_idx", "place").replace("._place", "._batch_idx")
source = source.replace("def _evaluation_step", "def step")
exec(source, vars(evaluation_loop))
evaluation_loop._EvaluationLoop._evaluation_step = evaluation_loop.step
result.__name__ = evaluation_loop.__name__ = "renamed"
from {__name__} import *
print(outcome(validated, Hooked(feed_and_log), [sharded(rows([0, 1, 1], [1, 1, 1])), sharded(wrong(4))]))
"""
    wanted = {"score/dataloader_idx_0": 1.0, "score/dataloader_idx_1": 0.0}, []
    assert run("-c", code).splitlines()[-1] == str(wanted)


def test_a_check_of_logging_that_cannot_be_made_says_so(monkeypatch):
    from torch_confmat._steps import lightning_internals

    monkeypatch.setattr(lightning_internals, "_logged_value", lambda entry: entry.renamed)
    logged, warned = outcome(validated, Hooked(feed_and_log), right(4))
    assert (logged, ["cannot warn of slips" in each for each in warned]) == ({"score": 1}, [True])


@pytest.mark.parametrize(("updates", "repeats"), [([2], {3}), ([1, 1], {3}), ([1], None), ([4], None)])
def test_a_step_can_be_made_without_a_trainer(updates, repeats):
    run_ = TrainerRun()
    first = Step(run_, Pass("val", run_, ranks=DataParallel(2)), "in a step", shards=(Shard(2, 4, 1, 1),))
    (trace := Trace()).add(first, torch.zeros(2))
    for count in updates:
        trace.add(first._replace(position=1, padded=True), torch.zeros(count))
    assert trace.repeats() == repeats
