"""Where the model's weights come from: which run, which epoch, which step."""

import uuid
from collections.abc import Mapping
from typing import Any

from torch_confmat._compat import page as released_page


class Origin:
    """A run gets a new stretch whenever it starts or resumes, so that two branches from one checkpoint stay apart."""

    def __init__(self) -> None:
        self.lineage: dict[str, int] = {_new_stretch(): 0}
        self.epoch: int | None = None  # None for weights from no known checkpoint
        self.step = 0

    @property
    def stretch(self) -> str:
        return next(reversed(self.lineage), "")

    def start_training(self, step: int) -> dict[str, int]:
        """Gives the lineage that the training goes on from."""
        if step != self.step:  # another model, or one that has been trained without this callback
            self.lineage = {}
        before = self.lineage if self.lineage or step == 0 else {released_page.STRETCH: step}
        self.lineage, self.step = before | {_new_stretch(): step}, step
        return before

    def move_to(self, epoch: int, step: int) -> None:
        self.epoch, self.step, self.lineage[self.stretch] = epoch, step, step

    def state(self) -> dict[str, Any]:
        """The lineage goes as a list, since Hugging Face sorts the keys of what it saves."""
        return {"lineage": [*map(list, self.lineage.items())], "epoch": self.epoch}

    def restore(self, state: Mapping[str, Any], epoch: int | None, step: int) -> None:
        """`epoch` and `step` are the checkpoint's own. A checkpoint that was saved after its fit is an epoch ahead."""
        self.lineage, self.epoch, self.step = dict(state.get("lineage", ())), state.get("epoch", epoch), step
        if self.lineage:
            self.lineage[self.stretch] = step


def _new_stretch() -> str:
    return uuid.uuid4().hex[:8]
