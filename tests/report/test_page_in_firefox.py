import os
import shutil

import numpy as np
import pytest

from tests.support import noisy_scores
from torch_confmat import evaluate

pytestmark = pytest.mark.slow
marionette = pytest.importorskip("marionette_driver.marionette")


@pytest.fixture
def firefox(tmp_path):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if path is None:
        pytest.skip("needs Firefox on PATH")
    client = marionette.Marionette(
        bin=os.path.realpath(path), headless=True, port=0, gecko_log=str(tmp_path / "firefox.log")
    )
    client.start_session()
    yield client
    client.quit(in_app=False)
    client.cleanup()


def test_pictures_selection_the_slider_and_back(firefox, tmp_path):
    def text(selector):
        return firefox.find_element("css selector", selector).text

    scores, target = noisy_scores(200, 2)
    result = evaluate(preds=scores[:, 1], target=target, task="binary", from_logits=True, curves=True, ids=range(200))
    firefox.navigate(result.to_html(tmp_path / "report.html", show=lambda key: np.eye(5)).as_uri())
    alarms = ((scores[:, 1] > 0) & (target == 0)).sum()
    assert text("#cell-1") == f"{alarms}\nfalse positives"
    assert firefox.execute_script("return document.querySelector('img').naturalWidth") == 5
    firefox.find_element("id", "cell-1").click()
    assert text("#mistakes h2").startswith(f"{alarms} mistakes")
    firefox.find_element("id", "slider").send_keys(pytest.importorskip("marionette_driver.keys").Keys.END)
    assert text("#cell-1") == "0\nfalse positives"
    assert firefox.get_active_element().get_attribute("id") == "slider"
    firefox.go_back()
    assert (text("#cell-1"), text("#filters")[:5]) == (f"{alarms}\nfalse positives", "0 → 1")
    firefox.go_back()
    assert text("#filters").startswith("No filter")
