"""Real gloo processes. `main` runs on each rank, and the tests read what it returned."""

import pickle
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
import torch.distributed as dist
from sklearn import metrics
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics.utilities.distributed import gather_all_tensors

from tests.processes import on_ranks, run, torchrun
from tests.support import expected, noisy_labels
from tests.tallies.tasks import TASKS, counted
from torch_confmat import ConfusionMetrics, EntityConfusionMetrics, MultilabelConfusionMetrics, real_rows

pytestmark = pytest.mark.slow
PRED, TARGET = noisy_labels(90, 4)
SCORES = np.eye(4)[PRED] * (1 + np.arange(90) % 5)[:, None]
WEIGHT = np.arange(90) / 8
ALL = expected(TARGET, PRED, 4)


def share(rank, world):
    """Uneven numbers of batches, and none for the last rank."""
    batches = np.array_split(np.arange(90), 9)
    return [batches[:7], batches[7:], []][rank]


def error_of(call):
    try:
        call()
    except Exception as error:
        return str(error)


def main(folder):
    dist.init_process_group()  # with no back end named, as plain scripts have it
    rank, world, out = dist.get_rank(), dist.get_world_size(), {}

    def fed(metric, batch=lambda rows: (PRED[rows], TARGET[rows]), **columns):
        for rows in share(rank, world):
            metric.update(*batch(rows), **{name: column[rows] for name, column in columns.items()})
        return metric

    metric = fed(ConfusionMetrics(4))
    with torch.profiler.profile() as profile:
        out["scores"] = metric.compute()
    out["collectives"] = [event.name for event in profile.events() if event.name.startswith("c10d::")]
    out["again"] = metric.result()
    if rank == 0:
        metric.update([[0, 0]], [[0, 0]])
    out["after more"] = metric.result()

    out["weighted"] = fed(ConfusionMetrics(4, weighted=True), weight=WEIGHT).result()
    out["sparse"] = fed(ConfusionMetrics(10**6), lambda rows: (PRED[rows] * 300_000, TARGET[rows] * 300_000)).result()
    out["empty sparse"] = ConfusionMetrics(10**6).result()
    hot = np.eye(4, dtype=int)
    out["multilabel"] = fed(MultilabelConfusionMetrics(4), lambda rows: (hot[PRED[rows]], hot[TARGET[rows]])).result()
    keeping = ConfusionMetrics(4, keep_mistakes=6)
    out["mistakes"] = fed(keeping, lambda rows: (SCORES[rows], TARGET[rows]), ids=np.arange(90)).result()
    out["own gather"] = fed(ConfusionMetrics(4, dist_sync_fn=gather_all_tensors)).result()
    out["local"] = fed(ConfusionMetrics(4, sync_on_compute=False)).result()
    out["on step"] = ConfusionMetrics(4, dist_sync_on_step=True)([0], [rank])["accuracy"]

    for task in TASKS:
        out["tallies", task] = counted(task, [slice(45), slice(45, None), slice(0)][rank]).result()
    entities = EntityConfusionMetrics(["O", "B-A", "I-A"])
    entities.update([[1, 2, 0]], [[1, rank, 0]])
    out["entities"] = entities.result().to_dict()
    odd = rank == 1
    out["unlike"] = {
        name: error_of(ConfusionMetrics(**{"num_classes": 2} | settings).compute)
        for name, settings in {
            "class_names": {"class_names": ["dog", "cat"] if odd else ["cat", "dog"]},
            "weighted": {"weighted": odd},
            "num_classes": {"num_classes": 5000 if odd else 2},
            "ignore_index": {"ignore_index": 0 if odd else None},
            "keep_mistakes": {"keep_mistakes": 3 * odd},
            "group_by": {"group_by": ["sample"] * odd},
            "curves": {"curves": odd, "from_logits": True},
        }.items()
    }

    out["sorted names"] = fed(ConfusionMetrics(class_names=sorted("dcba" if odd else "abcd"))).result()

    group = dist.new_group([0, world - 1])
    if rank in (0, world - 1):
        grouped = fed(ConfusionMetrics(4, process_group=group))
        out["group"] = grouped.clone().result()
        unpickled = pickle.loads(pickle.dumps(grouped))
        out["unpickled group"] = error_of(unpickled.result)
        unpickled.process_group = group
        out["group set again"] = unpickled.result()

    faulty = ConfusionMetrics(4, on_invalid="warn")
    faulty.update([0], [9 if rank == 1 else 0])
    faulty.on_invalid = "raise"  # now the state is what an accelerator would hold
    out["fault"] = error_of(faulty.compute)

    source = fed(ConfusionMetrics(4))
    source.persistent(True)
    own = source.state_dict()
    with source.sync_context():
        total = source.state_dict()
        out["inside sync"] = source.result()
        out["update inside sync"] = error_of(lambda: source.update([0], [0]))
    dist.broadcast_object_list(first := [own, total])
    for name, state in {"own": own, "rank 0's": first[0], "total": first[1]}.items():
        restored = ConfusionMetrics(4)
        with warnings.catch_warnings(record=True) as caught:
            restored.load_state_dict(state)
        out[f"load {name}"] = restored.result(), [str(warning.message) for warning in caught]

    for size in (25, 1):
        data = list(zip(PRED[:size], TARGET[:size], strict=True))
        loader, metric = DataLoader(data, 4, sampler=DistributedSampler(data)), ConfusionMetrics(4)
        for index, batch in enumerate(loader):
            metric.update(*batch, mask=real_rows(loader, index))
        out[f"padded {size}"] = metric.result()
    loader = DataLoader(range(5), 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        out["unsharded"] = [real_rows(loader, index).tolist() for index in range(3)], caught
    return out


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return on_ranks(3, __name__, tmp_path_factory.mktemp("ranks"))


def counts_of(rows):
    rows = np.concatenate([*rows, np.arange(0)])
    return expected(TARGET[rows], PRED[rows], 4)


def test_every_rank_gets_the_total_from_one_all_reduce(ranks):
    for out in ranks:
        assert out["scores"]["f1"].item() == pytest.approx(metrics.f1_score(TARGET, PRED, average="macro"))
        assert out["collectives"] == ["c10d::allgather_", "c10d::allreduce_"]  # the settings, then the counts
        assert out["again"].counts.tolist() == out["inside sync"].counts.tolist() == ALL


def test_a_rank_that_saw_nothing_new_still_joins_the_next_sync(ranks):
    for out in ranks:
        assert out["after more"].total == 92
        assert "positions" in str(out["after more"])


def test_every_kind_of_state_syncs(ranks):
    wrong = sorted(np.flatnonzero(PRED != TARGET), key=lambda row: (-(row % 5), row))[:6]
    for out in ranks:
        assert out["weighted"].counts.tolist() == expected(TARGET, PRED, 4, WEIGHT)
        assert out["sparse"].counts.values().tolist() == [
            n for _, n in sorted(Counter(zip(TARGET, PRED, strict=True)).items())
        ]
        assert out["empty sparse"].total == 0
        assert out["multilabel"].counts.tolist() == metrics.multilabel_confusion_matrix(TARGET, PRED).tolist()
        assert [mistake.id for mistake in out["mistakes"].mistakes()] == wrong


def test_every_tally_syncs(ranks):
    for out in ranks:
        assert [out["tallies", task] for task in TASKS] == [counted(task).result() for task in TASKS]
        assert (out["entities"]["matrix"], out["entities"]["errors"]["wrong boundary"]) == ([[1, 3], [2, 0]], 3)


def test_ranks_with_unlike_settings_all_raise_and_name_the_setting(ranks):
    for out in ranks:
        for name, message in out["unlike"].items():
            assert f"Ranks 0 and 1 differ in {name}" in message
        assert out["sorted names"].counts.tolist() == ALL


def test_the_base_classs_keywords_are_honoured(ranks):
    for rank, out in enumerate(ranks):
        assert out["own gather"].counts.tolist() == ALL
        assert out["local"].counts.tolist() == counts_of(share(rank, len(ranks)))
        assert out["on step"] == 1 / len(ranks)
    assert ranks[-1]["group"].counts.tolist() == counts_of(share(0, len(ranks)))
    assert "Set metric.process_group again" in ranks[0]["unpickled group"]
    assert ranks[0]["group set again"].counts.tolist() == counts_of(share(0, len(ranks)))
    assert "Call unsync" in ranks[0]["update inside sync"]


def test_a_fault_tallied_on_one_rank_raises_on_all(ranks):
    assert all("target out of range at 1 position" in out["fault"] for out in ranks)


def test_a_checkpoint_is_never_multiplied_by_the_ranks(ranks):
    for rank, out in enumerate(ranks):
        for name in ("load own", "load total"):
            assert (out[name][0].counts.tolist(), out[name][1]) == (ALL, [])
        partial, warned = out["load rank 0's"]
        assert partial.counts.tolist() == counts_of(share(0, len(ranks)))
        assert ["only the share of rank 0" in message for message in warned] == [True] * (rank > 0)


def test_real_rows_removes_the_samplers_padding(ranks):
    for out in ranks:
        for size in (25, 1):
            assert out[f"padded {size}"].counts.tolist() == expected(TARGET[:size], PRED[:size], 4)
        masks, caught = out["unsharded"]
        assert masks == [[True, True], [True, True], [True]]
        assert ["unsharded" in str(warning.message) for warning in caught] == [True]


def test_spawned_processes_do_not_share_a_state(tmp_path):
    (tmp_path / "spawn.py").write_text("""
import torch, torch_confmat
def work(rank, metric):
    metric.update([0], [0])
    assert metric.result().total == 2
if __name__ == "__main__":
    metric = torch_confmat.ConfusionMetrics(2, backend="bincount")
    metric.update([1], [1])
    torch.multiprocessing.spawn(work, (metric,), nprocs=2)
    print("total", metric.result().total)
""")
    assert "total 1" in run(tmp_path / "spawn.py")


def test_a_sync_on_one_rank_alone_names_the_fix(tmp_path):
    (tmp_path / "alone.py").write_text("""
import datetime, pytest, torch.distributed as dist
from torch_confmat import ConfusionMetrics
dist.init_process_group("gloo")
dist.barrier()  # so that the short timeout need not cover the ranks' start
impatient = dist.new_group(timeout=datetime.timedelta(seconds=4))
if dist.get_rank() == 0:
    (metric := ConfusionMetrics(2, scores="accuracy", process_group=impatient)).update([0, 1], [0, 0])
    with pytest.raises(RuntimeError, match="Every rank must call compute.*sync_on_compute=False"):
        metric.compute()
    metric.sync_on_compute = False
    print("accuracy", metric.compute().item())
""")
    assert "accuracy 0.5" in torchrun(2, tmp_path / "alone.py")
