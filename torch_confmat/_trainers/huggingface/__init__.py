"""The parts of `compute_metrics`."""
