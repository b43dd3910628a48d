"""Rows that are given no ids get their indices in the loader's dataset, and never an id that might be wrong."""

import os

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, Subset, default_collate

from tests.count.shadowed import Shadowed
from tests.processes import on_ranks
from tests.trainers.devices import NO_WAITS, OnMeta, fit_on_device
from tests.trainers.echo import pl, trainer
from tests.trainers.theirs import DATA, Theirs, collection, ids_of, matrix_of, rows, update, wrong_among
from torch_confmat import ConfusionMetrics, fuse
from torch_confmat.lightning import ConfusionMatrixCallback

PICKED = [41, 3, 59, 17, 8, 0, 11, 30, 31, 52, 24]


def keeping():
    return ConfusionMetrics(4, keep_mistakes=100)


def by_callback(data, feed=update):
    trainer(callback := ConfusionMatrixCallback(verbose=False)).validate(Theirs(feed=feed), data, verbose=False)
    return callback.results["val"]


def by_metric(data, feed=update):
    trainer().validate(module := Theirs(keeping, feed), data, verbose=False)
    return module.val_metric.result()


def sorted_in_step(module, metric, preds, target):
    order = preds[:, 0].argsort()
    metric.update(preds[order], target[order])


def sorting_collate(samples):
    return default_collate(sorted(samples, key=lambda sample: sample[0][0]))


KNOWN = {
    "in order": (lambda: rows(), update, wrong_among(range(23))),
    "a subset": (lambda: DataLoader(Subset(DATA, PICKED), 4), update, wrong_among(PICKED)),
    "a list as the sampler": (lambda: DataLoader(DATA, 4, sampler=PICKED), update, wrong_among(range(60)) & {*PICKED}),
    "a copy of the targets": (rows, lambda _, metric, p, y: metric(p, y.int()), wrong_among(range(23))),
}
UNKNOWN = {
    "shuffles": (lambda: rows(shuffle=True), update),
    "collate_fn, sorting_collate, may reorder": (lambda: rows(collate_fn=sorting_collate), update),
    "not those of the batch": (rows, sorted_in_step),
    "one row for each sample": (rows, lambda _, metric, p, y: [metric(p[:1], y[:1]), metric(p[1:], y[1:])]),
}


@pytest.mark.parametrize("count", [by_callback, by_metric])
@pytest.mark.parametrize("case", KNOWN)
def test_ids_are_indices_in_the_dataset(case, count):
    data, feed, wanted = KNOWN[case]
    assert ids_of(count(data(), feed)) == wanted != set()


@pytest.mark.parametrize("cause", UNKNOWN)
def test_no_id_that_might_be_wrong(cause):
    data, feed = UNKNOWN[cause]
    result = by_callback(data(), feed)
    assert result.counts.tolist() == matrix_of()
    with pytest.raises(ValueError, match=cause):
        result.mistakes()
    with pytest.raises(ValueError, match=f"{cause}.* It needs `ids`"):
        by_metric(data(), feed)


def test_given_ids_are_never_mixed_with_free_ones():
    def at_first(module, metric, preds, target):
        metric.update(preds, target, ids=None if metric.update_count else list("abcd"))

    with pytest.raises(ValueError, match="with every batch or with none"):
        by_metric(rows(), at_first)


def test_several_loaders():
    both = [rows(), DataLoader(Subset(DATA, PICKED), 4)]
    trainer(callback := ConfusionMatrixCallback(verbose=False)).validate(Theirs(), both, verbose=False)
    wanted = [wrong_among(range(23)), wrong_among(PICKED)]
    assert [ids_of(result) for result in callback.results.values()] == wanted
    with pytest.raises(ValueError, match="several loaders feed this metric"):
        by_metric(both)
    module = Theirs(lambda: torch.nn.ModuleList([keeping(), keeping()]), lambda m, own, *b: own[m.loader].update(*b))
    trainer().validate(module, both, verbose=False)
    assert [ids_of(each.result()) for each in module.val_metric] == wanted


