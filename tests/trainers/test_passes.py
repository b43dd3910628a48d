"""One count for each stage and loader, and the sampler's padding, on 1, 2 and 3 real ranks and under both packages.

Each program below runs on every rank, in `main`. `expects` gives its right answer, and the start of any warning.
"""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchmetrics
from torch.nn.functional import one_hot
from torch.utils.data import DataLoader

from tests.processes import on_ranks
from tests.trainers.echo import pl
from tests.trainers.hooked import (
    Hooked,
    feed,
    feed_and_log,
    keep_accuracy,
    keep_total,
    outcome,
    ranks,
    right,
    rows,
    runner,
    validated,
    wrong,
)
from torch_confmat import ConfusionMetrics, real_rows
from torch_confmat.lightning import ConfusionMatrixCallback

PROGRAMS = {}
UNTRACED = ".* at most "


def expects(value, warning=None, on=(1, 2, 3)):
    def register(program):
        PROGRAMS[program.__name__] = program, value, warning, on
        return program

    return register


def five():
    """Four of five are right. Two and three ranks each repeat the first row, which is the wrong one."""
    return rows([0, 1, 1, 0, 1], [1, 1, 1, 0, 1])


def seen_in_validate(step, data=None, **hooks):
    validated(module := Hooked(step, **hooks), five() if data is None else data)
    return module.seen


# Stages and passes


@expects([1, 0])
def one_metric_for_training_and_validation():
    (fit := runner(max_epochs=2)).fit(Hooked(feed_and_log, train_step=feed_and_log), right(30), wrong(10))
    return [fit.callback_metrics[key].item() for key in ("train", "score")]


