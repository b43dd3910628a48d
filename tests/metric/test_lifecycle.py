import copy
import io
import json
import math
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from sklearn import metrics
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from tests.processes import run
from tests.support import ODD_NAMES, expected, noisy_labels
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics


def fed(**settings):
    metric = ConfusionMetrics(3, **settings)
    metric.update([0, 1, 1], [0, 1, 2])
    return metric


FED = [[1, 0, 0], [0, 1, 0], [0, 1, 0]]


def counts(metric):
    return metric.result().counts.tolist()


def test_compute_gives_scalar_tensors_ready_to_log():
    assert isinstance(fed(), Metric)
    assert {name: value.item() for name, value in fed().compute().items()} == pytest.approx(
        {"accuracy": 2 / 3, "precision": 1 / 2, "recall": 2 / 3, "f1": 5 / 9}
    )
    single = fed(scores="f1").compute()
    assert (single.shape, single.dtype, single.item()) == ((), torch.float64, pytest.approx(5 / 9))
    assert list(fed(scores=["f1"]).compute()) == ["f1"]
    per_class = fed(scores=["accuracy", "recall"], average=None, class_names=["a", "b", "c"]).compute()
    assert per_class == {"accuracy": 2 / 3, "recall/a": 1, "recall/b": 1, "recall/c": 0}
    odd = ConfusionMetrics(class_names=ODD_NAMES, scores="f1", average=None)([0], [0])
    assert list(odd) == [f"f1/{name}" for name in ODD_NAMES]


@pytest.mark.parametrize("classes", [3, 300])
def test_forward_scores_the_batch_and_accumulates(make, classes):
    metric, (pred, target) = make(classes), noisy_labels(200, classes)
    for part in (slice(150), slice(150, None)):
        wanted = metrics.f1_score(target[part], pred[part], average="macro")
        assert metric(pred[part], target[part])["f1"].item() == pytest.approx(wanted)
    assert metric([], [])["f1"].isnan()
    assert counts(metric) == expected(target, pred, classes)


def test_counting_goes_on_past_two_to_the_24th():
    metric, right = ConfusionMetrics(2), torch.zeros(2**24, dtype=torch.uint8)
    metric.update(right, right)
    for _ in range(2000):
        metric.update([1], [0])
    assert round(metric.compute()["accuracy"].item(), 6) == 0.999881


def test_compute_without_data_is_nan_and_warns():
    metric = fed()
    metric.compute()
    metric.reset()
    with pytest.warns(UserWarning, match="Nothing has been counted"):
        assert metric.compute()["accuracy"].isnan()


@pytest.mark.parametrize("classes", [3, 5000])
@pytest.mark.parametrize("step", ["construct", "reset", "clone", "load", "update"])
def test_nothing_done_in_inference_mode_stops_later_updates(make, classes, step):
    metric = make(classes, keep_mistakes=2)
    metric.persistent(True)
    batch = torch.eye(classes)[:1].to(make.device), [1]
    with torch.inference_mode():
        if step == "construct":
            metric = make(classes, keep_mistakes=2)
        elif step == "clone":
            metric = metric.clone()
        elif step == "load":
            metric.load_state_dict(metric.state_dict())
        else:
            metric.reset() if step == "reset" else metric.update(*batch, ids=[0])
    assert make.count(metric, *batch, ids=[1]).total == (2 if step == "update" else 1)


def through_torch_save(metric):
    torch.save(metric, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False, map_location="cpu")


@pytest.mark.parametrize(
    "duplicate", [Metric.clone, copy.copy, lambda m: pickle.loads(pickle.dumps(m)), through_torch_save]
)
def test_a_copy_counts_on_its_own(duplicate):
    metric = fed(zero_division=math.nan)
    twin = duplicate(metric)
    assert twin.result() == metric.result()
    twin.update([2], [2])
    assert (counts(metric), twin.result().total) == (FED, 4)


def test_merge_state_adds_a_metric_or_its_state():
    metric, other = ConfusionMetrics(3), fed()
    metric.merge_state(other)
    metric.merge_state(other.metric_state)
    assert (counts(metric.clone()), counts(other)) == ((2 * np.array(FED)).tolist(), FED)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (ConfusionMetrics(4), r"classes \(4 there, 3 here\)"),
        (MultilabelConfusionMetrics(3), "kind"),
        (ConfusionMetrics(3, weighted=True), "weighted"),
        (ConfusionMetrics(3, ignore_index=0), "ignore_index"),
        (ConfusionMetrics(class_names=["c", "b", "a"]), "class_names"),
    ],
)
def test_a_state_that_means_something_else_is_refused(other, message):
    metric = fed(class_names=["a", "b", "c"])
    other.persistent(True)
    with pytest.raises(ValueError, match=message):
        metric.merge_state(other)
    with pytest.raises(RuntimeError, match=message):
        metric.load_state_dict(other.state_dict())
    assert counts(metric) == FED


