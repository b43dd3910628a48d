"""Programs drawn over the public methods of `Metric` and `MetricCollection`, each run plain and fused."""

import copy
import io
import pickle
import warnings

import pytest
import torch
import torch.distributed as dist
from torchmetrics import MetricCollection
from torchmetrics.wrappers import ClasswiseWrapper, Running

from tests.fuse.drawn_cases import Case, assert_same
from tests.processes import on_ranks
from torch_confmat import fuse

PROGRAMS, STEPS = 400, 25
PROGRAMS_ON_RANKS = {2: 60, 3: 40}


def inner(member):
    return member.metric if isinstance(member, ClasswiseWrapper) else member


def through_torch_save(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def as_dict(value):
    return value if isinstance(value, dict) else {"it": value}


def holds_rows(plain):
    return any(len(state) if isinstance(state, list) else state.any() for state in inner(plain).metric_state.values())


class Program:
    """It has two collections, so that one can be merged or loaded into the other. Each is a (fused, plain) pair."""

    def __init__(self, case, plain):
        self.case, self.choice, self.keys = case, case.choice, list(plain.keys(keep_base=True))
        plain.persistent(True)
        self.empty = plain
        self.pairs = [self.new_pair(), self.new_pair()]

    def new_pair(self):
        return [fuse(self.empty.clone(), from_logits=self.case.from_logits), self.empty.clone()]

    def run(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        self.case.steps = []
        for _ in range(STEPS):
            step, key = self.choice([*steps, *[self.step_update] * 4]), self.choice([None, None, *self.keys[:3]])
            self.pairs.reverse() if self.choice([True, False, False]) else None
            self.case.steps.append((step.__name__, key))
            step([each if key is None else each[key] for each in self.pairs[0]], key)
        for pair in self.pairs:
            for key in self.keys:
                self.step_compute([each[key] for each in pair], key)

    def agree(self, values):
        assert_same(*map(as_dict, values), self.case)

    # Each step gets the two collections, or with a key their members.

    def step_update(self, both, key):
        preds, target = self.case.batch()
        by_name = self.choice([True, False])
        for each in both:
            each.update(preds=preds, target=target) if by_name else each.update(preds, target)

    def step_call(self, both, key):
        batch = self.case.batch()
        self.agree([each(*batch) for each in both])

    def step_loop(self, both, key):
        batch = self.case.batch()
        for collection in self.pairs[0]:
            for member in collection.values():
                member.update(*batch)

    def step_compute(self, both, key):
        members = both[1].values() if key is None else [both[1]]
        if all(map(holds_rows, members)):  # or else torchmetrics raises for some scores
            for member in members:
                inner(member)._computed = None  # torchmetrics keeps it after a merge or a load
            self.agree([each.compute() for each in both])

    def step_reset(self, both, key):
        for each in both:
            each.reset()

    def step_copy(self, both, key):
        way = self.choice([copy.deepcopy, lambda each: each.clone(), lambda each: pickle.loads(pickle.dumps(each))])
        twins = [self.choice([way, through_torch_save])(each) for each in both]
        if key is None:
            self.pairs[self.choice([0, 1])] = twins
            return
        self.step_update(twins, key)
        self.step_compute(twins, key)

    def step_save_and_load(self, both, key):
        others = self.choice([self.pairs[1], self.new_pair()])
        for source, other in zip(both, others, strict=True):
            (other if key is None else other[key]).load_state_dict(through_torch_save(source.state_dict()))
        self.pairs[1] = others

    def step_merge(self, both, key):
        key, as_state = key or self.keys[-1], self.choice([True, False])
        for target, source in zip(*self.pairs, strict=True):
            incoming = inner(source[key])
            inner(target[key]).merge_state(incoming.metric_state if as_state else incoming)

    def step_move(self, both, key):
        way = self.choice([lambda each: each.cpu(), lambda each: each.to("cpu"), lambda each: each.eval()])
        for each in both:
            assert way(each) is each

    def step_sync_on_one_process(self, both, key):
        for each in both if key else ():
            with inner(each).sync_context():
                pass

    def step_read_states(self, both, key):
        ours, theirs = (inner(each[key or self.keys[0]]) for each in self.pairs[0])
        is_binned_or_top_k = "AUROC" in type(theirs).__name__ or getattr(theirs, "top_k", 1) > 1
        for name in () if is_binned_or_top_k else {"tp", "fp", "tn", "fn", "confmat"} & theirs.metric_state.keys():
            assert getattr(ours, name).tolist() == getattr(theirs, name).tolist(), (name, vars(self.case))

    def step_running(self, both, key):
        if key is None or key == "wrapped":
            return
        if any(isinstance(state, list) for state in self.new_pair()[1][key].metric_state.values()):
            return  # torchmetrics' own Running cannot wrap such a metric
        wrappers = [Running(each[key].clone(), window=2) for each in self.new_pair()]
        for _ in range(3):
            self.step_update(wrappers, key)
        self.agree([each.compute() for each in wrappers])

    def step_collect_anew(self, both, key):
        """A plain collection of the same members, whose compute groups must leave fused ones alone."""
        members = [{name: each[name] for name in self.keys} for each in self.pairs[0]]
        self.step_update([MetricCollection(members[0]), MetricCollection(members[1], compute_groups=False)], None)

    def step_arithmetic(self, both, key):
        if key not in (None, "wrapped"):
            batch = self.case.batch()
            self.agree([(1 - each)(*batch).float() for each in both])


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, PROGRAMS, 50)], ids=str)
@pytest.mark.filterwarnings("ignore")  # torchmetrics' own, of absent classes
def test_a_program_gives_the_same_plain_and_fused(seeds):
    for seed in seeds:
        case = Case(seed)
        Program(case, case.collection_that_is_not_empty()).run()