@expects([2, 7, 7, 31])
def validation_in_the_middle_of_an_epoch_leaves_the_training_rows():
    def read_and_reset(module):
        keep_total(module)
        module.metric.reset()

    module = Hooked(train_step=feed, val_end=read_and_reset, train_end=keep_total)
    runner(val_check_interval=0.5, num_sanity_val_steps=1).fit(module, right(31, 3), wrong(7, 2))
    return [module.seen[0] // ranks(), *module.seen[1:]]


@expects([31])
def a_reset_at_the_start_of_validation_leaves_the_training_rows():
    module = Hooked(train_step=feed, val_start=lambda module: module.metric.reset(), train_end=keep_total)
    runner(num_sanity_val_steps=0).fit(module, right(31), wrong(7))
    return module.seen


@expects([6, 6])
def a_training_metric_can_be_reset_at_the_start_of_validation():
    module = Hooked(None, train_step=feed, val_start=lambda module: module.metric.reset())
    module.hooks["train_batch_end"] = lambda module: module.kept.append(module.metric.update_count)
    runner(num_sanity_val_steps=0, max_epochs=2).fit(module, right(6 * ranks(), 1), wrong(7))
    return module.kept[5::6]


@expects([7, 7, 7])
def a_forgotten_reset():
    runner(max_epochs=3).fit(module := Hooked(val_end=keep_total), right(4), wrong(7))
    return module.seen[1:]


@expects([7, 7])
def the_sanity_check_reaches_no_score():
    module = Hooked(val_end=lambda module: module.trainer.sanity_checking or keep_total(module))
    runner(max_epochs=2).fit(module, right(4), wrong(7))
    return module.seen


@expects([0], "Nothing has been counted")
def the_sanity_check_is_not_the_latest_validation():
    module = Hooked(train_end=lambda module: module.seen.append(int(module.metric.compute()["f1"].isfinite())))
    runner(check_val_every_n_epoch=2).fit(module, right(4), right(7))
    return module.seen


@expects([7], on=(1,))
def validate_again_after_a_refused_label():
    module, check = Hooked(val_end=keep_total), runner()
    with pytest.raises(ValueError, match="target holds 5"):
        check.validate(module, rows([0, 0, 0], [0, 0, 5]), verbose=False)
    check.validate(module, wrong(7), verbose=False)
    return module.seen


@expects(7, on=(1,))
def validate_again_after_ctrl_c():
    def interrupt(module):
        module.hooks.clear()
        raise KeyboardInterrupt

    module = Hooked(val_batch_end=interrupt)
    with pytest.raises(SystemExit):
        validated(module, right(6))
    validated(module, wrong(7))
    return module.metric.result().total


@expects([0, 0])
def a_copy_made_at_the_end_of_validation():
    def keep_copies(module):
        module.kept = [copy.deepcopy(module.metric), pickle.loads(pickle.dumps(module.metric))]

    runner().fit(module := Hooked(feed_and_log, after_val=keep_copies), right(4), right(9))
    return [validated(Hooked(feed_and_log, twin), wrong(5))["score"] for twin in module.kept]


@expects([4, 4, 4])
def a_window_of_steps_crosses_the_end_of_an_epoch():
    def every_fourth_step(module):
        if module.global_step % 4 == 0:
            module.seen.append(module.metric.result().total // ranks())
            module.metric.reset()

    module = Hooked(None, train_step=feed, train_batch_end=every_fourth_step)
    runner(max_epochs=4, limit_val_batches=0).fit(module, right(3 * ranks(), 1))
    return module.seen


@expects(12)
def folds_that_nobody_has_read_are_pooled():
    module = Hooked()
    for data in (right(5), wrong(7)):
        runner().test(module, data, verbose=False)
    return module.metric.result().total


@expects([5, 7, 12])
def folds_that_were_read_start_afresh_and_their_results_can_be_added():
    module = Hooked(test_end=lambda module: module.kept.append(module.metric.result()))
    for data in (right(5), wrong(7)):
        runner().test(module, data, verbose=False)
    return [each.total for each in (*module.kept, sum(module.kept))]


@expects([10], on=(1,))
def counts_from_outside_the_trainer_are_kept_past_the_sanity_check():
    (module := Hooked(feed_and_log, val_end=keep_total)).metric.update([0, 0, 0], [0, 0, 0])
    runner().fit(module, right(4), wrong(7))
    return module.seen[1:]


@expects([10])
def restored_counts_are_kept():
    (saved := ConfusionMetrics(2, sync_on_compute=False)).update([0, 0, 0], [0, 0, 0])
    saved.persistent(True)
    module = Hooked(None, train_step=feed, train_end=keep_total)
    module.hooks["train_start"] = lambda module: module.metric.load_state_dict(saved.state_dict())
    runner(limit_val_batches=0).fit(module, right(7))
    return module.seen


@expects([1, 0.5], on=(1,))
def rows_that_were_read_outside_the_trainer_end_there():
    (module := Hooked(val_end=keep_accuracy)).metric.update([0] * 10, [0] * 10)
    keep_accuracy(module)
    runner(num_sanity_val_steps=0).fit(module, right(4), rows([0, 0, 1, 1], [0, 1, 0, 1]))
    return module.seen


@expects([1, 0.8])
def a_prediction_is_a_pass():
    class Predicting(Hooked):
        def predict_step(self, batch, batch_idx):
            self.metric.update(*batch)
            return batch_idx

    runner(num_sanity_val_steps=0).fit(module := Predicting(val_end=keep_accuracy), right(4), right(6))
    runner().predict(module, five())
    keep_accuracy(module)
    return module.seen


@expects([31])
def a_read_in_the_training_step_does_not_change_what_reset_does():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)
        module.metric.compute()

    module = Hooked(train_step=step, val_start=lambda module: module.metric.reset(), train_end=keep_total)
    runner(num_sanity_val_steps=0).fit(module, right(31), wrong(7))
    return module.seen


class Reading(pl.Callback):
    """A callback of the user's, whose hooks come before the tracker's."""

    def on_validation_start(self, trainer, module):
        module.metric.reset()

    def on_validation_batch_start(self, trainer, module, batch, batch_idx, dataloader_idx=0):
        module.early.update(*batch)

    def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx, dataloader_idx=0):
        module.metric.update(*batch)

    def on_validation_epoch_end(self, trainer, module):
        module.seen += [module.metric["accuracy"].compute().item(), module.early.result().total]

    def on_train_epoch_end(self, trainer, module):
        keep_total(module)


@expects([0.4, 10, 9] * 2)
def a_callback_feeds_and_reads_the_metric():
    (module := Hooked(None, train_step=feed)).early = ConfusionMetrics(2)
    runner(Reading(), max_epochs=2, num_sanity_val_steps=0).fit(module, right(9), [five(), wrong(5)])
    return module.seen


@expects([9, 18])
def outside_a_trainer_only_reset_forgets():
    validated(module := Hooked(val_end=keep_total), right(9))
    if module.global_rank == 0:
        module.metric.update([0] * 9, [1] * 9)
    keep_total(module)
    return module.seen


