"""Sphinx's settings. `build_site.py` runs it."""

import importlib.metadata
import inspect
import re
from typing import Any

from sphinx.util import logging

import torch_confmat

project = "torch_confmat"
release = importlib.metadata.version("torch_confmat")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
nitpicky = True
default_role = "code"
smartquotes = False  # so that a string such as "auto" can be copied
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_extra_path = ["extra"]
html_show_search_summary = False  # a browser cannot fetch those from a folder on disk
html_copy_source = html_show_copyright = html_show_sphinx = False

# The other metrics share most of their arguments with `ConfusionMetrics`, and `forward` has those of `update`.
DESCRIBED_ELSEWHERE = {
    "BinaryConfusionMetrics": torch_confmat.ConfusionMetrics,
    "MultilabelConfusionMetrics": torch_confmat.ConfusionMetrics,
    "EntityConfusionMetrics": torch_confmat.ConfusionMetrics,
    "forward": torch_confmat.ConfusionMetrics.update,
}
NOT_MADE_BY_USERS = ("Comparison", "Confusion", "Groups", "Mistake", "PairedTest", "Runs", "_ComputeMetrics")


def described_arguments(docstring: str) -> dict[str, str]:
    """The entries under "Args:", each on one line."""
    entries = re.findall(r"^    \**(\w+): (.*(?:\n {8}.*)*)", docstring.partition("Args:\n")[2], re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def describe_every_argument(app: Any, what: str, name: str, target: Any, options: Any, lines: list[str]) -> None:
    """Fills in the shared descriptions, and fails the build for an argument that has none."""
    short_name = name.rpartition(".")[2]
    if what not in ("class", "function", "method") or short_name in NOT_MADE_BY_USERS:
        return
    own = described_arguments("\n".join(lines))
    shared = described_arguments(inspect.getdoc(DESCRIBED_ELSEWHERE.get(short_name)) or "")
    arguments = [each for each in inspect.signature(target).parameters if each != "self"]
    if lacking := [each for each in arguments if each not in own | shared]:
        logging.getLogger(__name__).warning(f"{name} does not describe {', '.join(lacking)}.")
    elif shared:
        introduction = "\n".join(lines).partition("Args:\n")[0].rstrip().splitlines()
        lines[:] = [*introduction, "", "Args:", *(f"    {each}: {(shared | own)[each]}" for each in arguments), ""]


def leave_out_types(app: Any, what: str, name: str, target: Any, options: Any, lines: list[str]) -> None:
    """Without a network, there is nothing for another library's type to link to."""
    lines[:] = [line for line in lines if not line.startswith(":vartype")]


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", describe_every_argument, priority=100)  # before Napoleon reads it
    app.connect("autodoc-process-docstring", leave_out_types, priority=900)
