"""Real DDP on 3 processes, which pad more than 2 do. `main` runs on each rank, and the tests read what it returned."""

import importlib
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, SequentialSampler

from tests.processes import on_ranks, rank_outputs, run
from tests.support import ROOT, expected
from tests.trainers.callbacks import Logging, counts, expected_f1
from tests.trainers.echo import Echo, Resumable, dataset, loader, pl, trainer, truth
from torch_confmat import ConfusionMatrix, ConfusionMetrics, real_rows
from torch_confmat.lightning import ConfusionMatrixCallback

PICKED = [24, 3, 3, 17, 8, 0, 11]


class Stream(IterableDataset):
    def __iter__(self):
        return (dataset(25)[index] for index in range(25))


class Backwards(BatchSampler):
    def __iter__(self):
        return (batch[::-1] for batch in super().__iter__())


def flatten(module, outputs):
    return {"preds": outputs["preds"].transpose(1, 2).flatten(0, 1), "target": outputs["target"].flatten()}


def first_two_tokens(module, outputs):
    return outputs | {"mask": (torch.arange(5) < 2).expand_as(outputs["target"])}


def main(folder):
    rank, world, out = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), {}

    here = int(os.environ["LOCAL_WORLD_SIZE"])
    layout = {"strategy": "ddp", "devices": here, "num_nodes": world // here}

    def fit(name, val, train=None, module=None, others=(), resume=None, keep=0, **options):
        counter = ConfusionMatrixCallback(ConfusionMetrics(4, keep_mistakes=keep), per_class=name == "plain")
        ddp = trainer(counter, *others, **layout, **options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ddp.fit(module or Echo(), train or loader(6), val, ckpt_path=resume)
        out[name] = {
            "counts": counts(counter),
            "result": counter.results.get("val"),
            "logged": {key: value.item() for key, value in ddp.callback_metrics.items()},
            "warned": [str(warning.message) for warning in caught],
        }

    def own(data, **options):
        return DistributedSampler(data, world, rank, **options)

    fit("plain", loader(397), loader(25, shuffle=True), max_epochs=2, keep=400)
    fit("own sampler", loader(25, sampler=own(range(25), shuffle=True)))
    fit(
        "own batch sampler",
        DataLoader(dataset(25), batch_sampler=BatchSampler(own(range(25)), 4, False)),
        use_distributed_sampler=False,
        train=loader(6, sampler=own(range(6))),
    )
    fit("wrapped sampler", loader(25, sampler=PICKED))
    fit("several", [loader(25), loader(7, seed=1)])
    fit("one sample", loader(1))
    fit("tokens", loader(25, (5,)))
    fit("masked tokens", loader(25, (5,)), loader(6, (5,)), Echo(first_two_tokens))
    fit("pixels", loader(25, (3, 5)))

    fit("iterable", DataLoader(Stream(), 4), max_epochs=2)
    fit(
        "reorder",
        DataLoader(dataset(25), batch_sampler=Backwards(SequentialSampler(range(25)), 4, False)),
        max_epochs=2,
    )
    fit("flattened", loader(25, (5,)), loader(6, (5,)), Echo(flatten), max_epochs=2)
    fit("unsharded", loader(25), use_distributed_sampler=False, max_epochs=2)
    fit("drop_last", loader(25, sampler=own(range(25), drop_last=True, shuffle=False)), max_epochs=2)

    saver = pl.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=2, save_top_k=-1)
    fit("saving", loader(4), Resumable(dataset(37), 4), others=[saver])
    fit("resumed", loader(4), Resumable(dataset(37), 4), resume=folder / "step=2.ckpt")

    for per_class in (False, True):
        counter = ConfusionMatrixCallback(
            ConfusionMetrics(100), lambda out, _: (out["target"], out["target"]), per_class=per_class
        )
        with torch.profiler.profile() as profile:
            trainer(counter, **layout).validate(Echo(), loader(9), verbose=False)
        out["collectives", per_class] = sum(event.name.startswith("c10d::") for event in profile.events())

    metric = ConfusionMetrics(
        4, scores=["top2_accuracy", "f1_mean_site"], group_by="site", keep_samples=True, curves=True, from_logits=False
    )
    counter = ConfusionMatrixCallback(metric, best="f1_mean_site", report_dir=folder / "report")
    trainer(counter, **layout).fit(Echo(lambda _, out: out | {"groups": out["ids"] % 2}), loader(6), loader(25))
    out["tallies"] = counter.results["val_best"]

    # As SLURM's handler does. Lightning's own barrier follows the writing, so that part is left out.
    def save(*_):
        torch.save(signalled._checkpoint_connector.dump_checkpoint(), folder / "signal.ckpt")

    def interrupted(module, outputs):
        if rank == 0 and module.training and module.global_step == 1:
            signal.raise_signal(signal.SIGUSR2)
        return outputs

    signal.signal(signal.SIGUSR2, save)
    signalled = trainer(ConfusionMatrixCallback(ConfusionMetrics(4)), **layout)
    signalled.fit(Echo(interrupted), loader(37))
    out["signal"] = torch.load(folder / "signal.ckpt", weights_only=True)["callbacks"]["ConfusionMatrixCallback[]"]

    fabric = importlib.import_module("lightning.fabric").Fabric(accelerator="cpu", **layout)
    fabric.launch()
    batches, metric = fabric.setup_dataloaders(loader(11)), ConfusionMetrics(4)
    for batch_idx, (preds, target, _) in enumerate(batches):
        metric.update(preds, target, mask=real_rows(batches, batch_idx))
    out["fabric"] = metric.result().counts.tolist()

    alone = trainer(**layout, max_epochs=2)
    alone.fit(Logging(), loader(6), loader(25))
    out["no callback"] = {key: value.item() for key, value in alone.callback_metrics.items()}
    return out


@pytest.fixture(scope="module", params=[3, "two hosts"])
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    if request.param != "two hosts":
        return on_ranks(request.param, __name__, folder)
    if not request.config.getoption("--two-hosts"):
        pytest.skip("makes network namespaces, which needs root: pass --two-hosts")
    subprocess.run(["bash", "tests/trainers/two_hosts.sh", sys.executable, __name__, folder], cwd=ROOT, check=True)
    return rank_outputs(2, folder)


def our_warnings(run):
    return [message for message in run["warned"] if "of one process" in message or "sync_dist" in message]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("plain", {"val": truth(397), "train": truth(25)}),
        ("own sampler", {"val": truth(25)}),
        ("own batch sampler", {"val": truth(25)}),
        ("wrapped sampler", {"val": truth(25, rows=PICKED)}),
        ("one sample", {"val": truth(1)}),
        ("tokens", {"val": truth(25, (5,))}),
        ("pixels", {"val": truth(25, (3, 5))}),
        ("several", {"val/dataloader_idx_0": truth(25), "val/dataloader_idx_1": truth(7, seed=1)}),
        ("resumed", {"train": truth(37)}),
    ],
)
def test_the_matrix_is_that_of_one_process(ranks, name, wanted):
    for out in ranks:
        assert {stage: out[name]["counts"][stage] for stage in wanted} == wanted
        assert our_warnings(out[name]) == []


