"""A real Trainer on the shadowed device, which counts the waits of each step."""

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from tests.count.shadowed import Shadowed, ShadowedMps
from tests.trainers.echo import dataset, pl, trainer
from tests.trainers.logging_module import of_rows, sklearn_scores


class AnyDevice(pl.accelerators.CPUAccelerator):
    def setup_device(self, device):
        pass


class OnMeta(pl.strategies.SingleDeviceStrategy):
    def __init__(self):
        super().__init__("meta", AnyDevice())


class WaitsOfSteps(pl.Callback):
    """Counts the waits from each batch's start to the next one's, or to the last hook of a pass's last batch."""

    def __init__(self, device):
        self.device, self.waits = device, {"train": [], "val": []}

    def on_train_batch_start(self, *_):
        self.before = self.device.waits

    def on_train_batch_end(self, *_):
        self.waits["train"].append(self.device.waits - self.before)

    on_validation_batch_start = on_train_batch_start

    def on_validation_batch_end(self, *_):
        self.waits["val"].append(self.device.waits - self.before)


def fit_on_device(make_module, train, val, make_callbacks=list):
    """The waits of each step, and what was logged. Both must be the same on MPS with `deterministic=True`."""
    found = _fit_on(Shadowed(), make_module, train, val, make_callbacks(), deterministic=False)
    try:
        on_mps = _fit_on(ShadowedMps(), make_module, train, val, make_callbacks(), deterministic=True)
    finally:
        torch.use_deterministic_algorithms(False)
    assert on_mps == (found[0], pytest.approx(found[1], nan_ok=True))
    return found


def _fit_on(device, make_module, train, val, callbacks, deterministic):
    torch.manual_seed(0)
    with device:
        waits = WaitsOfSteps(device)
        options = {"num_sanity_val_steps": 0, "max_epochs": 2, "deterministic": deterministic}
        fit = trainer(*callbacks, waits, accelerator="auto", strategy=OnMeta(), **options)
        fit.fit(make_module(), train, val)
        return waits.waits, {key: value.item() for key, value in fit.callback_metrics.items()}


def padded(size):
    """As rank 1 of 2 has it, so that the last row is a repeat."""
    return DataLoader(data := dataset(size), 4, sampler=DistributedSampler(data, 2, 1, shuffle=False))


def of_rank_one(size, prefix):
    return sklearn_scores(*(column[1::2] for column in of_rows(size)), prefix)


NO_WAITS = {"train": [0] * 8, "val": [0] * 6}
