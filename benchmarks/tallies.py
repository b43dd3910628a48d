"""Top-k, curves, groups, samples and entities beside their peers, on one thread with every check on."""

import argparse
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torchmetrics.classification as tm
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from benchmarks.measure import HONEST_MALLOC, duration, extra_bytes, in_fresh_process, race, seconds, table
from torch_confmat import (
    BinaryConfusionMetrics,
    ConfusionMetrics,
    EntityConfusionMetrics,
    MultilabelConfusionMetrics,
    evaluate,
)

Call = Callable[[], Any]


class Work(NamedTuple):
    """Each call gives the score. A `rough` peer bins the scores, so it is not compared; it does one of n batches."""

    title: str
    ours: Callable[[str], Call]
    peers: dict[str, Call]
    rough: Mapping[str, int] = {}
    tolerance: float = 1e-4


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def epoch(metric: Any, batches: Sequence[Sequence[Tensor]]) -> Call:
    def run() -> Any:
        metric.reset()
        for batch in batches:
            metric.update(*batch)
        return metric.compute()

    return run


def ranked_rows(rows: int, classes: int, device: str) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    target, scores = torch.randint(classes, (rows,)), torch.randn(rows, classes)
    scores[range(rows), target] += 3
    return scores.to(device), target.to(device)


def masks(device: str) -> list[tuple[Tensor, Tensor]]:
    torch.manual_seed(0)
    target = (torch.rand(8, 1, 512, 512, device=device) < 0.1).long()
    return [((torch.randn(target.shape, device=device) + 2 * target - 1).sigmoid(), target) for _ in range(20)]


def binary_auroc(device: str) -> Work:
    batches = masks(device)
    flat = [(scores.ravel(), target.ravel()) for scores, target in batches]
    peers = {"torchmetrics, exact": epoch(tm.BinaryAUROC(validate_args=False).to(device), batches)}
    binned = {
        "torchmetrics, 200 bins": epoch(tm.BinaryAUROC(thresholds=200, validate_args=False).to(device), batches[:1])
    }
    rough = {}
    if installed("torcheval"):
        from torcheval.metrics import BinaryAUROC, BinaryBinnedAUROC, BinaryBinnedPrecisionRecallCurve

        curve = epoch(BinaryBinnedPrecisionRecallCurve(threshold=200, device=torch.device(device)), flat)
        rough["torcheval's curve at 200 thresholds"], binned["torcheval's curve at 200 thresholds"] = 1, curve
        peers["torcheval, exact"] = epoch(BinaryAUROC(device=torch.device(device)), flat)
        binned["torcheval, 200 bins"] = epoch(BinaryBinnedAUROC(threshold=200, device=torch.device(device)), flat[:1])

    def ours(backend: str) -> Call:
        return epoch(BinaryConfusionMetrics(from_logits=False, scores="auroc", backend=backend).to(device), batches)

    title = "AUROC of 20 masks of 8 x 1 x 512 x 512, with `compute`"
    return Work(title, ours, peers | binned, dict.fromkeys(binned, len(batches)) | rough)


def score_at_floor(device: str) -> Work:
    batches = masks(device)

    def peer(batches: Sequence[Sequence[Tensor]], thresholds: int | None) -> Call:
        run = epoch(tm.BinarySensitivityAtSpecificity(0.95, thresholds, validate_args=False).to(device), batches)
        return lambda: run()[0]

    def ours(backend: str) -> Call:
        metric = BinaryConfusionMetrics(from_logits=False, scores="sensitivity_at_specificity_0.95", backend=backend)
        return epoch(metric.to(device), batches)

    peers = {"torchmetrics, exact": peer(batches, None), "torchmetrics, 200 bins": peer(batches[:1], 200)}
    title = "sensitivity at a specificity of 0.95, the same masks"
    return Work(title, ours, peers, {"torchmetrics, 200 bins": len(batches)}, tolerance=1e-3)


