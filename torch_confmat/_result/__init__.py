"""The immutable result, its comparison with another, and its saved form."""
