"""Results as text, pandas tables and matplotlib figures."""
