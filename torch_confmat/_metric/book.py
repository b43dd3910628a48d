"""A metric's counts: one for each stage and loader, and the rules for which of them a call goes to.

Outside a Trainer there is a single count, whose stage is None. docs/lightning.md gives the rules in users' words.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

import torch

from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State
from torch_confmat._steps.step import Pass, Run, Stage, Step

_STAGES: tuple[Stage | None, ...] = (None, *get_args(Stage))


class Claim(NamedTuple):
    """Which count a rank would read. Of all the ranks' claims the greatest holds, so they all read the same."""

    is_running: int  # whether it is of the pass under way
    of_latest_run: int
    epoch: int
    global_step: int
    stage: int


@dataclass(eq=False)
class StageCount:
    """What one stage has been fed. Rows that belong to no one loader of several are under None."""

    pass_: Pass | None  # the latest that fed it
    loaders: dict[int | None, LoaderCount]
    updates: int = 0
    was_read: bool = False
    was_reset: bool = False  # whether it is empty because of a reset in a pass
    has_warned: bool = False  # of invalid values
    reset_during: Pass | None = None  # a reset that is not carried out yet, since it may be meant for that pass
    # For a count that the members of a fused collection share:
    missed: dict[str, int] = field(default_factory=dict)  # how many of its updates each was not given
    reset_by: set[str] = field(default_factory=set)  # those that have been reset, while others have not

    @property
    def stage(self) -> Stage | None:
        return None if self.pass_ is None else self.pass_.stage

    def outlives_its_pass(self, run: Run | None) -> bool:
        """Whether its stage's next pass adds to it. A window of steps may cross an epoch's end, and folds pool."""
        if self.pass_ is None:
            return True
        if self.was_read or self.reset_by or self.reset_during is not None or self.stage in ("sanity", "val"):
            return False
        return self.pass_.run.finished or (self.stage == "train" and self.pass_.run is run)

    def emptied(self) -> "StageCount":
        """An empty count in the same tables, so that a captured CUDA graph stays valid."""
        return StageCount(self.pass_, {index: each.emptied() for index, each in self.loaders.items()})


