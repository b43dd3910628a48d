"""How members count a batch together, and read what they have counted.

Work is shared only where it is the same by construction: no batch is ever compared with another.
"""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

from torchmetrics import Metric

from torch_confmat._count import reference
from torch_confmat._fuse import advice, batches
from torch_confmat._fuse.shared_rows import SharedRows, SharedState
from torch_confmat._fuse.translation import OF_SCORES
from torch_confmat._metric import scoring
from torch_confmat._metric.counter import CountedBatch, Counter
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.scoring import Total
from torch_confmat._metric.sync import Ranks, RankStatus
from torch_confmat._steps.step import Step


class MemberCounter(Counter):
    in_callers_terms = staticmethod(advice.for_members)
    were_of_one_stage = True  # the rows of all ranks, at the latest sync

    def to_merge_into(self, step: Step | None = None) -> LoaderCount:
        step = step or self.link.step_of_batch()
        rows: Any = self.book.to_feed(step)
        if rows.holders > 1 or not rows.updates:
            rows = self.book.latest.loaders[step.loader] = rows.copied(self.book.settings, self.book.device, 1)
        return rows

    def _tell_ears(self, *batch: Any, **more: Any) -> None:
        """Its team tells them, of the batch as it was given."""

    def reset(self) -> None:
        self.misreadings = copy.copy(self.misreadings)  # which other members may have yet to raise
        super().reset()

    # Members that share their rows on every rank add them up once

    def status(self, step: Step, own: Reading, whole: bool) -> RankStatus:
        status = super().status(step, own, whole)
        if not isinstance(own.state, SharedState):
            return status
        known = own.state.memo.get(self._kind_of_total(status.needs_cells))
        return status._replace(stamp=own.state.stamp, known_total=known and known[0])

    def _kind_of_total(self, with_cells: bool) -> Hashable:
        request = self.book.settings.request
        return ("cells", request.kinds, request.top_k) if with_cells else "class sums of all"

    def total_over(self, ranks: Ranks, reading: Reading) -> Total:
        state, settings = reading.state, self.book.settings
        self.were_of_one_stage = ranks.are_of_one_stage
        if ranks.total_id is None or not isinstance(state, SharedState):
            return super().total_over(ranks, reading)
        kind = self._kind_of_total(ranks.need_cells)
        if not ranks.all_know_total:
            summed = ranks.add_snapshots(state) if ranks.need_cells else ranks.add_class_sums(state)
            state.memo[kind] = ranks.total_id, summed
        if ranks.need_cells:
            return scoring.total_of_snapshot(state.memo[kind][1], state, settings)
        return scoring.total_of_sums(state.memo[kind][1], settings, {})


class AlreadyFed(Counter):
    """Takes a member's counter's place while its collection calls it with a batch that was counted for all."""

    def __init__(self, counter: Counter, batch: CountedBatch) -> None:
        super().__init__(counter.book, counter.misreadings, counter.link)
        self._batch = batch

    def feed(self, *given: Any, **more: Any) -> CountedBatch:
        return self._batch


class Team:
    """Members that have had the same history in the running stage and loader, and now take a batch as one."""

    def __init__(self, members: list[Any], rows: SharedRows, step: Step) -> None:
        self.members = members
        # One of them checks and counts for all. If any must know what the scores are, it is that one.
        self._leader = next((each for each in members if each._score.name in OF_SCORES), members[0])
        counter = self._leader._counter
        if not rows.updates or rows.holders != len(members):
            settings = self._leader._siblings.settings(self._leader._counting, [each._score for each in members])
            rows = rows.copied(settings, counter.book.device, len(members))
            counter.misreadings = copy.copy(counter.misreadings)
            for each in members:
                count = each._counter.book.latest
                count.loaders[step.loader], count.once = rows, counter.book.latest.once
                each._counter.misreadings = counter.misreadings
        self._rows = rows

    def _as_counted(self, preds: Any, target: Any) -> tuple[Any, Any]:
        counting, state = self._leader._counting, self._rows.state
        preds, target = batches.as_counted(counting, state, preds, target)
        if counting.by_whole_rows:
            return batches.whole_rows(self._leader._siblings.rules_of_positions(counting), state, preds, target)
        return preds, target

    def feed(self, alone: bool, preds: Any, target: Any) -> CountedBatch:
        leader = self._leader
        try:
            counted = leader._counter.feed(leader, alone, *self._as_counted(preds, target))
        except (TypeError, ValueError) as error:
            advice.reword(error)
            raise
        for each in self.members:
            each._note_batch(preds)
            for ear in each._counter.link.ears:
                ear(preds, target)
        return counted

    def try_out(self, preds: Any, target: Any) -> None:
        """Raises what `feed` would raise for the batch's form, and on the CPU for its values too."""
        counter, state = self._leader._counter, self._rows.state
        try:
            preds, target = self._as_counted(preds, target)
            plan, batch, _ = counter.checked(state, False, preds, target, None, None, None, None)
            if plan.rows and state.on_host:
                faults = reference.faults_among(state.backend.locate(batch, state.rules))
                if any(faults):
                    counter.refuse(batch, faults)
        except (TypeError, ValueError) as error:
            advice.reword(error)
            raise


def teams_of(members: Sequence[Metric]) -> list[Team]:
    """Those that point to the same rows stay together. Those that are empty join all others that count alike."""
    found: dict[Hashable, tuple[list[Any], Any, Step]] = {}
    for each in members:
        member: Any = each
        counter = member._counter
        step = counter.link.step_of_batch()
        rows = counter.book.to_feed(step)
        key = id(rows) if rows.updates else (member._counting, counter.book.device, rows.trace.rows)
        if key in found:
            found[key][0].append(member)
        else:
            found[key] = [member], rows, step
    return [Team(*each) for each in found.values()]
