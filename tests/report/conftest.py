import shutil

import pytest

from torch_confmat import ConfusionMatrix

# The headless shell has the same engine and no windows to set up, so it opens a page in about half the time.
CHROMIUMS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, CHROMIUMS)), None)
    if path is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result or a file offline. A script error or a request for anything else fails the test."""
    context, trouble = browser.new_context(offline=True), []

    context.set_default_timeout(10_000)

    def visit(source, width=1280, hash="", **options):
        path = source.to_html(tmp_path / "report.html", **options) if isinstance(source, ConfusionMatrix) else source
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith((path.as_uri(), "blob:")) or trouble.append(request.url)
        )
        page.goto(f"{path.as_uri()}#{hash}")
        assert trouble == []
        return page

    yield visit
    context.close()
    assert trouble == []
