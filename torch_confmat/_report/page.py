"""Puts the report together from its data, its scripts and its template."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import jinja2

from torch_confmat._display import text
from torch_confmat._display.table_formats import as_text
from torch_confmat._report.data.frame import Earlier, frame
from torch_confmat._report.data.pictures import Gallery
from torch_confmat._scores.record import Record

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


def as_script(data: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return (resources.files("torch_confmat._report") / "assets" / name).read_text(encoding="utf-8")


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
    return jinja2.Template(_asset(name), autoescape=True)


def render(scripts: Mapping[str, str], title: str, run: str | None = None) -> list[str]:
    """The page in pieces, which spares a long run the copying.

    `scripts` are its data, by the ids of their elements. They and `run` have been through `as_script`.
    """
    shell = _template("report.html").render(
        title=title.encode(errors="backslashreplace").decode(),
        is_run=run is not None,
        style=_asset("report.css"),
        script=_script(),
    )
    before, after = shell.split("<!-- data -->")
    pieces = [before]
    for name, data in {"run-data": run or '{"points":[]}', **scripts}.items():
        pieces += f'<script id="{name}" type="application/json">', data, "</script>\n"
    return [*pieces, after]


def single(record: Record, title: str, show: Callable[[Any], Any] | None = None, before: Earlier | None = None) -> str:
    scripts = {"frame-": as_script(frame(record, None if show is None else Gallery(show), before=before))}
    return "".join(render(scripts, title))


def embed(record: Record) -> str:
    """Wraps the page in an iframe for a notebook, so that neither one's styles and scripts reach the other."""
    return _template("embed.html").render(page=single(record, "Confusion matrix"), table=as_text(text.blocks(record)))
