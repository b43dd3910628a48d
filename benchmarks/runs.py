"""`compare_runs` where the truth is known: its size and power, the false alarms of `worse`, and its cost."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from torch import nn

from benchmarks.measure import duration, in_fresh_process, resident_bytes, seconds, table
from torch_confmat import ConfusionMatrix, compare_runs, evaluate

ROWS, CLASSES, SITES = 1000, 10, 5
Train = Callable[..., Any]


def percent(outcomes: list[bool]) -> str:
    return f"{100 * np.mean(outcomes):.1f}"


def test_set(random: np.random.Generator) -> Callable[[], Train]:
    """Rows are hard or easy for every model. Each method has its own weak rows, and each seed its own weak classes."""
    target, site, ease = (
        random.integers(CLASSES, size=ROWS),
        random.integers(SITES, size=ROWS),
        random.normal(size=ROWS),
    )

    def method(own_rows: float = 0.0) -> Train:
        knack = random.normal(0, own_rows, ROWS)

        def predict(gain: float, lost_class: float) -> np.ndarray:
            luck = random.normal(0, 0.04) + random.normal(0, 0.15, CLASSES)[target] + random.normal(0, 0.5, ROWS)
            right = 1.2 + gain + ease + knack + luck - lost_class * (target == 0) > 0
            return np.where(right, target, (target + random.integers(1, CLASSES, ROWS)) % CLASSES)

        def train(
            gain: float = 0.0,
            lost_class: float = 0.0,
            weights: np.ndarray | None = None,
            keep: bool = True,
            by_class: bool = False,
            folds: int = 0,
        ) -> Any:
            ids, weights = np.arange(ROWS), weights * (1 + target) ** 2 if by_class else weights
            if not folds:
                kept = {"ids": ids, "groups": {"site": site}} if keep else {}
                return evaluate(preds=predict(gain, lost_class), target=target, weight=weights, **kept)
            fold = np.where(target == 0, ids % (folds - 1), ids % folds)
            preds = np.choose(fold, [predict(gain, lost_class) for _ in range(folds)])  # each fold has its own model
            return evaluate(preds=preds, target=target, ids=ids, groups={"fold": fold}).by("fold")

        return train

    return method


def simulated(seeds: int, trials: int) -> list[str]:
    torch.set_num_threads(1)
    random, columns = np.random.default_rng(seeds), [list[bool]() for _ in range(8)]
    for trial in range(trials):
        method = test_set(random)
        same, one, another = method(), method(0.4), method(0.4)
        models = {
            "baseline": [same() for _ in range(seeds)],
            "again": [same() for _ in range(seeds)],
            "better": [same(0.15) for _ in range(seeds)],
            "retrained": same(),
            "broken": same(lost_class=1.2),
        }
        runs = compare_runs(models, "accuracy", seed=trial)
        unlike = compare_runs({"a": [one() for _ in range(seeds)], "b": [another() for _ in range(seeds)]}, seed=trial)
        tests = [runs.difference("again", "accuracy"), runs.difference("again", "f1")]
        tests += [unlike.difference("b", "accuracy"), runs.difference("retrained", "accuracy")]
        tests += [runs.difference("better", "accuracy")]
        flagged = [bool(runs.worse(model)) for model in ("retrained", "again", "broken")]
        for column, outcome in zip(columns, [test.p_value <= 0.05 for test in tests] + flagged, strict=True):
            column.append(outcome)
    return [str(seeds), *map(percent, columns)]


def gate(case: str, seeds: int, trials: int) -> list[str]:
    """The simulated runs again, with weights, or on folds of which the last lacks class 0."""
    torch.set_num_threads(1)
    random, alarms, caught = np.random.default_rng(seeds), [], []
    for _ in range(trials):
        train, more = test_set(random)(), {"weights": random.uniform(0.5, 1.5, ROWS) if "weights" in case else None}
        more |= {"keep": "no ids" not in case, "by_class": "class weights" in case, "folds": seeds * ("folds" in case)}
        baseline = train(**more) if "folds" in case else [train(**more) for _ in range(seeds)]
        models = {"baseline": baseline, "retrained": train(**more), "broken": train(lost_class=1.2, **more)}
        runs = compare_runs(models, "accuracy", over="folds" if "folds" in case else "seeds")
        alarms.append(bool(runs.worse("retrained")))
        caught.append(bool(runs.worse("broken")))
    return [case, str(seeds), percent(alarms), percent(caught)]


def network(seed: int, starved: int | None = None) -> ConfusionMatrix:
    """Trained on two thirds of the digits. Of the digit `starved` it sees only a fifth."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    digits, held_out = load_digits(), torch.arange(1797) % 3 == 0
    images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
    rows = (~held_out).nonzero()[:, 0]
    if starved is not None:
        own = rows[labels[rows] == starved]
        rows = torch.cat([rows[labels[rows] != starved], own[torch.randperm(len(own))[: len(own) // 5]]])
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(10):
        for batch in rows[torch.randperm(len(rows))].split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return evaluate(preds=model(images[held_out]).detach(), target=labels[held_out], ids=held_out.nonzero()[:, 0])


def on_digits(equal: list[ConfusionMatrix], starved: list[ConfusionMatrix], seeds: int, trials: int) -> list[str]:
    """Each trial draws its runs from the networks that were trained."""
    torch.set_num_threads(1)
    random, columns = np.random.default_rng(seeds), [list[bool]() for _ in range(4)]
    for trial in range(trials):
        drawn = [equal[index] for index in random.choice(len(equal), 2 * seeds, replace=False)]
        models = {
            "old": drawn[:seeds],
            "again": drawn[seeds:],
            "one": drawn[-1],
            "starved": starved[trial % len(starved)],
        }
        runs = compare_runs(models, "accuracy", seed=trial)
        rejected = [runs.difference("again", score).p_value <= 0.05 for score in ("accuracy", "f1")]
        for column, outcome in zip(columns, rejected + [bool(runs.worse(m)) for m in ("one", "starved")], strict=True):
            column.append(outcome)
    return [str(seeds), *map(percent, columns)]


def cross_validated(folds: int, trials: int) -> list[str]:
    """Two logistic regressions, each on its own half of the features. The halves are equally telling, or not."""
    random, row = np.random.default_rng(folds), []
    for gain in (0.0, 0.25):
        rejected = []
        for _ in range(trials if gain == 0 else trials // 4):
            target = random.integers(2, size=300)
            features, models = random.normal(size=(2, 300, 5)), {}
            for name, own, signal in zip("ab", features, (0.5, 0.5 + gain), strict=True):
                own += signal * target[:, None]
                models[name] = [
                    evaluate(preds=LogisticRegression().fit(own[fit], target[fit]).predict(own[at]), target=target[at])
                    for fit, at in KFold(folds).split(own)
                ]
            rejected.append(compare_runs(models, "accuracy", over="folds").difference("b", "accuracy").p_value <= 0.05)
        row.append(percent(rejected))
    return [str(folds), *row]


def cost(models: int) -> list[float]:
    torch.set_num_threads(1)
    random, target = np.random.default_rng(0), np.arange(50_000) % 1000

    def run() -> ConfusionMatrix:
        preds = np.where(random.random(50_000) < 0.75, target, random.integers(1000, size=50_000))
        return evaluate(preds=preds, target=target, ids=np.arange(50_000))

    results = {f"model {index}": [run() for _ in range(5)] for index in range(models)}
    return [seconds(lambda: str(compare_runs(results, ["accuracy", "f1"]))), resident_bytes("VmHWM")]


def costs() -> Iterator[list[str]]:
    for models in (5, 10):
        took, peak = in_fresh_process("benchmarks.runs", "cost", models)
        yield [str(models), duration(took), f"{peak / 1e6:.0f} MB"]


if __name__ == "__main__":
    parts = ["simulated", "gate", "digits", "folds", "cost"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    seeds, trials = (2, 3, 5, 10), itertools.repeat(options.trials)
    with ProcessPoolExecutor() as pool:
        if "simulated" in options.only:
            head = ["Seeds", "Equal: accuracy", "f1", "unlike methods", "one new run", "Better by 3 points"]
            head += ["`worse`: one retrained", "as many retrained", "one class broken"]
            table("Simulated runs: rejected or flagged, in percent", head, pool.map(simulated, seeds, trials))
        if "gate" in options.only:
            kinds = "plain", "weights", "weights, no ids", "class weights", "class weights, no ids"
            cases = [("plain", 1), *itertools.product(kinds[1:], (2, 3, 5)), ("folds", 5), ("folds", 10)]
            head = ["Case", "Baseline runs or folds", "Retrained", "One class broken"]
            table("`worse`: flagged, in percent", head, pool.map(gate, *zip(*cases, strict=True), trials))
        if "digits" in options.only:
            equal = list(pool.map(network, range(1000, 1200)))
            starved = list(pool.map(network, range(1200, 1300), itertools.cycle(range(10))))
            head = ["Seeds", "Equal: accuracy", "f1", "`worse`: retrained", "four fifths of a digit left out"]
            rows = pool.map(on_digits, [equal] * 4, [starved] * 4, seeds, trials)
            table("Networks on digits: rejected or flagged, in percent", head, rows)
        if "folds" in options.only:
            head = ["Folds", "Equal", "Better by 9 points"]
            table("Cross-validation: rejected, in percent", head, pool.map(cross_validated, (5, 10), trials))
    if "cost" in options.only:
        table(
            "Five seeds a model, 50,000 rows of 1,000 classes",
            ["Models", "Time", "Peak memory of the whole process"],
            costs(),
        )