class ProgramOnRanks:
    """Every rank draws the same program, in which each does other things. A member's rows are kept for all ranks."""

    def __init__(self, case, ranks):
        self.case, self.choice, self.ranks = case, case.choice, range(ranks)
        self.empty = case.collection_that_is_not_empty()
        self.keys = list(self.empty.keys(keep_base=True))
        self.fused = fuse(self.empty.clone(), from_logits=case.from_logits)
        self.batches = {(key, rank): [] for key in self.keys for rank in self.ranks}
        self.cached = dict.fromkeys(self.batches, False)
        self.reads = 0

    def run(self):
        for _ in range(STEPS):
            if self.choice([True, False, False]):
                self.read(self.choice([None, *self.keys]))
                continue
            for rank in self.ranks:
                self.choice([self.feed, self.feed, self.feed, self.reset, self.copy])(rank, self.some_key())
        return self.reads

    def some_key(self):
        return self.choice([None, None, self.choice(self.keys)])

    def chosen(self, key):
        return (self.fused, self.keys) if key is None else (self.fused[key], [key])

    def feed(self, rank, key):
        (metric, keys), batch = self.chosen(key), self.case.batch()
        call = self.choice([metric, metric.update])
        if rank == dist.get_rank():
            call(*batch)
        for each in keys:
            self.batches[each, rank].append(batch)
            self.cached[each, rank] = False

    def reset(self, rank, key):
        metric, keys = self.chosen(key)
        if rank == dist.get_rank():
            metric.reset()
        for each in keys:
            self.batches[each, rank], self.cached[each, rank] = [], False

    def copy(self, rank, key):
        if rank == dist.get_rank():
            self.fused = self.fused.clone()

    def read(self, key):
        """As torchmetrics demands, either all ranks have a member's score cached or none has."""
        keys = self.chosen(key)[1]
        for each in keys:
            with_cache = [rank for rank in self.ranks if self.cached[each, rank]]
            for rank in with_cache if len(with_cache) < len(self.ranks) else ():
                self.feed(rank, each)
            if not any(self.batches[each, rank] for rank in self.ranks):
                self.feed(self.choice(self.ranks), each)
        only_one = all(self.cached[each, 0] for each in keys)
        readers = [self.choice(self.ranks)] if only_one else self.ranks
        if dist.get_rank() in readers:
            assert_same(as_dict(self.chosen(key)[0].compute()), as_dict(self.expected(key)), self.case)
            self.reads += 1
        self.cached |= {(each, rank): True for each in keys for rank in self.ranks}

    def expected(self, key):
        plain = self.empty.clone()
        for (each, _), batches in self.batches.items():
            inner(plain[each])._to_sync = False
            for batch in batches if key in (None, each) else ():
                plain[each].update(*batch)
        return (plain if key is None else plain[key]).compute()


def main(folder):
    dist.init_process_group("gloo")
    warnings.simplefilter("ignore")
    ranks = dist.get_world_size()
    return sum(ProgramOnRanks(Case(1000 * ranks + seed), ranks).run() for seed in range(PROGRAMS_ON_RANKS[ranks]))


@pytest.mark.parametrize("ranks", PROGRAMS_ON_RANKS)
@pytest.mark.slow
def test_ranks_with_different_histories_neither_hang_nor_differ(ranks, tmp_path):
    reads = on_ranks(ranks, __name__, tmp_path, timeout=300)
    assert min(reads) > 3 * PROGRAMS_ON_RANKS[ranks]
