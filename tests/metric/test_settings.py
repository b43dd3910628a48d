import gc
import os
import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
import torchmetrics
from sklearn import metrics
from torchmetrics import classification as tm

from tests.support import noisy_labels, noisy_scores
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._common import torch_internals

PRED, TARGET = map(torch.tensor, noisy_labels(200, 4))


def test_settings_can_be_read():
    metric = BinaryConfusionMetrics(threshold=0.3, class_names=["ham", "spam"], scores="fpr")
    assert (metric.num_classes, metric.class_names, metric.threshold) == (2, ("ham", "spam"), 0.3)
    assert [metric.higher_is_better, ConfusionMetrics(2, scores="f1").higher_is_better] == [False, True]
    assert ConfusionMetrics(2).higher_is_better is None


def test_an_assignment_takes_effect_or_raises():
    metric = BinaryConfusionMetrics(from_logits=False)
    metric.threshold = 0.9
    metric.update([0.7], [0])
    assert metric.result().counts.tolist() == [[1, 0], [0, 0]]
    with pytest.raises(ValueError, match=r"reset\(\)"):
        metric.threshold = 0.5
    with pytest.raises(ValueError, match="zero_division"):
        metric.zero_division = 7
    metric.scores = "specificity"
    assert metric.compute().item() == 1
    with pytest.raises(AttributeError, match="no setting 'threshold'"):
        ConfusionMetrics(3).threshold = 0.9


def test_names_that_look_like_indices():
    assert ConfusionMetrics(class_names={0: "2", 1: "0", 2: "1"}).class_names == ("2", "0", "1")
    assert ConfusionMetrics(class_names={"2": 0, "0": 1, "1": 2}).class_names == ("2", "0", "1")
    with pytest.raises(ValueError, match="could be the indices"):
        ConfusionMetrics(class_names={0: 2, 1: 0, 2: 1})


def test_hydras_containers():
    config = pytest.importorskip("omegaconf").OmegaConf.create(
        {
            "class_names": ["sky", "car", "bus"],
            "scores": {"acc": "accuracy"},
            "exclude_from_average": ["sky"],
            "group_by": ["sample"],
        }
    )
    metric = ConfusionMetrics(**config)
    assert metric([1, 2, 0], [2, 2, 1])["acc"].item() == 1 / 3
    merged = metric.result().merge_classes(type(config)({"car": ["car", "bus"]}))
    assert (merged.class_names, merged.counts.tolist()) == (("sky", "car"), [[0, 0], [1, 2]])


def test_the_grammar_of_score_names():
    asked = {"a": "dice_weighted", "b": "sensitivity_micro", "c": "f1", "d": "top1_accuracy", "e": "iou_per_class"}
    scores = ConfusionMetrics(4, scores=asked)(PRED, TARGET)
    wanted = [metrics.f1_score(TARGET, PRED, average=average) for average in ("weighted", "micro", "macro", "micro")]
    assert list(scores) == [*"abcd", "e/0", "e/1", "e/2", "e/3"]
    assert [*map(float, scores.values())] == pytest.approx(
        [*wanted, *metrics.jaccard_score(TARGET, PRED, average=None)]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scores": {"f1": "micro"}}, "Unknown score 'micro'"),
        ({"scores": "accuracy_macro"}, "balanced_accuracy"),
        ({"scores": "exact_match"}, "for multilabel"),
        ({"scores": "top5_accuracy"}, "at least 5 classes"),
        ({"scores": "auroc"}, "from_logits"),
        ({"scores": "f1_mean_site"}, "group_by='site'"),
        ({"scores": "auroc_mean_site", "group_by": "site", "from_logits": True}, "keep_samples=True"),
        ({"num_classes": 5000, "curves": True, "from_logits": True}, "limit of 4,096"),
    ],
)
def test_what_has_no_meaning_is_refused_when_the_metric_is_made(settings, message):
    with pytest.raises(ValueError, match=message):
        ConfusionMetrics(**{"num_classes": 4} | settings)


def test_exact_match_is_scikit_learns_accuracy(make):
    scores, target = noisy_scores(200, 3)
    target, weight = np.eye(3, dtype=int)[target], np.arange(200) % 4
    metric = make(3, kind=MultilabelConfusionMetrics, from_logits=True, scores="exact_match", weighted=True)
    result = make.count(metric, scores, target, weight=weight)
    assert result.score("exact_match") == pytest.approx(
        metrics.accuracy_score(target, scores > 0, sample_weight=weight)
    )


