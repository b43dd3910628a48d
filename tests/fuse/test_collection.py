"""A fused collection is a real `MetricCollection`. The unfused one gives the expected values."""

import copy
import pickle

import pytest
import torch
from sklearn.metrics import confusion_matrix
from torchmetrics import MeanMetric, MetricCollection
from torchmetrics import classification as tm
from torchmetrics.wrappers import ClasswiseWrapper, MetricTracker, MinMaxMetric

from tests.count.shadowed import Shadowed
from tests.support import noisy_scores
from torch_confmat import fuse
from torch_confmat._metric.state import State

BATCHES = [tuple(map(torch.tensor, noisy_scores(30, 4, seed))) for seed in range(3)]
FIRST, SECOND, THIRD = BATCHES


class OwnAccuracy(tm.MulticlassAccuracy):
    def update(self, preds, target, shift=0):
        super().update(preds, (target + shift) % 4)


def members():
    return {
        "acc": tm.MulticlassAccuracy(4, average="micro"),
        "f1": tm.MulticlassF1Score(4),
        "top2": tm.MulticlassAccuracy(4, top_k=2),
        "matrix": tm.MulticlassConfusionMatrix(4),
    }


def mixed():
    return members() | {
        "recall": ClasswiseWrapper(tm.MulticlassRecall(4, average=None), labels=list("abcd")),
        "own": OwnAccuracy(4),
        "hinge": tm.MulticlassHingeLoss(4),
        "top2_precision": tm.MulticlassPrecision(4, top_k=2),
    }


@pytest.fixture(params=[members, mixed])
def pair(request):
    """Ours and theirs."""
    return fuse(MetricCollection(request.param(), prefix="val_")), MetricCollection(request.param(), prefix="val_")


@pytest.fixture
def counted(monkeypatch):
    """How often a batch is counted."""
    calls, add = [], State.add
    monkeypatch.setattr(State, "add", lambda *given: calls.append(1) or add(*given))
    return calls


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    torch.testing.assert_close(ours, theirs)


def test_update_call_compute_and_reset(pair):
    for each in pair:
        each.update(*FIRST)
    assert_same(*(each(*SECOND) for each in pair))
    assert_same(*(each.compute() for each in pair))
    for each in pair:
        each.reset()
        each.update(preds=THIRD[0], target=THIRD[1])
    assert_same(*(each.compute() for each in pair))


def test_it_is_a_collection_and_leaves_the_given_one_alone():
    given = MetricCollection([tm.MulticlassRecall(4), tm.MulticlassAccuracy(4)], postfix="/x")
    (ours := fuse(given)).update(*FIRST)
    assert isinstance(ours, MetricCollection)
    assert list(ours) == ["MulticlassRecall/x", "MulticlassAccuracy/x"]
    assert [type(each) for each in given.values()] == [tm.MulticlassRecall, tm.MulticlassAccuracy]
    assert not any(each.update_called for each in given.values())


def test_printing_shows_what_is_fused():
    lines = [line.strip() for line in repr(fuse(mixed())).splitlines()]
    assert {"(acc): FusedMulticlassAccuracy()", "(metric): FusedMulticlassRecall()"} <= set(lines)
    assert {"(own): OwnAccuracy()", "(top2_precision): MulticlassPrecision()"} <= set(lines)


@pytest.mark.parametrize(
    "metric",
    [
        tm.MulticlassAccuracy(4, multidim_average="samplewise"),
        tm.BinaryAUROC(max_fpr=0.1),
        tm.BinaryCalibrationError(n_bins=10),
        tm.BinaryCalibrationError(norm="max"),
        tm.MultilabelAUROC(5000),
        MinMaxMetric(tm.BinaryAccuracy()),
        MeanMetric(),
    ],
    ids=repr,
)
def test_what_cannot_be_served_stays_as_it_is(metric):
    assert fuse({"it": metric})["it"] is metric


