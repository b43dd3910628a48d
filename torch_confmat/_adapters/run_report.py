"""One HTML page for a whole run, rewritten after each epoch."""

import json
from pathlib import Path

from torch_confmat._result.saved import write_atomically
from torch_confmat._statistics.record import Record
from torch_confmat._views import page

MAX_BYTES = 2_500_000  # of matrices; the curves keep every epoch
_ON_THE_CURVES = ("series", "label", "step", "scores")


class RunReport:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._frames: list[page.Frame] = []
        self._sizes: dict[int, int] = {}  # of the frames that still hold a matrix, by position

    @property
    def has_epochs(self) -> bool:
        return bool(self._frames)

    def resume(self, step: float) -> None:
        """Takes over the epochs up to `step` from the page that the earlier run left, if there is one."""
        self._frames, self._sizes = [], {}
        if self._path.exists():
            for frame in page.frames_of(self._path.read_text(encoding="utf-8")):
                if "step" in frame and frame["step"] <= step:
                    self._append(frame)

    def add(self, series: str, epoch: int, step: int, record: Record) -> None:
        frame = page.frame(record) | {"series": series, "label": f"epoch {epoch}, step {step}", "step": step}
        # A resumed run can end the same epoch twice.
        again = [i for i, old in enumerate(self._frames) if (old["series"], old["label"]) == (series, frame["label"])]
        self._append(frame, *again[:1])
        self._thin()

    def write(self) -> None:
        write_atomically(self._path, page.render(self._frames, "Confusion matrix by epoch"))

    def _append(self, frame: page.Frame, position: int | None = None) -> None:
        position = len(self._frames) if position is None else position
        self._frames[position : position + 1] = [frame]
        if "names" in frame:
            self._sizes[position] = len(json.dumps(frame, separators=(",", ":")))

    def _thin(self) -> None:
        """Drops matrices where they lie closest together. Each stage's first and last stay."""
        while sum(self._sizes.values()) > MAX_BYTES:
            by_series: dict[str, list[int]] = {}
            for position in sorted(self._sizes):
                by_series.setdefault(self._frames[position]["series"], []).append(position)
            gaps = [
                (after - before, position)
                for kept in by_series.values()
                for before, position, after in zip(kept, kept[1:], kept[2:], strict=False)
            ]
            if not gaps:
                return
            position = min(gaps)[1]
            self._frames[position] = {key: self._frames[position][key] for key in _ON_THE_CURVES}
            del self._sizes[position]
