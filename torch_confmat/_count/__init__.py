"""Counts a checked batch into a table, with one back end for each device."""
