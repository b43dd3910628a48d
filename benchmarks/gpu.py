"""Each GPU target, timed with CUDA events beside torchmetrics without its checks and a hand-written `scatter_add_`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import torch
import torchmetrics.classification as tm
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks import contenders, tallies
from benchmarks.contenders import VOID, Case, Contender
from benchmarks.measure import duration, race, table
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, fuse

Calls = dict[str, Callable[[], object]]


class Bench(NamedTuple):
    device: str
    backend: str
    time: Callable[[Calls], dict[str, float]]
    shrink: int = 1  # divides the large sizes, for a trial without a GPU

    def metric(self, *arguments: Any, kind: Any = ConfusionMetrics, **settings: Any) -> Any:
        return kind(*arguments, backend=self.backend, **settings).to(self.device)


class Target(NamedTuple):
    """It is met if `ratio` is at least `wanted`."""

    title: str
    seconds: float
    others: dict[str, float]
    ratio: float
    wanted: float | None

    @property
    def verdict(self) -> str:
        return "-" if self.wanted is None else "met" if self.ratio >= self.wanted else "MISSED"

    def row(self) -> list[str]:
        others = "; ".join(f"{name} {duration(value)}" for name, value in self.others.items())
        return [self.title, duration(self.seconds), others, f"{self.ratio:.2f}", str(self.wanted or "-"), self.verdict]


def against(title: str, times: dict[str, float], peer: str, wanted: float | None) -> Target:
    return Target(
        f"{title}: speed over {peer}", times["ours"], {peer: times[peer]}, times[peer] / times["ours"], wanted
    )


def device_seconds(call: Callable[[], object], times: int = 1) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    start.record()
    for _ in range(times):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / times


def scatter_by_hand(case: Case, device: str) -> Contender:
    """Argmax and `scatter_add_`, with no checks. It never waits for the device."""
    size = case.classes
    state, one = torch.zeros(size * size + 1, dtype=torch.int64, device=device), torch.ones((), device=device).long()

    def update(preds: Tensor, target: Tensor) -> None:
        cells = torch.add(preds.argmax(1) if case.kind == "scores" else preds, target, alpha=size).view(-1)
        cells = cells.masked_fill_(target.view(-1) == case.ignore, size * size) if case.ignore else cells
        state.scatter_add_(0, cells, one.expand(len(cells)))

    return Contender(update, lambda: state[:-1].view(size, size))


def counting(bench: Bench, case: Case, batch: tuple[Tensor, Tensor]) -> Calls:
    everyone = {
        "by hand": scatter_by_hand(case, bench.device),
        "torchmetrics": contenders.torchmetrics(case, False, bench.device),
        "ours": contenders.ours(case, bench.backend, bench.device),
    }
    return contenders.agreeing(everyone, *batch)


def small_batches(bench: Bench) -> Iterator[Target]:
    for classes in (10, 1000):
        case = Case("scores", (256 // bench.shrink, classes), classes)
        batch = case.batch(device=bench.device)
        times = bench.time(counting(bench, case, batch))
        yield against(f"`update`, {case}", times, "by hand", 1)
        yield against(f"`update`, {case}", times, "torchmetrics", 3)

        ours, theirs = bench.metric(classes), tm.MulticlassAccuracy(classes, average="micro", validate_args=False)
        calls = {"ours": partial(ours, *batch), "torchmetrics' accuracy": partial(theirs.to(bench.device), *batch)}
        tallies.agree({"ours": ours(*batch)["accuracy"], "torchmetrics": theirs(*batch)}, 1e-6)
        yield against(f"`forward` of four scores, {case}", bench.time(calls), "torchmetrics' accuracy", 2)

        plain = contenders.torchmetrics_collection(classes, validate=False, matrix=False).to(bench.device)
        fused = fuse(plain)
        torch.testing.assert_close(fused(*batch), plain(*batch))
        calls = {"ours": partial(fused, *batch), "the collection": partial(plain, *batch)}
        yield against(f"`forward` of a fused collection, {case}", bench.time(calls), "the collection", 3)


def as_in_images(case: Case, dtype: torch.dtype, device: str) -> tuple[Tensor, Tensor]:
    """Classes come in regions and the model is mostly right, so most pixels fall in a few cells."""
    preds, target = case.batch(dtype, device)
    side = max(1, target.shape[-1] // 16)
    target = target[..., ::side, ::side].repeat_interleave(side, -2).repeat_interleave(side, -1)
    likely = target.clamp(max=case.classes - 1)
    if case.kind == "scores":
        return preds.scatter_(1, likely[:, None], 4.0), target
    return torch.where(torch.rand(target.shape, device=device) < 0.97, likely, preds), target


def of_a_copy(bench: Bench, title: str, batch: tuple[Tensor, Tensor], calls: Calls, wanted: float | None) -> Target:
    copy = torch.empty_like(batch[0])
    times = bench.time(calls | {"copy": partial(copy.copy_, batch[0])})
    ours = times.pop("ours")
    share = sum(each.nbytes for each in batch) / ours / (2 * copy.nbytes / times["copy"])
    return Target(f"{title}: share of a copy's bandwidth", ours, times, share, wanted)


def large_batches(bench: Bench) -> Iterator[Target]:
    side, images = 1024 // bench.shrink, max(1, 8 // bench.shrink)
    cities = Case("scores", (images, 19, side, side), 19, VOID)
    many = Case("scores", (images, 150, side // 2, side // 2), 150, VOID)
    words = Case("scores", (max(1, 4096 // bench.shrink**2), 50_257), 50_257)
    forms = [(cities, torch.float32, ""), (cities, torch.bfloat16, ""), (cities, torch.float32, ", channels last")]
    for case, dtype, layout in [*forms, (many, torch.float32, ""), (words, torch.bfloat16, "")]:
        preds, target = case.batch(dtype, bench.device) if case is words else as_in_images(case, dtype, bench.device)
        batch = preds.contiguous(memory_format=torch.channels_last) if layout else preds, target
        title = f"{case}, {str(dtype).removeprefix('torch.')}{layout}"
        if case is words:  # the peers' dense matrix would take 20 GB
            calls = {"ours": partial(bench.metric(case.classes).update, *batch), "argmax": partial(preds.argmax, 1)}
        else:
            calls = counting(bench, case, batch)
        yield of_a_copy(bench, title, batch, calls, 0.8)

        both = bench.metric(
            case.classes, ignore_index=case.ignore, from_logits=True, scores=["log_loss", "top5_accuracy"]
        )
        both.update(*batch)
        loss = cross_entropy(preds.float(), target, ignore_index=case.ignore or -100)
        tallies.agree({"torch": loss, "ours": both.compute()["log_loss"]}, 1e-3)
        yield of_a_copy(bench, f"{title}, with the loss and top-5", batch, {"ours": partial(both.update, *batch)}, 0.6)


def labels(bench: Bench) -> Iterator[Target]:
    """With so little to read, this times the kernel's histogram, and at 150 classes its adds to the table."""
    for classes in (19, 150):
        case = Case("labels", (8, 1024 // bench.shrink, 1024 // bench.shrink), classes, VOID)
        batch = as_in_images(case, torch.int64, bench.device)
        yield of_a_copy(bench, str(case), batch, counting(bench, case, batch), None)


def auroc(bench: Bench) -> Iterator[Target]:
    logits, target = tallies.ranked_rows(40_000 // bench.shrink, 100, bench.device)
    target = (
        torch.arange(len(target), device=bench.device) % 100 if bench.shrink > 1 else target
    )  # so that none is absent
    flat = logits.ravel().sigmoid(), nn.functional.one_hot(target, 100).ravel()
    ours = {"from_logits": False, "scores": "auroc"}
    races = {
        "40,000 x 100": (
            (logits.softmax(1), target),
            256,
            bench.metric(100, **ours),
            tm.MulticlassAUROC(100, validate_args=False),
        ),
        "4 million binary scores": (
            flat,
            2**18,
            bench.metric(kind=BinaryConfusionMetrics, **ours),
            tm.BinaryAUROC(validate_args=False),
        ),
    }
    for title, (columns, rows, metric, peer) in races.items():
        batches = list(zip(*(each.split(rows) for each in columns), strict=True))
        calls = {"ours": tallies.epoch(metric, batches), "torchmetrics": tallies.epoch(peer.to(bench.device), batches)}
        tallies.agree({name: call() for name, call in calls.items()}, 1e-4)
        yield against(f"an epoch of AUROC with `compute`, {title}", bench.time(calls), "torchmetrics", 1)


class Residual(nn.Module):
    def __init__(self, given: int, made: int) -> None:
        super().__init__()
        stride = made // given
        self.main = nn.Sequential(convolution(given, made, 3, stride), nn.ReLU(), convolution(made, made, 3, 1))
        self.skip = nn.Identity() if stride == 1 else convolution(given, made, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return (self.main(images) + self.skip(images)).relu()


def convolution(given: int, made: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(given, made, size, stride, size // 2, bias=False), nn.BatchNorm2d(made))


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(Residual, widths[:-1], widths[1:]), *head)


def training_step(bench: Bench) -> Iterator[Target]:
    model, metric = resnet18().to(bench.device), bench.metric(1000)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
    rows, side = 256 // bench.shrink, max(32, 224 // bench.shrink)
    images, target = torch.randn(rows, 3, side, side, device=bench.device), torch.arange(rows, device=bench.device)

    def step(score: Callable[[Tensor, Tensor], object]) -> None:
        with torch.autocast(bench.device, torch.bfloat16, enabled=bench.device == "cuda"):
            logits = model(images)
            loss = cross_entropy(logits, target)
        score(logits, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def steps(score: Callable[[Tensor, Tensor], object]) -> Callable[[], object]:
        """Several in a row, so that the host can run ahead of the device as it does in training."""
        return lambda: [step(score) for _ in range(max(1, 10 // bench.shrink))]

    times = bench.time({"ours": steps(metric), "no metric": steps(lambda *_: None)})
    yield against(f"ten steps of ResNet-18 on {rows} images, with `forward`", times, "no metric", 0.98)


PARTS = {"small": small_batches, "large": large_batches, "labels": labels, "auroc": auroc, "training": training_step}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--backend", nargs="+", default=["auto", "triton"])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device, and torch sees none.")
    machine = ", ".join([torch.cuda.get_device_name(), *(f"{name} {version(name)}" for name in ("torch", "triton"))])
    for backend in options.backend:
        on_gpu = Bench("cuda", backend, partial(race, rounds=7, clock=device_seconds))
        rows = (target.row() for part in options.only for target in PARTS[part](on_gpu))
        table(f"{machine}: {backend}", ["Target", "Ours", "Beside it", "Ratio", "Wanted", "Verdict"], rows)