def test_a_member_that_holds_rows_keeps_them():
    (given := members())["acc"].update(*FIRST)
    wanted = given["acc"].compute()
    assert fuse(given)["acc"].compute() == wanted


@pytest.mark.parametrize("way", ["clone", "deepcopy", "pickle"])
def test_copies_keep_the_counts_and_go_their_own_way(pair, way):
    ways = {"clone": lambda each: each.clone(prefix="test_"), "deepcopy": copy.deepcopy}
    for each in pair:
        each.update(*FIRST)
    twins = [ways.get(way, lambda each: pickle.loads(pickle.dumps(each)))(each) for each in pair]
    for each in twins:
        each.update(*SECOND)
    assert_same(*(each.compute() for each in twins))
    assert_same(*(each.compute() for each in pair))


def test_a_move_and_a_change_of_dtype():
    theirs = MetricCollection(members())
    theirs.update(*FIRST)
    wanted = theirs(*SECOND), theirs.compute()
    with Shadowed():
        (ours := fuse(members())).update(*FIRST)
        ours = torch.nn.Sequential(ours).half().to("meta")[0]
        found = ours(*(each.to("meta") for each in SECOND)), ours.compute()
        assert ours["f1"].device.type == "meta" and all(each.is_meta for scores in found for each in scores.values())
        found = [{key: value.cpu() for key, value in each.items()} for each in found]
    for each in zip(found, wanted, strict=True):
        assert_same(*each)


def test_keywords_go_to_the_members_that_take_them():
    for given in (members, mixed):
        assert_same(*(each(*FIRST, shift=1) for each in (fuse(given()), MetricCollection(given()))))


def test_a_tracker():
    def scalars():
        return {name: each for name, each in mixed().items() if name not in ("matrix", "own", "recall")}

    trackers = MetricTracker(fuse(scalars()), None), MetricTracker(MetricCollection(scalars()), None)
    for batch in BATCHES:
        for tracker in trackers:
            tracker.increment()
            tracker.update(*batch)
    assert_same(*(each.compute_all() for each in trackers))
    assert trackers[0].best_metric() == pytest.approx(trackers[1].best_metric())


def test_nested_collections():
    def nested():
        return {"a": MetricCollection(members(), prefix="in_"), "b": tm.MulticlassRecall(4)}

    assert_same(fuse(nested())(*FIRST), MetricCollection(nested())(*FIRST))
    assert_same(MetricCollection([fuse(members())])(*FIRST), MetricCollection([MetricCollection(members())])(*FIRST))


def test_explicit_compute_groups():
    def grouped():
        return MetricCollection(mixed(), compute_groups=[[name] for name in mixed()])

    pair = fuse(grouped()), grouped()
    for each in pair:
        each.update(*FIRST)
    assert_same(*(each.compute() for each in pair))


def test_members_may_be_added_and_removed(pair):
    for each in pair:
        each.add_metrics({"kappa": tm.MulticlassCohenKappa(4)})
        del each["f1"]
        each.add_metrics({})
        each.update(*FIRST)
        each.reset()
        each.update(*SECOND)
    assert_same(*(each.compute() for each in pair))


def test_fusing_twice_changes_nothing(pair):
    assert_same(fuse(pair[0])(*FIRST), pair[1](*FIRST))


def test_a_members_arguments_can_be_assigned_while_it_is_empty():
    ours = fuse(members())
    member = ours["top2"]
    assert (member.num_classes, member.top_k, member.average, member.higher_is_better) == (4, 2, "macro", True)
    ours.update(*FIRST)
    with pytest.raises(ValueError, match=r"Changing top_k .* Call reset\(\) first"):
        member.top_k = 3
    assert member.compute() == tm.MulticlassAccuracy(4, top_k=2)(*FIRST)
    member.reset()
    member.top_k, member.ignore_index, member.average = 3, 1, "weighted"
    assert ours(*SECOND)["top2"] == pytest.approx(tm.MulticlassAccuracy(4, 3, "weighted", ignore_index=1)(*SECOND))