def macro_auroc(device: str) -> Work:
    batches = list(zip(*(each.split(256) for each in ranked_rows(50_000, 1000, device)), strict=True))

    def ours(backend: str) -> Call:
        return epoch(ConfusionMetrics(1000, from_logits=True, scores="auroc", backend=backend).to(device), batches)

    peer = epoch(tm.MulticlassAUROC(1000, validate_args=False).to(device), batches)
    return Work("macro AUROC of 50,000 x 1,000, with `compute`", ours, {"torchmetrics, exact": peer})


def top_5(device: str) -> Work:
    scores, target = ranked_rows(256, 1000, device)

    def ours(backend: str) -> Call:
        metric = ConfusionMetrics(1000, scores="top5_accuracy", backend=backend).to(device)
        metric.update(scores, target)
        value = metric.compute()
        return lambda: metric.update(scores, target) or value

    def by_hand() -> Tensor:
        return (scores.topk(5).indices == target[:, None]).sum() / len(target)

    return Work("top-5 of 256 x 1,000, one update", ours, {"`topk` by hand": by_hand})


def images(device: str) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    return torch.randn(4, 19, 512, 512, device=device), torch.randint(19, (4, 512, 512), device=device)


def dice_by_image(device: str) -> Work:
    from torchmetrics.segmentation import DiceScore

    scores, target = images(device)
    theirs = DiceScore(19, average="macro", input_format="index").to(device)
    peers = {"torchmetrics": lambda: epoch(theirs, [(scores.argmax(1), target)])()}
    if installed("monai"):
        from monai.metrics import DiceMetric

        def monai() -> Tensor:
            metric = DiceMetric(num_classes=19)
            metric(scores.argmax(1, keepdim=True), target[:, None])
            return metric.aggregate()

        peers["MONAI"] = monai

    def ours(backend: str) -> Call:
        metric = ConfusionMetrics(19, group_by="sample", scores="dice_mean_sample", backend=backend)
        return epoch(metric.to(device), [(scores, target)])

    return Work("Dice of each image, scores 4 x 19 x 512 x 512, with `compute`", ours, peers)


def entities(device: str) -> Work:
    tags = ["O", *(f"{prefix}-{kind}" for kind in ("PER", "LOC", "ORG", "MISC") for prefix in "BI")]
    random = np.random.default_rng(0)
    target = random.choice(9, (8000, 125), p=[0.8, *[0.025] * 8])
    preds = np.where(random.random(target.shape) < 0.95, target, random.integers(9, size=target.shape))
    batches = list(zip(*(torch.from_numpy(each).to(device).split(64) for each in (preds, target)), strict=True))
    peers = {}
    if installed("seqeval"):
        from seqeval.metrics import f1_score

        named = [np.array(tags)[each].tolist() for each in (target, preds)]
        peers["seqeval"] = lambda: f1_score(*named)

    def ours(backend: str) -> Call:
        return epoch(EntityConfusionMetrics(tags, scores="f1", backend=backend).to(device), batches)

    return Work("entity F1 of a million tokens in batches of 64 x 125, with `compute`", ours, peers)


def kept_rows(device: str, **keeping: Any) -> Work:
    scores, target = ranked_rows(256, 10, device)
    ids = torch.arange(200 * 256, device=device).split(256)

    def ours(backend: str) -> Call:
        metric = ConfusionMetrics(10, scores="accuracy", backend=backend, **keeping).to(device)

        def run() -> Tensor:
            metric.reset()
            for own in ids:
                metric.update(scores, target, ids=own)
            return metric.compute()

        return run

    peer = epoch(tm.MulticlassAccuracy(10, average="micro").to(device), [(scores, target)] * 200)
    [(name, value)] = keeping.items()
    return Work(f"{name}={value}, 200 batches of 256 x 10, with `compute`", ours, {"torchmetrics' accuracy": peer})