@expects([9, 9])
def a_training_metric_is_read_at_the_end_of_validation():
    module = Hooked(None, train_step=feed, val_end=keep_total)
    runner(max_epochs=2, num_sanity_val_steps=0).fit(module, right(9), wrong(4))
    return module.seen


@expects([7, 7])
def a_validation_metric_is_read_at_the_end_of_training():
    runner(max_epochs=2).fit(module := Hooked(train_end=keep_total), right(9), wrong(7))
    return module.seen


@expects([0.8] * 3)
def a_metric_tracker_keeps_every_epoch():
    tracker = torchmetrics.wrappers.MetricTracker(ConfusionMetrics(2, scores="accuracy"))
    module = Hooked(metric=tracker, val_start=lambda module: module.metric.increment())
    runner(max_epochs=2, num_sanity_val_steps=-1).fit(module, right(4), five())
    return tracker.compute_all().tolist()


@expects([0.8])
def a_metric_in_a_plain_dict():
    def step(module, preds, target, loader):
        module.plain["metric"].update(preds, target)

    module = Hooked(step, metric=torch.nn.Identity())
    module.plain = {"metric": ConfusionMetrics(2, scores="accuracy")}
    module.hooks["val_end"] = lambda module: module.seen.append(module.plain["metric"].compute().item())
    validated(module, rows(*five().dataset.tensors, 8))
    return module.seen


# Loaders


@expects({"easy": 1, "hard": 0})
def each_loader_has_a_key_of_its_own():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)
        module.log(["easy", "hard"][loader], module.metric["accuracy"], add_dataloader_idx=False)

    return validated(Hooked(step), [right(7), wrong(5)])


@expects({"error/dataloader_idx_0": 0, "error/dataloader_idx_1": 1})
def a_formula_of_a_metric_is_logged_for_each_loader():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)
        module.log("error", module.metric)

    return validated(Hooked(step, 1 - ConfusionMetrics(2, scores="accuracy")), [right(7), wrong(5)])


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


class Overstated(Stream):
    def __len__(self):
        return 50


@expects({"score/dataloader_idx_0": 0.8, "score/dataloader_idx_1": 0}, on=(1,))
def streams_that_end_before_their_limit():
    loaders = [DataLoader(Stream(each), batch_size=None) for each in (five(), wrong(5))]
    return validated(Hooked(feed_and_log), loaders, limit_val_batches=100)


@expects({"score/dataloader_idx_0": 0.8, "score/dataloader_idx_1": 0}, on=(1,))
def loaders_that_overstate_their_length():
    loaders = [DataLoader(Overstated(each), batch_size=None) for each in (five(), wrong(5))]
    return validated(Hooked(feed_and_log), loaders)


@expects(7 / 12)
def a_key_logged_at_the_end_adds_the_loaders():
    module = Hooked(val_end=lambda module: module.log_dict(module.metric))
    return validated(module, [right(7), wrong(5)])["accuracy"]


@expects(0)
def a_rank_with_no_rows_of_a_loader_adds_none():
    def step(module, preds, target, loader):
        if loader == 0 or module.global_rank == 0:
            module.metric.update(preds, target)
        module.log("score", module.metric["accuracy"])

    return validated(Hooked(step), [right(6), wrong(6)])["score/dataloader_idx_1"]


@expects([0, 1])
def a_rank_with_no_rows_of_a_stage_keeps_those_of_the_other():
    def step(module, preds, target, loader):
        if module.global_rank == 0:
            module.metric.update(preds, target)
        module.log("score", module.metric["accuracy"])

    module = Hooked(step, train_step=feed, train_end=keep_total)
    (fit := runner()).fit(module, right(12), wrong(6))
    return [fit.callback_metrics["score"].item(), module.seen[0] / 12]


@expects([6, 2], on=(3,))
def a_rank_with_no_rows_in_this_epoch_adds_none_of_the_last():
    def step(module, preds, target, loader):
        if module.current_epoch == 0 or module.global_rank == 0:
            module.metric.update(preds, target)

    module = Hooked(None, train_step=step, val_end=keep_total)
    runner(max_epochs=2, num_sanity_val_steps=0).fit(module, right(6), wrong(6))
    return module.seen


@expects([0.8])
def validate_after_a_fit_finds_its_own_loader():
    (fit := runner()).fit(module := Hooked(), right(6), right(12))
    module.hooks["val_end"] = keep_accuracy
    fit.validate(module, five(), verbose=False)
    return module.seen


