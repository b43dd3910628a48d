"""Simulations of known truth: the coverage of intervals over groups, and the size and power of the paired tests."""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from statistics import NormalDist

import numpy as np
import torch

from benchmarks.measure import table
from torch_confmat import ConfusionMatrix, evaluate


def patients(random: np.random.Generator, count: int, gains: tuple[float, ...] = (0,)) -> list[ConfusionMatrix]:
    """Lesions of very different sizes, which every model finds easier in some patients than in others."""
    lesion = np.arange(200) < np.clip(random.lognormal(3, 0.8, (count, 1)), 2, 150)
    ease, noise = random.normal(1, 1.2, (count, 1)), random.beta(1, 40, (count, 1))
    results = []
    for gain in gains:
        found = 1 / (1 + np.exp(-(ease + gain + random.normal(0, 0.5, (count, 1)))))
        preds = random.random(lesion.shape) < np.where(lesion, found, noise)
        results.append(evaluate(preds=preds, target=lesion, task="binary", group_by="sample"))
    return results


def coverage(groups: int, trials: int) -> list[str]:
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    [everyone] = patients(random, 200_000)
    truths = everyone.by("sample").score("dice"), everyone.score("dice"), everyone.score("accuracy")
    held = []
    for seed in range(trials):
        [result] = patients(random, groups)
        pooled = [result.interval(name, cluster="sample", seed=seed) for name in ("dice", "accuracy")]
        ends = [result.by("sample").interval("dice", seed=seed), *pooled]
        held.append([low <= truth <= high for truth, (low, high) in zip(truths, ends, strict=True)])
    return [str(groups), *(f"{100 * share:.1f}" for share in np.mean(held, 0))]


def auroc_coverage(positives: int, trials: int) -> list[str]:
    random, target, truth = np.random.default_rng(0), np.arange(500) < positives, NormalDist().cdf(1.5 / math.sqrt(2))
    held = 0
    for _ in range(trials):
        scores = random.normal(1.5 * target)
        low, high = evaluate(preds=scores, target=target, task="binary", from_logits=True, scores="auroc").interval(
            "auroc"
        )
        held += low <= truth <= high
    return [f"{positives} of 500", f"{100 * held / trials:.1f}"]


def two_models(random: np.random.Generator, classes: int, gain: float) -> list[ConfusionMatrix]:
    """On 500 samples, which are hard or easy for both."""
    target, shared = random.integers(classes, size=500), random.normal(size=(500, classes))
    settings = {"task": "binary", "scores": "auroc"} if classes == 2 else {"scores": "average_precision"}
    scores = (
        shared + 0.6 * random.normal(size=shared.shape) + (1.5 + each) * np.eye(classes)[target] for each in (gain, 0)
    )
    return [evaluate(preds=each, target=target, ids=range(500), from_logits=True, **settings) for each in scores]


# The score, the number of classes (or None for 40 patients), and how much better the better model is.
TESTS = [
    ("accuracy", 5, 0.25),
    ("f1", 5, 0.25),
    ("auroc", 2, 0.25),
    ("average_precision", 2, 0.25),
    ("dice", None, 0.4),
    ("dice_mean_sample", None, 0.4),
]


def rejections(test: tuple[str, int | None, float], trials: int) -> list[str]:
    torch.set_num_threads(1)
    (score, classes, gain), random, row = test, np.random.default_rng(0), []
    trials //= 4 if score == "average_precision" else 1  # each of its resamples is scored by itself
    for each, count in ((0, trials), (gain, trials // 4)):
        pairs = (
            two_models(random, classes, each) if classes else patients(random, 40, (each, 0)) for _ in range(count)
        )
        cluster = None if classes else "sample"
        tests = [new.paired_test(old, score, cluster=cluster, seed=seed) for seed, (new, old) in enumerate(pairs)]
        row.append(f"{100 * np.mean([test.p_value <= 0.05 for test in tests]):.1f}")
    data = f"500 rows of {classes} classes" if classes else "40 groups"
    return [
        f"`{score}`, {data}",
        tests[0].method,
        f"{trials:,}",
        *row,
        f"{np.mean([test.difference for test in tests]):.3f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    with ProcessPoolExecutor() as pool:
        head = ["Groups", "Mean Dice", "Pooled Dice", "Pooled accuracy"]
        table("Coverage over groups, in percent", head, pool.map(coverage, (10, 40, 200), [trials] * 3))
        table("Coverage of AUROC", ["Positives", "Percent"], pool.map(auroc_coverage, (10, 50, 250), [trials] * 3))
        head = ["Test", "Method", "Trials", "Rejects equal models", "Rejects unequal ones", "Which differ by"]
        table("Paired tests at p <= 0.05, in percent", head, pool.map(rejections, TESTS, [trials] * len(TESTS)))
