"""Reads what users pass, and refuses what is ambiguous. Nothing here counts."""
