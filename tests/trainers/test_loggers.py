"""Real loggers, writing to local files, read back with their own libraries."""

import csv
import gc
import io
import json

import pytest

from tests.support import ODD_NAMES
from tests.trainers.callbacks import expected_f1
from tests.trainers.echo import Echo, loader, pl, trainer
from torch_confmat import ConfusionMetrics
from torch_confmat._steps.log_keys import class_keys
from torch_confmat.lightning import ConfusionMatrixCallback

Image = pytest.importorskip("PIL.Image")
NAMES = [*ODD_NAMES, "سگ", "a_b", "a_b_3", "..", "", "[/b]", "x" * 300 + "1", "x" * 300 + "2"]


def fit(logger):
    counter = ConfusionMatrixCallback(ConfusionMetrics(class_names=NAMES, scores="f1"), per_class=True)
    labels = Echo(lambda module, out: None if module.training else out | {"preds": out["preds"].argmax(1)})
    trainer(counter, logger=logger, max_epochs=2).fit(labels, loader(8), loader(25))


def assert_scores(logged):
    assert logged["val_f1"] == expected_f1(25)
    per_class = {key: value for key, value in logged.items() if key.startswith("val_f1/")}
    assert len(per_class) == len(NAMES)
    assert logged["val_f1/_5__10_0"] == pytest.approx(expected_f1(25, None).expected[0])


def assert_pictures(files):
    assert len(files) == 2
    for file in files:
        assert len(Image.open(file).convert("RGB").getcolors(10**6)) > 50


def test_csv(tmp_path):
    fit(logger := pl.loggers.CSVLogger(tmp_path))
    with open(f"{logger.log_dir}/metrics.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == ["0", "1"]
    assert_scores({key: float(value) for key, value in rows[-1].items()})
    assert "val_f1/گربه" in rows[-1]


def test_tensorboard_and_no_figure_is_left_behind(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from matplotlib.figure import Figure

    def figures():
        gc.collect()
        return sum(type(thing) is Figure for thing in gc.get_objects())

    before = figures()
    fit(logger := pl.loggers.TensorBoardLogger(tmp_path))
    assert figures() == before
    log = events.EventAccumulator(logger.log_dir).Reload()
    assert_scores({tag: log.Scalars(tag)[-1].value for tag in log.Tags()["scalars"]})
    assert_pictures([io.BytesIO(image.encoded_image_string) for image in log.Images("val_confusion_matrix")])


@pytest.mark.filterwarnings("error:MLFlow only allows")
def test_mlflow(tmp_path):
    pytest.importorskip("mlflow")
    store = {"tracking_uri": f"sqlite:///{tmp_path}/runs.db", "artifact_location": str(tmp_path / "artifacts")}
    fit(logger := pl.loggers.MLFlowLogger(**store))
    assert_scores(logger.experiment.get_run(logger.run_id).data.metrics)
    assert_pictures(list(tmp_path.glob("artifacts/*/artifacts/val_confusion_matrix/*.png")))


def test_mlflows_file_store_takes_per_class_keys(tmp_path, monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    fit(logger := pl.loggers.MLFlowLogger(save_dir=str(tmp_path / "mlruns")))
    logged = logger.experiment.get_run(logger.run_id).data.metrics
    assert_scores({key.replace("_per_class/", "/"): value for key, value in logged.items()})


@pytest.mark.parametrize("optimizers", [1, 2])
def test_figures_and_scalars_share_their_steps_and_their_key_pattern(optimizers, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

    class Manual(Echo):
        def configure_optimizers(self):
            return [Echo.configure_optimizers(self) for _ in range(optimizers)]

        def training_step(self, batch, batch_idx):
            for optimizer in self.optimizers() if optimizers > 1 else [self.optimizers()]:
                optimizer.step()
            return self.validation_step(batch, batch_idx)

    module, logger = Manual(), pl.loggers.TensorBoardLogger(tmp_path)
    module.automatic_optimization = False
    run = trainer(ConfusionMatrixCallback(ConfusionMetrics(4), key="{stage}/{score}"), logger=logger, max_epochs=2)
    run.fit(module, loader(24), loader(4))
    run.test(module, loader(4))
    log = events.EventAccumulator(logger.log_dir).Reload()
    for stage, steps in (("train", [5, 11]), ("val", [5, 11]), ("test", [12])):
        assert [each.step for each in log.Images(f"{stage}/confusion_matrix")] == steps
        assert [each.step for each in log.Scalars(f"{stage}/f1")] == steps


def test_wandb(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    from wandb.proto.wandb_internal_pb2 import Record

    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    fit(pl.loggers.WandbLogger(save_dir=tmp_path, offline=True))
    wandb.finish()
    wandb.teardown()
    [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    logged = {}
    for raw in leveldb_records(log.read_bytes()):
        for item in Record.FromString(raw).history.item:
            logged[item.key or ".".join(item.nested_key)] = json.loads(item.value_json)
    assert_scores(logged)
    [picture] = log.parent.glob("files/media/images/val_confusion_matrix_0_*.png")
    assert_pictures([picture, *log.parent.glob("files/media/images/val_confusion_matrix_[1-9]_*.png")])


def leveldb_records(data, block=32768, header=7):
    """An offline run is a LevelDB log after a header of its own. Record types 1 and 4 end a record."""
    at, pending = header, b""
    while at + header <= len(data):
        if block - at % block < header:
            at += block - at % block
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pending += data[at + header : at + header + length]
        at += header + length
        if kind in (1, 4):
            yield pending
            pending = b""


def test_ordinary_names_are_their_own_keys():
    names = ["cat", "B-PER", "comp.sys.mac", "great white shark", "猫", "बिल्ली"]
    assert class_keys(names, []) == names
