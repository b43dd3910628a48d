"""A run's folder as fd66fb7 and 95ec0bf wrote it: pictures only in the page, and former bests in a folder apart."""

import contextlib
import json
import re

from torch_confmat._common.files import write_atomically
from torch_confmat._run_folder.evaluations import Folder

_FRAME = re.compile(r'<script id="frame-([\w-]+)" type="application/json">(.*?)</script>', re.DOTALL)


def save_pictures(folder: Folder, page: str) -> None:
    """Puts each evaluation's pictures into its own file. A damaged one is reported when it is read."""
    for name, frame in _FRAME.findall(page):
        with contextlib.suppress(ValueError, FileNotFoundError):
            if pictures := json.loads(frame).get("pictures"):
                document = {"pictures": pictures} | json.loads(folder.path(name).read_bytes())
                write_atomically(folder.path(name), json.dumps(document))


def restore_former_bests(folder: Folder) -> None:
    """Each whole copy takes the place of its thinned result."""
    copies = folder.page.with_name(folder.page.name.replace("report.html", "former_bests"))
    for copy in copies.glob("*.json"):
        if folder.path(copy.stem).exists():
            copy.replace(folder.path(copy.stem))