def test_adding_a_metric_does_not_break_an_old_checkpoint():
    old = torch.nn.ModuleDict({"net": torch.nn.Linear(2, 2)})
    new = torch.nn.ModuleDict({"net": torch.nn.Linear(2, 2), "metric": fed()})
    new.load_state_dict(old.state_dict())
    assert list(new.state_dict()) == ["net.weight", "net.bias"]


def test_persistent_counts_load_and_compute_is_never_stale():
    source, model = torch.nn.ModuleList([fed()]), torch.nn.ModuleList([ConfusionMetrics(3)])
    source[0].persistent(True)
    torch.save(source.state_dict(), buffer := io.BytesIO())
    model[0].update([0], [0])
    assert model[0].compute()["accuracy"] == 1
    model.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
    assert (counts(model[0]), model[0].compute()["accuracy"]) == (FED, 2 / 3)


def test_a_version_1_state_dict_still_loads():
    settings = {"kind": "multiclass", "classes": 3, "weighted": False, "ignore_index": None, "threshold": []}
    header = {"version": 1, "settings": settings | {"class_names": None}, "share": [0, 1], "grouped": False}
    raw = json.dumps(header | {"mistakes": [["a.png", 7, 0.5]]}).encode()
    metric = ConfusionMetrics(3, keep_mistakes=1)
    metric.load_state_dict(
        {"slots": torch.tensor([8, 12, 15]), "sums": torch.tensor([1, 1, 1]), "header": torch.tensor(list(raw)).byte()}
    )
    assert (counts(metric), metric.result().mistakes()) == (FED, [("a.png", "2", "1", 0.5)])


@pytest.mark.parametrize("weighted", [False, True])
def test_no_change_of_dtype_rounds_the_counts(weighted):
    metric, labels = ConfusionMetrics(2, weighted=weighted), torch.zeros(2049, dtype=torch.int64)
    metric.update(labels, labels, weight=labels + 1 if weighted else None)
    metric.set_dtype(torch.float16).to(torch.bfloat16)
    torch.nn.Sequential(metric).half().to(torch.float16).type(torch.float16)
    assert metric.result().total == 2049
    assert metric.result().counts.dtype == (torch.float64 if weighted else torch.int64)


def test_a_metric_built_on_the_meta_device_starts_empty():
    with torch.device("meta"):
        model = torch.nn.Sequential(ConfusionMetrics(3))
    model.to_empty(device="cpu")[0].update([0, 1, 1], [0, 1, 2])
    assert counts(model[0]) == FED


def test_a_collection_never_fuses_metrics_whose_first_states_agree():
    thresholds = {"low": 0.3, "high": 0.7}
    both = MetricCollection(
        {name: BinaryConfusionMetrics(from_logits=False, threshold=t) for name, t in thresholds.items()}
    )
    both.update([0.1, 0.9], [0, 1])
    both.update([0.5], [1])
    assert (counts(both["low"]), counts(both["high"])) == ([[1, 0], [0, 2]], [[1, 0], [1, 1]])


def test_a_collection_counts_each_batch_once_through_update_and_forward():
    both = MetricCollection({name: ConfusionMetrics(3, scores=name) for name in ("f1", "accuracy")}, prefix="val_")
    both.update([0, 0], [0, 1], mask=[True, False])
    assert both([1, 1], [1, 2])["val_accuracy"] == 0.5
    assert counts(both["f1"]) == counts(both.clone()["accuracy"]) == FED
    assert both.compute() == {"val_accuracy": 2 / 3, "val_f1": pytest.approx(5 / 9)}


def test_an_explicit_compute_group_is_refused():
    both = MetricCollection({"a": ConfusionMetrics(3), "b": ConfusionMetrics(3)}, compute_groups=[["a", "b"]])
    with pytest.raises(TorchMetricsUserError, match="scores="):
        both.update([0], [0])
        both.compute()  # where older torchmetrics first shares the state


