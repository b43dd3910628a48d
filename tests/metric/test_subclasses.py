"""A subclass works as it does in torchmetrics."""

import copy
import pickle

import pytest
import torch
import torchmetrics
from torchmetrics.wrappers import ClasswiseWrapper

from tests.count.shadowed import Shadowed
from tests.processes import on_ranks
from tests.trainers.hooked import Hooked, ranks, right, rows, runner, validated, wrong
from torch_confmat import ConfusionMetrics
from torch_confmat.huggingface import compute_metrics
from torch_confmat.lightning import ConfusionMatrixCallback


class FromOne(ConfusionMetrics):
    def update(self, preds, target):
        super().update(preds, torch.as_tensor(target) - 1)


class Shifted(ConfusionMetrics):
    def update(self, preds, target, shift=0):
        super().update(preds, torch.as_tensor(target) - shift)


class InPercent(ConfusionMetrics):
    def compute(self):
        return {key: 100 * value for key, value in super().compute().items()} | {
            "rows": torch.tensor(1.0 * self.result().total)
        }


class ErrorRate(ConfusionMetrics):
    def compute(self):
        return 1 - super().compute()["accuracy"]


class WithDistance(ConfusionMetrics):
    """Has a state of each kind."""

    def __init__(self, classes, **settings):
        super().__init__(classes, scores=["accuracy"], **settings)
        self.add_state("distance", torch.tensor(0), "sum")
        self.add_state("targets", [], "cat")

    def update(self, preds, target):
        super().update(preds, target)
        self.distance += (preds - target).abs().sum()
        self.targets.append(target)

    def compute(self):
        return super().compute() | {"distance": self.distance / len(torchmetrics.utilities.dim_zero_cat(self.targets))}


def floats(scores):
    return {key: float(value) for key, value in scores.items()}


def log_whole(module, preds, target, loader):
    module.metric.update(preds, target)
    module.log_dict(module.metric, on_step=False, on_epoch=True)


NEAR, FAR = (torch.tensor([0, 1]), torch.tensor([0, 2])), (torch.tensor([3, 3]), torch.tensor([0, 1]))


def test_a_call_goes_through_an_own_update_once():
    metric = FromOne(2, scores="accuracy")
    assert (metric([0, 0], [1, 1]).item(), metric([0], [2]).item()) == (1, 0)
    assert metric.result().counts.tolist() == [[2, 0], [1, 0]]


def test_a_call_takes_a_third_argument():
    metric = Shifted(2, scores="accuracy")
    assert metric([0, 1], [5, 6], 5).item() == metric([0], [3], shift=3).item() == 1


def test_a_call_goes_through_an_own_compute_on_the_batch_alone():
    (metric := InPercent(2, scores=["accuracy"])).update([0], [1])
    assert floats(metric([0, 1, 1], [0, 1, 1])) == {"accuracy": 100, "rows": 3}
    assert floats(metric.compute()) == {"accuracy": 75, "rows": 4}


def test_a_refused_call_changes_nothing():
    (metric := WithDistance(4)).update(*NEAR)
    with pytest.raises(ValueError, match="target holds 9"):
        metric(torch.tensor([0]), torch.tensor([9]))
    assert floats(metric.compute()) == {"accuracy": 0.5, "distance": 0.5}


@pytest.mark.parametrize("full_state_update", [False, True])
def test_own_states_give_the_batchs_score_and_add_up(full_state_update):
    metric = type("Own", (WithDistance,), {"full_state_update": full_state_update})(4)
    assert [metric(*batch)["distance"].item() for batch in (NEAR, FAR)] == [0.5, 2.5]
    assert floats(metric.compute()) == {"accuracy": 0.25, "distance": 1.5}


def test_own_states_are_reset():
    (metric := WithDistance(4)).update(*FAR)
    with torch.inference_mode():
        metric.reset()
    assert (metric.distance.item(), metric.targets) == (0, [])
    metric.update(*NEAR)
    assert metric.compute()["distance"] == 0.5


def test_own_states_are_moved():
    with Shadowed():
        (metric := WithDistance(4)).update(*NEAR)
        metric.to("meta").update(*(each.to("meta") for each in FAR))
        assert metric.distance.is_meta and metric.targets[0].is_meta
        assert metric.compute()["distance"].item() == 1.5
        metric.reset()
        assert metric.distance.is_meta


@pytest.mark.parametrize("way", ["copy", "pickle", "state_dict", "merge_state"])
def test_own_states_go_with_the_counts(way):
    (metric := WithDistance(4)).update(*NEAR)
    metric.persistent(True)
    twin = {"copy": copy.deepcopy(metric), "pickle": pickle.loads(pickle.dumps(metric))}.get(way, WithDistance(4))
    if way == "state_dict":
        twin.load_state_dict(metric.state_dict())
    if way == "merge_state":
        twin.merge_state(metric)
    twin.update(*FAR)
    assert floats(twin.compute()) == {"accuracy": 0.25, "distance": 1.5}
    assert metric.compute()["distance"] == 0.5