@pytest.mark.filterwarnings("ignore")
def test_no_ids_after_a_resume_in_the_middle_of_a_loader(tmp_path):
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, save_top_k=-1)
    trainer(ConfusionMatrixCallback(), saver).fit(Theirs(), rows())
    trainer(callback := ConfusionMatrixCallback()).fit(Theirs(), rows(), ckpt_path=tmp_path / "step=3.ckpt")
    with pytest.raises(ValueError, match="resumed in the middle"):
        callback.results["train"].mistakes()


def of_rank_one(count):
    return rows(count, sampler=DistributedSampler(range(count), 2, 1, shuffle=False))


def test_hearing_adds_no_wait_on_a_device():
    def module():
        return Theirs(lambda: fuse(collection()), lambda _, metric, preds, target: metric.update(preds, target.int()))

    callbacks = [ConfusionMatrixCallback(), ConfusionMatrixCallback()]
    one_for_each_run = iter([[each] for each in callbacks]).__next__
    waits, _ = fit_on_device(module, of_rank_one(31), of_rank_one(23), one_for_each_run)
    assert waits == NO_WAITS
    assert [ids_of(each.results["val"]) for each in callbacks] == [wrong_among(range(23)) & {*range(1, 23, 2)}] * 2


def test_a_device_finds_a_reordered_batch_when_the_pass_ends():
    def reversed_in_step(module, metric, preds, target):
        metric.update(preds.flip(0), target.flip(0))

    callback = ConfusionMatrixCallback(verbose=False)
    with Shadowed():
        module = Theirs(lambda: ConfusionMetrics(4), reversed_in_step)
        trainer(callback, accelerator="auto", strategy=OnMeta(), inference_mode=False).validate(
            module, rows(), verbose=False
        )
    with pytest.raises(ValueError, match="not those of the batch"):
        callback.results["val"].mistakes()

    class Reads(Theirs):
        def on_validation_epoch_end(self):
            self.val_metric.compute()

    with Shadowed(), pytest.raises(ValueError, match="has reordered"):
        trainer(accelerator="auto", strategy=OnMeta(), inference_mode=False).validate(
            Reads(keeping, reversed_in_step), rows()
        )


def main(folder):
    found, layout = {}, {"strategy": "ddp", "devices": int(os.environ["WORLD_SIZE"])}

    def only_rank_zero(module, metric, preds, target):
        if module.global_rank == 0:
            metric.update(preds, target)

    def sorted_on_rank_one(module, metric, preds, target):
        (sorted_in_step if module.global_rank == 1 else update)(module, metric, preds, target)

    for feed in (update, only_rank_zero, sorted_on_rank_one):
        callback = ConfusionMatrixCallback(from_logits=True)
        both = [rows(), DataLoader(Subset(DATA, PICKED), 2)]
        trainer(callback, max_epochs=2, **layout).fit(Theirs(feed=feed), rows(31, shuffle=True), both)
        found[feed.__name__] = callback.results
    trainer(**layout).validate(module := Theirs(keeping), rows(), verbose=False)
    return found | {"metric": module.val_metric.result()}


def test_three_uneven_ranks(tmp_path):
    for found in on_ranks(3, __name__, tmp_path):
        train, first, second = (found["update"][key] for key in ("train", *(f"val/dataloader_idx_{n}" for n in "01")))
        wanted = [matrix_of(slice(31)), matrix_of(), matrix_of(PICKED)]
        assert [each.counts.tolist() for each in (train, first, second)] == wanted
        assert ids_of(first) == ids_of(found["metric"]) == wrong_among(range(23))
        assert ids_of(second) == wrong_among(PICKED)
        assert found["only_rank_zero"]["val/dataloader_idx_0"].counts.tolist() == matrix_of(slice(0, 23, 3))
        with pytest.raises(ValueError, match="not those of the batch"):
            found["sorted_on_rank_one"]["val/dataloader_idx_0"].mistakes()
