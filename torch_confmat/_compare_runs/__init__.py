"""`compare_runs`: a table and a gate over several seeds or folds. Loaded on first use."""
