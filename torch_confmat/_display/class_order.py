"""Picks and orders classes so that the ones confused with each other sit together."""

import numpy as np

from torch_confmat._common.layout import coalesce
from torch_confmat._scores.record import Record, largest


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


def telling_order(record: Record, classes: np.ndarray) -> np.ndarray:
    """Orders classes so that confused ones are adjacent, or labels from the lowest F1 up."""
    if record.multilabel:
        return classes[np.argsort(record.score("f1", None)[classes], kind="stable")]
    return np.concatenate(confused_together(record, classes, len(classes), 20 * len(classes)))


def confused_together(record: Record, classes: np.ndarray, longest: int, pairs: int) -> list[list[int]]:
    """Chains of these classes, by single linkage on the rate of confusion of the strongest `pairs`.

    Chains join from the strongest pair down, each turned so that the pair's two classes end up as near as they can.
    The chain with the stronger first pair goes first, so the worst confusions come at the top left.
    """
    counts, size = record.counts, record.layout.size
    among = np.isin(counts.actual, classes) & np.isin(counts.predicted, classes) & ~counts.right
    low, high = np.sort([counts.actual[among], counts.predicted[among]], 0)
    both_ways, strength = coalesce(low * size + high, (counts.values / record.row_totals())[among])
    chain_of = {index: [index] for index in classes.tolist()}
    joined: dict[int, None] = {}
    for pair in both_ways[largest(strength, pairs)].tolist():
        a, b = divmod(pair, size)
        if chain_of[a] is chain_of[b] or len(chain_of[a]) + len(chain_of[b]) > longest:
            continue
        joined |= {a: None, b: None}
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
    return list({id(chain_of[index]): chain_of[index] for index in (*joined, *chain_of)}.values())
