"""All that a metric has counted, copied to the host."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torch_confmat._common.layout import coalesce
from torch_confmat._tallies.base import Additive, P, Parts
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import NotKept
from torch_confmat._tallies.samples import Samples

STATE_KEYS = ("slots", "sums", "header", "arrays")  # of a `state_dict`; the last only with tallies


class Share(NamedTuple):
    """Whose counts these are. Counts that are complete are rank 0 of 1."""

    rank: int = 0
    world: int = 1


class MixedShares(ValueError):
    """A sharded checkpoint takes tensors of one name for copies, and may store each from another rank."""


class Snapshot(NamedTuple):
    """The occupied slots in order, faults included, and their sums."""

    slots: np.ndarray
    sums: np.ndarray
    wide_rows: bool  # whether a row has held several positions
    parts: Parts

    def merge(self, other: "Snapshot") -> "Snapshot":
        """Adds two snapshots. A tally that one side lacks is dropped, unless that side is empty."""
        slots, sums = coalesce(np.concatenate([self.slots, other.slots]), np.concatenate([self.sums, other.sums]))
        parts = merge_parts(self.parts, other.parts)
        if not (len(self.slots) and len(other.slots)):
            parts = {**(other if len(other.slots) else self).parts, **parts}
        return Snapshot(slots, sums, self.wide_rows or other.wide_rows, parts)


def total(snapshots: Sequence[Snapshot]) -> Snapshot:
    """Adds snapshots by halves, so that each takes part in few merges."""
    half = len(snapshots) // 2
    return total(snapshots[:half]).merge(total(snapshots[half:])) if half else snapshots[0]


def merge_parts(first: Parts, second: Parts) -> Parts:
    return with_scores_once({kind: part.merge(second[kind]) for kind, part in first.items() if kind in second})


def curves_are_in_samples(parts: Parts) -> bool:
    return Curves in parts and parts[Curves].exact and Samples in parts and "scores" in parts[Samples].columns


def with_scores_once(parts: Parts) -> Parts:
    """Makes the curves a view of the samples' scores, if the samples hold them."""
    return {**parts, Curves: Curves.of(parts[Samples].rows())} if curves_are_in_samples(parts) else parts


def find(parts: Parts, kind: type[P]) -> P | None:
    """The part itself, or else one that is counted from the rows that other parts hold."""
    if kind in parts:
        return parts[kind]
    for source in (Samples, Curves) if issubclass(kind, Additive | Curves) else ():
        with contextlib.suppress(NotKept):
            if source in parts:
                return kind.of(parts[source].rows())
    return None