@pytest.mark.slow
def test_logged_keys_are_those_of_an_own_compute_for_each_loader():
    logged = validated(Hooked(log_whole, InPercent(2, scores=["accuracy"], prefix="val_")), [right(3), wrong(4)])
    assert logged == {
        **{"val_accuracy/dataloader_idx_0": 100, "rows/dataloader_idx_0": 3},
        **{"val_accuracy/dataloader_idx_1": 0, "rows/dataloader_idx_1": 4},
    }


@pytest.mark.slow
def test_a_subclass_that_gives_one_number_is_logged_under_one_key():
    def step(module, preds, target, loader):
        module.metric(preds, target)
        module.log("error", module.metric)

    assert validated(Hooked(step, ErrorRate(2)), rows([0, 0, 0, 1], [0, 0, 0, 0])) == {"error": 0.25}


@pytest.mark.slow
def test_own_states_are_kept_for_each_stage_and_start_afresh():
    def step(module, preds, target, loader):
        module.metric.update(preds, target)

    def read(module):
        module.seen.append(module.metric.compute()["distance"].item())

    module = Hooked(step, WithDistance(2), train_step=step, val_end=read, train_end=read)
    runner(max_epochs=2, val_check_interval=0.5).fit(module, right(8), [wrong(2), right(6)])
    assert module.seen == pytest.approx([1 / 3, 0.25, 0.25, 0, 0.25, 0.25, 0])


@pytest.mark.slow
def test_the_callback_goes_through_an_own_update_and_compute():
    class Both(Shifted, InPercent):
        pass

    def extract(outputs, batch):
        return {"preds": batch[0], "target": batch[1] + 7, "shift": 7}

    callback = ConfusionMatrixCallback(Both(2, scores=["accuracy"]), extract, verbose=False)
    logged = runner(callback).validate(Hooked(None), rows([0, 1, 1, 1], [0, 1, 1, 0]), verbose=False)
    assert logged == [{"val_accuracy": 75, "val_rows": 4}]


def test_the_hugging_face_adapter_goes_through_them_too():
    assert compute_metrics(FromOne(2, scores="accuracy"))(([0, 0], [1, 2])) == {"accuracy": 0.5}
    assert compute_metrics(InPercent(2, scores=["accuracy"]))(([0, 0], [0, -100])) == {"accuracy": 100, "rows": 1}


def test_an_update_without_a_mask_cannot_leave_hugging_faces_padding_out():
    class Passing(ConfusionMetrics):
        def update(self, preds, target, **kwargs):
            super().update(preds, target - 1, **kwargs)

    with pytest.raises(TypeError, match=r"Give it \*\*kwargs"):
        compute_metrics(FromOne(2))(([0, 0], [1, -100]))
    assert compute_metrics(Passing(2, scores="accuracy"))(([0, 0], [1, -100])) == {"accuracy": 1}


def test_a_collection_and_a_wrapper_go_through_them():
    collection = torchmetrics.MetricCollection({"shifted": Shifted(2, scores="accuracy"), "error": ErrorRate(2)})
    assert floats(collection([0, 0], [1, 1], shift=1)) == {"shifted": 1, "error": 1}
    wrapper = ClasswiseWrapper(FromOne(2, scores="recall_per_class"), prefix="recall_")
    assert floats(wrapper([0, 0], [1, 2])) == {"recall_0": 1, "recall_1": 0}


def test_a_subclass_of_the_classwise_wrapper_gets_the_scores():
    class Doubling(ClasswiseWrapper):
        def compute(self):
            return {f"f1_{index}": 2 * value for index, value in enumerate(self.metric.compute())}

    (wrapper := Doubling(ConfusionMetrics(2, scores="f1", average=None))).update([0, 1], [0, 1])
    assert floats(wrapper.compute()) == floats(copy.deepcopy(wrapper).compute()) == {"f1_0": 2, "f1_1": 2}


def test_keys_and_values_are_as_in_a_collection():
    (metric := ConfusionMetrics(2, scores=["accuracy", "f1"], prefix="val_")).update([0, 1], [0, 0])
    assert metric.keys() == ["val_accuracy", "val_f1"] == list({**metric})
    assert [each.compute().item() for each in metric.values()] == pytest.approx([1 / 2, 1 / 3])


def main(folder):
    torch.distributed.init_process_group("gloo")
    rank, metric = torch.distributed.get_rank(), WithDistance(4)
    metric.update(*(FAR if rank else NEAR))
    found = {"synced": floats(metric.compute()), "own": metric.distance.item()}
    found["on step"] = floats(WithDistance(4, dist_sync_on_step=True)(*(FAR if rank else NEAR)))
    found["logged"] = validated(Hooked(log_whole, InPercent(2, scores=["accuracy"])), right(2 * ranks() + 1))
    return found


@pytest.mark.slow
def test_own_states_are_synced(tmp_path):
    total, logged = {"accuracy": 0.25, "distance": 1.5}, {"accuracy": 100, "rows": 5}
    assert on_ranks(2, __name__, tmp_path) == [
        {"synced": total, "own": own, "on step": total, "logged": logged} for own in (1, 5)
    ]