def test_an_argument_that_is_not_served_makes_it_plain_again():
    ours = fuse(members())
    ours["f1"].top_k = 2
    assert type(ours["f1"]) is tm.MulticlassF1Score
    assert ours(*FIRST)["f1"] == tm.MulticlassF1Score(4, top_k=2)(*FIRST)


# Loops over the members


def test_the_collection_counts_a_batch_once(pair, counted):
    pair[0].update(*FIRST)
    pair[0](*SECOND)
    assert len(counted) == 2


def test_a_loop_over_the_members(pair):
    for batch in BATCHES:
        assert_same(*({key: each(*batch) for key, each in collection.items()} for collection in pair))
    assert_same(*(each.compute() for each in pair))


def test_members_that_are_empty_join_again(counted):
    ours = fuse(members())
    for member in ours.values():
        member.update(*FIRST)
        member.compute()
        member.reset()
    counted.clear()
    ours.update(*SECOND)
    assert len(counted) == 1


@pytest.mark.parametrize("way", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_goes_on_sharing(way, counted):
    (ours := fuse(members())).update(*FIRST)
    way(ours).update(*SECOND)
    assert len(counted) == 2


def test_a_loop_may_read_and_reset_each_member_in_turn(pair):
    def epoch(collection, batch):
        collection.update(*batch)
        return {key: (each.compute(), each.reset())[0] for key, each in collection.items()}

    for batch in BATCHES:
        assert_same(*(epoch(each, batch) for each in pair))


def test_one_member_after_the_other_sees_all_the_batches(pair):
    for collection in pair:
        for member in collection.values():
            for batch in BATCHES:
                member.update(*batch)
    assert_same(*(each.compute() for each in pair))


def test_members_that_are_fed_different_data_each_give_their_own_number():
    pair = fuse(members()), MetricCollection(members(), compute_groups=False)
    for collection in pair:
        for _ in range(2):
            for member, batch in zip(collection.values(), [*BATCHES, FIRST], strict=True):
                member.update(*batch)
    assert_same(*(each.compute() for each in pair))


def test_a_batch_that_is_changed_between_two_members_is_another_batch():
    pair = fuse(members()), MetricCollection(members(), compute_groups=False)
    for collection in pair:
        preds, target = FIRST[0], FIRST[1].clone()
        for member in collection.values():
            member.update(preds, target.add_(1).remainder_(4))
    assert_same(*(each.compute() for each in pair))


def test_one_member_that_is_reset_starts_afresh_alone():
    pair = fuse(members()), MetricCollection(members(), compute_groups=False)
    for collection in pair:
        collection.update(*FIRST)
        collection["acc"].reset()
        collection.update(*SECOND)
    assert_same(*(each.compute() for each in pair))


def test_a_member_may_miss_a_batch():
    pair = fuse(members()), MetricCollection(members(), compute_groups=False)
    for collection in pair:
        collection.update(*FIRST)
        collection["acc"].update(*SECOND)
        collection.update(*THIRD)
    assert_same(*(each.compute() for each in pair))


# Bad input


@pytest.mark.parametrize(
    ("metric", "batch"),
    [
        (tm.BinaryF1Score(), (FIRST[0][:, 0], FIRST[1] % 2)),
        (tm.MultilabelRecall(4), (FIRST[0], torch.eye(4).long()[FIRST[1]])),
        (tm.MultilabelExactMatch(4, ignore_index=9), (FIRST[0], torch.eye(4).long()[FIRST[1]])),
        (tm.MulticlassAUROC(4), FIRST),
        (tm.MulticlassCalibrationError(4), FIRST),
    ],
    ids=lambda each: type(each).__name__,
)
def test_where_torchmetrics_would_guess_the_first_scores_ask_for_from_logits(metric, batch):
    with pytest.raises(ValueError, match=r"fuse\(\.\.\., from_logits=True\)"):
        fuse({"it": metric}).update(*batch)
    torch.testing.assert_close(fuse({"it": metric}, from_logits=True)(*batch)["it"], metric(*batch))


def test_labels_need_no_from_logits_even_as_floats():
    assert fuse([tm.BinaryAccuracy()])(torch.tensor([0, 1]), torch.tensor([0, 0]))["BinaryAccuracy"] == 0.5
    assert (
        fuse([tm.MulticlassAccuracy(3, average="micro")])(torch.tensor([0.0, 2]), torch.tensor([0, 0]))[
            "MulticlassAccuracy"
        ]
        == 0.5
    )


@pytest.mark.parametrize("others", [{}, {"own": OwnAccuracy(4)}], ids=["all fused", "with others"])
def test_a_batch_that_one_count_refuses_is_in_none(others):
    def given():
        return {
            "a": tm.MulticlassF1Score(4, ignore_index=9),
            "b": tm.MulticlassF1Score(4),
            "c": tm.MulticlassExactMatch(4),
        }

    ours, theirs = fuse(given() | copy.deepcopy(others)), MetricCollection(given() | copy.deepcopy(others))
    ours.update(*FIRST)
    with pytest.raises(ValueError, match="target holds 9"):
        ours.update(torch.tensor([0, 1]), torch.tensor([0, 9]))
    theirs.update(*FIRST)
    assert_same(ours.compute(), theirs.compute())


# The result, and checkpoints


def test_the_result_and_its_report(pair, tmp_path):
    pair[0].update(*FIRST)
    assert pair[0].result().counts.tolist() == confusion_matrix(FIRST[1], FIRST[0].argmax(1)).tolist()
    assert pair[0].result().to_html(tmp_path / "report.html").exists()


def test_with_several_counts_the_result_takes_a_key():
    ours = fuse(
        MetricCollection({"low": tm.BinaryF1Score(0.2), "high": tm.BinaryF1Score(0.8)}, prefix="val_"),
        from_logits=False,
    )
    ours.update(torch.tensor([0.1, 0.5, 0.9]), torch.tensor([0, 1, 1]))
    with pytest.raises(ValueError, match=r"result\(key\), from: 'val_high', 'val_low'"):
        ours.result()
    assert [ours.result(key).counts[1].tolist() for key in ("low", "val_high")] == [[0, 2], [1, 1]]


def model(metrics):
    return torch.nn.ModuleDict({"net": torch.nn.Linear(1, 1), "metrics": metrics})


@pytest.mark.parametrize("persistent", [False, True])
def test_a_checkpoint_of_the_unfused_model_loads(pair, persistent):
    ours, theirs = pair
    theirs.persistent(persistent)
    model(ours).load_state_dict(model(theirs).state_dict())
    assert "FusedMulticlassF1Score" in repr(ours)
    assert_same(ours(*FIRST), theirs(*FIRST))


def test_rows_in_a_checkpoint_of_the_unfused_model_are_kept(pair):
    ours, theirs = pair
    for each in pair:
        each.persistent(True)
    theirs(*FIRST)
    with pytest.warns(UserWarning, match="not fused any more"):
        model(ours).load_state_dict(model(theirs).state_dict())
    for each in pair:
        each(*SECOND)
    assert_same(ours.compute(), theirs.compute())
    ours.reset()
    assert "FusedMulticlassF1Score" in repr(fuse(ours))


def test_a_fused_checkpoint_holds_nothing_until_it_is_persistent(pair):
    ours, theirs = pair
    empty = ours.clone()
    for each in pair:
        each(*FIRST)
    assert ours.state_dict() == {}
    ours.persistent(True)
    empty.load_state_dict(ours.state_dict())
    assert_same(empty.compute(), theirs.compute())
