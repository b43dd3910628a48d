"""Real DDP on 2 and 3 processes. `main` runs on each rank, and the tests read what it returned."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, SequentialSampler

from tests.adapters.echo import Echo, Resumable, dataset, loader, pl, trainer, truth
from tests.adapters.test_lightning import Logging, counts, f1
from tests.support import ROOT, expected, on_ranks, rank_outputs, run
from torch_confmat import ConfusionMetrics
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

    alone = trainer(**layout, max_epochs=2)
    alone.fit(Logging(), loader(6), loader(25))
    out["no callback"] = {key: value.item() for key, value in alone.callback_metrics.items()}
    return out


@pytest.fixture(scope="module", params=[2, 3, "two hosts"])
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    if request.param != "two hosts":
        return on_ranks(request.param, __name__, folder)
    if not request.config.getoption("--two-hosts"):
        pytest.skip("makes network namespaces, which needs root: pass --two-hosts")
    subprocess.run(["bash", "tests/adapters/two_hosts.sh", sys.executable, __name__, folder], cwd=ROOT, check=True)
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
        assert out["plain"]["logged"]["val_f1"] == f1(397)
        assert [mistake.id for mistake in out["plain"]["result"].mistakes()] == ids[scores.argmax(1) != target].tolist()
        assert [out["no callback"]["val_f1"], out["no callback"]["f1"]] == [f1(25)] * 2


@pytest.mark.parametrize("cause", ["iterable", "reorder", "flattened", "unsharded", "drop_last"])
def test_where_exactness_is_unknown_nothing_is_dropped_and_one_warning_names_the_cause(ranks, cause):
    world = len(ranks)
    padded = -(-25 // world) * world
    total = {"reorder": padded, "flattened": 5 * padded, "drop_last": 24}.get(cause, 25 * world)
    for out in ranks:
        assert np.sum(out[cause]["counts"]["val"]) == total
        assert [cause in message for message in our_warnings(out[cause])] == [True]


@pytest.mark.parametrize("bad_rank", [0, 1])
def test_bad_input_on_one_rank_ends_the_job_with_its_cause(bad_rank, tmp_path):
    (tmp_path / "job.py").write_text(f"""
from tests.adapters.echo import *
from torch_confmat import ConfusionMetrics
from torch_confmat.lightning import ConfusionMatrixCallback
def spoil(module, outputs):
    return outputs | {{"target": outputs["target"] + 9 * (module.global_rank == {bad_rank})}}
trainer(ConfusionMatrixCallback(ConfusionMetrics(4)), devices=2, strategy="ddp").validate(Echo(spoil), loader(25))
""")
    # `run` returns only once every process has closed its output, so a rank left waiting would fail the test.
    assert "but classes run from 0 to 3" in run(tmp_path / "job.py", check=False, timeout=200)