@pytest.mark.slow
def test_the_first_update_of_a_process_may_be_compiled():
    code = """
import torch
from torch_confmat import ConfusionMetrics
graphs = []
def backend(graph, _):
    graphs.append(graph)
    return graph
def step(metric, x, y):
    metric.update(-x, y)
    return metric(-x, y)["accuracy"]
compiled = torch.compile(step, backend=backend)
for name in ("auto", "bincount"):
    metric = ConfusionMetrics(3, backend=name)
    for _ in range(12):
        assert compiled(metric, -torch.eye(3), torch.tensor([0, 1, 1])) == 2 / 3
    assert metric.result().counts.tolist() == [[24, 0, 0], [0, 24, 24], [0, 0, 0]]
    torch.compile(metric.update, backend=backend)(torch.eye(3), torch.arange(3))
    assert metric.result().total == 75
print("graphs", len(graphs) in range(1, 5))
"""
    output = run("-c", code)
    assert output.splitlines()[-1] == "graphs True"
    assert "Warning" not in output


@pytest.mark.parametrize("backend", ["auto", "bincount"])
def test_deterministic_mode_counts_without_a_large_temporary(backend, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    metric, labels = ConfusionMetrics(19, backend=backend), torch.arange(1024 * 2048).reshape(1, 1024, 2048) % 16
    metric.update(labels, labels)
    tracemalloc.start()  # sees NumPy's memory; the profiler sees torch's
    with torch.profiler.profile(profile_memory=True, activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        metric.update(labels, labels)
        numpy_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert numpy_peak + max(event.cpu_memory_usage for event in profile.events()) < labels.nbytes / 2
    assert metric.result().counts.diagonal().tolist() == [2 * 1024 * 128] * 16 + [0] * 3


def test_warn_leaves_invalid_positions_out_and_warns_once_an_epoch():
    metric = ConfusionMetrics(3, on_invalid="warn")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            metric.reset()
            metric.update([0, 1], [0, 7])
            assert metric([0, 1], [0, 7])["accuracy"] == 1
            metric.compute()
    assert ["target holds 7" in str(warning.message) for warning in caught] == [True, True]
    assert "Left out as invalid: target out of range at 2 positions" in str(metric.result())


def test_tallied_faults_make_compute_raise_and_lose_nothing():
    lenient, metric = fed(on_invalid="warn"), ConfusionMetrics(3)
    with pytest.warns(UserWarning):
        lenient.update([[math.nan] * 3], [0])
    metric.merge_state(lenient)
    with pytest.raises(ValueError, match="NaN score at 1 position"):
        metric.compute()
    metric.on_invalid = "warn"
    with pytest.warns(UserWarning, match="NaN score"):
        assert counts(metric) == FED


@pytest.mark.parametrize(
    "names",
    [
        np.array(["a", "b"]),
        {"b": 1, "a": 0},
        {1: "b", 0: "a"},
        {"1": "b", "0": "a"},
        iter("ab"),
        {"a": 5, "b": 6}.keys(),
    ],
)
def test_class_names_in_the_forms_that_libraries_give(names):
    assert ConfusionMetrics(class_names=names).result().class_names == ("a", "b")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_classes": None}, "num_classes or class_names"),
        ({"num_classes": 1}, "BinaryConfusionMetrics"),
        ({"num_classes": 3.0}, "must be an integer"),
        ({"class_names": ["a", "b", "a"]}, "duplicates: 'a'"),
        ({"class_names": ["a", "b"]}, "2 names, but num_classes is 3"),
        ({"class_names": "abc"}, "list of names"),
        ({"class_names": {"a", "b", "c"}}, "in class order"),
        ({"class_names": {1: "a", 2: "b", 3: "c"}}, "index from 0 to 2"),
        ({"scores": ["f1", "f2"]}, "(?s)Unknown score 'f2'.*kappa_quadratic"),
        ({"scores": []}, "Choose from"),
        ({"average": "samples"}, "'macro', 'micro', 'weighted', None"),
        ({"on_invalid": "skip"}, "'raise', 'warn'"),
        ({"backend": "cuda"}, "auto, bincount, numba, triton"),
        ({"zero_division": "warn"}, "from 0 to 1"),
        ({"beta": 0}, "positive"),
        ({"ignore_index": [0, 1]}, "is one integer"),
        ({"exclude_from_average": 3}, "no class 3"),
        ({"keep_mistakes": 10**9}, "from 0 to 100,000"),
        ({"colour": "red"}, "Unexpected keyword"),
    ],
)
def test_bad_settings_fail_at_construction(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ConfusionMetrics(**{"num_classes": 3} | settings)


@pytest.mark.parametrize(
    ("threshold", "message"), [(1.5, "a probability"), (math.nan, "a probability"), ([0.5] * 2, "one per label")]
)
def test_bad_thresholds_fail_at_construction(threshold, message):
    with pytest.raises(ValueError, match=message):
        MultilabelConfusionMetrics(3, threshold=threshold)
