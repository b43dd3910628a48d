import doctest
import importlib
import re

import pytest

from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for package in ("lightning", "transformers", "accelerate"):
        if package in "".join(code for code, _ in blocks(page)):
            pytest.importorskip(package)
    names = {"__name__": "__main__"}
    for code, shown in blocks(page):
        exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out
        assert not shown or printed == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (link, anchor)


SOURCES = [path for path in (ROOT / "torch_confmat").rglob("*.py") if ">>>" in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize(
    "module", sorted(".".join(path.relative_to(ROOT).with_suffix("").parts[1:]) for path in SOURCES)
)
def test_docstring_examples(module):
    if module == "lightning":
        pytest.importorskip(module)
    outcome = doctest.testmod(importlib.import_module(f"torch_confmat.{module}"))
    assert (outcome.failed, outcome.attempted > 0) == (0, True)
