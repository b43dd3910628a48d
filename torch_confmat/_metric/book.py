"""A metric's counts: one for each stage and loader, and the rules for which of them a call goes to.

A count that has been read ends with its pass, and rows that nobody has read go on until they are. Outside a Trainer
there is a single count, whose stage is None. docs/lightning.md gives the rules in users' words.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import torch

from torch_confmat._common.once import Once
from torch_confmat._metric.loader_count import LoaderCount
from torch_confmat._metric.reading import Reading
from torch_confmat._metric.settings import Settings
from torch_confmat._metric.state import State
from torch_confmat._steps.step import Pass, Stage, Step, TrainerRun

_STAGES: tuple[Stage | None, ...] = (None, *get_args(Stage))


class Recency(NamedTuple):
    """How recent a count is. Each rank names that of its own, and they all read the most recent."""

    is_running: int = 0  # whether it is of the pass under way
    of_latest_run: int = 0
    epoch: int = 0
    global_step: int = 0
    stage: int = 0


@dataclass(eq=False)
class StageCount:
    """What one stage has been fed. Rows that belong to no one loader of several are under None."""

    pass_: Pass | None  # the latest that fed it
    loaders: dict[int | None, LoaderCount]
    was_read: bool = False
    was_reset: bool = False  # whether it is empty because of a reset in a pass
    run_has_finished: bool = False  # it stays False if the run fails
    reset_during: Pass | None = None  # a reset that is not carried out yet, since it may be meant for that pass
    once: Once = field(default_factory=Once)  # for the warning of invalid values

    @property
    def stage(self) -> Stage | None:
        return None if self.pass_ is None else self.pass_.stage

    @property
    def updates(self) -> int:
        return 0 if self.reset_during else sum(each.updates for each in self.loaders.values())

    def outlives_its_pass(self, run: TrainerRun | None) -> bool:
        """Whether its stage's next pass adds to it. A window of steps may cross an epoch's end, and folds pool."""
        if self.was_read or self.reset_during is not None or self.stage in ("sanity", "val"):
            return False
        return self.pass_ is None or self.run_has_finished or (self.stage == "train" and self.pass_.run is run)

    def emptied(self) -> "StageCount":
        return StageCount(self.pass_, {index: each.emptied() for index, each in self.loaders.items()})

    def after_reset(self) -> "StageCount":
        was_reset = self.was_reset or self.was_read or any(each.updates for each in self.loaders.values())
        empty = self.emptied()
        empty.was_reset = was_reset
        return empty


class Book:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.keeps_sanity_check = False  # True for a metric that was made for the sanity check, as a tracker's copy is
        self.changes = 0  # it rises whenever a read may have become stale
        self.start_empty()

    def __iter__(self) -> Iterator[StageCount]:
        return iter(self._counts.values())

    def hold(self, counts: list[StageCount]) -> None:
        """Takes these in place of its own. The latest to be fed comes last."""
        self._counts = {count.stage: count for count in counts}
        self.latest = counts[-1]

    def start_empty(self) -> None:
        self.hold([StageCount(None, {None: self.new_loader()})])

    def _replace(self, count: StageCount) -> StageCount:
        """Puts a count in the place of its stage's."""
        self.hold([count if each.stage == count.stage else each for each in self])
        return count

    def new_loader(self) -> LoaderCount:
        return LoaderCount(State(self.settings, self.device))

    # Feeding

    def to_feed(self, step: Step) -> LoaderCount:
        """The count that takes the rows of this step."""
        self.changes += 1
        count = self.latest
        if count.pass_ is not step.pass_ or count.reset_during is not None:
            count = self._open(step.pass_)
        return count.loaders.get(step.loader) or self._add_loader(count, step.loader)

    def _add_loader(self, count: StageCount, index: int | None) -> LoaderCount:
        """A table that nothing has been counted in yet is handed on."""
        spare = count.loaders.pop(None) if count.updates == 0 and None in count.loaders else None
        loader = count.loaders[index] = spare or self.new_loader()
        return loader

    def _open(self, pass_: Pass | None) -> StageCount:
        """Gives the count of a pass, and makes it the latest."""
        if pass_ is None:  # here only `reset` forgets, so the latest count goes on
            self._end_sanity_check()
            count = self.latest.after_reset() if self.latest.reset_during else self.latest
            others = []
        else:
            for each in self:
                if each.reset_during is pass_:
                    each.reset_during = None
            count = self._take_count_for(pass_)
            others = list(self)
        if count.pass_ is not pass_:
            for loader in count.loaders.values():
                loader.end_pass()
            count.pass_, count.run_has_finished = pass_, False
        self.hold([*others, count])
        return count

    def _take_count_for(self, pass_: Pass) -> StageCount:
        """Takes the count that a pass starts from out of the book."""
        counts, outside = self._counts, self._counts.get(None)
        if outside is not None and (pass_.stage != "sanity" or not outside.updates):
            counts.pop(pass_.stage, None)
            counts.pop("sanity", None)
            return self._going_on(counts.pop(None), pass_)
        if pass_.stage in counts:
            return self._going_on(counts.pop(pass_.stage), pass_)
        spent = [count for count in self if count.pass_ is not None and self._is_spent(count, pass_.run)]
        for count in spent:
            del counts[count.stage]
        return spent[0].emptied() if spent else StageCount(None, {})

    @staticmethod
    def _going_on(count: StageCount, pass_: Pass) -> StageCount:
        if count.pass_ is pass_:
            return count.after_reset() if count.reset_during else count
        return count if count.outlives_its_pass(pass_.run) else count.emptied()

    @staticmethod
    def _is_spent(count: StageCount, run: TrainerRun) -> bool:
        """Whether nothing will go to it again, once another count is the latest."""
        of_this_run = count.pass_ is not None and count.pass_.run is run
        return count.stage == "sanity" or not (of_this_run or (count.updates and count.outlives_its_pass(run)))

    # Reading

    def current(self, step: Step) -> StageCount:
        """The running stage's count if this rank has fed it in this pass, or else the latest."""
        running = None if step.pass_ is None else self._counts.get(step.pass_.stage)
        if running is not None and running.pass_ is step.pass_:
            return running
        self._end_sanity_check()
        return self.latest

    def read(self, step: Step, loader: int | None = None) -> Reading:
        """The rows of one loader, or with None of all. From now on, their count ends with its pass."""
        return self._read(self.current(step), loader)

    def peek(self, count: StageCount, loader: int | None = None) -> Reading:
        """The same value, for a copy, a checkpoint or a check. None of those is a read."""
        loaders = {} if count.reset_during else count.loaders
        chosen = tuple(each for index, each in loaders.items() if loader is None or index == loader)
        states = [each.settled() for each in chosen]
        state = states[0] if len(states) == 1 else State.total_of(states, self.settings, self.device)
        return Reading(state, chosen, count.pass_, count.was_reset or count.reset_during is not None, count.once)

    def _read(self, count: StageCount, loader: int | None) -> Reading:
        count.was_read |= count.reset_during is None
        return self.peek(count, loader)

    def _end_sanity_check(self) -> None:
        """Its rows must reach no later score."""
        if "sanity" in self._counts and not self.keeps_sanity_check:
            spent = self._counts.pop("sanity").emptied()
            spent.pass_ = None
            self.hold(list(self) or [spent])

    # Reading with other ranks, which may have fed other passes

    def recency(self, step: Step, latest_run: TrainerRun | None) -> Recency:
        count = self.current(step)
        if count.pass_ is None:
            return Recency()
        running, recent = count.pass_ is step.pass_, count.pass_.run is latest_run
        return Recency(running, recent, *(count.pass_.order if recent else (0, 0)), _STAGES.index(count.stage))

    def read_part(self, step: Step, loader: int | None, agreed: Recency, own: Recency) -> Reading:
        """This rank's part of the count that the ranks have agreed on."""
        if agreed.is_running and step.pass_ is not None:
            return self._read(self._open(step.pass_), loader)
        if agreed == own or None in self._counts:
            return self.read(step, loader)
        count = self._counts.get(_STAGES[agreed.stage])
        if count is None or count.pass_ is None:
            return self.peek(StageCount(None, {}))
        is_older = agreed.of_latest_run and not (own.of_latest_run and count.pass_.order == agreed[2:4])
        if is_older and not count.outlives_its_pass(step.run):
            count = self._replace(count.emptied())
        return self._read(count, loader)

    # Forgetting

    def reset(self, step: Step) -> None:
        self.changes += 1
        if step.pass_ is None:
            count = self.latest.emptied()
            count.pass_ = None
            self.hold([count])
            return
        stage, current = step.pass_.stage, self.current(step)
        if stage in self._counts:
            self._replace(self._counts[stage].after_reset())
        if current.pass_ is None:
            self._replace(current.after_reset())
        elif current.stage != stage:
            # A reset at the start of validation must not cost a shared metric its training rows. Whether the metric is
            # shared shows only when this pass feeds it.
            current.reset_during = step.pass_

    def finish(self, run: TrainerRun) -> None:
        for count in self:
            if count.pass_ is not None and count.pass_.run is run:
                count.run_has_finished = True

    def holds_rows(self, step: Step) -> bool:
        """Whether any rows could still be read or added to."""
        current = self.current(step)
        return any(
            each.updates and (each in (current, self.latest) or each.outlives_its_pass(step.run)) for each in self
        )

    # As a whole

    def loaders(self) -> list[LoaderCount]:
        return [each for count in self for each in count.loaders.values()]

    def move(self, device: torch.device) -> None:
        self.changes += 1
        for count in self:
            count.loaders = {index: each.moved(device) for index, each in count.loaders.items()}
        self.device = device

    def use(self, settings: Settings) -> None:
        """Takes other settings. Unless they count alike, it must hold no rows."""
        old, self.settings = self.settings, settings
        self.changes += 1
        if settings.counts_like(old):
            self._keep_rows(reads_alike=settings.reads_like(old))
        else:
            self.start_empty()

    def _keep_rows(self, reads_alike: bool) -> None:
        """Brings the counts under the settings that it has just taken."""
        for each in self.loaders():
            if not reads_alike:
                each.state = State(self.settings, self.device, each.state.snapshot() if each.updates else None)
            each.state.settings = self.settings