@expects({"score/dataloader_idx_0": 0.8, "score/dataloader_idx_1": 0})
def steps_that_fetch_their_own_batches():
    class Fetching(Hooked):
        def validation_step(self, dataloader_iter):
            batch, _, loader = next(dataloader_iter)
            feed_and_log(self, *batch, loader)

    return validated(Fetching(), [five(), wrong(13)])


# Padding


def keep_rows(module, preds, target, loader):
    module.kept.append((preds, target))


def count_kept_rows_joined(module):
    module.metric.update(*map(torch.cat, zip(*module.kept, strict=True)))
    keep_accuracy(module)


@expects([0.8])
def rows_that_are_joined_at_the_end():
    return seen_in_validate(keep_rows, val_end=count_kept_rows_joined)


@expects([0.4])
def rows_of_two_loaders_that_are_joined_at_the_end():
    return seen_in_validate(keep_rows, [five(), wrong(5)], val_end=count_kept_rows_joined)


@expects([0.8])
def batches_that_are_kept_and_counted_at_the_end():
    def count(module):
        for batch in module.kept:
            module.metric.update(*batch)
        keep_accuracy(module)

    return seen_in_validate(keep_rows, val_end=count)


@expects([0.8])
def a_row_at_a_time():
    def step(module, preds, target, loader):
        for row in range(len(target)):
            module.metric.update(preds[row : row + 1], target[row : row + 1])

    return seen_in_validate(step, rows(*five().dataset.tensors, 8), val_end=keep_accuracy)


@expects([0.8])
def from_a_thread():
    def step(module, preds, target, loader):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(module.metric.update, preds, target).result()

    return seen_in_validate(step, val_end=keep_accuracy)


@expects([7])
def each_batch_a_step_late():
    def step(module, preds, target, loader):
        if module.kept:
            module.metric.update(*module.kept.pop())
        module.kept.append((preds, target))

    def end(module):
        module.metric.update(*module.kept.pop())
        keep_total(module)

    return seen_in_validate(step, right(7), val_end=end)


@expects([0.8])
def after_each_step():
    return seen_in_validate(None, val_batch_end=lambda module: feed(module, *module.batch, 0), val_end=keep_accuracy)


@expects([10])
def two_heads_with_one_target():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)
        module.metric.update(1 - preds, target)

    return seen_in_validate(step, val_end=keep_total)


@expects([0, 1, 2, 3, 4, 5, 6])
def a_row_that_was_held_back_keeps_its_id():
    def step(module, preds, target, loader):
        if module.kept:
            module.metric.update(1 - module.kept[0] % 2, module.kept[0] % 2, ids=module.kept.pop())
        module.kept.append(target)

    def end(module):
        step(module, None, None, 0)
        module.seen = sorted(each.id for each in module.metric.result().mistakes())

    validated(module := Hooked(step, ConfusionMetrics(2, keep_samples=True), val_end=end), rows(range(7), range(7)))
    return module.seen


def flattened(module, preds, target, loader):
    module.metric.update(preds.repeat_interleave(3), target.repeat_interleave(3))


@expects([18], UNTRACED + "1 row", on=(2, 3))
def flattened_tokens():
    return seen_in_validate(flattened, val_end=keep_total)


@expects([15])
def tokens_that_are_not_flattened():
    def step(module, preds, target, loader):
        module.metric.update(preds[:, None].expand(-1, 3), target[:, None].expand(-1, 3))

    return seen_in_validate(step, val_end=keep_total)


@expects([18], on=(2, 3))
def flattened_tokens_with_the_padding_kept_on_purpose():
    module = Hooked(flattened, ConfusionMetrics(2, drop_padding=False), val_end=keep_total)
    validated(module, five())
    return module.seen


@expects([12], UNTRACED + "1 row", on=(2, 3))
def joined_augmentations():
    def step(module, preds, target, loader):
        module.metric.update(preds.repeat(2), target.repeat(2))

    return seen_in_validate(step, val_end=keep_total)


@expects([6], UNTRACED + "1 row", on=(2, 3))
def rows_that_rank_zero_has_gathered():
    def step(module, preds, target, loader):
        preds, target = (module.all_gather(each).flatten() for each in (preds, target))
        if module.global_rank == 0:
            module.metric.update(preds, target)

    return seen_in_validate(step, val_end=keep_total)


