"""A run's evaluations on disk: one saved result each, and nothing is ever erased. Described in docs/saving.md."""

import json
import math
import os
import re
import shutil
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch_confmat._report.data.pictures import Pictures
from torch_confmat._result import json_format
from torch_confmat._scores.record import Record
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.samples import Samples

# A run is a chain of stretches, one for each time that it was started or resumed. For each: its id and its last step.
Lineage = Mapping[str, int]

_FILE = re.compile(r"(?P<number>\d{5,})_(?P<what>.+_step(?P<step>\d+))_(?P<stretch>[a-z0-9]+)\.json")
_ROOM_OF_A_PART = 350_000


class Evaluation(NamedTuple):
    """What a saved result says of its place in the run, in its field "evaluation"."""

    series: str  # the stage, and which of its loaders
    epoch: int | None  # None for weights from no known checkpoint
    step: int
    stretch: str
    training: bool  # whether it was part of a fit
    scores: dict[str, Any]
    judge: Any = None  # of a validation: the fields of the `Monitor` that picks the best epoch
    has_matrix: bool = True
    weights: str | None = None  # their fingerprint
    lineage: Lineage | None = None  # of a fit
    # Of a validation in Lightning, the epoch and step of two others, until the next one says otherwise:
    best: Any = None  # the run's best
    saved: Any = None  # the checkpoint callback's best


class Folder:
    def __init__(self, root: Path, prefix: str) -> None:
        self.root, self.page, self._results = root, root / f"{prefix}report.html", root / f"{prefix}results"
        self._numbers: dict[str, int | None] = {}  # of each file name that has been seen
        self.aside: Path | None = None  # where files have been set aside, since it was last cleared

    def path(self, name: str) -> Path:
        return self._results / f"{name}.json"

    def names(self) -> list[str]:
        """Lists the saved evaluations, oldest first."""
        files = os.listdir(self._results) if self._results.exists() else []
        for file in files:
            if file not in self._numbers:
                self._numbers[file] = int(found["number"]) if (found := _FILE.fullmatch(file)) else None
        numbered = sorted((number, file) for file in files if (number := self._numbers[file]) is not None)
        return [file.removesuffix(".json") for _, file in numbered]

    def read(self, name: str) -> Evaluation:
        fields = json.loads(self.path(name).read_bytes())["evaluation"]
        return Evaluation(**{field: fields[field] for field in Evaluation._fields if field in fields})

    def pictures(self, name: str) -> Pictures:
        return json.loads(self.path(name).read_bytes()).get("pictures", {})

    def write(self, evaluation: Evaluation, record: Record, pictures: Pictures | None = None) -> str:
        """Gives the new result's name, which sorts after the others', even those of another process."""
        number = 1 + max((int(name.partition("_")[0]) for name in self.names()[-1:]), default=0)
        series = re.sub(r"[^A-Za-z0-9]+", "-", evaluation.series)[:80]
        epoch = "" if evaluation.epoch is None else f"_epoch{evaluation.epoch}"
        name = f"{number:05}_{series}{epoch}_step{evaluation.step}_{evaluation.stretch}"
        self.rewrite(name, evaluation, record, pictures)
        return name

    def rewrite(self, name: str, evaluation: Evaluation, record: Record, pictures: Pictures | None = None) -> None:
        json_format.save(record, self.path(name), evaluation=evaluation._asdict(), pictures=pictures or {})

    def set_aside(self, path: Path) -> None:
        if self.aside is None:
            stamp = self.root / "earlier" / time.strftime("%Y-%m-%d_%H-%M-%S")
            choices = (stamp.with_name(f"{stamp.name}_{count}") if count else stamp for count in range(10**6))
            self.aside = next(choice for choice in choices if not choice.exists())
        (target := self.aside / path.relative_to(self.root)).parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)

    def start_fit(self, lineage: Lineage, stretches_of_fits: Collection[str]) -> None:
        """Makes way for a fit that goes on from `lineage`, and copies back what of that had been set aside.

        A new fit sets all else aside. A resume sets aside only the steps that it does not go on from, so a test of
        weights that no fit here is known to have had stays.
        """
        is_new = not any(lineage.values())

        def belongs(found: re.Match[str]) -> bool:
            return int(found["step"]) <= lineage.get(found["stretch"], -1)

        def must_leave(found: re.Match[str]) -> bool:
            is_of_a_fit = found["stretch"] in lineage or found["stretch"] in stretches_of_fits
            return (is_new or is_of_a_fit) and not belongs(found)

        leaving = [found for found in _files(self._results) if must_leave(found)]
        for path in [self._results / found.string for found in leaving] + [self.page] * bool(leaving):
            if path.exists():
                self.set_aside(path)
        held = {found["what"] for found in _files(self._results)}
        for earlier in sorted(self.root.glob(f"earlier/*/{self._results.name}"), reverse=True):
            missing = [found for found in _files(earlier) if belongs(found) and found["what"] not in held]
            for found in missing:
                self._results.mkdir(exist_ok=True)
                shutil.copy2(earlier / found.string, self._results)
            held |= {found["what"] for found in missing}


def _files(folder: Path) -> list[re.Match[str]]:
    found = filter(None, (_FILE.fullmatch(path.name) for path in folder.glob("*.json")))
    return sorted(found, key=lambda each: int(each["number"]))


def thinned(record: Record, since: str) -> Record:
    """Drops a record's bulky tallies with a note, and keeps the most confident mistakes.

    Gives the same record if there is nothing to drop.
    """
    parts = {kind: part for kind, part in record.parts.items() if kind not in (Samples, Curves)}
    groupings = parts[Groupings].by_name.values() if Groupings in parts else []
    entries = sum(len(sums.values) for each in groupings for sums in each.sums.values())
    if 22 * entries + sum(len(json.dumps(each.keys.tolist())) for each in groupings) > _ROOM_OF_A_PART:
        del parts[Groupings]
    kept = None if record.multilabel else record.mistakes(5000)
    if kept is not None and not any(math.isnan(entry.margin) for entry in kept.entries):  # hard labels have no order
        fitting = _ROOM_OF_A_PART // (32 + max((len(json.dumps(entry.id)) for entry in kept.entries), default=0))
        parts[Mistakes] = kept if len(kept.entries) <= fitting else Mistakes(fitting, kept.entries[:fitting])
    lighter = replace(record, parts=parts)
    if (listed := record.parts.get(Mistakes)) and len(parts[Mistakes].entries) < len(listed.entries):
        lighter = lighter.remarking("Only the most confident mistakes of this epoch are kept.")
    lost = [kind for kind in record.parts if kind not in parts]
    lighter = lighter.lacking(lost, since)
    return record if lighter.remarks == record.remarks else lighter
