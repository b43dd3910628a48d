"""Drawn collections and data: keys, shapes, dtypes and values are those of the unfused collection.

The cases that docs/fuse.md lists as different are left out here. test_differences.py has each of them.
"""

import copy
import warnings

import pytest

from tests.fuse.drawn_cases import Case, assert_same
from torch_confmat import fuse


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 800, 100)], ids=str)
def test_a_fused_collection_gives_what_torchmetrics_gives(seeds):
    for seed in seeds:
        case = Case(seed)
        if not (theirs := case.collection()):
            continue
        ours = fuse(copy.deepcopy(theirs), from_logits=case.from_logits)
        assert repr(ours).count("Fused") == 1 + len(theirs)
        case.seed, case.metrics = seed, {key: type(each).__name__ for key, each in theirs.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torchmetrics' own, of absent classes
            for way in [case.choice(["update", "call", "loop"]) for _ in range(3)]:
                batch = case.batch()
                wanted = theirs(*batch)
                if way == "call":
                    assert_same(ours(*batch), wanted, case)
                for each in {"update": [ours], "loop": ours.values()}.get(way, []):
                    each.update(*batch)
            assert_same(ours.compute(), theirs.compute(), case)
