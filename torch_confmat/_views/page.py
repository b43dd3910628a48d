"""The HTML report: turns results into the data that `assets/report.js` draws, and fills the template."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_confmat._extras import require
from torch_confmat._statistics.intervals import intervals, refusal
from torch_confmat._statistics.ordering import most_confused, telling_order
from torch_confmat._statistics.record import Record, largest
from torch_confmat._statistics.scores import HEADLINE
from torch_confmat._views.text import describe

MAX_CLASSES = 2000
MAX_CELLS = 50_000
MAX_MISTAKES = 5000
_CONFUSIONS = 20

Frame = dict[str, Any]


def frame(record: Record) -> Frame:
    """One result. Cells and mistakes refer to classes by their place in `names`."""
    counts, scorer = record.counts, record.scorer
    classes = most_confused(record, MAX_CLASSES)
    block = record.block(classes)
    notes = record.notes()
    if len(classes) < record.layout.size:
        notes.append(f"The heat map and the table hold the {len(classes):,} most confused of the classes.")
    cells = np.flatnonzero(block)
    if len(cells) > MAX_CELLS:
        notes.append(f"The heat map holds the {MAX_CELLS:,} largest of {len(cells):,} cells.")
        cells = np.sort(largest(block.ravel(), MAX_CELLS))
    if len(record.mistakes) > MAX_MISTAKES:
        notes.append(f"The page lists the {MAX_MISTAKES:,} most confident of {len(record.mistakes):,} kept mistakes.")
    bounds, why_not = _intervals(record)
    place = {index: at for at, index in enumerate(classes.tolist())}

    def locate(cell: int) -> list[int | None]:
        if record.multilabel:
            return [place.get(cell // 4), cell % 4]
        return [place.get(index) for index in divmod(cell, record.layout.size)]

    top = counts.index[record.largest_errors(_CONFUSIONS)].tolist()
    columns = ("precision", "recall", "f1", "iou")
    return {
        "series": "",
        "scores": {name: _plain(float(scorer.score(name, "macro"))) for name in HEADLINE},
        "kind": record.layout.kind,
        "description": describe(record),
        "intervals": bounds,
        "notes": notes + why_not,
        "names": [record.name(index) for index in classes.tolist()],
        "together": telling_order(record, classes, block).tolist(),
        "gaps": np.diff(cells, prepend=0).tolist(),  # shorter than the indices themselves
        "counts": _compact(block.ravel()[cells]),
        "rowTotals": _compact(counts.sums.support[classes]),
        "columnTotals": _compact(counts.sums.predicted[classes]),
        "support": _compact(scorer.classes.support[classes]),
        "classScores": {name: [_plain(v) for v in scorer.score(name, None)[classes].tolist()] for name in columns},
        "undefined": {
            name: np.flatnonzero(((scorer.ratio(name)[1] == 0) & scorer.seen)[classes]).tolist() for name in columns
        },
        "confusions": [[*pair, *locate(cell)] for pair, cell in zip(record.confusions(_CONFUSIONS), top, strict=True)],
        "mistakes": [
            # Ids as text, because JavaScript would round an integer past 2^53.
            [str(kept.id), *record.cell_names(kept.cell), f"{kept.margin:.4g}", *locate(kept.cell)]
            for kept in record.mistakes[:MAX_MISTAKES]
        ]
        if record.keep_mistakes
        else None,
    }


def _intervals(record: Record) -> tuple[dict[str, list[float | None]], list[str]]:
    if reason := refusal(record, "accuracy", "macro"):
        return {}, [reason]
    quick = max(len(record.counts.index), record.layout.size) <= MAX_CELLS
    names = HEADLINE if quick else ("accuracy", "f1")
    found = zip(names, intervals(record, names, "macro", 0.95, 0), strict=True)
    why_not = [] if quick else ["Precision and recall have no interval here: resampling this many cells takes long."]
    return {name: [_plain(float(end)) for end in ends] for name, ends in found}, why_not


def _plain(value: float) -> float | None:
    return None if math.isnan(value) else round(value, 4)


def _compact(values: np.ndarray) -> list[Any]:
    return [int(value) if value == int(value) else float(f"{value:.7g}") for value in values.ravel().tolist()]


def _template(name: str) -> Any:
    jinja2 = require("jinja2", "report")
    environment = jinja2.Environment(loader=jinja2.PackageLoader("torch_confmat._views", "assets"), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(name)


def render(frames: Sequence[Frame], title: str) -> str:
    return _template("report.html").render(frames=list(frames), title=title)


def frames_of(html: str) -> list[Frame]:
    """The frames that `render` put in a page, or none if it is some other page."""
    found = re.search(r'<script id="frames" type="application/json">(.*?)</script>', html)
    return json.loads(found[1]) if found else []


def embed(record: Record) -> str:
    """For a notebook: the page in a frame of its own, so that neither one's styles and scripts reach the other."""
    return _template("embed.html").render(page=render([frame(record)], "Confusion matrix"))
