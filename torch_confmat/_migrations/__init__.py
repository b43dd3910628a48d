"""Reads what earlier releases stored. Nothing else in the package knows those forms."""
