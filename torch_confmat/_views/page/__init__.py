"""The HTML report. `frame` turns a result into plain data, and each script in `assets` draws one section from it."""

import functools
import importlib.util
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch_confmat._extras import require
from torch_confmat._statistics.record import Record
from torch_confmat._views.page.frame import frame
from torch_confmat._views.page.pictures import Gallery


def as_script(data: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


@functools.cache
def _template(name: str) -> Any:
    jinja2 = require("jinja2", "report")
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "assets"), autoescape=True)
    return environment.get_template(name)


def render(frames: Mapping[str, str], title: str, run: Sequence[Mapping[str, Any]] = (), best: str = "") -> str:
    """`frames` have been through `as_script`, and go by the ids of the `run`'s evaluations. `best` names a score."""
    title = title.encode(errors="backslashreplace").decode()
    return _template("report.html").render(frames=frames, title=title, run=as_script({"points": run, "best": best}))


def single(record: Record, title: str, show: Callable[[Any], Any] | None = None) -> str:
    require("jinja2", "report")
    return render({"": as_script(frame(record, None if show is None else Gallery(show)))}, title)


def embed(record: Record) -> str | None:
    """For a notebook: the page in a frame of its own, so that neither one's styles and scripts reach the other."""
    if importlib.util.find_spec("jinja2") is None:
        return None  # the notebook then shows the text table
    return _template("embed.html").render(page=single(record, "Confusion matrix"))
