"""The metric inside a module on 1, 2 and 3 real processes, each started once. `main` runs on every rank."""

import os
import random
import warnings

import pytest
import torch
import torch.distributed as dist
import torchmetrics
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics.wrappers import ClasswiseWrapper

from tests.processes import on_ranks, run
from tests.trainers.echo import dataset, pl, trainer
from tests.trainers.logging_module import PREDS, TARGET, Logs, floats, log_whole, of_rows, sklearn_scores, thirteen_rows
from torch_confmat import ConfusionMetrics

NAMES = ["accuracy", "precision", "recall", "f1"]
DRAWS = 24


def by_forward(module, metric, preds, target):
    metric(preds, target)
    module.log_dict(metric, on_step=False, on_epoch=True)


def by_key(module, metric, preds, target):
    metric.update(preds, target)
    for name in NAMES:
        module.log(metric.prefix + name, metric[name], on_step=False, on_epoch=True)


WAYS = {
    "log_dict": (lambda: ConfusionMetrics(4), log_whole),
    "forward": (lambda: ConfusionMetrics(4, group_by="sample"), by_forward),
    "by key": (lambda: ConfusionMetrics(4), by_key),
    "collection": (lambda: torchmetrics.MetricCollection({n: ConfusionMetrics(4, scores=n) for n in NAMES}), log_whole),
}


def draw(ranks, seed):
    choice = random.Random(100 * ranks + seed).choice
    stage = choice(["train", "val", "test"])
    sizes = [choice(range(1, 30)) for _ in range(1 if stage == "train" else choice([1, 2, 3]))]
    return stage, sizes, choice([1, 3, 4, 32]), choice(list(WAYS)), choice([False, True])


def distributed(ranks, **options):
    return trainer(**{"devices": ranks, "strategy": "ddp" if ranks > 1 else "auto"} | options)


def logged_in(ranks, seed):
    stage, sizes, batch_size, way, shuffle = draw(ranks, seed)
    loaders = [
        DataLoader(dataset(size, seed=at), batch_size, shuffle and stage == "train") for at, size in enumerate(sizes)
    ]
    module, runner = Logs(WAYS[way][0](), WAYS[way][1]), distributed(ranks, max_epochs=2)
    if stage == "train":
        runner.fit(module, loaders[0])
        return floats(runner.callback_metrics)
    logged = (runner.validate if stage == "val" else runner.test)(module, loaders, verbose=False)
    return {key: value for each in logged for key, value in each.items()}


