"""A fixed set of buckets for scores, fine enough wherever a model puts them.

A score's *size* is its distance from the middle in logit space, as an integer in units of 2^-32. For a probability it
is read from the bits of min(p, 1 - p), which are a piecewise linear logarithm. No rounding is involved, so every device
finds the same bucket. As in a float, a bucket is the leading bits of the size; below a first power of two they are
evenly spaced.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MAX_COLUMNS = 4096
_MOST_SLOTS = 8_000_000  # 64 MB
_HALF = 0x3F00_0000  # the bits of 0.5


class Grid(NamedTuple):
    logits: bool
    bits: int  # each power of two has 2^bits buckets
    grain: int  # the narrowest bucket is 2^grain wide
    cap: int  # all sizes past this share a bucket
    edges: bool  # whether a score that lies exactly on an edge has a bucket of its own, where ties are known to be ties
    middle: int  # the bucket of size 0
    count_: int

    def buckets(self, scores: Tensor) -> Tensor:
        if self.logits:
            scaled = (scores.abs() * 2.0**31).nan_to_num_().clamp_(max=self.cap)
            size, negative = scaled.floor().long() + scaled.ceil().long(), scores < 0  # odd if it is inexact
        else:
            near = torch.minimum(scores, 1 - scores).nan_to_num_()
            rounded = near.clamp(min=0).abs_().float()
            size = ((_HALF - rounded.view(torch.int32)).long() << 9) + (rounded > near).long() - (rounded < near).long()
            negative = scores < 0.5
        size.clamp_(max=self.cap + 1)
        shift = ((size.float().view(torch.int32) >> 23) - (127 + self.bits)).clamp_(min=self.grain)
        floor = size >> shift
        code = 2 * (((shift - self.grain) << self.bits) + floor) + ((floor << shift) != size)
        code = torch.where(negative, -code, code)
        return (code if self.edges else (code + 1) >> 1).add_(self.middle)

    def ends(self, buckets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest score that each bucket can hold. The two are equal for a bucket on an edge."""
        codes = buckets - self.middle
        return self._end(codes if self.edges else 2 * codes - 1, -1), self._end(codes if self.edges else 2 * codes, 1)

    def _end(self, codes: np.ndarray, side: int) -> np.ndarray:
        """Decodes a bucket's end. Even codes are edges, and odd ones lie just short of the next edge."""
        between = codes & 1
        edge = (codes + side * between) >> 1
        octave = np.maximum((np.abs(edge) >> self.bits) - 1, 0)
        size = np.ldexp((np.abs(edge) - (octave << self.bits)).astype(np.float64), octave + self.grain)
        beyond = size > self.cap
        signed = np.sign(edge) * size - side * between * (size * 2.0**-32 + 2.0**-12)
        if self.logits:
            return np.where(beyond, np.copysign(np.inf, edge), signed * 2.0**-32)
        exponent, fraction = np.divmod((_HALF - np.abs(signed) / 512) / 2**23, 1)
        exponent = exponent.astype(np.int64)
        near = np.where(exponent > 0, np.ldexp(1 + fraction, exponent - 127), (exponent + fraction) * 2.0**-126)
        near = np.where(beyond, np.minimum(near, 0), near)
        return np.where(signed > 0, 1 - near, near)


@functools.cache
def grid_for(columns: int, logits: bool, raw_scores: bool = False) -> Grid:
    """The finest that fits. A few columns can afford logits from 2^-17 to 2^14; many get those up to 96.

    Raw scores have no usual size, so any number of columns get those from 2^-16 to 2^29. They may lie close together
    far from zero, so a single column of them gets a finer grid, of 96 MB.
    """

    def grid(bits: int, edges: bool) -> Grid:
        grain, cap, last = (15 - bits, 1 << 46, 32 << bits) if edges else (32 - bits, 3 << 37, 15 << bits - 1)
        if raw_scores:
            grain, cap, last = 16 - bits, 1 << 61, 46 << bits
        middle = 2 * last + 1 if edges else last
        return Grid(logits, bits, grain, cap, edges, middle, 2 * middle + 2)

    if raw_scores and columns == 1:
        return grid(15, True)
    choices = [grid(bits, True) for bits in range(14, 10, -1)] + [grid(bits, False) for bits in range(14, 0, -1)]
    return next(choice for choice in choices if 2 * columns * choice.count_ < _MOST_SLOTS)