def calibration(device: str) -> Work:
    scores, target = ranked_rows(256, 1000, device)
    batches = [(scores, target)] * 50

    def ours(backend: str) -> Call:
        return epoch(ConfusionMetrics(1000, from_logits=True, scores="ece", backend=backend).to(device), batches)

    peer = epoch(tm.MulticlassCalibrationError(1000, validate_args=False).to(device), batches)
    return Work("ECE of 50 batches of 256 x 1,000, with `compute`", ours, {"torchmetrics": peer})


def exact_match(device: str) -> Work:
    scores, target = ranked_rows(256, 10, device)
    batches = [((scores - 2).sigmoid(), one_hot(target, 10))] * 50

    def ours(backend: str) -> Call:
        metric = MultilabelConfusionMetrics(10, from_logits=False, scores="exact_match", backend=backend)
        return epoch(metric.to(device), batches)

    peer = epoch(tm.MultilabelExactMatch(10, validate_args=False).to(device), batches)
    return Work("exact match of 50 batches of 256 x 10, with `compute`", ours, {"torchmetrics": peer})


WORKS: dict[str, Callable[[str], Work]] = {
    "top-5": top_5,
    "binary-auroc": binary_auroc,
    "floor": score_at_floor,
    "macro-auroc": macro_auroc,
    "ece": calibration,
    "exact-match": exact_match,
    "dice": dice_by_image,
    "entities": entities,
    "mistakes": lambda device: kept_rows(device, keep_mistakes=100),
    "samples": lambda device: kept_rows(device, keep_samples=True),
}


def agree(values: dict[str, Any], tolerance: float) -> None:
    (first, wanted), *others = ((name, float(value)) for name, value in values.items())
    for name, value in others:
        if not abs(value - wanted) <= tolerance:
            raise SystemExit(f"{name} gives {value}, but {first} gives {wanted}")


def against_peers(
    device: str, backends: Sequence[str], clock: Callable[..., float] = seconds, only: Sequence[str] = tuple(WORKS)
) -> None:
    def row(work: Work) -> list[str]:
        calls = {backend: work.ours(backend) for backend in backends} | work.peers
        values: dict[str, Any] = {}
        times = {name: clock(lambda name=name: values.update({name: calls[name]()})) for name in calls}
        agree({name: value for name, value in values.items() if name not in work.rough}, work.tolerance)
        # A peer that takes seconds is timed once. Ours may have had to compile.
        times |= race({name: call for name, call in calls.items() if name in backends or times[name] < 2}, 5, clock)
        times |= {name: times[name] * batches for name, batches in work.rough.items()}
        best = min(work.peers, key=times.__getitem__, default=None)
        ratios = (
            f"{duration(times[n])}, {times[best] / times[n]:.1f}x" if best else duration(times[n]) for n in backends
        )
        return [work.title, f"{duration(times[best])} ({best})" if best else "none installed", *ratios]

    table("Beside the counts", ["Work", "Fastest peer", *backends], (row(WORKS[name](device)) for name in only))


def loss_against_cross_entropy(classes: int, backend: str) -> list[str]:
    batches = [ranked_rows(256, classes, "cpu")] * 200
    counts, both = (
        epoch(ConfusionMetrics(classes, from_logits=True, scores=score, backend=backend), batches)
        for score in ("accuracy", "log_loss")
    )
    agree({"torch": cross_entropy(*batches[0]), "ours": both()}, 1e-5)
    times = race({"counts": counts, "both": both, "torch": lambda: [cross_entropy(*batch) for batch in batches]})
    each = (duration(times[name] / len(batches)) for name in ("counts", "both", "torch"))
    return [f"256 x {classes:,}", backend, *each, f"{(times['both'] - times['counts']) / times['torch']:.2f}"]


