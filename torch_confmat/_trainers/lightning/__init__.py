"""The parts of `ConfusionMatrixCallback`."""
