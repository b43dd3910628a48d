"""Text, figures and pages, drawn from plain data."""