class Wrapped(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.wrapper = ClasswiseWrapper(ConfusionMetrics(3, scores="f1_per_class"))

    def validation_step(self, batch, batch_idx):
        self.wrapper.update(*batch)

    def on_validation_epoch_end(self):
        self.log("val_f1", torch.stack(list(self.wrapper.compute().values())).mean(), sync_dist=True)


class TensorParallel(Logs):
    def configure_model(self):
        """Every rank holds the whole of this model."""

    def on_validation_epoch_end(self):
        self.total = self.val_scores.result().total


def on_two_ranks():
    def f1(module, runner=None):
        return (runner or distributed(2)).validate(module, thirteen_rows(), verbose=False)[0]["val_f1"]

    found = {
        "wrapper": f1(Wrapped()),
        "padding kept": f1(Logs(ConfusionMetrics(3, drop_padding=False))),
    }
    collectives, all_reduce = [], dist.all_reduce
    dist.all_reduce = lambda tensor, **options: collectives.append(tensor.numel()) or all_reduce(tensor, **options)
    f1(Logs())
    dist.all_reduce, found["reduced"] = all_reduce, collectives
    if dist.get_rank() == 0:  # as Lightning advises for a test
        found["alone"] = f1(Logs(), trainer(devices=1))
    dist.barrier()
    for data, tensor in ((1, 2), (2, 1)):
        strategy = pl.strategies.ModelParallelStrategy(data, tensor, process_group_backend="gloo")
        found[f"{data} x {tensor}"] = f1(module := TensorParallel(), distributed(2, strategy=strategy)), module.total
    return found


def main(folder):
    ranks = int(os.environ["WORLD_SIZE"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = {seed: logged_in(ranks, seed) for seed in range(DRAWS)} | (on_two_ranks() if ranks == 2 else {})
    return found | {"warnings": [str(each.message) for each in caught if "torch_confmat" in each.filename]}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    alone = [{seed: logged_in(1, seed) for seed in range(DRAWS)} | {"warnings": []}]
    return {1: alone} | {ranks: on_ranks(ranks, __name__, tmp_path_factory.mktemp("ranks")) for ranks in (2, 3)}


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_whatever_is_drawn_the_logged_scores_are_scikit_learns_on_one_process(outputs, ranks):
    for seed in range(DRAWS):
        stage, sizes, *_ = draw(ranks, seed)
        wanted = {}
        for at, size in enumerate(sizes):
            wanted |= sklearn_scores(*of_rows(size, at), f"{stage}_", f"/dataloader_idx_{at}" if len(sizes) > 1 else "")
        assert [each[seed] for each in outputs[ranks]] == [pytest.approx(wanted)] * ranks, draw(ranks, seed)
    assert [each["warnings"] for each in outputs[ranks]] == [[]] * ranks


F1 = sklearn_scores(TARGET, PREDS)["f1"]


def test_a_wrapper_has_the_padding_left_out(outputs):
    assert outputs[2][0]["wrapper"] == pytest.approx(F1)


def test_a_trainer_on_rank_zero_alone_waits_for_no_other(outputs):
    assert outputs[2][0]["alone"] == pytest.approx(F1)


@pytest.mark.parametrize("mesh", ["1 x 2", "2 x 1"])
def test_only_the_data_parallel_ranks_are_added(outputs, mesh):
    assert outputs[2][0][mesh] == (pytest.approx(F1), 13)


def test_the_padding_can_be_kept(outputs):
    assert outputs[2][0]["padding kept"] == pytest.approx(sklearn_scores([*TARGET, 0], [*PREDS, 0])["f1"])


def test_all_keys_share_one_all_reduce(outputs):
    assert [size for size in outputs[2][0]["reduced"] if size > 1] == [7 + 3 * 3]


def test_ranks_that_cannot_be_synced_are_refused():
    """As XLA's are: the strategy has several processes, and torch.distributed none."""

    class Cores(pl.strategies.SingleDeviceStrategy):
        world_size = property(lambda self: 8, lambda self, value: None)

    with pytest.raises(RuntimeError, match="only its own share"):
        trainer(strategy=Cores()).validate(Logs(), thirteen_rows())
    for advised in (
        {"sync_on_compute": False},
        {"dist_sync_fn": lambda own, group: [own], "distributed_available_fn": lambda: True},
    ):
        (logged,) = trainer(strategy=Cores()).validate(Logs(ConfusionMetrics(3, **advised)), thirteen_rows())
        assert logged == pytest.approx(sklearn_scores(TARGET, PREDS, "val_"))


def test_a_resumed_loader_that_starts_over_loses_no_real_row(tmp_path):
    def sharded():
        data = dataset(13)
        return DataLoader(data, 2, sampler=DistributedSampler(data, num_replicas=2, rank=1, shuffle=False))

    class Totals(Logs):
        def on_train_epoch_end(self):
            self.totals = [*getattr(self, "totals", []), self.fit_scores.result().total]

    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer(saver).fit(Totals(ConfusionMetrics(4)), sharded())
    trainer(max_epochs=2).fit(module := Totals(ConfusionMetrics(4)), sharded(), ckpt_path=tmp_path / "step=2.ckpt")
    assert module.totals == [4, 6]  # the loader's first two batches again, and then all but its one repeat


def test_ddp_spawn(tmp_path):
    script = tmp_path / "spawned.py"
    script.write_text(
        "import atexit, time\n"
        "from tests.trainers.logging_module import Logs, thirteen_rows\n"
        "from tests.trainers.echo import trainer\n"
        "atexit.register(time.sleep, 0.2)  # torch 2.4 aborts if Python ends while a gloo thread holds a tensor\n"
        "if __name__ == '__main__':\n"
        "    (module := Logs()).val_scores.items()\n"
        "    run = trainer(devices=2, strategy='ddp_spawn')\n"
        "    print(run.validate(module, thirteen_rows(), verbose=False)[0]['val_f1'])\n"
    )
    assert float(run(script).split()[-1]) == pytest.approx(sklearn_scores(TARGET, PREDS)["f1"])
