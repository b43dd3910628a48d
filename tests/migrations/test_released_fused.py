"""The fused collections and the counts by stage that 578b905 stored. Plain torchmetrics gives the expected values."""

import io
import pickle

import pytest
import torch

from tests.fixtures.fd66fb7 import cases
from tests.fixtures.fused_members import HISTORIES, collection, whole
from tests.support import archive
from torch_confmat import fuse

STORED = archive("578b905")
SCORES, TARGET = torch.as_tensor(cases.SCORES), torch.as_tensor(cases.TARGET)


def assert_goes_on_alike(ours, theirs):
    for each in (ours, theirs):
        each.update(SCORES[5:] * 0.5, TARGET[5:].roll(1))
    torch.testing.assert_close(ours.compute(), theirs.compute())


@pytest.mark.parametrize("history", HISTORIES)
def test_a_pickled_collection(history):
    ours, theirs = pickle.loads(STORED.read(f"{history}.fused.pickle")), collection()
    HISTORIES[history](theirs, SCORES, TARGET)
    assert [each.update_count for each in ours.values()] == [each.update_count for each in theirs.values()]
    assert repr(ours).count("FusedMulticlass") == 7
    assert_goes_on_alike(pickle.loads(pickle.dumps(ours)), theirs.clone())
    assert_goes_on_alike(ours, theirs)


def test_a_state_dict_in_which_one_member_saved_for_all():
    ours, theirs = fuse(collection(), from_logits=True), collection()
    ours.load_state_dict(torch.load(io.BytesIO(STORED.read("whole.fused.pt")), weights_only=True))
    whole(theirs, SCORES, TARGET)
    assert_goes_on_alike(ours, theirs)


def test_a_state_dict_with_a_member_that_had_a_count_of_its_own():
    ours, theirs = fuse(collection(), from_logits=True), collection()
    ours.load_state_dict(torch.load(io.BytesIO(STORED.read("one_apart.fused.pt")), weights_only=True))
    HISTORIES["one_apart"](theirs, SCORES, TARGET)
    theirs["acc"].update(SCORES, TARGET)  # its reset was not saved, and it holds the count of the others
    assert_goes_on_alike(ours, theirs)


def test_a_later_state_dict_of_one_member_leaves_the_others_empty():
    saved, loaded = fuse(collection(), from_logits=True), fuse(collection(), from_logits=True)
    saved.update(SCORES, TARGET)
    saved["acc"].persistent(True)
    loaded.load_state_dict(saved.state_dict())
    assert (loaded["acc"].update_count, loaded["f1"].update_count) == (1, 0)


def test_a_metric_with_a_count_for_each_stage_and_loader():
    kept = pickle.loads(STORED.read("stages.pickle"))
    assert kept["metric"].result().counts.tolist() == [[2, 2], [1, 2]]
    assert kept["metric"].update_count == 4
    assert kept["key"].compute().item() == pytest.approx(4 / 7)
