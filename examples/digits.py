"""Scikit-learn's bundled 8 x 8 digits and a small network, shared by the examples."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_DIGITS = load_digits()


def datasets() -> tuple[TensorDataset, TensorDataset]:
    """1,400 training and 397 validation samples, each an image, its label and its index."""
    pixels, labels = _DIGITS.data, _DIGITS.target
    everything = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels), torch.arange(len(labels))
    return TensorDataset(*(part[:1400] for part in everything)), TensorDataset(*(part[1400:] for part in everything))


def picture(index: int) -> torch.Tensor:
    """The image with this index, dark on light."""
    return 1 - torch.tensor(_DIGITS.images[index]) / 16


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, len(NAMES)))