class Book:
    def __init__(self, settings: Settings, device: torch.device, counts: list[StageCount] | None = None) -> None:
        self.settings, self.device = settings, device
        counts = counts or [StageCount(None, {None: LoaderCount(State(settings, device))})]
        self._counts = {count.stage: count for count in counts}  # the latest to be fed comes last
        self.keeps_sanity_check = False  # True for a metric that was made for the sanity check, as a tracker's copy is

    def __iter__(self) -> Iterator[StageCount]:
        return iter(self._counts.values())

    @property
    def latest(self) -> StageCount:
        return next(reversed(self._counts.values()))

    # Feeding

    def add_loader(self, count: StageCount, index: int | None) -> LoaderCount:
        """A table that nothing has been counted in yet is handed on."""
        spare = count.loaders.pop(None) if count.updates == 0 and None in count.loaders else None
        loader = count.loaders[index] = spare or LoaderCount(State(self.settings, self.device))
        return loader

    def open(self, pass_: Pass | None) -> StageCount:
        """Gives the count of a pass, and makes it the latest."""
        if pass_ is None:  # here only `reset` forgets, so the latest count goes on
            count = self._settled_latest(None)
            self._counts = {}
        else:
            for other in self:
                if other.reset_during is pass_:
                    other.reset_during = None
            count = self._count_for(pass_)
        if count.pass_ is not pass_:
            for loader in count.loaders.values():
                loader.end_pass()
            count.pass_, count.was_read = pass_, False
        self._counts[count.stage] = count
        return count

    def _count_for(self, pass_: Pass) -> StageCount:
        """Takes the count that a pass starts from out of the book."""
        outside = self._counts.get(None)
        if outside is not None and (pass_.stage != "sanity" or not outside.updates):
            self._counts.pop(pass_.stage, None)
            self._counts.pop("sanity", None)
            return self._with_reset_done(self._counts.pop(None))
        if (own := self._counts.pop(pass_.stage, None)) is not None:
            goes_on = own.pass_ is pass_ or own.outlives_its_pass(pass_.run)
            return self._with_reset_done(own) if goes_on else own.emptied()
        spent = [count for count in self if count.pass_ is not None and self._is_spent(count, pass_.run)]
        for count in spent:
            del self._counts[count.stage]
        return spent[0].emptied() if spent else StageCount(None, {})

    @staticmethod
    def _is_spent(count: StageCount, run: Run) -> bool:
        """Whether nothing will go to it again, once another count is the latest."""
        of_this_run = count.pass_ is not None and count.pass_.run is run
        return count.stage == "sanity" or not (of_this_run or (count.updates and count.outlives_its_pass(run)))

    # Reading

    def claim(self, step: Step, latest_run: Run | None) -> Claim:
        """The running stage's count if this rank has fed it in this pass, or else the latest."""
        count = self.own_choice(step)
        if count.pass_ is None:
            return Claim(0, 0, 0, 0, 0)
        running, recent = count.pass_ is step.pass_, count.pass_.run is latest_run
        return Claim(running, recent, *(count.pass_.order if recent else (0, 0)), _STAGES.index(count.stage))

    def own_choice(self, step: Step) -> StageCount:
        running = None if step.pass_ is None else self._counts.get(step.pass_.stage)
        if running is not None and running.pass_ is step.pass_:
            return running
        self._end_sanity_check()
        return self.latest

    def to_read(self, step: Step, agreed: Claim, own: Claim) -> StageCount:
        """This rank's part of the count that the ranks have agreed on."""
        if agreed.is_running and step.pass_ is not None:
            return self.open(step.pass_)
        if agreed == own or None in self._counts:
            return self._settled_latest(step.pass_)
        count = self._counts.get(_STAGES[agreed.stage])
        if count is None or count.pass_ is None:
            return StageCount(None, {})
        is_older = agreed.of_latest_run and not (own.of_latest_run and count.pass_.order == agreed[2:4])
        if count.reset_during is not None or (is_older and not count.outlives_its_pass(step.run)):
            count = self._counts[count.stage] = count.emptied()
        return count

    def _settled_latest(self, running: Pass | None) -> StageCount:
        if running is None or running is not self.latest.pass_:
            self._end_sanity_check()
        count = self._counts[self.latest.stage] = self._with_reset_done(self.latest)
        return count

    @staticmethod
    def _with_reset_done(count: StageCount) -> StageCount:
        return count if count.reset_during is None else _after_reset(count)

    def _end_sanity_check(self) -> None:
        """Its rows must reach no later score."""
        if "sanity" in self._counts and not self.keeps_sanity_check:
            spent = self._counts.pop("sanity").emptied()
            spent.pass_ = None
            self._counts = self._counts or {None: spent}

    # Forgetting

    def reset(self, step: Step) -> None:
        if step.pass_ is None:
            count = self.latest.emptied()
            count.pass_ = None
            self._counts = {None: count}
            return
        stage, latest = step.pass_.stage, self.own_choice(step)
        if stage in self._counts:
            self._counts[stage] = _after_reset(self._counts[stage])
        if latest.stage == stage:
            return
        if latest.was_read or latest.pass_ is None:
            self._counts[latest.stage] = _after_reset(latest)
        else:
            # A reset at the start of validation must not cost a shared metric its training rows. Whether the metric is
            # shared shows only when this pass feeds it.
            latest.reset_during = step.pass_

    def needs_reset(self, step: Step) -> bool:
        """False once a reset has done all that another would do. Lightning resets a metric once for each key."""
        counts = list(self) if step.pass_ is None else [self.own_choice(step), self._counts.get(step.pass_.stage)]
        return any(count is not None and (count.updates or count.was_read) for count in counts)

    def holds_rows(self, run: Run | None) -> bool:
        """Whether any rows could still be read or added to."""
        counts = (count for count in self if count.updates and count.reset_during is None)
        return any(count is self.latest or count.outlives_its_pass(run) for count in counts)

    # As a whole

    def move(self, device: torch.device) -> None:
        # Every new state is made before any is kept, since a device may refuse the metric.
        moved = [(each, each.state_on(device, count.updates > 0)) for count in self for each in count.loaders.values()]
        for each, state in moved:
            each.state = state
        self.device = device

    def use(self, settings: Any, anew: bool) -> None:
        """Takes settings that count alike. `anew` if they need other states all the same, as for another back end."""
        self.settings = settings
        for count in self:
            for each in count.loaders.values():
                if anew:
                    each.state = State(settings, self.device, each.state.snapshot() if count.updates else None)
                each.state.settings = settings


def _after_reset(count: StageCount) -> StageCount:
    empty = count.emptied()
    empty.was_reset = count.was_reset or count.updates > 0 or count.was_read
    return empty