def peak_of_macro_auroc(name: str) -> int:
    torch.set_num_threads(1)
    work = macro_auroc("cpu")
    if name == "ours":
        work.ours("numba")()  # so that loading the compiled loops is not counted
    return extra_bytes(work.ours("numba") if name == "ours" else work.peers[name])


def bytes_of_samples() -> list[int]:
    scores, target = ranked_rows(1000, 10, "cpu")
    metric = ConfusionMetrics(10, keep_samples=True, backend="bincount")
    peak = extra_bytes(lambda: [metric.update(scores, target, ids=torch.arange(1000) + 1000 * n) for n in range(1000)])
    return [peak, sum(tensor.nbytes for tensor in metric.metric_state.values())]


def costs() -> Iterator[list[str]]:
    batch = images("cpu")
    metrics = {name: ConfusionMetrics(19, group_by=name) for name in ((), "sample")}
    times = race({name: lambda metric=metric: metric.update(*batch) for name, metric in metrics.items()})
    yield [
        'an update with `group_by="sample"`, scores 4 x 19 x 512 x 512',
        f"{times['sample'] / times[()]:.2f} plain ones",
    ]

    peaks = [
        in_fresh_process("benchmarks.tallies", "peak_of_macro_auroc", name, env=HONEST_MALLOC)
        for name in ("ours", "torchmetrics, exact")
    ]
    yield [
        "peak memory for macro AUROC of 50,000 x 1,000",
        f"{peaks[0] / 1e6:.0f} MB (torchmetrics {peaks[1] / 1e6:.0f} MB)",
    ]
    peak, state = in_fresh_process("benchmarks.tallies", "bytes_of_samples", env=HONEST_MALLOC)
    yield [
        "a million kept samples, their 8 MB of ids included",
        f"{state / 1e6:.0f} MB ({peak / 1e6:.0f} MB at the peak)",
    ]

    random = np.random.default_rng(0)

    def noisy(target: np.ndarray, classes: int) -> np.ndarray:
        return np.where(random.random(len(target)) < 0.75, target, random.integers(classes, size=len(target)))

    for groups in (10_000, 100_000):
        target, keys = random.integers(10, size=20 * groups), np.arange(20 * groups) % groups
        metric = ConfusionMetrics(10, group_by="g", scores="f1_mean_g")
        rows = [torch.from_numpy(each).split(1000) for each in (noisy(target, 10), target, keys)]
        took = seconds(
            lambda m=metric, rows=rows: ([m.update(p, t, groups=g) for p, t, g in zip(*rows, strict=True)], m.compute())
        )
        result = metric.result()
        mean, pooled = (
            seconds(lambda r=result: r.by("g").interval("f1")),
            seconds(lambda r=result: r.interval("f1", cluster="g")),
        )
        yield [
            f"{groups:,} groups of 20 rows: counting; the mean's interval; `cluster=`",
            "; ".join(map(duration, (took, mean, pooled))),
        ]

    target = np.arange(50_000) % 1000
    new, old = (evaluate(preds=noisy(target, 1000), target=target, ids=range(50_000)) for _ in range(2))
    yield [
        "a paired test of macro F1, 50,000 rows of 1,000 classes",
        duration(seconds(lambda: new.paired_test(old, "f1"))),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*WORKS, "loss", "costs"], default=[*WORKS, "loss", "costs"])
    only = parser.parse_args().only
    torch.set_num_threads(1)
    if works := [name for name in only if name in WORKS]:
        against_peers("cpu", ("numba", "bincount"), only=works)
    if "loss" in only:
        head = ["Batch", "Back end", "The counts", "With `log_loss`", "`cross_entropy`", "Added, in `cross_entropy`s"]
        rows = (loss_against_cross_entropy(size, backend) for size in (10, 1000) for backend in ("numba", "bincount"))
        table("The loss, for each batch of an epoch of 200, with `compute`", head, rows)
    if "costs" in only:
        table("Other costs", ["What", "Cost"], costs())
