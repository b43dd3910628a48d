"""Picks and orders classes so that the ones confused with each other sit together."""

import numpy as np

from torch_confmat._statistics.record import Record, largest
from torch_confmat._statistics.scorer import divide


def most_confused(record: Record, limit: int, worst: int = 0) -> np.ndarray:
    """All classes if they fit; otherwise the `worst`, those in the largest confusions, then the next worst. Sorted."""
    if record.layout.size <= limit:
        return np.arange(record.layout.size)
    counts = record.counts
    chosen = dict.fromkeys(record.worst_classes(worst).tolist() if worst else ())
    if not record.multilabel:
        top = record.largest_errors(limit * limit if limit < 100 else 10 * limit)
        for pair in zip(counts.actual[top].tolist(), counts.predicted[top].tolist(), strict=True):
            if len(chosen) + sum(index not in chosen for index in pair) > limit:
                break
            chosen.update(dict.fromkeys(pair))
    if len(chosen) < limit:
        chosen.update(dict.fromkeys(record.worst_classes(limit).tolist()))
    return np.sort(np.array(list(chosen)[:limit] or range(limit)))


def telling_order(record: Record, classes: np.ndarray, block: np.ndarray) -> np.ndarray:
    """An order for `classes`, whose counts are `block`: confused classes together, or labels from the lowest F1 up."""
    if record.multilabel:
        return np.argsort(record.score("f1", None)[classes], kind="stable")
    return _confused_together(block, record.scorer.classes.support[classes])


def _confused_together(block: np.ndarray, support: np.ndarray) -> np.ndarray:
    """An order of a square block's classes, by single linkage on the rate of confusion.

    Chains join from the strongest pair down, each turned so that the pair's two classes end up as near as they can.
    The chain with the stronger first pair goes first, so the worst confusions come at the top left.
    """
    rates = divide(block, support[:, None], 0)
    strength = np.triu(rates + rates.T, 1).ravel()
    chain_of = [[index] for index in range(len(block))]
    first_joined: dict[int, int] = {}
    for rank, pair in enumerate(largest(strength, 20 * len(block)).tolist()):
        a, b = divmod(pair, len(block))
        if chain_of[a] is chain_of[b]:
            continue
        first_joined.setdefault(a, rank)
        first_joined.setdefault(b, rank)
        if len(chain_of[a]) < len(chain_of[b]):
            a, b = b, a
        long, short = chain_of[a], chain_of[b]
        at_end = 2 * long.index(a) >= len(long) - 1
        if (2 * short.index(b) >= len(short)) == at_end:
            short.reverse()
        where = len(long) if at_end else 0
        long[where:where] = short
        for index in short:
            chain_of[index] = long
    chains = {id(chain_of[index]): chain_of[index] for index in (*first_joined, *range(len(block)))}
    return np.array([index for chain in chains.values() for index in chain])
