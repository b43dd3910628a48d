"""Finds the part that a score needs, and where it was not kept, works it out from what was."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from torch_confmat._counting.layout import Layout
from torch_confmat._tallies import TALLIES, calibration
from torch_confmat._tallies.calibration import BINS, Calibration
from torch_confmat._tallies.curves import MAX_EXACT, Curves
from torch_confmat._tallies.exact_match import ExactMatch
from torch_confmat._tallies.ranks import Ranks
from torch_confmat._tallies.samples import NOT_COUNTED, Samples
from torch_confmat._tallies.snapshot import Parts


class NotKept(ValueError):
    """The result lacks what a question needs."""


def find_part(parts: Parts, name: str, layout: Layout) -> Any:
    if name in parts:
        return parts[name]
    curves, samples = parts.get("curves"), parts.get("samples")
    if name == "calibration" and isinstance(curves, Curves) and curves.exact:
        return _calibration(curves)
    if isinstance(samples, Samples) and (part := Replay(samples, layout).part(name)) is not None:
        return part
    raise NotKept(
        f"This result holds no {name.replace('_', ' ')}. Construct the metric with {TALLIES[name].asked_by}. A sum of "
        "results holds only what each of them held."
    )


class Replay:
    """Counts kept samples again, each as often as is asked."""

    def __init__(self, samples: Samples, layout: Layout) -> None:
        self._samples, self._layout = samples, layout

    def check(self, name: str, purpose: str) -> None:
        if self.part(name) is None:
            raise NotKept(
                f"{purpose} needs each row's own {'rank' if name == 'ranks' else 'scores'}, which the kept samples "
                f"lack. Construct the metric with {TALLIES[name].asked_by}. With several classes or labels, samples "
                f"keep up to {MAX_EXACT:,} scores."
            )

    def part(self, name: str, times: np.ndarray | None = None) -> Any:
        """None if the samples cannot give it."""
        samples = self._samples
        weights = samples.weights if times is None else (samples.weights.T * times).T
        if name == "ranks" and "ranks" in samples.columns:
            return Ranks(np.bincount(samples.columns["ranks"], weights, samples.top_k + 1).astype(weights.dtype))
        if name == "exact_match" and samples.multilabel:
            each = weights.mean(1, where=samples.cells != NOT_COUNTED)
            return ExactMatch(np.bincount(~samples.wrong(2), each, 2).astype(weights.dtype))
        if name not in ("curves", "calibration") or "scores" not in samples.columns:
            return None
        curves = self._curves
        if times is not None or "weights" in samples.columns:
            curves = replace(curves, weights=weights.reshape(curves.amounts().shape).astype(np.float64))
        return curves if name == "curves" else _calibration(curves)

    @cached_property
    def _curves(self) -> Curves:
        samples, multiclass = self._samples, self._layout.kind == "multiclass"
        scores, actual = samples.columns["scores"], samples.cells // self._layout.side  # NOT_COUNTED stays -1
        actual = actual if multiclass else actual.reshape(scores.shape)
        return Curves(scores.shape[1], multiclass, samples.from_logits, scores, actual)


def _calibration(curves: Curves) -> Calibration:
    assert curves.actual is not None
    if "calibration" not in curves.cache:
        curves.cache["calibration"] = calibration.entries(curves.positions(), curves.from_logits)
    weights, size = curves.amounts() * (curves.actual >= 0), (1 if curves.multiclass else curves.columns) * BINS * 4
    sums = sum(
        np.bincount(places.numpy().ravel(), (weights if amounts is None else weights * amounts.numpy()).ravel(), size)
        for places, amounts in curves.cache["calibration"]
    )
    return Calibration(np.reshape(sums, (-1, BINS, 4)))
