"""The HTML report. `frame` turns a result into plain data, and the scripts in `assets` draw it."""

import functools
import importlib.util
import json
import re
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

from torch_confmat._extras import require
from torch_confmat._statistics.record import Record
from torch_confmat._views.page.frame import Earlier, frame
from torch_confmat._views.page.pictures import Gallery

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


def as_script(data: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return (resources.files(__name__) / "assets" / name).read_text(encoding="utf-8")


@functools.cache
def _script() -> str:
    """The modules as one script, each after those that it imports. A page in one file cannot load modules."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        source = _asset(name)
        for imported in _IMPORT.findall(source):
            if imported not in sources:
                add(imported)
        sources[name] = re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.MULTILINE)

    add("main.js")
    return "\n".join(sources.values())


@functools.cache
def _template(name: str) -> Any:
    return require("jinja2", "report").Template(_asset(name), autoescape=True)


def render(frames: Mapping[str, str], title: str, run: Sequence[Mapping[str, Any]] = (), best: str = "") -> str:
    """`frames` have been through `as_script`, and go by the ids of the `run`'s evaluations. `best` names a score."""
    return _template("report.html").render(
        frames=frames,
        title=title.encode(errors="backslashreplace").decode(),
        run=as_script({"points": run, "best": best}),
        style=_asset("report.css"),
        script=_script(),
    )


def single(record: Record, title: str, show: Callable[[Any], Any] | None = None, before: Earlier | None = None) -> str:
    require("jinja2", "report")
    return render({"": as_script(frame(record, None if show is None else Gallery(show), before=before))}, title)


def embed(record: Record) -> str | None:
    """For a notebook: the page in a frame of its own, so that neither one's styles and scripts reach the other."""
    if importlib.util.find_spec("jinja2") is None:
        return None  # the notebook then shows the text table
    return _template("embed.html").render(page=single(record, "Confusion matrix"))
