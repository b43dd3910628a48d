"""Turns counts and tallies into scores. Everything here is a pure function of a `Record`."""
