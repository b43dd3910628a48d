"""Turns a result into the plain data of the report's panels."""
