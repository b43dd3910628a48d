"""The `torchmetrics.Metric` classes: their settings, state, sync and checkpoints."""
