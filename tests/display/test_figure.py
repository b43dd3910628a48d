import itertools

import numpy as np
import pytest
from torchmetrics import MetricCollection

from tests.support import DATA_FILES, ODD_NAMES, PETS, expected, noisy_labels, shared_result
from torch_confmat import ConfusionMatrix, ConfusionMetrics

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def noisy(classes, names=None):
    pred, target = noisy_labels(30 * classes, classes)
    return ConfusionMatrix(expected(target, pred, classes), names)


def assert_legible(result):
    figure, ax = result.plot()
    figure.canvas.draw()
    labels = ax.get_yticklabels()
    assert min(text.get_fontsize() for text in [*labels, *ax.texts]) >= 6
    boxes = [label.get_window_extent() for label in labels]
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    for text in [*labels, *ax.get_xticklabels(), ax.title, ax.xaxis.label, *figure.axes[-1].texts]:
        assert all(figure.bbox.padded(2).contains(*corner) for corner in text.get_window_extent().corners()), text


@pytest.mark.parametrize("name", DATA_FILES)
def test_real_results_are_legible(name):
    assert_legible(shared_result(name))


@pytest.mark.parametrize("classes", [2, 20, 21, 300])
def test_every_size_is_legible(classes):
    assert_legible(noisy(classes))
    assert_legible(ConfusionMatrix(np.random.default_rng(0).integers(10**6, size=(classes, 2, 2))))


def test_cells_hold_their_counts_and_are_coloured_by_their_share_of_the_row():
    _, ax = ConfusionMatrix([[90, 10, 0], [1, 9, 0], [0, 5, 5]]).plot()
    assert {text.get_position(): text.get_text().split()[0] for text in ax.texts}[1, 0] == "10"
    colours = np.asarray(ax.images[0].get_array())[..., :3]
    assert (colours[0, 0] == colours[1, 1]).all()
    assert (colours[0, 1] == colours[1, 0]).all()
    assert colours[0, 0, 2] > colours[0, 0, 0]  # blue
    assert colours[0, 1, 0] > colours[0, 1, 2]  # orange
    assert colours[2, 1].sum() < colours[0, 1].sum() < colours[0, 2].sum() == 3


def test_many_classes_show_the_worst_pair_side_by_side():
    counts = np.eye(500, dtype=int) * 50
    counts[400, 17], counts[3, 250] = 20, 5
    figure, ax = ConfusionMatrix(counts).plot()
    assert {label.get_text() for label in ax.get_yticklabels()[:2]} == {"17", "400"}
    assert [text.get_text() for text in figure.axes[1].texts] == ["400 → 17", " 20 (29%)", "3 → 250", " 5 (9%)"]


@pytest.mark.parametrize("more", [0, 30])
def test_names_are_never_mathematics(more):
    names = [*ODD_NAMES, r"$\nosuch{$", *map(str, range(more))]
    counts = np.eye(len(names))
    counts[:7, :7] = 3
    assert_legible(ConfusionMatrix(counts, names))
    drawn = {"".join(label.get_text().split()) for label in pyplot.gcf().axes[0].get_yticklabels()}
    assert {"".join(name.split()) for name in names[:7]} <= drawn


@pytest.mark.parametrize("result", [ConfusionMatrix(*PETS), noisy(50), ConfusionMetrics(50).result()])
def test_a_given_axes_is_used_and_its_neighbour_left_alone(result):
    figure, (ours, other) = pyplot.subplots(1, 2, figsize=(16, 6))
    assert result.plot(ax=ours) == (figure, ours)
    figure.canvas.draw()
    assert pyplot.get_fignums() == [figure.number]
    assert not any(ax.bbox.overlaps(other.bbox) for ax in figure.axes if ax is not other)


def test_a_metric_plots_its_result():
    metric = ConfusionMetrics(2)
    metric.update([0, 1], [0, 0])
    assert metric.plot()[1].get_title() == "2 classes, 2 samples, accuracy 50.0%"
    [(_, ax)] = MetricCollection({"f1": metric}).plot({"f1": metric.compute()["f1"]})
    assert ax.lines[0].get_ydata() == pytest.approx([1 / 3])
