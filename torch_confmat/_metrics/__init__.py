"""The `torchmetrics.Metric` lifecycle: state, sync and reset."""
