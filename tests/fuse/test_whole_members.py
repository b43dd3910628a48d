"""A fused member is a whole metric, and `fuse` takes what people have. Plain torchmetrics gives the expected values."""

import copy
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as sharded
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torchmetrics import Accuracy, MeanMetric, MetricCollection
from torchmetrics import classification as tm
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from torchmetrics.wrappers import BootStrapper, ClasswiseWrapper, MinMaxMetric, MultitaskWrapper

from tests.count.shadowed import Shadowed
from tests.processes import on_ranks
from tests.support import noisy_scores
from torch_confmat import ConfusionMetrics, fuse

FIRST, SECOND = (tuple(map(torch.tensor, noisy_scores(30, 4, seed))) for seed in range(2))


def members():
    return {"acc": tm.MulticlassAccuracy(4, average="micro"), "f1": tm.MulticlassF1Score(4)}


def pair(make=members, **options):
    return fuse(make(), **options), MetricCollection(make(), compute_groups=False)


def assert_same_scores(both):
    torch.testing.assert_close(*(each.compute() for each in both))


def is_fused(metric):
    return repr(metric).startswith("Fused")


def test_members_may_be_fed_different_forms():
    both = pair(lambda: members() | {"auroc": tm.MulticlassAUROC(4)}, from_logits=True)
    for each in both:
        each.update(*FIRST)
        each["auroc"].update(*SECOND)
        each["acc"].update(SECOND[0].argmax(1), SECOND[1])
    assert_same_scores(both)


def test_batches_that_only_look_the_same():
    both = pair(lambda: {"student": tm.MulticlassAccuracy(4), "ema": tm.MulticlassAccuracy(4)})
    with torch.inference_mode():
        for each in both:
            each["student"].update(*FIRST)
            each["ema"].update(*FIRST)
            logits = SECOND[0].clone()
            each["student"].update(logits, SECOND[1])
            each["ema"].update(logits.neg_(), SECOND[1])
    assert_same_scores(both)


def test_a_member_and_a_plain_metric_merge_either_way():
    (ours, theirs), other = pair(), tm.MulticlassF1Score(4)
    for each in (ours, theirs):
        each.update(*FIRST)
    other.update(*SECOND)
    (receiving := other.clone()).merge_state(ours["f1"])
    with pytest.warns(UserWarning, match="not fused any more"):
        ours["f1"].merge_state(other)
    theirs["f1"].merge_state(other)
    assert_same_scores((ours, theirs))
    assert receiving.compute() == theirs["f1"].compute()


def test_rows_that_cannot_join_those_of_torchmetrics_are_refused_with_the_fix():
    ours, plain = fuse(tm.MulticlassAUROC(4), from_logits=True), tm.MulticlassAUROC(4)
    other = fuse(plain, from_logits=True)
    ours.update(*FIRST)
    plain.update(*SECOND)
    with pytest.raises(ValueError, match="Fuse the other metric too before it counts"):
        ours.merge_state(plain)
    other.update(*SECOND)
    ours.merge_state(other)
    plain.update(*FIRST)
    assert_same_scores((ours, plain))


def test_a_sharded_checkpoint(tmp_path):
    def model():
        collection = fuse(members())
        collection.persistent(True)
        return torch.nn.ModuleDict({"net": torch.nn.Linear(1, 1), "metrics": collection})

    saved, loaded, theirs = model(), model(), pair()[1]
    for each in (saved["metrics"], theirs):
        each.update(*FIRST)
        each["f1"].update(*SECOND)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that there is only one process
        sharded.save(get_model_state_dict(saved), checkpoint_id=tmp_path)
        sharded.load(state := get_model_state_dict(loaded), checkpoint_id=tmp_path)
    set_model_state_dict(loaded, state)
    assert_same_scores((loaded["metrics"], theirs))


