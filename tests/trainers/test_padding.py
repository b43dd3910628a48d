from importlib.metadata import version

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler

from torch_confmat import ConfusionMetrics, real_rows


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(size=st.integers(1, 40), world=st.integers(1, 9), batch_size=st.integers(1, 6), shuffle=st.booleans())
def test_the_real_rows_of_all_ranks_are_each_sample_once(size, world, batch_size, shuffle):
    kept = []
    for rank in range(world):
        loader = DataLoader(range(size), batch_size, sampler=DistributedSampler(range(size), world, rank, shuffle))
        for index, batch in enumerate(loader):
            kept += batch[real_rows(loader, index)].tolist()
    assert sorted(kept) == list(range(size))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    size=st.integers(1, 40), world=st.integers(2, 5), rows=st.integers(1, 4), split=st.booleans(), even=st.booleans()
)
def test_so_are_those_of_accelerates_loaders(size, world, rows, split, even):
    prepare, kept = pytest.importorskip("accelerate.data_loader").prepare_data_loader, []
    pytest.importorskip("accelerate").PartialState(cpu=True)
    # The loaders of accelerate 1.1 fail by themselves on a rank that has no rows.
    assume(even or size >= rows * world or not version("accelerate").startswith("1.1."))
    for rank in range(world):
        given = DataLoader(range(size), rows * world if split else rows)
        loader = prepare(given, num_processes=world, process_index=rank, split_batches=split, even_batches=even)
        for index, batch in enumerate(loader):
            kept += batch[real_rows(loader, index)].tolist()
    assert sorted(kept) == list(range(size))


@pytest.mark.filterwarnings("error")
def test_on_one_process_any_loader_keeps_every_row():
    metric = ConfusionMetrics(2)
    metric.update([0, 1, 1], [0, 1, 0], mask=real_rows(iter([]), 0))
    assert metric.result().total == 3


def test_a_global_step_or_a_list_of_loaders_is_refused():
    loader = DataLoader(range(5), 2)
    with pytest.raises(IndexError, match="has 3 batches"):
        real_rows(loader, 3)
    with pytest.raises(TypeError, match="one loader"):
        real_rows([loader], 0)