def test_torchmetrics_wrappers_give_their_own_values():
    def pair(wrap, average):
        found = []
        ours = ConfusionMetrics(4, scores="f1" if average else "f1_per_class")
        for metric in (ours, tm.MulticlassF1Score(4, average=average)):
            torch.manual_seed(0)
            wrapper = wrap(metric)
            getattr(wrapper, "increment", int)()
            wrapper.update(PRED, TARGET)
            value = getattr(wrapper, "best_metric", wrapper.compute)()
            found.append(
                torch.cat(
                    [torch.as_tensor(each).ravel() for each in (value.values() if isinstance(value, dict) else [value])]
                )
            )
        return found

    for wrap, average in (
        (lambda metric: torchmetrics.ClasswiseWrapper(metric, list("abcd")), None),
        (lambda metric: torchmetrics.BootStrapper(metric, 5, quantile=0.9), None),
        (lambda metric: torchmetrics.BootStrapper(metric, 5), "macro"),
        (lambda metric: torchmetrics.MetricTracker(metric, maximize=None), "macro"),
    ):
        ours, theirs = pair(wrap, average)
        assert ours.tolist() == pytest.approx(theirs.tolist(), abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_module_that_holds_the_metric_can_be_scripted():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.metric = ConfusionMetrics(3)

        def forward(self, x):
            return x + 1

    assert torch.jit.script(Model())(torch.ones(1)).item() == 2


@pytest.fixture
def no_garbage_collection():
    """Python drops a KeyboardInterrupt that lands in a callback of the collector, and Hypothesis has one."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.usefixtures("no_garbage_collection")
@pytest.mark.parametrize(
    "settings", [{"num_classes": 50}, {"num_classes": 100_000}, {"num_classes": 50, "group_by": "sample"}]
)
def test_ctrl_c_leaves_whole_batches_or_a_refusal(settings):
    labels = torch.arange(10_000) % settings["num_classes"]
    metric, handler = ConfusionMetrics(**settings), signal.signal(signal.SIGINT, signal.default_int_handler)
    metric.update(labels, labels)
    for attempt in range(40):
        metric.reset()
        timer = threading.Timer(0.002 + attempt / 4000, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            while True:
                metric.update(labels, labels)
        timer.join()
        whole = holds_whole_batches(metric, 10_000)
        assert whole or metric.group_by  # the counts alone take a batch in one step
    signal.signal(signal.SIGINT, handler)


def holds_whole_batches(metric, rows):
    """False if it says that it cannot tell."""
    try:
        result = metric.result()
    except RuntimeError as error:
        assert "was interrupted" in str(error)
        return False
    assert result.total % rows == 0
    assert not metric.group_by or len(result.by("sample")) == result.total
    return True


@pytest.mark.parametrize("settings", [{"num_classes": 5000}, {"num_classes": 4, "group_by": "sample"}])
def test_a_read_at_any_line_of_an_update_gives_whole_batches_or_a_refusal(settings):
    """As a signal handler that saves the state would read it."""
    labels, answers = torch.arange(8) % 4, set()
    for line in range(0, 700, 3):
        metric, lines = ConfusionMetrics(**settings), iter(range(line))

        def read_once(frame, event, argument, metric=metric, lines=lines):
            if next(lines, None) is None:
                sys.settrace(None)
                answers.add(holds_whole_batches(metric, 8))
            return read_once if "torch_confmat" in frame.f_code.co_filename else None

        metric.update(labels, labels)
        sys.settrace(read_once)
        for batch in (labels, labels, labels.int(), labels):
            metric.update(batch, batch)
        sys.settrace(None)
        assert holds_whole_batches(metric, 8)
        assert (metric.result().total, ConfusionMetrics(**settings).result().total) == (40, 0)
    assert answers == {True, False}


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_memory_of_kept_mistakes_follows_the_ids():
    metric, (scores, target) = ConfusionMetrics(4, keep_mistakes=100_000, backend="bincount"), noisy_scores(256, 4)
    assert (
        peak_of(lambda: (metric.update(scores, target, ids=["猫" * 1000, *map(str, range(255))]), metric.result()))
        < 1e6
    )
    assert sum(tensor.nbytes for tensor in metric.metric_state.values()) < 20_000


def test_the_memory_of_compare_follows_the_classes_seen():
    metric = ConfusionMetrics(2_000_000)
    metric.update([5, 1_999_999], [5, 7])
    result = metric.result()
    assert peak_of(lambda: result.compare(result)) < 1e6


def test_explaining_an_invalid_pixel_makes_nothing_large():
    from tests.count.outputs import Outputs

    scores, target = torch.zeros(2, 19, 512, 512), torch.zeros(2, 512, 512, dtype=torch.int64)
    target[1, 500, 3] = 255
    with Outputs() as outputs, pytest.raises(ValueError, match="255 at 1 position"):
        ConfusionMetrics(19, backend="bincount").update(scores, target)
    assert max(tensor.nbytes for function, tensor in outputs.seen if not function.is_view) < scores.nbytes / 20


def test_repr_shows_each_setting_that_is_not_a_default():
    metric = ConfusionMetrics(3, scores=["f1"], ignore_index=255, prefix="val_", sync_on_compute=False)
    shown = "num_classes=3, scores=('f1',), ignore_index=255, prefix='val_', sync_on_compute=False"
    assert repr(metric) == f"ConfusionMetrics({shown})"
    assert repr(BinaryConfusionMetrics()) == "BinaryConfusionMetrics()"
    assert repr(BinaryConfusionMetrics(threshold=0.3)) == "BinaryConfusionMetrics(threshold=0.3)"
    assert len(repr(ConfusionMetrics(class_names=[f"class {n}" for n in range(1000)]))) < 300


def test_without_torchs_private_names_a_compiled_step_still_counts(monkeypatch):
    monkeypatch.setattr(torch_internals, "_frame_hook", None)
    update = torch_internals.eager(ConfusionMetrics.update.__wrapped__)
    metric, labels = ConfusionMetrics(2), torch.tensor([0, 1])
    torch.compile(lambda preds: update(metric, 1 - preds, labels), backend="eager")(labels)
    assert metric.result().counts.tolist() == [[0, 1], [1, 0]]
