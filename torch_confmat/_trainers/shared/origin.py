"""Tracks which run, epoch and step the model's weights come from."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch_confmat._migrations import history_in_page, sampled_fingerprints
from torch_confmat._run_folder.evaluations import Evaluation

UNKNOWN = "unknown"  # the stretch of weights that no known run has had


class Place(NamedTuple):
    epoch: int | None  # None for weights from no known checkpoint
    step: int
    stretch: str


class Origin:
    """Each start or resume gets a new id, its `stretch`, so that two branches from one checkpoint stay apart."""

    def __init__(self) -> None:
        self.lineage: dict[str, int] = {_new_stretch(): 0}
        self.epoch: int | None = None
        self.step = 0
        self._trained: tuple[int, dict[str, int], int | None] | None = None  # the last fit's Trainer, lineage and epoch
        self._seen: dict[tuple[Place, str | None], None] = {}  # places and fingerprints, in order

    @property
    def place(self) -> Place:
        return Place(self.epoch, self.step, next(reversed(self.lineage), UNKNOWN))

    def end_training(self, trainer: Any) -> None:
        self._trained = id(trainer), dict(self.lineage), self.epoch

    def go_on_in(self, trainer: Any, step: int) -> None:
        """Returns to the end of this Trainer's last fit, whatever checkpoint has been evaluated since."""
        if step > 0 and self._trained is not None and self._trained[0] == id(trainer):
            self.lineage, self.epoch, self.step = dict(self._trained[1]), self._trained[2], step

    def start_training(self, step: int) -> dict[str, int]:
        """Gives the lineage that the training goes on from."""
        if step != self.step:  # another model, or one that has been trained without this callback
            self.lineage, self.epoch = {}, None
        before = self.lineage if self.lineage or step == 0 else {history_in_page.STRETCH: step}
        self.lineage, self.step = before | {_new_stretch(): step}, step
        return before

    def move_to(self, epoch: int, step: int) -> None:
        self.epoch, self.step, self.lineage[self.place.stretch] = epoch, step, step

    def note(self, weights: str | None) -> None:
        """Records that the model has these weights at this place. With averaged weights, a place has two sets."""
        if self.lineage:
            self._seen[self.place, weights] = None

    def locate(self, model: Any, weights: str | None, saved: Sequence[Evaluation], from_checkpoint: bool) -> Place:
        """Finds the epoch and step of weights that are evaluated outside a fit.

        `saved` are the folder's evaluations.
        """
        here = self.place
        if self.lineage and (from_checkpoint or weights is None or (here, weights) in self._seen):
            return here
        former = sampled_fingerprints.among((each.weights for each in saved), model)
        seen = [(Place(each.epoch, each.step, each.stretch), each.weights) for each in saved if each.training]
        seen = [(place, weights if former and known == former else known) for place, known in seen]
        seen += self._seen
        if from_checkpoint:  # it held only weights, an epoch and a step; older folders have no fingerprints
            return next((place for place, known in seen if place.step == here.step and known in (weights, None)), here)
        fitting = [place for place, known in seen if known == weights is not None and place.epoch is not None]
        if len({place.step for place in fitting}) == 1:
            return fitting[0]
        return here if here.epoch is None else Place(None, 0, UNKNOWN)

    def state(self) -> dict[str, Any]:
        """The lineage goes as a list, since Hugging Face sorts the keys of what it saves."""
        return {"lineage": [*map(list, self.lineage.items())], "epoch": self.epoch}

    def restore(self, state: Mapping[str, Any], epoch: int | None, step: int) -> None:
        """Takes up a checkpoint's run, given its own `epoch` and `step`. One saved after its fit is an epoch ahead."""
        self.lineage, self.epoch, self.step = dict(state.get("lineage", ())), state.get("epoch", epoch), step
        if self.lineage:
            self.lineage[self.place.stretch] = step


def _new_stretch() -> str:
    return uuid.uuid4().hex[:8]
