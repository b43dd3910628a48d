"""A threshold goes with the weights that it was tuned for, and reading the weights never ends a run."""

import copy

import pytest
import torch
from sklearn.metrics import f1_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.processes import on_ranks
from tests.trainers.echo import pl, trainer
from torch_confmat import BinaryConfusionMetrics
from torch_confmat._trainers.lightning import weights
from torch_confmat._trainers.shared.fingerprint import Fingerprints, fingerprint
from torch_confmat.lightning import ConfusionMatrixCallback

TARGET = torch.arange(40) % 4 == 0
INPUTS = (torch.randn(40, generator=torch.manual_seed(0)) + 2 * TARGET - 4)[:, None]
BEST_F1 = max(f1_score(TARGET, INPUTS[:, 0] >= cut) for cut in INPUTS[:, 0])


class Scaling(pl.LightningModule):
    """Its logits are its inputs, all of them far below the default threshold."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(1, 1, bias=False))
        nn.init.ones_(self.net[0].weight)

    def validation_step(self, batch, batch_idx):
        return {"preds": self.net(batch[0])[:, 0], "target": batch[1]}

    test_step = validation_step

    def training_step(self, batch, batch_idx):
        return 0 * self.net(batch[0]).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def data():
    return DataLoader(TensorDataset(INPUTS, TARGET.long()), 8)


def tuning():
    return ConfusionMatrixCallback(BinaryConfusionMetrics(from_logits=True), tune_threshold="f1", verbose=False)


def quantization():
    return pytest.importorskip("torch.ao.quantization")


def test_any_one_value_changes_it():
    model = nn.Sequential(nn.Embedding(700, 301), nn.BatchNorm1d(3), nn.Linear(3, 2).double(), nn.Linear(1, 1).half())
    model.register_buffer("flags", torch.zeros(5, dtype=torch.bool))
    seen = [fingerprint(model)]
    for tensor in model.state_dict().values():
        for place in {0, tensor.numel() // 2, tensor.numel() - 1}:
            tensor.view(-1)[place] = tensor.view(-1)[place].item() + 1
            seen.append(fingerprint(model))
    model[0].weight.data[[5, 600]] = model[0].weight.data[[600, 5]]
    assert None not in seen
    assert len({*seen, fingerprint(model)}) == len(seen) + 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layer", [nn.Linear, nn.LSTM])
def test_quantised_models_differ(layer):
    first, second = (quantization().quantize_dynamic(nn.Sequential(layer(8, 8))) for _ in range(2))
    assert None is not fingerprint(first) == fingerprint(copy.deepcopy(first)) != fingerprint(second)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["float4_e2m1fn_x2", "uint4", "float8_e4m3fn", "nested", "sparse", "complex64"])
def test_unusual_buffers_are_read(kind):
    def holding(value):
        raw, module = torch.full((2, 8), value, dtype=torch.uint8), nn.Linear(1, 1, bias=False)
        nn.init.ones_(module.weight)
        made = {"nested": lambda: torch.nested.nested_tensor([raw[0, :3], raw[1]]), "sparse": raw.to_sparse}
        module.register_buffer("odd", made.get(kind, lambda: raw.view(getattr(torch, kind)))())
        return module

    if kind not in ("nested", "sparse") and not hasattr(torch, kind):
        pytest.skip(f"this torch has no {kind}")
    assert None is not fingerprint(holding(1)) == fingerprint(holding(1)) != fingerprint(holding(2))


@pytest.mark.parametrize("hook", ["on_validation_epoch_end", "on_validation_end", "on_train_epoch_end"])
def test_a_buffer_that_is_written_after_validation_keeps_the_threshold(hook):
    module = type("Counting", (Scaling,), {hook: lambda self: self.passes.add_(1)})()
    module.register_buffer("passes", torch.zeros(()))
    run = trainer(callback := tuning(), max_epochs=2)
    run.fit(module, data(), data())
    run.test(module, data(), verbose=False)
    tuned = [row["threshold"] for row in callback.history if row["stage"] == "val"]
    assert callback.results["test"].threshold == tuned[-1] != 0.5


def test_it_is_taken_only_when_asked_for(monkeypatch):
    taken = []
    monkeypatch.setattr(weights, "fingerprints", lambda model: taken.append(model) or Fingerprints())
    fit = trainer(ConfusionMatrixCallback(BinaryConfusionMetrics(from_logits=True), best="f1", verbose=False))
    fit.fit(module := Scaling(), data(), data())
    fit.test(module, data(), verbose=False)
    assert taken == []
    trainer(tuning()).validate(module, data(), verbose=False)
    assert taken == [module, module]  # at the first batch, and after the hooks that may write a buffer


def test_weights_that_cannot_be_read_are_unknown_but_for_their_checkpoint(tmp_path):
    (module := Scaling()).register_buffer("unreadable", torch.empty(3, device="meta"))
    module.to = module.cpu = lambda *_: module
    module.on_save_checkpoint = lambda checkpoint: checkpoint["state_dict"].pop("unreadable")
    module.strict_loading = False
    fit = trainer(callback := tuning(), pl.callbacks.ModelCheckpoint(tmp_path))
    fit.fit(module, data(), data())
    with pytest.raises(ValueError, match="No threshold has been tuned"):
        fit.test(module, data(), verbose=False)
    fit.test(module, data(), ckpt_path="best", verbose=False)
    assert callback.results["test"].score("f1") == pytest.approx(BEST_F1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")
def test_a_model_whose_observers_move_keeps_its_threshold():
    module, theirs = Scaling(), quantization()
    module.net.qconfig = theirs.get_default_qat_qconfig()
    theirs.prepare_qat(module.net, inplace=True).apply(theirs.disable_fake_quant)
    runner = trainer(callback := tuning())
    runner.validate(module, data(), verbose=False)
    runner.test(module, data(), verbose=False)
    assert callback.results["test"].score("f1") == pytest.approx(BEST_F1)


class Sharded(Scaling):
    def configure_model(self):
        from torch.distributed.fsdp import fully_shard

        if not hasattr(self.net, "reshard"):
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])


def main(folder):
    strategy = pl.strategies.ModelParallelStrategy(2, 1, process_group_backend="gloo")
    runner, module = trainer(callback := tuning(), devices=2, strategy=strategy, inference_mode=False), Sharded()
    runner.fit(module, data(), data())
    runner.test(module, data(), verbose=False)
    module.net.reshard()
    return callback.results["test"].score("f1"), fingerprint(module) == fingerprint(Scaling())


def test_a_sharded_model_keeps_its_threshold_from_fit_to_test(tmp_path):
    if not hasattr(pytest.importorskip("torch.distributed.fsdp"), "fully_shard"):
        pytest.skip("needs torch 2.6")
    assert on_ranks(2, __name__, tmp_path) == [(pytest.approx(BEST_F1), True)] * 2
