"""Time and size of an interval, a figure and the report, for real predictions or generated ones like ImageNet's."""

import argparse
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from playwright.sync_api import Page, sync_playwright

from benchmarks.measure import duration, extra_bytes, seconds, table
from torch_confmat import ConfusionMatrix, ConfusionMetrics, evaluate
from torch_confmat._run_folder.evaluations import Evaluation
from torch_confmat._run_folder.history import History


def epochs(result: ConfusionMatrix, folder: Path) -> list[list[str]]:
    """What the callback's report adds to an epoch, early and late in a run."""
    history, times = History(folder, "", lambda series: None), []
    for epoch in range(1000):
        evaluation = Evaluation("val", epoch, epoch, "run", True, {"f1": epoch % 7}, ("f1", True))
        times.append(seconds(lambda evaluation=evaluation: history.add(evaluation, result)))
    saved, page = max(path.stat().st_size for path in folder.glob("results/*")), (folder / "report.html").stat().st_size
    return [
        ["an epoch of a run's report, epochs 1 to 10", duration(np.median(times[:10])), f"{saved / 1e6:.2f} MB result"],
        ["epochs 91 to 100", duration(np.median(times[90:100])), ""],
        ["epochs 991 to 1,000", duration(np.median(times[-10:])), f"{page / 1e6:.1f} MB page"],
    ]


# Moves the slider, and waits for the layout. Gives the milliseconds of each step.
SLIDING = """() => Array.from({ length: 100 }, (_, step) => {
    const [slider, start] = [document.getElementById("slider"), performance.now()];
    slider.value = step / 100;
    slider.dispatchEvent(new Event("input"));
    document.body.getBoundingClientRect();
    return performance.now() - start;
})"""


def slider(page: Page, path: str | None, folder: Path) -> list[list[str]]:
    random = np.random.default_rng(0)
    target = np.load(path)["target"] if path else random.integers(2, size=25_000)
    scores = np.load(path)["probs"] if path else random.beta(1 + 3 * target, 4 - 3 * target)
    kept, rows = {"ids": range(len(target)), "groups": {"site": random.integers(20, size=len(target))}}, []
    for what, more in (("a step of the slider", {}), ("with samples and 20 groups", kept)):
        result = evaluate(preds=scores, target=target, task="binary", from_logits=False, curves=True, **more)
        report = result.to_html(folder / f"slider {len(more)}.html")
        page.goto(report.as_uri())
        middle, slow = np.quantile(page.evaluate(SLIDING), [0.5, 0.95])
        rows.append([what, f"{middle:.0f} ms (95% under {slow:.0f} ms)", f"{report.stat().st_size / 1e6:.2f} MB file"])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", nargs="?", help="an .npz file with `pred`, `target` and `class_names`")
    parser.add_argument("binary", nargs="?", help="one with `probs` of the positive class, and `target`")
    if path := parser.parse_args().predictions:
        data = np.load(path)
    else:
        random, target = np.random.default_rng(0), np.arange(50_000) % 1000
        pred = np.where(random.random(50_000) < 0.73, target, (target + random.geometric(0.1, 50_000)) % 1000)
        data = {"pred": pred, "target": target, "class_names": range(1000)}
    metric = ConfusionMetrics(class_names=data["class_names"])
    metric.update(data["pred"], data["target"])
    result, rows = metric.result(), []

    for name, average in (("precision", "macro"), ("kappa_quadratic", "macro"), ("fbeta", None)):
        peak = extra_bytes(lambda name=name, average=average: result.interval(name, average))
        took = seconds(lambda name=name, average=average: result.interval(name, average))
        rows.append([f"interval({name!r}, {average!r})", duration(took), f"{peak / 1e6:.0f} MB of memory"])
    rows.append(["plot, saved as PNG", duration(seconds(lambda: result.plot()[0].savefig(io.BytesIO()))), ""])
    pyplot.close("all")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        report = Path(folder) / "report.html"
        rows.append(
            ["to_html", duration(seconds(lambda: result.to_html(report))), f"{report.stat().st_size / 1e6:.2f} MB file"]
        )
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        opened = seconds(lambda: (page.goto(report.as_uri()), page.locator(".map td button").first.wait_for()))
        rows.append(["opening it in Chromium", duration(opened), ""])
        rows += epochs(result, Path(folder) / "run")
        opened = seconds(
            lambda: (page.goto((Path(folder) / "run/report.html").as_uri()), page.locator(".map").wait_for())
        )
        rows.append(["opening that run's page", duration(opened), ""])
        rows += slider(page, parser.parse_args().binary, Path(folder))
    table(repr(result), ["Step", "Time", "Size"], rows)