def test_keys_that_are_made_from_a_class_name():
    both = pair(lambda: members() | {"recall": tm.MulticlassRecall(4, average=None)})
    torch.testing.assert_close(*(MetricCollection(list(each.values()))(*FIRST) for each in both))
    torch.testing.assert_close(*(ClasswiseWrapper(each["recall"])(*SECOND) for each in both))
    assert isinstance(both[0]["recall"], tm.MulticlassRecall)
    assert type(type(both[0]["recall"])(3)) is tm.MulticlassRecall


@pytest.mark.parametrize("wrap", [MinMaxMetric, lambda metric: BootStrapper(metric, 3)])
def test_other_wrappers_take_a_member(wrap):
    found = []
    for each in pair():
        torch.manual_seed(0)
        (wrapper := wrap(each["f1"])).update(*FIRST)
        found.append((wrapper.compute(), wrapper(*SECOND), wrapper.compute()))
    torch.testing.assert_close(*found)


def test_explicit_compute_groups_of_fused_members_are_refused_with_the_fix():
    def grouped(metrics):
        return MetricCollection({"f1": metrics[0], "recall": metrics[1]}, compute_groups=[["f1", "recall"]])

    plain = [tm.MulticlassF1Score(4), tm.MulticlassRecall(4)]
    with pytest.raises(TorchMetricsUserError, match="Pass the whole collection to fuse"):
        collection = grouped([fuse(each) for each in plain])
        collection.update(*FIRST)
        collection.compute()  # torchmetrics 1.6 shares the states only now
    torch.testing.assert_close(fuse(grouped(plain))(*FIRST), grouped(plain)(*FIRST))


def test_hashing_a_model_waits_for_no_device():
    with Shadowed() as device:
        model = torch.nn.Sequential(fuse([ClasswiseWrapper(tm.MulticlassRecall(4, average=None))])).to("meta")
        model[0].update(*(each.to("meta") for each in FIRST))
        assert (len(list(model.modules())), device.waits) == (4, 0)


# Hooks and subclasses


def flip(module, arguments):
    return arguments[0], 3 - arguments[1]


@pytest.mark.parametrize("where", [lambda each: each, lambda each: each["acc"]], ids=["collection", "member"])
@pytest.mark.parametrize("hooked_first", [True, False])
def test_a_hook_still_runs(where, hooked_first):
    theirs = MetricCollection(members(), compute_groups=False)
    ours = copy.deepcopy(theirs) if hooked_first else fuse(theirs)
    for each in (ours, theirs):
        where(each).register_forward_pre_hook(flip)
    ours = fuse(ours) if hooked_first else ours
    torch.testing.assert_close(ours(*FIRST), theirs(*FIRST))
    assert_same_scores((ours, theirs))


class InPercent(MetricCollection):
    def __init__(self):
        super().__init__(members())

    def update(self, preds, target):
        super().update(preds, 3 - target)

    def compute(self):
        return {key: 100 * value for key, value in super().compute().items()}


def test_a_subclass_of_the_collection_keeps_its_methods():
    both = fuse(InPercent()), InPercent()
    for batch in (FIRST, SECOND):
        for each in both:
            each.update(*batch)
    assert (type(both[0]), is_fused(both[0]["f1"])) == (InPercent, True)
    assert_same_scores(both)


# What it takes


def test_one_metric_gives_one_metric():
    given = Accuracy("multiclass", num_classes=4)
    ours = fuse(given)
    assert (is_fused(ours), is_fused(given)) == (True, False)
    assert ours(*FIRST) == given(*FIRST)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.loss = torch.nn.Linear(4, 4), MeanMetric()
        self.accuracy, self.metrics = tm.MulticlassAccuracy(4), MetricCollection(members(), prefix="val_")
        self.by_head = torch.nn.ModuleDict({"a": torch.nn.ModuleList([tm.BinaryF1Score(), self.accuracy])})
        self.tasks = MultitaskWrapper({"a": tm.MulticlassF1Score(4)})
        self.best = MinMaxMetric(tm.MulticlassF1Score(4))

    def forward(self, inputs):
        return self.net(inputs)


