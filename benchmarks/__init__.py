"""Run each from the top of the repository, as `python -m benchmarks.update`."""
