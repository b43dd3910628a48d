"""Runs that are not straight: each evaluation stands under its own weights, and no metric costs anyone a run."""

import contextlib
import json
import random
import warnings

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.utils.data import DataLoader, TensorDataset

from tests.processes import on_ranks
from tests.trainers.echo import Echo, loader, pl, trainer, truth
from tests.trainers.run_folders import by_epoch, places, points, saved
from torch_confmat import BinaryConfusionMetrics, ConfusionMatrix, ConfusionMetrics, Score
from torch_confmat._common import devices
from torch_confmat._trainers.shared.fingerprint import fingerprint
from torch_confmat.lightning import ConfusionMatrixCallback

pytestmark = pytest.mark.filterwarnings("error:::torch_confmat", "ignore:.*is now in")
NOT_TUNED = "No threshold has been tuned for these weights"


class Drifting(pl.LightningModule):
    """Perfect at one threshold only: its logits are [-1, -1, 1, 1] + b, and b grows by 1 with each step."""

    def __init__(self, b=0.0):
        super().__init__()
        self.b = torch.nn.Parameter(torch.tensor(b))

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return {"preds": batch[0] + self.b, "target": batch[1], "groups": f"{self.b.item()}"}

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        return self.validation_step(batch, batch_idx)

    def training_step(self, batch, batch_idx):
        return -self.b

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


def four(target=(0, 0, 1, 1), batch=2):
    return DataLoader(TensorDataset(torch.tensor([-1.0, -1, 1, 1]), torch.tensor(target)), batch)


def tuning(folder=None):
    metric = BinaryConfusionMetrics(from_logits=True, group_by="b")
    return ConfusionMatrixCallback(metric, tune_threshold="f1", report_dir=folder and folder / "run", verbose=False)


def fitted(folder, counter, epochs=3, resume=None, model=None, options=None, **saving):
    saver = pl.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, enable_version_counter=False, **saving)
    run = trainer(counter, saver, max_epochs=epochs, **options or {})
    run.fit(model or Drifting(), four(), four(), ckpt_path=resume and folder / f"step={resume}.ckpt")
    return run


@pytest.mark.parametrize("weights_only", [False, True])
def test_weights_loaded_by_hand_get_their_own_threshold_and_epoch(weights_only, tmp_path):
    run = fitted(tmp_path, tuning(tmp_path), save_weights_only=weights_only)
    model = Drifting.load_from_checkpoint(tmp_path / "step=2.ckpt")
    assert run.test(model, four(), verbose=False)[0]["test_f1"] == 1
    with pytest.raises(ValueError, match=NOT_TUNED):
        trainer(tuning(tmp_path)).test(model, four(), verbose=False)
    run.validate(Drifting(9.0), four(), verbose=False)
    with pytest.raises(ValueError, match=NOT_TUNED):
        run.test(Drifting(20.0), four(), verbose=False)
    assert places(tmp_path)[3:] == [("test", 0), ("val (separate)", None, "foreign")]


def test_weights_newer_than_the_threshold_are_refused(tmp_path):
    run = fitted(tmp_path, tuning(), options={"check_val_every_n_epoch": 2}, every_n_train_steps=2)
    with pytest.raises(ValueError, match=NOT_TUNED):
        run.test(run.lightning_module, four(), verbose=False)
    for step in (4, 6):
        with pytest.raises(ValueError, match=NOT_TUNED):
            trainer(tuning()).test(Drifting(), four(), ckpt_path=tmp_path / f"step={step}.ckpt", verbose=False)


def test_data_with_no_positive_does_not_erase_the_threshold():
    run = trainer(tuning())
    for target in ((0, 0, 1, 1), (0, 0, 0, 0)):
        [logged] = run.validate(Drifting(2.0), four(target), verbose=False)
        assert logged["val_threshold"] == pytest.approx(torch.tensor(2.0).sigmoid())
    assert run.test(Drifting(2.0), four(), verbose=False)[0]["test_f1"] == 1


def test_a_test_stands_under_the_run_that_had_its_weights(tmp_path):
    fitted(tmp_path / "earlier_fit", tuning(tmp_path), model=Drifting(0.5), save_weights_only=True)
    fitted(tmp_path, tuning(tmp_path), every_n_train_steps=1)
    fitted(tmp_path, tuning(tmp_path), resume=3)
    for path in ("step=3.ckpt", "earlier_fit/step=4.ckpt"):
        untuned = ConfusionMatrixCallback(BinaryConfusionMetrics(from_logits=True), report_dir=tmp_path / "run")
        trainer(untuned).test(Drifting(), four(), ckpt_path=tmp_path / path, verbose=False)
    assert places(tmp_path)[-2:] == [("test", 1), ("test", 1, "foreign")]