def test_a_model_is_fused_in_place_and_keeps_its_containers():
    model = Model()
    before, held_elsewhere = list(model.named_modules()), [model.accuracy]
    assert fuse(model, class_names=list("abcd")) is model
    assert [(name, id(each)) for name, each in model.named_modules()] == [(name, id(each)) for name, each in before]
    fused = [name for name, each in model.named_modules() if is_fused(each)]
    assert fused == ["accuracy", "metrics", "metrics.acc", "metrics.f1", "by_head.a.0", "tasks.task_metrics.a"]
    torch.testing.assert_close(model.metrics(*FIRST), Model().metrics(*FIRST))
    assert held_elsewhere[0](*FIRST) == Model().accuracy(*FIRST)
    assert model.metrics.result().class_names == tuple("abcd")


def test_a_model_that_is_refused_is_left_as_it_was():
    model = Model()
    with pytest.raises(ValueError, match="class_names has 3 names, but the metrics have 2 or 4 classes"):
        fuse(model, class_names=list("abc"))
    assert "Fused" not in repr(model)


def test_a_fused_model_can_be_scripted():
    model = torch.nn.Module.__new__(Model)
    torch.nn.Module.__init__(model)
    model.net, model.accuracy, model.metrics = (
        torch.nn.Linear(4, 4),
        tm.MulticlassF1Score(4),
        MetricCollection(members()),
    )
    fuse(model).metrics.update(*FIRST)
    assert torch.jit.script(model)(FIRST[0]).equal(model(FIRST[0]))


def test_it_builds_on_the_meta_device():
    def make():
        return members() | {"recall": ClasswiseWrapper(tm.MulticlassRecall(4, average=None))}

    with torch.device("meta"):
        model = torch.nn.Sequential(fuse(make()))
    torch.testing.assert_close(model.to_empty(device="cpu")[0](*FIRST), MetricCollection(make())(*FIRST))


class Own(tm.MulticlassAccuracy):
    pass


def counted():
    (metric := tm.MulticlassAccuracy(4)).update(*FIRST)
    return metric


@pytest.mark.parametrize(
    ("given", "why"),
    [
        (lambda: {"own": Own(4)}, r"\['own'\], a Own, is a subclass of MulticlassAccuracy"),
        (lambda: tm.BinaryAUROC(max_fpr=0.1), "has max_fpr=0.1"),
        (counted, "has counted rows already, so reset it first"),
        (lambda: [ConfusionMetrics(4)], "count once already"),
        (lambda: torch.nn.Linear(1, 1), "It holds no metric"),
    ],
)
def test_if_nothing_could_be_fused_it_says_why(given, why):
    with pytest.warns(UserWarning, match=f"Nothing could be fused.*{why}"):
        fuse(given())


# Ranks


def main(folder):
    dist.init_process_group("gloo")
    rank, ours, found = dist.get_rank(), fuse(members()), {}
    ours.update(*(SECOND if rank else FIRST))
    with ours["f1"].sync_context():
        found["synced"] = ours["f1"].tp.tolist()
    found["own"] = ours["f1"].tp.tolist()
    if rank == 0:
        ours["acc"].update(*SECOND)
    found["all"] = ours.compute()
    found["again"] = ours.compute() if rank == 0 else found["all"]
    found["on step"] = fuse([tm.MulticlassF1Score(4, dist_sync_on_step=True)])(*(SECOND if rank else FIRST))
    return found


@pytest.mark.slow
def test_ranks(tmp_path):
    theirs, own = pair()[1], [tm.MulticlassF1Score(4) for _ in range(2)]
    for metric, batch in zip(own, (FIRST, SECOND), strict=True):
        theirs.update(*batch)
        metric.update(*batch)
    theirs["acc"].update(*SECOND)
    for rank, found in enumerate(on_ranks(2, __name__, tmp_path, timeout=120)):
        assert (found["synced"], found["own"]) == (theirs["f1"].tp.tolist(), own[rank].tp.tolist())
        torch.testing.assert_close([found["all"], found["again"]], [theirs.compute()] * 2)
        torch.testing.assert_close(found["on step"]["MulticlassF1Score"], theirs["f1"].compute())
