"""Confidence intervals and paired tests. Loaded on first use."""