@contextlib.contextmanager
def untuned_weights_refused():
    try:
        yield
    except ValueError as error:
        if NOT_TUNED not in str(error):
            raise


def random_life(folder, seed, **layout):
    """Gives what went wrong. A result's one group is the b that was evaluated, which is the step of the weights."""
    draw, problems = random.Random(seed), []
    loaders = [four()] * draw.choice([1, 2])
    every = draw.choice([{}, {"every_n_train_steps": 1}])
    counter, files = tuning(folder), set()
    for action in ["fit", *draw.choices(["fit", "resume", "resume", "validate", "test", "by hand"], k=5)]:
        counter = draw.choice([counter, tuning(folder)])
        saver = pl.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, enable_version_counter=False, **every)
        run = trainer(counter, saver, max_epochs=3, max_steps=draw.choice([3, 4, 6, 6]), **layout)
        path = None if action == "fit" else draw.choice(sorted(folder.glob("*.ckpt")))
        step = 0 if path is None else int(path.stem.partition("=")[2])
        logged = [{}]
        with warnings.catch_warnings(record=True) as caught, untuned_weights_refused():
            warnings.simplefilter("always")
            if action in ("fit", "resume"):
                run.fit(Drifting(), four(batch=2 // run.world_size), loaders, ckpt_path=path)
            elif action == "by hand":
                logged = run.test(Drifting.load_from_checkpoint(path), loaders, verbose=False)
            else:
                logged = getattr(run, action)(Drifting(), loaders, ckpt_path=path, verbose=False)
        run.strategy.barrier()
        said = " ".join(str(each.message) for each in caught)
        problems += [(action, said)] * ("Could not" in said)
        if action in ("test", "by hand"):
            problems += [(action, key) for key, value in logged[0].items() if "test_f1" in key and value != 1]
        if action in ("fit", "resume") and run.global_step > step:
            rows = [(row["stage"], row["step"]) for row in counter.history if row["stage"].startswith("val")]
            due = range(step + step % 2 or 2, run.global_step + 1, 2)
            lacking = {*due} - {each for _, each in rows} - {step}  # Lightning may skip one that was due on resuming
            problems += [(action, "lacks", each) for each in lacking]
        on_disk = {path: json.loads(path.read_text()) for path in folder.glob("run/**/results/*.json")}
        problems += [(action, "lost", name) for name in files - {path.name for path in on_disk}]
        files, fits = {path.name for path in on_disk}, []
        for path, document in on_disk.items():
            place, b = document["evaluation"], float(*ConfusionMatrix.load(path).by("b"))
            problems += [(action, "misplaced", path.name, b)] * (place["epoch"] is not None and place["step"] != b)
            fits += [(place["series"], place["step"])] * (place["training"] and "earlier" not in path.parts)
        problems += [(action, "twice", fits)] * (len(fits) != len(set(fits)))
        run.strategy.barrier()
    return problems


@pytest.mark.parametrize("seed", range(10))
def test_in_any_life_each_evaluation_stands_once_under_its_weights(seed, tmp_path):
    assert random_life(tmp_path, seed) == []


def main(folder):
    from torch.distributed._tensor import Shard, distribute_tensor  # its name in torch 2.4
    from torch.distributed.device_mesh import init_device_mesh

    problems = random_life(folder, 1, strategy="ddp", devices=2)
    model = torch.nn.Linear(4, 4, bias=False)
    model.weight = torch.nn.Parameter(distribute_tensor(torch.rand(4, 4), init_device_mesh("cpu", (2,)), [Shard(0)]))
    return {"problems": problems, "sharded": fingerprint(model)}


def test_and_so_under_ddp_where_a_sharded_model_has_its_whole_fingerprint(tmp_path):
    pytest.importorskip("torch.distributed.tensor.parallel")
    for out in on_ranks(2, __name__, tmp_path):
        assert (out["problems"], out["sharded"] is None) == ([], False)


def test_a_fingerprint_survives_loading_and_sees_any_layer_change():
    def network():
        return torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Linear(4, 4))

    model, twin = network(), network()
    assert fingerprint(model) != fingerprint(twin)
    twin.load_state_dict(model.state_dict())
    assert fingerprint(model) == fingerprint(twin.to(memory_format=torch.channels_last))
    twin[1].running_mean += 1
    assert fingerprint(model) != fingerprint(twin)
    assert fingerprint(network().to("meta")) is None


def test_a_test_while_the_fit_runs_stays_and_a_bad_file_is_named(tmp_path):
    def meanwhile(run, module):
        if run.current_epoch == 1:
            trainer(ConfusionMatrixCallback(ConfusionMetrics(4), report_dir=tmp_path / "run")).test(Echo(), loader(5))

    counter = ConfusionMatrixCallback(ConfusionMetrics(4), stages=["val", "test"], report_dir=tmp_path / "run")
    trainer(counter, pl.callbacks.LambdaCallback(on_train_epoch_start=meanwhile), max_epochs=3).fit(
        Echo(), loader(4), loader(4)
    )
    assert [point["id"][:9] for point in points(tmp_path)] == ["00001_val", "00002_tes", "00003_val", "00004_val"]
    bad = next(tmp_path.glob("run/results/00001*"))
    bad.write_text(json.dumps(json.loads(bad.read_text()) | {"cells": [-1]}))
    with pytest.warns(UserWarning, match=f"{bad.name} is damaged"):
        trainer(counter).test(Echo(), loader(7))
    assert ConfusionMatrix.load(next(tmp_path.glob("run/results/00005*"))).total == 7


def test_the_best_follows_the_checkpoints_monitor_and_is_whole_after_an_earlier_resume(tmp_path):
    def fit(epochs, **resume):
        def edit(module, outputs):
            first_loader = len(outputs["target"]) == 4
            return by_epoch(module, outputs) if first_loader else outputs

        metric = ConfusionMetrics(4, keep_samples=True)
        counter = ConfusionMatrixCallback(metric, stages="val", report_dir=tmp_path / "run")
        saver = pl.callbacks.ModelCheckpoint(
            tmp_path, "{epoch}", "val_accuracy/dataloader_idx_0", mode="max", save_top_k=-1
        )
        trainer(counter, saver, max_epochs=epochs).fit(Echo(edit), loader(4), [loader(4), loader(3)], **resume)
        best = [each for point, each in zip(points(tmp_path), saved(tmp_path), strict=True) if point["best"]]
        assert [len(each.to_pandas("samples")) for each in best] == [4, 3]
        epochs = [point["epoch"] for point in points(tmp_path) if point["best"]]
        return epochs, counter.results["val_best/dataloader_idx_0"].score("accuracy")

    assert fit(6) == ([4, 4], 1)
    assert fit(4, ckpt_path=tmp_path / "epoch=2.ckpt") == ([1, 1], 0.75)
    with pytest.raises(ValueError, match=r"worst val_f1\. Pass mode='max'"):
        saver = pl.callbacks.ModelCheckpoint(tmp_path / "other", monitor="val_f1")
        trainer(ConfusionMatrixCallback(ConfusionMetrics(4)), saver).fit(Echo(), loader(4), loader(4))


@pytest.mark.parametrize("queued", [False, True], ids=["on the CPU", "as on a device"])
def test_one_nan_step_does_not_end_training_but_bad_labels_do(queued, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "is_host", lambda device: not queued)

    def spoiling(key, value, training):
        def edit(module, outputs):
            hit = module.training == training and 4 in outputs["ids"]
            return outputs | {key: torch.full_like(outputs[key], value)} if hit else outputs

        return Echo(edit)

    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    for resume in (None, tmp_path / "step=2.ckpt"):
        counter = ConfusionMatrixCallback(ConfusionMetrics(4))
        with pytest.warns(UserWarning, match="NaN score"):
            trainer(counter, saver).fit(spoiling("preds", torch.nan, True), loader(12), ckpt_path=resume)
        assert (counter.results["train"].total, counter.results["train"].invalid) == (8, {"NaN score": 4})
    for spoiled in (("target", 255, True), ("preds", torch.nan, False), ("target", 255, False)):
        run = trainer(counter := ConfusionMatrixCallback(template := ConfusionMetrics(4)))
        with pytest.raises(ValueError, match=r"255|NaN|out of range"):
            run.fit(spoiling(*spoiled), loader(12), loader(8))
        assert spoiled[2] or run.global_step == 0  # the sanity check found it
    template.on_invalid = "warn"
    with pytest.warns(UserWarning, match="left out"):
        trainer(counter).fit(spoiling(*spoiled), loader(12), loader(8))


def test_keys_are_those_that_were_asked_for():
    def keys(scores, **options):
        counter = ConfusionMatrixCallback(ConfusionMetrics(4, scores=scores), **options)
        return set(trainer(counter).validate(Echo(), loader(9))[0])

    assert keys(["recall_per_class"]) == {f"val_recall_per_class/{n}" for n in range(4)}
    assert keys(["f1", "recall"], per_class="recall") == {
        "val_f1",
        "val_recall",
        *(f"val_recall/{n}" for n in range(4)),
    }
    with pytest.raises(ValueError, match="per_class must be"):
        keys(["f1"], per_class="recall")
    with pytest.warns(UserWarning, match='stages names "train"'):
        trainer(ConfusionMatrixCallback(ConfusionMetrics(4), stages="train")).fit(Echo(lambda *_: None), loader(4))


def test_an_epoch_costs_no_more_than_it_must(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    counter = ConfusionMatrixCallback(ConfusionMetrics(4), figures="val", figures_every_n_epochs=2)
    logger = pl.loggers.TensorBoardLogger(tmp_path)
    run = trainer(counter, pl.callbacks.ModelCheckpoint(tmp_path, "last"), logger=logger, max_epochs=4)
    run.fit(Echo(), loader(8), loader(4))
    assert torch.load(tmp_path / "last.ckpt")["callbacks"][counter.state_key]["train"] is None
    log = events.EventAccumulator(logger.log_dir).Reload()
    assert (log.Tags()["images"], len(log.Images("val_confusion_matrix"))) == (["val_confusion_matrix"], 2)


def test_rounded_weights_are_refused():
    data = DataLoader(TensorDataset(torch.eye(4), torch.arange(4), torch.full((4,), 1.003)), 4)
    counter = ConfusionMatrixCallback(ConfusionMetrics(4, weighted=True), lambda out, batch: out | {"weight": batch[2]})
    with pytest.raises(ValueError, match="has been rounded"):
        trainer(counter, precision="bf16-true").validate(Echo(), data)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("scores", [["f1"], ["f1", "top2_accuracy"]])
def test_deepspeeds_loader_and_sharded_checkpoints(scores, tmp_path):
    def model():
        metric = ConfusionMetrics(4, scores=scores)
        metric.persistent(True)
        return torch.nn.ModuleDict({"net": torch.nn.Linear(2, 2), "metric": metric})

    source, by_keywords, sharded = model(), model(), model()
    source["metric"].update(*loader(25).dataset.tensors[:2])
    lists = {"missing_keys": [], "unexpected_keys": [], "error_msgs": []}
    state = source.state_dict()
    by_keywords["metric"]._load_from_state_dict(
        state_dict=state, prefix="metric.", local_metadata={}, strict=True, **lists
    )
    dcp.save(get_model_state_dict(source), checkpoint_id=tmp_path)
    dcp.load(state := get_model_state_dict(sharded), checkpoint_id=tmp_path)
    set_model_state_dict(sharded, state)
    assert [each["metric"].result().counts.tolist() for each in (by_keywords, sharded)] == [truth(25)] * 2


def test_new_scores_and_your_own_pick_the_best_and_the_threshold(tmp_path):
    cost = Score(lambda counts: counts[0, 1] + 8 * counts[1, 0], higher_is_better=False)
    scores = {"cost": cost, "loss": "log_loss", "sens": "sensitivity_at_specificity_0.95"}
    metric = BinaryConfusionMetrics(from_logits=True, scores=scores, positive=0)
    for resume in (None, 2):
        counter = ConfusionMatrixCallback(metric, best="loss", tune_threshold=cost, report_dir=tmp_path / "run")
        saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", "val_sens", mode="max", save_top_k=-1)
        run = trainer(counter, saver, max_epochs=2)
        run.fit(Drifting(-5.0), four(), four((1, 1, 0, 0)), ckpt_path=resume and tmp_path / "step=2.ckpt")
    assert [(point["scores"]["cost"], point["best"]) for point in points(tmp_path)] == [(16, False), (16, True)]
    assert run.test(run.lightning_module, four((1, 1, 0, 0)))[0]["test_cost"] == 0