@expects([3], UNTRACED + "1 row", on=(2,))
def a_filter_that_leaves_one_row_less():
    def step(module, preds, target, loader):
        module.metric.update(preds[target >= 0], target[target >= 0])

    return seen_in_validate(step, rows([1, 1, 1], [1, -1, 1]), val_end=keep_total)


@expects([2])
def the_same_filter_as_a_mask():
    def step(module, preds, target, loader):
        module.metric.update(preds, target, mask=target >= 0)

    return seen_in_validate(step, rows([1, 1, 1], [1, -1, 1]), val_end=keep_total)


def real_rows_of(module):
    return real_rows(module.trainer.val_dataloaders, module.trainer.validate_loop.batch_progress.current.completed)


@expects([0.8])
def a_mask_from_real_rows():
    def step(module, preds, target, loader):
        module.metric.update(preds, target, mask=real_rows_of(module))

    return seen_in_validate(step, val_end=keep_accuracy)


@expects([0.8])
def rows_that_real_rows_has_dropped():
    def step(module, preds, target, loader):
        module.metric.update(preds[real_rows_of(module)], target[real_rows_of(module)])

    return seen_in_validate(step, val_end=keep_accuracy)


@expects([8, 8], on=(2,))
def a_probe_after_each_training_step_loses_no_row():
    def probe(module):
        module.metric.reset()
        for batch in right(8, 4):
            module.metric.update(*batch)
        keep_total(module)

    module = Hooked(None, ConfusionMetrics(2, sync_on_compute=False), train_batch_end=probe)
    runner(limit_val_batches=0).fit(module, right(15, 4))
    return module.seen


@expects([1, 0.8], on=(2,))
def a_batch_of_padding_has_its_own_score():
    def step(module, preds, target, loader):
        module.kept.append(module.metric(preds, target)["accuracy"].isfinite().item())

    validated(module := Hooked(step, val_end=keep_accuracy), five())
    return [all(module.kept), *module.seen]


@expects([64], ".*drop_last=True and skips the last samples", on=(2,))
def a_loader_that_drops_its_last_rows():
    data = rows(torch.zeros(100).long(), torch.zeros(100).long(), 32, drop_last=True)
    return seen_in_validate(feed, data, val_end=keep_total)


@expects([64], on=(2,))
def dropping_the_last_rows_of_training_is_no_slip():
    data = rows(torch.zeros(100).long(), torch.zeros(100).long(), 32, drop_last=True)
    runner(limit_val_batches=0).fit(module := Hooked(train_step=feed, train_end=keep_total), data)
    return module.seen


# Collectives, NaN and logging


def feed_and_log_a_loss(module, preds, target, loader):
    module.metric.update(preds, target)
    module.log("loss", 1.0 * module.global_rank, on_epoch=True, sync_dist=True, prog_bar=True)


@expects([9, 9])
def compute_beside_a_synced_loss_and_a_progress_bar():
    module = Hooked(None, train_step=feed_and_log_a_loss, train_end=keep_total)
    runner(enable_progress_bar=True, max_epochs=2, limit_val_batches=0).fit(module, right(9))
    return module.seen


@expects(9)
def the_callback_after_a_progress_bar():
    class Returning(Hooked):
        def training_step(self, batch, batch_idx):
            return {"loss": super().training_step(batch, batch_idx), "preds": batch[0], "target": batch[1]}

    callback = ConfusionMatrixCallback(ConfusionMetrics(2), stages="train")
    fit = runner(pl.callbacks.TQDMProgressBar(), callback, enable_progress_bar=True, max_epochs=2, limit_val_batches=0)
    fit.fit(Returning(None, train_step=feed_and_log_a_loss), right(9))
    return callback.results["train"].total


@expects([5], "preds holds a NaN score", on=(1,))
def a_nan_of_training_that_is_counted_at_the_end():
    def count(module):
        module.metric.update(*map(torch.cat, zip(*module.kept, strict=True)))
        keep_total(module)

    scores = one_hot(torch.arange(6) % 2).float()
    scores[2, 0] = torch.nan
    module = Hooked(None, train_step=keep_rows, train_end=count)
    runner(limit_val_batches=0).fit(module, rows(scores, torch.arange(6) % 2))
    return module.seen


def unlike_batches():
    return rows([0, 0, 0, 0, 1, 1] * 3, [0, 0, 0, 1, 1, 1] * 3)