def test_the_steps_own_mask_is_kept(ranks):
    scores, target, _ = dataset(25, (5,)).tensors
    assert ranks[0]["masked tokens"]["counts"]["val"] == expected(target[:, :2], scores.argmax(1)[:, :2], 4)


def test_every_rank_logs_the_same_scores_and_keeps_each_mistake_once(ranks):
    scores, target, ids = dataset(397).tensors
    for out in ranks:
        assert out["plain"]["logged"] == ranks[0]["plain"]["logged"]
        assert out["plain"]["logged"]["val_f1"] == expected_f1(397)
        assert [mistake.id for mistake in out["plain"]["result"].mistakes()] == ids[scores.argmax(1) != target].tolist()
        assert [out["no callback"]["val_f1"], out["no callback"]["f1"]] == [expected_f1(25)] * 2


@pytest.mark.parametrize("cause", ["iterable", "reorder", "flattened", "unsharded", "drop_last"])
def test_where_exactness_is_unknown_nothing_is_dropped_and_one_warning_names_the_cause(ranks, cause):
    world = len(ranks)
    padded = -(-25 // world) * world
    total = {"reorder": padded, "flattened": 5 * padded, "drop_last": 24}.get(cause, 25 * world)
    for out in ranks:
        assert np.sum(out[cause]["counts"]["val"]) == total
        assert [cause in message for message in our_warnings(out[cause])] == [True]


def test_per_class_keys_cost_no_collective(ranks):
    assert 0 < ranks[0]["collectives", True] == ranks[0]["collectives", False]


def test_the_padding_is_in_no_tally(ranks):
    for out in ranks:
        assert [each.counts.tolist() for each in out["tallies"].by("site").values()] == [
            truth(25, rows=slice(site, None, 2)) for site in (0, 1)
        ]
        assert out["tallies"].curve("calibration").count.sum() == 25
        assert "Repeated" not in str(out["tallies"])


def test_a_checkpoint_from_a_signal_on_one_rank_waits_for_no_other(ranks):
    assert (ranks[0]["signal"]["version"], ranks[0]["signal"]["train"]) == (1, None)


def test_real_rows_on_fabrics_loader(ranks):
    assert [out["fabric"] for out in ranks] == [truth(11)] * len(ranks)


def test_ddp_spawn(tmp_path):
    (tmp_path / "job.py").write_text("""
import sys
from tests.trainers.echo import *
from torch_confmat import ConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback
def same(module, outputs):
    return outputs
if __name__ == "__main__":
    callback = ConfusionMatrixCallback(ConfusionMetrics(4), best="f1", report_dir=sys.argv[1])
    run = trainer(callback, devices=2, strategy="ddp_spawn")
    run.fit(Echo(same), loader(6), loader(25))
    print("best", run.callback_metrics["val_f1_best"].item())
""")
    assert float(run(tmp_path / "job.py", tmp_path).split("best ")[-1]) == expected_f1(25)
    assert ConfusionMatrix.load(*tmp_path.glob("results/*val*")).counts.tolist() == truth(25)


def test_bad_input_on_one_rank_ends_the_job_with_its_cause(tmp_path):
    (tmp_path / "job.py").write_text("""
from tests.trainers.echo import *
from torch_confmat import ConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback
def spoil(module, outputs):
    return outputs | {"target": outputs["target"] + 9 * module.global_rank}
trainer(ConfusionMatrixCallback(ConfusionMetrics(4)), devices=2, strategy="ddp").validate(Echo(spoil), loader(25))
""")
    # `run` returns only once every process has closed its output, so a rank left waiting would fail the test.
    assert "but classes run from 0 to 3" in run(tmp_path / "job.py", check=False, timeout=200)
