"""How often a 95% interval holds the true score, in test sets drawn from known populations."""

import argparse
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.measure import table
from torch_confmat import ConfusionMatrix
from torch_confmat._uncertainty.intervals import intervals

OVERALL = ("accuracy", "f1", "precision", "recall", "iou", "mcc", "kappa_quadratic")
PER_CLASS = ("recall", "f1")

# The expected number of samples of each class, and the mean recall.
POPULATIONS = {
    "2 classes of 50, 80% right": ([50] * 2, 0.8),
    "3 classes of 50, 80% right": ([50] * 3, 0.8),
    "10 classes of 50, 80% right": ([50] * 10, 0.8),
    "10 classes of 50, 97% right": ([50] * 10, 0.97),
    "3 classes of 50, 97% right": ([50] * 3, 0.97),
    "100 classes of 50, 70% right": ([50] * 100, 0.7),
    "1,000 classes of 50, 70% right": ([50] * 1000, 0.7),
    "2,000, 500, 100 and 50, 80% right": ([2000, 500, 100, 50], 0.8),
    "2,000, 500, 20 and 5, 80% right": ([2000, 500, 20, 5], 0.8),
    "10 classes of 10, 80% right": ([10] * 10, 0.8),
}


def population(sizes: list[int], recall: float) -> np.ndarray:
    """Expected counts. Classes differ in how hard they are, and each is confused with its next few."""
    random, classes = np.random.default_rng(0), len(sizes)
    errors = (1 - recall) * random.permutation(np.linspace(0.5, 1.5, classes))
    rates = np.diag(1 - errors)
    for row in range(classes):
        others = (row + np.arange(1, min(classes, 6))) % classes
        rates[row, others] = errors[row] * random.dirichlet(np.ones(len(others)))
    return rates * np.array(sizes)[:, None]


def coverage(name: str, trials: int) -> list[str]:
    sizes, recall = POPULATIONS[name]
    expected = population(sizes, recall)
    truth, rarest = ConfusionMatrix(expected), len(sizes) - 1
    trials = trials // (10 if len(sizes) >= 1000 else 2 if len(sizes) >= 100 else 1)
    random = np.random.default_rng(1)

    def held(seed: int) -> Iterator[bool]:
        drawn = random.multinomial(sum(sizes), expected.ravel() / expected.sum()).reshape(expected.shape)
        result = ConfusionMatrix(drawn)
        # What `interval` calls, but with one set of resamples for all the scores.
        names = [result._record.parse(score) for score in OVERALL]
        for score, (low, high) in zip(OVERALL, intervals(result._record, names, 0.95, seed), strict=True):
            yield low <= truth.score(score) <= high
        for score in PER_CLASS:
            low, high = result.interval(score, None)
            yield bool(low[rarest] <= truth.score(score, None)[rarest] <= high[rarest])

    return [
        name,
        f"{trials:,}",
        *(f"{100 * share:.1f}" for share in np.mean([list(held(n)) for n in range(trials)], 0)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    with ProcessPoolExecutor() as pool:
        head = ["Population", "Trials", *OVERALL, *(f"rarest class's {name}" for name in PER_CLASS)]
        table(
            "Coverage of the 95% interval, in percent",
            head,
            pool.map(coverage, POPULATIONS, [trials] * len(POPULATIONS)),
        )