def log_the_batchs_score(module, preds, target, loader):
    module.log_dict(module.metric(preds, target), sync_dist=True)


@expects(None, "'f1' is logged as the mean of each batch's score", on=(1, 2))
def batch_scores_that_are_averaged():
    validated(Hooked(log_the_batchs_score), unlike_batches())


@expects(None, "'f1' is logged as the mean", on=(1,))
def running_scores_that_are_averaged():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)
        module.log("f1", module.metric.compute()["f1"])

    validated(Hooked(step), unlike_batches())


@expects(None, "'f1' is logged as the mean", on=(1,))
def averaged_scores_are_warned_of_after_the_sanity_check():
    def stop(module):
        raise RuntimeError("training has begun")

    with pytest.raises(RuntimeError, match="training has begun"):
        runner().fit(Hooked(log_the_batchs_score, train_start=stop), right(4), unlike_batches())


def log_the_batchs_accuracy(module, preds, target, loader):
    module.log("accuracy", module.metric(preds, target)["accuracy"], sync_dist=True)


@expects(15 / 18, on=(1, 3))
def a_mean_of_batch_scores_that_is_the_epochs_score():
    return validated(Hooked(log_the_batchs_accuracy), unlike_batches())["accuracy"]


@expects(None, "'accuracy' is logged as the mean", on=(1,))
def batch_accuracies_that_are_not_weighed_by_their_rows():
    def step(module, preds, target, loader):
        module.log("accuracy", module.metric(preds, target)["accuracy"], batch_size=1)

    validated(Hooked(step), five())


@expects(29 / 35)
def the_advice_on_averaged_scores():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)
        module.log_dict(module.metric)

    return validated(Hooked(step), unlike_batches())["f1"]


@expects([18])
def batch_scores_beside_the_epochs_own():
    return seen_in_validate(log_the_batchs_score, unlike_batches(), after_val=keep_total)


@expects(18)
def batch_scores_that_are_not_logged():
    def step(module, preds, target, loader):
        module.metric(preds, target)
        module.log("loss", target.float().sum(), sync_dist=True)

    validated(module := Hooked(step), unlike_batches())
    return module.metric.result().total


@expects(0, "Nothing has been counted since the metric was reset.*read it in on_test_epoch_end")
def a_result_after_lightning_has_reset_the_metric():
    runner().test(module := Hooked(feed_and_log), five(), verbose=False)
    return module.metric.result().total


@expects([5])
def a_result_in_the_hook_that_the_warning_names():
    runner().test(module := Hooked(feed_and_log, test_end=keep_total), five(), verbose=False)
    return module.seen


@expects(None, "Nothing has been counted since.*do not reset a logged metric", on=(1,))
def a_logged_metric_that_is_reset_too_early():
    module = Hooked(None, train_step=feed_and_log, train_end=lambda module: module.metric.reset())
    runner(limit_val_batches=0).fit(module, five())


def main(folder):
    return {name: outcome(PROGRAMS[name][0]) for name in (folder / "chosen").read_text().split()}


SETUPS = [(1, "lightning.pytorch"), (2, "lightning.pytorch"), (3, "lightning.pytorch")]
SETUPS += [(1, "pytorch_lightning"), (2, "pytorch_lightning"), (3, "pytorch_lightning")]


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Starting the ranks takes longer than a program, so they run all the chosen programs of a setup in one go."""
    found = {}
    chosen = [item.callspec.params for item in request.session.items if item.function is test_program]

    def of(count, package):
        pytest.importorskip(package)
        if (count, package) not in found:
            found[count, package] = None  # so that a run that fails is not tried for every program
            folder = tmp_path_factory.mktemp("ranks")
            names = [case["name"] for case in chosen if (case["count"], case["package"]) == (count, package)]
            (folder / "chosen").write_text("\n".join(names))
            found[count, package] = on_ranks(count, __name__, folder, env={"LIGHTNING_PACKAGE": package})
        return found[count, package]

    return of


@pytest.mark.parametrize(
    ("count", "package", "name"),
    [(*setup, name) for setup in SETUPS for name in PROGRAMS if setup[0] in PROGRAMS[name][3]],
)
def test_program(outcomes, count, package, name):
    _, wanted, warning, _ = PROGRAMS[name]
    for value, warned in (rank[name] for rank in outcomes(count, package)):
        assert value == pytest.approx(wanted)
        assert [bool(re.match(warning or "", each)) for each in warned] == [True] * (warning is not None), warned
