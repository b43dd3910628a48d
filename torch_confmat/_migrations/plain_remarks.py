"""Gives topics to the remarks that fd66fb7 and 95ec0bf stored as text alone."""

from collections.abc import Iterable

from torch_confmat._scores.record import THRESHOLD, Remark
from torch_confmat._tallies import TALLIES


def with_topics(texts: Iterable[str]) -> tuple[Remark, ...]:
    return tuple(Remark(text, _topics_of(text)) for text in texts)


def _topics_of(text: str) -> tuple[str, ...]:
    if text.startswith("Left out, since"):
        lost = text.removesuffix(".").rpartition(": ")[2].split(", ")
        return tuple(kind.name for called in lost for kind in TALLIES if kind.called == called)
    of_threshold = text.startswith(("The scores are in buckets, so", "These counts were made at different thresholds"))
    return (THRESHOLD,) if of_threshold else ()
