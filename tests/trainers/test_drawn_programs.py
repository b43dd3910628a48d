"""Small Lightning programs drawn from seeds. Every number that they log is held against scikit-learn."""

import functools
import random
from typing import NamedTuple

import pytest
import torch
from sklearn import metrics
from torch.utils.data import DataLoader

from tests.processes import on_ranks
from tests.trainers.echo import dataset, pl
from tests.trainers.hooked import outcome, runner
from torch_confmat import ConfusionMetrics

STAGES = ("train", "val", "test")
DRAWS = {1: 150, 2: 60, 3: 40}


class Program(NamedTuple):
    calls: tuple[str, ...]
    train_rows: int
    val_rows: tuple[int, ...]  # of each loader, which testing uses too
    batch_size: int
    shared: bool  # whether one metric serves all stages
    fed: str
    read: str
    reset: str
    sanity_steps: int
    mid_epoch: bool


def draw(ranks, seed):
    choice = random.Random(1000 * ranks + seed).choice
    fed = choice(["update", "forward", "after the step", "row by row", "joined at the end"])
    reads = ["logged at the end", "computed at the end", *["logged in the step"] * (fed in ("update", "forward"))]
    read = choice(reads)
    return Program(
        calls=choice([("fit",), ("fit", "test"), ("validate",), ("validate", "fit", "validate"), ("test", "test")]),
        train_rows=choice(range(13, 40)),
        val_rows=tuple(choice(range(1, 20)) for _ in range(choice([1, 1, 2, 3]))),
        batch_size=choice([1, 2, 3]),
        shared=choice([True, False]),
        fed=fed,
        read=read,
        reset=choice(["never", "at the start", *["after reading"] * (read == "computed at the end")]),
        sanity_steps=choice([0, 2, -1]),
        mid_epoch=choice([True, False]),
    )


class Drawn(pl.LightningModule):
    """Its predictions shift with each step of training, so that rows of another pass would change a score."""

    def __init__(self, program):
        super().__init__()
        self.program, self.weight = program, torch.nn.Parameter(torch.ones(()))
        metric = ConfusionMetrics(4, scores=["accuracy", "f1"])
        self.scores = torch.nn.ModuleDict(
            {f"of_{stage}": metric if program.shared else metric.clone() for stage in STAGES}
        )
        self.kept = {stage: [] for stage in STAGES}

    def shift(self, stage):
        return self.current_epoch if stage == "train" else self.global_step

    def step(self, stage, batch):
        metric, program = self.scores[f"of_{stage}"], self.program
        self.batch = preds, target = batch[0].roll(self.shift(stage), 1), batch[1]
        if program.fed in ("update", "forward"):
            (metric if program.fed == "forward" else metric.update)(preds, target)
        elif program.fed == "row by row":
            for row in range(len(target)):
                metric.update(preds[row : row + 1], target[row : row + 1])
        elif program.fed == "joined at the end":
            self.kept[stage].append(self.batch)
        if program.read == "logged in the step":
            self.log_dict({f"{stage}_{key}": score for key, score in metric.items()}, on_step=False, on_epoch=True)

    def after_step(self, stage):
        if self.program.fed == "after the step":
            self.scores[f"of_{stage}"].update(*self.batch)

    def start(self, stage):
        if self.program.reset == "at the start":
            self.scores[f"of_{stage}"].reset()

    def end(self, stage):
        metric, program = self.scores[f"of_{stage}"], self.program
        if program.fed == "joined at the end":
            metric.update(*map(torch.cat, zip(*self.kept[stage], strict=True)))
            self.kept[stage].clear()
        if program.read != "logged in the step":
            scores = metric if program.read == "logged at the end" else metric.compute()
            self.log_dict({f"{stage}_{key}": score for key, score in scores.items()}, sync_dist=True)
        if program.reset == "after reading":
            metric.reset()

    def training_step(self, batch, batch_idx):
        self.step("train", batch)
        return 0 * self.weight

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.step("val", batch)

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        self.step("test", batch)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.after_step("train")

    def on_validation_batch_end(self, outputs, batch, batch_idx, dataloader_idx=0):
        self.after_step("val")

    def on_test_batch_end(self, outputs, batch, batch_idx, dataloader_idx=0):
        self.after_step("test")

    def on_train_epoch_start(self):
        self.start("train")

    def on_validation_epoch_start(self):
        self.start("val")

    def on_test_epoch_start(self):
        self.start("test")

    def on_train_epoch_end(self):
        self.end("train")

    def on_validation_epoch_end(self):
        self.end("val")

    def on_test_epoch_end(self):
        self.end("test")

    def configure_optimizers(self):
        return torch.optim.SGD([self.weight], lr=1.0)


class Notebook(pl.loggers.Logger):
    """Keeps each logged number with the shift that the predictions had."""

    name, version = "notebook", 0

    def __init__(self, module):
        super().__init__()
        self.module, self.entries = module, []

    def log_hyperparams(self, *arguments):
        pass

    def log_metrics(self, metrics, step=None):
        scores = {key: value for key, value in metrics.items() if key != "epoch"}
        self.entries += [(key, self.module.shift(key.partition("_")[0]), value) for key, value in scores.items()]


def logged_by(program):
    train = DataLoader(dataset(program.train_rows, seed=9), program.batch_size, shuffle=True)
    val = [DataLoader(dataset(size, seed=at), program.batch_size) for at, size in enumerate(program.val_rows)]
    notebook = Notebook(module := Drawn(program))
    interval = 0.5 if program.mid_epoch else 1.0
    trainer = runner(
        logger=notebook, max_epochs=2, num_sanity_val_steps=program.sanity_steps, val_check_interval=interval
    )
    for call in program.calls:
        trainer.fit(module, train, val) if call == "fit" else getattr(trainer, call)(module, val, verbose=False)
    return notebook.entries


def sklearns(program, key, shift):
    name, _, loader = key.partition("/dataloader_idx_")
    stage, score = name.split("_")
    sets = [(size, at) for at, size in enumerate(program.val_rows) if loader in ("", str(at))]
    sets = [(program.train_rows, 9)] if stage == "train" else sets
    return score_of_sets(score, tuple(sets), shift)


@functools.cache
def score_of_sets(score, sets, shift):
    scores, target, _ = map(torch.cat, zip(*(dataset(size, seed=seed).tensors for size, seed in sets), strict=True))
    preds = (scores.argmax(1) + shift) % 4
    return metrics.f1_score(target, preds, average="macro") if score == "f1" else metrics.accuracy_score(target, preds)


def main(folder):
    ranks = runner().world_size
    return [outcome(logged_by, draw(ranks, seed)) for seed in range(DRAWS[ranks])]


@pytest.mark.parametrize("ranks", DRAWS)
def test_every_logged_number_is_scikit_learns_and_nothing_is_warned_of(ranks, tmp_path):
    for outcomes in on_ranks(ranks, __name__, tmp_path):
        for seed, (entries, warned) in enumerate(outcomes):
            program = draw(ranks, seed)
            assert warned == [], program
            stages = {"fit": {"train", "val"}, "validate": {"val"}, "test": {"test"}}
            assert {key.partition("_")[0] for key, *_ in entries} == set().union(*map(stages.get, program.calls))
            for key, shift, value in entries:
                assert value == pytest.approx(sklearns(program, key, shift), abs=1e-6), (program, key, shift)
