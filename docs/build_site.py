"""Builds the manual into build/site. Any warning, such as one for a broken link, fails the build.

The pages are plain Markdown, so that they read well in the repository. What only a site can have is added to a copy of
them: the menu, and the report and the figures that the tutorial's own code makes.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

ROOT = Path(__file__).resolve().parent.parent
SITE = ROOT / "build" / "site"

MENU = {
    "Start": ["docs/tutorial", "docs/lightning", "docs/callback", "docs/fuse", "docs/examples"],
    "Tasks": ["docs/tasks", "docs/segmentation", "docs/tokens"],
    "Analysis": ["docs/analysis", "docs/curves", "docs/intervals", "docs/runs"],
    "Training": ["docs/resuming", "docs/distributed", "docs/huggingface", "docs/gpu"],
    "Look-up": ["docs/api", "docs/reference", "docs/definitions", "docs/migrating", "docs/saving", "docs/performance"],
    "Project": ["CHANGELOG", "CONTRIBUTING", "docs/architecture"],
}
LIVE_REPORT = """
<p><a href="../sample/report.html">Open the report in a page of its own.</a></p>
<iframe src="../sample/report.html" title="The report"
        style="width: 100%; height: 44rem; border: 1px solid #ccc">
</iframe>
"""


def copy_pages(source: Path) -> None:
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("CHANGELOG.md", "CONTRIBUTING.md"):
        shutil.copy(ROOT / name, source)
    front_page = (ROOT / "README.md").read_text(encoding="utf-8")
    for caption, pages in MENU.items():
        front_page += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```", ""])
    (source / "index.md").write_text(front_page, encoding="utf-8")


def run_tutorial(source: Path, scratch: Path) -> None:
    """Its figures replace those that are kept in the repository, and its report goes into its page."""
    page = source / "docs" / "tutorial.md"
    text = page.read_text(encoding="utf-8")
    os.chdir(scratch)
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "__main__"})
    for figure in ("digits.png", "roc.png"):
        shutil.copy(scratch / figure, source / "docs")
    (sample := source / "extra" / "sample").mkdir(parents=True)
    shutil.copy(scratch / "reports" / "report.html", sample)
    still_picture = re.search(r"!\[.*\]\(report\.png\)", text)[0]
    page.write_text(text.replace(still_picture, LIVE_REPORT), encoding="utf-8")


if __name__ == "__main__":
    os.environ["MPLBACKEND"] = "Agg"
    shutil.rmtree(SITE, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        source, scratch = Path(folder, "source"), Path(folder)
        copy_pages(source)
        shutil.copy(ROOT / "docs" / "conf.py", source)
        run_tutorial(source, scratch)
        status = build_main(["-q", "-W", "--keep-going", "-d", str(scratch / "doctrees"), str(source), str(SITE)])
        os.chdir(ROOT)
    if status == 0:
        print(f"The site: {SITE / 'index.html'}")
    sys.exit(status)
