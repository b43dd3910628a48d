"""Scores and intervals, as pure functions of the counts."""
